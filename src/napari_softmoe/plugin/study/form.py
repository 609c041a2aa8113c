"""The form for a new study, with a preview of what each column and each label will mean."""

from html import escape
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FileEdit, FloatSpinBox, SpinBox
from qtpy.QtWidgets import QComboBox, QVBoxLayout, QWidget

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.geometry import PLAUSIBLE_MPP
from napari_softmoe.core.tables import NoHeaderError, Table, TableOptions, read_table
from napari_softmoe.plugin.parts.controls import Line, Notice, equal_row, narrow
from napari_softmoe.plugin.study.fields import folder_field, form, options
from napari_softmoe.study.intake.run import OPTIONAL, REQUIRED
from napari_softmoe.study.labels import MEANINGS, guess_meanings

_ENCODINGS = {"UTF-8": "utf-8-sig", "Chinese": "gb18030", "Western (Windows)": "cp1252", "UTF-16": "utf-16"}
_MAX_LABELS = 12
_SHARES = {"15% of the patients": "", "30% of the patients": "60/10/30", "40% of the patients": "50/10/40"}
_PATIENTS = {
    "Ask me if in doubt": "",
    "Names begin with the patient": "names",
    "Each folder is a patient": "folders",
    "Each slide is another patient": "unrelated",
}


class StudyForm(QWidget):  # type: ignore[misc]
    """Collects the arguments of ``init``."""

    def __init__(self) -> None:
        super().__init__()
        self.table = FileEdit(
            label="Labels", filter="*.csv *.tsv *.txt *.xlsx", nullable=True, tooltip="One row per slide."
        )
        self.table.choose_btn.text = "Choose…"
        self.slides = folder_field("Slides", "The folder that holds the slides.")
        self.folder = folder_field("Study", "A new folder, or a study to add slides to.")
        self.encoding = ComboBox(label="Encoding", choices=list(_ENCODINGS.items()))
        self.mpp = FloatSpinBox(
            label="µm per pixel", max=PLAUSIBLE_MPP[1], step=0.0001, tooltip="For slides that do not state theirs."
        )
        self.mpp.native.setSpecialValueText("from the slides")
        self.seed = SpinBox(label="Seed", max=10**6, tooltip="The same seed gives the same split.")
        self.shares = ComboBox(label="Test set", choices=list(_SHARES.items()), tooltip="Set aside from training.")
        self.patients = ComboBox(
            label="Patients", choices=list(_PATIENTS.items()), tooltip="For a table without a patient column."
        )
        self.header = CheckBox(text="The table has a header", value=True)
        self.columns: dict[str, Any] = {}
        self.meanings: dict[str, Any] = {}
        self._chosen: dict[str, str] = {}
        self._preview = QVBoxLayout()
        self.notice = Notice()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(
            form(
                self.table,
                self.slides,
                self.folder,
                self.encoding,
                self.mpp,
                self.seed,
                self.shares,
                self.patients,
                self.header,
            )
        )
        layout.addLayout(self._preview)
        layout.addWidget(self.notice)
        for field in (self.table, self.encoding, self.header):
            field.changed.connect(self._start_over)

    def _start_over(self) -> None:
        self._chosen = {}
        self._read()

    def _choose(self, role: str, number: int) -> None:
        self._chosen.pop(role, None)
        self._chosen |= {role: str(number)} if number else {}
        self._read()

    def _add(self, name: str, choices: list[str], index: int) -> Any:
        box = narrow(QComboBox())
        label = Line(name)
        label.setToolTip(f"<qt>{escape(name)}")
        box.addItems(choices)
        box.setCurrentIndex(index)
        self._preview.addWidget(equal_row(label, box))
        return box

    def _read(self) -> None:
        while taken := self._preview.takeAt(0):
            taken.widget().hide()
            taken.widget().deleteLater()
        self.columns = {}
        self.meanings = {}
        path = Path(str(self.table.value or ""))
        how = TableOptions(self._chosen, self.header.value, self.encoding.value)
        with self.notice.catching():
            if not path.is_file():
                return
            try:
                self._show(read_table(path, REQUIRED, OPTIONAL, how))
            except NoHeaderError as error:
                self._show(Table(path, list(error.headers), error.columns, []))
                self.notice.tell("Choose the columns for slide and label. If the first row is data, untick the header.")

    def _show(self, table: Table) -> None:
        for role in (*REQUIRED, *OPTIONAL):
            examples = ", ".join(dict.fromkeys(row.get(role, "") for _, row in table.rows[:3]))
            choices = [
                f"{name}  ({examples})" if at == table.columns.get(role) and examples else name
                for at, name in enumerate(table.headers)
            ]
            title = "Resolution column" if role == "mpp" else f"{role.capitalize()} column"
            box = self._add(title, ["none", *choices], table.columns.get(role, -1) + 1)
            self.columns[role] = box
            box.activated.connect(lambda number, role=role: self._choose(role, number))
        for text, meaning in list(guess_meanings(table, {}).items())[:_MAX_LABELS]:
            self.meanings[text] = self._add(
                f"'{text}' means", ["choose…", *MEANINGS], MEANINGS.index(meaning) + 1 if meaning else 0
            )

    def arguments(self) -> list[str]:
        """Return the command that makes the study."""
        for field in (self.table, self.slides, self.folder):
            if not field.value:
                raise UsageError(f"The box '{field.label}'", "is not filled in", "Choose it above.")
        if open_ := [text for text, box in self.meanings.items() if not box.currentIndex()]:
            raise UsageError(f"The label '{open_[0]}'", "has no meaning yet", "Choose one above.")
        given = options(
            table=self.table.value,
            slides=self.slides.value,
            seed=self.seed.value,
            encoding=self.encoding.value,
            mpp=f"{self.mpp.value:g}" if self.mpp.value else None,
            patients=self.patients.value,
            shares=self.shares.value,
            no_header=not self.header.value,
        )
        columns = [f"--{role}-column={number}" for role, number in self._chosen.items()]
        labels = [f"--labels={text}={box.currentText()}" for text, box in self.meanings.items()]
        return ["init", str(self.folder.value), *given, *columns, *labels]
