"""What the words and numbers in a label column mean."""

import re
from collections.abc import Mapping
from typing import Literal

from napari_softmoe.core.errors import StudyError, UsageError
from napari_softmoe.core.ids import plain_id
from napari_softmoe.core.tables import Table

Label = Literal["benign", "borderline", "malignant"]
EXCLUDE = "exclude"
MEANINGS = ("benign", "borderline", "malignant", EXCLUDE)
_WORDS = {
    **dict.fromkeys(("benign", "normal", "良性"), "benign"),
    **dict.fromkeys(("borderline", "交界性"), "borderline"),
    **dict.fromkeys(("malignant", "tumor", "tumour", "恶性"), "malignant"),
}
_NOT_MALIGNANT = re.compile(r"(non|not|no|非)[\W_]*(malignant|tumou?r|恶性)")
PAPER_NUMBERS = {"0": "benign", "1": "borderline", "2": "malignant"}
BINARY_NUMBERS = {"0": "benign", "1": "malignant"}


def label_key(text: str) -> str:
    """Return a label without its letter case, full-width forms, or the decimals that a spreadsheet gave it."""
    return plain_id(text).casefold()


def _meaning_of_word(value: str) -> str | None:
    """What is not malignant is benign. What is not benign may be borderline, so that is the user's to say."""
    return "benign" if _NOT_MALIGNANT.fullmatch(value) else _WORDS.get(value)


def guess_meanings(table: Table, given: Mapping[str, str]) -> dict[str, str | None]:
    """Return the meaning of each value in the label column, or None where only the user can say."""
    told = {}
    for text, meaning in given.items():
        told[label_key(text)] = _WORDS.get(label_key(meaning), label_key(meaning))
        if told[label_key(text)] not in MEANINGS:
            raise UsageError(f"label mapping {text}={meaning}", "has no known meaning", f"Use {', '.join(MEANINGS)}.")
    values = dict.fromkeys(label_key(row["label"]) for _, row in table.rows if row["label"])
    # Only with both 0 and 2 beside it is 1 surely the paper's "borderline".
    is_ambiguous = "1" in values and not {"0", "2"} <= set(values)
    numbers = {"0": "benign"} if is_ambiguous else PAPER_NUMBERS
    return {value: told.get(value) or numbers.get(value) or _meaning_of_word(value) for value in values}


def label_meanings(table: Table, given: Mapping[str, str]) -> dict[str, str]:
    """Return the meaning of each value in the label column, by `label_key`. None is ever guessed."""
    meanings = guess_meanings(table, given)
    unknown = [value for value, meaning in meanings.items() if meaning is None]
    if "1" in unknown:
        raise StudyError(
            table.path,
            f"the labels {', '.join(sorted(meanings)[:8])} are ambiguous: in the paper 1 is borderline, not malignant",
            "Give a mapping, such as --labels 0=benign,1=malignant.",
        )
    if unknown:
        line = next(line for line, row in table.rows if label_key(row["label"]) == unknown[0])
        raise StudyError(
            f"{table.path}, line {line}",
            f"these labels are not benign, borderline or malignant: {', '.join(unknown[:8])}",
            f'Say what each means with --labels "{unknown[0]}=MEANING", where MEANING is one of {", ".join(MEANINGS)}.',
        )
    return {value: meaning for value, meaning in meanings.items() if meaning}
