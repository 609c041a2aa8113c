"""Grades, barcodes, and the words that other people use for cancer."""

import shutil

import pytest

from napari_softmoe import SoftMoEError, open_study
from napari_softmoe.core.tables import TableOptions, read_table
from napari_softmoe.study.labels import label_meanings


@pytest.fixture
def init(run, data, tmp_path):
    def init(name, *options, table=None, slides=None, code=0):
        folder = data / "awkward" / "others" / name
        if table:
            (tmp_path / "t.csv").write_text(table)
        inputs = "--table", (tmp_path if table else folder) / "t.csv", "--slides", slides or folder / "slides"
        ran = run("init", tmp_path / "study", *inputs, *options, code=code)
        return ran.out + ran.err

    return init


@pytest.fixture
def meanings(tmp_path):
    def meanings(header, values, given=None):
        (tmp_path / "t.csv").write_text("\n".join([f"slide,{header}", *(f"s{value},{value}" for value in values)]))
        table = read_table(tmp_path / "t.csv", ["slide", "label"], [], TableOptions({"label": header}))
        return label_meanings(table, given or {})

    return meanings


def test_grade_1_does_not_become_borderline(init, tmp_path):
    column = "--label-column", "isup_grade"
    higher = "--labels", "3=malignant,4=malignant,5=malignant"
    assert "Still open: 1, 2, 3, 4, 5" in init("grades", *column, code=1)
    assert "Still open: 1, 2." in init("grades", *column, *higher, code=1)
    init("grades", *column, *higher, "--labels", "1=malignant,2=malignant")
    assert [entry.label for entry in open_study(tmp_path / "study").cohort].count("malignant") == 10


@pytest.mark.parametrize(
    ("header", "values", "given"),
    [("grade", "012", {}), ("label", "0123", {"3": "exclude"}), ("label", "012", {"2": "benign"})],
)
def test_nor_does_1_on_any_other_scale(header, values, given, meanings):
    with pytest.raises(SoftMoEError, match="Still open: 1"):
        meanings(header, values, given)


def test_the_papers_three_numbers_need_no_answer(meanings):
    assert meanings("label", "012") == {"0": "benign", "1": "borderline", "2": "malignant"}
    assert meanings("label", ["0.0e+00", "1.0e+00", "2.0e+00"])["2"] == "malignant"


def test_the_words_for_cancer_in_a_drawing_are_labels_too(meanings):
    cancers = ["Carcinoma", "cancer", "Adenocarcinoma", "Invasive carcinoma", "squamous_cell_carcinoma", "Metastasis"]
    assert set(meanings("label", cancers).values()) == {"malignant"}
    assert set(meanings("label", ["Healthy", "no cancer", "Tumour-free"]).values()) == {"benign"}


@pytest.mark.parametrize("word", ["lesion", "carcinoma in situ", "carcinoma?", "precancer"])
def test_but_not_those_that_leave_a_doubt(word, meanings):
    with pytest.raises(SoftMoEError, match="--labels"):
        meanings("label", [word])


def test_a_barcode_finds_its_file_with_a_uuid(init):
    said = init("barcodes")
    assert "Matched 6 of 6" in said
    assert "spreadsheet" not in said


def test_of_two_files_with_one_barcode_neither_is_taken(init, data, tmp_path):
    slides = shutil.copytree(
        data / "awkward/others/barcodes/slides", tmp_path / "slides", copy_function=shutil.copyfile
    )
    slides.chmod(0o755)
    first = min(slides.iterdir())
    shutil.copy(first, slides / first.name.replace("aaaa", "eeee"))
    assert "duplicated: could be" in init("barcodes", slides=slides, code=1)


@pytest.mark.parametrize("name", ["TCGA-ZZ-0003", "tcga_zz_0003_01z_00_dx1"])
def test_a_near_match_is_shown_and_not_taken(name, init):
    said = init("barcodes", table=f"slide,label\n{name},tumor", code=1)
    assert "no such file, but there is TCGA-ZZ-0003-01Z-00-DX1.0" in said
