import pytest


@pytest.fixture
def evaluate(run, tmp_path):
    def evaluate(text, *options, code=0):
        (tmp_path / "t.csv").write_text(text)
        return run("evaluate", tmp_path / "t.csv", "--threshold", 0.5, "--json", *options, code=code)

    return evaluate


def counts(figures):
    return [figures[name] for name in ("tp", "fp", "tn", "fn")]


def test_any_table_is_read(evaluate):
    found = evaluate("Scores\nLabel;Score;Organ\n1;0,9;Lung\n0;0,5;lung\n1;0,4;Skin\n0;0,1;Skin\n").json
    assert (found["auc"], found["auc_ci"], found["accuracy"], counts(found)) == (0.75, None, 0.5, [1, 1, 1, 1])
    assert list(found["organs"]) == ["Lung", "Skin"]
    assert "line 2: the score 'high' is not a number" in evaluate("label,score\nbenign,high\n", code=1).err


def test_patient_na_is_not_one_person(evaluate):
    rows = [f"{number % 2},0.{number}" for number in range(10)]
    unknown = evaluate("label,score,patient\n" + "".join(f"{row},NA\n" for row in rows)).json
    assert unknown == evaluate("label,score\n" + "\n".join(rows)).json and unknown["patients"] == 10


def test_other_splits_excluded_and_repeated_rows_are_left_out_and_said(evaluate):
    table = "slide,label,score,split,excluded\na,1,0.9,test,no\nb,0,0.1,Test.,\nA,1,0.9,test,\nc,1,0.1,test,blurred\n"
    ran = evaluate(table + "d,0,0.9,train,\n")
    assert (counts(ran.json), ran.json["left_out"]) == ([1, 0, 1, 0], 3)
    assert all(reason in ran.err for reason in ("are excluded", "not in the split test", "repeats"))
    assert counts(evaluate(table + "d,0,0.9,train,\n", "--split", "all").json) == [1, 1, 1, 0]
    assert "lines 3 and 6: say different things" in evaluate(table + "b,0,0.8,test,\n", code=1).err
    assert "--split" in evaluate("label,score,split\n1,0.9,train\n0,0.1,validation\n", code=1).err


@pytest.mark.parametrize("wide", [False, True])
def test_models_are_compared_and_never_pooled(wide, evaluate):
    slides = [(f"s{number}", number % 2, 0.2 + 0.6 * (number % 2)) for number in range(8)]
    if wide:
        table = "slide,label,good,bad\n" + "".join(f"{s},{label},{p},{1 - p}\n" for s, label, p in slides)
        options = ("--score-column", "good", "--score-column", "bad")
    else:
        table = "slide,label,score,model\n" + "".join(f"{s},{label},{p},good\n" for s, label, p in slides)
        table += "".join(f"{s},{label},{1 - p},bad\n" for s, label, p in reversed(slides))
        options = ()
        assert counts(evaluate(table, "--model", "bad").json) == [0, 4, 0, 4]
    found = evaluate(table, *options, "--threshold", "bad=0.9").json
    assert "auc" not in found and [counts(one) for one in found["models"].values()] == [[4, 0, 4, 0], [0, 0, 4, 4]]
    compared = found["comparisons"]["good against bad"]
    assert (compared["slides"], compared["auc_difference"], compared["only_first_right"]) == (8, 1, 4)


def test_figures_by_any_column_and_per_patient(evaluate):
    table = "label,score,patient,site\n1,0.9,a,North\n0,0.1,a,north\n0,0.8,b,South\n"
    found = evaluate(table, "--by", "Site").json
    assert {site: counts(one) for site, one in found["groups"].items()} == {
        "North": [1, 0, 1, 0],
        "South": [0, 1, 0, 0],
    }
    assert counts(found["per_patient"]) == [1, 1, 0, 0]
    assert "site" in evaluate(table, "--by", "sex", code=2).err
