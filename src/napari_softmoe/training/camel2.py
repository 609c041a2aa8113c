"""The CAMEL2 step: learning from slide labels alone."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_WARM_UP_SHARE = 0.2
Score = Callable[[Tensor], Tensor]
"""Maps instances to one logit of malignancy each."""


def positive_count(instances: int, fraction: float) -> int:
    """Return how many of a malignant bag's instances are taken as positives: rounded down, but at least one."""
    return max(1, math.floor(instances * fraction + 1e-9))


def warming_fraction(fraction: float, step: int, steps: int) -> float:
    """Take all of a malignant bag as positive at first, and narrow to ``fraction`` over the first steps.

    Otherwise a lesion that random weights happen to rank low is never chosen, and so never learnt.
    """
    return float(fraction ** min(1, step / (_WARM_UP_SHARE * steps)))


@torch.no_grad()
def choose_positives(score: Score, candidates: Sequence[Tensor], fraction: float) -> Tensor:
    """Return the highest-scoring instances of the candidate bag in which they score highest.

    Ranking without gradients, and then passing only these through again, gives the same gradient for less work.
    """
    tops = [score(bag).topk(positive_count(len(bag), fraction)) for bag in candidates]
    best = max(range(len(tops)), key=lambda index: tops[index].values.mean().item())
    return candidates[best][tops[best].indices]


def camel2_loss(score: Score, positives: Tensor, benign_bag: Tensor) -> Tensor:
    """Return the binary cross-entropy, as one mean over the chosen positives and all of the benign bag."""
    logits = score(torch.cat([positives, benign_bag]))
    targets = torch.arange(len(logits), device=logits.device) < len(positives)
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, targets.float())
