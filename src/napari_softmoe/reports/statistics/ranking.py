"""How well scores rank slides: the areas under the curves, their intervals, and the difference between two models."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.stats import norm, rankdata

from napari_softmoe.reports.statistics.intervals import (
    MANY_PATIENTS,
    RESAMPLES,
    Flags,
    Floats,
    Interval,
    Patients,
    Z,
    is_plenty,
    percentiles,
    spanning,
    wilson,
)

MIN_PATIENTS = 3
"""With fewer patients of either label, there is no interval and no test."""
_DIFFERING_PATIENTS = 20
"""The usual test of two AUCs needs this many patients whom the models place differently."""


def _placements(malignant: Flags, scores: Floats) -> Floats:
    """Return, for each model and slide, the share of the other label's slides that it outranks."""
    placements = np.asarray(rankdata(scores, axis=1), np.float64)
    for group in (malignant, ~malignant):
        placements[:, group] = (placements[:, group] - rankdata(scores[:, group], axis=1)) / (~group).sum()
    return placements


def delong(malignant: Flags, *models: Floats) -> tuple[Floats, Floats]:
    """Return each model's AUC and their covariance (DeLong et al., 1988). Each label needs two slides."""
    placements = _placements(malignant, np.stack(models))
    covariance = sum(np.cov(placements[:, group]) / group.sum() for group in (malignant, ~malignant))
    return placements[:, malignant].mean(1), np.atleast_2d(covariance)


def score_interval(auc: float, malignant: float, benign: float) -> Interval:
    """Return the true AUCs from which this one is no surprise with so many patients (Newcombe, 2006, method 5).

    Like Wilson's, it takes the variance at each candidate, so it does not vanish when the ranking is perfect.
    """
    others = (malignant + benign) / 2 - 1

    def surprise(true: float) -> float:
        spread = 1 + others * ((1 - true) / (2 - true) + true / (1 + true))
        return float(abs(auc - true) - Z * (true * (1 - true) * spread / (malignant * benign)) ** 0.5)

    inside = min(max(auc, 1e-12), 1 - 1e-12)
    low = float(brentq(surprise, 0, inside)) if auc > 0 else 0.0
    high = float(brentq(surprise, inside, 1)) if auc < 1 else 1.0
    return low, high


@dataclass(frozen=True, eq=False)
class Ranking:
    """One model's scores, on slides of both labels."""

    malignant: Flags
    scores: Floats
    patients: Patients

    def _areas(self, times: NDArray[np.uint8]) -> Floats:
        """Return the AUC and the average precision for each column of how often each patient counts."""
        ill, well = (np.flatnonzero(group) for group in (self.malignant, ~self.malignant))
        ill, well = (group[np.argsort(-self.scores[group])] for group in (ill, well))
        positive, negative = (times[self.patients.index[group]] for group in (ill, well))
        # Row n has the weight of the n highest slides of that label.
        hits, alarms = (np.pad(weights, ((1, 0), (0, 0))).cumsum(0, np.int32) for weights in (positive, negative))
        levels = -self.scores[ill]
        above = alarms[np.searchsorted(-self.scores[well], levels, "left")]
        not_below = alarms[np.searchsorted(-self.scores[well], levels, "right")]
        found = hits[np.searchsorted(levels, levels, "right")]
        with np.errstate(divide="ignore", invalid="ignore"):  # a draw may lack a label
            outranked = (positive * (above + not_below)).sum(0, np.float64) / 2
            auc = 1 - outranked / hits[-1] / alarms[-1]
            precision = (positive * found / np.maximum(found + not_below, 1)).sum(0) / hits[-1]
        return np.stack([auc, np.where(np.isnan(auc), np.nan, precision)])

    @cached_property
    def _own_areas(self) -> list[float]:
        return [float(area) for area in self._areas(np.ones((len(self.patients), 1), np.uint8))[:, 0]]

    @property
    def auc(self) -> float:
        return self._own_areas[0]

    @property
    def pr_auc(self) -> float:
        return self._own_areas[1]

    @cached_property
    def drawn(self) -> Floats:
        """Both areas in each draw of patients."""
        return np.hstack([self._areas(times) for times in self.patients.resamples()])

    @cached_property
    def effective(self) -> tuple[float, float]:
        """How many independent malignant and benign slides there are, at least."""
        return self.patients.among(self.malignant).effective, self.patients.among(~self.malignant).effective

    @property
    def too_few(self) -> str:
        """Why no interval can be trusted; empty if one can."""
        ill, well = (len(self.patients.among(group)) for group in (self.malignant, ~self.malignant))
        if min(ill, well) >= MIN_PATIENTS:
            return ""
        return f"It takes {MIN_PATIENTS} patients of each label, and there are {ill} malignant and {well} benign."

    def auc_interval(self) -> Interval:
        if self.patients.known:
            usual = spanning(percentiles(self.drawn[0]), (self.auc, self.auc))
        else:
            margin = Z * delong(self.malignant, self.scores)[1].item() ** 0.5
            usual = max(0.0, self.auc - margin), min(1.0, self.auc + margin)
        if is_plenty(min(self.effective), self.auc) and usual[0] < usual[1]:
            return usual
        return spanning(usual, score_interval(self.auc, *self.effective))

    def pr_auc_interval(self) -> Interval:
        """Return the bootstrap's, widened to Wilson's over the malignant patients as after Boyd et al. (2013)."""
        patients = self.effective[0]
        return spanning(percentiles(self.drawn[1]), wilson(self.pr_auc * patients, patients))


def _swap_p(first: Ranking, second: Ranking) -> float:
    """Return how often the AUCs differ as much when patients trade their places under the two models at random."""
    malignant = first.malignant
    patients = first.patients
    ranks = rankdata([first.scores, second.scores], axis=1)
    # With the same labels, two AUCs differ as the malignant slides' sums of ranks do. Centred, every slide has a part.
    parts = (ranks[0] - ranks[1]) * (malignant - malignant.mean())
    leads = np.bincount(patients.index, parts)
    seen = abs(leads.sum()) - 1e-9
    if 2 ** len(patients) <= RESAMPLES:
        every = np.array(list(product((1, -1), repeat=len(patients))))
        return float((abs(every @ leads) >= seen).mean())
    rng = np.random.default_rng(0)
    signs = (rng.choice((1, -1), (batch.stop - batch.start, len(patients))) for batch in patients.batches())
    return (sum(int((abs(swapped @ leads) >= seen).sum()) for swapped in signs) + 1) / (RESAMPLES + 1)


def _can_use_the_usual_test(first: Ranking, second: Ranking) -> bool:
    one, other = _placements(first.malignant, np.stack([first.scores, second.scores]))
    differing = len(first.patients.among(one != other))
    varying = delong(first.malignant, first.scores, second.scores)[1].diagonal().any()
    return min(first.effective) >= MANY_PATIENTS and differing >= _DIFFERING_PATIENTS and bool(varying)


def auc_difference(first: Ranking, second: Ranking) -> tuple[Interval, float]:
    """Return the interval of the first AUC less the second, on the same slides, and the p value."""
    difference = first.auc - second.auc
    if not _can_use_the_usual_test(first, second):
        low, high = first.auc_interval()
        other_low, other_high = second.auc_interval()
        down = float(np.hypot(first.auc - low, other_high - second.auc))
        up = float(np.hypot(high - first.auc, second.auc - other_low))
        return (difference - down, difference + up), _swap_p(first, second)
    if first.patients.known:
        drawn = first.drawn[0] - second.drawn[0]
        drawn = drawn[~np.isnan(drawn)]
        beyond = int(min((drawn <= 0).sum(), (drawn >= 0).sum()))
        return spanning(percentiles(drawn)), min(1.0, 2 * (beyond + 1) / (len(drawn) + 1))
    contrast = np.array([1, -1])
    error = max(1e-24, float(contrast @ delong(first.malignant, first.scores, second.scores)[1] @ contrast)) ** 0.5
    interval = max(-1.0, difference - Z * error), min(1.0, difference + Z * error)
    return interval, float(2 * norm.sf(abs(difference) / error))
