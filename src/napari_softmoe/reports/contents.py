"""What a report is made of. Each part adds to it, and `page` writes it out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from napari_softmoe.core.errors import SoftMoEError

_OF_A_MODEL = re.compile(r"Model (.+?): (.+)", re.DOTALL)


def _once(messages: list[str]) -> list[str]:
    """Give each message once, and one that holds for several models with all their names."""
    models: dict[str, list[str]] = {}
    for message in dict.fromkeys(messages):
        found = _OF_A_MODEL.fullmatch(message)
        models.setdefault(found[2] if found else message, []).extend([found[1]] if found else [])
    said = []
    for text, names in models.items():
        subject = f"Each of the models {', '.join(names[:-1])} and" if names[1:] else "Model"
        said.append(f"{subject} {names[-1]}: {text}" if names else text)
    return said


@dataclass(frozen=True)
class Plot:
    """A figure as SVG. Its ``kind`` says where on the page it goes."""

    kind: str
    svg: str


@dataclass
class Contents:
    """Tidy tables and figures by name, the gallery of errors, and whatever a reader must be told.

    Attributes
    ----------
    problems
        Faults that left something out, each with what to do.
    remarks
        Like the problems these may name slides and people, but nothing has failed.
    warnings
        Doubts about the figures. They name neither a slide nor a person.
    """

    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    figures: dict[str, Plot] = field(default_factory=dict)
    gallery: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)

    def add(self, table: str, /, **row: Any) -> None:
        self.tables.setdefault(table, []).append(row)

    def add_figure(self, kind: str, svg: str, *subjects: str) -> None:
        """Keep a figure under a name that says what it shows, and is a safe file name."""
        plain = [re.sub(r"[\W_]+", "-", subject.lower())[:24].strip("-") for subject in subjects]
        name = wanted = "_".join([kind, *plain])
        count = 1
        while name in self.figures:
            count += 1
            name = f"{wanted}_{count}"
        self.figures[name] = Plot(kind, svg)

    def merge_repeats(self) -> None:
        self.problems, self.remarks, self.warnings = map(_once, (self.problems, self.remarks, self.warnings))

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Note a fault in one input, and go on with the rest."""
        try:
            yield
        except SoftMoEError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))
