"""The lower half of the Score widget: verdict, extra layers, hotspots, saving."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QFileDialog, QListWidget, QSizePolicy, QWidget

from napari_softmoe.core.geometry import world_to_slide
from napari_softmoe.core.words import capitalised
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.lesions import Hotspot, find_hotspots
from napari_softmoe.heatmaps.store import SUFFIX, save_heatmap
from napari_softmoe.interop.qupath.objects import export_heatmap
from napari_softmoe.plugin.parts.controls import CAUTION, Notice, Text, button, row, stack
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.active_slide import stage_of
from napari_softmoe.plugin.view.layers import KEY, ON_REQUEST, PROBABILITY, RANK, LayerData, heatmap_layers

_DIGITS = 3


def write_heatmap_file(heatmap: Heatmap, path: Path) -> None:
    """Write a heatmap in the format that the name asks for."""
    write = export_heatmap if path.suffix.lower() == ".geojson" else save_heatmap
    write(heatmap, path)


def _headline(heatmap: Heatmap) -> str:
    """Say what was outlined wherever the verdict alone would say too little."""
    label = heatmap.verdict.label
    if label == "benign" and heatmap.outlined:
        return f"Benign by its score, but outlined: {heatmap.outlined}"
    if label != "none":
        return label.capitalize()
    if heatmap.finished and not heatmap.info.gives_verdicts:
        return f"Outlined: {heatmap.outlined or 'nothing'}"
    return "No verdict"


def _details(heatmap: Heatmap) -> str:
    numbers = capitalised(heatmap.verdict.numbers)
    return ". ".join(filter(None, [numbers, f"Outline from {heatmap.cutoff:.2f}", f"Model: {heatmap.info.title}."]))


def describe(heatmap: Heatmap, ticked: frozenset[str]) -> list[LayerData]:
    """Describe a heatmap's layers as the boxes ask for them. It takes a while, and needs no window."""
    extras = [make(heatmap) for role, make in ON_REQUEST.items() if role in ticked]
    return [*heatmap_layers(heatmap, RANK if "rank" in ticked else PROBABILITY), *extras]


class ResultsPanel(QWidget):  # type: ignore[misc]
    """A view of the heatmap on stage. It is hidden while there is none."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.stage = stage_of(viewer)
        self.heatmap: Heatmap | None = None
        self._hotspots: list[Hotspot] = []
        self.verdict = Text(style="font-weight: bold; font-size: 15px")
        self.details = Text()
        self.reason = Notice(CAUTION)
        self.cursor_value = Text()
        self.notice = Notice()
        self.boxes = {
            "rank": QCheckBox("Rank", toolTip="Colour by rank on this slide, which makes every slide hot somewhere."),
            "lesions": QCheckBox("Lesions", toolTip="One colour for each lesion, with its area under the cursor."),
            "quality": QCheckBox("Quality flags", toolTip="Tiles with blur, folds, bubbles, marker or odd stain."),
        }
        for box in self.boxes.values():
            box.clicked.connect(self._restyle)
        self.hotspots = QListWidget(minimumHeight=44)
        self.hotspots.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.hotspots.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.hotspots.currentRowChanged.connect(self._fly)
        self.hotspots.itemClicked.connect(lambda item: self._fly(self.hotspots.row(item)))
        tip = "Heatmaps are saved by themselves. This makes a copy where you choose."
        self.save_button = button("Save a copy…", partial(self._save, SUFFIX, "Heatmap"), tip)
        self.export_button = button("For QuPath…", partial(self._save, ".geojson", "QuPath objects"), "As GeoJSON.")
        stack(
            self,
            self.verdict,
            self.details,
            self.reason,
            row(*self.boxes.values()),
            self.hotspots,
            self.cursor_value,
            row(self.save_button, self.export_button),
            self.notice,
        )
        self.layout().setStretchFactor(self.hotspots, 1)
        viewer.cursor.events.position.connect(self._hover)
        self.stage.changed.connect(self._follow)
        self.hide()

    @property
    def ticked(self) -> frozenset[str]:
        return frozenset(name for name, box in self.boxes.items() if box.isChecked())

    def display(self, heatmap: Heatmap) -> None:
        """Put a heatmap on the canvas."""
        with self.stage.arranging():
            for _ in canvas.heatmap_steps(self.viewer, describe(heatmap, self.ticked)):
                pass

    def _restyle(self) -> None:
        if self.heatmap:
            self.display(self.heatmap)

    def _follow(self) -> None:
        heatmap = self.stage.heatmap
        self.setVisible(heatmap is not None)
        if heatmap:
            self.boxes["rank"].setChecked(self.stage.top("probability").metadata[KEY].colours.shows == "rank")
            for role in ON_REQUEST:
                self.boxes[role].setChecked(bool(self.stage.layers(role)))
        if heatmap is not self.heatmap:
            self.heatmap = heatmap
            self.cursor_value.setText("")
            if heatmap:
                self._describe(heatmap)

    def _describe(self, heatmap: Heatmap) -> None:
        reason = heatmap.verdict.reason
        self.verdict.setText(_headline(heatmap))
        self.details.setText(_details(heatmap))
        self.reason.tell(capitalised(reason))
        hotspots = find_hotspots(heatmap)
        if hotspots != self._hotspots:
            self._hotspots = hotspots
            self.hotspots.blockSignals(True)
            self.hotspots.clear()
            for number, spot in enumerate(hotspots, 1):
                self.hotspots.addItem(f"Hotspot {number}:  {spot.probability:.{_DIGITS}f}  {spot.flags}")
            self.hotspots.blockSignals(False)

    def _fly(self, index: int) -> None:
        if self.heatmap and index >= 0:
            canvas.fly_to(self.viewer, self._hotspots[index].xy, self.heatmap.info.mpp, self.heatmap.info.cell_px)

    def _hover(self, event: object) -> None:
        if self.heatmap:
            x, y = world_to_slide(self.viewer.cursor.position[-2:], self.heatmap.info.mpp)
            described = self.heatmap.describe(x, y)
            self.cursor_value.setText(described and f"Under the cursor: {described}")

    def _save(self, suffix: str, kind: str) -> None:
        heatmap = self.heatmap
        if heatmap is None:
            return
        name = QFileDialog.getSaveFileName(self, "Save", heatmap.info.slide + suffix, f"{kind} (*{suffix})")[0]
        if name:
            has_suffix = Path(name).suffix == Path(f"x{suffix}").suffix
            with self.notice.catching():
                write_heatmap_file(heatmap, Path(name if has_suffix else name + suffix))
