"""The table that opens a report of several models: all on the same slides, each tested against the primary one."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.stats import wilcoxon

from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.results import Results
from napari_softmoe.reports.statistics.agreement import ANSWERS, RIGHT
from napari_softmoe.reports.statistics.classification import Row, compare, evaluate
from napari_softmoe.study.comparing import read_primary, unblinding_warning
from napari_softmoe.study.study import Study

BySlide = dict[str, dict[str, float]]
"""A value for each slide, by model."""


def _on_shared_slides(values: Iterable[tuple[str, str, float]], slides: set[str]) -> BySlide:
    """Average each model's values by slide, and keep the slides that every model with any value has."""
    lists: dict[str, dict[str, list[float]]] = {}
    for model, slide, value in values:
        lists.setdefault(model, {}).setdefault(slide, []).append(value)
    shared = sorted(slides.intersection(*lists.values()))
    return {model: {slide: float(np.mean(own[slide])) for slide in shared} for model, own in lists.items() if shared}


def paired_p(first: Mapping[str, float], second: Mapping[str, float], patients: Mapping[str, str]) -> float:
    """Return Wilcoxon's signed-rank p, on each patient's mean difference."""
    differences: dict[str, list[float]] = {}
    for slide, value in first.items():
        differences.setdefault(patients[slide], []).append(value - second[slide])
    unequal = [mean for own in differences.values() if (mean := float(np.mean(own)))]
    return float(wilcoxon(unequal).pvalue) if unequal else 1.0


def _measures(contents: Contents, models: Sequence[Results], slides: set[str]) -> dict[str, BySlide]:
    overlaps = contents.tables.get("overlap_slides", [])
    grades = [row for row in contents.tables.get("grades", []) if not row["repeat_of"]]
    names = {results.name for results in models}
    values = {
        "iou": [
            (row["model"], row["slide"], row["iou"])
            for row in overlaps
            if row["recall"] is not None and not row["model_assisted"]
        ],
        "right_share": [
            (row["model"], row["slide"], row["grade"] in RIGHT)
            for row in grades
            if row["grade"] in ANSWERS and row["model"] in names
        ],
        "seconds": [
            (results.name, one.entry.slide, one.info.seconds)
            for results in models
            for one in results.slides
            if one.info and one.info.origin == "model"
        ],
    }
    return {name: _on_shared_slides(own, slides) for name, own in values.items()}


def _primary_name(contents: Contents, study: Study, names: Sequence[str]) -> str:
    with contents.noting_errors():
        if (primary := read_primary(study)) and primary.model in names:
            contents.methods.append(
                f"{primary.model} was declared the primary model on {primary.declared[:10]}. Overlap, grades and time "
                "were compared with its own by Wilcoxon's signed-rank test, on each patient's mean difference."
            )
            return primary.model
    contents.warnings.append(
        "No model here is declared primary, so the first table has no tests. Declare one with report --primary NAME."
    )
    return ""


def add_comparison(contents: Contents, study: Study, models: Sequence[Results]) -> None:
    """Add one row for each model that has scored test slides, if there are several. Call it after all other parts."""
    scored = {one.name: [slide for slide in one.outcomes() if slide.score is not None] for one in models}
    scored = {name: own for name, own in scored.items() if own}
    if len(scored) < 2:
        return
    slides = set.intersection(*({outcome.slide for outcome in own} for own in scored.values()))
    tests = {name: [outcome for outcome in own if outcome.slide in slides] for name, own in scored.items()}
    patients = {entry.slide: entry.person for entry in study.entries()}
    measures = _measures(contents, models, slides)
    primary = _primary_name(contents, study, list(scored))
    for name in sorted(scored, key=lambda name: name != primary):
        figures = evaluate(tests[name])
        row: Row = {"model": name, "primary": name == primary, "slides": len(slides)}
        row |= {"auc": figures["auc"], "auc_ci": figures["auc_ci"]}
        is_tested = primary not in ("", name)
        row["auc_p"] = compare(tests[name], tests[primary])["auc_p"] if is_tested else None
        for measure, by_model in measures.items():
            own = by_model.get(name)
            row[f"{measure}_slides"] = len(own or ())
            row[measure] = float(np.mean(list(own.values()))) if own else None
            is_paired = is_tested and primary in by_model
            row[f"{measure}_p"] = paired_p(own, by_model[primary], patients) if own and is_paired else None
        contents.add("overview", **row)
    graded: dict[str, list[str]] = {}
    for grade in contents.tables.get("grades", []):
        graded.setdefault(grade["round"], []).append(grade["model"])
    contents.warnings += [
        f"Round {name}: {warning}" for name, mixed in graded.items() if (warning := unblinding_warning(study, mixed))
    ]
