"""What the names in an annotation file mean. A name that is not sure gets no meaning, and the user is asked."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Literal

from napari_softmoe.core.errors import UsageError

Meaning = Literal["tumor", "ignore", "reviewed", "cut_out", "other", "skip"]
UNCLASSIFIED = "unclassified"
TISSUE = "tissue outline"
IS = " is "
"""Joins a property that is not known to its value. The user may answer for the pair, or for the whole property."""
OTHER = "Other"
"""QuPath's class for what is not tumour. Nor is any class that is derived from it, such as ``Other: Fat``."""

_WORDS: dict[Meaning, str] = {
    "tumor": "tumor tumors cancer carcinoma malignant lesion metastases metastasis 肿瘤 "
    "adenocarcinoma invasivecarcinoma invasivetumor invasivecancer squamouscellcarcinoma",
    "other": "other stroma immunecells necrosis normal benign healthy normaltissue benigntissue",
    "ignore": "ignore unknown",
    "reviewed": "reviewed reviewedarea",
    "cut_out": "cutout exclusion hole",
    "skip": "skip",
}
_CAMELYON16_GROUPS: dict[str, Meaning] = {"_0": "tumor", "_1": "tumor", "_2": "cut_out"}
_USUAL = {word: meaning for meaning, words in _WORDS.items() for word in words.split()} | _CAMELYON16_GROUPS
_NEGATED = re.compile(r"(?:non|not|no)(?:tumor|cancer|malignant|neoplastic)|(?:tumor|cancer)free")
_DOUBT = re.compile(
    r"\b(?:no|non|not|free|neg|(?:is)?(?:negative|hole|exclu\w+)|normal|benign|healthy|stroma|necrosis|nontumou?r"
    r"|is (?:false|0))\b|[非?]"
)
_INTENSITIES = ("positive", "negative", "1+", "2+", "3+")
_COUNTER = re.compile(r"(?<=[^\W\d_])[\s_#-]*\(?\d+\)?$")


def _key(name: str) -> str:
    """Return a name without its letter case, spacing and spelling."""
    plain = unicodedata.normalize("NFKC", name).casefold().replace("tumour", "tumor")
    return re.sub(r"[\s*-]|(?<=[^\W\d])_(?=[^\W\d])", "", plain) or UNCLASSIFIED


def _usual(name: str) -> Meaning | None:
    key = _key(name)
    return "other" if _NEGATED.fullmatch(key) else _USUAL.get(key)


def speaks_against_tumor(name: str) -> bool:
    """Say whether free text holds a negation, a doubt, or a word for tissue that is not tumour."""
    return bool(_DOUBT.search(name.casefold().replace("_", " ")))


class Meanings:
    """The usual meanings of names, under those that a user has stated."""

    def __init__(self, stated: Mapping[str, str] | None = None) -> None:
        self._stated: dict[str, Meaning] = {}
        for name, word in (stated or {}).items():
            meaning = _usual(word)
            if meaning is None:
                raise UsageError(f"class mapping {name}={word}", "has no known meaning", f"Use {', '.join(_WORDS)}.")
            self._stated[_key(str(name))] = meaning

    def stated(self, name: str) -> Meaning | None:
        """Return what the user said that a name means."""
        return self._stated.get(_key(name))

    def of(self, name: str) -> Meaning | None:
        """Return what a name means; None if only the user can say."""
        meaning = self.stated(name) or _usual(name)
        if meaning:
            return meaning
        if IS in name and not name.startswith(f"{OTHER}:"):
            return self.stated(name.partition(IS)[0])
        base, *derived = name.split(":")
        if derived:
            # In QuPath, "Tumor: Negative" is tumour that does not stain for a marker.
            by_intensity = all(_key(part) in _INTENSITIES for part in derived)
            return (self.stated(base) or _usual(base)) if by_intensity or _key(base) == _key(OTHER) else None
        uncounted = _COUNTER.sub("", name.strip())  # "Tumor 2"
        return self.stated(uncounted) or _usual(uncounted) if uncounted else None


def not_tumor_class(name: str) -> str:
    """Return a class that keeps a not-tumour region's name, and that reads back as not tumour without being told."""
    if _key(name) == UNCLASSIFIED:
        return OTHER
    return name if Meanings().of(name) == "other" else f"{OTHER}: {name}"


def likely_meaning(name: str) -> Meaning:
    """Return the meaning to show in the example of a question. It never turns a negated name into tumour."""
    if _key(name) in ("region", "roi", _key(TISSUE)):
        return "reviewed"
    if re.search(r"\b(?:tile|cell|detection|core)$", name):
        return "skip"
    return "other" if speaks_against_tumor(name) else "tumor"
