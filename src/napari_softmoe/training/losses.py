"""The losses. Each takes what scores tokens, and bags of tokens."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import softplus

Score = Callable[[Tensor], Tensor]
"""Maps tokens to logits of tumour. Without gradients it only ranks, and nothing is dropped out."""
Loss = Callable[[Score, Sequence[Tensor]], Tensor]

NO_TUMOUR = np.array([0, 1], np.float32)
_WARM_UP_SHARE = 0.2
_MOST_PULL_LOGITS = 1.0


def positive_count(candidates: int, fraction: float) -> int:
    """Return how many of a malignant bag's tiles or patches are taken as positives: rounded down, but at least one."""
    return max(1, math.floor(candidates * fraction + 1e-9))


def warming_fraction(fraction: float, step: int, steps: int) -> float:
    """Take all of a malignant bag as positive at first, and narrow to ``fraction`` over the first steps.

    Otherwise a lesion that random weights happen to rank low is never chosen, and so never learnt.
    """
    return float(fraction ** min(1, step / (_WARM_UP_SHARE * steps)))


def _cross_entropy(logits: Tensor, tumour: Tensor, other: Tensor) -> Tensor:
    return (tumour * softplus(-logits) + other * softplus(logits)).sum() / (tumour + other).sum().clamp(min=1)


def _beside(logits: Tensor, shares: NDArray[np.float32]) -> tuple[Tensor, ...]:
    return torch.tensor(shares, device=logits.device).expand(*logits.shape, 2).unbind(-1)


def _highest_as_tumour(bags: Iterable[Tensor], fraction: float) -> Tensor:
    tops = [logits.flatten().topk(positive_count(logits.numel(), fraction)).values for logits in bags]
    return softplus(-torch.cat(tops)).mean()


def known_loss(score: Score, bags: Sequence[Tensor], shares: NDArray[np.float32]) -> Tensor:
    """Return the cross-entropy over all that is known. ``shares`` ends in each patch's tumour and not tumour."""
    logits = score(torch.cat(list(bags)))
    return _cross_entropy(logits, *_beside(logits, shares))


def top_loss(score: Score, bags: Sequence[Tensor], fraction: float) -> Tensor:
    """Take the highest-scoring patches of each malignant bag for tumour, and leave the rest out."""
    return _highest_as_tumour(map(score, bags), fraction)


def held_loss(
    score: Score, bags: Sequence[Tensor], shares: NDArray[np.float32], fraction: float, top_share: float
) -> Tensor:
    """Mix `top_loss` with `known_loss` on a starting model's map of the same malignant bags, in one pass.

    That map has false alarms on malignant slides too. So it pulls a patch up by only a little at a time: enough to
    hold a lesion, which nothing pulls down, but not what the benign slides show as well.
    """
    logits = score(torch.cat(list(bags)))
    top = _highest_as_tumour(logits.split([len(bag) for bag in bags]), fraction)
    tumour, other = _beside(logits, shares)
    held = tumour.minimum((logits.detach() + _MOST_PULL_LOGITS).sigmoid())
    return top_share * top + (1 - top_share) * _cross_entropy(logits, held, other + tumour - held)


def camel2_loss(score: Score, bags: Sequence[Tensor], fraction: float, benign_bags: int = 1) -> Tensor:
    """Return the paper's loss: one mean over the highest tiles of the highest malignant bag, and all benign tiles.

    The benign bags come last. Ranking without gradients, and then passing only the chosen tiles through again,
    gives the same gradient for less work.
    """
    candidates = bags[: len(bags) - benign_bags]
    with torch.no_grad():
        tops = [score(bag).flatten().topk(positive_count(len(bag), fraction)) for bag in candidates]
    best = max(range(len(tops)), key=lambda index: tops[index].values.mean().item())
    positives = candidates[best][tops[best].indices]
    logits = score(torch.cat([positives, *bags[len(candidates) :]])).flatten()
    return torch.cat([softplus(-logits[: len(positives)]), softplus(logits[len(positives) :])]).mean()
