"""The figures of a diagnostic study, for any slides with a label and a score."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import binom

from napari_softmoe.core.ids import plain_name
from napari_softmoe.reports.statistics.intervals import Flags, Floats, Patients, ratio_interval, share_interval
from napari_softmoe.reports.statistics.ranking import Ranking, auc_difference

Row = dict[str, Any]
NOT_GIVEN = "not given"


@dataclass(frozen=True)
class SlideOutcome:
    """One slide. It may have a score but no verdict, or neither. ``patient`` is empty if it is not known."""

    slide: str
    malignant: bool
    score: float | None
    called_malignant: bool | None
    probability: float | None = None
    patient: str = ""
    organ: str = ""


def _patients(outcomes: Sequence[SlideOutcome]) -> Patients:
    return Patients.of([outcome.patient.casefold() for outcome in outcomes])


def scored(outcomes: Sequence[SlideOutcome]) -> tuple[list[SlideOutcome], Flags, Floats]:
    """Return the outcomes that have a score, their labels and their scores."""
    kept = [outcome for outcome in outcomes if outcome.score is not None]
    return kept, np.array([o.malignant for o in kept], bool), np.array([o.score for o in kept], np.float64)


def _ranking(outcomes: Sequence[SlideOutcome]) -> Ranking | None:
    kept, malignant, scores = scored(outcomes)
    return Ranking(malignant, scores, _patients(kept)) if 0 < malignant.sum() < len(kept) else None


def _areas(outcomes: Sequence[SlideOutcome]) -> Row:
    found: Row = dict.fromkeys(("auc", "auc_ci", "pr_auc", "pr_auc_ci"))
    ranking = _ranking(outcomes)
    if ranking is None:
        return found | {"interval_note": "There is no AUC without scores of both benign and malignant slides."}
    found |= {"auc": ranking.auc, "pr_auc": ranking.pr_auc}
    if ranking.too_few:
        return found | {"interval_note": f"The AUC has no interval. {ranking.too_few}"}
    return found | {"auc_ci": ranking.auc_interval(), "pr_auc_ci": ranking.pr_auc_interval(), "interval_note": ""}


def _verdicts(judged: Sequence[SlideOutcome]) -> Row:
    malignant = np.array([outcome.malignant for outcome in judged], bool)
    called = np.array([outcome.called_malignant for outcome in judged], bool)
    right = called == malignant
    patients = _patients(judged)
    found: Row = {}
    everyone = np.ones(len(judged), bool)
    shares = {"sensitivity": malignant, "specificity": ~malignant, "accuracy": everyone, "ppv": called, "npv": ~called}
    for name, among in shares.items():
        found[name] = float(right[among].mean()) if among.any() else None
        found[f"{name}_ci"] = share_interval(right[among], patients.among(among))
    cells = {"tp": called & right, "fp": called & ~right, "tn": ~called & right, "fn": ~called & ~right}
    found |= {name: int(cell.sum()) for name, cell in cells.items()}
    for name, given in (("lr_positive", called), ("lr_negative", ~called)):
        defined = malignant.any() and given[~malignant].any()
        found[name] = float(given[malignant].mean() / given[~malignant].mean()) if defined else None
        found[f"{name}_ci"] = ratio_interval(given, malignant, patients) if found[name] else None
    return found


def evaluate(outcomes: Sequence[SlideOutcome]) -> Row:
    """Return every figure, each with its 95% interval under ``<name>_ci``. What is undefined is None."""
    judged = [outcome for outcome in outcomes if outcome.called_malignant is not None]
    unjudged = Counter(outcome.malignant for outcome in outcomes if outcome.called_malignant is None)
    errors = [(o.probability - o.malignant) ** 2 for o in outcomes if o.probability is not None]
    patients = _patients(outcomes)
    return {
        "slides": len(outcomes),
        "no_verdict": unjudged.total(),
        "scored": sum(outcome.score is not None for outcome in outcomes),
        **_areas(outcomes),
        **_verdicts(judged),
        "no_verdict_malignant": unjudged[True],
        "no_verdict_benign": unjudged[False],
        "brier": float(np.mean(errors)) if errors else None,
        "patients": len(patients),
        "intervals": "bootstrap over patients" if patients.known else "DeLong and Wilson",
    }


def grouped(outcomes: Sequence[SlideOutcome], texts: Mapping[str, str]) -> dict[str, list[SlideOutcome]]:
    """Group outcomes by each slide's text, however it is spelt. A group has its first spelling."""
    groups: dict[str, list[SlideOutcome]] = {}
    for outcome in outcomes:
        groups.setdefault(plain_name(texts[outcome.slide] or NOT_GIVEN).casefold(), []).append(outcome)
    return {plain_name(texts[group[0].slide] or NOT_GIVEN): group for _, group in sorted(groups.items())}


def by_organ(outcomes: Sequence[SlideOutcome]) -> dict[str, list[SlideOutcome]]:
    """Group slides by organ. Without any organ there are no groups."""
    organs = {outcome.slide: outcome.organ for outcome in outcomes}
    return grouped(outcomes, organs) if any(organs.values()) else {}


def _one_patient(slides: Sequence[SlideOutcome]) -> SlideOutcome:
    scores = [slide.score for slide in slides if slide.score is not None]
    probabilities = [slide.probability for slide in slides if slide.probability is not None]
    calls = {slide.called_malignant for slide in slides}
    return replace(
        slides[0],
        malignant=any(slide.malignant for slide in slides),
        score=max(scores) if len(scores) == len(slides) else None,
        probability=max(probabilities) if len(probabilities) == len(slides) else None,
        called_malignant=True if True in calls else None if None in calls else False,
        patient="",
    )


def per_patient(outcomes: Sequence[SlideOutcome]) -> list[SlideOutcome]:
    """Return one outcome for each patient: malignant if any slide is, and benign only if all are."""
    slides: dict[int, list[SlideOutcome]] = {}
    for number, outcome in zip(_patients(outcomes).index.tolist(), outcomes, strict=True):
        slides.setdefault(number, []).append(outcome)
    return [_one_patient(own) for own in slides.values()]


def _auc_comparison(first: Sequence[SlideOutcome], second: Sequence[SlideOutcome]) -> Row:
    found: Row = dict.fromkeys(("auc_difference", "auc_difference_ci", "auc_p"))
    one = _ranking(first)
    other = _ranking(second)
    if one is None or other is None:
        return found | {"interval_note": "The models share no scores of both benign and malignant slides."}
    found["auc_difference"] = one.auc - other.auc
    if one.too_few:
        return found | {"interval_note": f"The difference has no interval and no p value. {one.too_few}"}
    interval, p = auc_difference(one, other)
    return found | {"auc_difference_ci": interval, "auc_p": p, "interval_note": ""}


def _mcnemar_p(first_wins: Flags, patients: Patients) -> float:
    """Return McNemar's exact p, with each patient's slides changing sides together."""
    leads = np.bincount(patients.index, np.where(first_wins, 1, -1)).astype(int)
    # The chance of each total that the first model would get if every patient's lead went to either model.
    chances = np.ones(1)
    for lead, count in Counter(abs(leads[leads != 0]).tolist()).items():
        own = np.zeros(lead * count + 1)
        own[::lead] = binom.pmf(np.arange(count + 1), count, 0.5)
        chances = np.convolve(chances, own)
    fewer = min(leads[leads > 0].sum(), -leads[leads < 0].sum())
    return min(1.0, 2 * float(chances[: fewer + 1].sum()))


def compare(first: Sequence[SlideOutcome], second: Sequence[SlideOutcome]) -> Row:
    """Test two models on the slides that both have scored: the AUCs, and the verdicts by McNemar's exact test."""
    others = {outcome.slide: outcome for outcome in second if outcome.score is not None}
    shared = [outcome for outcome in first if outcome.score is not None and outcome.slide in others]
    paired = [replace(others[outcome.slide], patient=outcome.patient) for outcome in shared]
    differing = [one for one in shared if {one.called_malignant, others[one.slide].called_malignant} == {True, False}]
    first_wins = np.array([outcome.called_malignant == outcome.malignant for outcome in differing], bool)
    return {
        "slides": len(shared),
        **_auc_comparison(shared, paired),
        "only_first_right": int(first_wins.sum()),
        "only_second_right": int((~first_wins).sum()),
        "mcnemar_p": _mcnemar_p(first_wins, _patients(differing)) if differing else None,
    }
