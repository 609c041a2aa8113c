"""The units of length that OME-TIFF, OME-Zarr and ImageJ may state a pixel's size in."""

import unicodedata

from scipy import constants

_PREFIXES = {
    "yotta": "Y", "zetta": "Z", "exa": "E", "peta": "P", "tera": "T", "giga": "G", "mega": "M", "kilo": "k",
    "hecto": "h", "deka": "da", "deci": "d", "centi": "c", "milli": "m", "micro": "μ", "nano": "n", "pico": "p",
    "femto": "f", "atto": "a", "zepto": "z", "yocto": "y",
}  # fmt: skip
_OTHERS = {
    ("m", "meter"): 1.0,
    ("um", "micron", "\\u00b5m"): constants.micron,
    ("Å", "angstrom", "\\u00c5"): constants.angstrom,
    ("thou",): constants.mil,
    ("pt",): constants.point,
    ("li",): constants.inch / 12,
    ("in", "inch", "inches"): constants.inch,
    ("ft", "foot"): constants.foot,
    ("yd", "yard"): constants.yard,
    ("mi", "mile"): constants.mile,
    ("ua",): constants.astronomical_unit,
    ("ly",): constants.light_year,
    ("pc", "parsec"): constants.parsec,
}
_METRES: dict[str, float] = {
    **{f"{symbol}m": getattr(constants, prefix) for prefix, symbol in _PREFIXES.items()},
    **{f"{prefix}meter": getattr(constants, prefix) for prefix in _PREFIXES},
    **{name: metres for names, metres in _OTHERS.items() for name in names},
}


def micrometres(size: object, unit: object) -> float | None:
    """Convert a length. Return None for no number, or for a unit such as "pixel" that is no length."""
    # The micro and ångström signs each have a twin among the letters.
    symbol = unicodedata.normalize("NFKC", str(unit)).strip()
    word = symbol.lower().replace("metre", "meter")
    metres = _METRES.get(symbol) or _METRES.get(word) or _METRES.get(word.removesuffix("s"))
    try:
        number = float(str(size).replace(",", "."))
    except ValueError:
        return None
    if metres is None:
        return None
    # Twelve digits undo the rounding of the factors, so that 499 nm is 0.499.
    return number if metres == constants.micron else float(f"{number * metres / constants.micron:.12g}")
