"""The groups that a column's values stand for."""

import re
from collections.abc import Mapping

import numpy as np

from napari_softmoe.core.ids import NO_VALUE

_NUMBER = re.compile(r"[<>≤≥=\s]*(-?\d+(?:[.,]\d+)?)\s*(?:\+|years?|yrs?|y|岁|mm|cm|%)?", re.IGNORECASE)
_MOST_CODES = 8
"""Up to so many different numbers may be codes, such as grades or sites."""
_MOST_RANGES = 4
_SLIDES_PER_RANGE = 10


def in_ranges(texts: Mapping[str, str]) -> dict[str, str]:
    """Put a column of measurements, such as ages, into a few ranges of about equal size. Any other stays as it is."""
    found = {
        slide: _NUMBER.fullmatch(text) for slide, text in texts.items() if text.casefold() not in (*NO_VALUE, "unknown")
    }
    numbers = {slide: float(match[1].replace(",", ".")) for slide, match in found.items() if match}
    distinct = len(set(numbers.values()))
    repeats_little = distinct > max(2, len(numbers) / 2)
    if len(numbers) < len(found) or not (distinct > _MOST_CODES or repeats_little):
        return dict(texts)
    values = np.array(list(numbers.values()))
    count = min(_MOST_RANGES, max(2, len(values) // _SLIDES_PER_RANGE))
    ranges = np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
    ends = {one: dict.fromkeys([values[ranges == one].min(), values[ranges == one].max()]) for one in set(ranges)}
    names = {one: " to ".join(f"{end:g}" for end in own) for one, own in ends.items()}
    return dict.fromkeys(texts, "") | {slide: names[one] for slide, one in zip(numbers, ranges, strict=True)}
