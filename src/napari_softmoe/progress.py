"""How long jobs tell whoever is watching how far they are."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, how much of it is done, and how much there is. A stage of one step is a remark."""


def silent(stage: str, done: int, total: int) -> None:
    """Tell no one."""


PROGRESS_LINES = "NAPARI_SOFTMOE_PROGRESS_LINES"
"""With this variable set, a command prints ``@progress DONE/TOTAL STAGE`` lines for the program that started it."""
PROGRESS_MARK = "@progress "
