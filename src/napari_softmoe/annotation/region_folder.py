"""Bringing a folder of region files or masks into a study, as one annotator's drawings."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from napari_softmoe.annotation.drawings import Scene, scene_named
from napari_softmoe.annotation.editing import is_all_ignored
from napari_softmoe.annotation.session import AnnotationSession
from napari_softmoe.core.errors import RegionsError, SoftMoEError
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.words import counted
from napari_softmoe.regions import files, masks
from napari_softmoe.regions.regions import DrawingStatus, Regions
from napari_softmoe.slides.files import slide_id, without_uuid
from napari_softmoe.study.cohort import Entry, by_id
from napari_softmoe.study.study import Study

_SUFFIXES = (*files.SUFFIXES, *masks.SUFFIXES)
_WORD = r"(?:masks?|labels?|annotations?|regions|gt|seg|segmentation)"
_AFFIXES = re.compile(rf"^{_WORD}[-_ ]|[-_ .]{_WORD}$", re.IGNORECASE)
"""What people add to a slide's name, as in ``tumor_001_mask.tif``."""


@dataclass(frozen=True)
class RegionImportOptions:
    """Whose the files are, what their classes mean, and how to take them."""

    rater: str
    classes: Mapping[str, str] = field(default_factory=dict)
    draft: bool = False
    heatmap_seen: bool = False
    replace: bool = False


@dataclass
class ImportedRegions:
    """The status that each slide got, and what the user must be told."""

    statuses: dict[str, DrawingStatus] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _is_hidden(path: Path, folder: Path) -> bool:
    parts = path.relative_to(folder).parts
    return any(part.startswith((".", "__MACOSX")) or part.endswith(".zarr") for part in parts)


def _region_files(study: Study, source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    slides = {study.slide_path(entry).resolve() for entry in study.cohort}
    found = [path for path in sorted(source.rglob("*")) if path.name.lower().endswith(_SUFFIXES) and path.is_file()]
    found = [path for path in found if not _is_hidden(path, source) and path.resolve() not in slides]
    if not found:
        cause = "holds no region file or mask" if source.is_dir() else "does not exist"
        raise RegionsError(source, cause, f"Give a folder with files that end in {', '.join(_SUFFIXES)}.")
    return found


def _by_name(study: Study) -> dict[str, Entry]:
    """Index the slides by id, and also by barcode where only one has it."""
    entries = by_id(study.cohort)
    barcodes = Counter(map(without_uuid, entries))
    return {without_uuid(key): entry for key, entry in entries.items() if barcodes[without_uuid(key)] == 1} | entries


def _scene_of(study: Study, path: Path, entries: Mapping[str, Entry]) -> Scene:
    """Find a file's scene by its name or, for a file of our own such as a benchmark's, by the slide's content."""
    stem = Path(path.name[:-3] if path.suffix.lower() == ".gz" else path.name).stem
    bare = _AFFIXES.sub("", stem, count=1)
    for name in (stem, slide_id(stem), bare, slide_id(bare)):
        if scene := scene_named(name, entries):
            return scene
    fingerprint = files.read_regions(path).info.fingerprint if path.suffix == ".geojson" else ""
    if fingerprint in study.scenes_by_fingerprint:
        return Scene(*study.scenes_by_fingerprint[fingerprint])
    raise RegionsError(path, "is named after no slide of the study", "Name it as its slide, or move it away.")


def _status(
    entry: Entry, regions: Regions, path: Path, received: ImportedRegions, *, only_scene: bool
) -> DrawingStatus:
    if is_all_ignored(regions):
        received.warnings.append(f"{path}: all its tumour lies under Ignore, so it is kept as a draft.")
        return "draft"
    if any(region.kind == "tumor" for region in regions.regions):
        if entry.label == "benign":
            received.warnings.append(f"{path}: has tumour, but slide {entry.slide} is benign. Check both.")
        return "done"
    if entry.malignant and only_scene:
        received.warnings.append(
            f"{path}: has no tumour, but slide {entry.slide} is malignant, so it is kept as a draft. "
            "Check --classes, or finish it with 'annotate'."
        )
        return "draft"
    return "no_tumor"


def _receive(
    session: AnnotationSession, scene: Scene, path: Path, options: RegionImportOptions, received: ImportedRegions
) -> None:
    study = session.study
    entry = scene.entry
    if session.path(scene).exists() and not options.replace:
        received.warnings.append(f"{path}: {session.rater} already has a drawing of this slide. --replace replaces it.")
        return
    regions = files.read_regions(path, options.classes, study.slide_path(entry))
    regions.require_mapped()
    with study.open_slide(entry, scene=scene.number) as slide:
        size = slide.width, slide.height
        regions = regions.on_slide(scene.id, slide.fingerprint, slide.mpp, slide.bounds_xy, size)
    received.warnings += regions.warnings(size)
    if regions.skipped:
        skipped = counted(regions.skipped, "object")
        received.warnings.append(f"{path}: {skipped} without an area, such as points and lines, left out.")
    # With only points or open lines, something was marked that cannot be read: that is not "no tumour".
    unsure = options.draft or (regions.skipped > 0 and not regions.regions)
    status = "draft" if unsure else _status(entry, regions, path, received, only_scene=len(study.scenes(entry)) == 1)
    session.receive(scene, regions, status, heatmap_seen=options.heatmap_seen)
    received.statuses[scene.id] = status


def receive_folder(
    study: Study, source: Path, options: RegionImportOptions, progress: Progress = silent
) -> ImportedRegions:
    """Take each file as the drawing of the slide that it is named after. One bad file does not stop the rest."""
    received = ImportedRegions()
    entries = _by_name(study)
    paths: dict[Scene, list[Path]] = {}
    for path in _region_files(study, source):
        try:
            paths.setdefault(_scene_of(study, path, entries), []).append(path)
        except RegionsError as error:
            received.problems.append(str(error))
    with closing(AnnotationSession(study, options.rater, ())) as session:
        for done, (scene, (path, *others)) in enumerate(paths.items(), 1):
            entry = scene.entry
            try:
                if entry.excluded:
                    received.warnings.append(f"{path}: slide {entry.slide} is excluded, so it is not brought in.")
                elif others:
                    raise RegionsError(path, f"is of the same slide as {others[0]}", "Keep one of them in the folder.")
                else:
                    _receive(session, scene, path, options, received)
            except SoftMoEError as error:
                received.problems.append(str(error))
            progress("Regions", done, len(paths))
    return received
