"""The list of a round's cases or an annotator's slides, with progress and the buttons that move through it."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QProgressBar, QWidget

from napari_softmoe.plugin.parts.controls import row, stack
from napari_softmoe.plugin.parts.keys import keyed_button
from napari_softmoe.plugin.parts.lists import plain_list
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
        self.rows.clicked.connect(lambda clicked: move(lambda worklist: worklist.go(clicked.row())))
        stack(self, row(self.back_button, self.progress, self.skip_button), self.rows, grows=self.rows)

    def show_worklist(self, worklist: Worklist, describe: Callable[[int], str]) -> None:
        if self.rows.count() != worklist.count:
            self.rows.clear()
            self.rows.addItems([""] * worklist.count)
        for index in range(worklist.count):
            self.rows.item(index).setText(describe(index))
        self.rows.setCurrentRow(worklist.index)
        self.back_button.setEnabled(worklist.can_go_back)
        self.progress.setRange(0, worklist.count)
        self.progress.setValue(worklist.finished)
