import csv
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote

import pytest

from napari_softmoe.core import storage
from napari_softmoe.core.errors import SoftMoEError, StorageError
from napari_softmoe.core.storage import write_text


@pytest.mark.parametrize("text", ["../x", "a/b", "..", "CON", "nul.txt", "a:b", "x.", "%2F", "<b>", "病理"])
def test_any_text_is_one_file_name_and_comes_back(text, tmp_path):
    name = storage.file_name(text)
    (tmp_path / name).touch()
    assert [unquote(path.name) for path in tmp_path.iterdir()] == [text]
    assert name.lower().partition(".")[0] not in ("con", "nul")


@pytest.mark.parametrize("text", ["=1+1", "+x", "@a", "-a", "'=b"])
def test_no_cell_is_a_formula(text, tmp_path):
    storage.write_csv(tmp_path / "t.csv", ["a", "b"], [{"a": text, "b": -1.5}])
    _, (cell, number) = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert (cell, number, storage.unescape_cell(cell)) == (f"'{text}", "-1.5", text)


def test_a_full_disk_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(StorageError, match=r"a\.txt.*No space.*disk has room"), storage.replacing_file(path) as scratch:
        scratch.write_text("ha")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_folder_comes_back_after_a_kill_between_the_renames(tmp_path):
    (tmp_path / ".h.old").mkdir()
    (tmp_path / ".h.old" / "kept").touch()
    storage.recover_folder(tmp_path / "h")
    assert (tmp_path / "h" / "kept").exists()


def test_a_lock_has_one_holder(tmp_path):
    with storage.locked(tmp_path / "a"), pytest.raises(storage.BusyError), storage.locked(tmp_path / "a"):
        pass


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format_version": 2}', "Upgrade"), ('{"x": 1}', "x: Extra"), ("[" * 10**5, "cannot be parsed")],
    ids=range(3),
)
def test_records_that_are_not_ours_are_refused(text, cause, tmp_path):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(StorageError, match=cause):
        storage.read_record(storage.Record, tmp_path / "r.json")


@pytest.mark.parametrize(("refusals", "saved"), [(6, "new"), (7, "old")])
def test_a_rename_is_tried_again_while_a_virus_scanner_holds_the_file(refusals, saved, tmp_path, monkeypatch):
    path, pauses, rename = tmp_path / "a.txt", [], Path.replace
    path.write_text("old")

    def held(source, target):
        if len(pauses) < refusals:
            raise PermissionError(13, "Access is denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr("time.sleep", pauses.append)
    with nullcontext() if saved == "new" else pytest.raises(SoftMoEError, match="no other program has it open"):
        write_text(path, "new")
    assert path.read_text() == saved and list(tmp_path.iterdir()) == [path] and 3 < sum(pauses) < 4
