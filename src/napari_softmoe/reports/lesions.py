"""The report on lesions: FROC, sensitivity by size, measured against drawn sizes, and a table of cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_softmoe.heatmaps.cases import CaseSummary, SlideSummary
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.measures import SIZE_CLASSES, Measures, size_class
from napari_softmoe.regions.regions import Regions, areas_of
from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.results import Results
from napari_softmoe.reports.statistics.detection import ALARM_RATES, Froc
from napari_softmoe.reports.statistics.intervals import Patients, share_interval
from napari_softmoe.reports.statistics.overlap import Overlap, placed_under, ratio
from napari_softmoe.reports.statistics.sizes import bland_altman

_SIZES = dict(zip(SIZE_CLASSES, ("up to 0.2 mm", "over 0.2 to 2 mm", "over 2 mm"), strict=True))
_MEASURES = {"mm2": "Tumour area, mm²", "diameter_mm": "Largest lesion, mm"}


@dataclass(frozen=True)
class ComparedSlide:
    """One model against one annotator, on one slide."""

    patient: str
    overlap: Overlap
    sizes: Mapping[str, float]


def measured_and_drawn(scenes: Sequence[tuple[Heatmap, Regions]]) -> dict[str, float]:
    """Measure a slide's outline and its drawing alike, in the area that the drawing speaks for."""
    sides: dict[str, list[Measures]] = {"measured": [], "drawn": []}
    for heatmap, regions in scenes:
        whole = heatmap.measures
        placed = placed_under(heatmap, regions)
        sides["drawn"].append(Measures.of_drawing(placed, whole.tissue, whole.size, whole.mpp))
        if any(region.kind in ("reviewed", "ignore") for region in placed.regions):
            outline = areas_of(whole.outline & placed.reviewed_area(*whole.size))
            whole = Measures(outline, whole.tissue, whole.size, whole.mpp)
        sides["measured"].append(whole)
    sizes = {}
    for side, each in sides.items():
        sizes[f"{side}_mm2"] = sum(measures.tumour_mm2 for measures in each)
        sizes[f"{side}_diameter_mm"] = max((measures.largest_mm for measures in each), default=0.0)
    return sizes


def _add_sizes(contents: Contents, about: dict[str, str], slides: Sequence[ComparedSlide]) -> None:
    lesions = [(slide.patient, lesion) for slide in slides for lesion in slide.overlap.detections.lesions]
    for name, size in _SIZES.items():
        own = [(patient, lesion) for patient, lesion in lesions if size_class(lesion.diameter_mm) == name]
        found = [lesion.score is not None for _, lesion in own]
        contents.add(
            "lesion_sizes",
            **about,
            size=size,
            lesions=len(own),
            lesions_found=sum(found),
            sensitivity=ratio(sum(found), len(own)),
            sensitivity_ci=share_interval(np.array(found, bool), Patients.of([patient for patient, _ in own])),
        )


def add_lesions(contents: Contents, model: str, by_annotator: Mapping[str, Sequence[ComparedSlide]]) -> None:
    """Add one model's figures against each annotator's blind drawings.

    No plot names an annotator, since a report for sharing keeps its plots. They are numbered as the table's rows are.
    """
    curves = {}
    with_tumour = {name: own for name, own in by_annotator.items() if any(slide.overlap.lesions for slide in own)}
    for number, (annotator, slides) in enumerate(with_tumour.items(), 1):
        about = {"model": model, "annotator": annotator, "drawings": f"set {number}"}
        froc = Froc([slide.overlap.detections for slide in slides])
        if froc.score is not None:
            curves[f"Drawings, set {number}: {froc.score:.2f}"] = froc.curve()
            at_rates = {f"at_{rate:g}": float(one) for rate, one in zip(ALARM_RATES, froc.sensitivities(), strict=True)}
            interval = froc.interval(Patients.of([slide.patient for slide in slides]))
            counts = {"slides": len(slides), "lesions": int(froc.lesions.sum())}
            contents.add("froc", **about, **counts, froc=froc.score, froc_ci=interval, **at_rates)
        _add_sizes(contents, about, slides)
        sizes = [slide.sizes for slide in slides if slide.overlap.lesions]
        for unit, measure in _MEASURES.items():
            measured, drawn = ([one[f"{side}_{unit}"] for one in sizes] for side in ("measured", "drawn"))
            agreement = bland_altman(measured, drawn)
            contents.add("size_agreement", **about, measure=measure, slides=len(sizes), **agreement)
            levels = [agreement[name] for name in ("bias", "lower_limit", "upper_limit")]
            plot = figures.bland_altman(measured, drawn, levels, f"{model}, set {number}", measure)
            contents.add_figure("bland_altman", plot, unit, model, str(number))
    if curves:
        contents.add_figure("froc", figures.froc(curves, ALARM_RATES, f"FROC of {model}"), model)


def add_cases(contents: Contents, results: Results) -> None:
    """Add a row for each patient who has a test slide. A slide of no known patient is a case of its own."""
    cases: dict[str, list[SlideSummary]] = {}
    numbers = {}
    for slide in results.slides:
        if slide.entry.split == "test":
            cases.setdefault(slide.entry.person, []).append(slide.summary or SlideSummary(slide.entry.slide))
            numbers[slide.entry.person] = slide.outcome.patient
    for person in sorted(cases, key=numbers.__getitem__):
        case = CaseSummary(cases[person])
        measured = [slide for slide in case.slides if slide.lesions is not None]
        contents.add(
            "cases",
            model=results.name,
            patient=numbers[person] or None,
            slides=len(case.slides),
            slides_measured=len(measured),
            slide_ids=", ".join(slide.slide for slide in case.slides),
            slide=(case.deciding or case.slides[0]).slide,
            tumour_mm2=sum(slide.tumour_mm2 or 0.0 for slide in measured) if measured else None,
            largest_lesion_mm=(case.largest or measured[0]).largest_lesion_mm if measured else None,
            verdict=case.verdict,
        )
