"""How quickly the windows answer. Each part runs in a process of its own.

xvfb-run -s "-screen 0 1366x768x24" python benchmarks/windows.py WORK [PART]

The parts are opening, panning, scoring, measuring, grading, drawing and teaching.
"""

import gc
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
import psutil
from measures import made_up_section
from measuring import machine, peak_mb
from mosaics import gigapixel, scan_at_40x
from PIL import Image
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from scipy import special
from skimage.measure import block_reduce

from napari_softmoe import Heatmap, Regions, Slide, Study, load_model, open_slide, open_study, save_heatmap
from napari_softmoe.grading.rounds import RoundOptions, draw_round
from napari_softmoe.heatmaps.embeddings import keep_embeddings, quantised
from napari_softmoe.heatmaps.findings import Findings
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.models.predictor import WIDE_TILES
from napari_softmoe.plugin import windows
from napari_softmoe.plugin.state.viewing import ViewedSlide, ViewingSession
from napari_softmoe.regions.regions import Region, repaired
from napari_softmoe.study.intake.run import take_in

CASES = 12


def until(condition: Callable[[], object], ticks: list[float] | None = None) -> float:
    """Run the window until something is so, and return how long that took. ``ticks`` gets each time it was awake."""

    def look() -> None:
        ticks is None or ticks.append(time.monotonic())
        condition() and loop.quit()

    began, loop, timer = time.monotonic(), QEventLoop(), QTimer(interval=5, timeout=look)
    timer.start()
    loop.exec()
    timer.stop()
    return time.monotonic() - began


def next_frame(canvas: object) -> float:
    frames: list[bool] = []
    canvas.frameSwapped.connect(lambda: frames.append(True), Qt.ConnectionType.SingleShotConnection)
    canvas.update()
    return until(lambda: frames)


def opening(work: Path) -> None:
    path, viewer = gigapixel(work / "giga" / "0.tif", 100_000), napari.Viewer()
    next_frame(canvas := viewer.window._qt_viewer.canvas.native)
    began = time.monotonic()
    viewer.open(path, plugin="napari-softmoe")
    next_frame(canvas)
    print(f"A 100,000 px square slide is on screen in {time.monotonic() - began:.2f} s; peak {peak_mb():.0f} MB")


def panning(work: Path) -> None:
    """Drag across a real 40x scan at its full resolution, by a tenth of the window and by a whole one."""
    viewer = napari.Viewer()
    (layer,) = viewer.open(scan_at_40x(work, 5, 5), plugin="napari-softmoe")
    next_frame(canvas := viewer.window._qt_viewer.canvas.native)
    pixel = layer.scale[-1]
    viewer.scene.camera.zoom = 1 / pixel
    for row, step_px in ((5000, 100), (8000, 1000)):
        times = []
        for step in range(14):
            began = time.monotonic()
            viewer.scene.camera.center = (row * pixel, (3500 + step * step_px) * pixel)
            next_frame(canvas)
            next_frame(canvas)
            times.append(time.monotonic() - began)
        say(f"A pan of {step_px} px", times[1:])


def scoring(work: Path) -> None:
    viewer = windows.scoring_window(open_slide(scan_at_40x(work, 5, 5)))
    widget, ticks = next(iter(viewer.window.dock_widgets.values())), []
    gc.freeze()  # as `windows.run` does
    until(lambda: "to go" in widget.status.text())
    began = time.monotonic()
    QTimer.singleShot(20, widget.score_button.click)
    until(lambda: widget.results.heatmap and not np.isnan(widget.results.heatmap.finest).all(), ticks)
    next_frame(viewer.window._qt_viewer.canvas.native)
    first, early = time.monotonic() - began, np.diff(ticks).max()
    until(lambda: not widget.running, ticks := [])
    stalls = np.diff(ticks)
    print(f"First tiles on screen after {first:.2f} s; the longest stall until then is {1000 * early:.0f} ms")
    print(
        f"Then, over {stalls.sum():.0f} s: {(stalls > 0.2).sum()} over 200 ms, the longest {1000 * stalls.max():.0f} ms"
    )


def smooth_noise(shape: tuple[int, ...], grain: int, rng: np.random.Generator) -> np.ndarray:
    coarse = rng.standard_normal([side // grain + 2 for side in shape], np.float32)
    return np.asarray(Image.fromarray(coarse).resize(shape[::-1], Image.Resampling.BICUBIC))


def fine_heatmap(slide: Slide, rng: np.random.Generator, **about: object) -> Heatmap:
    """Make up a fine map with 25 µm pixels and several hundred ragged lesions."""
    size = {name: getattr(slide, name) for name in ("width", "height", "mpp", "fingerprint")}
    info = HeatmapInfo(slide=slide.id, model="m", cell_px=200 / slide.mpp, fine_px=25 / slide.mpp, **size, **about)
    fine = 4 * smooth_noise(info.fine_shape, 24, rng) + smooth_noise(info.fine_shape, 4, rng) - 4
    logit = block_reduce(fine, info.patches, np.mean)
    status = np.full(logit.shape, 2, np.uint8)
    return Heatmap(info, special.expit(logit), logit, status, np.zeros_like(status), special.expit(fine))


def measuring(work: Path) -> None:
    """A heatmap of 200 mm² has just been finished. The slide under it only has to have its size."""
    slide = open_slide(gigapixel(work / "giga-20mm.tif", 80_000))
    window = windows.viewing_window(ViewingSession([ViewedSlide(slide.address)], load_model()))
    panel = window.panel
    gc.freeze()
    until(lambda: panel.slide)
    waits = []
    for seed in range(5):
        heatmap = made_up_section(np.random.default_rng(seed)).with_info(fingerprint=slide.fingerprint)
        began = time.monotonic()
        panel.measures.clear()
        panel.measures.measure(panel.slide, partial(Findings.of, heatmap))
        until(lambda: panel.measures.findings)
        waits.append(time.monotonic() - began)
        until(lambda: not panel.busy)
    say("From a heatmap of 200 mm² to its sentence and its list of lesions", waits)
    window.close()


def gigapixel_study(work: Path) -> Study:
    folder = work / f"study-{CASES}"
    if not folder.exists():
        rows = [f"{gigapixel(work / 'giga' / f'{n}.tif', 100_000, n).stem},malignant,test\n" for n in range(CASES)]
        (work / "giga.csv").write_text("slide,label,split\n" + "".join(rows))
        take_in(folder, work / "giga.csv", work / "giga")
        study = open_study(folder)
        for number, entry in enumerate(study.entries()):
            heatmap = fine_heatmap(study.open_slide(entry), np.random.default_rng(number), origin="imported")
            save_heatmap(heatmap, study.heatmap_path("m", entry.slide))
    return open_study(folder)


def signed_in(window: Any) -> Any:
    gc.freeze()  # as `windows.run` does
    window.panel.sign_in.name.setCurrentText(uuid.uuid4().hex)
    window.panel.sign_in.submit()
    until(lambda: window.panel.ready)
    return window.panel


def rest(seconds: float) -> None:
    end = time.monotonic() + seconds
    until(lambda: time.monotonic() > end)


def say(what: str, seconds: list[float]) -> None:
    print(f"{what}: median {1000 * np.median(seconds):.0f} ms, max {1000 * max(seconds):.0f} ms of {len(seconds)}")


def grading(work: Path) -> None:
    round_, _ = draw_round(gigapixel_study(work), f"{time.time():.0f}", RoundOptions(["m"]))
    window = windows.grading_window(round_)
    panel = signed_in(window)
    waits, megabytes = [], []
    for _ in range(CASES - 1):
        rest(1.5)
        began = time.monotonic()
        panel.buttons.by_key["1"].click()
        until(lambda: panel.ready)
        waits.append(time.monotonic() - began)
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    say("From a key to the next case, drawn with its fine map and taking keys", waits)
    print(f"Memory halfway and at the end: {megabytes[len(megabytes) // 2]:.0f} and {megabytes[-1]:.0f} MB")
    window.close()


def mouse(action: Callable[..., None], overlay: Any, x: float, y: float) -> float:
    """Press, move or release, and return how long it takes until the window shows all that follows from that."""
    window = overlay.window()
    buttons = () if action.__name__ == "mouseMove" else (Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    began = time.monotonic()
    action(window.windowHandle(), *buttons, overlay.mapTo(window, QPoint(round(x), round(y))))
    QApplication.processEvents()
    return time.monotonic() - began


def drawing(work: Path) -> None:
    window = windows.drawing_window(gigapixel_study(work))
    panel = signed_in(window)
    overlay = panel.toolbar.overlay
    rng = np.random.default_rng(0)
    angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    outlines = [
        np.c_[np.cos(angle), np.sin(angle)] * rng.normal(1200, 25, (200, 1)) + (2000 + 4000 * column, 2500 + 5000 * row)
        for row, column in np.ndindex(20, 25)
    ]
    regions = Regions(tuple(Region(repaired(outline)) for outline in outlines))
    panel.change(lambda drawing: drawing.add(regions))
    for view in ("the whole slide", "10x"):
        if view == "10x":
            panel.toolbar.objectives[10].click()
        rest(1)
        moves, saves, wands = [], [], []
        panel.toolbox.tool_buttons["brush"].click()
        for y in range(200, 600, 50):
            mouse(QTest.mousePress, overlay, 200, y)
            moves += [mouse(QTest.mouseMove, overlay, x, y + 20 * np.sin(x / 30)) for x in range(205, 400, 8)]
            saves.append(mouse(QTest.mouseRelease, overlay, 400, y))
        panel.toolbox.tool_buttons["wand"].click()
        for y in range(200, 600, 80):
            wands.append(mouse(QTest.mousePress, overlay, 600, y) + mouse(QTest.mouseRelease, overlay, 600, y))
        say(f"500 regions, at {view}: a move of the brush drawn", moves)
        say("  a stroke saved and shown", saves)
        say("  the wand's area found, saved and shown", wands)
    window.close()


def teaching(work: Path) -> None:
    """The embeddings are made up. Their values do not change the time."""
    slide = open_slide(gigapixel(work / "giga-200mm2.tif", 56_600))
    rng = np.random.default_rng(0)
    heatmap = fine_heatmap(slide, rng, model_key="made up")
    for cell in np.ndindex(*(-(-side // WIDE_TILES) for side in heatmap.grid.shape)):
        vectors = rng.normal(size=(WIDE_TILES * heatmap.info.patches,) * 2 + (96,))
        keep_embeddings(heatmap.info, cell, quantised(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)))
    window = windows.scoring_window(slide, heatmap)
    window.window.remove_dock_widget(next(iter(window.window.dock_widgets.values())))
    panel = window.window.add_plugin_dock_widget("napari-softmoe", "Teach")[1]
    gc.freeze()
    until(lambda: panel.session)
    panel.toolbar.objectives[5].click()
    overlay = panel.toolbar.overlay
    views, slides = [], []
    for number in range(10):
        panel.ink_buttons[("tumor", "other")[number % 2]].click()
        rest(0.5)
        before = panel.active.heatmap
        mouse(QTest.mousePress, overlay, 100 + 40 * number, 300)
        began = time.monotonic()
        mouse(QTest.mouseRelease, overlay, 100 + 40 * number, 300)
        until(lambda before=before: panel.active.heatmap is not before)
        next_frame(panel.toolbar.canvas_widget)
        views.append(time.monotonic() - began)
        until(lambda: not panel.busy)
        next_frame(panel.toolbar.canvas_widget)
        slides.append(time.monotonic() - began)
    say("On 200 mm² of tissue, from a dab to the corrected view at 5x", views)
    say("  to the whole slide with its outline", slides)
    print(f"  peak {peak_mb():.0f} MB")
    window.close()


PARTS = {part.__name__: part for part in (opening, panning, scoring, measuring, grading, drawing, teaching)}

if __name__ == "__main__":
    if sys.argv[2:]:
        with tempfile.TemporaryDirectory() as data:
            os.environ["NAPARI_SOFTMOE_DATA"] = data  # no heatmap or stroke is left from an earlier run
            PARTS[sys.argv[2]](Path(sys.argv[1]).resolve())
    else:
        print(machine(), flush=True)
        for name in PARTS:
            subprocess.run([sys.executable, *sys.argv, name], check=True)
