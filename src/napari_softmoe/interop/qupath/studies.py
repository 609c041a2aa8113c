"""A whole study's heatmaps for QuPath, with their grades."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from napari_softmoe.core.errors import SoftMoEError, StudyError
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.grading.rounds import ROUND_FILE, Round, locate_round, open_rounds
from napari_softmoe.grading.tally import latest_grades
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.interop.qupath.objects import export_heatmap
from napari_softmoe.interop.qupath.shown import QuPathImage, locate
from napari_softmoe.slides.address import scene_id
from napari_softmoe.slides.files import is_slide_folder
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study, is_study, open_study
from napari_softmoe.study.validity import Validity

_EXPORTED = (Validity.CURRENT, Validity.IMPORTED, Validity.TAUGHT)
"""A taught or imported heatmap says so in its export. Any other validity would not show in QuPath."""


@dataclass
class Exported:
    """How many heatmaps were written, and a sentence for each slide that was left out."""

    count: int = 0
    faults: list[str] = field(default_factory=list)


def _only_model(folder: Path, models: Sequence[str], model: str | None) -> str:
    chosen = model or (models[0] if len(models) == 1 else "")
    if chosen not in models:
        cause = f"has no heatmaps of '{model}'" if model else f"has heatmaps of {len(models)} models"
        choose = f"Give --model, or the model's folder under heatmaps: {', '.join(models)}."
        raise StudyError(folder, cause, choose if models else "Score the study first.")
    return chosen


def _scored_scenes(study: Study, model: str) -> Callable[[Entry], Sequence[Heatmap]]:
    results = study.heatmaps(model)

    def scenes(entry: Entry) -> Sequence[Heatmap]:
        checked = results.of(entry)
        if checked.standing is not Validity.MISSING:
            checked.require(_EXPORTED)
        return checked.scenes

    return scenes


def _frozen_scenes(round_: Round, model: str) -> Callable[[Entry], Sequence[Heatmap]]:
    cases = {case.slide.casefold(): case for case in round_.plan.cases if case.model == model}

    def scenes(entry: Entry) -> Sequence[Heatmap]:
        case = cases.get(entry.slide.casefold())
        if case is None:
            return ()
        fault = round_.fault(case)
        if fault:
            raise StudyError(round_.folder, "has a case that no longer counts", fault)
        return (round_.heatmap(case),)

    return scenes


class StudyExport:
    """The heatmaps in a study, in one of its folders of heatmaps, or in one of its rounds."""

    def __init__(self, folder: Path, model: str | None = None) -> None:
        folder = folder.resolve()
        if (folder / ROUND_FILE).exists():
            round_ = locate_round(folder)
            self.study = round_.study
            models = sorted({case.model for case in round_.plan.cases})
            self._scenes = _frozen_scenes(round_, _only_model(folder, models, model))
            # Whoever loads a round is about to grade it, and must not see what others said.
            self._grades = {}
            return
        if folder.parent.name == "heatmaps" and is_study(folder.parent.parent):
            self.study = open_study(folder.parent.parent)
            names = (name for name in self.study.scored_models() if self.study.heatmap_folder(name) == folder)
            model = next(names, unquote(folder.name))
        else:
            self.study = open_study(folder)
            model = model and self.study.scored_name(model)
        self._scenes = _scored_scenes(self.study, _only_model(folder, self.study.scored_models(), model))
        self._grades = _grades_by_heatmap(self.study)

    def _write(self, heatmap: Heatmap, path: Path) -> None:
        export_heatmap(heatmap, path, self._grades.get(heatmap.content_hash))

    def write_all(self, folder: Path, progress: Progress = silent) -> Exported:
        """Write ``<slide id>.geojson`` for every heatmap that still belongs to its slide and its model."""
        entries = self.study.entries()
        exported = Exported()
        for done, entry in enumerate(entries, 1):
            try:
                scenes = self._scenes(entry)
            except StudyError as error:
                exported.faults.append(str(error))
                scenes = ()
            for heatmap in scenes:
                self._write(heatmap, folder / f"{_file_id(entry, heatmap)}.geojson")
                exported.count += 1
            progress("Exporting", done, len(entries))
        return exported

    def write_for(
        self, images: Sequence[tuple[Path, QuPathImage | None]], folder: Path, progress: Progress = silent
    ) -> Exported:
        """Write ``<index>.geojson`` for each of a project's images that has a heatmap."""
        exported = Exported()
        for index, (path, shown) in enumerate(images):
            try:
                heatmap = self._for_image(slide_path_of(path), shown)
                if heatmap:
                    self._write(heatmap, folder / f"{index}.geojson")
                    exported.count += 1
            except SoftMoEError as error:
                exported.faults.append(str(error))
            progress("Exporting", index + 1, len(images))
        return exported

    def _for_image(self, path: Path, shown: QuPathImage | None) -> Heatmap | None:
        try:
            entry = self.study.entry_of_file(path)
        except StudyError:
            return None  # a project may hold other images too
        scenes = () if entry.excluded else self._scenes(entry)
        if not scenes:
            return None
        view = locate(path, shown)
        fingerprint = view.address.fingerprint()
        heatmap = next((scene for scene in scenes if scene.info.fingerprint == fingerprint), scenes[0])
        heatmap.check_slide(fingerprint, view.address)
        return view.for_qupath(heatmap)


def _file_id(entry: Entry, heatmap: Heatmap) -> str:
    """Name an export after the cohort's id, with the scene's number if the heatmap has one."""
    _, mark, number = heatmap.info.slide.removeprefix(entry.slide).rpartition("_scene")
    return scene_id(entry.slide, int(number)) if mark and number.isdecimal() else entry.slide


def slide_path_of(path: Path) -> Path:
    """QuPath knows a DICOM or Zarr slide by one of its files; we know it by its folder."""
    return path.parent if path.is_file() and is_slide_folder(path.parent) else path


def _grades_by_heatmap(study: Study) -> dict[str, dict[str, str]]:
    """Return the grades of each heatmap, by its hash, as flat text: QuPath's measurements take only numbers."""
    grades: dict[str, dict[str, str]] = {}
    for round_ in open_rounds(study):
        for case, record in latest_grades(round_):
            if record.grade and not case.repeat_of:
                grades.setdefault(case.heatmap_hash, {})[f"grade ({round_.plan.name}, {record.rater})"] = record.grade
    return grades
