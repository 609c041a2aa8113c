"""The report's second part: how heatmaps were graded, and how far the raters agree."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from napari_softmoe.grading.rounds import Case, Round
from napari_softmoe.grading.store import REASONS, GradeRecord
from napari_softmoe.grading.submission import refusals
from napari_softmoe.grading.tally import Graded, consensus_grades, first_showings, heatmap_alias, latest_grades
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.statistics.agreement import ANSWERS, RIGHT, SCALE, fleiss_kappa, paired_kappas, paper_class
from napari_softmoe.reports.statistics.classification import Row
from napari_softmoe.reports.statistics.intervals import Patients, share_interval

ON_REPEATS = "(the same, on repeats)"
"""Stands where a second rater would."""


def _shares(answers: Sequence[tuple[str, str]], classes: Sequence[str], prefix: str = "") -> Row:
    """Count each class among pairs of a patient and a class."""
    patients = Patients.of([patient for patient, _ in answers])
    row: Row = {f"{prefix}grades": len(answers)}
    for grade in classes:
        given = [answer == grade for _, answer in answers]
        row[f"{prefix}{grade}"] = sum(given)
        row[f"{prefix}{grade}_share"] = sum(given) / len(given) if given else None
        row[f"{prefix}{grade}_share_ci"] = share_interval(np.array(given, bool), patients)
    return row


def _add_shares(contents: Contents, round_: Round, by: str, group: str, graded: Graded) -> None:
    records = [record for _, record in graded]
    answers = [(round_.study.entry(case.slide).person, one.grade) for case, one in graded if one.grade in ANSWERS]
    contents.add(
        "grade_shares",
        round=round_.plan.name,
        by=by,
        group=group,
        **_shares(answers, ANSWERS)
        | _shares([(patient, "right" if answer in RIGHT else answer) for patient, answer in answers], ["right"]),
        **{reason: sum(record.reason == reason for record in records) for reason in REASONS},
        cannot_assess=len(records) - len(answers),
        unblinded=sum(not record.blinded for record in records),
        **_shares([(patient, paper_class(answer)) for patient, answer in answers], SCALE, prefix="paper_"),
    )


def _add_groups(contents: Contents, round_: Round, first: Graded) -> None:
    if first:
        _add_shares(contents, round_, "all", "all", first)
    for by in ("model", "organ", "label", "rater"):
        groups: dict[str, list[tuple[Case, GradeRecord]]] = {}
        for case, record in first:
            groups.setdefault(getattr(record if by == "rater" else case, by), []).append((case, record))
        for group in sorted(filter(None, groups)):
            _add_shares(contents, round_, by, group, groups[group])


def _answers_by_heatmap(first: Graded) -> dict[str, dict[str, str]]:
    """Return each rater's answer on each heatmap, both in alphabetical order."""
    answers: dict[str, dict[str, str]] = {}
    for case, record in sorted(first, key=lambda pair: (heatmap_alias(pair[0]), pair[1].rater)):
        if record.grade in ANSWERS:
            answers.setdefault(heatmap_alias(case), {})[record.rater] = record.grade
    return answers


def _said(by_rater: dict[str, str]) -> str:
    return "; ".join(f"{rater}: {grade}" for rater, grade in by_rater.items())


def _repeated_pairs(standing: Graded, rater: str) -> list[tuple[str, str]]:
    own = {case: str(record.grade) for case, record in standing if record.rater == rater and record.grade in ANSWERS}
    by_alias = {case.alias: grade for case, grade in own.items()}
    return [(by_alias[case.repeat_of], grade) for case, grade in own.items() if case.repeat_of in by_alias]


def _add_agreement(contents: Contents, name: str, standing: Graded, first: Graded) -> None:
    answers = _answers_by_heatmap(first)
    raters = sorted({rater for by_rater in answers.values() for rater in by_rater})
    for one, other in combinations(raters, 2):
        pairs = [(by[one], by[other]) for by in answers.values() if one in by and other in by]
        if pairs:
            contents.add("agreement", round=name, first=one, second=other, **paired_kappas(pairs))
    for rater in raters:
        pairs = _repeated_pairs(standing, rater)
        if pairs:
            contents.add("agreement", round=name, first=rater, second=ON_REPEATS, **paired_kappas(pairs))
    by_all = [list(by_rater.values()) for by_rater in answers.values() if len(by_rater) == len(raters)]
    if len(raters) > 1 and by_all:
        contents.add("fleiss", round=name, raters=len(raters), cases=len(by_all), fleiss_kappa=fleiss_kappa(by_all))
    cases = {heatmap_alias(case): case for case, _ in first}
    for alias, by_rater in answers.items():
        if len(set(by_rater.values())) > 1:
            about = {"case": alias, "slide": cases[alias].slide, "model": cases[alias].model}
            contents.add("disagreements", round=name, **about, grades=_said(by_rater))


def _add_consensus(contents: Contents, round_: Round, standing: Graded, first: Graded) -> None:
    """Add the consensus grades, and the shares with one grade a heatmap: the consensus, or what all raters said."""
    cases = {heatmap_alias(case): case for case, _ in standing}
    agreed = {alias: record for alias, record in consensus_grades(round_).items() if alias in cases}
    if not agreed:
        return
    final: dict[str, GradeRecord] = {}
    for alias, case in sorted(cases.items()):
        records = [record for shown, record in first if heatmap_alias(shown) == alias]
        if alias in agreed:
            final[alias] = agreed[alias]
            contents.add(
                "consensus",
                round=round_.plan.name,
                case=alias,
                slide=case.slide,
                model=case.model,
                grade=agreed[alias].grade,
                first_grades=_said({record.rater: str(record.grade) for record in records}),
                comment=agreed[alias].comment,
            )
        elif len({record.grade for record in records}) == 1:
            final[alias] = records[0]
    # Two models' heatmaps are never pooled here, since this is the figure that gets quoted.
    for model in sorted({cases[alias].model for alias in final}):
        own = [(cases[alias], record) for alias, record in final.items() if cases[alias].model == model]
        _add_shares(contents, round_, "consensus", model, own)


def _without_wrongly_empty(contents: Contents, round_: Round, standing: Graded) -> Graded:
    """Leave out each "rightly empty" that is stored for a heatmap with an outline."""
    kept = []
    for case, record in standing:
        if record.grade == "rightly_empty" and refusals(round_.heatmap(case)):
            contents.remarks.append(
                f"Case {case.alias}, round {round_.plan.name}: {record.rater} called it rightly empty, but it has an "
                "outline. That grade is left out until the case is graded again."
            )
        else:
            kept.append((case, record))
    return kept


def add_round(contents: Contents, round_: Round) -> Graded:
    """Add a round's tables. Return the grades that count in them."""
    plan = round_.plan
    faults = {case.alias: round_.fault(case) for case in plan.cases if not case.repeat_of}
    contents.problems += [fault for fault in dict.fromkeys(faults.values()) if fault]
    standing = [
        (case.model_copy(update={"model": round_.model_name(case)}), record)
        for case, record in latest_grades(round_)
        if not faults[heatmap_alias(case)]
    ]
    standing = list(_without_wrongly_empty(contents, round_, standing))
    first = first_showings(round_, standing)
    ways = Counter(record.given_in for _, record in standing if record.grade)
    contents.add(
        "rounds",
        round=plan.name,
        cases=len(plan.cases),
        repeats=sum(bool(case.repeat_of) for case in plan.cases),
        raters=len({record.rater for _, record in standing}),
        colours=plan.colours.shows,
        diagnosis="hidden" if "diagnosis" in plan.hidden else "shown",
        seed=plan.seed,
        given_in="; ".join(f"{way}: {count}" for way, count in sorted(ways.items())),
        left_out=sum(bool(faults[heatmap_alias(case)]) for case in plan.cases),
    )
    for case, record in standing:
        about = case.model_dump(include={"slide", "model", "organ", "label", "repeat_of"})
        contents.add("grades", round=plan.name, **about, **record.model_dump(exclude={"request_id"}))
    _add_groups(contents, round_, first)
    _add_agreement(contents, plan.name, standing, first)
    _add_consensus(contents, round_, standing, first)
    return first
