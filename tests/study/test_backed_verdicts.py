"""No verdict that the data cannot back."""

import json

import numpy as np
from made.labs import SLIDES, draw, read_csv, uncalibrated_point, write_csv, write_model, write_tiles
from made.slides import write_tiff

from napari_softmoe import open_heatmap
from napari_softmoe.slides.slide import open_slide


def import_all(lab, run, scores_of, column="score", name="tool", study=None):
    for slide in SLIDES:
        write_tiles(lab.root / name / f"{slide}.csv", scores_of(int(slide)), column)
    return run("import", lab.root / name, "--study", study or lab.folder, "--name", name)


def by_label(slide):
    return [0.1, 0.1, 0.9, 0.9, 0.9, 0.1] if slide % 2 else [0.1] * 6


def test_a_model_that_no_study_calibrated_says_what_it_outlined(small_lab, run):
    model = write_model(small_lab.root / "packaged", operating_point=uncalibrated_point())
    ran = run(*small_lab.score(model))
    rows = small_lab.scores("packaged")
    assert {row["verdict"] for row in rows.values()} == {"none"}
    assert {row["threshold"] for row in rows.values()} == {""}
    assert "outlined 1 area of 0.025 mm²" in rows["013"]["reason"]
    assert "outlined nothing" in rows["014"]["reason"]
    assert "benign" not in ran.out + ran.err
    assert "malignant" not in ran.out + ran.err


def test_the_report_gives_auc_at_once_and_sensitivity_after_calibrate(small_lab, run):
    model = write_model(small_lab.root / "packaged", operating_point=uncalibrated_point())
    run(*small_lab.score(model))
    run("calibrate", small_lab.folder, "--model", model, "--exact")
    run(*small_lab.score("packaged-calibrated"))
    run("report", small_lab.folder)
    found = {
        row["model"]: (row["auc"], row["sensitivity"], row["brier"] is None) for row in small_lab.report()["models"]
    }
    assert found == {"packaged": (1, None, True), "packaged-calibrated": (1, 1, False)}


def test_a_model_that_ranks_its_validation_slides_backwards_gives_no_verdict(small_lab, run):
    draw(small_lab.slide("011"), malignant=False, seed=1)
    draw(small_lab.slide("012"), malignant=True, seed=2)
    run("calibrate", small_lab.folder, "--model", "first", "--name", "here", "--exact")
    run(*small_lab.score("here"))
    assert small_lab.scores("here")["013"]["verdict"] == "none"
    assert "no better than chance" in small_lab.scores("here")["013"]["reason"]


def test_imported_heatmaps_give_verdicts_only_once_calibrated(small_lab, run):
    import_all(small_lab, run, by_label)
    assert {row["verdict"] for row in small_lab.scores("tool").values()} == {"none"}
    before = open_heatmap(small_lab.folder / "heatmaps/tool/013.ome.zarr").content_hash
    run("calibrate", small_lab.folder, "--model", "tool")
    assert [small_lab.scores("tool")[slide]["verdict"] for slide in ("013", "014")] == ["malignant", "benign"]
    assert open_heatmap(small_lab.folder / "heatmaps/tool/013.ome.zarr").content_hash == before


def test_an_external_cohort_is_judged_at_the_studys_threshold(small_lab, run):
    other = small_lab.root / "other"
    run("init", other, "--table", small_lab.table, "--slides", small_lab.root / "slides")
    import_all(small_lab, run, lambda slide: [0.6] * 6, study=other)
    import_all(small_lab, run, lambda slide: [0.9 if slide % 2 else 0.7] * 6)
    run("calibrate", small_lab.folder, "--model", "tool")
    run("report", small_lab.folder, "--external", other)
    external = small_lab.report()["external"][1]
    assert (external["cohort"], external["fn"], external["tn"]) == ("other", 3, 3)


def test_benign_beside_an_outline_says_both_in_one_sentence(small_lab, run):
    import_all(small_lab, run, lambda slide: [0.1, 0.1, 0.6, 0.1, 0.1, 0.1] if slide == 14 else by_label(slide))
    run("calibrate", small_lab.folder, "--model", "tool")
    row = small_lab.scores("tool")["014"]
    assert row["verdict"] == "benign"
    assert row["reason"] == "by its score the slide is benign, but the model outlined 1 area of 0.016 mm²."


def test_slides_whose_scores_round_to_1_are_still_ranked_and_told_apart(small_lab, run):
    import_all(small_lab, run, lambda slide: [60 + slide if slide % 2 else 30 + slide] * 6, column="logit")
    run("calibrate", small_lab.folder, "--model", "tool")
    verdict = open_heatmap(small_lab.folder / "heatmaps/tool/014.ome.zarr").verdict
    assert str(verdict).startswith("Benign (score 44.00, threshold 56.50, in logits)")
    run("report", small_lab.folder)
    (figures,) = small_lab.report()["models"]
    assert (figures["auc"], figures["tp"], figures["tn"]) == (1, 2, 2)
    assert run("evaluate", small_lab.folder / "reports/slides.csv", "--threshold=0.5", "--json").json["auc"] == 1


def test_a_target_that_the_counts_cannot_support_is_refused_and_one_that_they_can_is_recorded(small_lab, run):
    calibrate = ("calibrate", small_lab.folder, "--model", "first", "--name", "here", "--exact")
    refusal = run(*calibrate, "--sensitivity", "0.95", code=1).err
    assert "needs 19 patients with a malignant slide to fit on, and there are 1" in refusal
    assert small_lab.study.model_names() == ["first"]
    run(*calibrate, "--sensitivity", "0.5")
    point = json.loads((small_lab.folder / "models/here/model.json").read_text())["operating_point"]
    assert (point["sensitivity"], point["malignant_patients"], point["benign_patients"]) == (0.5, 1, 1)
    assert "for a sensitivity of 0.5" in (small_lab.folder / "models/here/README.md").read_text(encoding="utf-8")


def test_a_blank_score_on_tissue_is_unreadable_and_on_glass_is_glass(small_lab, run):
    pixels = np.full((256, 512, 3), 245, np.uint8)
    pixels[:128, :192] = open_slide(small_lab.slide("014")).read(0, 0, 192, 128)
    slide = write_tiff(small_lab.root / "wide.tif", pixels, 2.0)

    def imported(blank_x):
        rows = [
            {"x": x, "y": y, "score": "" if (x, y) == (blank_x, 0) else 0.1}
            for x in range(0, 512, 32)
            for y in range(0, 256, 32)
        ]
        out = small_lab.root / f"out{blank_x}"
        run("import", write_csv(small_lab.root / "t.csv", rows), "--slide", slide, "--out", out)
        return open_heatmap(out / "wide.ome.zarr").status[0, blank_x // 32]

    assert (imported(96), imported(448)) == (3, 1)


def test_an_import_that_stops_halfway_is_never_benign(small_lab, run):
    import_all(small_lab, run, by_label)
    write_csv(small_lab.root / "tool/014.csv", read_csv(small_lab.root / "tool/014.csv")[:2])
    run("import", small_lab.root / "tool", "--study", small_lab.folder, "--name", "tool")
    run("calibrate", small_lab.folder, "--model", "tool")
    assert [small_lab.scores("tool")[slide]["verdict"] for slide in ("014", "016")] == ["none", "benign"]


def test_one_leaking_slide_is_left_out_alone(small_lab, run):
    seen = small_lab.study.entry("013").identities("")
    write_model(small_lab.folder / "models" / "first", trained_on=sorted(seen))
    run(*small_lab.score())
    assert "Slide 013, model first" in run("report", small_lab.folder, code=1).err
    (figures,) = small_lab.report()["models"]
    assert (figures["scored"], figures["tp"], figures["tn"]) == (3, 1, 2)
    assert "No model has been evaluated" not in (small_lab.folder / "reports/report.html").read_text(encoding="utf-8")


def test_all_leaking_slides_are_named(small_lab, run):
    rows = [{"slide": f"x{n}", "patient": "013", "label": "malignant", "split": "test"} for n in range(12)]
    for number, row in enumerate(rows):
        draw(small_lab.slide(row["slide"]), malignant=True, seed=100 + number)
    write_csv(small_lab.table, rows)
    run(*small_lab.init)
    write_model(small_lab.folder / "models" / "first", trained_on=sorted(small_lab.study.entry("013").identities("")))
    run(*small_lab.score())
    assert "x9, x10, x11, model first" in run("report", small_lab.folder, code=1).err
