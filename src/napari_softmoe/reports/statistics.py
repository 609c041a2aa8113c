"""The figures of a diagnostic study, for any slides with a label and a score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest, norm

from napari_softmoe.reports.intervals import (
    Floats,
    Interval,
    Ranking,
    Z,
    delong,
    percentiles,
    proportion_interval,
    resamples,
)

Row = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """One slide. It may have a score but no verdict, or neither."""

    slide: str
    malignant: bool
    score: float | None
    called_malignant: bool | None
    probability: float | None = None
    patient: str = ""
    organ: str = ""


def _patients(outcomes: Sequence[Outcome]) -> list[str] | None:
    """Return whom each slide came from; None if no patient is known."""
    known = any(outcome.patient for outcome in outcomes)
    return [outcome.patient.casefold() or f"slide {at}" for at, outcome in enumerate(outcomes)] if known else None


def scored(outcomes: Sequence[Outcome]) -> tuple[list[Outcome], NDArray[np.bool_], Floats]:
    """Return the outcomes that have a score, their labels and their scores."""
    kept = [outcome for outcome in outcomes if outcome.score is not None]
    return kept, np.array([o.malignant for o in kept], bool), np.array([o.score for o in kept], np.float64)


def _areas(outcomes: Sequence[Outcome]) -> Row:
    kept, malignant, scores = scored(outcomes)
    found: Row = {"scored": len(kept), "auc": None, "auc_ci": None, "pr_auc": None, "pr_auc_ci": None}
    if malignant.all() or not malignant.any():
        return found
    ranking = Ranking(malignant, scores)
    found["auc"], found["pr_auc"] = ranking.areas(np.ones(len(kept)))
    if patients := _patients(kept):
        drawn = np.array([ranking.areas(weights) for weights in resamples(patients)])
        found["auc_ci"], found["pr_auc_ci"] = percentiles(drawn[:, 0]), percentiles(drawn[:, 1])
    elif 1 < malignant.sum() < len(kept) - 1:
        margin = Z * delong(malignant, scores)[1].item() ** 0.5
        found["auc_ci"] = max(0.0, found["auc"] - margin), min(1.0, found["auc"] + margin)
    return found


def _likelihood_ratio(judged: Sequence[Outcome], result: bool) -> tuple[float | None, Interval | None]:
    """Return how much likelier a verdict is on a malignant slide than on a benign one."""
    ill, given = (
        np.array([o.malignant for o in judged], bool),
        np.array([o.called_malignant == result for o in judged], bool),
    )
    cells = np.array([ill & given, ill, ~ill & given, ~ill], np.float64)
    a, m, b, n = cells.sum(1)
    if not m or not b:
        return None, None
    value = float(a / m / (b / n))
    if not a:
        return value, None
    if patients := _patients(judged):
        drawn = np.array([cells @ weights for weights in resamples(patients)]).T
        with np.errstate(divide="ignore", invalid="ignore"):
            return value, percentiles(drawn[0] / drawn[1] / (drawn[2] / drawn[3]))
    factor = float(np.exp(Z * np.sqrt(1 / a - 1 / m + 1 / b - 1 / n)))  # Simel et al., 1991
    return value, (value / factor, value * factor)


def evaluate(outcomes: Sequence[Outcome]) -> Row:
    """Return every figure, each with its 95% interval under ``<name>_ci``. What is undefined is None."""
    judged = [outcome for outcome in outcomes if outcome.called_malignant is not None]
    found: Row = {"slides": len(outcomes), "no_verdict": len(outcomes) - len(judged), **_areas(outcomes)}
    for name, labels in (("sensitivity", [True]), ("specificity", [False]), ("accuracy", [True, False])):
        part = [outcome for outcome in judged if outcome.malignant in labels]
        right = [outcome.called_malignant == outcome.malignant for outcome in part]
        found[name] = sum(right) / len(right) if right else None
        found[f"{name}_ci"] = proportion_interval(right, _patients(part))
    for name, cell in {"tp": (True, True), "fp": (False, True), "tn": (False, False), "fn": (True, False)}.items():
        found[name] = sum((outcome.malignant, outcome.called_malignant) == cell for outcome in judged)
    found["no_verdict_malignant"] = sum(o.malignant for o in outcomes) - found["tp"] - found["fn"]
    found["no_verdict_benign"] = found["no_verdict"] - found["no_verdict_malignant"]
    for name, result in (("lr_positive", True), ("lr_negative", False)):
        found[name], found[f"{name}_ci"] = _likelihood_ratio(judged, result)
    errors = [(o.probability - o.malignant) ** 2 for o in outcomes if o.probability is not None]
    found["brier"] = float(np.mean(errors)) if errors else None
    found["intervals"] = "bootstrap over patients" if _patients(outcomes) else "DeLong and Wilson"
    return found


def by_organ(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """Group slides by organ, whatever its letter case. Without any organ there are no groups."""
    groups: dict[str, list[Outcome]] = {}
    for outcome in outcomes if any(outcome.organ for outcome in outcomes) else ():
        groups.setdefault(outcome.organ.casefold(), []).append(outcome)
    return {group[0].organ or "not given": group for _, group in sorted(groups.items())}


def _auc_difference(first: Sequence[Outcome], second: Sequence[Outcome]) -> Row:
    (kept, malignant, one), other = scored(first), scored(second)[2]
    if not 1 < malignant.sum() < len(kept) - 1:
        return {"auc_difference": None, "auc_difference_ci": None, "auc_p": None}
    aucs, covariance = delong(malignant, one, other)
    difference = float(aucs[0] - aucs[1])
    if patients := _patients(kept):
        a, b = Ranking(malignant, one), Ranking(malignant, other)
        drawn = np.array([a.areas(weights)[0] - b.areas(weights)[0] for weights in resamples(patients)])
        drawn = drawn[~np.isnan(drawn)]
        interval, p = percentiles(drawn), 2 * (min((drawn <= 0).sum(), (drawn >= 0).sum()) + 1) / (len(drawn) + 1)
    else:
        error = max(0.0, float(np.array([1, -1]) @ covariance @ [1, -1])) ** 0.5
        interval, p = (difference - Z * error, difference + Z * error), 2 * norm.sf(abs(difference) / (error or 1e-12))
    return {"auc_difference": difference, "auc_difference_ci": interval, "auc_p": min(1.0, float(p))}


def compare(first: Sequence[Outcome], second: Sequence[Outcome]) -> Row:
    """Test two models on the slides that both have scored: the AUCs, and the verdicts by McNemar's exact test."""
    others = {outcome.slide: outcome for outcome in second if outcome.score is not None}
    pairs = [(one, others[one.slide]) for one in first if one.score is not None and one.slide in others]
    differing = [one for one, other in pairs if {one.called_malignant, other.called_malignant} == {True, False}]
    wins = sum(outcome.called_malignant == outcome.malignant for outcome in differing)
    return {
        "slides": len(pairs),
        **_auc_difference([one for one, _ in pairs], [other for _, other in pairs]),
        "only_first_right": wins,
        "only_second_right": len(differing) - wins,
        "mcnemar_p": float(binomtest(wins, len(differing)).pvalue) if differing else None,
    }
