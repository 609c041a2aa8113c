"""What the Study widget's pages are made of."""

from collections.abc import Callable
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import ComboBox, Container, FileEdit, FloatSpinBox, SpinBox

from napari_softmoe.plugin.parts.controls import narrow, without_wheel

Run = Callable[[str, list[str]], None]
"""Runs a command on the open study, with those options."""


def form(*fields: Any) -> Any:
    """Lay out labelled fields, none of which turns with the wheel."""
    container = Container(widgets=fields)
    container.margins = (0, 0, 0, 0)
    for field in fields:
        if isinstance(field, ComboBox):
            narrow(field.native)
        elif isinstance(field, SpinBox | FloatSpinBox):
            without_wheel(field.native)
    return container.native


def folder_field(label: str, tip: str) -> Any:
    field = FileEdit(label=label, mode=FileDialogMode.EXISTING_DIRECTORY, nullable=True, tooltip=tip)
    field.choose_btn.text = "Choose…"
    return field


def options(**values: object) -> list[str]:
    """Write command-line options: True is a flag, and what is empty or False is left out."""
    written = []
    for name, value in values.items():
        option = f"--{name.replace('_', '-')}"
        if value is True:
            written.append(option)
        elif value is not None and value is not False and value != "":
            written.append(f"{option}={value}")
    return written
