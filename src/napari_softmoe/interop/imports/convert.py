"""One file of another tool, and its slide, to a heatmap."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.core.geometry import MAX_TILES, Grid
from napari_softmoe.core.storage import refuse_url
from napari_softmoe.core.words import counted
from napari_softmoe.heatmaps.classes import TileClasses
from napari_softmoe.heatmaps.heatmap import Heatmap, Status, ranks_of
from napari_softmoe.heatmaps.info import UNFITTED, HeatmapInfo
from napari_softmoe.heatmaps.verdict import OperatingPoint
from napari_softmoe.interop.imports import geojson, hdf5, images, tables
from napari_softmoe.interop.imports.options import ImportOptions
from napari_softmoe.interop.imports.rasterise import ScoreRaster, rasterise_image, rasterise_tiles
from napari_softmoe.interop.imports.scores import Scores, choose_scores
from napari_softmoe.interop.imports.tiles import Numbers, Tiles, boxes_of, refuse_repeats
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import find_tissue

KINDS = (tables.SUFFIXES, geojson.SUFFIXES, hdf5.SUFFIXES, images.SUFFIXES)
"""The suffixes of each kind of file. Where a tool writes several kinds, the first is taken."""
_OFF_THE_SLIDE = 0.02
_ON_TISSUE = 0.5
_TISSUE_COVERED = 0.3


@dataclass(frozen=True)
class Imported:
    """A heatmap, and what its user should know about how the file was read."""

    heatmap: Heatmap
    remarks: tuple[str, ...]


@dataclass(frozen=True)
class _PlacedScores:
    """A file's scores, and the function that puts one value for each of its tiles or pixels on our grid."""

    scores: Scores
    rasterise: Callable[[NDArray[Any]], ScoreRaster]
    blank_centres: Numbers
    """The centre of each tile that the file lists without a score."""

    def raster(self) -> ScoreRaster:
        values = self.scores.values
        if self.scores.kind == "rank":
            values = ranks_of(values).astype(values.dtype)
        return replace(self.rasterise(values), in_logits=self.scores.kind == "logit")

    def classes(self) -> TileClasses | None:
        if not self.scores.classes:
            return None
        titles = {name: f"Class {name}" if name.isdecimal() else name for name in self.scores.classes}
        shares = [self.rasterise(share).tile_probabilities() for share in self.scores.shares()]
        tumour = tuple(titles[name] for name in self.scores.tumour)
        return TileClasses(tuple(titles[name] for name in self.scores.classes), tumour, np.stack(shares, axis=-1))


def _read_tiles(path: Path, slide: Slide, options: ImportOptions, remarks: list[str]) -> Tiles:
    name = path.name.lower()
    if name.endswith(tables.SUFFIXES):
        return tables.read_tile_table(path, slide, options, remarks)
    if name.endswith(geojson.SUFFIXES):
        return geojson.read_tile_geojson(path, options)
    if name.endswith(hdf5.SUFFIXES):
        return hdf5.read_tile_hdf5(path, slide, options)
    known = ", ".join(suffix for kind in KINDS for suffix in kind)
    raise HeatmapError(path, "is of no kind that can be imported", f"Use one of {known}.")


def _place_tiles(path: Path, slide: Slide, options: ImportOptions, remarks: list[str]) -> _PlacedScores:
    tiles = _read_tiles(path, slide, options, remarks)
    scores = choose_scores(path, tiles.columns, options, remarks)
    boxes = boxes_of(path, tiles, options, remarks)
    refuse_repeats(path, tiles, boxes, scores.values)
    if options.from_bounds:
        boxes += slide.bounds_xy * 2
    elif any(slide.bounds_xy):
        remarks.append("QuPath counts from the corner of this slide's scanned area. For its files, add --from-bounds.")
    off = ((boxes[:, :2] >= [slide.width, slide.height]) | (boxes[:, 2:] <= 0)).any(axis=1)
    if off.mean() > _OFF_THE_SLIDE:
        cause = f"has {off.sum()} of {len(boxes)} tiles outside the {slide.width} x {slide.height} px of {slide.id}"
        raise HeatmapError(path, cause, "Give the slide that it was made from, or the unit of x and y with --scale.")
    if off.any():
        remarks.append(f"{off.sum()} of its {len(boxes)} tiles lie off the slide, and are left out.")
    blank = np.isnan(scores.values) & ~off
    kept = ~(off | blank)
    grid = Grid(slide.width, slide.height, float(np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1))))
    if math.prod(grid.shape) > MAX_TILES:
        cause = f"has tiles of {grid.cell_px:g} px, of which the slide would hold over {MAX_TILES:,}, the limit"
        raise HeatmapError(path, cause, "Check --scale and --tile-px.")

    def rasterise(values: Numbers) -> ScoreRaster:
        return rasterise_tiles(boxes[kept], np.nan_to_num(values[kept]), grid)

    return _PlacedScores(scores, rasterise, (boxes[blank, :2] + boxes[blank, 2:]) / 2)


def _place_image(path: Path, slide: Slide, options: ImportOptions, remarks: list[str]) -> _PlacedScores:
    scores = choose_scores(path, images.read_planes(path, options, remarks), options, remarks)
    pixel_px = images.pixel_px_of(path, scores.values.shape, slide, options.tile_px)
    mpp = slide.require_mpp()
    rasterise = partial(rasterise_image, pixel_px=pixel_px, width=slide.width, height=slide.height, mpp=mpp)
    return _PlacedScores(scores, rasterise, np.empty((0, 2)))


def _operating_point(options: ImportOptions) -> OperatingPoint:
    """Only the cutoff counts until the heatmaps are calibrated in a study."""
    return UNFITTED if options.cutoff is None else UNFITTED.model_copy(update={"cutoff": options.cutoff})


def _blank_tissue(centres: Numbers, grid: Grid, tissue: NDArray[np.bool_], remarks: list[str]) -> NDArray[np.bool_]:
    """Return the grid's tiles of tissue where the file lists a tile without a score. On glass, that says nothing."""
    blank = np.zeros(grid.shape, bool)
    tiles = (centres[:, ::-1] // grid.cell_px).astype(int).clip(0, np.array(grid.shape) - 1)
    blank[tuple(tiles.T)] = True
    blank &= tissue
    if blank.any():
        remarks.append(
            f"It has no score for {counted(int(blank.sum()), 'tile')} of tissue, which is marked as unreadable. "
            "If the other tool left them out on purpose, delete their rows."
        )
    return blank


def _placement_warnings(scored: NDArray[np.bool_], tissue: NDArray[np.bool_], *, whole_slide: bool) -> list[str]:
    """Coordinates in another unit, or of another slide, show as tiles on glass or as tissue without any."""
    both = (scored & tissue).sum()
    check = "Look at the overlay, and check the slide and the unit of x and y."
    if not whole_slide and both < _ON_TISSUE * scored.sum():
        return [f"Only {both / scored.sum():.0%} of its tiles lie on tissue. {check}"]
    if both < _TISSUE_COVERED * tissue.sum():
        return [f"It covers only {both / tissue.sum():.0%} of the tissue. {check}"]
    return []


def import_heatmap(path: Path, slide: Slide, name: str, options: ImportOptions) -> Imported:
    """Read another tool's scores for a slide. ``name`` stands where a model's name would."""
    if not path.is_file():
        refuse_url(path, HeatmapError)
        raise HeatmapError(path, "is not a file", "Check the path. For a folder, give --study and --name.")
    mpp = slide.require_mpp()
    remarks: list[str] = []
    is_image = path.name.lower().endswith(images.SUFFIXES)
    if options.only and not path.name.lower().endswith(tables.SUFFIXES):
        raise HeatmapError(path, "is no table, so its rows cannot be chosen", "Leave out --only.")
    placed = (_place_image if is_image else _place_tiles)(path, slide, options, remarks)
    raster = placed.raster()
    probability = raster.tile_probabilities()
    scored = ~np.isnan(probability)
    tissue = find_tissue(slide, mpp).on(raster.grid)
    remarks += _placement_warnings(scored, tissue.tiles, whole_slide=is_image)
    has_fine = raster.patches > 1
    info = HeatmapInfo(
        **slide.identity,
        cell_px=raster.grid.cell_px,
        fine_px=raster.grid.cell_px / raster.patches if has_fine else None,
        model=name,
        operating_point=_operating_point(options),
        origin="imported",
        ranked=placed.scores.kind == "rank",
        covers_tissue=bool(2 * (scored & tissue.tiles).sum() >= tissue.tiles.sum()),
        stain_warning=tissue.stain_warning,
    )
    heatmap = Heatmap(
        info,
        probability,
        logit=raster.tile_logits(),
        status=np.where(scored, Status.SCORED, Status.GLASS).astype(np.uint8),
        quality=np.zeros(scored.shape, np.uint8),
        fine=raster.probabilities() if has_fine else None,
        tissue=tissue.tissue,
        classes=placed.classes(),
    )
    unreadable = tissue.lost | _blank_tissue(placed.blank_centres, raster.grid, tissue.tiles, remarks)
    return Imported(heatmap.with_unreadable(unreadable), tuple(remarks))
