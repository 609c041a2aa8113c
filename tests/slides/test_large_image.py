import warnings

from made.slides import section
from PIL import Image

from napari_softmoe import open_slide


def test_a_large_jpeg_is_read_without_pillows_warning(tmp_path, monkeypatch):
    Image.fromarray(section(120, 100)).save(tmp_path / "field.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        assert open_slide(tmp_path / "field.jpg").read(0, 0, 8, 8).shape == (8, 8, 3)
