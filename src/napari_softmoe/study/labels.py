"""What the words and numbers in a label column mean."""

import re
from collections.abc import Collection, Mapping
from typing import Literal

from napari_softmoe.core.errors import Need, StudyError, UsageError
from napari_softmoe.core.ids import plain_id
from napari_softmoe.core.tables import Table, plain_header

Label = Literal["benign", "borderline", "malignant"]
EXCLUDE = "exclude"
MEANINGS = ("benign", "borderline", "malignant", EXCLUDE)
_WORDS = {
    **dict.fromkeys(("benign", "normal", "healthy", "normal tissue", "benign tissue", "良性"), "benign"),
    **dict.fromkeys(("borderline", "交界性"), "borderline"),
    **dict.fromkeys(("malignant", "tumor", "tumour", "恶性"), "malignant"),
}
_CANCER = re.compile(
    r"(invasive|(squamous[\W_]*cell))?[\W_]*(cancer|(adeno)?carcinoma)|invasive[\W_]*tumou?r|metastas[ie]s"
)
"""The words for tumour in a drawing, less those that a benign growth has too, such as "lesion"."""
_NOT_MALIGNANT = re.compile(
    r"(non|not|no|非)[\W_]*(malignant|tumou?r|cancer|carcinoma|neoplastic|恶性)|(tumou?r|cancer)[\W_]*free"
)
_SCALE = re.compile("grade|grading|isup|gleason|stage|score|subtype|分级|分期")
_ZERO_IS_DISEASE = re.compile("stage|subtype|分期")
PAPER_NUMBERS = {"0": "benign", "1": "borderline", "2": "malignant"}
BINARY_NUMBERS = {"0": "benign", "1": "malignant"}


def label_key(text: str) -> str:
    """Return a label without its letter case, full-width forms, or the decimals that a spreadsheet gave it."""
    return re.sub(r"^(\d)(\.0+)?e\+00$", r"\1", plain_id(text).casefold())


def _meaning_of_word(value: str) -> str | None:
    """What is not malignant is benign. What is not benign may be borderline, so that is the user's to say."""
    if _CANCER.fullmatch(value):
        return "malignant"
    return "benign" if _NOT_MALIGNANT.fullmatch(value) else _WORDS.get(value)


def _usual_numbers(table: Table, values: Collection[str], told: Mapping[str, str]) -> Mapping[str, str]:
    """Numbers are the paper's labels only if nothing speaks for another scale, such as grades or a boolean."""
    numbers = {value for value in values if re.match(r"[-+]?\d", value)}
    header = plain_header(table.headers[table.columns["label"]]) if "label" in table.columns else ""
    agreed = all(told.get(number, EXCLUDE) in (PAPER_NUMBERS[number], EXCLUDE) for number in "02")
    if {"0", "2"} <= numbers <= set(PAPER_NUMBERS) and agreed and not _SCALE.search(header):
        return PAPER_NUMBERS
    return {} if _ZERO_IS_DISEASE.search(header) or told.get("1") == "benign" else {"0": "benign"}


def guess_meanings(table: Table, given: Mapping[str, str]) -> dict[str, str | None]:
    """Return the meaning of each value in the label column, or None where only the user can say."""
    told = {}
    for text, meaning in given.items():
        told[label_key(text)] = _WORDS.get(label_key(meaning), label_key(meaning))
        if told[label_key(text)] not in MEANINGS:
            raise UsageError(f"label mapping {text}={meaning}", "has no known meaning", f"Use {', '.join(MEANINGS)}.")
    values = dict.fromkeys(label_key(row["label"]) for _, row in table.rows if row["label"])
    numbers = _usual_numbers(table, values, told)
    return {value: told.get(value) or numbers.get(value) or _meaning_of_word(value) for value in values}


def label_meanings(table: Table, given: Mapping[str, str]) -> dict[str, str]:
    """Return the meaning of each value in the label column, by `label_key`. None is ever guessed."""
    meanings = guess_meanings(table, given)
    unknown = [value for value, meaning in meanings.items() if meaning is None]
    if "1" in unknown:
        raise StudyError(
            table.path,
            f"the labels {', '.join(sorted(meanings)[:8])} are ambiguous: in the paper 1 is borderline, not malignant",
            f"Say what each means, as in --labels 0=benign,1=malignant. Still open: {', '.join(sorted(unknown)[:8])}.",
            Need.LABELS,
        )
    if unknown:
        line = next(line for line, row in table.rows if label_key(row["label"]) == unknown[0])
        raise StudyError(
            f"{table.path}, line {line}",
            f"these labels are not benign, borderline or malignant: {', '.join(unknown[:8])}",
            f'Say what each means with --labels "{unknown[0]}=MEANING", where MEANING is one of {", ".join(MEANINGS)}.',
            Need.LABELS,
        )
    return {value: meaning for value, meaning in meanings.items() if meaning}
