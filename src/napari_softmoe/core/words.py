"""Numbers and lists, as they stand in a sentence."""

import numpy as np


def counted(number: int, noun: str) -> str:
    """Write "1 slide" or "2 slides"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def significant(value: float, digits: int = 3) -> str:
    """Write a number to so many significant digits, never with an exponent."""
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def capitalised(sentence: str) -> str:
    """Raise the first letter, and leave the others as they are."""
    return sentence[:1].upper() + sentence[1:]
