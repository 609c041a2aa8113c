"""Any table of labels and scores, as outcomes."""

from collections.abc import Mapping
from pathlib import Path

from napari_softmoe.errors import StudyError
from napari_softmoe.reports.statistics import Outcome
from napari_softmoe.study.labels import BINARY_NUMBERS, label_key, label_meanings
from napari_softmoe.study.tables import NO_NUMBER, TableOptions, read_table


def read_outcomes(
    path: Path, threshold: float, labels: Mapping[str, str], options: TableOptions | None = None
) -> tuple[list[Outcome], int]:
    """Return the benign and malignant slides of a table, and the number of other rows.

    Here a column of only 0 and 1 is benign and malignant, as in any table of predictions: with the paper's
    meaning there would be nothing to evaluate.
    """
    table = read_table(path, ("label", "score"), ("patient", "organ"), options)
    binary = {label_key(row["label"]) for _, row in table.rows} <= {*BINARY_NUMBERS, ""}
    meanings = label_meanings(table, {**(BINARY_NUMBERS if binary else {}), **labels})
    rows = [(line, row) for line, row in table.rows if meanings.get(label_key(row["label"])) in ("benign", "malignant")]
    scores = [
        None if r["score"].casefold() in NO_NUMBER else table.number(line, "score", r["score"]) for line, r in rows
    ]
    probabilities = all(score is None or 0 <= score <= 1 for score in scores)
    outcomes = [
        Outcome(
            slide=f"line {line}",
            malignant=meanings[label_key(row["label"])] == "malignant",
            score=score,
            called_malignant=None if score is None else score >= threshold,
            probability=score if probabilities else None,
            patient=row.get("patient", ""),
            organ=row.get("organ", ""),
        )
        for (line, row), score in zip(rows, scores, strict=True)
    ]
    if all(score is None for score in scores):
        raise StudyError(path, "has no benign or malignant slide with a score", "Check the label and score columns.")
    return outcomes, len(table.rows) - len(rows)
