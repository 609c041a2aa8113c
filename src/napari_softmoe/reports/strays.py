"""What lies in a study and is not read: sync tools' conflict copies, copied folders, and work in the wrong place."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from napari_softmoe.annotation.drawings import annotators, scene_named, stray_drawings
from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.core.storage import file_name
from napari_softmoe.grading.rounds import ROUND_FILE, copied_rounds, round_names
from napari_softmoe.heatmaps.scores import SCORES_FILE
from napari_softmoe.heatmaps.store import SUFFIX
from napari_softmoe.study.cohort import by_id
from napari_softmoe.study.folder import COHORT_FILE, INTAKE_FILE, SETTINGS_FILE
from napari_softmoe.study.names import original_of
from napari_softmoe.study.study import Study

_DELETE = "Move what is newer in it to the original, and delete it."
_GRADE_FOLDERS = ("grades", "consensus")


def _copies_of(original: Path) -> Iterator[str]:
    """Each sync tool marks a conflict in its own way, but all keep the original's name in the copy's."""
    for path in sorted(original.parent.glob("[!.]*")):
        if path.name.casefold() == original.name.casefold() or original.suffix not in path.name:
            continue
        marked = re.match(rf"{re.escape(original.stem)}(?:[ .(]|-\w|_conflict)", path.name, re.IGNORECASE)
        if marked or original_of(path.stem, [original.stem]):
            yield f"{path}: looks like a copy of {original.name}, and is not read. {_DELETE}"


def _scene_files(study: Study, folder: Path, suffix: str) -> Iterator[tuple[Path, str | None]]:
    """Yield each file that is named after no scene, with the slide whose file it may be a copy of."""
    entries = by_id(study.cohort)
    for path in sorted(folder.glob(f"[!.]*{suffix}*")):
        name = path.name.removesuffix(suffix)
        if not scene_named(name, entries):
            starts = (name[: found.start()] for found in re.finditer(r"[ ._(-]", name))
            originals = [start for start in starts if (folder / f"{start}{suffix}").exists()]
            yield path, originals[-1] if originals else None


def _among_drawings(study: Study) -> Iterator[str]:
    yield from stray_drawings(study)
    root = study.folder / "regions"
    for path in sorted(root.glob("[!.]*.geojson")):
        yield f"{path}: is in no annotator's folder, and is not read. Bring it in with 'regions --study'."
    for rater in annotators(study):
        for path, slide in _scene_files(study, root / file_name(rater), ".geojson"):
            if slide:
                yield f"{path}: looks like a copy of {slide}.geojson, and is not read. Keep one under that name."
            else:
                yield f"{path}: is named after no slide of the cohort, and is not read. Rename it, or move it away."
    for path in sorted(study.folder.glob("strokes/[!.]*.geojson")):
        if not re.fullmatch(r"[0-9a-f]{32}", path.stem):
            yield f"{path}: looks like a copy of a slide's strokes, and is not read. Keep one of the two files."


def _among_results(study: Study) -> Iterator[str]:
    root = study.folder / "heatmaps"
    for name, original in study.copied_heatmaps().items():
        yield f"{root / file_name(name)}: is a copy of the heatmaps of {original}, and is left out. {_DELETE}"
    for folder in map(study.heatmap_folder, study.scored_models()):
        yield from _copies_of(folder / SCORES_FILE)
        for path, slide in _scene_files(study, folder, SUFFIX):
            if slide:
                yield f"{path}: looks like a copy of the heatmap of {slide}, and is not read. Delete it."
    models = study.model_names()
    for name in models:
        if own := original_of(name, models):
            with suppress(SoftMoEError):
                if study.load_model(name).name == own:
                    yield f"{study.model_folder(name)}: is a copy of the model {own}. Delete it, or move it away."


def _among_rounds(study: Study) -> Iterator[str]:
    root = study.folder / "rounds"
    for name, original in copied_rounds(study).items():
        yield (
            f"{root / file_name(name)}: is a copy of the round {original}, and is left out. If anyone graded in it, "
            "put their file into the original's folder grades, keeping both files. Then delete the copy."
        )
    for folder in (root / file_name(name) for name in round_names(study)):
        yield from _copies_of(folder / ROUND_FILE)
        for path in sorted((*folder.glob("[!.]*.sqlite"), *folder.glob("[!.]*/[!.]*.sqlite"))):
            if path.parent.name not in _GRADE_FOLDERS:
                yield f"{path}: holds grades, and is not read there. Move it into {folder / 'grades'}."


def _copied_folders(study: Study) -> Iterator[str]:
    known = ("models", "heatmaps", "rounds", "regions", "strokes")
    for path in sorted(study.folder.glob("[!.]*/")):
        if original := original_of(path.name, known):
            yield f"{path}: is a copy of the folder {original}, and is not read. {_DELETE}"


def find_strays(study: Study) -> list[str]:
    """Name whatever in a study is not where it belongs, each with what to do."""
    own = [stray for name in (COHORT_FILE, SETTINGS_FILE, INTAKE_FILE) for stray in _copies_of(study.folder / name)]
    return [*own, *_copied_folders(study), *_among_drawings(study), *_among_results(study), *_among_rounds(study)]
