"""The report's third part: heatmaps against drawn lesions, annotators against each other, and IoU against grade."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Regions
from napari_softmoe.reports import figures
from napari_softmoe.reports.agreement import SCALE
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.diagnosis import checked_heatmap
from napari_softmoe.reports.grading import Graded
from napari_softmoe.reports.overlap import Overlap, annotators_overlap, measure_overlap, summarise
from napari_softmoe.study.annotating import drawn_files
from napari_softmoe.study.rounds import Round
from napari_softmoe.study.study import Study

Drawn = dict[str, dict[str, Regions]]
"""Finished drawings, by slide and then by annotator."""


def add_drawings(contents: Contents, study: Study) -> Drawn:
    """Count each annotator's work, and compare annotators. Drafts count in no figure."""
    drawn: Drawn = {}
    counts: dict[str, dict[str, int]] = {}
    for rater, entry, path in drawn_files(study):
        with contents.going_on():
            regions = read_regions(path)
            own = counts.setdefault(rater, dict.fromkeys(("done", "no_tumor", "draft", "heatmap_seen"), 0))
            own[regions.info.status] += 1
            own["heatmap_seen"] += regions.info.heatmap_seen
            if regions.info.status != "draft":
                drawn.setdefault(entry.slide, {})[rater] = regions
    for rater, own in counts.items():
        contents.add("annotators", annotator=rater, **own)
    for first, second in combinations(counts, 2):
        if shared := [
            annotators_overlap(by[first], by[second]) for by in drawn.values() if first in by and second in by
        ]:
            defined = [one for one in shared if one["iou"] is not None]
            means = {
                name: float(np.mean([one[name] or 0 for one in defined])) if defined else None
                for name in ("dice", "iou")
            }
            counted = {"slides": len(shared), "both_no_tumor": len(shared) - len(defined)}
            contents.add("annotator_agreement", first=first, second=second, **counted, **means)
    return drawn


def add_overlap(contents: Contents, study: Study, models: Sequence[str], drawn: Drawn) -> None:
    """Measure each model against each annotator, on test slides."""
    for model in models:
        overlaps: dict[str, list[Overlap]] = {}
        for entry in (entry for entry in study.entries("test") if entry.slide in drawn):
            with contents.going_on():
                heatmap = checked_heatmap(study, model, entry)
                for rater, regions in drawn[entry.slide].items() if heatmap else ():
                    overlap = measure_overlap(heatmap, regions)  # type: ignore[arg-type]
                    overlaps.setdefault(rater, []).append(overlap)
                    about = {"slide": entry.slide, "organ": entry.organ, "heatmap_seen": regions.info.heatmap_seen}
                    contents.add("overlap_slides", model=model, annotator=rater, **about, **overlap.figures())
        for rater, own in sorted(overlaps.items()):
            for summary, values in summarise(own).items():
                contents.add("overlap", model=model, annotator=rater, summary=summary, slides=len(own), **values)


def add_iou_by_grade(contents: Contents, round_: Round, graded: Graded, drawn: Drawn, number: int) -> None:
    """Show what each grade means in numbers: the IoU of the very heatmap that was graded, averaged over annotators."""
    ious: dict[str, list[float]] = {}
    for case in {case.heatmap_hash: case for case, _ in graded if case.slide in drawn}.values():
        heatmap = round_.heatmap(case)
        each = (measure_overlap(heatmap, regions).figures()["iou"] for regions in drawn[case.slide].values())
        ious[case.heatmap_hash] = [iou for iou in each if iou is not None]
    groups: dict[str, list[float]] = {grade: [] for grade in SCALE}
    for case, record in graded:
        if record.grade in SCALE and ious.get(case.heatmap_hash):
            groups[record.grade].append(float(np.mean(ious[case.heatmap_hash])))
    for grade, values in groups.items():
        if values:
            low, median, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
            spread = {"median_iou": median, "lower_quartile": low, "upper_quartile": high}
            contents.add("iou_by_grade", round=round_.plan.name, grade=grade, grades=len(values), **spread)
    if any(groups.values()):
        contents.figures[f"iou_by_grade_{number}"] = figures.strips(groups, round_.plan.name, "IoU")
