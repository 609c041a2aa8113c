"""Simulated cohorts whose true figures are known, and how often our intervals hold them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

from napari_softmoe.reports.statistics.classification import SlideOutcome, compare, evaluate
from napari_softmoe.reports.statistics.kappa import kappa_interval

SHARED_BY_SLIDES = 0.7
"""The correlation between the scores of one patient's slides."""
SHARED_BY_MODELS = 0.5


@dataclass(frozen=True)
class Design:
    """Normal scores of deviation 1, with the threshold midway between the labels."""

    patients: int
    auc: float
    most_slides: int = 1
    malignant_share: float = 0.5

    @property
    def gap(self):
        return 2**0.5 * norm.ppf(self.auc)

    @property
    def ill(self):
        return round(self.patients * self.malignant_share)

    def truth(self):
        right, ill = norm.cdf(self.gap / 2), self.ill / self.patients
        recall = np.linspace(0, 1, 20001)[1:-1]
        alarms = norm.sf(self.gap + norm.isf(recall))
        return {
            "auc": self.auc,
            "pr_auc": np.mean(ill * recall / (ill * recall + (1 - ill) * alarms)),
            **dict.fromkeys(("sensitivity", "specificity", "accuracy"), right),
            "ppv": ill * right / (ill * right + (1 - ill) * (1 - right)),
            "npv": (1 - ill) * right / ((1 - ill) * right + ill * (1 - right)),
            "lr_positive": right / (1 - right),
            "lr_negative": (1 - right) / right,
            "auc_difference": 0,
        }

    def two_equal_models(self, rng):
        patient = np.repeat(np.arange(self.patients), rng.integers(1, self.most_slides + 1, self.patients))
        malignant = patient < self.ill

        def noise():
            own = rng.normal(size=self.patients)[patient]
            return SHARED_BY_SLIDES**0.5 * own + (1 - SHARED_BY_SLIDES) ** 0.5 * rng.normal(size=len(patient))

        common, gap = noise(), self.gap
        names = [f"p{number}" if self.most_slides > 1 else "" for number in patient]
        for _ in range(2):
            scores = gap * (malignant - 0.5) + SHARED_BY_MODELS**0.5 * common + (1 - SHARED_BY_MODELS) ** 0.5 * noise()
            rows = zip(malignant.tolist(), scores.tolist(), names, strict=True)
            yield [
                SlideOutcome(str(at), ill, score, score >= 0, None, name) for at, (ill, score, name) in enumerate(rows)
            ]


def coverage(design, runs, seed=0):
    """For each figure, the share of its intervals that hold the truth; for a p value, the share from 0.05 up."""
    rng, truth, held = np.random.default_rng(seed), design.truth(), defaultdict(list)
    for _ in range(runs):
        first, second = design.two_equal_models(rng)
        found = evaluate(first) | compare(first, second)
        for name, true in truth.items():
            if found[f"{name}_ci"]:
                low, high = found[f"{name}_ci"]
                held[name].append(low <= true <= high)
        for name in ("auc_p", "mcnemar_p"):
            held[name].append(found[name] is None or found[name] >= 0.05)
    return {name: float(np.mean(values)) for name, values in held.items()}


def kappa_coverage(cases, kappa, shares, runs, seed=0):
    """The second rater copies the first with probability ``kappa``, and else grades at random."""
    chances = kappa * np.diag(shares) + (1 - kappa) * np.outer(shares, shares)
    tables = np.random.default_rng(seed).multinomial(cases, chances.ravel(), runs).reshape(runs, 3, 3)
    intervals = [estimate.ends for estimate in map(kappa_interval, tables) if estimate.ends]
    return float(np.mean([low <= kappa <= high for low, high in intervals]))
