"""The panel of the plain viewer: one button, the result in a sentence, and the lesions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QInputDialog, QMenu, QProgressBar, QWidget

from napari_softmoe.core.geometry import PLAUSIBLE_MPP
from napari_softmoe.core.storage import RESEARCH_USE
from napari_softmoe.heatmaps.findings import Findings, case_sentence, verdict_sentence
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.plugin.parts.background import Loader, in_background
from napari_softmoe.plugin.parts.catalogue import choose_model_folder
from napari_softmoe.plugin.parts.controls import (
    CAUTION,
    PRIMARY,
    Notice,
    Text,
    button,
    file_filter,
    heading,
    keeping_room,
    open_file,
    row,
    small_print,
)
from napari_softmoe.plugin.parts.keys import bind, keyed_button
from napari_softmoe.plugin.parts.lists import plain_list
from napari_softmoe.plugin.parts.panel import OnClose, Panel
from napari_softmoe.plugin.score.summary import save_summary
from napari_softmoe.plugin.state.recent_models import remember_model
from napari_softmoe.plugin.state.viewing import ViewedSlide, ViewingSession
from napari_softmoe.plugin.view import canvas
from napari_softmoe.plugin.view.camera import visible_box
from napari_softmoe.plugin.view.layers import LayerData, heatmap_layers, slide_layer
from napari_softmoe.plugin.view.measures_panel import MeasuresPanel
from napari_softmoe.plugin.view.overview import thumbnail
from napari_softmoe.plugin.view.toolbar import toolbar_of
from napari_softmoe.slides.address import find_addresses
from napari_softmoe.slides.files import SUFFIXES
from napari_softmoe.slides.slide import Slide, check_mpp

_REFRESH_MS = 500
_OVERVIEW_PX = 124
_INVITATION = "Press Find tumour. The model then outlines what it finds suspicious."
_ASK_MPP = "This slide does not state its resolution.\nMicrometres per pixel (about 0.25 at 40x, and 0.5 at 20x):"


def _load(viewed: ViewedSlide) -> tuple[Slide, Heatmap | None, list[LayerData]]:
    slide, heatmap = viewed.load()
    thumbnail(slide)
    return slide, heatmap, heatmap_layers(heatmap, labels=False) if heatmap else []


class ViewerPanel(Panel):
    """A view of a `ViewingSession`. ``in_napari`` opens a slide and its heatmap with all the other tools."""

    def __init__(self, viewer: Any, session: ViewingSession, in_napari: Callable[[Slide, Heatmap | None], Any]) -> None:
        super().__init__()
        self.viewer = canvas.watch(viewer)
        self.toolbar = toolbar_of(viewer)
        self.session = session
        self.running = False
        self.slide: Slide | None = None
        self.heatmap: Heatmap | None = None
        self._in_napari = in_napari
        self.title = heading("")
        self.notice = Notice()
        self.warning = Notice(CAUTION)
        self.verdict = Text()
        self.about_case = Text()
        self.measures = MeasuresPanel(self.toolbar, 200, self.warning, self.verdict, self.about_case)
        self.measures.messages.put_first(self.notice)
        self.slides = plain_list()
        self.slides.setToolTip("Page Down and Page Up step through the slides.")
        self.slides.clicked.connect(lambda clicked: self.turn_to(clicked.row()))
        holder = QWidget(minimumWidth=_OVERVIEW_PX, maximumWidth=_OVERVIEW_PX)
        self.toolbar.overview.place_in(holder)
        self.toolbar.overview_button.hide()
        top = row(holder, self.slides)
        top.setFixedHeight(_OVERVIEW_PX)
        self.find_button = keyed_button("Find tumour", "Return Enter", self._find, "Score this slide, then the next.")
        self.find_button.setStyleSheet(PRIMARY)
        self.stop_button = button("Stop", self._stop, "What is scored is kept.")
        self.progress = keeping_room(QProgressBar(textVisible=False, maximumHeight=6))
        self.model = small_print("")
        self.next_button = keyed_button("Next area (S)", "S Space", partial(self.measures.step, 1), "Shift+S: back.")
        self.summary_button = button("Summary", self._summarise, "Save one page about this slide, as a PDF.")
        self.case_button = button("Case summary", partial(self._summarise, True), "Save one page about all its slides.")
        actions = row(self.find_button, self.stop_button, grows=self.find_button)
        head = row(self.title, self._menu_button(), grows=self.title)
        ends = row(self.next_button, self.summary_button, self.case_button)
        parts = head, top, actions, self.progress, self.measures, ends, self.model
        self.fill(*parts, width=350, grows=self.measures)
        self._bind_keys()
        self._loader = Loader(self, self._failed)
        self._describer = Loader(self, self.notice.report)
        self._writer = Loader(self, self.notice.report)
        self._refreshing = QTimer(self, interval=_REFRESH_MS, timeout=self._refresh)
        self.measures.changed.connect(self._show_state)
        OnClose(self, self._close)
        self.open(session)

    def _menu_button(self) -> Any:
        made = button("Open…", lambda: None)
        self.menu = QMenu(made)
        self.menu.addAction("A slide, or the slides of one case…", self._choose_slides)
        self.menu.addAction("A folder of slides…", self._choose_folder)
        self.menu.addAction("Another model…", self._choose_model)
        self.menu.addAction("More tools: this slide in napari", self._open_napari)
        made.setMenu(self.menu)
        return made

    def _bind_keys(self) -> None:
        bind(self, "Shift+S Shift+Space", partial(self.measures.step, -1))
        bind(self, "M", self.measures.margin_button.click)
        bind(self, "PgDown", lambda: self.turn_to(self.session.index + 1))
        bind(self, "PgUp", lambda: self.turn_to(self.session.index - 1))
        self.toolbar.move_by_keys("")

    @property
    def busy(self) -> bool:
        """Whether something on screen is still to change."""
        return self.running or self._loader.busy or self._writer.busy or self.measures.busy

    def open(self, session: ViewingSession) -> None:
        self.session.stop()
        self.session = session
        self.running = False
        self.slides.clear()
        self.slides.addItems([""] * len(session.slides))
        self._show_slide()

    def turn_to(self, index: int) -> None:
        if 0 <= index < len(self.session.slides) and index != self.session.index:
            self.session.turn_to(index)
            self._show_slide()

    def _show_slide(self) -> None:
        self.slide = None
        self._describer.forget()
        self._tell_of(None, "Opening…")
        self.slides.setCurrentRow(self.session.index)
        self._loader.request(partial(_load, self.session.current), self._show)

    def _show(self, loaded: tuple[Slide, Heatmap | None, list[LayerData]]) -> None:
        slide, heatmap, layers = loaded
        if self.slide and (self.slide.fingerprint, self.slide.mpp) == (slide.fingerprint, slide.mpp):
            self._show_layers(layers)  # the view stays where the user has put it
        else:
            self.slide = slide
            canvas.swap(self.viewer, [slide_layer(slide), *layers])
            self.toolbar.show_heatmap(outline_only=False)
        self._tell_of(heatmap, "" if self.session.current.problem else _INVITATION)

    def _show_layers(self, layers: list[LayerData]) -> None:
        if layers:
            canvas.put_heatmap(self.viewer, layers)

    def _tell_of(self, heatmap: Heatmap | None, otherwise: str) -> None:
        self.heatmap = heatmap
        self.notice.tell(self.session.current.problem or "")
        self.warning.tell("\n".join(self.slide.warnings) if self.slide else "")
        self.verdict.setText(verdict_sentence(heatmap) if heatmap else "")
        if heatmap and self.slide:
            self.measures.measure(self.slide, partial(Findings.of, heatmap))
        else:
            self.measures.clear(otherwise)
        self._show_state()

    def _failed(self, error: Exception) -> None:
        canvas.remove(self.viewer)  # the last slide must not stay on screen under this one's name
        self.slide = None
        self._tell_of(None, "")
        self.notice.report(error)

    def _show_state(self) -> None:
        session = self.session
        self.title.setText(session.current.address.id)
        for place, viewed in enumerate(session.slides):
            self.slides.item(place).setText(f"{viewed.address.id}\n{session.status(viewed)}")
        self.find_button.setEnabled(not self.running and not all(viewed.summary for viewed in session.slides))
        self.stop_button.setEnabled(self.running)
        self.progress.setVisible(self.running)
        self.next_button.setEnabled(self.measures.lesions.count() > 0)
        self.summary_button.setEnabled(self.measures.findings is not None)
        deciding = session.case.deciding if session.is_case else None
        self.case_button.setEnabled(deciding is not None)
        self.about_case.setText(case_sentence(session.case) if deciding else "")
        model = self.heatmap.info.title if self.heatmap else session.model.name
        self.model.setText(f"Model: {model}\n{RESEARCH_USE}")

    def _find(self) -> None:
        """Score the slide on screen, and then the others."""
        session = self.session
        if self.slide and self.slide.mpp is None and not self._ask_for_mpp():
            return
        self.running = True
        steps = session.score_all()
        self.notice.tell()
        in_background(
            self,
            lambda: steps,
            result=partial(self._scored, session),
            finished=partial(self._finished, session),
            errored=self.notice.report,
        )
        self._refreshing.start()
        self._refresh()

    def _ask_for_mpp(self) -> bool:
        mpp, given = QInputDialog.getDouble(self, "Resolution", _ASK_MPP, 0, 0, PLAUSIBLE_MPP[1], 3)
        with self.notice.catching():
            if given:
                check_mpp(mpp)
                self.session.current.address = replace(self.session.current.address, mpp=mpp)
                self._show_slide()
                return True
        return False

    def _refresh(self) -> None:
        scoring = self.session.scoring
        self.progress.setRange(0, 100 if scoring and scoring.done else 0)
        self.progress.setValue(scoring.percent if scoring else 0)
        if self.slide and self.session.being_scored is self.session.current:
            self.verdict.setText("")
            self.measures.clear(scoring.summary() if scoring else "Finding tissue…")
            if scoring and scoring.info.fingerprint == self.slide.fingerprint and not self._describer.busy:
                scoring.look_at(visible_box(self.viewer, scoring.info.mpp))
                self._describer.request(lambda: heatmap_layers(scoring.run.snapshot(), labels=False), self._show_layers)
        self._show_state()

    def _scored(self, session: ViewingSession, viewed: ViewedSlide) -> None:
        if session is self.session and viewed is session.current:
            self._describer.forget()
            self._loader.request(partial(_load, viewed), self._show)

    def _finished(self, session: ViewingSession) -> None:
        if session is self.session:
            self.running = False
            self._refreshing.stop()
            self._show_state()

    def _stop(self) -> None:
        self.session.stop()

    def _summarise(self, of_case: bool = False) -> None:
        session = self.session
        case = session.case if of_case else None
        deciding = case.deciding if case else None
        viewed = next((one for one in session.slides if deciding and one.summary is deciding), session.current)
        self._writer.request(partial(save_summary, viewed, case, node=self.measures.node.isChecked()), self._saved)

    def _saved(self, path: Path) -> None:
        self.warning.tell(f"Saved in {path.parent}")
        open_file(path)

    def open_paths(self, paths: Sequence[Path], *, is_case: bool) -> None:
        with self.notice.catching():
            slides = [ViewedSlide(address) for address in find_addresses(paths)]
            self.open(ViewingSession(slides, self.session.model, is_case=is_case))

    def _choose_slides(self) -> None:
        title = "Choose a slide, or several of one patient"
        if paths := QFileDialog.getOpenFileNames(self, title, filter=file_filter("Slides", SUFFIXES))[0]:
            self.open_paths(list(map(Path, paths)), is_case=True)

    def _choose_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a folder of slides"):
            self.open_paths([Path(folder)], is_case=False)

    def _choose_model(self) -> None:
        with self.notice.catching():
            if model := choose_model_folder(self):
                remember_model(model)
                slides = [ViewedSlide(viewed.address) for viewed in self.session.slides]
                self.open(ViewingSession(slides, model, is_case=self.session.is_case))

    def _open_napari(self) -> None:
        if self.slide:
            self._napari = self._in_napari(self.slide, self.heatmap)

    def _close(self) -> None:
        self.session.stop()
        self.session = ViewingSession(self.session.slides, self.session.model)  # what is still to come is ignored
        self._refreshing.stop()
        for loader in (self._loader, self._describer):
            loader.close()
