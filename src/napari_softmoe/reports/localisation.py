"""The report's third part: heatmaps against drawn lesions, annotators against each other, and IoU against grade."""

from itertools import combinations

import numpy as np

from napari_softmoe.annotation.drawings import Scene, drawn_files, slide_notes
from napari_softmoe.core.errors import SlideError
from napari_softmoe.grading.rounds import Round
from napari_softmoe.grading.tally import Graded
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Regions
from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.lesions import ComparedSlide, add_lesions, measured_and_drawn
from napari_softmoe.reports.results import Results
from napari_softmoe.reports.statistics.agreement import SCALE
from napari_softmoe.reports.statistics.overlap import (
    Overlap,
    annotators_overlap,
    false_area,
    measure_overlap,
    overlap_intervals,
    summarise,
)
from napari_softmoe.slides.address import list_scenes
from napari_softmoe.study.study import Study

_COUNTED = ("done", "no_tumor", "draft", "heatmap_seen", "model_assisted")
Drawn = dict[str, dict[str, dict[int, Regions]]]
"""Finished drawings, by slide, then by annotator, then by the scene's number."""


def _placed(contents: Contents, study: Study, scene: Scene, regions: Regions) -> Regions:
    """Refuse a drawing of a slide that has been replaced since, or one that misses its slide."""
    regions.require_mapped()
    try:
        slide = study.open_slide(scene.entry, scene=scene.number)
    except SlideError:
        return regions  # each heatmap still checks that it is of the same slide
    with slide:
        size = slide.width, slide.height
        placed = regions.on_slide(scene.id, slide.fingerprint, slide.mpp, slide.bounds_xy, size)
    contents.remarks += placed.warnings(size)
    return placed


def _add_agreement(contents: Contents, drawn: Drawn, first: str, second: str) -> None:
    both = [(by[first], by[second]) for by in drawn.values() if first in by and second in by]
    pairs = [(one[scene], other[scene]) for one, other in both for scene in one.keys() & other.keys()]
    shared = [annotators_overlap(*pair) for pair in pairs if not any(one.info.model_assisted for one in pair)]
    if not shared:
        return
    defined = [one for one in shared if one["iou"] is not None]
    means = {name: float(np.mean([one[name] or 0 for one in defined])) if defined else None for name in ("dice", "iou")}
    counted = {"slides": len(shared), "both_no_tumor": len(shared) - len(defined)}
    contents.add("annotator_agreement", first=first, second=second, **counted, **means)


def _leave_out_unfinished(contents: Contents, study: Study, drawn: Drawn) -> None:
    """A slide has no tumour only if none of its scenes has, so all must have been looked at."""
    for slide, by_rater in drawn.items():
        count = len(list_scenes(study.slide_path(study.entry(slide))))
        for rater, scenes in list(by_rater.items()):
            if len(scenes) < count and all(regions.info.status == "no_tumor" for regions in scenes.values()):
                del by_rater[rater]
                contents.remarks.append(
                    f"Slide {slide}: {rater} found no tumour in {len(scenes)} of its {count} scenes, and has not "
                    "finished the others. It counts in no overlap until then."
                )


def add_drawings(contents: Contents, study: Study) -> Drawn:
    """Count each annotator's work, and compare annotators. Drafts count in no figure."""
    drawn: Drawn = {}
    counts: dict[str, dict[str, int]] = {}
    for file in drawn_files(study):
        with contents.noting_errors():
            regions = read_regions(file.path)
            if regions.info.status != "draft":
                regions = _placed(contents, study, file.scene, regions)
                drawn.setdefault(file.scene.entry.slide, {}).setdefault(file.rater, {})[file.scene.number] = regions
            own = counts.setdefault(file.rater, dict.fromkeys(_COUNTED, 0))
            own[regions.info.status] += 1
            own["heatmap_seen"] += regions.info.heatmap_seen
            own["model_assisted"] += regions.info.model_assisted
    _leave_out_unfinished(contents, study, drawn)
    with contents.noting_errors():
        for rater, scene, note in slide_notes(study):
            about = {"annotator": rater, "slide": scene.entry.slide, "scene": scene.number}
            contents.add("annotator_notes", **about, unsure=note.unsure, comment=note.comment)
    for rater, own in counts.items():
        contents.add("annotators", annotator=rater, **own)
    for first, second in combinations(counts, 2):
        _add_agreement(contents, drawn, first, second)
    return drawn


def add_overlap(contents: Contents, results: Results, drawn: Drawn) -> None:
    """Measure a model against each annotator, on the test slides whose heatmaps can be used."""
    # A drawing that began as a model's outline agrees with models too easily to be pooled with the rest.
    compared: dict[tuple[str, bool], list[ComparedSlide]] = {}
    entries = [slide.entry for slide in results.used if slide.entry.split == "test" and slide.entry.slide in drawn]
    for entry in entries:
        checked = results.heatmaps.of(entry)
        for rater, scenes in drawn[entry.slide].items():
            with contents.noting_errors():
                checked.require()
                pairs = [(checked.scenes[at - 1], one) for at, one in scenes.items() if at <= len(checked.scenes)]
                overlap = sum((measure_overlap(*pair) for pair in pairs), Overlap())
                slide = ComparedSlide(entry.person, overlap, measured_and_drawn(pairs))
                marks = {
                    name: any(getattr(one.info, name) for one in scenes.values())
                    for name in ("heatmap_seen", "model_assisted")
                }
                compared.setdefault((rater, marks["model_assisted"]), []).append(slide)
                about = {"model": results.name, "annotator": rater, "slide": entry.slide, "organ": entry.organ}
                contents.add("overlap_slides", **about, **marks, **overlap.figures(), **slide.sizes)
    compared = dict(sorted(compared.items()))
    for (rater, assisted), slides in compared.items():
        about = {"model": results.name, "annotator": rater}
        own = [slide.overlap for slide in slides]
        summaries = summarise(own)
        if summaries["slides"]:
            for summary, intervals in overlap_intervals(own, [slide.patient for slide in slides]).items():
                values = {"summary": summary, "slides": summaries["slides"], **summaries[summary]}
                contents.add("overlap", **about, **values, model_assisted=assisted, **intervals)
        if summaries["slides"] < len(own):
            contents.add("false_area", **about, **false_area(own), model_assisted=assisted)
    add_lesions(contents, results.name, {rater: own for (rater, assisted), own in compared.items() if not assisted})


def _graded_ious(round_: Round, graded: Graded, drawn: Drawn) -> dict[str, float]:
    """Return the IoU of each heatmap that was graded, by its hash, averaged over annotators."""
    ious = {}
    for case in {case.heatmap_hash: case for case, _ in graded if case.slide in drawn}.values():
        heatmap = round_.heatmap(case)
        if heatmap.info.origin == "taught":
            continue
        on_slide = [regions for scenes in drawn[case.slide].values() for regions in scenes.values()]
        unassisted = [regions for regions in on_slide if not regions.info.model_assisted]
        on_its_scene = [r for r in unassisted if r.info.fingerprint in ("", heatmap.info.fingerprint)]
        overlaps = [measure_overlap(heatmap, regions) for regions in on_its_scene]
        defined = [overlap.figures()["iou"] or 0 for overlap in overlaps if overlap.lesions]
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
