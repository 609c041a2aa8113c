"""``init`` asks before it splits slides that may be one patient's."""

import pytest
from made.labs import draw, read_csv, write_csv

from napari_softmoe import open_study


@pytest.fixture
def init(tmp_path, run):
    def init(names, *options, code=0, **columns):
        rows = []
        for number, name in enumerate(names):
            draw(tmp_path / "slides" / f"{name}.tif", malignant=False, seed=number)
            row = {"slide": name.rpartition("/")[2], "label": ("benign", "malignant")[number // 2 % 2]}
            rows.append(row | {header: values[number] for header, values in columns.items()})
        table = write_csv(tmp_path / "labels.csv", rows)
        return run("init", tmp_path / "study", "--table", table, "--slides", tmp_path / "slides", *options, code=code)

    return init


PLAIN = [f"s{number}" for number in range(12)]
PAIRS = [f"x{number // 2}" for number in range(12)]


def splits_of_pairs(folder):
    cohort = open_study(folder / "study").cohort
    return {
        (one.patient == other.patient != "", one.split == other.split)
        for one, other in zip(cohort[::2], cohort[1::2], strict=True)
    }


@pytest.mark.parametrize("header", ["MRN", "Pt ID", "patient_name", "病人编号"])
def test_usual_headers_are_the_patient(header, init, tmp_path):
    init(PLAIN, **{header: PAIRS})
    assert splits_of_pairs(tmp_path) == {(True, True)}


def test_an_unknown_column_that_groups_slides_gets_a_question(init, tmp_path):
    asked = init(PLAIN, code=1, Fallnummer=PAIRS).err
    assert "s0 and s1 share 'x0'" in asked
    assert '--patient-column "Fallnummer"' in asked
    assert not (tmp_path / "study" / "cohort.csv").exists()
    init(PLAIN, "--patient-column=Fallnummer", Fallnummer=PAIRS)
    assert splits_of_pairs(tmp_path) == {(True, True)}


@pytest.mark.parametrize(
    ("pattern", "answer", "first"),
    [
        ("TCGA-A{0}-100{0}-01Z-00-DX{1}", "names", "TCGA-A0-1000"),
        ("patient_00{0}_node_{1}", "names", "patient_000"),
        ("S21-4{0}{2}", "names", "S21-40"),
        ("case {0}/s{0}{1}", "folders", "case 0"),
    ],
)
def test_names_and_folders_that_group_slides_get_a_question(pattern, answer, first, init, tmp_path):
    names = [pattern.format(number // 2, number % 2, "AB"[number % 2]) for number in range(12)]
    assert f"--patients {answer}" in init(names, code=1).err
    init(names, "--patients", answer)
    assert splits_of_pairs(tmp_path) == {(True, True)}
    assert read_csv(tmp_path / "study" / "cohort.csv")[0]["patient"] == first


def test_a_later_slide_joins_its_patient_without_another_question(init, tmp_path):
    names = [f"patient_00{number // 2}_node_{number % 2}" for number in range(12)]
    init(names, "--patients", "names")
    init([*names, "patient_005_node_7"])
    study = open_study(tmp_path / "study")
    assert study.entry("patient_005_node_7").split == study.entry("patient_005_node_0").split
    assert study.entry("patient_005_node_7").patient == "patient_005"


def test_sites_ages_and_plain_names_get_no_question_and_methods_claims_no_patients(init, run, tmp_path):
    init(PLAIN, site=["a", "b", "c"] * 4, Age=PAIRS, method=["frozen", "paraffin"] * 6)
    run("report", tmp_path / "study")
    page = (tmp_path / "study" / "reports" / "report.html").read_text(encoding="utf-8")
    assert "each slide was taken as a patient of its own" in page
    assert "by patient" not in page


def test_unrelated_is_an_answer_and_a_given_split_that_keeps_groups_whole_needs_none(init, tmp_path):
    init(PLAIN, "--dry-run", Fallnummer=PAIRS, split=["train"] * 8 + ["validation"] * 2 + ["test"] * 2)
    init(PLAIN, "--dry-run", code=1, Fallnummer=PAIRS, split=["train", "test"] * 6)
    init(PLAIN, "--patients", "unrelated", Fallnummer=PAIRS)
    assert {entry.patient for entry in open_study(tmp_path / "study").cohort} == {""}
