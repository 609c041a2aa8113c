import pytest

from napari_softmoe.core.errors import StudyError
from napari_softmoe.core.tables import read_table


def score_in(folder, text):
    (folder / "t.csv").write_text(f"label;score\nbenign;{text}\n", encoding="utf-8")
    table = read_table(folder / "t.csv", ["label", "score"], [])
    ((line, row),) = table.rows
    return table.number(line, "score", row["score"])


@pytest.mark.parametrize(("text", "value"), [("3.2e-120", 3.2e-120), ("\N{MINUS SIGN}1,5", -1.5), ("1E+3", 1000)])
def test_a_number_is_read_as_programs_and_people_write_it(text, value, tmp_path):
    assert score_in(tmp_path, text) == value


@pytest.mark.parametrize("text", ["1e999", "inf", "1_000", "1.024,5"])
def test_what_is_infinite_or_grouped_is_no_number(text, tmp_path):
    with pytest.raises(StudyError, match="is not a number"):
        score_in(tmp_path, text)
