"""The report's third part: heatmaps against drawn lesions, annotators against each other, and IoU against grade."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from napari_softmoe.errors import SlideError
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Regions
from napari_softmoe.reports import figures
from napari_softmoe.reports.agreement import SCALE
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.grading import Graded
from napari_softmoe.reports.overlap import Overlap, annotators_overlap, measure_overlap, summarise
from napari_softmoe.reports.results import Results
from napari_softmoe.study.annotating import drawn_files, stray_drawings
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.rounds import Round
from napari_softmoe.study.study import Study

_COUNTED = ("done", "no_tumor", "draft", "heatmap_seen", "model_assisted")
Drawn = dict[str, dict[str, Regions]]
"""Finished drawings, by slide and then by annotator."""


def _placed(contents: Contents, study: Study, entry: Entry, regions: Regions) -> Regions:
    """Refuse a drawing of a slide that has been replaced since, or one that misses its slide."""
    regions.require_mapped()
    try:
        slide = study.open_slide(entry)
    except SlideError:
        return regions  # each heatmap still checks that it is of the same slide
    with slide:
        size = slide.width, slide.height
        placed = regions.on_slide(entry.slide, slide.fingerprint, slide.mpp, slide.header.bounds_xy, size)
    contents.remarks += placed.warnings(size)
    return placed


def _add_agreement(contents: Contents, drawn: Drawn, first: str, second: str) -> None:
    pairs = [(by[first], by[second]) for by in drawn.values() if first in by and second in by]
    shared = [annotators_overlap(*pair) for pair in pairs if not any(one.info.model_assisted for one in pair)]
    if not shared:
        return
    defined = [one for one in shared if one["iou"] is not None]
    means = {name: float(np.mean([one[name] or 0 for one in defined])) if defined else None for name in ("dice", "iou")}
    counted = {"slides": len(shared), "both_no_tumor": len(shared) - len(defined)}
    contents.add("annotator_agreement", first=first, second=second, **counted, **means)


def add_drawings(contents: Contents, study: Study) -> Drawn:
    """Count each annotator's work, and compare annotators. Drafts count in no figure."""
    contents.problems += stray_drawings(study)
    drawn: Drawn = {}
    counts: dict[str, dict[str, int]] = {}
    for rater, entry, path in drawn_files(study):
        with contents.going_on():
            regions = read_regions(path)
            if regions.info.status != "draft":
                regions = _placed(contents, study, entry, regions)
                drawn.setdefault(entry.slide, {})[rater] = regions
            own = counts.setdefault(rater, dict.fromkeys(_COUNTED, 0))
            own[regions.info.status] += 1
            own["heatmap_seen"] += regions.info.heatmap_seen
            own["model_assisted"] += regions.info.model_assisted
    for rater, own in counts.items():
        contents.add("annotators", annotator=rater, **own)
    for first, second in combinations(counts, 2):
        _add_agreement(contents, drawn, first, second)
    return drawn


def _add_model_overlap(contents: Contents, results: Results, drawn: Drawn) -> None:
    # A drawing that began as a model's outline agrees with models too easily to be pooled with the rest.
    overlaps: dict[tuple[str, bool], list[Overlap]] = {}
    entries = [slide.entry for slide in results.used if slide.entry.split == "test" and slide.entry.slide in drawn]
    for entry in entries:
        checked = results.door.of(entry)
        for rater, regions in drawn[entry.slide].items():
            with contents.going_on():
                checked.require()
                overlap = measure_overlap(checked.scenes[0], regions)  # drawings lie on the first scene
                overlaps.setdefault((rater, regions.info.model_assisted), []).append(overlap)
                about = {"model": results.name, "annotator": rater, "slide": entry.slide, "organ": entry.organ}
                marks = regions.info.model_dump(include={"heatmap_seen", "model_assisted"})
                contents.add("overlap_slides", **about, **marks, **overlap.figures())
    for (rater, assisted), own in sorted(overlaps.items()):
        for summary, values in summarise(own).items():
            about = {"model": results.name, "annotator": rater, "summary": summary}
            contents.add("overlap", **about, slides=len(own), **values, model_assisted=assisted)


def add_overlap(contents: Contents, models: Sequence[Results], drawn: Drawn) -> None:
    """Measure each model against each annotator, on the test slides whose heatmaps can be used."""
    for results in models:
        _add_model_overlap(contents, results, drawn)


def _graded_ious(round_: Round, graded: Graded, drawn: Drawn) -> dict[str, float]:
    """Return the IoU of each heatmap that was graded, by its hash, averaged over annotators."""
    ious = {}
    for case in {case.heatmap_hash: case for case, _ in graded if case.slide in drawn}.values():
        heatmap = round_.heatmap(case)
        if heatmap.info.origin == "taught":
            continue
        unassisted = [regions for regions in drawn[case.slide].values() if not regions.info.model_assisted]
        on_its_scene = [r for r in unassisted if r.info.fingerprint in ("", heatmap.info.fingerprint)]
        each = (measure_overlap(heatmap, regions).figures()["iou"] for regions in on_its_scene)
        defined = [iou for iou in each if iou is not None]
        if defined:
            ious[case.heatmap_hash] = float(np.mean(defined))
    return ious


def add_iou_by_grade(contents: Contents, round_: Round, graded: Graded, drawn: Drawn) -> None:
    """Show what each grade means in numbers."""
    name = round_.plan.name
    ious = _graded_ious(round_, graded, drawn)
    groups: dict[str, list[float]] = {grade: [] for grade in SCALE}
    for case, record in graded:
        if record.grade in SCALE and case.heatmap_hash in ious:
            groups[record.grade].append(ious[case.heatmap_hash])
    for grade, values in groups.items():
        if values:
            low, median, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
            spread = {"median_iou": median, "lower_quartile": low, "upper_quartile": high}
            contents.add("iou_by_grade", round=name, grade=grade, grades=len(values), **spread)
    if any(groups.values()):
        contents.add_figure("iou_by_grade", figures.strips(groups, name, "IoU"), name)
