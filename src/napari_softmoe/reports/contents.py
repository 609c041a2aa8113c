"""What a report is made of. Each part adds to it, and `page` writes it out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from napari_softmoe.errors import SoftMoEError


@dataclass
class Contents:
    """Tidy tables and SVG figures by name, the gallery of errors, and whatever had to be left out."""

    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    figures: dict[str, str] = field(default_factory=dict)
    gallery: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def add(self, table: str, **row: Any) -> None:
        self.tables.setdefault(table, []).append(row)

    @contextmanager
    def going_on(self) -> Iterator[None]:
        """Note a fault in one input, and go on with the rest."""
        try:
            yield
        except SoftMoEError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))
