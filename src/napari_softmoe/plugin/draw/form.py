"""What drawing in a study and outside one have in common."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import shapely
from qtpy.QtWidgets import QFileDialog, QInputDialog

from napari_softmoe.annotation.editing import Drawing, Ink, Piece, unreviewed_warning
from napari_softmoe.annotation.notes import Note, read_note, write_note
from napari_softmoe.annotation.session import STATUS_WORDS
from napari_softmoe.core.errors import RegionsError
from napari_softmoe.core.words import capitalised
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.draw.overlap import ASSISTED, OverlapPanel
from napari_softmoe.plugin.draw.toolbox import Toolbox
from napari_softmoe.plugin.parts.controls import (
    CAUTION,
    Line,
    Messages,
    Notice,
    Question,
    Text,
    button,
    column,
    file_filter,
    heading,
    row,
)
from napari_softmoe.plugin.parts.keys import CommentBox, bind, keyed_button
from napari_softmoe.plugin.parts.panel import OnClose, Panel
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.areas import Area
from napari_softmoe.plugin.view.overlay_widget import Point
from napari_softmoe.plugin.view.region_layers import region_areas
from napari_softmoe.plugin.view.toolbar import toolbar_of
from napari_softmoe.regions import files, masks
from napari_softmoe.regions.regions import DrawingStatus, Kind
from napari_softmoe.slides.slide import Slide

Change = Callable[[Drawing], object]
HOW = "Every stroke is saved. Drag with the right button to move, and scroll to zoom."
_MEANINGS = {
    "Tumour": "tumor",
    "Not tumour": "other",
    "Ignore": "ignore",
    "Reviewed area": "reviewed",
    "Cut out of the tumour": "cut_out",
    "Leave it out": "skip",
}
_MESSAGES_PX = 124
_PICKED_COLOUR = "#ffe000"
_UNSAVED_COLOUR = "#ff00ff"


class DrawForm(Panel):
    """A view of a `Drawing`."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = canvas.watch(viewer)
        self.toolbar = toolbar_of(viewer)
        self.slide: Slide | None = None
        self.drawing: Drawing | None = None
        self.heatmap: Heatmap | None = None
        self.picked: Piece | None = None
        self._note = Note()
        self._unsaved: list[tuple[shapely.MultiPolygon, Change]] = []
        self.title = heading("")
        self.state = Line()
        self.saved = Text()
        self.warning = Notice(CAUTION)
        self.notice = Notice()
        self.question = Question()
        self.overlap = OverlapPanel(self.viewer)
        self.toolbox = Toolbox(self.toolbar.overlay, self._drawn, self._pick, self._reclassify, self._reshape)
        self.undo_button = keyed_button("Undo", "Ctrl+Z", partial(self._undo_or_redo, Drawing.undo), "Ctrl+Z")
        self.redo_button = keyed_button(
            "Redo", "Ctrl+Shift+Z Ctrl+Y", partial(self._undo_or_redo, Drawing.redo), "Ctrl+Y"
        )
        self.delete_button = button("Delete", self._delete, "Delete the selected region.")
        self.retry_button = button("Save the stroke again", self._save_strokes)
        self.done_button = keyed_button("Done (D)", "D", partial(self._ask_to_finish, "done"), "All tumour is drawn.")
        tip = "You looked, and there is none."
        self.none_button = keyed_button("No tumour (N)", "N", partial(self._ask_to_finish, "no_tumor"), tip)
        import_button = button("Import…", self._import, "From QuPath, ASAP, ImageScope, HALO, NDP.view or a mask.")
        self.comment = CommentBox()
        self.comment.ended.connect(self._save_note)
        tip = "The slide still counts. The report lists it."
        self.unsure = keyed_button("Unsure (Q)", "Q", self._save_note, tip, checkable=True)
        said = self.notice, self.retry_button, self.question, self.warning, self.overlap, self.saved
        self.messages = Messages(_MESSAGES_PX, *said)
        self.controls = column(
            self.toolbox,
            row(self.undo_button, self.redo_button, self.delete_button, import_button),
            row(self.done_button, self.none_button),
            row(self.comment, self.unsure),
            self.state,
            self.messages,
        )
        bind(self.controls, "Delete Backspace", self._delete)
        self.view_changed.connect(self._update_tools)
        OnClose(self, self._close)
        self.refresh()

    def _update_tools(self) -> None:
        self.toolbox.set_active(self.in_view() and self.drawing is not None)
        self._paint()

    def present(self, slide: Slide | None, drawing: Drawing | None) -> None:
        """Draw on a slide that is on the canvas."""
        self._keep_open_outline()
        self._save_note()
        self.picked = None
        self.slide = slide
        self.drawing = drawing
        self.heatmap = None
        self._unsaved = []
        self.toolbox.start_afresh()
        self._update_tools()
        self._show_note()
        self.refresh()

    def _show_note(self) -> None:
        self._note = Note()
        with self.notice.catching(keep=True):
            self._note = read_note(self.drawing.path) if self.drawing else Note()
        self.comment.setText(self._note.comment)
        self.unsure.setChecked(self._note.unsure)
        for control in (self.comment, self.unsure):
            control.setEnabled(self.drawing is not None)

    def _save_note(self) -> bool:
        """Tell whether the comment and the doubt on screen are on disk."""
        self.comment.end()
        note = Note(comment=self.comment.text().strip(), unsure=self.unsure.isChecked())
        if self.drawing and note != self._note:
            with self.notice.catching():
                write_note(self.drawing.path, note)
                self._note = note
                self.saved.setText("Saved: your note on this slide.")
        return self.drawing is None or note == self._note

    def refresh(self) -> None:
        """Show what is on disk."""
        drawing = self.drawing
        self.question.hide()
        self.undo_button.setEnabled(drawing is not None)  # also for the corners of an open polygon
        self.redo_button.setEnabled(bool(drawing and drawing.future))
        self.retry_button.setVisible(bool(self._unsaved))
        if drawing and self.heatmap:
            self.overlap.compare(self.heatmap, drawing.regions)
        else:
            self.overlap.clear()
        self._paint()
        assisted = ASSISTED if drawing and self.heatmap and drawing.regions.info.model_assisted else ""
        self.warning.tell(f"{unreviewed_warning(drawing.regions)} {assisted}".strip() if drawing else "")
        if drawing:
            seen = ", heatmap seen" if drawing.regions.info.heatmap_seen else ""
            if drawing.regions.info.model_assisted:
                seen = ", model-assisted"
            self.state.setText(f"Tumour: {drawing.tumour_area()}. {capitalised(STATUS_WORDS[drawing.status])}{seen}.")
        else:
            self.state.setText("")

    def _paint(self) -> None:
        areas = region_areas(self.drawing.regions) if self.drawing else []
        if not self.overlap.isHidden():  # a fill would tint the colours of the comparison
            areas = [replace(area, filled=False) for area in areas]
        areas += [Area(area, _UNSAVED_COLOUR) for area, _ in self._unsaved]
        if self.picked:
            areas.append(Area(self.picked.polygon, _PICKED_COLOUR, filled=self.picked.region.kind != "reviewed"))
        self.toolbox.select.offer(self.picked.polygon if self.picked else None)
        self.toolbar.show_areas(areas if self.in_view() else [], self)
        self.delete_button.setEnabled(self.picked is not None)

    def change(self, action: Change) -> bool:
        """Change the drawing, and tell whether that was saved."""
        saved = False
        if self.drawing:
            with self.notice.catching():
                action(self.drawing)
                saved = True
                self.saved.setText("")
                self.picked = None
            self.refresh()
        return saved

    def _edit(self, action: Change) -> bool:
        """Nothing is changed out of sight."""
        self.toolbar.active.show_overlays(True)
        return self.toolbar.active.slide_in_view and self.change(action)

    def _undo_or_redo(self, step: Change) -> None:
        """In an open polygon, undo takes back one corner. Any other open line is saved first, to be redone."""
        if step is Drawing.undo and self.toolbox.take_back_corner():
            return
        self.toolbox.finish()
        if self._unsaved:
            if step is Drawing.undo:
                self._unsaved.pop()
            self.refresh()
        else:
            self._edit(step)

    def _keep_open_outline(self) -> None:
        """Save what is unfinished before its slide goes, which it may have done already."""
        self.toolbox.finish()
        if self._unsaved:
            self.change(self._save_unsaved)

    def _drawn(self, area: shapely.MultiPolygon, erasing: bool) -> None:
        ink = self.toolbox.ink
        self._unsaved.append((area, lambda drawing: drawing.apply(ink, area, erasing=erasing)))
        self._save_strokes()

    def _save_unsaved(self, drawing: Drawing) -> None:
        while self._unsaved:
            _, stroke = self._unsaved[0]
            stroke(drawing)
            del self._unsaved[0]

    def _save_strokes(self) -> None:
        """A stroke that could not be saved stays on screen, to be tried again."""
        self._edit(self._save_unsaved)

    def _pick(self, at: Point | None, kind: Kind | None = None) -> None:
        piece = self.drawing.piece_at(*at, kind) if self.drawing and at else None
        if piece is not self.picked:
            self.picked = piece
            self.toolbar.active.show_overlays(True)
            self._paint()

    def _reclassify(self, ink: Ink) -> None:
        piece = self.picked
        if piece and ink != "cut_out" and ink != "erase":
            self._edit(lambda drawing: drawing.reclassify(piece, ink))

    def _reshape(self, area: shapely.MultiPolygon) -> None:
        """The region stays picked, for its next corner."""
        piece = self.picked
        if piece and not area.is_empty and self._edit(lambda drawing: drawing.reshape(piece, area)):
            self._pick(max(area.geoms, key=lambda part: part.area).point_on_surface().coords[0], piece.region.kind)

    def _delete(self) -> None:
        piece = self.picked
        if not self.toolbox.take_back_corner() and piece:
            self._edit(lambda drawing: drawing.delete(piece))

    def _import(self) -> None:
        kinds = file_filter("Regions and masks", (*files.SUFFIXES, *masks.SUFFIXES))
        if path := QFileDialog.getOpenFileName(self, "Import regions", filter=kinds)[0]:
            self._edit(partial(self._add_file, Path(path)))

    def _add_file(self, path: Path, drawing: Drawing) -> None:
        slide_path = self.slide.path if self.slide else None
        classes = {}
        for name in files.read_regions(path, slide=slide_path).unmapped:
            # Qt takes the question for HTML if it starts with a tag; the word joiner prevents that.
            question = f"What is '{name}' in this file?".replace("<", "<\u2060")
            meaning, chosen = QInputDialog.getItem(self, "Import", question, list(_MEANINGS), editable=False)
            if not chosen:
                return
            classes[name] = _MEANINGS[meaning]
        drawing.add(files.read_regions(path, classes, slide=slide_path))

    def may_leave(self) -> bool:
        """Tell whether all that is on screen is on disk, and say so if it is not."""
        if self.toolbox.unfinished:
            self.notice.tell(RegionsError("An outline", "is still open", "Close it, or press Escape to drop it."))
        elif self._unsaved:
            self.notice.tell(RegionsError("A stroke", "is not saved", "Save it again, or press Ctrl+Z to drop it."))
        return not (self.toolbox.unfinished or self._unsaved) and self._save_note()

    def _ask_to_finish(self, status: DrawingStatus) -> None:
        if not self.toolbar.active.slide_in_view or not self.may_leave():
            return
        if status == "done" and self.drawing and unreviewed_warning(self.drawing.regions):
            self.question.ask("Leave that tumour out of the figures?", "Yes, done", partial(self.finish, status))
        else:
            self.finish(status)

    def finish(self, status: DrawingStatus) -> None:
        if self.change(lambda drawing: drawing.finish(status)):
            self.saved.setText(f"Saved: {STATUS_WORDS[status]}.")

    def _close(self) -> None:
        self._keep_open_outline()
        self._save_note()
        self.drawing = None
        self.toolbox.set_active(False)
        self.toolbar.show_areas([], self)
