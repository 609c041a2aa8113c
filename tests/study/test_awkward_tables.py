"""Tables as labs really keep them."""

import openpyxl
import pytest
from made.labs import draw

from napari_softmoe import open_study

LABELS = ["benign", "malignant"]


@pytest.fixture
def init(run, tmp_path):
    """Make the slides and the table (text, or a workbook), and run init. ``init.said`` is all that it printed."""

    def init(table, *options, files=("a", "b", "c", "d"), code=0):
        for name in files:
            draw(tmp_path / "slides" / f"{name}.tif", malignant=False, seed=list(name.encode()))
        path = tmp_path / ("t.csv" if isinstance(table, str) else "t.xlsx")
        path.write_text(table, encoding="utf-8") if isinstance(table, str) else table.save(path)
        ran = run("init", tmp_path / "study", "--table", path, "--slides", tmp_path / "slides", *options, code=code)
        init.said = ran.out + ran.err
        return open_study(tmp_path / "study").cohort if (tmp_path / "study" / "study.toml").exists() else None

    return init


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def test_a_merged_cell_holds_for_each_of_its_rows(init):
    rows = [["a", "benign", "lung", "test"], ["b", "malignant"], ["c", "benign", None, None, "gone"], ["d", "benign"]]
    book = workbook(s=[["Title"], ["slide", "label", "organ", "split", "excluded"], [], *rows])
    for cells in ("A1:E1", "A2:A3", "B2:B3", "C4:C7", "D4:D5", "E6:E7"):
        book["s"].merge_cells(cells)
    found = [(entry.organ, entry.split, bool(entry.excluded)) for entry in init(book)]
    assert found == [("lung", "test", False)] * 2 + [("lung", None, True)] * 2


def test_a_hidden_sheet_is_read_only_if_it_is_named_and_other_sheets_are_mentioned(init):
    header = ["slide", "label"]
    book = workbook(old=[header, ["a", "benign"]], new=[header, ["a", "tumor"]], more=[header, ["b", "benign"]])
    book["old"].sheet_state = "hidden"
    assert [entry.label for entry in init(book)] == ["malignant"]
    assert all(part in init.said for part in ("Read the sheet 'new'", "hidden sheet 'old'", "'more' has data"))
    assert [entry.label for entry in init(book, "--sheet", "old")] == ["benign"]


def test_equal_names_in_different_folders_are_different_slides_in_every_output(init, run, lab, tmp_path):
    table = "slide,label,split\nP1/HE.tif,benign,test\nD:\\scans\\P2\\HE,malignant,test\n"
    cohort = init(table, files=["P1/HE", "P2/HE"])
    assert [(entry.label, entry.file) for entry in cohort] == [
        ("benign", "../slides/P1/HE.tif"),
        ("malignant", "../slides/P2/HE.tif"),
    ]
    assert init(table, files=[]) == cohort
    run("score", tmp_path / "study", "--model", lab.folder / "models" / "first", "--exact")
    study = open_study(tmp_path / "study")
    assert [one.require().info.slide for one in study.heatmaps("first").each()] == [entry.slide for entry in cohort]
    assert study.entry_of_file(tmp_path / "slides" / "P2" / "HE.tif") == cohort[1]


def test_a_bare_name_that_two_folders_have_is_refused_with_the_remedy(init):
    init("slide,label\nHE,benign\nc,benign\n", files=["P1/HE", "P2/HE", "c"], code=1)
    assert "P1/HE.tif or P2/HE.tif; write its folder" in init.said


def test_folders_from_another_machine_are_ignored_where_none_fits(init):
    assert len(init("slide,label\n/mnt/x/a.tif,benign\n/mnt/y/b.tif,benign\n")) == 2


def test_whole_numbers_with_decimals_are_ids(init):
    cohort = init("slide,patient,label\n1.0,7,benign\n2.0,7.0,benign\n", files=["1", "2"])
    assert [(entry.slide, entry.patient) for entry in cohort] == [("1", "7"), ("2", "7")]


def test_accents_and_organs_match_however_they_are_written(init):
    cohort = init("slide,label,organ\nc\u00f4te,benign,C\u00f4lon\nb,benign,co\u0302lon.\n", files=["co\u0302te", "b"])
    assert [(entry.organ, entry.excluded) for entry in cohort] == [("C\u00f4lon", "")] * 2


def test_a_patient_number_that_excel_could_not_hold_is_refused(init):
    assert init(workbook(s=[["slide", "patient", "label"], ["a", 110101199003070000, "benign"]]), code=1) is None
    assert "rounded" in init.said


@pytest.mark.parametrize("word", ["non-malignant", "Not malignant", "no tumour", "非恶性"])
def test_a_negated_label_is_benign(word, init):
    assert [entry.label for entry in init(f"slide,label\na,{word}\nb,malignant\n")] == LABELS


@pytest.mark.parametrize("word", ["non-benign", "negative for carcinoma"])
def test_no_meaning_is_suggested_for_an_unknown_label(word, init):
    assert init(f"slide,label\na,{word}\n", code=1) is None
    assert f"{word}=MEANING" in init.said


def _by_slide(cohort, name):
    return {entry.slide: getattr(entry, name) for entry in cohort}


SHARED = {
    "merged_split": lambda cohort, said: (
        {entry.organ for entry in cohort} == {"lung"}
        and [entry.split for entry in cohort[:4]] == ["test"] * 4
        and [entry.slide for entry in cohort if entry.excluded] == ["e", "f"]
    ),
    "hidden_sheet": lambda cohort, said: _by_slide(cohort, "label")["b"] == "malignant",
    "two_sheets": lambda cohort, said: "Read the sheet '2022'" in said and "'2023' has data" in said,
    "wrongfolder": lambda cohort, said: cohort[0].excluded.startswith("missing") and not cohort[0].file,
    "samename": lambda cohort, said: len({entry.file for entry in cohort if not entry.excluded}) == 3,
    "float_pat": lambda cohort, said: len({entry.patient for entry in cohort}) == 2,
    "sci_pat": lambda cohort, said: cohort is None and "spreadsheet has rounded the patient id" in said,
    "excl": lambda cohort, said: not any(entry.excluded for entry in cohort),
    "lab_non": lambda cohort, said: _by_slide(cohort, "label")["b"] == "benign",
}


@pytest.mark.parametrize("name", SHARED)
def test_the_shared_tables_have_their_right_answers(name, data, run, tmp_path):
    folder = data / "awkward" / "tables" / name
    (table,) = folder.glob("t.*")
    code = int(name in ("wrongfolder", "sci_pat"))
    ran = run("init", tmp_path, "--table", table, "--slides", folder / "slides", code=code)
    cohort = open_study(tmp_path).cohort if (tmp_path / "study.toml").exists() else None
    assert SHARED[name](cohort, ran.out + ran.err), ran
