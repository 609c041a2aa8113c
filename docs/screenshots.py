"""Take the manual's screenshots, of the synthetic practice study and of OpenSlide's sample of skin.

xvfb-run -s "-screen 0 1366x768x24" python docs/screenshots.py CMU-1-Small-Region.svs [STUDY]
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import shapely
from qtpy.QtTest import QTest

from napari_softmoe import open_heatmap, open_slide, read_regions, score_slide
from napari_softmoe.annotation.drawings import regions_path
from napari_softmoe.grading.rounds import open_round
from napari_softmoe.plugin import windows
from napari_softmoe.plugin.state.opening import open_viewing
from napari_softmoe.plugin.view.camera import fit_slide
from napari_softmoe.workflows.practice import build_practice_study


def wait(condition=lambda: True):
    while not condition():
        QTest.qWait(50)
    QTest.qWait(1000)


def shoot(window, name):
    window.grab().save(str(Path(__file__).with_name("images") / f"{name}.jpg"), quality=88)


def signed_in(window):
    window.panel.sign_in.name.setCurrentText("screenshots")
    window.panel.sign_in.submit()
    return window.panel


def viewing(skin):
    panel = (window := windows.viewing_window(open_viewing(Path(skin)))).panel
    wait(lambda: panel.slide)
    panel.find_button.click()
    wait(lambda: not panel.busy)
    shoot(window, "viewer")
    window.close()


def teaching(skin):
    """One dab on the brightest false alarm."""
    slide = open_slide(skin)
    heatmap = score_slide(slide)
    viewer = windows.scoring_window(slide, heatmap)
    viewer.window.remove_dock_widget(next(iter(viewer.window.dock_widgets.values())))
    panel = viewer.window.add_plugin_dock_widget("napari-softmoe", "Teach")[1]
    wait(lambda: panel.session)
    fit_slide(viewer)
    wait()
    shoot(panel.toolbar.canvas_widget, "teach-before")
    row, column = np.unravel_index(np.nanargmax(heatmap.fine), heatmap.fine.shape)
    brightest = shapely.Point((column + 0.5) * heatmap.finest_px, (row + 0.5) * heatmap.finest_px)
    panel._dab(shapely.MultiPolygon([brightest.buffer(50 / slide.mpp)]))
    wait(lambda: not panel.busy)
    shoot(panel.toolbar.canvas_widget, "teach")
    viewer.close()


def practice(folder):
    study = build_practice_study(folder)
    first = study.entries()[0]
    viewer = windows.scoring_window(study.open_slide(first), open_heatmap(study.heatmap_path("starter", first.slide)))
    score = next(iter(viewer.window.dock_widgets.values()))
    wait(lambda: score.scoring and score.scoring.per_second and not score.results.measures.busy)
    shoot(viewer.window._qt_window, "score")
    viewer.window.remove_dock_widget(score)
    widget = viewer.window.add_plugin_dock_widget("napari-softmoe", "Study")[1]
    widget.open(study.folder)
    wait(widget.slides.rowCount)
    widget.slides.cellDoubleClicked.emit(0, 0)
    wait()
    shoot(viewer.window._qt_window, "study")
    viewer.close()

    panel = signed_in(window := windows.grading_window(open_round(study)))
    while wait(lambda: panel.ready) or panel.heatmap.info.slide != first.slide:
        panel.buttons.by_key["0"].click()
    shoot(window, "grade")
    window.close()

    panel = signed_in(window := windows.drawing_window(study))
    wait(lambda: panel.drawing)
    lesion = read_regions(regions_path(study, "synthetic B", first.slide)).union()
    panel.change(lambda drawing: drawing.stroke("tumor", shapely.get_coordinates(lesion)))
    wait()
    shoot(window, "annotate")
    window.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NAPARI_SOFTMOE_DATA"] = scratch  # no stroke or heatmap of yours is shown
        if sys.argv[2:]:  # a practice study that is already built saves time
            shutil.copytree(sys.argv[2], Path(scratch, "practice"))
        viewing(sys.argv[1])
        teaching(sys.argv[1])
        practice(Path(scratch, "practice"))
