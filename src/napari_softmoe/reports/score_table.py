"""Any table of labels and scores, as outcomes: one list for each model, of one split, with each slide once."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_softmoe.core.errors import StudyError, UsageError
from napari_softmoe.core.ids import patient_key
from napari_softmoe.core.tables import NoHeaderError, Table, TableOptions, read_table
from napari_softmoe.reports.statistics.classification import SlideOutcome
from napari_softmoe.study.cohort import exclusion, read_patient
from napari_softmoe.study.labels import BINARY_NUMBERS, label_key, label_meanings

_OPTIONAL = ("patient", "organ", "slide", "model", "split", "excluded", "verdict", "probability", "score_logit")
_TEST_SPLITS = ("test", "testing", "holdout", "hold-out", "held out", "held-out")
_SAID_OF_A_SLIDE = ("label", "score", "patient", "organ", "verdict", "probability")
Line = tuple[int, dict[str, str]]


@dataclass(frozen=True)
class Selection:
    """Which rows and columns to evaluate. With several ``score_columns``, each is a model."""

    labels: Mapping[str, str] = field(default_factory=dict)
    score_columns: Sequence[str] = ()
    models: Sequence[str] = ()
    splits: Sequence[str] = ()
    by: str | None = None


@dataclass
class ModelRows:
    """One model's slides, still without verdicts, and what was left out."""

    outcomes: list[SlideOutcome] = field(default_factory=list)
    no_verdict: set[str] = field(default_factory=set)
    groups: dict[str, str] = field(default_factory=dict)
    logits: dict[str, float] = field(default_factory=dict)
    """Of our own tables. They rank the slides whose scores have rounded to 1."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many rows, by the reason."""
    remarks: Sequence[str] = ()

    def at(self, threshold: float) -> list[SlideOutcome]:
        """Give the verdicts. A slide that the table says has none keeps none."""
        has_logits = all(outcome.slide in self.logits for outcome in self.outcomes if outcome.score is not None)
        judged = []
        for outcome in self.outcomes:
            if outcome.score is not None:
                called = None if outcome.slide in self.no_verdict else outcome.score >= threshold
                score = self.logits[outcome.slide] if has_logits else outcome.score
                outcome = replace(outcome, score=score, called_malignant=called)
            judged.append(outcome)
        return judged

    def keep(self, rows: list[Line], kept: list[Line], reason: str) -> list[Line]:
        if len(kept) < len(rows):
            self.left_out[reason] = len(rows) - len(kept)
        return kept


def _key(text: str) -> str:
    """Return the name of a split or a model as it is compared."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(". ")


def _present(rows: Sequence[Line], role: str) -> list[str]:
    """List a column's values in their first spelling, whatever their letter case."""
    spellings: dict[str, str] = {}
    for _, row in rows:
        spellings.setdefault(_key(row.get(role, "")), row.get(role, ""))
    return list(spellings.values())


def _chosen(table: Table, rows: Sequence[Line], role: str, wanted: Sequence[str]) -> set[str]:
    present = _present(rows, role)
    for name in wanted:
        if _key(name) not in map(_key, present):
            remedy = f"Choose from {', '.join(present)}." if any(present) else f"It has no {role} column."
            raise UsageError(table.path, f"has no rows of the {role} '{name}'", remedy)
    return {_key(name) for name in wanted}


def _splits(table: Table, rows: Sequence[Line], wanted: Sequence[str]) -> set[str]:
    """Choose the splits to evaluate. Of several, only the test split measures a model."""
    present = {_key(split) for split in _present(rows, "split")}
    if "all" in wanted or (not wanted and len(present) <= 1):
        return present
    if wanted:
        return _chosen(table, rows, "split", wanted)
    if not present & set(_TEST_SPLITS):
        cause = f"has rows of several splits ({', '.join(sorted(present)[:8])}), and none is called test"
        raise StudyError(table.path, cause, "Choose with --split, or pool them with --split all.")
    return present & set(_TEST_SPLITS)


def _once_each(table: Table, rows: list[Line]) -> list[Line]:
    """Drop a slide's repeated rows. Refuse those that disagree, since either may be the right one."""
    if not _names_slides(table):
        return rows
    first: dict[str, Line] = {}
    for line, row in rows:
        first_line, earlier = first.setdefault(_slide_key(table, line, row), (line, row))
        if any(row.get(role, "").casefold() != earlier.get(role, "").casefold() for role in _SAID_OF_A_SLIDE):
            raise StudyError(
                f"{table.path}, lines {first_line} and {line}",
                f"say different things of slide {row['slide']}",
                "Keep one of them. If they are two models or two slides, say which column tells them apart with "
                "--model-column or --slide-column.",
            )
    return list(first.values())


def _names_slides(table: Table) -> bool:
    return "slide" in table.columns and table.columns["slide"] != table.columns.get("patient")


def _slide_key(table: Table, line: int, row: dict[str, str]) -> str:
    if not _names_slides(table) or not row["slide"]:
        return f"line {line}"
    # Some labs number each patient's slides from 1.
    return f"{patient_key(row.get('patient', ''))}/{row['slide'].casefold()}"


def _numbers(table: Table, rows: Sequence[Line], role: str) -> list[float | None]:
    return [table.optional_number(line, role, row[role]) for line, row in rows]


def _probabilities(table: Table, rows: Sequence[Line]) -> list[float | None]:
    """Return the probability column, or else the scores, if they can be probabilities."""
    numbers = _numbers(table, rows, "probability" if "probability" in table.columns else "score")
    return numbers if all(number is None or 0 <= number <= 1 for number in numbers) else [None] * len(rows)


def _model_rows(table: Table, rows: list[Line], selection: Selection) -> ModelRows:
    found = ModelRows(remarks=table.remarks)
    rows = found.keep(rows, [(n, row) for n, row in rows if not exclusion(row.get("excluded", ""))], "excluded")
    # In a table of predictions, 0 and 1 are benign and malignant: the paper's meaning would leave nothing to evaluate.
    binary = {label_key(row["label"]) for _, row in rows} <= {*BINARY_NUMBERS, ""}
    meanings = label_meanings(replace(table, rows=rows), {**(BINARY_NUMBERS if binary else {}), **selection.labels})
    labelled = [(n, row) for n, row in rows if meanings.get(label_key(row["label"])) in ("benign", "malignant")]
    rows = found.keep(rows, labelled, "borderline, excluded or without a label")
    splits = _splits(table, rows, selection.splits)
    in_split = [(line, row) for line, row in rows if _key(row.get("split", "")) in splits]
    rows = found.keep(rows, in_split, f"not in the split {' or '.join(sorted(splits))}")
    rows = found.keep(rows, _once_each(table, rows), "repeats of an earlier row")
    numbers = zip(_numbers(table, rows, "score"), _probabilities(table, rows), strict=True)
    for (line, row), (score, probability) in zip(rows, numbers, strict=True):
        slide = _slide_key(table, line, row)
        malignant = meanings[label_key(row["label"])] == "malignant"
        patient = patient_key(read_patient(table, line, row.get("patient", "")))
        found.outcomes.append(SlideOutcome(slide, malignant, score, None, probability, patient, row.get("organ", "")))
        found.groups[slide] = row.get("by", "")
        if (logit := table.optional_number(line, "score_logit", row.get("score_logit", ""))) is not None:
            found.logits[slide] = logit
        if row.get("verdict", "").casefold() == "none":
            found.no_verdict.add(slide)
    if all(outcome.score is None for outcome in found.outcomes):
        raise StudyError(
            table.path, "has no benign or malignant slide with a score", "Check the label and score columns."
        )
    return found


def _read(path: Path, options: TableOptions, score_column: str, by: str | None) -> Table:
    optional = list(_OPTIONAL)
    if score_column:
        options = replace(options, columns={**options.columns, "score": score_column})
        # Beside a score that the user chose, these may be another model's.
        if score_column.casefold() != "score":
            optional = [role for role in optional if role not in ("probability", "verdict", "score_logit")]
    table = read_table(path, ("label", "score"), optional, options)
    if not by:
        return table
    # Read apart, so that the column also keeps any role that it has, such as the organ.
    columns = {role: column for role, column in options.columns.items() if role in ("label", "score")}
    try:
        with_groups = read_table(path, ("label", "score"), ("by",), replace(options, columns=columns | {"by": by}))
    except NoHeaderError:
        raise UsageError(path, f"has no column '{by}'", f"Give --by one of {', '.join(table.headers)}.") from None
    groups = {line: row["by"] for line, row in with_groups.rows}
    return replace(table, rows=[(line, row | {"by": groups.get(line, "")}) for line, row in table.rows])


def _check_labels_agree(path: Path, models: Mapping[str, ModelRows]) -> None:
    labels: dict[str, bool] = {}
    for outcome in (outcome for rows in models.values() for outcome in rows.outcomes):
        if labels.setdefault(outcome.slide, outcome.malignant) != outcome.malignant:
            cause = f"calls slide {outcome.slide.partition('/')[2]} benign for one model and malignant for another"
            raise StudyError(path, cause, "Correct its label.")


def read_models(path: Path, options: TableOptions, selection: Selection) -> dict[str, ModelRows]:
    """Return the benign and malignant slides of each model in a table. Without a model column, its name is empty."""
    models = {}
    for column in selection.score_columns or [""]:
        table = _read(path, options, column, selection.by)
        wanted = _chosen(table, table.rows, "model", selection.models)
        by_model: dict[str, list[Line]] = {}
        for line, row in table.rows:
            by_model.setdefault(_key(row.get("model", "")), []).append((line, row))
        for key, rows in by_model.items():
            if (wanted and key not in wanted) or not any(row["label"] for _, row in rows):
                continue
            parts = [rows[0][1].get("model", ""), column if len(selection.score_columns) > 1 else ""]
            models[" ".join(filter(None, parts))] = _model_rows(table, rows, selection)
    _check_labels_agree(path, models)
    if not models:
        raise StudyError(path, "has no benign or malignant slide with a score", "Check the label and score columns.")
    return models
