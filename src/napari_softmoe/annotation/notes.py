"""What an annotator says of a slide. It is kept apart from the drawing, so that no export of regions carries it."""

from pathlib import Path

from pydantic import Field

from napari_softmoe.core.storage import Record, read_record, write_record

FOLDER = "notes"


class Note(Record):
    format_version: int = 1
    comment: str = Field(default="", max_length=2000)
    unsure: bool = False


def _path(drawing: Path) -> Path:
    return drawing.parent / FOLDER / f"{drawing.stem}.json"


def read_note(drawing: Path) -> Note:
    """Return the note on the slide of a drawing's file, which need not exist."""
    return read_record(Note, _path(drawing)) if _path(drawing).exists() else Note()


def write_note(drawing: Path, note: Note) -> None:
    write_record(_path(drawing), note)
