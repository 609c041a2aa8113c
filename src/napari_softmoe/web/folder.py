"""A round as a folder that opens by double click. Nothing in it names a slide, a model or another rater."""

import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from napari_softmoe.core.errors import SoftMoEError, StorageError, UsageError
from napari_softmoe.core.geometry import MPP_AT_1X
from napari_softmoe.core.progress import Listener
from napari_softmoe.core.storage import Record, read_record, reading, require_new_folder, write_record, writing
from napari_softmoe.core.words import counted
from napari_softmoe.grading.blind import BlindError, cases_of, open_case
from napari_softmoe.grading.rounds import Case, Round
from napari_softmoe.grading.store import raters_in
from napari_softmoe.grading.submission import RoundStore
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.source import is_unreadable
from napari_softmoe.study.folder import folder_name
from napari_softmoe.study.names import checked_name
from napari_softmoe.web.contents import (
    INDEX,
    case_script,
    failed_case_script,
    heat_png,
    page_files,
    rater_key,
    round_script,
)
from napari_softmoe.web.pyramid import Pyramid, Tile, as_jpeg

MAGNIFICATION = 20.0
_NEAR_ENOUGH = 0.2
"""A resolution this near to one of the scan's own halvings, in octaves, is taken from it without resampling."""
_SAMPLED_TILES = 40
_END_OF_JPEG = b"\xff\xd9"
_SETTINGS_FILE = "export.json"


class ExportSettings(Record):
    """What a folder was begun with. Only the same export may continue it."""

    format_version: int = 1
    rater_key: str
    magnification: float


@dataclass(frozen=True)
class _SlidePlan:
    """The cases of one scene share its tiles, in a folder that is named after the first."""

    cases: list[Case]
    tiles: list[Tile]
    glass: list[Tile]
    bytes_per_tile: float

    @property
    def folder(self) -> str:
        return f"slides/{self.cases[0].alias}"


def _is_whole(path: Path) -> bool:
    """Tell a tile from what a stopped export, or a drive that was pulled out, has left of one."""
    if not path.is_file() or path.stat().st_size < len(_END_OF_JPEG):
        return False
    with path.open("rb") as stream:
        stream.seek(-len(_END_OF_JPEG), os.SEEK_END)
        return stream.read() == _END_OF_JPEG


def _write(path: Path, content: bytes) -> None:
    with writing(path):
        path.write_bytes(content)


def _write_tile(pyramid: Pyramid, folder: Path, tile: Tile) -> bool:
    """Write a tile unless it is there. Tell whether all of it could be read."""
    path = folder / f"{tile.name}.jpg"
    with reading(path):
        if _is_whole(path):
            return True
    pixels = pyramid.pixels(tile)
    readable = not is_unreadable(np.asarray(pixels)).any()
    # A byte after its end does no harm to a JPEG, and makes the next export try that tile again.
    _write(path, as_jpeg(pixels) + (b"" if readable else b"\0"))
    return readable


class FolderExport:
    """Making one plans the folder, and `write` then writes it."""

    def __init__(self, round_: Round, rater: str, out: Path, magnification: float, listener: Listener) -> None:
        if not 1 <= magnification <= 100:
            raise UsageError(f"The magnification {magnification:g}", "is not between 1 and 100", "20 is usual.")
        self._round = round_
        self._store = RoundStore(round_)
        folder_name(rater)  # refuses a name that is empty or too long
        self.rater = checked_name(self._store.spelling(rater), raters_in(self._store.folder))
        self._out = out
        self._listener = listener
        self._page = page_files()
        self._settings = ExportSettings(rater_key=rater_key(round_, rater), magnification=magnification)
        self._check_folder()
        self._cases = sorted(cases_of(round_, self.rater), key=lambda case: case.alias)
        self._failures: dict[str, BlindError] = {}
        self._case_bytes = 0
        self._slides = self._plan()

    def _check_folder(self) -> None:
        begun = self._out / _SETTINGS_FILE
        if not begun.is_file():
            require_new_folder(self._out)
        elif read_record(ExportSettings, begun) != self._settings:
            cause = "holds the export of another round, rater or magnification"
            raise StorageError(self._out, cause, "Choose a new folder.")

    def _pyramid(self, slide: Slide) -> Pyramid:
        octaves = max(0.0, math.log2(MPP_AT_1X / self._settings.magnification / slide.require_mpp()))
        return Pyramid(slide, 2.0 ** (round(octaves) if abs(octaves - round(octaves)) < _NEAR_ENOUGH else octaves))

    def _plan(self) -> list[_SlidePlan]:
        plans: dict[tuple[str, float], _SlidePlan] = {}
        for done, case in enumerate(self._cases, 1):
            try:
                slide, heatmap = open_case(self._round, case)
            except BlindError as error:
                self._failures[case.alias] = error
                self._listener.fail(f"Case {case.alias} is left out. {error.__cause__}")
                continue
            with slide:
                scene = slide.fingerprint, heatmap.info.mpp
                plans[scene] = plans.get(scene) or self._plan_slide(self._pyramid(slide))
            plans[scene].cases.append(case)
            self._case_bytes += heatmap.finest.size // 2
            self._listener.progress("Measuring", done, len(self._cases))
        return list(plans.values())

    @staticmethod
    def _plan_slide(pyramid: Pyramid) -> _SlidePlan:
        tiles: dict[bool, list[Tile]] = {True: [], False: []}
        for level, kept in enumerate(pyramid.worth_keeping()):
            for (row, column), is_kept in np.ndenumerate(kept):
                tiles[bool(is_kept)].append(Tile(level, column, row))
        kept_tiles = tiles[True]
        drawn = np.unique(((np.arange(_SAMPLED_TILES) + 0.5) * len(kept_tiles) / _SAMPLED_TILES).astype(int))
        sizes = [len(as_jpeg(pyramid.pixels(kept_tiles[index]))) for index in drawn]
        return _SlidePlan([], kept_tiles, tiles[False], float(np.mean(sizes)))

    @property
    def tile_count(self) -> int:
        return sum(len(plan.tiles) for plan in self._slides)

    @property
    def size_bytes(self) -> int:
        """An estimate, from a sample of each slide's tiles."""
        page = sum(path.stat().st_size for path in self._page.values())
        return round(page + self._case_bytes + sum(len(plan.tiles) * plan.bytes_per_tile for plan in self._slides))

    def _check_room(self) -> None:
        with writing(self._out / INDEX):
            written = sum(path.stat().st_size for path in self._out.glob("slides/*/*/*.jpg"))
            free = shutil.disk_usage(self._out).free
        if self.size_bytes - written > free:
            remedy = "Make room, choose another drive, or choose a lower magnification."
            raise StorageError(self._out, f"is on a drive with only {free / 1e6:,.0f} MB free", remedy)

    def write(self) -> None:
        """Write what is not there yet. The page comes last, so a folder that can be opened is whole."""
        self._check_room()
        write_record(self._out / _SETTINGS_FILE, self._settings)
        book = self._store.book(self.rater)
        # No one can know what the rater looks at from now on, so a drawing of theirs no longer counts as blind.
        book.note_showing(*(case.alias for case in self._cases if case.alias not in book.latest))
        self._remove_what_has_left_the_round()
        done = 0
        for plan in self._slides:
            try:
                self._write_slide(plan, done)
            except BlindError as error:
                raise SoftMoEError(error.subject, str(error.__cause__), "Then export again.") from error
            done += len(plan.tiles)
        for alias, failure in self._failures.items():
            _write(self._out / "cases" / f"{alias}.js", failed_case_script(alias, failure))
        _write(self._out / "round.js", round_script(self._round, book, "folder"))
        for name in sorted(self._page, key=lambda name: name == INDEX):
            _write(self._out / name, self._page[name].read_bytes())

    def _remove_what_has_left_the_round(self) -> None:
        gone = {case.alias for case in self._round.plan.cases} - {case.alias for case in self._cases}
        with writing(self._out / INDEX):
            (self._out / INDEX).unlink(missing_ok=True)
            for alias in gone:
                if (self._out / "slides" / alias).exists():
                    shutil.rmtree(self._out / "slides" / alias)
                for suffix in (".js", ".png"):
                    (self._out / "cases" / f"{alias}{suffix}").unlink(missing_ok=True)

    def _write_slide(self, plan: _SlidePlan, tiles_before: int) -> None:
        for case in plan.cases:
            slide, heatmap = open_case(self._round, case)
            with slide:
                pyramid = self._pyramid(slide)
                if case is plan.cases[0]:
                    self._write_tiles(pyramid, plan, tiles_before)
                script = case_script(case.alias, heatmap, pyramid, plan.folder, plan.glass)
            _write(self._out / "cases" / f"{case.alias}.js", script)
            _write(self._out / "cases" / f"{case.alias}.png", heat_png(heatmap, self._round.plan.colours))

    def _write_tiles(self, pyramid: Pyramid, plan: _SlidePlan, tiles_before: int) -> None:
        total = self.tile_count
        damaged = 0
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            try:
                written = pool.map(partial(_write_tile, pyramid, self._out / plan.folder), plan.tiles)
                for done, readable in enumerate(written, tiles_before + 1):
                    damaged += not readable
                    self._listener.progress("Writing", done, total)
            finally:
                pool.shutdown(cancel_futures=True)
        if damaged:
            self._listener.fail(
                f"{pyramid.slide.path}: could not be read in {counted(damaged, 'tile')}, which the rater sees in "
                "magenta. Check the file and its drive, and export again."
            )
