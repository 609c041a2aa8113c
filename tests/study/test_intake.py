"""``init``: tables as people save them, and the split."""

import shutil

import openpyxl
import pytest
from made.slides import section, write_tiff

from napari_softmoe import open_study

IDS = ["007", "7", "1e5", "NA", "a.1", "肺-01"]
ROWS = [[name, f"p{at // 2}", ("benign", "malignant")[at % 2]] for at, name in enumerate(IDS)]
HEADER = ["slide", "patient", "label"]


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def make_slides(folder, names, mpp=2.0):
    for name in names:
        write_tiff(folder / f"{name}.tif", section(16, 16, seed=list(name.encode())), mpp)


@pytest.fixture
def init(run, tmp_path):
    make_slides(tmp_path / "slides", IDS)

    def init(content, *options, code=0, name="labels.csv", study="study"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        given = ("--table", tmp_path / name, "--slides", tmp_path / "slides", *options)
        init.said = (ran := run("init", tmp_path / study, *given, code=code)).out + ran.err
        return open_study(tmp_path / study).cohort if (tmp_path / study / "study.toml").exists() else None

    return init


SAVED = {
    "title": "Frozen sections, 2025\nexported by the lab\n\n" + text([HEADER, *ROWS]),
    "semicolons and a BOM": "\ufeff" + text([HEADER, *ROWS], ";", "\r\n"),
    "tabs and old line ends": text([HEADER, *ROWS], "\t", "\r"),
    "sep line": "sep=;\n" + text([HEADER, *ROWS], ";"),
    "spaces and blank rows": text([HEADER, [""] * 3, *ROWS, []], " , ", " \n\n"),
    "case and other headers": text([["Slide ID", "case_id", "LABEL"], *([a, b, c.upper()] for a, b, c in ROWS)]),
    "extensions and words": text(
        [HEADER, *([f"{a}.TIF", b, "Normal" if c[0] == "b" else "Tumour"] for a, b, c in ROWS)]
    ),
    "full-width digits": text([HEADER, *([a, b, "\uff10" if c[0] == "b" else "\uff12"] for a, b, c in ROWS)]),
    "numbers": text([HEADER, *([a, b, "0" if c[0] == "b" else "2.0"] for a, b, c in ROWS)]),
    "quoted and reordered": text([f'"{cell}"' for cell in row[::-1]] for row in [HEADER, *ROWS]),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_as_people_save_it_gives_the_same_cohort(how, init):
    clean = init(text([HEADER, *ROWS]), study="clean")
    assert [[entry.slide, entry.patient, entry.label] for entry in clean] == ROWS
    assert init(SAVED[how]) == clean


def test_xlsx_keeps_the_zeros_that_excel_shows(init, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet()
    for row in [["Title"], [], HEADER, [7, *ROWS[0][1:]], [7, *ROWS[1][1:]], *ROWS[2:]]:
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "labels.xlsx")
    assert [entry.slide for entry in init(None, name="labels.xlsx")] == IDS


def test_another_encoding_must_be_named(init):
    content = text([HEADER, *ROWS]).encode("gb18030")
    assert init(content, code=1) is None and "--encoding" in init.said
    assert [entry.slide for entry in init(content, "--encoding", "gb18030")] == IDS


def test_only_0_and_1_is_ambiguous(init):
    content = "slide,label\n007,0\n7,1\n"
    assert init(content, code=1) is None and "ambiguous" in init.said
    assert [entry.label for entry in init(content, "--labels", "0=benign,1=malignant")] == ["benign", "malignant"]
    assert init(content + "NA,2\n", study="paper")[1].split == "gray_zone"


def test_nothing_is_dropped_silently(init, tmp_path):
    (tmp_path / "slides" / "broken.svs").write_text("x")
    make_slides(tmp_path / "slides", ["bare"], mpp=None)
    rows = "007,benign,\n7,benign,\n7,tumor,\ngone,benign,\nbroken,benign,\nbare,benign,\nNA,,\na.1,benign,blurred\n"
    cohort = init("slide,label,excluded\n" + rows, code=1)
    assert {entry.slide: entry.excluded.split(":")[0] for entry in cohort} == {
        "007": "",
        "7": "duplicated",
        "gone": "missing",
        "broken": "unreadable",
        "bare": "no mpp",
        "NA": "no label",
        "a.1": "in the table",
    }
    assert all(part in init.said for part in ("gone", "broken", "bare", "blurred", "1e5.tif: not in the table"))


def test_a_fault_of_every_slide_is_said_once(init, tmp_path):
    make_slides(tmp_path / "slides", IDS, mpp=None)
    assert init(text([HEADER, *ROWS]), code=1) is None
    assert init.said.count("does not state a plausible resolution") == 1
    assert init(text([HEADER, *ROWS, ["gone", "p9", "benign"], ["lost", "p9", "benign"]]), code=1) is None
    assert (init.said.count("no mpp"), init.said.count("missing")) == (1, 1)


def test_a_split_that_leaks_is_refused(init):
    assert init("slide,patient,label,split\n007,A,benign,train\n7,a,tumor,Test\n", code=1) is None
    assert "leaks" in init.said


def test_the_split_is_by_patient_seeded_and_kept_when_slides_are_added(init, tmp_path):
    rows = [[f"s{n}", f"p{n // 2}", ("benign", "malignant")[n % 3 > 0]] for n in range(120)]
    make_slides(tmp_path / "slides", [row[0] for row in rows])
    first = init(text([HEADER, *rows[:100]]))
    assert [sum(e.split == split for e in first) for split in ("train", "validation", "test")] == pytest.approx(
        [70, 15, 15], abs=4
    )
    assert len({(entry.patient, entry.split) for entry in first}) == 50
    assert set(init(text([HEADER, *rows[99::-1]]), study="reversed")) == set(first)
    assert init(text([HEADER, *rows[:100]]), "--seed", 1, study="other") != first
    more = init(text([HEADER, *rows[100:]]))
    assert more[:100] == first and len(more) == 120


def test_a_study_moves_with_or_without_its_slides(init, tmp_path):
    init(text([HEADER, *ROWS]))
    alone = open_study(shutil.copytree(tmp_path / "study", tmp_path / "far" / "away"))
    assert alone.open_slide(alone.entry("007")).width == 16
    for name in ("study", "slides"):
        shutil.move(tmp_path / name, tmp_path / "far" / name)
    moved = open_study(tmp_path / "far" / "study")
    assert moved.open_slide(moved.entry("007")).width == 16


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("slide,label\n", "no rows"),
        ("a,b\n1,2\n", "no header"),
        ("slide,label\n7,maybe\n", "maybe"),
        ('slide,label\n7,"benign\n007,benign\nNA,benign\na.1,benign\n', "never closed"),
    ],
)
def test_a_bad_table_names_its_fault(content, cause, init):
    assert init(content, code=1) is None
    assert "labels.csv" in init.said and cause in init.said


def test_the_public_tables(init, data, tmp_path):
    camelyon = (data / "tables" / "camelyon16_reference.csv").read_text()
    make_slides(tmp_path / "slides", [line.split(",")[0] for line in camelyon.splitlines()])
    assert init(camelyon, code=1) is None and "--no-header" in init.said
    cohort = init(camelyon, "--no-header")
    assert (len(cohort), sum(entry.malignant for entry in cohort)) == (129, 49)
    lung = (data / "tables" / "slideflow_lung_mini.csv").read_bytes()
    assert init(lung, code=1, study="lung") is None and "--label-column" in init.said
    assert init(lung, "--label-column", "subtype", code=1, study="lung") is None
    assert "not benign, borderline or malignant" in init.said
