"""The list of a round's cases or an annotator's slides, with progress and the buttons that move through it."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QProgressBar, QWidget

from napari_softmoe.plugin.parts.controls import plain_list, row, stack
from napari_softmoe.plugin.parts.keys import keyed_button
from napari_softmoe.study.worklist import Worklist

Move = Callable[[Worklist], bool]


class CaseList(QWidget):  # type: ignore[misc]
    """A view of a `Worklist`. It hands each move that the user asks for to ``move``."""

    def __init__(self, move: Callable[[Move], object]) -> None:
        super().__init__()
        self.back_button = keyed_button("← Back", "Left", partial(move, Worklist.back), "To the one that you saw last.")
        self.skip_button = keyed_button("Skip →", "Right", partial(move, Worklist.skip), "To the next in the list.")
        self.progress = QProgressBar(format="%v of %m", alignment=Qt.AlignmentFlag.AlignCenter)
        self.rows = plain_list()
        self.rows.setUniformItemSizes(True)
        self.rows.clicked.connect(lambda clicked: move(lambda walk: walk.go(clicked.row())))
        stack(self, row(self.back_button, self.progress, self.skip_button), self.rows)
        self.layout().setStretchFactor(self.rows, 1)

    def show_walk(self, walk: Worklist, describe: Callable[[int], str]) -> None:
        if self.rows.count() != walk.count:
            self.rows.clear()
            self.rows.addItems([""] * walk.count)
        for index in range(walk.count):
            self.rows.item(index).setText(describe(index))
        self.rows.setCurrentRow(walk.index)
        self.back_button.setEnabled(walk.can_go_back)
        self.progress.setRange(0, walk.count)
        self.progress.setValue(walk.finished)
