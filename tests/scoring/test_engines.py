from made.processes import python

from napari_softmoe import score_slide
from napari_softmoe.models import engine as runtime


def test_a_very_large_model_is_not_converted_and_its_heatmap_says_so(trained_study, toy, monkeypatch):
    slide = trained_study.open_slide(trained_study.entries("test")[0])
    usual = score_slide(slide, toy, device="cpu")
    monkeypatch.setattr(runtime, "MAX_OPENVINO_BYTES", 1000)
    large = score_slide(slide, toy, device="cpu")
    assert large.info.runtime == "torch cpu float32"
    assert abs(large.probability - usual.probability)[usual.scored].max() < 0.1


TWO_MODELS = """
import gc, signal, sys
from napari_softmoe import load_model
from napari_softmoe.models.openvino_runtime import OpenVinoRuntime
from napari_softmoe.models.runnable import runnable_of

runtimes = [OpenVinoRuntime(runnable_of(load_model(sys.argv[1])), "float32") for _ in range(2)]
while runtimes:
    del runtimes[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
signal.raise_signal(signal.SIGINT)
"""


def test_ctrl_c_crashes_nothing_after_two_models_have_been_freed(toy):
    assert python(TWO_MODELS, toy.folder) == "interrupted\n"
