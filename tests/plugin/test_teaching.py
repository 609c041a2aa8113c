import numpy as np
import pytest
import shapely
from made.slides import section, write_tiff
from qtpy.QtWidgets import QMenu

from napari_softmoe import open_slide, read_regions, score_slide
from napari_softmoe.plugin.state.recent_models import remember_model
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.camera import fit_slide


def annotate_docks(viewer):
    return [widget for name, widget in viewer.window.dock_widgets.items() if name.startswith("Annotate")]


def test_the_plugins_menu_opens_no_second_annotate_dock(viewer, dock, fine_toy, user, tmp_path):
    slide = open_slide(write_tiff(tmp_path / "s.tif", section(256, 256, lesion=(32, 64, 160, 192))))
    canvas.show_slide(viewer, slide)
    canvas.show_heatmap(viewer, score_slide(slide, fine_toy, quick=True))
    user.click(dock("Teach").outline_button)
    assert len(annotate_docks(viewer)) == 1
    actions = (action for menu in viewer.window.plugins_menu.findChildren(QMenu) for action in menu.actions())
    next(action for action in actions if action.text().startswith("Annotate")).trigger()
    assert len(annotate_docks(viewer)) == 1


def test_quick_look_teach_flip_undo_and_turn_into_regions(viewer, dock, study, fine_toy, user, tmp_path):
    def lit(x, y):
        return shapely.contains_xy(teach.active.heatmap.outline, x, y)

    def taught():
        user.wait(lambda: teach.session and not teach.busy)

    pixels = section(512, 256, lesion=(32, 64, 160, 192))
    pixels[:, 320:] = pixels[:, :192]
    slide = open_slide(write_tiff(tmp_path / "s.tif", pixels))
    remember_model(fine_toy)
    canvas.show_slide(viewer, slide)
    score = dock("Score")
    user.click(score.quick)
    user.click(score.score_button)
    user.wait(lambda: not score.running)
    assert [layer.name for layer in viewer.layers] == [
        "s",
        "s heatmap (quick look)",
        "s outline (quick look)",
        "s lesions (quick look)",
    ]
    own = score.results.heatmap

    teach = dock("Teach")
    taught()
    fit_slide(viewer)
    assert lit(96, 128) and lit(416, 128)
    user.mouse(viewer).drag((70, 100), (120, 100), (70, 150), (120, 150))
    taught()
    assert not lit(96, 128) and lit(416, 128)
    assert "would also remove" in teach.question.text.text()
    user.click(teach.question.no)
    assert lit(416, 128)
    user.mouse(viewer).drag((330, 70), (360, 70))
    taught()
    user.press("ctrl+z")
    taught()
    assert "s heatmap (quick look, taught)" in viewer.layers
    user.wait(lambda: score.results.verdict.text() == "No verdict: the heatmap was corrected by hand.")
    assert read_regions(teach.session.strokes.path).union("other").area > 0

    user.press("b")
    assert teach.active.heatmap is own
    user.press("ctrl+z")
    taught()
    assert teach.active.heatmap is own
    user.press("t")
    user.mouse(viewer).click((240, 40))
    taught()
    corrected = teach.active.heatmap
    assert lit(240, 40)

    viewer.window.remove_dock_widget(teach)
    teach = dock("Teach")
    user.wait(lambda: "After" in teach.status.text())
    np.testing.assert_array_equal(teach.active.heatmap.fine, corrected.fine)
    user.click(teach.outline_button)
    (annotate,) = annotate_docks(viewer)
    user.wait(lambda: annotate.in_view() and annotate.measures.findings)
    assert "would mean nothing" in annotate.warning.text() and annotate.overlap.isHidden()
    assert annotate.measures.findings.measures.tumour_mm2 == pytest.approx(corrected.positive_mm2, rel=0.1)
    assert annotate.drawing.regions.area_px == pytest.approx(corrected.outline.area, rel=0.1)
    annotate.change(lambda drawing: drawing.apply("tumor", shapely.box(0, 0, 9, 9)))
    assert read_regions(annotate.drawing.path).info.model_assisted

    canvas.show_slide(viewer, study.open_slide(study.entry("s13")))
    canvas.show_heatmap(viewer, study.heatmap("toy", study.entry("s13")).require())
    teach.parent().raise_()
    user.wait(lambda: "has no fine map" in teach.notice.text())
    assert teach.toolbar.overlay.tool is None
