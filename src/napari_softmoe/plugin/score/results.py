"""The lower half of the Score widget: verdict, display style, hotspots, saving."""

from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QComboBox, QFileDialog, QListWidget, QVBoxLayout, QWidget

from napari_softmoe.geometry import world_to_slide
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.lesions import Hotspot, find_hotspots
from napari_softmoe.heatmaps.store import SUFFIX, save_heatmap
from napari_softmoe.plugin.parts.controls import Notice, Text, button, row
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import find_layers
from napari_softmoe.qupath.objects import export_heatmap


def write_heatmap_file(heatmap: Heatmap, path: Path) -> None:
    """Write a heatmap in the format that the name asks for."""
    write = export_heatmap if path.suffix.lower() == ".geojson" else save_heatmap
    write(heatmap, path)


class ResultsPanel(QWidget):  # type: ignore[misc]
    """A view of one heatmap. It is disabled while there is none."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.heatmap: Heatmap | None = None
        self._hotspots: list[Hotspot] = []
        self.verdict, self.cursor_value, self.notice = Text(style="font-weight: bold"), Text(), Notice()
        self.style_box, self.hotspots = QComboBox(), QListWidget()
        self.style_box.addItems(canvas.STYLES)
        self.style_box.setToolTip("Rank makes every slide hot somewhere. Outline shows the cells above the cutoff.")
        self.hotspots.setFixedHeight(100)
        self.save_button = button("Save heatmap…", lambda: self._save(SUFFIX, "Heatmap"))
        self.export_button = button("For QuPath…", lambda: self._save(".geojson", "QuPath objects"), "Export GeoJSON.")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 4, 0, 0)
        for part in (self.verdict, row("Show", self.style_box), Text("Hotspots (click to go there)"), self.hotspots):
            layout.addWidget(part)
        for part in (self.cursor_value, row(self.save_button, self.export_button), self.notice):
            layout.addWidget(part)
        self.style_box.currentTextChanged.connect(lambda: self.heatmap and self.display(self.heatmap))
        self.hotspots.currentRowChanged.connect(self._fly)
        self.hotspots.itemClicked.connect(lambda item: self._fly(self.hotspots.row(item)))
        viewer.cursor.events.position.connect(self._hover)
        self.setEnabled(False)

    def display(self, heatmap: Heatmap, *, create: bool = True) -> None:
        """Put a heatmap on the canvas and in the panel."""
        canvas.show_heatmap(self.viewer, heatmap, self.style_box.currentText(), create=create)
        self.show_heatmap(heatmap if find_layers(self.viewer, "probability", heatmap.info.fingerprint) else None)

    def show_heatmap(self, heatmap: Heatmap | None) -> None:
        """Describe a heatmap that is on the canvas."""
        self.heatmap = heatmap
        self.setEnabled(heatmap is not None)
        self.verdict.setText(f"{heatmap.verdict}\nModel: {heatmap.info.model}" if heatmap else "")
        hotspots = find_hotspots(heatmap) if heatmap else []
        if hotspots != self._hotspots:
            self._hotspots = hotspots
            self.hotspots.blockSignals(True)
            self.hotspots.clear()
            self.hotspots.addItems(
                [f"{n}.  {spot.probability:.6f}  {spot.flags}" for n, spot in enumerate(hotspots, 1)]
            )
            self.hotspots.blockSignals(False)

    def _fly(self, index: int) -> None:
        if self.heatmap and index >= 0:
            canvas.fly_to(self.viewer, self._hotspots[index].xy, self.heatmap.info.mpp, self.heatmap.info.cell_px)

    def _hover(self, event: object) -> None:
        # napari's status bar shows three digits, too few near 1.
        if self.heatmap:
            x, y = world_to_slide(self.viewer.cursor.position[-2:], self.heatmap.info.mpp)
            described = self.heatmap.describe(x, y)
            self.cursor_value.setText(described and f"Under the cursor: {described}")

    def _save(self, suffix: str, kind: str) -> None:
        if heatmap := self.heatmap:
            name = QFileDialog.getSaveFileName(self, "Save", heatmap.info.slide + suffix, f"{kind} (*{suffix})")[0]
            with self.notice.catching():
                if name:
                    write_heatmap_file(
                        heatmap, Path(name if name.endswith(Path(f"x{suffix}").suffix) else name + suffix)
                    )
