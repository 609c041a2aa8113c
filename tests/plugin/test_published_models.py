import json

import pytest
from made.published import CLASSES, write_torchscript
from made.slides import section, write_tiff
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog

from napari_softmoe import load_model, open_slide, score_slide
from napari_softmoe.interop.qupath.objects import export_heatmap
from napari_softmoe.models.published.catalogue import CATALOGUE
from napari_softmoe.plugin.parts.catalogue import CatalogueDialog, TumourClassesDialog
from napari_softmoe.plugin.state.recent_models import recent_models
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import find_layers


@pytest.fixture
def chosen_folder(tmp_path, monkeypatch):
    """The user picks the folder of a model of three classes, and ticks the second."""

    def tick_the_second(dialog):
        dialog.classes.item(1).setCheckState(Qt.CheckState.Checked)
        return True

    folder = write_torchscript(tmp_path / "theirs")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(folder))
    monkeypatch.setattr(TumourClassesDialog, "exec", tick_the_second)
    return folder


def test_a_folder_of_three_classes_is_asked_about_scored_and_shown(viewer, dock, user, chosen_folder, tmp_path):
    slide = open_slide(write_tiff(tmp_path / "s.tif", section(192, 128, lesion=(64, 32, 128, 96))))
    canvas.show_slide(viewer, slide)
    widget = dock("Score")
    user.click(widget.chooser.model_button)
    assert recent_models()[0].spec.tumour_classes == ("Carcinoma",)
    canvas.show_heatmap(viewer, score_slide(slide, widget.chooser.model, exact=True))
    (layer,) = find_layers(viewer, "classes")
    names = dict(zip(layer.features["index"], layer.features["class"], strict=True))
    assert [names[label] for label in layer.data[1, 1:3]] == ["Stroma", "Carcinoma"]


def test_another_resolution_leaves_no_layer_of_the_heatmap_behind(viewer, dock, user, chosen_folder, tmp_path):
    slide = open_slide(write_tiff(tmp_path / "s.tif", section(192, 128)))
    canvas.show_slide(viewer, slide)
    chooser = dock("Score").chooser
    user.click(chooser.model_button)
    canvas.show_heatmap(viewer, score_slide(slide, chooser.model, exact=True))
    chooser.mpp.setValue(1)
    assert [layer.name for layer in viewer.layers] == ["s"]


def test_the_experts_widget_asks_for_the_tumour_classes_too(dock, user, chosen_folder):
    widget = dock("Experts")
    user.click(widget.model_button)
    assert widget.notice.text() == ""
    assert widget.model.folder == chosen_folder


def test_the_catalogue_says_what_a_download_costs(qtbot):
    qtbot.addWidget(dialog := CatalogueDialog(None))
    dialog.table.selectRow(4)
    assert dialog.table.rowCount() == len(CATALOGUE)
    assert (dialog.chosen.organ, dialog.use_button.text()) == ("lymph node", "Download 95 MB, and use it")


def test_qupath_gets_each_tiles_class_and_every_probability(tmp_path):
    model = load_model(write_torchscript(tmp_path / "theirs"), tumour_classes=["Carcinoma"])
    slide = write_tiff(tmp_path / "s.tif", section(192, 128, lesion=(64, 32, 128, 96)))
    export_heatmap(score_slide(slide, model, exact=True), tmp_path / "s.geojson")
    features = json.loads((tmp_path / "s.geojson").read_text())["features"]
    tiles = [one["properties"] for one in features if one["properties"]["objectType"] == "tile"]
    assert sum(tile["classification"]["name"] == "Model: Carcinoma" for tile in tiles) == 4
    assert abs(sum(tiles[0]["measurements"][f"Class: {name}"] for name in CLASSES) - 1) < 1e-3
