"""The report's second part: how heatmaps were graded, and how far the raters agree."""

from collections.abc import Sequence
from itertools import combinations

from napari_softmoe.reports.agreement import SCALE, fleiss_kappa, paired_kappas
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.intervals import proportion_interval
from napari_softmoe.study.grades import REASONS, GradeRecord
from napari_softmoe.study.grading import standing_grades
from napari_softmoe.study.rounds import Case, Round

Graded = Sequence[tuple[Case, GradeRecord]]


def first_showings(round_: Round, standing: Graded) -> Graded:
    """Leave out repeats: of two showings of one heatmap, a rater's grade is that of the one that came first."""
    orders = {rater: round_.plan.order(rater) for rater in {record.rater for _, record in standing}}
    first: dict[tuple[str, str], tuple[Case, GradeRecord]] = {}
    for case, record in sorted(standing, key=lambda pair: orders[pair[1].rater].index(pair[0])):
        if record.grade:
            first.setdefault((record.rater, case.repeat_of or case.alias), (case, record))
    return list(first.values())


def _add_shares(contents: Contents, round_: Round, by: str, group: str, graded: Graded) -> None:
    people = {entry.slide: entry.person for entry in round_.study.cohort}
    assessed = [(case, record) for case, record in graded if record.grade in SCALE]
    patients = [people.get(case.slide, case.slide) for case, _ in assessed]
    row: dict[str, object] = {"round": round_.plan.name, "by": by, "group": group, "grades": len(assessed)}
    for grade in SCALE:
        given = [record.grade == grade for _, record in assessed]
        share = sum(given) / len(given) if given else None
        row |= {grade: sum(given), f"{grade}_share": share, f"{grade}_share_ci": proportion_interval(given, patients)}
    row |= {reason: sum(record.reason == reason for _, record in assessed) for reason in REASONS}
    unblinded = sum(not record.blinded for _, record in graded)
    contents.add("grade_shares", **row, cannot_assess=len(graded) - len(assessed), unblinded=unblinded)


def _add_agreement(contents: Contents, name: str, standing: Graded, first: Graded) -> None:
    raters: dict[str, dict[str, str]] = {}
    for case, record in first:
        if record.grade in SCALE:
            raters.setdefault(record.rater, {})[case.repeat_of or case.alias] = record.grade
    for one, other in combinations(sorted(raters), 2):
        if pairs := [(grade, raters[other][alias]) for alias, grade in raters[one].items() if alias in raters[other]]:
            contents.add("agreement", round=name, first=one, second=other, **paired_kappas(pairs))
    given = {(record.rater, case.alias): str(record.grade) for case, record in standing if record.grade in SCALE}
    for rater in sorted(raters):
        repeats = [(c.repeat_of, c.alias) for c, record in standing if record.rater == rater and c.repeat_of]
        if pairs := [(given[rater, a], given[rater, b]) for a, b in repeats if {(rater, a), (rater, b)} <= set(given)]:
            contents.add("agreement", round=name, first=rater, second="(the same, on repeats)", **paired_kappas(pairs))
    cases = {case.repeat_of or case.alias: case for case, _ in first}
    grades = {
        alias: {rater: own[alias] for rater, own in sorted(raters.items()) if alias in own} for alias in sorted(cases)
    }
    if len(raters) > 1 and (by_all := [list(own.values()) for own in grades.values() if len(own) == len(raters)]):
        contents.add("fleiss", round=name, raters=len(raters), cases=len(by_all), fleiss_kappa=fleiss_kappa(by_all))
    for alias, own in grades.items():
        if len(set(own.values())) > 1:
            said = "; ".join(f"{rater}: {grade}" for rater, grade in own.items())
            contents.add(
                "disagreements", round=name, case=alias, slide=cases[alias].slide, model=cases[alias].model, grades=said
            )


def add_round(contents: Contents, round_: Round) -> Graded:
    """Add a round's tables. Return the grades that count in them."""
    plan, standing = round_.plan, standing_grades(round_)
    first = first_showings(round_, standing)
    contents.add(
        "rounds",
        round=plan.name,
        cases=len(plan.cases),
        repeats=sum(bool(case.repeat_of) for case in plan.cases),
        raters=len({record.rater for _, record in standing}),
        colours=plan.colours.shows,
        diagnosis="hidden" if "diagnosis" in plan.hidden else "shown",
        seed=plan.seed,
    )
    for case, record in standing:
        contents.add(
            "grades", round=plan.name, **case.model_dump(exclude={"alias", "heatmap_hash"}), **record.model_dump()
        )
    if first:
        _add_shares(contents, round_, "all", "all", first)
    for by in ("model", "organ", "label", "rater"):
        groups: dict[str, list[tuple[Case, GradeRecord]]] = {}
        for case, record in first:
            groups.setdefault(getattr(record if by == "rater" else case, by), []).append((case, record))
        for group in sorted(filter(None, groups)):
            _add_shares(contents, round_, by, group, groups[group])
    _add_agreement(contents, plan.name, standing, first)
    return first
