"""Storing imported heatmaps: one in any folder, or a folder of another tool's files in a study."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.core.errors import HeatmapError, Need, SoftMoEError, StudyError, UsageError
from napari_softmoe.core.storage import refuse_url
from napari_softmoe.heatmaps.publishing import HeatmapFiles
from napari_softmoe.heatmaps.scores import failure_row, merge_scores, score_row
from napari_softmoe.interop.imports.convert import KINDS, Imported, import_heatmap
from napari_softmoe.interop.imports.hdf5 import CLAM_OVERLAP
from napari_softmoe.interop.imports.images import SUFFIXES as IMAGE_SUFFIXES
from napari_softmoe.interop.imports.options import ImportOptions
from napari_softmoe.models.folder import STARTER
from napari_softmoe.slides.address import SlideAddress, scene_id
from napari_softmoe.slides.files import slide_id, without_uuid
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.study.owners import read_owner
from napari_softmoe.study.study import Study

_ENDINGS = (
    CLAM_OVERLAP,
    "_blockmap",
    r"[_.-](attention|heatmap|scores?|probs?|probability|predictions?)",
    "",
    "_patches",
)
"""What tools put after a slide's id, with the file that is likeliest to hold the best scores first."""


def import_into(
    folder: Path, file: Path, address: SlideAddress, name: str, options: ImportOptions, *, overwrite: bool = False
) -> Imported:
    """Write ``folder/<slide id>.ome.zarr``, and its row of scores.csv."""
    files = HeatmapFiles(folder, address.id)
    with open_slide(address) as slide:
        imported = import_heatmap(file, slide, name, options)
    with files.claimed("imported", overwrite=overwrite) as earlier:
        if earlier and not overwrite and earlier.info.fingerprint != slide.fingerprint:
            cause = "already holds a heatmap of another slide of that name"
            raise HeatmapError(files.heatmap, cause, "Choose another --out, or add --overwrite.")
        files.publish(imported.heatmap, None)
    merge_scores(folder, [score_row(imported.heatmap)])
    return imported


@dataclass(frozen=True)
class Matches:
    """For each slide or scene of a study, in small letters, the files that fit it best; and the files that fit none."""

    files: dict[str, list[Path]]
    unmatched: list[Path]


def _candidate_ids(file: Path) -> Iterator[tuple[tuple[int, int], str]]:
    """Yield each slide id that a file's name could stand for, after its rank among one slide's files."""
    for kind, suffixes in enumerate(KINDS):
        for suffix in filter(file.name.lower().endswith, suffixes):
            for rank, ending in enumerate(_ENDINGS):
                found = re.fullmatch(f"(.+){ending}", file.name[: -len(suffix)], re.IGNORECASE)
                if found:
                    yield (kind, rank), slide_id(found[1]).casefold()


def match_files(folder: Path, study: Study) -> Matches:
    """Pair the files below a folder with a study's slides, by name."""
    if not folder.is_dir():
        refuse_url(folder, StudyError)
        raise StudyError(folder, "is not a folder", "Give the folder that the other tool wrote to.")
    files = [file for file in sorted(folder.rglob("[!.]*")) if file.is_file() and any(_candidate_ids(file))]
    # Beside scores in any other form, images are previews.
    files = [file for file in files if not file.name.lower().endswith(IMAGE_SUFFIXES)] or files
    ids = {entry.slide.casefold() for entry in study.cohort}
    barcodes = Counter(map(without_uuid, ids))
    by_barcode = {without_uuid(one): one for one in ids if barcodes[without_uuid(one)] == 1}
    ranked: dict[str, dict[tuple[int, int], list[Path]]] = {}
    unmatched = []
    for file in files:
        candidates = ((rank, by_barcode.get(one, one)) for rank, one in _candidate_ids(file))
        fits = [(rank, one) for rank, one in candidates if {one, re.sub(r"_scene\d+$", "", one)} & ids]
        if fits:
            rank, one = max(fits, key=lambda fit: len(fit[1]))
            ranked.setdefault(one, {}).setdefault(rank, []).append(file)
        else:
            unmatched.append(file)
    if not ranked:
        raise StudyError(folder, "has no file that is named after a slide of the study", "Name them like <slide>.csv.")
    return Matches({one: by_rank[min(by_rank)] for one, by_rank in ranked.items()}, unmatched)


def study_folder(study: Study, name: str) -> Path:
    """Return the folder for a tool's heatmaps, unless the name belongs to a model."""
    folder = study.heatmap_folder(name)
    models = {one for one in study.scored_models() if read_owner(study, study.heatmap_folder(one))}
    taken = {one.casefold() for one in (*models, *study.model_names())}
    if name.casefold() in taken or re.fullmatch(rf"{STARTER}(-\d+)?", name.casefold()):
        raise UsageError(f"The name '{name}'", "belongs to a model", "Choose another --name.", Need.NAME)
    return folder


@dataclass(frozen=True)
class ImportOutcome:
    """What became of one slide or scene: an import, an error, or neither if the folder has no file for it."""

    slide: str
    file: Path | None = None
    imported: Imported | None = None
    error: SoftMoEError | None = None


def _import_scene(
    folder: Path, files: list[Path], address: SlideAddress, name: str, options: ImportOptions
) -> Imported:
    if len(files) > 1:
        raise HeatmapError(files[0], f"fits the same slide as {files[1]}", "Give the folder of only one run.")
    return import_into(folder, files[0], address, name, options, overwrite=True)


def import_study(study: Study, matches: Matches, name: str, options: ImportOptions) -> Iterator[ImportOutcome]:
    """Import each slide that takes part. One that fails is recorded in scores.csv, and the others go on."""
    folder = study_folder(study, name)
    for entry in study.entries():
        try:
            addresses = study.scenes(entry)
        except SoftMoEError as error:
            yield ImportOutcome(entry.slide, error=error)
            continue
        for address in addresses:
            slide = scene_id(entry.slide, address.scene)
            files = matches.files.get(slide.casefold())
            if not files:
                yield ImportOutcome(slide)
                continue
            try:
                outcome = ImportOutcome(slide, files[0], _import_scene(folder, files, address, name, options))
            except UsageError:
                raise
            except SoftMoEError as error:
                merge_scores(folder, [failure_row(slide, name, error)])
                outcome = ImportOutcome(slide, files[0], error=error)
            yield outcome
