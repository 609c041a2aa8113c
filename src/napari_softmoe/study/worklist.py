"""One person's way through a list of cases, in grading and in drawing alike."""

import time
from collections.abc import Callable, Iterable

DOUBLE_S = 0.6
"""The same answer twice within this time is a key that bounced, or a double click."""


class Worklist:
    """Which case is in front of someone, how they came there, and whether an answer can be meant for it.

    Parameters
    ----------
    count
        How many cases there are.
    is_open
        Whether the case at an index still needs an answer.
    settle_s
        How long a case must have been on screen before an answer can be about it.
    earlier
        The cases that were seen before this list was opened, oldest first.
    """

    def __init__(
        self, count: int, is_open: Callable[[int], bool], settle_s: float, earlier: Iterable[int] = ()
    ) -> None:
        self.count = count
        self.clock: Callable[[], float] = time.monotonic
        self._is_open = is_open
        self._settle_s = settle_s
        self._drawn_at: float | None = None
        self._last_answer: object = None
        self._answered_at = 0.0
        self.index = self.next_open(after=-1) or 0
        self._trail = [index for index in earlier if index != self.index]

    @property
    def finished(self) -> int:
        """How many cases need no answer."""
        return sum(not self._is_open(index) for index in range(self.count))

    def next_open(self, after: int) -> int | None:
        """Return the next case that needs an answer, going round to the start; None if there is none."""
        order = [*range(after + 1, self.count), *range(after + 1)]
        return next((index for index in order if self._is_open(index)), None)

    def go(self, index: int | None) -> bool:
        """Turn to a case. This and the other moves tell whether the case is now another."""
        if index is None or index == self.index:
            return False
        self._trail.append(self.index)
        self._turn_to(index)
        return True

    def advance(self) -> bool:
        """Turn to the next case that needs an answer."""
        return self.go(self.next_open(self.index))

    def skip(self) -> bool:
        """Turn to the following case; from the last, to the first that needs an answer."""
        return self.go(self.index + 1) if self.index + 1 < self.count else self.advance()

    @property
    def can_go_back(self) -> bool:
        return bool(self._trail)

    def back(self) -> bool:
        """Turn to the case that was seen before this one."""
        if not self._trail:
            return False
        self._turn_to(self._trail.pop())
        return True

    def _turn_to(self, index: int) -> None:
        self.index = index
        self._drawn_at = None

    def drawn(self) -> None:
        """Note that the case has reached the screen."""
        if self._drawn_at is None:
            self._drawn_at = self.clock()

    @property
    def ready(self) -> bool:
        """Whether the case has been on screen for long enough to be answered."""
        return self._drawn_at is not None and self.clock() - self._drawn_at >= self._settle_s

    def accepts(self, answer: object) -> bool:
        """Tell an answer to this case from a key that was meant for the one before."""
        doubled = answer == self._last_answer and self.clock() - self._answered_at < DOUBLE_S
        return self.ready and not doubled

    def answered(self, answer: object) -> None:
        """Note that an answer has been saved."""
        self._last_answer = answer
        self._answered_at = self.clock()
