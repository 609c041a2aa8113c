"""A study's drawn regions, and one annotator's way through its slides."""

import filecmp
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.annotation import notes
from napari_softmoe.annotation.editing import Drawing, changed_at, with_status
from napari_softmoe.core.errors import RegionsError, SoftMoEError, StorageError, StudyError
from napari_softmoe.core.storage import data_folder, locked, now, writing
from napari_softmoe.grading.rounds import open_rounds
from napari_softmoe.grading.store import cases_shown
from napari_softmoe.grading.tally import consensus_folder, round_raters
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.regions.files import read_regions, write_regions
from napari_softmoe.regions.regions import DrawingStatus, Regions
from napari_softmoe.slides.address import list_scenes, scene_id, stored_under
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.cohort import Entry, by_id
from napari_softmoe.study.folder import folder_name, names_in
from napari_softmoe.study.names import checked_name, distinct, name_key, original_of
from napari_softmoe.study.study import Study, is_study
from napari_softmoe.study.validity import Validity
from napari_softmoe.study.worklist import Worklist

STATUS_WORDS = {None: "not annotated", "draft": "draft", "done": "done", "no_tumor": "no tumour"}
SETTLE_S = 0.5
"""Nobody rules out tumour sooner than this after a slide appears."""
_FILES = "[!.]*.geojson"


def _folder(study: Study, name: str) -> Path:
    return study.folder / "regions" / folder_name(name)


def regions_path(study: Study, rater: str, slide: str) -> Path:
    return _folder(study, rater) / f"{slide}.geojson"


def loose_path(slide: Slide) -> Path:
    """Return the file for what this user draws on a slide outside any study."""
    return stored_under(data_folder("regions"), slide.fingerprint, ".geojson")


def _shares_a_drawing(one: Path, other: Path) -> bool:
    """Each saved region gets a random id, so two people never write the same file, unless it is empty."""
    for path in one.glob(_FILES):
        with suppress(OSError, SoftMoEError):
            if filecmp.cmp(path, other / path.name, shallow=False) and read_regions(path).regions:
                return True
    return False


def _copied_from(study: Study, name: str, names: list[str]) -> str | None:
    """Return the annotator of whose folder this one is a copy, as its name or its content shows."""
    shorter = [one for one in names if name_key(one) in name_key(name) and name_key(one) != name_key(name)]
    same_content = (one for one in shorter if _shares_a_drawing(_folder(study, name), _folder(study, one)))
    return original_of(name, names) or next(same_content, None)


def _folder_names(study: Study) -> list[str]:
    return names_in(study.folder / "regions", _FILES)


def annotators(study: Study) -> list[str]:
    """List who has drawn, once each. A copy of someone's folder is nobody."""
    names = _folder_names(study)
    return distinct(name for name in names if not _copied_from(study, name, names))


def stray_drawings(study: Study) -> list[str]:
    """Name each folder that `annotators` leaves out, and say what to do about it."""
    names = _folder_names(study)
    originals = {name: _copied_from(study, name, names) for name in names}
    return [
        f"{_folder(study, name)}: is a copy of the drawings of {original}, and is left out. "
        "Move what is newer in it to the original, and delete it."
        for name, original in originals.items()
        if original
    ]


def known_people(study: Study) -> list[str]:
    """List everyone who has graded or drawn in a study, or was named for a round."""
    raters = [rater for round_ in open_rounds(study) for rater in round_raters(round_)]
    return distinct([*annotators(study), *raters])


def _spellings(study: Study, rater: str) -> list[str]:
    """Return the names of an annotator's folders: some disks keep ``Ann`` and ``ann`` apart."""
    return [name for name in _folder_names(study) if name_key(name) == name_key(rater)]


def _newest_file(study: Study, spellings: list[str], slide: str) -> Path | None:
    paths = [regions_path(study, name, slide) for name in spellings]
    return max((path for path in paths if path.exists()), key=lambda path: path.stat().st_mtime, default=None)


@dataclass(frozen=True)
class Scene:
    """One scanned area of a study's slide. Most slides have one."""

    entry: Entry
    number: int = 1

    @property
    def id(self) -> str:
        return scene_id(self.entry.slide, self.number)


def scene_named(name: str, entries: Mapping[str, Entry]) -> Scene | None:
    """Return the scene that an id stands for. ``entries`` are by slide id in small letters."""
    if name.casefold() in entries:
        return Scene(entries[name.casefold()])
    found = re.fullmatch(r"(.+)_scene([2-9]|[1-9]\d{1,3})", name.casefold())
    return Scene(entries[found[1]], int(found[2])) if found and found[1] in entries else None


@dataclass(frozen=True)
class DrawnFile:
    """One annotator's drawing of one scene."""

    rater: str
    scene: Scene
    path: Path


def drawn_files(study: Study) -> Iterator[DrawnFile]:
    """Yield all that has been drawn on the slides that take part, in the cohort's order."""
    entries = by_id(study.entries())
    places = {entry: place for place, entry in enumerate(entries.values())}
    for rater in annotators(study):
        spellings = _spellings(study, rater)
        named = {scene_named(path.stem, entries) for name in spellings for path in _folder(study, name).glob(_FILES)}
        for scene in sorted(filter(None, named), key=lambda scene: (places[scene.entry], scene.number)):
            if path := _newest_file(study, spellings, scene.id):
                yield DrawnFile(rater, scene, path)


def slide_notes(study: Study) -> Iterator[tuple[str, Scene, notes.Note]]:
    """Yield what each annotator has noted, also of slides that they did not draw on."""
    entries = by_id(study.entries())
    names = names_in(study.folder / "regions", f"{notes.FOLDER}/[!.]*.json")
    for name in (name for name in names if not _copied_from(study, name, names)):
        for path in sorted(_folder(study, name).glob(f"{notes.FOLDER}/[!.]*.json")):
            scene = scene_named(path.stem, entries)
            note = notes.read_note(regions_path(study, name, path.stem))
            if scene and note != notes.Note():
                yield name, scene, note


def placed_on(regions: Regions, slide: Slide) -> Regions:
    return regions.on_slide(slide.id, slide.fingerprint, slide.mpp, slide.bounds_xy, (slide.width, slide.height))


class OpenDrawings:
    """The drawings that one window has opened. Each keeps its undo steps for as long as nobody else changes it."""

    def __init__(self) -> None:
        self._opened: dict[Path, Drawing] = {}

    def open(self, slide: Slide, path: Path) -> Drawing:
        kept = self._opened.get(path)
        same_slide = kept and (kept.regions.info.fingerprint, kept.regions.info.mpp) == (slide.fingerprint, slide.mpp)
        if kept and same_slide:
            kept.catch_up()
        else:
            self._opened[path] = Drawing(slide, path)
        return self._opened[path]


class AnnotationSession:
    """The queue of one annotator, who is the only writer of their folder until `close`.

    Each scene of a slide has a turn of its own.
    Slides that are in a grading round come first, because grades and overlap can be compared on those.
    """

    def __init__(self, study: Study, rater: str, splits: tuple[str, ...] = ("test",)) -> None:
        self.study = study
        self.rater = checked_name(rater, annotators(study))
        self._drawings = OpenDrawings()
        self._rounds = open_rounds(study)
        self._spellings = _spellings(study, self.rater)
        in_rounds = {case.slide for round_ in self._rounds for case in round_.plan.cases}
        entries = sorted(study.entries(*splits) if splits else (), key=lambda entry: entry.slide not in in_rounds)
        self.scenes = [Scene(entry, one.scene) for entry in entries for one in list_scenes(study.slide_path(entry))]
        with ExitStack() as stack:
            stack.enter_context(locked(_folder(study, self.rater)))
            self.statuses = [self._status(scene) for scene in self.scenes]
            self.walk = Worklist(len(self.scenes), self._is_open, SETTLE_S, self._last_drawn())
            self.close = stack.pop_all().close

    def path(self, scene: Scene) -> Path:
        existing = _newest_file(self.study, self._spellings, scene.id)
        return existing or regions_path(self.study, self.rater, scene.id)

    def _status(self, scene: Scene) -> DrawingStatus | None:
        path = self.path(scene)
        try:
            return read_regions(path).info.status if path.exists() else None
        except RegionsError:
            return "draft"  # its turn will come, and with it the message

    def _is_open(self, index: int) -> bool:
        return self.statuses[index] in (None, "draft")

    def _last_drawn(self) -> list[int]:
        times = {index: changed_at(self.path(scene)) or 0 for index, scene in enumerate(self.scenes)}
        return sorted((index for index in times if times[index]), key=times.__getitem__)

    @property
    def scene(self) -> Scene:
        return self.scenes[self.walk.index]

    def scene_count(self, entry: Entry) -> int:
        return sum(scene.entry is entry for scene in self.scenes)

    def _seen_in_a_round(self, entry: Entry) -> bool:
        for round_ in self._rounds:
            aliases = {case.alias for case in round_.plan.cases if case.slide == entry.slide}
            for folder in (round_.grades_folder, consensus_folder(round_)):
                if aliases and aliases.intersection(cases_shown(folder, self.rater)):
                    return True
        return False

    def _note_rounds(self, entry: Entry, drawing: Drawing) -> None:
        """A drawing that was finished before the round stays blind on disk, until it is changed."""
        if self._seen_in_a_round(entry):
            drawing.regions = drawing.regions.after_seeing_heatmap()

    def load(self, scene: Scene) -> tuple[Slide, Drawing]:
        """Open a scene and its drawing. Whoever was shown the slide in a round has seen its heatmap."""
        slide = self.study.open_slide(scene.entry, scene=scene.number)
        drawing = self._drawings.open(slide, self.path(scene))
        self._note_rounds(scene.entry, drawing)
        return slide, drawing

    def changed(self, drawing: Drawing) -> None:
        """Take note of the status of the slide that is open."""
        self.statuses[self.walk.index] = drawing.status

    def finish(self, drawing: Drawing, status: DrawingStatus) -> bool:
        """Mark the open slide, unless the key was meant for the one before. Tell whether it counted."""
        if not self.walk.accepts(status):
            return False
        self._note_rounds(self.scene.entry, drawing)  # a grading window may be open beside this one
        drawing.finish(status)
        self.walk.answered(status)
        self.changed(drawing)
        return True

    def heatmap(self, scene: Scene) -> Heatmap:
        """Return the heatmap of the first model whose result on the slide is fit for figures, or say why none is."""
        unfit = []
        for model in self.study.scored_models():
            checked = self.study.heatmap(model, scene.entry)
            if checked.usable:
                return checked.scenes[scene.number - 1]
            if checked.standing != Validity.MISSING:
                unfit.append(f"that of {model} is left out, because {checked.cause}")
        cause = f"has no heatmap to compare with: {'; '.join(unfit)}" if unfit else "has no heatmap"
        raise StudyError("This slide", cause, "Ask whoever runs the study to score it.")

    def receive(self, scene: Scene, regions: Regions, status: DrawingStatus, *, heatmap_seen: bool) -> Path:
        """Take regions that were drawn elsewhere in place of the slide's own, which are kept under another name."""
        regions.require_mapped()
        with self.study.open_slide(scene.entry, scene=scene.number) as slide:
            drawing = Drawing(slide, self.path(scene))
            placed = placed_on(regions, slide)
        if heatmap_seen or drawing.regions.info.heatmap_seen or self._seen_in_a_round(scene.entry):
            placed = placed.after_seeing_heatmap()
        if drawing.regions.info.model_assisted:
            placed = placed.after_model_assistance()
        placed = with_status(placed, status)
        if drawing.regions.regions:
            earlier = drawing.path.parent / "replaced" / f"{scene.id} {now().replace(':', '')}.geojson"
            with writing(earlier):
                earlier.write_bytes(drawing.path.read_bytes())
        write_regions(placed, drawing.path)
        return drawing.path


def refuse_drawings_folder(path: Path) -> None:
    """Keep files from being written among a study's drawings, which change only through their annotator's queue."""
    if any(folder.name == "regions" and is_study(folder.parent) for folder in path.resolve().parents):
        cause = "is among a study's drawings, which the report takes as the truth"
        remedy = "Write to a folder outside regions. To bring a drawing into the study, use 'regions --study'."
        raise StorageError(path.parent, cause, remedy)


def _same_areas(one: Regions, other: Regions) -> bool:
    def summary(regions: Regions) -> list[tuple[str, int]]:
        return sorted((region.kind, round(region.geometry.area)) for region in regions.regions)

    return summary(one) == summary(other) and one.info.status == other.info.status


def export_regions(regions: Regions, path: Path, *, replace: bool) -> None:
    """Write regions where a user says. A file with other regions is someone's work, and stays unless ``replace``."""
    refuse_drawings_folder(path)
    if path.exists() and not replace:
        with suppress(SoftMoEError):
            if _same_areas(read_regions(path), regions):
                return
        raise StorageError(
            path, "already exists, and may hold someone's drawing", "Choose another name, or add --replace."
        )
    write_regions(regions, path)
