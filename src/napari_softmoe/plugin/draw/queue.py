"""Drawing a study's slides, one after another, with the heatmap out of sight."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from napari_softmoe.annotation.drawings import known_people
from napari_softmoe.annotation.editing import Drawing
from napari_softmoe.annotation.session import STATUS_WORDS, AnnotationSession
from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.core.words import capitalised
from napari_softmoe.plugin.draw.form import HOW, DrawForm
from napari_softmoe.plugin.parts.background import Loader
from napari_softmoe.plugin.parts.case_list import CaseList, Move
from napari_softmoe.plugin.parts.controls import Line, button, column, row, small_print
from napari_softmoe.plugin.parts.sign_in import SignIn
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.layers import slide_layer
from napari_softmoe.plugin.view.overview import thumbnail
from napari_softmoe.regions.regions import DrawingStatus
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.study import Study
from napari_softmoe.study.worklist import Worklist

_STATES = (
    "Press Done when all tumour on a slide is drawn, or No tumour if there is none. A slide that you skip stays "
    "'not annotated' and counts in no figure. You can close the window and continue later."
)
_COMPARE = "Your drawing of this slide will no longer count as blind, and that cannot be undone."


@dataclass(frozen=True)
class _Loaded:
    slide: Slide
    drawing: Drawing


def _load(session: AnnotationSession, index: int) -> _Loaded:
    slide, drawing = session.load(session.scenes[index])
    thumbnail(slide)
    return _Loaded(slide, drawing)


class QueueWidget(DrawForm):
    """A view of an `AnnotationSession`."""

    session: AnnotationSession | None = None

    def __init__(self, viewer: Any, study: Study, splits: tuple[str, ...]) -> None:
        super().__init__(viewer)
        self.study = study
        self._splits = splits
        self._loader = Loader(self, self._failed)
        self._undrawn = False
        self.toolbar.canvas_widget.frameSwapped.connect(self._frame_drawn)
        self.caption = Line()
        self.who = Line()
        self.first_slide = ""
        """The id of a slide to begin with, in place of the first that is unfinished."""
        self.sign_in = SignIn("Draw the lesions", known_people(study), [HOW, _STATES], self._start)
        self.compare_button = button("Compare with the heatmap…", self._ask_to_compare, checkable=True)
        self.cases = CaseList(self._move)
        head = row(self.title, self.who)
        self.work = column(head, self.caption, self.controls, self.compare_button, self.cases, grows=self.cases)
        self.work.hide()
        self.fill(self.sign_in, self.work, small_print(RESEARCH_USE), width=350, grows=self.work)

    @property
    def ready(self) -> bool:
        """Whether a key would now finish the slide."""
        return self.session is not None and self.session.worklist.ready

    def _start(self, name: str) -> None:
        self.session = AnnotationSession(self.study, name, self._splits)
        self.who.setText(f"Drawing as {self.session.rater}")
        ids = [scene.id for scene in self.session.scenes]
        self.session.worklist.go(ids.index(self.first_slide) if self.first_slide in ids else None)
        self.work.show()
        self.setFocus()
        self._open(self.session)

    def _move(self, move: Move) -> None:
        if self.session and self.may_leave() and move(self.session.worklist):
            self._open(self.session)
        self._show_progress()

    def _open(self, session: AnnotationSession) -> None:
        self._undrawn = False
        self.notice.tell()
        self.title.setText(f"Slide {session.worklist.index + 1} of {len(session.scenes)}")
        self._loader.request(partial(_load, session, session.worklist.index), self._show)
        self.present(None, None)

    def _show(self, loaded: _Loaded) -> None:
        canvas.swap(self.viewer, [slide_layer(loaded.slide, "slide")])
        self.present(loaded.slide, loaded.drawing)
        self._undrawn = True

    def _failed(self, error: Exception) -> None:
        canvas.remove(self.viewer)
        self._show_progress()
        self.notice.report(error)

    def _frame_drawn(self) -> None:
        if self._undrawn and self.session:
            self._undrawn = False
            self.session.worklist.drawn()

    def refresh(self) -> None:
        super().refresh()
        if self.session:
            if self.drawing:
                self.session.changed(self.drawing)
            self.compare_button.setChecked(self.heatmap is not None)
            self._show_progress()

    def _show_progress(self) -> None:
        session = self.session
        if session is None:
            return
        self.cases.show_worklist(
            session.worklist, lambda index: f"{index + 1}.  {STATUS_WORDS[session.statuses[index]]}"
        )
        scene = session.scene
        count = session.scene_count(scene.entry)
        remarks = [
            "Loading…" if self._loader.busy else capitalised(scene.entry.organ),
            f"Scene {scene.number} of {count} on this glass" if count > 1 else "",
        ]
        self.caption.setText(". ".join(filter(None, remarks)))

    def finish(self, status: DrawingStatus) -> None:
        session = self.session
        counted = False
        if session and self.drawing:
            with self.notice.catching():
                counted = session.finish(self.drawing, status)
            self.refresh()
        if counted and session:
            thanks = " All slides are finished. Thank you." if session.worklist.finished == len(session.scenes) else ""
            self.saved.setText(f"Saved: slide {session.worklist.index + 1}, {STATUS_WORDS[status]}.{thanks}")
            self._move(Worklist.advance)

    def _ask_to_compare(self) -> None:
        if self.heatmap or not self.drawing:
            self.heatmap = None
            self.refresh()
        elif self.drawing.regions.info.heatmap_seen:
            self.change(self._compare)
        else:
            self.compare_button.setChecked(False)
            self.question.ask(_COMPARE, "Show the heatmap", partial(self.change, self._compare), "Stay blind")

    def _compare(self, drawing: Drawing) -> None:
        if self.session:
            heatmap = self.session.heatmap(self.session.scene)
            drawing.saw_heatmap()  # on disk before it is on screen
            self.heatmap = heatmap

    def _close(self) -> None:
        super()._close()
        self._loader.close()
        if self.session:
            self.session.close()
        self.session = None
