"""Work off the window's thread.

napari's workers run on Qt's pooled threads, whose Python state is made anew for every job. OpenVINO and torch keep a
pointer to the state of the thread that imported them, so a later job there crashes the process. These are plain
Python threads instead.
"""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from qtpy.QtCore import QObject, Qt, QTimer, Signal


class _Messenger(QObject):  # type: ignore[misc]
    """Makes calls on the window's thread, for as long as its parent lives."""

    call = Signal(object)

    def __init__(self, owner: Any) -> None:
        super().__init__(owner)
        self.call.connect(self._make, Qt.ConnectionType.QueuedConnection)

    def _make(self, call: Callable[[], object]) -> None:
        call()


def run_in_steps(owner: Any, steps: Iterator[None]) -> None:
    """Take steps on the window's thread, letting it repaint and hear the user between them."""

    def step() -> None:
        for _ in islice(steps, 1):
            timer.start()
            return
        timer.deleteLater()

    timer = QTimer(owner, interval=10, singleShot=True, timeout=step)
    timer.start()


def in_background(
    owner: Any,
    job: Callable[[], Any],
    *,
    errored: Callable[[Exception], object],
    result: Callable[[Any], object] | None = None,
    finished: Callable[[], object] = lambda: None,
) -> None:
    """Run a function or generator for a widget. ``result`` gets what it returns, or each thing that it yields."""
    messenger = _Messenger(owner)

    def send(action: Callable[..., object] | None, *values: object) -> None:
        if action:
            with suppress(RuntimeError):  # the widget is gone
                messenger.call.emit(lambda: action(*values))

    def work() -> None:
        if sys.platform == "linux":  # where this affects only the thread, and those that it starts
            os.nice(10)
        try:
            outcome = job()
            if isinstance(outcome, Generator):
                with closing(outcome):
                    for value in outcome:
                        send(result, value)
            else:
                send(result, outcome)
        except Exception as error:
            send(errored, error)
        send(finished)
        send(lambda: messenger.deleteLater())

    threading.Thread(target=work, name="softmoe job").start()


class Loader:
    """Does one job at a time for a widget, and hands back only the result that was asked for last."""

    def __init__(self, owner: Any, errored: Callable[[Exception], object]) -> None:
        self._messenger = _Messenger(owner)
        self._errored = errored
        self._worker = ThreadPoolExecutor(1, "softmoe loader")
        self._awaited: Future[Any] | None = None
        self._prepared: dict[object, Future[Any]] = {}

    @property
    def busy(self) -> bool:
        return self._awaited is not None

    def prepare(self, key: object, job: Callable[[], Any]) -> None:
        """Begin the job that is likely to be asked for next, under that key."""
        if key not in self._prepared:
            self._prepared = {key: self._worker.submit(job)}

    def request(self, job: Callable[[], Any], result: Callable[[Any], object], key: object = None) -> None:
        def deliver() -> None:
            if self._awaited is not future:
                return
            self._awaited = None
            error = future.exception()
            if isinstance(error, Exception):
                self._errored(error)
            else:
                result(future.result())

        def done(_: object) -> None:
            with suppress(RuntimeError):  # the widget is gone
                self._messenger.call.emit(deliver)

        self.forget()
        future = self._prepared.pop(key, None) or self._worker.submit(job)
        self._awaited = future
        future.add_done_callback(done)

    def forget(self) -> None:
        """Drop the result that is on its way."""
        awaited = self._awaited
        self._awaited = None
        if awaited:
            awaited.cancel()

    def close(self) -> None:
        self.forget()
        self._prepared = {}
