"""How long jobs tell whoever is watching how far they are."""

import warnings
from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, how much of it is done, and how much there is. A stage of one step is a remark."""


def silent(stage: str, done: int, total: int) -> None:
    """Tell no one."""


class Listener:
    """Hears a workflow. This one is Python's: it shows no progress, and raises what is amiss as warnings."""

    def progress(self, stage: str, done: int, total: int) -> None:
        """Hear how far the work is."""

    def say(self, message: object) -> None:
        """Hear a result, which the workflow returns as well."""

    def note(self, *messages: object) -> None:
        """Hear a part of the result that deserves a look."""
        self.warn(*messages)

    def warn(self, *messages: object) -> None:
        """Hear of doubts that stop nothing."""
        for message in messages:
            warnings.warn(str(message), stacklevel=3)

    def fail(self, *messages: object) -> None:
        """Hear that a part of the work could not be done. The rest goes on."""
        self.warn(*messages)


PYTHON = Listener()
PROGRESS_LINES = "NAPARI_SOFTMOE_PROGRESS_LINES"
"""With this variable set, a command prints ``@progress DONE/TOTAL STAGE`` lines for the program that started it."""
PROGRESS_MARK = "@progress "
ERROR_MARK = "@error "
"""It then also prints each failure as JSON after this mark: the ``args`` of a `SoftMoEError`, or one message."""
