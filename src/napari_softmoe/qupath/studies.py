"""A whole study's heatmaps for QuPath, with their grades."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from napari_softmoe.errors import SoftMoEError, StudyError
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.progress import Progress, silent
from napari_softmoe.qupath.objects import export_heatmap
from napari_softmoe.slides.formats import is_slide_folder, slide_id
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.study.grading import standing_grades
from napari_softmoe.study.rounds import ROUND_FILE, locate_round, open_rounds
from napari_softmoe.study.study import Study, is_study, open_study


class StudyExport:
    """The heatmaps in a study, in one of its folders of heatmaps, or in one of its rounds."""

    def __init__(self, folder: Path, model: str | None = None) -> None:
        folder = folder.resolve()
        round_ = locate_round(folder) if (folder / ROUND_FILE).exists() else None
        if not round_ and folder.parent.name == "heatmaps" and is_study(folder.parent.parent):
            folder, model = folder.parent.parent, unquote(folder.name)
        self.study = round_.study if round_ else open_study(folder)
        models = sorted({case.model for case in round_.plan.cases}) if round_ else self.study.scored_models()
        if (chosen := model or (models[0] if len(models) == 1 else "")) not in models:
            cause = f"has no heatmaps of '{model}'" if model else f"has heatmaps of {len(models)} models"
            choose = f"Give --model, or the model's folder under heatmaps: {', '.join(models)}."
            raise StudyError(folder, cause, choose if models else "Score the study first.")
        self.heatmaps: dict[str, Callable[[], Heatmap]]
        if round_:
            self.heatmaps = {c.slide: partial(round_.heatmap, c) for c in round_.plan.cases if c.model == chosen}
        else:
            paths = {entry.slide: self.study.heatmap_path(chosen, entry.slide) for entry in self.study.entries()}
            self.heatmaps = {slide: partial(open_heatmap, path) for slide, path in paths.items() if path.exists()}
        # Whoever loads a round is about to grade it, and must not see what others said.
        self._grades = {} if round_ else _grades_by_heatmap(self.study)

    def _write(self, heatmap: Heatmap, path: Path) -> None:
        export_heatmap(heatmap, path, self._grades.get(heatmap.content_hash))

    def write_all(self, folder: Path, progress: Progress = silent) -> None:
        """Write ``<slide id>.geojson`` for every heatmap."""
        for done, (slide, heatmap) in enumerate(self.heatmaps.items(), 1):
            self._write(heatmap(), folder / f"{slide}.geojson")
            progress("Exporting", done, len(self.heatmaps))

    def write_for(self, slides: Sequence[Path], folder: Path, progress: Progress = silent) -> tuple[int, list[str]]:
        """Write ``<index>.geojson`` for each of a project's slides that has a heatmap. Return how many, and faults."""
        by_id, count, faults = {slide.casefold(): heatmap for slide, heatmap in self.heatmaps.items()}, 0, []
        for index, path in enumerate(map(whole_slide, slides)):
            if opener := by_id.get(slide_id(path.name).casefold()):
                try:
                    with open_slide(path) as slide:
                        (heatmap := opener()).check_slide(slide.fingerprint, path)
                    self._write(heatmap, folder / f"{index}.geojson")
                    count += 1
                except SoftMoEError as error:
                    faults.append(str(error))
            progress("Exporting", index + 1, len(slides))
        return count, faults


def whole_slide(path: Path) -> Path:
    """QuPath knows a DICOM or Zarr slide by one of its files; we know it by its folder."""
    return path.parent if path.is_file() and is_slide_folder(path.parent) else path


def _grades_by_heatmap(study: Study) -> dict[str, dict[str, str]]:
    """Return the grades of each heatmap, by its hash, as flat text: QuPath's measurements take only numbers."""
    grades: dict[str, dict[str, str]] = {}
    for round_ in open_rounds(study):
        for case, record in standing_grades(round_):
            if record.grade and not case.repeat_of:
                grades.setdefault(case.heatmap_hash, {})[f"grade ({round_.plan.name}, {record.rater})"] = record.grade
    return grades
