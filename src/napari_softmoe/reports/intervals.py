"""95% intervals: a bootstrap over patients where they are known, else DeLong's and Wilson's."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import binomtest, norm, rankdata

Interval = tuple[float, float]
Floats = NDArray[np.float64]
RESAMPLES = 2000
Z = float(norm.ppf(0.975))


def wilson(successes: int, total: int) -> Interval | None:
    if not total:
        return None
    low, high = binomtest(successes, total).proportion_ci(method="wilson")
    return float(low), float(high)


def resamples(patients: Sequence[str]) -> Iterator[Floats]:
    """Yield, for each draw of patients with replacement, how often each slide is in it. The draws are seeded."""
    names, patient = np.unique(np.asarray(patients), return_inverse=True)
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[patient].astype(np.float64)


def percentiles(values: ArrayLike) -> Interval | None:
    """Return the middle 95% of the draws in which a statistic is defined; None if that has no upper end."""
    drawn = np.asarray(values, dtype=np.float64)
    if not (drawn := drawn[~np.isnan(drawn)]).size:
        return None
    low, high = np.quantile(drawn, [0.025, 0.975], method="nearest").tolist()
    return (low, high) if np.isfinite(high) else None


def proportion_interval(successes: ArrayLike, patients: Sequence[str] | None) -> Interval | None:
    """Return the interval of a share of true values."""
    values = np.asarray(successes, dtype=bool)
    if not patients or len(set(patients)) == len(values):
        return wilson(int(values.sum()), len(values))
    if values.all() or not values.any():
        # Every draw would be the same, and the interval a point. Each patient counts once instead.
        return wilson(len(set(patients)) * bool(values[0]), len(set(patients)))
    return percentiles([weights @ values / weights.sum() for weights in resamples(patients)])


class Ranking:
    """Scores, sorted once, so that areas under curves are quick for any weights of the slides."""

    def __init__(self, malignant: NDArray[np.bool_], scores: Floats) -> None:
        self._malignant, self._rank = malignant, np.unique(-scores, return_inverse=True)[1]

    def areas(self, weights: Floats) -> tuple[float, float]:
        """Return the AUC and the average precision; NaN unless both labels have weight."""
        positive = np.bincount(self._rank, weights * self._malignant)
        negative = np.bincount(self._rank, weights * ~self._malignant)
        if not positive.any() or not negative.any():
            return np.nan, np.nan
        hits, alarms = positive.cumsum(), negative.cumsum()
        auc = negative @ (hits - positive / 2) / (hits[-1] * alarms[-1])
        return float(auc), float(positive @ (hits / np.maximum(hits + alarms, 1)) / hits[-1])


def delong(malignant: NDArray[np.bool_], *models: Floats) -> tuple[Floats, Floats]:
    """Return each model's AUC and their covariance (DeLong et al., 1988). Each label needs two slides."""
    scores = np.stack(models)
    ranks = rankdata(scores, axis=1)
    positive = (ranks[:, malignant] - rankdata(scores[:, malignant], axis=1)) / (~malignant).sum()
    negative = (ranks[:, ~malignant] - rankdata(scores[:, ~malignant], axis=1)) / malignant.sum()
    return positive.mean(1), np.atleast_2d(np.cov(positive) / malignant.sum() + np.cov(negative) / (~malignant).sum())
