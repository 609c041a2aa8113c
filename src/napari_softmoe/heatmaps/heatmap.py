"""A model's probability for each instance of one slide, and for the patches inside them."""

import hashlib
import importlib
from dataclasses import dataclass, replace
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from napari_softmoe.errors import HeatmapError
from napari_softmoe.geometry import Grid, area_mm2, highest_in_squares
from napari_softmoe.heatmaps.fine_map import cell_peaks
from napari_softmoe.heatmaps.outline import cell_polygons, contour_polygons
from napari_softmoe.storage import RESEARCH_USE, Record
from napari_softmoe.verdict import OperatingPoint, Verdict, judge

DEFAULT_CUTOFF = 0.5
_NEARLY_SURE = 0.99
"""Above this, three digits no longer tell a value from a cutoff such as the paper's 0.9985."""
Origin = Literal["model", "taught", "imported"]
_NO_OUTLINE = "nothing is outlined, because the slide's score passes its threshold while no place reaches the cutoff."


class Status(IntEnum):
    """What is known of a cell."""

    PENDING = 0
    GLASS = 1
    SCORED = 2
    UNREADABLE = 3


class Look(IntEnum):
    """Where a cell's part of the fine map comes from."""

    NONE = 0
    WIDE = 1
    CLOSE = 2
    SKIPPED = 3
    """The wide look found the cell clearly benign, so it got no close one."""


class Flag(IntFlag):
    """Artefacts that were seen in a cell."""

    BLUR = 1
    FOLD = 2
    BUBBLE = 4
    MARKER = 8
    STAIN = 16

    @classmethod
    def words(cls, bits: int) -> str:
        """Name the flags that are set."""
        return ", ".join(str(flag.name).lower() for flag in cls(int(bits)))


class HeatmapInfo(Record):
    """What a heatmap records of its slide, its model and its run."""

    model_config = ConfigDict(protected_namespaces=())

    format_version: int = 2
    notice: str = RESEARCH_USE
    slide: str
    width: PositiveInt
    height: PositiveInt
    mpp: PositiveFloat
    fingerprint: str
    content_key: str = ""
    """A hash of every byte of the slide when it was scored. Heatmaps of version 1 have none."""
    bounds_xy: tuple[int, int] = (0, 0)
    cell_px: float = Field(ge=1)
    model: str
    model_key: str = ""
    operating_point: OperatingPoint | None = None
    exclude_flagged: bool = False
    """Whether cells with a quality flag are left out of the verdict."""
    runtime: str = ""
    scoring_key: str = ""
    seconds: float = 0.0
    fine_px: PositiveFloat | None = None
    """The side of a pixel of the fine map, in level-0 pixels. A whole number of them makes a cell."""
    quick: bool = False
    """Whether scoring stops after the wide look."""
    origin: Origin = "model"
    ranked: bool = False
    """Whether the values are ranks within the slide, as imported attention is, and not probabilities."""
    slide_score: float | None = None
    """The score that attention MIL gave the slide as a whole."""
    stain_warning: str = ""
    """Why the slide does not look like H&E. With one, there is no verdict."""

    @property
    def title(self) -> str:
        """The model's name, with whatever sets this heatmap apart from the model's full answer."""
        remarks = ["quick look"] if self.quick else []
        if self.origin != "model":
            remarks.append(self.origin)
        if self.ranked:
            remarks.append("ranks")
        return f"{self.model} ({', '.join(remarks)})" if remarks else self.model

    @property
    def patches(self) -> int:
        """How many pixels of the fine map lie along a cell's side."""
        return round(self.cell_px / self.fine_px) if self.fine_px else 1

    @property
    def fine_shape(self) -> tuple[int, int]:
        rows, columns = self.grid.shape
        return rows * self.patches, columns * self.patches

    @property
    def grid(self) -> Grid:
        return Grid(self.width, self.height, self.cell_px)

    @property
    def cell_mm2(self) -> float:
        return area_mm2(self.cell_px**2, self.mpp)


@dataclass(frozen=True, eq=False)
class PatchLogits:
    """What the network said of each patch in either look, NaN where it has not looked. Later runs start from it."""

    wide: NDArray[np.float16]
    close: NDArray[np.float16]


@dataclass(frozen=True, eq=False)
class Heatmap:
    """One value per instance, as arrays of rows x columns.

    Attributes
    ----------
    info
        The slide, the model, the operating point and the size of a cell.
    probability, logit
        Float32, NaN where there is none. The logit still ranks cells whose probability has rounded to 1.
    status
        0 pending, 1 glass, 2 scored, 3 unreadable.
    quality
        Artefact flags, as bits.
    fine
        The fine map: a float32 probability for each square of ``info.fine_px`` level-0 pixels, NaN where there is
        none. It is None if the model scores whole instances only.
    look
        For each cell of a model with two looks: 0 none, 1 wide, 2 close, 3 skipped as clearly benign. While a cell
        waits for its close look it is pending, and the fine map shows the wide one.
    """

    info: HeatmapInfo
    probability: NDArray[np.float32]
    logit: NDArray[np.float32]
    status: NDArray[np.uint8]
    quality: NDArray[np.uint8]
    fine: NDArray[np.float32] | None = None
    look: NDArray[np.uint8] | None = None
    patch_logits: PatchLogits | None = None

    @property
    def grid(self) -> Grid:
        return self.info.grid

    @property
    def scored(self) -> NDArray[np.bool_]:
        return np.asarray(self.status == Status.SCORED)

    @property
    def counted(self) -> NDArray[np.bool_]:
        """The cells that the verdict rests on."""
        return self.scored & (self.quality == 0) if self.info.exclude_flagged else self.scored

    @property
    def cutoff(self) -> float:
        return self.info.operating_point.cutoff if self.info.operating_point else DEFAULT_CUTOFF

    @property
    def positive(self) -> NDArray[np.bool_]:
        """The cells at or above the model's cutoff."""
        return self.scored & (self.probability >= np.float64(self.cutoff))

    @property
    def finest(self) -> NDArray[np.float32]:
        """The fine map or, without one, the cells' probabilities."""
        return self.probability if self.fine is None else self.fine

    @property
    def finest_px(self) -> float:
        """The side of one element of `finest`, in level-0 pixels."""
        return self.info.cell_px if self.fine is None else self.info.cell_px / self.info.patches

    @cached_property
    def peaks(self) -> NDArray[np.float32]:
        """The probability of each scored cell's highest patch. Without a fine map, that is the cell's own.

        The patches are taken as the network gave them, so no later work on a neighbour changes a peak.
        """
        patches = self.info.patches
        if self.patch_logits is None:
            peaks = highest_in_squares(self.finest, patches)
        else:
            wide = cell_peaks(self.patch_logits.wide, patches)
            close = cell_peaks(self.patch_logits.close, patches)
            peaks = np.where(self.look == Look.CLOSE, close, wide)
        return np.where(self.scored, peaks, np.float32("nan"))

    @property
    def deciding(self) -> NDArray[np.float32]:
        """The value by which each cell counts in the slide's score: its peak under ``top_peaks``, else its own."""
        point = self.info.operating_point
        return self.peaks if point and point.rule == "top_peaks" else self.probability

    @cached_property
    def outline(self) -> shapely.MultiPolygon:
        """Where the heatmap says tumour, in level-0 pixels: from the fine map if there is one, else whole cells."""
        if self.fine is None:
            return cell_polygons(self.positive, self.grid)
        return contour_polygons(self.fine, self.cutoff, Grid(self.info.width, self.info.height, self.finest_px))

    @property
    def positive_mm2(self) -> float:
        if self.fine is None:
            return int(self.positive.sum()) * self.info.cell_mm2
        return area_mm2(self.outline.area, self.info.mpp)

    @property
    def finished(self) -> bool:
        """Whether every cell has had the look that was asked for. ``info.quick`` says which that was."""
        return not self.count(Status.PENDING)

    @property
    def unseen(self) -> NDArray[np.bool_]:
        """The pending cells of which not even the wide look shows anything."""
        pending = self.status == Status.PENDING
        return np.asarray(pending if self.look is None else pending & (self.look == Look.NONE))

    def count(self, status: Status) -> int:
        return int((self.status == status).sum())

    @cached_property
    def rank(self) -> NDArray[np.float32]:
        """The share of the other scored cells that each cell outranks. It makes every slide hot somewhere."""
        logits = self.logit[self.scored]
        rank = np.full_like(self.probability, np.nan)
        rank[self.scored] = np.searchsorted(np.sort(logits), logits) / max(1, logits.size - 1)
        return rank

    @cached_property
    def verdict(self) -> Verdict:
        """The verdict at the recorded operating point, or the reason why there is none."""
        if self.info.ranked:
            return Verdict("none", reason="its values are ranks within the slide, and every slide has a highest one.")
        verdict = judge(
            self.deciding[self.counted],
            self.info.cell_mm2,
            self.info.operating_point,
            slide_score=self.info.slide_score,
            pending=self.count(Status.PENDING),
            unreadable=self.count(Status.UNREADABLE),
            left_out=int((self.scored & ~self.counted).sum()),
        )
        if self.info.stain_warning:
            return replace(verdict, label="none", reason=self.info.stain_warning)
        if self.info.origin == "taught":
            return replace(verdict, label="none", reason="the heatmap was corrected by hand.")
        if verdict.label == "malignant" and not (self.finest >= np.float64(self.cutoff)).any():
            return verdict.qualified(_NO_OUTLINE)
        return verdict

    @cached_property
    def content_hash(self) -> str:
        """A hash of what a rater sees: the values, the cells that they lie on, and the cutoff."""
        seen = repr((self.info.fingerprint, self.info.cell_px, self.cutoff)).encode()
        hashed = hashlib.sha256(seen)
        for array in (self.probability, self.logit, self.status, self.fine):
            if array is not None:
                hashed.update(np.nan_to_num(array, nan=-1).astype("<f4").tobytes())
        return hashed.hexdigest()[:32]

    def describe(self, x: float, y: float) -> str:
        """Say what is known of the cell at a slide position."""
        cell = int(y // self.info.cell_px), int(x // self.info.cell_px)
        if not all(0 <= at < count for at, count in zip(cell, self.status.shape, strict=True)):
            return ""
        rows, columns = self.finest.shape
        value = self.finest[min(int(y // self.finest_px), rows - 1), min(int(x // self.finest_px), columns - 1)]
        if np.isnan(value):
            return Status(self.status[cell]).name.lower()
        digits = 6 if value > _NEARLY_SURE else 3
        return f"{value:.{digits}f} {Flag.words(self.quality[cell])}".strip()

    def _repr_png_(self) -> bytes:
        # Drawing builds on this module, so it cannot be imported at the top.
        drawing = importlib.import_module("napari_softmoe.heatmaps.picture")
        return bytes(drawing.as_png(self))

    def check_slide(self, fingerprint: str, slide: object) -> None:
        """Refuse to be shown on, or compared with, a slide other than the one that was scored."""
        if fingerprint != self.info.fingerprint:
            cause = f"is not the slide that the heatmap of '{self.info.slide}' was made from"
            raise HeatmapError(slide, cause, "Use that slide, or score this one again.")
