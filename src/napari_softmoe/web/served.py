"""A round as the server holds it: its open cases, and its raters' grades. Any thread may call this."""

import gc
import threading
from dataclasses import dataclass
from functools import lru_cache

from napari_softmoe.core.progress import Listener
from napari_softmoe.grading.blind import BlindError, open_case
from napari_softmoe.grading.rounds import Case, Round
from napari_softmoe.grading.store import GradeBook
from napari_softmoe.grading.submission import Outcome, RoundStore
from napari_softmoe.grading.tally import included_cases
from napari_softmoe.study.folder import COHORT_FILE
from napari_softmoe.study.study import open_study
from napari_softmoe.web.contents import case_script, heat_png
from napari_softmoe.web.entries import GradeEntry
from napari_softmoe.web.pyramid import Pyramid, Tile, as_jpeg

_OPEN_CASES = 16
"""Three for each of five raters: the last, the present and the next. A large slide's index of tiles takes 15 MB."""


@dataclass(frozen=True)
class OpenCase:
    script: bytes
    heat: bytes
    pyramid: Pyramid
    overview: bytes

    def jpeg(self, tile: Tile) -> bytes | None:
        if not self.pyramid.has(tile):
            return None
        return self.overview if tile.level == self.pyramid.levels - 1 else as_jpeg(self.pyramid.pixels(tile))


class ServedRound:
    """``listener`` is the study's owner, who hears each rater's progress and what has gone wrong."""

    def __init__(self, round_: Round, listener: Listener) -> None:
        self.store = RoundStore(round_)
        self._listener = listener
        self._progress: dict[str, str] = {}
        self._problems: set[str] = set()
        self._read_study = lru_cache(1)(self._read_again)
        self._recent = lru_cache(_OPEN_CASES)(self._open)
        self._opening = {case.alias: threading.Lock() for case in round_.plan.cases}

    def _read_again(self, cohort_stamp: object) -> tuple[Round, dict[str, Case]]:
        first = self.store.round
        round_ = Round(open_study(first.study.folder), first.folder, first.plan)
        return round_, included_cases(round_)

    def _current(self) -> tuple[Round, dict[str, Case]]:
        """Follow the cohort, so that a slide that is excluded is sent no more."""
        status = (self.store.round.study.folder / COHORT_FILE).stat()
        return self._read_study((status.st_mtime_ns, status.st_size))

    @property
    def round(self) -> Round:
        return self._current()[0]

    def book(self, rater: str) -> GradeBook:
        return self.store.book(rater)

    def _included(self, alias: str) -> Case:
        case = self._current()[1].get(alias)
        if case is None:
            raise BlindError("This case", "is no longer in the round", "Load the page again.")
        return case

    def case(self, alias: str) -> OpenCase:
        case = self._included(alias)
        with self._opening[alias]:
            return self._recent(case)

    def _open(self, case: Case) -> OpenCase:
        gc.collect()  # a closed slide's tile index lies in reference cycles, and dozens would pile up
        round_ = self.round
        try:
            slide, heatmap = open_case(round_, case)
        except BlindError as error:
            self.warn(f"Case {case.alias} cannot be shown. {error.__cause__}")
            raise
        pyramid = Pyramid(slide)
        script = case_script(case.alias, heatmap, pyramid, f"slides/{case.alias}")
        # Reading the overview also builds the coarse levels that the file lacks, before the rater gets to the case.
        overview = as_jpeg(pyramid.pixels(Tile(pyramid.levels - 1, 0, 0)))
        return OpenCase(script, heat_png(heatmap, round_.plan.colours), pyramid, overview)

    def note_showing(self, rater: str, alias: str) -> None:
        self.book(rater).note_showing(self._included(alias).alias)

    def submit(self, rater: str, entry: GradeEntry) -> Outcome:
        return entry.submit(self.store, rater, "link", entry.time)

    def tell_progress(self, rater: str) -> None:
        """Say how far a rater is, if that has changed."""
        book = self.book(rater)
        cases = self._current()[1]
        graded = sum(bool(record.grade) for alias, record in book.latest.items() if alias in cases)
        line = f"{book.rater} has graded {graded} of {len(cases)}."
        if self._progress.get(book.rater) != line:
            self._progress[book.rater] = line
            self._listener.say(line)

    def warn(self, problem: str) -> None:
        """A page asks again every few seconds, and the owner needs to hear of a problem once."""
        if problem not in self._problems:
            self._problems.add(problem)
            self._listener.warn(problem)
