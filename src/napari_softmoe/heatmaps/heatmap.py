"""A model's probability for each tile of one slide, and for the patches inside them."""

import hashlib
import importlib
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_softmoe.core.errors import HeatmapError
from napari_softmoe.core.geometry import Grid, area_mm2, enlarged, highest_in_squares
from napari_softmoe.heatmaps.classes import TileClasses
from napari_softmoe.heatmaps.fine_map import tile_peaks
from napari_softmoe.heatmaps.info import DEFAULT_CUTOFF, UNFITTED, HeatmapInfo
from napari_softmoe.heatmaps.measures import Measures
from napari_softmoe.heatmaps.outline import contour_polygons, tile_polygons
from napari_softmoe.heatmaps.verdict import Verdict, judge, log_odds
from napari_softmoe.slides.tissue import Tissue

_NEARLY_SURE = 0.99
"""Above this, three digits no longer tell a value from a cutoff such as the paper's 0.9985."""
_NO_OUTLINE = "by its score the slide is malignant, although no place reaches the cutoff, so nothing is outlined."
_NOT_COVERED = "the imported scores cover under half of the tissue, and the rest may hold tumour."


class Status(IntEnum):
    """What is known of a tile."""

    PENDING = 0
    GLASS = 1
    SCORED = 2
    UNREADABLE = 3


class Look(IntEnum):
    """Where a tile's part of the fine map comes from."""

    NONE = 0
    WIDE = 1
    CLOSE = 2
    SKIPPED = 3
    """The wide look found the tile clearly benign, so it got no close one."""


class Flag(IntFlag):
    """Artefacts that were seen in a tile."""

    BLUR = 1
    FOLD = 2
    BUBBLE = 4
    MARKER = 8
    STAIN = 16

    @classmethod
    def words(cls, bits: int) -> str:
        """Name the flags that are set."""
        return ", ".join(str(flag.name).lower() for flag in cls(int(bits)))


def ranks_of(values: NDArray[Any]) -> NDArray[np.float32]:
    """Return the share of the other values that each is higher than. NaN stays NaN."""
    known = ~np.isnan(values)
    ranks = np.full(values.shape, np.nan, np.float32)
    ranks[known] = np.searchsorted(np.sort(values[known]), values[known]) / max(1, int(known.sum()) - 1)
    return ranks


@dataclass(frozen=True, eq=False)
class PatchLogits:
    """What the network said of each patch in either look, NaN where it has not looked. Later runs start from it."""

    wide: NDArray[np.float16]
    close: NDArray[np.float16]


@dataclass(frozen=True, eq=False)
class Heatmap:
    """One value per tile, as arrays of rows x columns.

    Attributes
    ----------
    info
        The slide, the model, the operating point and the size of a tile.
    probability, logit
        Float32, NaN where there is none. The logit still ranks tiles whose probability has rounded to 1.
    status
        0 pending, 1 glass, 2 scored, 3 unreadable.
    quality
        Artefact flags, as bits.
    fine
        The fine map: a float32 probability for each square of ``info.fine_px`` level-0 pixels, NaN where there is
        none. It is None if the model scores whole tiles only.
    look
        For each tile of a model with two looks: 0 none, 1 wide, 2 close, 3 skipped as clearly benign. While a tile
        waits for its close look it is pending, and the fine map shows the wide one.
    classes
        Every class's probability for each tile. It is None if the model only tells tumour from the rest.
    tissue
        Where the slide has tissue. Heatmaps of earlier releases, and those of feature files, do not record it.
    """

    info: HeatmapInfo
    probability: NDArray[np.float32]
    logit: NDArray[np.float32]
    status: NDArray[np.uint8]
    quality: NDArray[np.uint8]
    fine: NDArray[np.float32] | None = None
    look: NDArray[np.uint8] | None = None
    patch_logits: PatchLogits | None = None
    classes: TileClasses | None = None
    tissue: Tissue | None = None

    @property
    def grid(self) -> Grid:
        return self.info.grid

    @property
    def scored(self) -> NDArray[np.bool_]:
        return np.asarray(self.status == Status.SCORED)

    @property
    def counted(self) -> NDArray[np.bool_]:
        """The tiles that the verdict rests on."""
        return self.scored & (self.quality == 0) if self.info.exclude_flagged else self.scored

    @property
    def cutoff(self) -> float:
        return self.info.operating_point.cutoff if self.info.operating_point else DEFAULT_CUTOFF

    @property
    def positive(self) -> NDArray[np.bool_]:
        """The tiles at or above the model's cutoff."""
        return self.scored & (self.probability >= np.float64(self.cutoff))

    @property
    def finest(self) -> NDArray[np.float32]:
        """The fine map or, without one, the tiles' probabilities."""
        return self.probability if self.fine is None else self.fine

    @property
    def finest_px(self) -> float:
        """The side of one element of `finest`, in level-0 pixels."""
        return self.info.cell_px if self.fine is None else self.info.cell_px / self.info.patches

    @property
    def finest_grid(self) -> Grid:
        """The squares of `finest` that lie on the slide."""
        return Grid(self.info.width, self.info.height, self.finest_px)

    @property
    def lit(self) -> NDArray[np.bool_]:
        """The squares of `finest` that reach the cutoff."""
        return self.finest >= np.float64(self.cutoff)

    @property
    def _raw_patches(self) -> NDArray[np.floating]:
        """The logit that the network gave each square of `finest`, before levelling and smoothing."""
        patches = self.info.patches
        if self.patch_logits is None:
            return enlarged(self.logit, patches)
        close = enlarged(np.asarray(self.look == Look.CLOSE), patches)
        return np.where(close, self.patch_logits.close, self.patch_logits.wide)

    def place_order(self) -> NDArray[np.complex64]:
        """Return what sorts the squares of `finest` on the slide: their values and, among equals, their logits.

        NumPy sorts complex numbers by their real part first.
        """
        rows, columns = self.finest_grid.shape
        order = np.full(self.finest.shape, np.nan, np.complex64)
        order.real[:rows, :columns] = self.finest[:rows, :columns]
        order.imag = np.nan_to_num(self._raw_patches)
        return order

    @cached_property
    def peak_order(self) -> NDArray[np.complex64]:
        """The highest `place_order` in each scored tile."""
        return np.where(self.scored, highest_in_squares(self.place_order(), self.info.patches), np.complex64("nan"))

    @property
    def peaks(self) -> NDArray[np.float32]:
        """The highest value that the map shows in each scored tile. It is the one number that stands for a tile."""
        return self.peak_order.real

    @property
    def deciding(self) -> NDArray[np.float32]:
        """The logit by which each tile counts in the slide's score: under ``top_peaks`` that of its highest patch.

        The patches are taken as the network gave them, so no later work on a neighbour changes a score.
        """
        point = self.info.operating_point
        if point is None or point.rule != "top_peaks" or self.fine is None:
            return self.logit
        return tile_peaks(log_odds(self.fine) if self.patch_logits is None else self._raw_patches, self.info.patches)

    @cached_property
    def outline(self) -> shapely.MultiPolygon:
        """Where the heatmap says tumour, in level-0 pixels: from the fine map if there is one, else whole tiles."""
        if self.fine is None:
            return tile_polygons(self.positive, self.grid)
        return contour_polygons(self.fine, self.cutoff, self.finest_grid)

    @property
    def positive_mm2(self) -> float:
        if self.fine is None:
            return int(self.positive.sum()) * self.info.tile_mm2
        return area_mm2(self.outline.area, self.info.mpp)

    @cached_property
    def measures(self) -> Measures:
        """The areas and sizes of what is outlined."""
        return Measures(self.outline, self.tissue, (self.info.width, self.info.height), self.info.mpp)

    @property
    def outlined(self) -> str:
        """Say what the outline holds, as in "3 areas, 0.06 mm² in all"; nothing if it is empty."""
        return self.measures.extent

    @property
    def finished(self) -> bool:
        """Whether every tile has had the look that was asked for. ``info.quick`` says which that was."""
        return not self.count(Status.PENDING)

    @property
    def unseen(self) -> NDArray[np.bool_]:
        """The pending tiles of which not even the wide look shows anything."""
        pending = self.status == Status.PENDING
        return np.asarray(pending if self.look is None else pending & (self.look == Look.NONE))

    def count(self, status: Status) -> int:
        return int((self.status == status).sum())

    @cached_property
    def rank(self) -> NDArray[np.float32]:
        """The share of the other scored tiles that each outranks by its peak. It makes every slide hot somewhere."""
        return ranks_of(self.peak_order)

    @cached_property
    def verdict(self) -> Verdict:
        """The verdict at the recorded operating point, or the reason why there is none."""
        info = self.info
        if info.ranked:
            return Verdict("none", reason="its values are ranks within the slide, and every slide has a highest one.")
        point = info.operating_point or UNFITTED
        verdict = judge(
            self.deciding[self.counted],
            info.tile_mm2,
            point,
            slide_logit=info.slide_logit,
            pending=self.count(Status.PENDING),
            unreadable=self.count(Status.UNREADABLE),
            left_out=int((self.scored & ~self.counted).sum()),
        )
        if info.stain_warning:
            return verdict.withheld(info.stain_warning)
        if info.origin == "taught":
            return verdict.withheld("the heatmap was corrected by hand.")
        if verdict.label == "malignant":
            return verdict if self.lit.any() else replace(verdict, reason=_NO_OUTLINE)
        if verdict.reason:
            return verdict
        if verdict.label == "none":
            return verdict.withheld(f"the model outlined {self.outlined or 'nothing'}. {point.no_verdict}")
        if not info.covers_tissue:
            return verdict.withheld(_NOT_COVERED)
        if self.outlined:
            return replace(verdict, reason=f"by its score the slide is benign, but the model outlined {self.outlined}.")
        return verdict

    def with_info(self, **changes: Any) -> "Heatmap":
        return replace(self, info=self.info.model_copy(update=changes))

    def with_unreadable(self, tiles: NDArray[np.bool_]) -> "Heatmap":
        """Return the heatmap with these tiles marked as tissue of which nothing is known."""
        if not tiles.any():
            return self
        nothing = np.float32("nan")
        return replace(
            self,
            probability=np.where(tiles, nothing, self.probability),
            logit=np.where(tiles, nothing, self.logit),
            status=np.where(tiles, np.uint8(Status.UNREADABLE), self.status),
            fine=None if self.fine is None else np.where(enlarged(tiles, self.info.patches), nothing, self.fine),
            classes=None if self.classes is None else self.classes.without(tiles),
        )

    @cached_property
    def content_hash(self) -> str:
        """A hash of what a rater sees: the values, the tiles that they lie on, and the cutoff."""
        seen = repr((self.info.fingerprint, self.info.cell_px, self.cutoff)).encode()
        hashed = hashlib.sha256(seen)
        for array in (self.probability, self.logit, self.status, self.fine):
            if array is not None:
                hashed.update(np.nan_to_num(array, nan=-1).astype("<f4").tobytes())
        return hashed.hexdigest()[:32]

    def describe(self, x: float, y: float) -> str:
        """Say what is known of the tile at a slide position."""
        tile = int(y // self.info.cell_px), int(x // self.info.cell_px)
        if not all(0 <= at < count for at, count in zip(tile, self.status.shape, strict=True)):
            return ""
        rows, columns = self.finest.shape
        value = self.finest[min(int(y // self.finest_px), rows - 1), min(int(x // self.finest_px), columns - 1)]
        if np.isnan(value):
            return Status(self.status[tile]).name.lower()
        digits = 6 if value > _NEARLY_SURE else 3
        return f"{value:.{digits}f} {Flag.words(self.quality[tile])}".strip()

    def _repr_png_(self) -> bytes:
        # Drawing builds on this module, so it cannot be imported at the top.
        drawing = importlib.import_module("napari_softmoe.heatmaps.picture")
        return bytes(drawing.as_png(self))

    def check_slide(self, fingerprint: str, slide: object) -> None:
        """Refuse to be shown on, or compared with, a slide other than the one that was scored."""
        if fingerprint != self.info.fingerprint:
            cause = f"is not the slide that the heatmap of '{self.info.slide}' was made from"
            raise HeatmapError(slide, cause, "Use that slide, or score this one again.")
