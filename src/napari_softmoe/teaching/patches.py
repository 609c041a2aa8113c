"""The embedding of every patch of a heatmap, from the cache or made again."""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.core.geometry import Box, TileIndex, highest_in_squares
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.heatmaps.embeddings import keep_embeddings, recall_embeddings
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.models.predictor import WIDE_TILES
from napari_softmoe.scoring.pipeline import in_turn
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import find_tissue
from napari_softmoe.teaching.kernel import PatchSample

Mask = NDArray[np.bool_]

NO_ROW = -1
_TISSUE_SHARE = 0.5


@dataclass(frozen=True)
class Patches:
    """``row`` lies on the fine map, and says which of ``embeddings`` is each pixel's, or `NO_ROW`."""

    row: NDArray[np.int32]
    embeddings: NDArray[np.int8]
    on_tissue: Mask
    """Scored tiles hold glass too, at the edge of the tissue."""

    def at(self, pixels: NDArray[np.intp]) -> PatchSample:
        """Return the patches at flat indices of the fine map."""
        positions = np.column_stack(np.unravel_index(pixels, self.row.shape))
        return PatchSample(self.embeddings[self.row.flat[pixels]], positions)


def thinned(mask: Mask, most: int) -> NDArray[np.intp]:
    """Return the flat indices of at most so many set pixels, evenly spread."""
    indices = np.flatnonzero(mask)
    chosen = np.linspace(0, len(indices) - 1, min(most, len(indices))).round().astype(int)
    return np.asarray(indices[chosen])


def check_teachable(heatmap: Heatmap) -> None:
    """Refuse a heatmap that strokes cannot correct, and say what to do."""
    subject = f"The heatmap of {heatmap.info.slide}"
    if heatmap.info.origin == "imported":
        cause = "comes from another program, which kept nothing of what it saw"
        raise HeatmapError(subject, cause, "Score the slide with the model 'starter', and teach that.")
    if heatmap.fine is None:
        cause = f"was made by {heatmap.info.model}, which has no fine map"
        raise HeatmapError(subject, cause, "Score the slide with 'starter', or a model trained from its recipe.")
    if heatmap.info.origin == "taught":
        raise HeatmapError(subject, "has been taught already", "Start from the untaught one; the strokes are kept.")
    if np.isnan(heatmap.fine).all():
        raise HeatmapError(subject, "shows no tissue yet", "Score the slide first.")


def _wide_tiles(heatmap: Heatmap) -> list[TileIndex]:
    shown = highest_in_squares(~np.isnan(heatmap.finest), WIDE_TILES * heatmap.info.patches)
    return [(row, column) for row, column in np.argwhere(shown).tolist()]


def _rebuild(
    heatmap: Heatmap, tiles: list[TileIndex], slide: Slide, scorer: Scorer, progress: Progress
) -> dict[TileIndex, NDArray[np.int8]]:
    """Take the wide look again. A tile that cannot be read gets no embeddings."""
    heatmap.check_slide(slide.fingerprint, slide.path)
    if scorer.predictor.key != heatmap.info.model_key:
        cause = f"was made by another model than {scorer.predictor.name}"
        raise HeatmapError(f"The heatmap of {slide.id}", cause, f"Choose {heatmap.info.model}, or score it again.")
    found: dict[TileIndex, NDArray[np.int8]] = {}
    done = 0
    with closing(scorer.score_tiles(slide, in_turn(tiles), "wide")) as results:
        for scores in results:
            for tile, embeddings in scores.embedded():
                keep_embeddings(heatmap.info, tile, embeddings)
                found[tile] = embeddings
            done += len(scores.tiles)
            progress("Looking at the slide again", done, len(tiles))
    return found


def gather_patches(heatmap: Heatmap, slide: Slide, scorer: Scorer, progress: Progress = silent) -> Patches:
    """Collect a heatmap's embeddings. The scorer's model is loaded only if some have left the cache."""
    check_teachable(heatmap)
    recalled = {tile: recall_embeddings(heatmap.info, tile) for tile in _wide_tiles(heatmap)}
    found = {tile: embeddings for tile, embeddings in recalled.items() if embeddings is not None}
    missing = [tile for tile in recalled if tile not in found]
    if missing:
        found |= _rebuild(heatmap, missing, slide, scorer, progress)
    return replace(laid_out(heatmap, found), on_tissue=_on_tissue(heatmap, slide))


def _on_tissue(heatmap: Heatmap, slide: Slide) -> Mask:
    tissue = find_tissue(slide, heatmap.info.mpp)
    grid = heatmap.finest_grid
    rows, columns = grid.shape
    on_tissue = np.zeros(heatmap.finest.shape, bool)
    on_tissue[:rows, :columns] = grid.mean_of(tissue.mask, tissue.pixel_px) >= _TISSUE_SHARE
    return on_tissue


def laid_out(heatmap: Heatmap, by_wide_tile: dict[TileIndex, NDArray[np.int8]]) -> Patches:
    """Keep the embeddings of the pixels that the heatmap shows."""
    shown = ~np.isnan(heatmap.finest)
    whole = Box(0, 0, shown.shape[1], shown.shape[0])
    row = np.full(shown.shape, NO_ROW, np.int32)
    kept = []
    count = 0
    for (y, x), embeddings in sorted(by_wide_tile.items()):
        box = Box(x, y, x + 1, y + 1).scaled(len(embeddings)).clip(whole)
        here = shown[box.slices()]
        kept.append(embeddings[: box.height, : box.width][here])
        row[box.slices()][here] = np.arange(count, count + len(kept[-1]))
        count += len(kept[-1])
    if not kept:
        raise HeatmapError(f"The slide {heatmap.info.slide}", "cannot be read any more", "Copy it again.")
    return Patches(row, np.concatenate(kept), shown)
