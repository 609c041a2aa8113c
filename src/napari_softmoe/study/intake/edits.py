"""One slide as a table gives it now, as it gave it last time, and as cohort.csv has it: what was typed there stays."""

from dataclasses import dataclass
from typing import Any

from napari_softmoe.core.ids import is_altered
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.intake.listing import BY_ITS_LABEL

_FIELDS = ("patient", "organ", "label", "mpp", "excluded")


@dataclass(frozen=True)
class Conflict:
    """A cell on which the table and cohort.csv disagree, and cohort.csv prevails."""

    column: str
    kept: object
    table: object


@dataclass(frozen=True)
class Merged:
    """``entry`` goes to cohort.csv, and ``recorded`` is what the tables have said of the slide so far."""

    entry: Entry
    recorded: Entry
    conflicts: tuple[Conflict, ...] = ()


def _cells(entry: Entry) -> dict[str, Any]:
    return dict(entry.other) | {name: getattr(entry, name) for name in _FIELDS}


def _with_cells(entry: Entry, cells: dict[str, Any]) -> Entry:
    other = tuple((name, text) for name, text in cells.items() if name not in _FIELDS)
    return entry.model_copy(update={name: cells[name] for name in _FIELDS} | {"other": other})


def _same(one: object, other: object) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return one == other or is_altered(one, other)
    return one == other


def merge(old: Entry, new: Entry, recorded: Entry, *, table_excludes: bool) -> Merged:
    """Take each cell that has changed in the table, unless it was edited in cohort.csv too.

    An empty cell says nothing, except under ``excluded`` in a table that has that column (``table_excludes``).
    """
    cells = _cells(old)
    before = _cells(recorded)
    conflicts = []
    spelling = {name.casefold(): name for name in cells}
    for header, value in _cells(new).items():
        name = spelling.get(header.casefold(), header)
        kept = cells.setdefault(name, "")
        earlier = before.setdefault(name, "")
        lifts = name == "excluded" and (table_excludes or earlier.startswith(BY_ITS_LABEL))
        if not (value or lifts) or _same(value, earlier):
            continue
        before[name] = value
        if not kept or _same(kept, earlier) or _same(kept, value):
            cells[name] = value
        elif name != "excluded" and not _same(value, kept):
            conflicts.append(Conflict(name, kept, value))
    return Merged(_with_cells(new, cells), _with_cells(new, before), tuple(conflicts))


def differences(old: Entry, new: Entry) -> list[str]:
    """Say, cell by cell, how an entry changes."""
    before = _cells(old) | {"split": old.split, "file": old.file}
    after = _cells(new) | {"split": new.split, "file": new.file}
    return [
        f"{name} changed from {before.get(name) or 'nothing'} to {value or 'nothing'}"
        for name, value in after.items()
        if (value or "") != (before.get(name) or "")
    ]
