"""How quickly the windows answer. Each part runs in a process of its own.

xvfb-run -s "-screen 0 1366x768x24" python benchmarks/windows.py WORK [opening | scoring | grading]
"""

import gc
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import napari
import numpy as np
import psutil
from measuring import machine, peak_mb
from mosaics import gigapixel, scan_at_40x
from qtpy.QtCore import QEventLoop, QTimer
from scipy import ndimage, special

from napari_softmoe import Heatmap, load_model, open_slide, open_study, save_heatmap
from napari_softmoe.plugin import windows
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.scoring.runtime import choose_engine
from napari_softmoe.study.intake import init_study
from napari_softmoe.study.rounds import RoundOptions, draw_round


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
    canvas.frameSwapped.connect(lambda: frames.append(True))
    canvas.update()
    return until(lambda: frames)


def opening(work: Path) -> None:
    path, viewer = gigapixel(work / "giga" / "0.tif", 100_000), napari.Viewer()
    next_frame(canvas := viewer.window._qt_viewer.canvas.native)
    began = time.monotonic()
    viewer.open(path, plugin="napari-softmoe")
    next_frame(canvas)
    print(f"A 100,000 px square slide is on screen in {time.monotonic() - began:.2f} s; peak {peak_mb():.0f} MB")


def scoring(work: Path) -> None:
    viewer = windows.scoring_window(open_slide(scan_at_40x(work, 15, 14)))
    widget, ticks = next(iter(viewer.window.dock_widgets.values())), []
    gc.freeze()  # as `windows.run` does
    until(lambda: "to go" in widget.status.text())
    began = time.monotonic()
    QTimer.singleShot(20, widget.score_button.native.click)
    until(lambda: widget.results.heatmap and widget.results.heatmap.scored.any(), ticks)
    next_frame(viewer.window._qt_viewer.canvas.native)
    first, early = time.monotonic() - began, np.diff(ticks).max()
    until(lambda: not widget.running, ticks := [])
    stalls = np.diff(ticks)
    print(f"First cells on screen after {first:.2f} s; the longest stall until then is {1000 * early:.0f} ms")
    print(
        f"Then, over {stalls.sum():.0f} s: {(stalls > 0.2).sum()} over 200 ms, the longest {1000 * stalls.max():.0f} ms"
    )


def grading(work: Path) -> None:
    folder, rng = work / "grading", np.random.default_rng(0)
    if not folder.exists():
        rows = [f"{gigapixel(work / 'giga' / f'{n}.tif', 100_000, n).stem},malignant,test\n" for n in range(98)]
        (work / "giga.csv").write_text("slide,label,split\n" + "".join(rows))
        init_study(folder, work / "giga.csv", work / "giga")
        study, scorer = open_study(folder), Scorer(load_model(), choose_engine(exact=True))
        for entry in study.entries():  # synthetic heatmaps
            info = scorer.describe(study.open_slide(entry))
            logit = (ndimage.gaussian_filter(rng.normal(size=info.grid.shape), 3) * 30 - 4).astype(np.float32)
            status, quality = np.full(logit.shape, 2, np.uint8), np.zeros(logit.shape, np.uint8)
            save_heatmap(
                Heatmap(info, special.expit(logit), logit, status, quality), study.heatmap_path("m", entry.slide)
            )
    round_, _ = draw_round(open_study(folder), f"{time.time():.0f}", RoundOptions(["m"]))
    window = windows.grading_window(round_)
    panel, waits, megabytes = window.panel, [], []
    gc.freeze()
    panel.sign_in.name.setCurrentText("synthetic")
    panel.sign_in.submit()
    until(lambda: panel.ready)
    for _ in range(97):
        looked = time.monotonic() + 0.5
        until(lambda looked=looked: time.monotonic() > looked)
        panel.grades["1"].click()
        until(lambda: panel.ready)
        waits.append(time.monotonic() - looked)
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    print(
        f"From a key to the next case, drawn and taking keys: median {np.median(waits):.2f} s, max {max(waits):.2f} s"
    )
    print(f"Memory at cases 10, 50 and 98: {', '.join(f'{megabytes[n - 2]:.0f}' for n in (10, 50, 98))} MB")
    window.close()


if __name__ == "__main__":
    if sys.argv[2:]:
        {part.__name__: part for part in (opening, scoring, grading)}[sys.argv[2]](Path(sys.argv[1]).resolve())
    else:
        print(machine(), flush=True)
        for name in ("opening", "scoring", "grading"):
            subprocess.run([sys.executable, *sys.argv, name], check=True)
