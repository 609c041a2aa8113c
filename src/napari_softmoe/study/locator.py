"""Where a study's slides are now, after the study has been moved or copied with them or without them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.heatmaps.store import SUFFIX, read_info
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.study.cohort import Entry, SlideRecord

_MOST_COMPARED = 20
"""How many slides of a folder are compared before it is taken for another study's."""


def relative_file(path: Path, study: Path) -> str:
    """Return a slide's path as cohort.csv holds it."""
    try:
        return Path(os.path.relpath(path.parent.resolve() / path.name, study)).as_posix()
    except ValueError:  # on Windows, another drive
        return path.as_posix()


def fingerprint_of(path: Path) -> str:
    """Return the fingerprint of a file, or nothing if it cannot be read."""
    with suppress(SoftMoEError):
        return SlideAddress(path).fingerprint()
    return ""


class SlideLocator:
    """Chooses between the file beside the study, and the one beside where the study was made.

    A folder in which no slide is the one that the study knows belongs to someone else. In a folder where others
    are, a slide that differs has been scanned again.
    """

    def __init__(
        self, folder: Path, origin: str, cohort: Sequence[Entry], slide_records: Mapping[str, SlideRecord]
    ) -> None:
        self._folder = folder
        self._origin = Path(origin) if Path(origin).is_absolute() else None
        self._cohort = cohort
        self._slide_records = slide_records
        self._foreign: dict[Path, bool] = {}

    def path(self, entry: Entry) -> Path:
        """Return the slide's file, or where it should be."""
        here = self._here(entry)
        there = self._there(entry)
        if there and there.exists() and (not here.exists() or self._in_foreign_folder(entry)):
            return there
        return here

    def is_foreign(self, entry: Entry) -> bool:
        """Tell whether all that can be found is someone else's slide of the same name."""
        here = self._here(entry)
        return self.path(entry) == here and here.exists() and self._in_foreign_folder(entry)

    def known_fingerprint(self, entry: Entry) -> str:
        """Return the fingerprint that ``init`` saw, or else that of the first file or of a heatmap."""
        record = self._slide_records.get(entry.slide.casefold())
        if record and record.fingerprint:
            return record.fingerprint
        there = self._there(entry)
        if there and there.exists():
            return fingerprint_of(there)
        for folder in sorted(self._folder.glob("heatmaps/[!.]*")):
            with suppress(SoftMoEError):
                return read_info(folder / f"{entry.slide}{SUFFIX}").fingerprint
        return ""

    def _here(self, entry: Entry) -> Path:
        return Path(os.path.normpath(self._folder / entry.file))

    def _there(self, entry: Entry) -> Path | None:
        """Return where the file was when the study was made, if that is another place."""
        there = Path(os.path.normpath(self._origin / entry.file)) if self._origin else None
        return None if there == self._here(entry) else there

    def _in_foreign_folder(self, entry: Entry) -> bool:
        if self._origin is None or self._there(entry) is None:
            return False
        folder = self._here(entry).parent
        if folder not in self._foreign:
            self._foreign[folder] = self._nothing_matches_in(folder)
        return self._foreign[folder]

    def _nothing_matches_in(self, folder: Path) -> bool:
        neighbours = (entry for entry in self._cohort if entry.file and self._here(entry).parent == folder)
        present = (entry for entry in neighbours if self._here(entry).exists())
        compared = False
        for entry in islice(present, _MOST_COMPARED):
            known = self.known_fingerprint(entry)
            if known and known == fingerprint_of(self._here(entry)):
                return False
            compared = compared or bool(known)
        return compared
