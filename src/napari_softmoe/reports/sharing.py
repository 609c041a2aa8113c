"""A report for people outside the study: numbers in place of slide ids and names, and no free text."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.grading import ON_REPEATS
from napari_softmoe.study.aliases import aliases_for

_PAIRS_OF_PEOPLE = ("agreement", "annotator_agreement")
_LISTS_OF_PEOPLE = ("grades", "first_grades")
_FREE_TEXT = ("comment", "display", "slide_ids")


@dataclass(frozen=True)
class Aliases:
    """What stands for each slide, by cohort and id, and for each person, by name in small letters."""

    slides: dict[tuple[str, str], str]
    people: dict[str, str]


def _people_columns(table: str, row: dict[str, Any]) -> list[str]:
    columns = ["rater", "annotator"]
    if table in _PAIRS_OF_PEOPLE:
        columns += ["first", "second"]
    if table == "grade_shares" and row["by"] == "rater":
        columns.append("group")
    return [column for column in columns if column in row and row[column] != ON_REPEATS]


def _slide_of(row: dict[str, Any]) -> tuple[str, str]:
    return row.get("cohort", ""), row["slide"]


def _renamed_in(text: str, people: dict[str, str]) -> str:
    """Rename the people in a text of the form "Ann: high; Bo: limited"."""
    names = "|".join(map(re.escape, sorted(people, key=len, reverse=True)))
    return re.sub(rf"(^|; )({names}): ", lambda match: f"{match[1]}{people[match[2]]}: ", text.casefold())


def _row(table: str, row: dict[str, Any], aliases: Aliases) -> dict[str, Any]:
    changed = {column: "" for column in _FREE_TEXT if column in row}
    if "slide" in row:
        changed["slide"] = aliases.slides[_slide_of(row)]
    for column in _people_columns(table, row):
        changed[column] = aliases.people[row[column].casefold()]
    for column in _LISTS_OF_PEOPLE:
        if isinstance(row.get(column), str) and aliases.people:
            changed[column] = _renamed_in(row[column], aliases.people)
    return row | changed


def anonymous(contents: Contents, study: Path) -> Contents:
    """Return the contents without slide ids, people's names, comments and messages that may hold either."""
    rows = [(table, row) for table, own in contents.tables.items() for row in own]
    names = {row[column].casefold() for table, row in rows for column in _people_columns(table, row)}
    people = aliases_for(study, "Rater", {("", name) for name in names})
    slides = aliases_for(study, "Slide", {_slide_of(row) for _, row in rows if "slide" in row})
    aliases = Aliases(slides, {name: people["", name] for name in names})
    tables = {table: [_row(table, row, aliases) for row in own] for table, own in contents.tables.items()}
    gallery = [_row("errors", row, aliases) for row in contents.gallery]
    count = len(contents.problems) + len(contents.remarks)
    withheld = [f"Messages about what was left out are withheld ({count}), since they name slides or people."]
    return replace(contents, tables=tables, gallery=gallery, problems=[], remarks=withheld if count else [])
