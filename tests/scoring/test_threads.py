from made.processes import python

RUSH = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from napari_softmoe import load_model
from napari_softmoe.models.engine import choose_engine
from napari_softmoe.models.runnable import runnable_of

model, together = load_model(sys.argv[1]), threading.Barrier(8)
runtime, side = choose_engine("cpu").load(runnable_of(model)), model.spec.input_px
def score(_):
    together.wait()
    return runtime.outputs(np.zeros((1, side, side, 3), np.uint8), "close")[0].item()
sys.setswitchinterval(1e-6)
print(len(set(ThreadPoolExecutor(8).map(score, range(8)))))
"""


def test_threads_that_start_scoring_together_do_not_deadlock(toy):
    # Only a process's first inference is at risk, and about half of them are.
    assert [python(RUSH, toy.folder).strip() for _ in range(6)] == ["1"] * 6
