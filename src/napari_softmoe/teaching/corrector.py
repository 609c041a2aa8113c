"""One heatmap being taught: strokes in, a corrected heatmap out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from napari_softmoe.core.geometry import Box, area_mm2
from napari_softmoe.core.words import significant
from napari_softmoe.heatmaps.fine_map import SURE_LOGIT, smoothed, tile_logits
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.outline import tile_polygons
from napari_softmoe.heatmaps.verdict import log_odds
from napari_softmoe.regions.regions import Regions, areas_of
from napari_softmoe.teaching.kernel import Correction, Kernel, PatchSample, fit_correction
from napari_softmoe.teaching.patches import NO_ROW, Mask, Patches, check_teachable, thinned
from napari_softmoe.teaching.reach import WITH_TUMOUR, Reach, reach_of_denial

MARGIN = 3.0
"""How far past the cutoff, in logits, a stroke puts its patches."""
MOST_EXAMPLES = 300
"""Of each class. Larger strokes are thinned, which bounds the time."""
NEAR_UM = 100.0
"""Further than this from a stroke of "not tumour", nothing leaves the outline unless the user has agreed."""
_HELD_RIDGE = 1.0
_RIM_PATCHES = 0.75
_SMOOTHING_PATCHES = 1.2
_SMOOTHING_RADIUS = 4
_DAB_PATCHES = 5
_CANDIDATES = 1500


@dataclass(frozen=True)
class Marks:
    """The pixels of the fine map that lie under strokes of either class."""

    tumour: Mask
    other: Mask


@dataclass(frozen=True)
class Taught:
    """A corrected heatmap. ``spared`` is what the strokes would also take out of its outline, far from them."""

    heatmap: Heatmap
    spared: Mask
    caution: str = ""

    @cached_property
    def spared_area(self) -> shapely.MultiPolygon:
        return tile_polygons(self.spared, self.heatmap.finest_grid)

    @property
    def spared_words(self) -> str:
        """Say how much is spared; nothing if nothing is."""
        mm2 = area_mm2(self.spared_area.area, self.heatmap.info.mpp)
        return f"{significant(mm2, 2)} mm² of the outline, far from your strokes" if mm2 else ""


def _under(geometry: shapely.Geometry, heatmap: Heatmap) -> Mask:
    """Return the pixels of a fine map whose centres are covered."""
    grid = heatmap.finest_grid
    covered = np.zeros(heatmap.finest.shape, bool)
    for polygon in areas_of(geometry).geoms:
        left, top, right, bottom = polygon.bounds
        box = grid.tiles_in(Box(int(left), int(top), int(right) + 1, int(bottom) + 1))
        if not box.empty:
            y, x = (np.mgrid[box.slices()] + 0.5) * grid.cell_px
            covered[box.slices()] |= shapely.contains_xy(polygon, x, y)
    return covered


class HeatmapCorrector:
    """Each answer starts from the model's own heatmap, so strokes can be changed or taken back in any order."""

    def __init__(self, untaught: Heatmap, patches: Patches) -> None:
        check_teachable(untaught)
        self.untaught = untaught
        self._patches = patches
        self._grid = untaught.finest_grid
        self._logit = log_odds(untaught.finest).astype(np.float32).clip(-SURE_LOGIT, SURE_LOGIT)
        self._cutoff = float(log_odds(untaught.cutoff))
        self._sureness = (
            smoothed(self._logit, (_SMOOTHING_PATCHES, _SMOOTHING_PATCHES), _SMOOTHING_RADIUS) - self._cutoff
        )

    def marks(self, strokes: Regions) -> Marks:
        """Lay strokes on the fine map. Those on glass say nothing, nor do two classes on one place.

        A stroke also takes the pixels that it only touches, so that the outline does not cut through its rim.
        """
        shown = ~np.isnan(self._logit)
        rim = _RIM_PATCHES * self._grid.cell_px
        areas = strokes.union("tumor"), strokes.union("other")
        tumour, other = (_under(area, self.untaught) for area in areas)
        by_tumour, by_other = (_under(area.buffer(rim), self.untaught) for area in areas)
        return Marks(
            tumour=shown & ((tumour & ~other) | (by_tumour & ~by_other)),
            other=shown & ((other & ~tumour) | (by_other & ~by_tumour)),
        )

    def _obeying(self, logit: NDArray[np.float32], marks: Marks) -> NDArray[np.float32]:
        """Move what lies under a stroke to its side of the cutoff. What is there already stays."""
        obeying = logit.copy()
        obeying[marks.tumour] = np.maximum(logit[marks.tumour], self._cutoff + MARGIN)
        obeying[marks.other] = np.minimum(logit[marks.other], self._cutoff - MARGIN)
        return obeying

    def _examples(self, marks: Marks) -> NDArray[np.intp]:
        """A dab of tumour that hangs over the edge of the tissue must not teach that glass is tumour."""
        embedded = self._patches.row != NO_ROW
        marked = marks.tumour & self._patches.on_tissue, marks.other
        return np.concatenate([thinned(mask & embedded, MOST_EXAMPLES) for mask in marked])

    def _reach(self, marks: Marks, examples: NDArray[np.intp]) -> Reach:
        if marks.tumour.flat[examples].any():
            return Reach(WITH_TUMOUR, held=np.empty(0, np.intp))
        return reach_of_denial(self._sureness, marks.other, examples, self._patches)

    def _correction(self, marks: Marks, examples: NDArray[np.intp], reach: Reach) -> Correction:
        settings = reach.settings
        side = np.where(marks.tumour.flat[examples], 1, -1)
        shortfall = np.maximum(settings.aim - side * (self._logit.flat[examples] - self._cutoff), 0)

        places = self._patches.at(np.concatenate([examples, reach.held]))
        wanted_change = np.concatenate([side * shortfall, np.zeros(len(reach.held))], dtype=np.float32)
        ridge = np.repeat(np.array([settings.ridge, _HELD_RIDGE], np.float32), [len(examples), len(reach.held)])
        return fit_correction(settings.kernel, places, wanted_change, ridge)

    def _protected(self, strokes: Regions) -> Mask:
        """Return the outlined pixels that are neither near a denial, nor where the user has agreed to lose them."""
        near = strokes.union("other").buffer(NEAR_UM / self.untaught.info.mpp)
        free = _under(near, self.untaught) | _under(strokes.union("reviewed"), self.untaught)
        return self.untaught.lit & ~free

    def _change(self, marks: Marks, examples: NDArray[np.intp], reach: Reach, box: Box) -> NDArray[np.float32]:
        correction = self._correction(marks, examples, reach)
        row = self._patches.row[box.slices()]
        embedded = row != NO_ROW
        positions = np.argwhere(embedded) + np.array([box.top, box.left])
        places = PatchSample(self._patches.embeddings[row[embedded]], positions)
        change = np.full(row.shape, np.nan, np.float32)
        change[embedded] = correction.at(places)
        sigma = reach.settings.smoothing_patches
        return np.nan_to_num(smoothed(change, (sigma, sigma), _SMOOTHING_RADIUS))

    def taught(self, strokes: Regions, view: Box | None = None) -> Taught:
        """Return the corrected heatmap; without strokes on tissue, the untaught one.

        With a ``view`` of level-0 pixels only that part is corrected, which is quicker: show it while the rest follows.
        """
        marks = self.marks(strokes)
        untaught = self.untaught
        if not (marks.tumour.any() or marks.other.any()):
            return Taught(untaught, np.zeros_like(marks.other))
        whole = Box(0, 0, self._logit.shape[1], self._logit.shape[0])
        box = self._grid.tiles_in(view).grown(_SMOOTHING_RADIUS).clip(whole) if view else whole
        logit = self._logit.copy()
        examples = self._examples(marks)
        caution = ""
        if len(examples) and not box.empty:
            reach = self._reach(marks, examples)
            caution = reach.settings.caution
            logit[box.slices()] += self._change(marks, examples, reach, box)
        spared = self._protected(strokes) & ~marks.tumour & (logit < self._cutoff)
        # The outline is interpolated between pixels, so their unlit neighbours keep their values too.
        kept = spared | (ndimage.binary_dilation(spared, np.ones((3, 3))) & ~untaught.lit)
        logit[kept] = np.maximum(logit[kept], self._logit[kept])
        logit = self._obeying(logit, marks)
        tiles = np.where(untaught.scored, tile_logits(logit, untaught.info.patches), np.float32("nan"))
        taught = replace(untaught, probability=expit(tiles), logit=tiles, fine=expit(logit), patch_logits=None)
        return Taught(taught.with_info(origin="taught"), spared, caution)

    def most_unsure(self, strokes: Regions, shown: Heatmap) -> tuple[float, float] | None:
        """Return the slide (x, y) for the next dab, or None if strokes cover everything.

        It is a broad place near the cutoff, which looks like much other doubtful tissue and unlike any stroke.
        """
        marks = self.marks(strokes)
        near_strokes = ndimage.maximum_filter(marks.tumour | marks.other, _DAB_PATCHES)
        free = (self._patches.row != NO_ROW) & self._patches.on_tissue & ~near_strokes
        if not free.any():
            return None
        near_cutoff = expit(log_odds(shown.finest) - self._cutoff)
        doubt = ndimage.uniform_filter(np.nan_to_num(near_cutoff * (1 - near_cutoff)), _DAB_PATCHES, mode="constant")
        candidates = thinned(free & (doubt >= np.quantile(doubt[free], 0.8)), _CANDIDATES)
        places = self._patches.at(candidates)
        worth = doubt.flat[candidates]
        examples = self._examples(marks)
        if len(examples):
            worth = worth * (1 - Kernel().between(places, self._patches.at(examples)).max(1))
        gain = worth * (Kernel().between(places, places) @ worth)
        x, y = self._grid.centres(np.unravel_index(candidates[gain.argmax()], free.shape))[0].tolist()
        return x, y
