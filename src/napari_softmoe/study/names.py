"""When two spellings are one person, and when a name is only that of a copied file."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from napari_softmoe.core.errors import UsageError

_TITLES = {"dr", "prof", "mr", "mrs", "ms"}
_ALIKE = 0.8
# What Explorer, Finder and the common file-sharing services add to the name of a second file.
_COPY = re.compile(
    r"""
    ^copy[ ]of[ ]
    | [ ]?(-[ ]|[ _])?(\bcopy|_copy|\bkopie|\bcopie|\bcopia|副本)([ ]\(?\d+\)?)?$
    | [ ]?\((\d+|(another[ ])?copy|[^()]*conflict[^()]*)\)$
    | [._](sync-)?conflict-.*$
    """,
    re.IGNORECASE | re.VERBOSE,
)


def name_key(name: str) -> str:
    """Return what all spellings of a name share: letter case, full stops, commas and spacing do not count."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(re.sub(r"[.,]", " ", plain).split()) or plain


def usual_spelling(name: str, known: Iterable[str]) -> str:
    """Return a name as it was first spelt."""
    return next((one for one in known if name_key(one) == name_key(name)), name.strip())


def distinct(names: Iterable[str]) -> list[str]:
    """Keep the first spelling of each name."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name_key(name), name)
    return list(first.values())


def original_of(name: str, known: Iterable[str]) -> str | None:
    """Return the known name of which this one marks a copy, as ``Ann - Copy`` does of ``Ann``."""
    bare = name
    while _COPY.search(bare):
        bare = _COPY.sub("", bare)
    if bare == name:
        return None
    return next((one for one in known if name_key(one) == name_key(bare)), None)


def checked_name(name: str, known: list[str]) -> str:
    """Return the name under which someone's work is kept, unless it would later be taken for a copy."""
    if original := original_of(name, known):
        raise UsageError(f"The name '{name}'", f"looks like a copy of the work of {original}", "Choose another.")
    return usual_spelling(name, known)


def lookalike(name: str, known: list[str]) -> str | None:
    """Return the known name that a new one may be a slip for: ``Lee`` or ``Dr Le`` for ``Dr Lee``."""
    if name_key(name) in map(name_key, known):
        return None
    words = set(name_key(name).split()) - _TITLES
    for one in known:
        its_words = set(name_key(one).split()) - _TITLES
        shortened = bool(words and its_words) and (words <= its_words or its_words <= words)
        if shortened or difflib.SequenceMatcher(None, name_key(name), name_key(one)).ratio() >= _ALIKE:
            return one
    return None
