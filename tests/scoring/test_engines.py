from napari_softmoe import score_slide
from napari_softmoe.models import engine as runtime


def test_a_very_large_model_is_not_converted_and_its_heatmap_says_so(trained_study, toy, monkeypatch):
    slide = trained_study.open_slide(trained_study.entries("test")[0])
    usual = score_slide(slide, toy, device="cpu")
    monkeypatch.setattr(runtime, "MAX_OPENVINO_BYTES", 1000)
    large = score_slide(slide, toy, device="cpu")
    assert large.info.runtime == "torch cpu float32"
    assert abs(large.probability - usual.probability)[usual.scored].max() < 0.1
