"""What the commands print."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from napari_softmoe.core.errors import SoftMoEError, UsageError
from napari_softmoe.core.progress import ERROR_MARK, PROGRESS_LINES, PROGRESS_MARK, Listener, Progress, silent

if TYPE_CHECKING:
    from napari_softmoe.study.study import Study

_LINE_EVERY_S = 10.0


def warn(message: object) -> None:
    """Print to standard error."""
    print(message, file=sys.stderr, flush=True)


def print_error(problem: object) -> None:
    """Tell the user, and any window that started this command."""
    warn(f"Error: {problem}")
    if os.environ.get(PROGRESS_LINES):
        warn(ERROR_MARK + json.dumps(problem.args if isinstance(problem, SoftMoEError) else str(problem)))


def checked_study(folder: Path) -> "Study":
    from napari_softmoe.workflows.calling import current_study

    return current_study(folder, Terminal(silent))


def _plain(value: object) -> str:
    if isinstance(value, list | tuple):
        return (" to " if isinstance(value, tuple) else ", ").join(map(_plain, value)) or "none"
    return "unknown" if value is None else str(round(value, 4)) if isinstance(value, float) else str(value)


def show(values: dict[str, Any], *, as_json: bool, indent: str = "") -> None:
    """Print a result as JSON, or as one line per value."""
    if as_json:
        print(json.dumps(values, allow_nan=False))
        return
    for name, value in values.items():
        if not isinstance(value, dict):
            print(f"{indent}{name}: {_plain(value)}")
        elif value:
            print(f"{indent}{name}:")
            show(value, as_json=False, indent=f"{indent}  ")


def has_display() -> bool:
    return not sys.platform.startswith("linux") or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def require_window() -> None:
    """Refuse to open a window where Qt would abort."""
    if not has_display():
        raise UsageError("This command", "needs a screen, and there is none", "Run it on a desktop.")
    try:
        import qtpy  # noqa: F401
    except ImportError as error:
        raise UsageError("This command", "needs Qt", "Install napari-softmoe with its 'all' extra.") from error


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Show progress on standard error: bars in a terminal, else a line now and then."""
    if os.environ.get(PROGRESS_LINES) or not sys.stderr.isatty():
        mark, every_s = (PROGRESS_MARK, 0.25) if os.environ.get(PROGRESS_LINES) else ("", _LINE_EVERY_S)
        last = 0.0

        def line(stage: str, done: int, total: int) -> None:
            nonlocal last
            if time.monotonic() - last >= every_s or total == 1:
                last = time.monotonic()
                warn(f"{mark}{done}/{total} {stage}")

        yield line
        return
    from rich import progress as rich
    from rich.console import Console

    columns = rich.TextColumn("{task.description}", markup=False), rich.BarColumn(), rich.MofNCompleteColumn()
    tasks: dict[str, rich.TaskID] = {}
    changing = threading.Lock()
    with rich.Progress(
        *columns, rich.TimeRemainingColumn(), console=Console(stderr=True), redirect_stdout=sys.stdout.isatty()
    ) as bars:

        def bar(stage: str, done: int, total: int) -> None:
            with changing:
                if total == 1:
                    warn(stage)
                elif done < total:
                    tasks[stage] = tasks[stage] if stage in tasks else bars.add_task(stage, total=total)
                    bars.update(tasks[stage], completed=done)
                elif stage in tasks:
                    bars.remove_task(tasks.pop(stage))

        yield bar


class Terminal(Listener):
    """Results go to standard output, and all else to standard error."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.failed = False

    def progress(self, stage: str, done: int, total: int) -> None:
        self._progress(stage, done, total)

    def say(self, message: object) -> None:
        print(message, flush=True)

    def note(self, *messages: object) -> None:
        for message in messages:
            self.say(message)

    def warn(self, *messages: object) -> None:
        for message in messages:
            warn(f"Warning: {message}")

    def fail(self, *messages: object) -> None:
        for message in messages:
            print_error(message)
            self.failed = True


@contextmanager
def terminal() -> Iterator[Terminal]:
    """Yield a listener. The command exits with 1 if a part of its work has failed."""
    with progress_bars() as progress:
        listener = Terminal(progress)
        yield listener
    if listener.failed:
        raise typer.Exit(1)
