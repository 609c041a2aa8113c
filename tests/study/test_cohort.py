"""``init`` again, spreadsheets, and a study that moves: nothing typed is lost, and no slide gets another's label."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from made.labs import SLIDES, Lab, draw, edit, read_csv, save_as_a_spreadsheet, write_csv

from napari_softmoe import SoftMoEError, open_study
from napari_softmoe.core.ids import is_altered
from napari_softmoe.study.intake.run import take_in
from napari_softmoe.training.leaks import refuse_duplicates


@pytest.fixture(params=["as written now", "from the first release"])
def either(request, lab):
    if request.param == "from the first release":
        (lab.folder / "intake.json").unlink()
    return lab


def batch(lab, folder, **row):
    """Write a further table, with a folder of its one slide. Return the arguments of init."""
    draw(lab.root / folder / f"{row['slide']}.tif", malignant=False, seed=list(folder.encode()))
    table = write_csv(lab.root / f"{folder}.csv", [{"label": "benign"} | row])
    return ("init", lab.folder, "--table", table, "--slides", lab.root / folder)


def test_init_again_keeps_what_was_typed(either, run):
    edit(either.cohort, "013", excluded="missing consent", mpp="1.5", patient="X", organ="lung", note="ask the lab")
    edit(either.cohort, "014", split="validation" if (either.folder / "intake.json").exists() else "test")
    typed = read_csv(either.cohort)
    run(*either.init)
    assert read_csv(either.cohort) == typed


def test_a_table_without_patients_leaves_them_be(either, run):
    write_csv(either.table, [{"slide": row["slide"], "label": row["label"]} for row in read_csv(either.table)])
    run(*either.init)
    assert [entry.patient for entry in either.study.cohort] == list(SLIDES)


def test_a_change_in_the_table_is_shown_made_and_backed_up(either, run):
    before = either.cohort.read_bytes()
    edit(either.table, "013", label="benign", site="north")
    shown = run(*either.init, "--dry-run").out
    assert "013: label changed from malignant to benign" in shown and either.cohort.read_bytes() == before
    run(*either.init)
    entry = either.study.entry("013")
    assert (entry.label, dict(entry.other)) == ("benign", {"site": "north"})
    assert [path.read_bytes() for path in (either.folder / "backups").iterdir()] == [before]


def test_where_both_have_changed_the_cohort_prevails_and_init_says_so(lab, run):
    edit(lab.cohort, "013", patient="typed", label="benign")
    edit(lab.table, "013", patient="listed")
    assert "kept the patient typed of cohort.csv, not listed" in run(*lab.init).out
    assert (lab.study.entry("013").patient, lab.study.entry("013").label) == ("typed", "benign")


def test_an_exclusion_is_lifted_where_it_was_made(lab, run):
    edit(lab.table, "013", excluded="blurred")
    edit(lab.table, "014", excluded="folded")
    lab.slide("015").rename(lab.root / "away.tif")
    run(*lab.init, code=1)
    assert [entry.slide for entry in lab.study.entries("test")] == ["016"]
    edit(lab.table, "013", excluded="")
    edit(lab.cohort, "014", excluded="")
    (lab.root / "away.tif").rename(lab.slide("015"))
    run(*lab.init)
    assert len(lab.study.entries("test")) == 4


def test_a_second_batch_cannot_take_over_an_id(either, run):
    before = either.study.cohort
    again = batch(either, "second", slide="013", patient="someone else")
    assert "another slide of this id" in run(*again, code=1).err
    assert either.study.cohort == before
    run(*again, "--replace")
    assert either.study.slide_path(either.study.entry("013")).parent.name == "second"


def test_slides_that_have_moved_are_the_same_slides(lab, run):
    (lab.root / "slides").rename(lab.root / "archive")
    run("init", lab.folder, "--table", lab.table, "--slides", lab.root / "archive")
    assert [entry.file for entry in lab.study.entries()] == [f"../archive/{name}.tif" for name in SLIDES]


def test_several_inits_at_once_lose_no_batch(lab):
    batches = [batch(lab, f"b{number}", slide=f"new{number}", patient=f"n{number}") for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda given: take_in(lab.folder, given[3], given[5]), batches))
    assert len(lab.study.cohort) == len(SLIDES) + 4


def test_a_spreadsheet_may_drop_the_zeros(either, run):
    save_as_a_spreadsheet(either.cohort)
    assert [entry.slide for entry in either.study.cohort] == list(SLIDES)
    run(*either.init)
    assert [(entry.slide, entry.patient) for entry in either.study.cohort] == list(zip(SLIDES, SLIDES, strict=True))
    save_as_a_spreadsheet(either.table)
    run(*either.init)
    assert [(entry.slide, entry.patient) for entry in either.study.cohort] == list(zip(SLIDES, SLIDES, strict=True))


def test_a_patient_stays_in_one_split_with_or_without_zeros(lab, run):
    run(*batch(lab, "second", slide="new", patient="14"))
    assert lab.study.entry("new").split == "test"
    assert "leaks" in run(*batch(lab, "third", slide="other", patient="14.0", split="train"), code=1).err


@pytest.mark.parametrize(
    ("text", "original", "expected"),
    [
        *((*pair, True) for pair in [("13", "013"), ("1.1", "1.10"), ("100000", "1e5"), ("04-Mar", "3-4")]),
        ("2.02301E+11", "202301000123", True),
        *((*pair, False) for pair in [("013", "13"), ("14", "013"), ("3-5", "3-4"), ("2.02302E+11", "202301000123")]),
    ],
)
def test_what_a_spreadsheet_makes_of_an_id(text, original, expected):
    assert is_altered(text, original) == expected


def test_no_under_excluded_excludes_nothing(lab):
    for name, text in zip(SLIDES, ["no", "FALSE", "0", "N/A", "-", "yes"], strict=True):
        edit(lab.cohort, name, excluded=text)
    assert [entry.slide for entry in lab.study.cohort if entry.excluded] == ["016"]


def test_unknown_patients_are_not_one_person(lab):
    edit(lab.cohort, "011", patient="NA")
    edit(lab.cohort, "013", patient="NA")
    assert len({entry.person for entry in lab.study.cohort}) == len(SLIDES)
    assert not lab.study.entry("011").identities("a") & lab.study.entry("013").identities("b")


def test_a_study_beside_other_slides_of_the_same_names_does_not_take_them(either, run, tmp_path):
    run(*either.score())
    copy = Lab(tmp_path / "elsewhere")
    shutil.copytree(either.folder, copy.folder)
    for name in SLIDES:
        draw(copy.slide(name), malignant=False, seed=100 + int(name))
    assert copy.study.slide_path(copy.study.entry("013")) == either.slide("013")

    shutil.copy(either.table, copy.table)
    shutil.rmtree(either.root)
    assert "another of the same name" in run(*copy.score(), code=1).err
    assert set(copy.standings().values()) == {"stale"}


def test_the_same_file_in_two_splits_is_refused(lab):
    refuse_duplicates(lab.study, ("validation", "test"), None)
    shutil.copy(lab.slide("011"), lab.slide("013"))
    with pytest.raises(SoftMoEError, match="slide 011 in validation and slide 013 in test are the same file"):
        refuse_duplicates(open_study(str(lab.folder)), ("validation", "test"), None)


def test_a_format_that_cannot_be_read_is_named_by_init_and_in_a_row(lab, run, tmp_path):
    (lab.root / "slides" / "017.isyntax").write_bytes(b"x" * 100)
    write_csv(lab.table, [*read_csv(lab.table), {"slide": "017", "patient": "017", "label": "benign"}])
    assert "iSyntax" in run(*lab.init, code=1).err
    model = lab.folder / "models" / "first"
    run("score", lab.root / "slides" / "017.isyntax", "--model", model, "--out", tmp_path / "out", code=1)
    assert "iSyntax" in read_csv(tmp_path / "out" / "scores.csv")[0]["error"]
