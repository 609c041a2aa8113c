"""A model's probability for each instance of one slide."""

import hashlib
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from napari_softmoe.errors import HeatmapError
from napari_softmoe.geometry import Grid, area_mm2
from napari_softmoe.storage import FORMAT_VERSION, RESEARCH_USE, Record
from napari_softmoe.verdict import OperatingPoint, Verdict, judge

DEFAULT_CUTOFF = 0.5


class Status(IntEnum):
    """What is known of a cell."""

    PENDING = 0
    GLASS = 1
    SCORED = 2
    UNREADABLE = 3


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

    format_version: int = FORMAT_VERSION
    notice: str = RESEARCH_USE
    slide: str
    width: PositiveInt
    height: PositiveInt
    mpp: PositiveFloat
    fingerprint: str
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

    @property
    def grid(self) -> Grid:
        return Grid(self.width, self.height, self.cell_px)

    @property
    def cell_mm2(self) -> float:
        return area_mm2(self.cell_px**2, self.mpp)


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
    """

    info: HeatmapInfo
    probability: NDArray[np.float32]
    logit: NDArray[np.float32]
    status: NDArray[np.uint8]
    quality: NDArray[np.uint8]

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
    def positive_mm2(self) -> float:
        return int(self.positive.sum()) * self.info.cell_mm2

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
        return judge(
            self.probability[self.counted],
            self.info.cell_mm2,
            self.info.operating_point,
            pending=self.count(Status.PENDING),
            unreadable=self.count(Status.UNREADABLE),
            left_out=int((self.scored & ~self.counted).sum()),
        )

    @cached_property
    def content_hash(self) -> str:
        """A hash of what a rater sees: the values, the cells that they lie on, and the cutoff."""
        seen = repr((self.info.fingerprint, self.info.cell_px, self.cutoff)).encode()
        values = (np.nan_to_num(a, nan=-1).astype("<f4").tobytes() for a in (self.probability, self.logit, self.status))
        return hashlib.sha256(b"".join([seen, *values])).hexdigest()[:32]

    def describe(self, x: float, y: float) -> str:
        """Say what is known of the cell at a slide position."""
        cell = int(y // self.info.cell_px), int(x // self.info.cell_px)
        if not all(0 <= at < count for at, count in zip(cell, self.status.shape, strict=True)):
            return ""
        if self.status[cell] != Status.SCORED:
            return Status(self.status[cell]).name.lower()
        return f"{self.probability[cell]:.6f} {Flag.words(self.quality[cell])}".strip()

    def check_slide(self, fingerprint: str, slide: object) -> None:
        """Refuse to be shown on, or compared with, a slide other than the one that was scored."""
        if fingerprint != self.info.fingerprint:
            cause = f"is not the slide that the heatmap of '{self.info.slide}' was made from"
            raise HeatmapError(slide, cause, "Use that slide, or score this one again.")
