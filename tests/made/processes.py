import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "napari_softmoe"]


SLOW_DOWN = """
import time
from napari_softmoe.scoring import batch, pipeline
batch.CHECKPOINT_S = 0.1
def slowed(*arguments, infer=pipeline._infer):
    print("<batch>", flush=True)
    time.sleep(0.1)
    return infer(*arguments)
pipeline._infer = slowed
"""
SLOWED = [sys.executable, "-c", SLOW_DOWN + "from napari_softmoe.cli.app import main; main()"]
"""The command with a pause in every batch, so that a test can stop it mid-slide."""


def start(*arguments, program=COMMAND, **options):
    return subprocess.Popen(
        [*program, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def python(code, *arguments, **options):
    """Run code in a new interpreter, and return what it printed."""
    ran = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
