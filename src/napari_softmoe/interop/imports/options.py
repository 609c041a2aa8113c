"""What a user can say about another tool's file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from napari_softmoe.core.errors import UsageError

Values = Literal["probability", "percent", "logit", "rank"]


@dataclass(frozen=True)
class ImportOptions:
    """What another tool's file leaves unsaid. The ``import`` command's help explains each."""

    cutoff: float | None = None
    values: Values | None = None
    score: str | None = None
    tumour_classes: Sequence[str] = ()
    only: str | None = None
    x_column: str | None = None
    y_column: str | None = None
    tile_px: float | None = None
    scale: float = 1.0
    centres: bool = False
    from_bounds: bool = False
    encoding: str = "utf-8-sig"
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.cutoff is not None and not 0 <= self.cutoff <= 1:
            raise UsageError(f"--cutoff {self.cutoff:g}", "is not between 0 and 1", "Give a probability, or a rank.")
        for name, size in (("--tile-px", self.tile_px), ("--scale", self.scale)):
            if size is not None and not 0 < size < math.inf:
                raise UsageError(f"{name} {size:g}", "is not a size", "Give a number above 0.")
        if (self.x_column is None) != (self.y_column is None):
            raise UsageError("--x-column and --y-column", "go together", "Give both, or neither.")
        if self.only is not None and "=" not in self.only:
            raise UsageError(f"--only {self.only}", "is not of the form COLUMN=TEXT", "Write it like Image=case.svs.")
        given = self.tumour_classes.split(",") if isinstance(self.tumour_classes, str) else self.tumour_classes
        object.__setattr__(self, "tumour_classes", tuple(filter(None, (str(name).strip() for name in given))))

    def unit_px(self, stated: float) -> float:
        """Return the level-0 pixels in a unit of x and y. The user's word counts before the file's."""
        return stated if self.scale == 1 else self.scale
