"""Ids of slides and patients, and what a spreadsheet does to them."""

import re
import unicodedata
from decimal import Decimal

NO_VALUE = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "/", "na", "n/a", "n.a.", "#n/a", "nan", "none", "null")
"""What people and programs write for an empty cell, in small letters."""
_NO_PATIENT = (*NO_VALUE, "?", "unknown", "missing")
_NUMBER = re.compile(r"\d{1,40}([.,]\d{1,40})?(e[+-]?\d{1,2})?", re.IGNORECASE)
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d\d", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(rf"(\d{{1,4}}|{_MONTH})([-/.](\d{{1,4}}|{_MONTH})){{1,2}}|\d+月\d+日", re.IGNORECASE)


def plain_id(text: str) -> str:
    """Return an id without full-width forms, or the ``.0`` that a program gave a whole number."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", text).strip())


def plain_name(text: str) -> str:
    """Return the name of an organ or a group without what typing adds. Letter case is for the caller to fold."""
    return " ".join(plain_id(text).split()).rstrip(".")


def without_zeros(text: str) -> str:
    """Return an id as a spreadsheet keeps it: a number loses its leading zeros."""
    return re.sub(r"^0+(?=\d+$)", "", plain_id(text))


def patient_key(text: str) -> str:
    """Return what all spellings of one patient share, or nothing for a cell that names no one."""
    key = without_zeros(text).casefold()
    return "" if key in _NO_PATIENT else key


def is_rounded(text: str) -> bool:
    """Tell a long number that a spreadsheet has cut down to the like of ``2.02301E+11``."""
    return bool(_ROUNDED.fullmatch(text))


def is_altered(text: str, original: str) -> bool:
    """Tell whether ``text`` is what a spreadsheet makes of ``original``, having taken it for a number or a date."""
    if text == original:
        return False
    if _NUMBER.fullmatch(text) and _NUMBER.fullmatch(original):
        if re.match(r"0\d", text):
            return False  # no spreadsheet adds zeros: someone typed them
        value = Decimal(text.replace(",", "."))
        exact = Decimal(original.replace(",", "."))
        last_digit = Decimal(10) ** int(value.as_tuple().exponent)
        return abs(value - exact) <= last_digit / 2 if is_rounded(text) else value == exact
    return _is_date_of(text, original)


def _is_date_of(text: str, original: str) -> bool:
    """``3-4`` becomes ``04-Mar`` or ``3/4/2025``: the form changes, which a corrected digit would not do."""
    if not (_DATE.fullmatch(text) and _DATE.fullmatch(original)):
        return False
    return re.sub(r"\d", "", text) != re.sub(r"\d", "", original)
