"""The practice study: drawn slides, scored by the starter, with a round, synthetic grades and synthetic regions."""

from dataclasses import dataclass
from pathlib import Path

import shapely

from napari_softmoe.annotation.drawings import Scene, regions_path
from napari_softmoe.annotation.session import AnnotationSession
from napari_softmoe.core.errors import StudyError
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.storage import require_new_folder, write_csv
from napari_softmoe.grading.rounds import RoundOptions, draw_round, round_names
from napari_softmoe.grading.session import RoundSession
from napari_softmoe.grading.submission import Grade
from napari_softmoe.models.folder import STARTER, load_model
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.regions.files import read_regions
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.reports.statistics.overlap import measure_overlap
from napari_softmoe.scoring.batch import Batch, Job
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.study.intake.run import take_in
from napari_softmoe.study.owners import claim_folder
from napari_softmoe.study.study import Study, is_study, open_study
from napari_softmoe.workflows.practice_slides import SAMPLE, draw_slide, save_slide

_SMALL = {"width": 1536, "height": 1280}
_SLIDES = [
    SAMPLE,
    *({**_SMALL, "seed": seed, "lesion_radius_px": radius} for seed, radius in enumerate((400, 0, 320, 0, 250, 0), 2)),
]


@dataclass(frozen=True)
class _Rater:
    """A made-up rater, who draws a little wider than the lesion and grades by IoU."""

    name: str
    wider_px: int
    high_iou: float
    moderate_iou: float

    def grade(self, iou: float | None) -> Grade:
        """There is no IoU where nothing is drawn and nothing lights up."""
        if iou is None:
            return Grade("rightly_empty")
        if iou >= self.high_iou:
            return Grade("high")
        return Grade("moderate" if iou >= self.moderate_iou else "limited")


_RATERS = (_Rater("synthetic A", 0, 0.6, 0.4), _Rater("synthetic B", 25, 0.7, 0.5))


def _draw(folder: Path, progress: Progress) -> Study:
    rows = []
    lesions = {}
    for number, settings in enumerate(_SLIDES, 1):
        drawn = draw_slide(**settings)
        name = f"synthetic-{number}"
        save_slide(drawn, folder / "slides" / f"{name}.tif")
        label = "benign" if drawn.lesion.is_empty else "malignant"
        lesions[name] = drawn.lesion
        rows.append({"slide": name, "patient": name, "organ": "synthetic tissue", "label": label, "split": "test"})
        progress("Drawing slides", number, len(_SLIDES))
    write_csv(folder / "labels.csv", list(rows[0]), rows)
    take_in(folder, folder / "labels.csv", folder / "slides", synthetic=True)
    study = open_study(folder)
    for rater in _RATERS:
        session = AnnotationSession(study, rater.name)
        for entry in study.entries():
            area = areas_of(shapely.buffer(lesions[entry.slide], rater.wider_px))
            regions = Regions((Region(area),) if entry.malignant else ())
            session.receive(Scene(entry), regions, "done" if entry.malignant else "no_tumor", heatmap_seen=False)
        session.close()
    return study


def _grade(study: Study) -> None:
    round_, _ = draw_round(study, "practice", RoundOptions([STARTER], len(_SLIDES), repeats=1))
    for rater in _RATERS:
        session = RoundSession(round_, rater.name)
        for case in session.cases:
            heatmap = round_.heatmap(case)
            session.show(case.alias, heatmap)
            drawn = read_regions(regions_path(study, rater.name, case.slide))
            iou = measure_overlap(heatmap, drawn).figures()["iou"]
            session.save(rater.grade(iou), {"synthetic": True})


def build_practice_study(folder: Path, progress: Progress = silent) -> Study:
    """Build the study, or finish one that was begun. What the user has added to it stays."""
    if not is_study(folder):
        if not (folder / "slides" / "synthetic-1.tif").exists():
            require_new_folder(folder)
        _draw(folder, progress)
    study = open_study(folder)
    if not study.settings.synthetic:
        raise StudyError(folder, "is a real study", "Give a new folder for the practice study.")
    model = load_model()
    batch = Batch(Scorer(open_predictor(model)), claim_folder(study, model).folder, progress=progress)
    for row in batch.score([Job(study.slide_path(entry), entry.mpp) for entry in study.entries()]):
        if row["error"]:
            raise StudyError(folder, f"could not be scored ({row['error']})", "Give a new folder.")
    if "practice" not in round_names(study):
        _grade(study)
    return study
