"""A study's drawn regions: whose they are, and where they lie."""

import filecmp
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.annotation import notes
from napari_softmoe.core.errors import SoftMoEError, StorageError
from napari_softmoe.core.storage import data_folder
from napari_softmoe.grading.rounds import open_rounds
from napari_softmoe.grading.tally import round_raters
from napari_softmoe.regions.files import read_regions, write_regions
from napari_softmoe.regions.regions import Regions
from napari_softmoe.slides.address import scene_id, stored_under
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.cohort import Entry, by_id
from napari_softmoe.study.folder import folder_name, names_in
from napari_softmoe.study.names import distinct, name_key, original_of
from napari_softmoe.study.study import Study, is_study

_FILES = "[!.]*.geojson"


def annotator_folder(study: Study, name: str) -> Path:
    return study.folder / "regions" / folder_name(name)


def regions_path(study: Study, rater: str, slide: str) -> Path:
    return annotator_folder(study, rater) / f"{slide}.geojson"


def user_regions_path(slide: Slide) -> Path:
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
    same_content = (
        one for one in shorter if _shares_a_drawing(annotator_folder(study, name), annotator_folder(study, one))
    )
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
        f"{annotator_folder(study, name)}: is a copy of the drawings of {original}, and is left out. "
        "Move what is newer in it to the original, and delete it."
        for name, original in originals.items()
        if original
    ]


def known_people(study: Study) -> list[str]:
    """List everyone who has graded or drawn in a study, or was named for a round."""
    raters = [rater for round_ in open_rounds(study) for rater in round_raters(round_)]
    return distinct([*annotators(study), *raters])


def folder_spellings(study: Study, rater: str) -> list[str]:
    """Return the names of an annotator's folders: some disks keep ``Ann`` and ``ann`` apart."""
    return [name for name in _folder_names(study) if name_key(name) == name_key(rater)]


def newest_file(study: Study, spellings: list[str], slide: str) -> Path | None:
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
        spellings = folder_spellings(study, rater)
        named = {
            scene_named(path.stem, entries) for name in spellings for path in annotator_folder(study, name).glob(_FILES)
        }
        for scene in sorted(filter(None, named), key=lambda scene: (places[scene.entry], scene.number)):
            if path := newest_file(study, spellings, scene.id):
                yield DrawnFile(rater, scene, path)


def slide_notes(study: Study) -> Iterator[tuple[str, Scene, notes.Note]]:
    """Yield what each annotator has noted, also of slides that they did not draw on."""
    entries = by_id(study.entries())
    names = names_in(study.folder / "regions", f"{notes.FOLDER}/[!.]*.json")
    for name in (name for name in names if not _copied_from(study, name, names)):
        for path in sorted(annotator_folder(study, name).glob(f"{notes.FOLDER}/[!.]*.json")):
            scene = scene_named(path.stem, entries)
            note = notes.read_note(regions_path(study, name, path.stem))
            if scene and note != notes.Note():
                yield name, scene, note


def placed_on(regions: Regions, slide: Slide) -> Regions:
    return regions.on_slide(slide.id, slide.fingerprint, slide.mpp, slide.bounds_xy, (slide.width, slide.height))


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
