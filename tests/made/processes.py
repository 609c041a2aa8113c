import subprocess
import sys
import threading
import time
from contextlib import contextmanager

COMMAND = [sys.executable, "-m", "napari_softmoe"]
PATIENCE_S = 180


SLOW_DOWN = """
import signal, time
from napari_softmoe.scoring import batch
from napari_softmoe.scoring import pipeline
signal.signal(signal.SIGINT, signal.default_int_handler)  # children of a background job ignore it
batch.CHECKPOINT_S = 0.1
def slowed(*arguments, infer=pipeline._infer):
    print("<tile>" * len(arguments[3]), flush=True)
    time.sleep(0.1)
    return infer(*arguments)
pipeline._infer = slowed
"""
SLOWED = [sys.executable, "-c", SLOW_DOWN + "from napari_softmoe.cli.app import main; main()"]
"""The command with a pause in every batch, so that a test can stop it mid-slide."""


@contextmanager
def start(*arguments, program=COMMAND):
    """Run a command beside the test. If it hangs, it is killed, and the test fails."""
    command = [*program, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        (watchdog := threading.Timer(PATIENCE_S, process.kill)).start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def python(code, *arguments, **options):
    """Run code in a new interpreter, and return what it printed."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def wait_for(condition, seconds=PATIENCE_S):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
