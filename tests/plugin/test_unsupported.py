import pytest
from napari.utils.notifications import notification_manager

from napari_softmoe import SoftMoEError


def test_napari_shows_why_a_scanners_file_does_not_open(viewer, tmp_path):
    (tmp_path / "a.vsi").write_bytes(b"II*\0")
    with pytest.raises(SoftMoEError):
        viewer.open(tmp_path / "a.vsi", plugin="napari-softmoe")
    assert "Olympus VSI format, which is not supported" in notification_manager.records[-1].message
