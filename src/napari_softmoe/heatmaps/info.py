"""What is stored beside a heatmap's arrays, and how an earlier release's record is read."""

from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from napari_softmoe.core.geometry import Grid, area_mm2
from napari_softmoe.core.storage import RESEARCH_USE, Record
from napari_softmoe.heatmaps.verdict import OperatingPoint, log_odds, point_from_version_2

DEFAULT_CUTOFF = 0.5
Origin = Literal["model", "taught", "imported"]
UNFITTED = OperatingPoint(cutoff=DEFAULT_CUTOFF, threshold=DEFAULT_CUTOFF, max_area_mm2=1, uncalibrated=True)


def _from_version_2(info: dict[str, Any]) -> dict[str, Any]:
    upgraded = info | {"operating_point": point_from_version_2(info.get("operating_point"))}
    score = upgraded.pop("slide_score", None)
    return upgraded | {"slide_logit": float(log_odds(score)) if isinstance(score, int | float) else score}


class HeatmapInfo(Record):
    """What a heatmap records of its slide, its model and its run."""

    model_config = ConfigDict(protected_namespaces=())

    upgrades: ClassVar = {2: _from_version_2}

    format_version: int = 3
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
    """Whether tiles with a quality flag are left out of the verdict."""
    runtime: str = ""
    scoring_key: str = ""
    seconds: float = 0.0
    fine_px: PositiveFloat | None = None
    """The side of a pixel of the fine map, in level-0 pixels. A whole number of them makes a tile."""
    quick: bool = False
    """Whether scoring stops after the wide look."""
    origin: Origin = "model"
    ranked: bool = False
    """Whether the values are ranks within the slide, as imported attention is, and not probabilities."""
    covers_tissue: bool = True
    """False if another tool scored under half of the tissue. The slide is then never called benign."""
    slide_logit: float | None = None
    """What attention MIL said of the slide as a whole."""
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
    def gives_verdicts(self) -> bool:
        return not (self.operating_point or UNFITTED).no_verdict

    @property
    def patches(self) -> int:
        """How many pixels of the fine map lie along a tile's side."""
        return round(self.cell_px / self.fine_px) if self.fine_px else 1

    @property
    def fine_shape(self) -> tuple[int, int]:
        rows, columns = self.grid.shape
        return rows * self.patches, columns * self.patches

    @property
    def grid(self) -> Grid:
        return Grid(self.width, self.height, self.cell_px)

    @property
    def tile_mm2(self) -> float:
        return area_mm2(self.cell_px**2, self.mpp)
