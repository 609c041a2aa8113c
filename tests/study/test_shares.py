from collections import Counter

import pytest

from napari_softmoe import SoftMoEError, open_study
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.splits import assign_splits, parse_shares, small_test_set


def cohort(patients):
    return [Entry(slide=f"s{n}", patient=f"p{n}", label=("benign", "malignant")[n % 2]) for n in range(patients)]


@pytest.mark.parametrize("text", ["50/10/40", "0.5, 0.1, 0.4", "50% 10% 40%"])
def test_shares_are_followed_however_they_are_typed(text):
    splits = Counter(entry.split for entry in assign_splits(cohort(60), 0, parse_shares(text)))
    assert splits == {"train": 30, "validation": 6, "test": 24}


@pytest.mark.parametrize("text", ["70/30", "70/0/30", "60/20/30", "a/b/c", "-10/10/100"])
def test_shares_that_make_no_split_are_refused(text):
    with pytest.raises(SoftMoEError, match="60/10/30"):
        parse_shares(text)


def test_too_few_test_patients_are_pointed_out():
    assert "3 patients with a malignant slide and 3 with" in small_test_set(assign_splits(cohort(40), 0))
    assert small_test_set(assign_splits(cohort(50), 0, parse_shares("50/10/40"))) == ""


def test_the_study_remembers_its_shares(small_lab, run):
    said = run(*small_lab.init, "--shares=50/10/40")
    run(*small_lab.init)
    assert "too small to measure" in said.out + said.err
    assert open_study(small_lab.folder).settings.shares == (0.5, 0.1, 0.4)
