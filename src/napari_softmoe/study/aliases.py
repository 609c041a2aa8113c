"""Numbers that stand for slides and people in whatever leaves the study. A number that was given once never changes."""

import random
import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal, TypeVar

from napari_softmoe.core.storage import locked, write_csv
from napari_softmoe.core.tables import read_table

KEY_FILE = "reports-anonymous-key.csv"
_COLUMNS = ("alias", "cohort", "name")
_WAIT_S = 60
T = TypeVar("T")
Name = tuple[str, str]
"""An external cohort, or nothing for the study itself, and a slide's id or a person's name."""


def random_aliases(names: Collection[T], prefix: str, first: int = 1) -> dict[T, str]:
    """Number the names at random, so that their order says nothing of the names."""
    digits = len(str(first + len(names) - 1))
    shuffled = random.SystemRandom().sample(list(names), len(names))
    return {name: f"{prefix}{number:0{digits}}" for number, name in enumerate(shuffled, first)}


def _read_key(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        return []
    return [row for _, row in read_table(path, ("alias", "name"), ("cohort",)).rows]


def aliases_for(study: Path, word: Literal["Slide", "Rater"], names: Collection[Name]) -> dict[Name, str]:
    """Return each name's alias. New ones are added to the study's key, which is on disk when this returns."""
    path = study / KEY_FILE
    with locked(path, wait_s=_WAIT_S):
        rows = _read_key(path)
        own = [row for row in rows if re.fullmatch(rf"{word} \d+", row["alias"])]
        given = {(row.get("cohort", ""), row["name"]): row["alias"] for row in own}
        last = max((int(row["alias"].split()[1]) for row in own), default=0)
        new = random_aliases(set(names) - set(given), f"{word} ", last + 1)
        if new:
            rows += [{"alias": alias, "cohort": cohort, "name": name} for (cohort, name), alias in new.items()]
            write_csv(path, _COLUMNS, rows)
    return given | new
