"""One file of another tool, and its slide, to a heatmap."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import HeatmapError, UsageError
from napari_softmoe.core.geometry import MAX_TILES, Grid
from napari_softmoe.core.words import counted
from napari_softmoe.heatmaps.heatmap import UNFITTED, Heatmap, HeatmapInfo, Status, ranks_of
from napari_softmoe.heatmaps.verdict import OperatingPoint
from napari_softmoe.interop.imports import geojson, hdf5, images, tables
from napari_softmoe.interop.imports.laying import Laid, lay_image, lay_tiles
from napari_softmoe.interop.imports.tiles import ImportOptions, Numbers, Tiles, Values, boxes_of, plain
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import find_tissue

KINDS = (tables.SUFFIXES, geojson.SUFFIXES, hdf5.SUFFIXES, images.SUFFIXES)
"""The suffixes of each kind of file. Where a tool writes several kinds, the first is taken."""
_ROUNDING = 1e-6
_OFF_THE_SLIDE = 0.02
_ON_TISSUE = 0.5
_TISSUE_COVERED = 0.3


@dataclass(frozen=True)
class Imported:
    """A heatmap, and what its user should know about how the file was read."""

    heatmap: Heatmap
    remarks: tuple[str, ...]


def _kind_of_values(path: Path, scores: NDArray[Any], name: str, options: ImportOptions) -> Values:
    if np.isnan(scores).all():
        raise HeatmapError(path, "holds no scores", "Choose the right file.")
    if np.isinf(scores).any():
        raise HeatmapError(path, "holds scores that are infinite", "Export it again.")
    low, high = np.nanmin(scores), np.nanmax(scores)
    in_range = low >= -_ROUNDING and high <= 1 + _ROUNDING
    if options.values == "probability" and not in_range:
        cause = f"has scores from {low:g} to {high:g}, which are no probabilities"
        raise HeatmapError(path, cause, "Use --values logit or --values rank.")
    is_attention = "attention" in plain(name) or "attn" in plain(name)
    usual: Values = "probability" if in_range and not is_attention else "rank"
    kind = options.values or ("logit" if "logit" in plain(name) else usual)
    if kind == "rank" and options.cutoff is None:
        raise UsageError(
            path,
            f"has attention or other scores ({low:g} to {high:g}) with no natural cutoff, so they are shown as ranks",
            "Say which rank outlines tumour: --cutoff 0.9 takes the highest tenth of each slide. "
            "If they are probabilities or logits after all, say so with --values.",
        )
    return kind


def _as_laid(scores: NDArray[Any], kind: Values) -> NDArray[Any]:
    return ranks_of(scores).astype(scores.dtype) if kind == "rank" else scores


def _read_tiles(path: Path, slide: Slide, options: ImportOptions, remarks: list[str]) -> Tiles:
    name = path.name.lower()
    if name.endswith(tables.SUFFIXES):
        return tables.read_tile_table(path, slide.id, options, remarks)
    if name.endswith(geojson.SUFFIXES):
        return geojson.read_tile_geojson(path, options)
    if name.endswith(hdf5.SUFFIXES):
        return hdf5.read_tile_hdf5(path, slide, options)
    known = ", ".join(suffix for kind in KINDS for suffix in kind)
    raise HeatmapError(path, "is of no kind that can be imported", f"Use one of {known}.")


def _lay_tiles(path: Path, slide: Slide, options: ImportOptions, remarks: list[str]) -> tuple[Laid, Values, Numbers]:
    """Also return the middle of each tile that the file lists without a score."""
    tiles = _read_tiles(path, slide, options, remarks)
    kind = _kind_of_values(path, tiles.scores, tiles.score_name, options)
    boxes = boxes_of(path, tiles, options, remarks)
    if options.from_bounds:
        boxes += slide.header.bounds_xy * 2
    elif any(slide.header.bounds_xy):
        remarks.append("QuPath counts from the corner of this slide's scanned area. For its files, add --from-bounds.")
    off = ((boxes[:, :2] >= [slide.width, slide.height]) | (boxes[:, 2:] <= 0)).any(axis=1)
    if off.mean() > _OFF_THE_SLIDE:
        cause = f"has {off.sum()} of {len(boxes)} tiles outside the {slide.width} x {slide.height} px of {slide.id}"
        raise HeatmapError(path, cause, "Give the slide that it was made from, or the unit of x and y with --scale.")
    if off.any():
        remarks.append(f"{off.sum()} of its {len(boxes)} tiles lie off the slide, and are left out.")
    blank = np.isnan(tiles.scores) & ~off
    kept = ~(off | blank)
    grid = Grid(slide.width, slide.height, float(np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1))))
    if math.prod(grid.shape) > MAX_TILES:
        cause = f"has tiles of {grid.cell_px:g} px, of which the slide would hold over {MAX_TILES:,}, the limit"
        raise HeatmapError(path, cause, "Check --scale and --tile-px.")
    laid = lay_tiles(boxes[kept], _as_laid(tiles.scores, kind)[kept], grid)
    return laid, kind, (boxes[blank, :2] + boxes[blank, 2:]) / 2


def _lay_image(path: Path, slide: Slide, options: ImportOptions, remarks: list[str]) -> tuple[Laid, Values, Numbers]:
    scores = images.read_score_image(path, remarks)
    kind = _kind_of_values(path, scores, "", options)
    pixel_px = images.pixel_px_of(path, scores.shape, slide, options.tile_px)
    laid = lay_image(_as_laid(scores, kind), pixel_px, slide.width, slide.height, slide.require_mpp())
    return laid, kind, np.empty((0, 2))


def _operating_point(options: ImportOptions) -> OperatingPoint:
    """Only the cutoff counts until the heatmaps are calibrated in a study."""
    return UNFITTED if options.cutoff is None else UNFITTED.model_copy(update={"cutoff": options.cutoff})


def _blank_tissue(middles: Numbers, grid: Grid, tissue: NDArray[np.bool_], remarks: list[str]) -> NDArray[np.bool_]:
    """Return the cells of tissue that hold a tile without a score. On glass, such a tile says nothing."""
    blank = np.zeros(grid.shape, bool)
    cells = (middles[:, ::-1] // grid.cell_px).astype(int).clip(0, np.array(grid.shape) - 1)
    blank[tuple(cells.T)] = True
    blank &= tissue
    if blank.any():
        remarks.append(
            f"It has no score for {counted(int(blank.sum()), 'tile')} of tissue, which is marked as unreadable. "
            "If the other tool left them out on purpose, delete their rows."
        )
    return blank


def _doubts_on_place(scored: NDArray[np.bool_], tissue: NDArray[np.bool_], *, whole_slide: bool) -> list[str]:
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
        raise HeatmapError(path, "is not a file", "Check the path. For a folder, give --study and --name.")
    mpp = slide.require_mpp()
    remarks: list[str] = []
    is_image = path.name.lower().endswith(images.SUFFIXES)
    laid, kind, blank_middles = (_lay_image if is_image else _lay_tiles)(path, slide, options, remarks)
    in_logits = kind == "logit"
    probability = laid.cell_probabilities(in_logits)
    scored = ~np.isnan(probability)
    tissue = find_tissue(slide, mpp).on(laid.grid)
    remarks += _doubts_on_place(scored, tissue.tiles, whole_slide=is_image)
    has_fine = laid.patches > 1
    info = HeatmapInfo(
        **slide.identity,
        cell_px=laid.grid.cell_px,
        fine_px=laid.grid.cell_px / laid.patches if has_fine else None,
        model=name,
        operating_point=_operating_point(options),
        origin="imported",
        ranked=kind == "rank",
        covers_tissue=bool(2 * (scored & tissue.tiles).sum() >= tissue.tiles.sum()),
        stain_warning=tissue.stain_warning,
    )
    heatmap = Heatmap(
        info,
        probability,
        logit=laid.tile_logits(in_logits),
        status=np.where(scored, Status.SCORED, Status.GLASS).astype(np.uint8),
        quality=np.zeros(scored.shape, np.uint8),
        fine=laid.probabilities(in_logits) if has_fine else None,
        tissue=tissue.tissue,
    )
    unreadable = tissue.lost | _blank_tissue(blank_middles, laid.grid, tissue.tiles, remarks)
    return Imported(heatmap.with_unreadable(unreadable), tuple(remarks))
