"""The Annotate widget, which draws on the slide that is open in napari."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QFileDialog

from napari_softmoe.annotation.drawings import export_regions, user_regions_path
from napari_softmoe.annotation.editing import Drawing
from napari_softmoe.annotation.session import OpenDrawings
from napari_softmoe.core.storage import RESEARCH_USE, data_folder
from napari_softmoe.heatmaps.findings import Findings
from napari_softmoe.heatmaps.measures import Measures
from napari_softmoe.plugin.draw.form import HOW, DrawForm
from napari_softmoe.plugin.parts.controls import button, small_print
from napari_softmoe.plugin.view.measures_panel import MeasuresPanel
from napari_softmoe.regions.regions import Regions
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import Tissue, find_tissue


class AnnotateWidget(DrawForm):
    """Draws on whichever slide is in view, with no study."""

    def __init__(self, napari_viewer: Any) -> None:
        self.measures: MeasuresPanel | None = None
        self._tissue: tuple[Slide, Tissue] | None = None
        super().__init__(napari_viewer)
        self.measures = MeasuresPanel(self.toolbar, 104)
        self.measures.lesions.setMinimumHeight(124)
        self._drawings = OpenDrawings()
        folder = data_folder("regions")
        about = small_print(f"{HOW} Drawings are kept in {folder}, and come back with their slide. {RESEARCH_USE}")
        self.fill(
            self.title, self.controls, button("Export for QuPath…", self._export), self.measures, about, width=350
        )
        self.toolbar.active.changed.connect(self._follow)
        self.view_changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        active = self.toolbar.active
        slide = active.slide
        self.title.setText(slide.id if slide else "Open a slide")
        if slide is self.slide and self.drawing:
            with self.notice.catching(keep=True):
                if self.drawing.catch_up():
                    self.picked = None
                    self.refresh()
        elif slide is not self.slide:
            self.present(slide, None)
            with self.notice.catching():
                if slide:
                    self.present(slide, self._drawings.open(slide, user_regions_path(slide)))
        # While a heatmap fills, there is a new one twice a second.
        heatmap = active.heatmap if active.heatmap and active.heatmap.finished else None
        if self.drawing and self.in_view():
            if active.heatmap_in_view and not self.drawing.regions.info.heatmap_seen:
                self.change(Drawing.saw_heatmap)
            compared = heatmap if self.drawing.regions.info.heatmap_seen else None
            if compared is not self.heatmap:
                self.heatmap = compared
                self.refresh()
        elif self.heatmap:
            self.heatmap = None  # or the colours of the comparison would stay on under another widget
            self.refresh()

    def refresh(self) -> None:
        super().refresh()
        slide = self.slide
        if self.measures and slide and slide.mpp and self.drawing and self.drawing.regions.regions:
            self.measures.measure(slide, partial(self._findings, slide, self.drawing.regions))
        elif self.measures:
            self.measures.clear()

    def _findings(self, slide: Slide, regions: Regions) -> Findings:
        mpp = slide.require_mpp()
        if self._tissue is None or self._tissue[0] is not slide:
            self._tissue = slide, find_tissue(slide, mpp)
        return Findings(Measures.of_drawing(regions, self._tissue[1], (slide.width, slide.height), mpp), drawn=True)

    def _export(self) -> None:
        if self.drawing:
            name = f"{self.drawing.regions.info.slide}.geojson"
            if path := QFileDialog.getSaveFileName(self, "Export", name, "GeoJSON (*.geojson)")[0]:
                self.change(lambda drawing: export_regions(drawing.regions, Path(path), replace=True))

    def _close(self) -> None:
        self.toolbar.active.changed.disconnect(self._follow)
        self.view_changed.disconnect(self._follow)
        super()._close()
