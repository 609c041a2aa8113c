import shlex

import typer.main
from made.studies import write_cohort
from qtpy.QtCore import Qt
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QApplication

from napari_softmoe.cli.app import app
from napari_softmoe.grading.rounds import open_round


def finish(user, widget, button):
    button.click()
    user.wait(lambda: not widget.command.busy, 600)
    assert widget.command.status.text() == "Done.", widget.command.log.toPlainText()


def test_a_study_is_created_after_an_ambiguous_label_is_explained(dock, user, tmp_path):
    write_cohort(tmp_path)
    (tmp_path / "t.csv").write_text("Title\nSlide ID;Dx\ns00;0\ns01;1\n")
    form = (widget := dock("Study")).form
    form.table.value, form.slides.value, form.folder.value = tmp_path / "t.csv", tmp_path / "slides", tmp_path / "new"
    assert "Choose the columns" in form.notice.text()
    form.columns["label"].activated.emit(2)
    widget.create_button.click()
    assert "has no meaning yet" in widget.notice.text()
    form.meanings["1"].setCurrentText("malignant")
    finish(user, widget, widget.create_button)
    assert [entry.label for entry in widget.study.cohort] == ["benign", "malignant"]
    assert widget.tabs.currentWidget() is widget.listing


def test_a_study_that_cannot_be_created_says_why_in_the_notice(dock, user, tmp_path):
    (tmp_path / "t.csv").write_text("slide,label\ns00,benign\n")
    form = (widget := dock("Study")).form
    form.table.value, form.slides.value, form.folder.value = tmp_path / "t.csv", tmp_path / "gone", tmp_path / "new"
    widget.create_button.click()
    user.wait(lambda: not widget.command.busy, 600)
    assert widget.notice.isVisible() and "gone" in widget.notice.text()
    assert widget.tabs.currentIndex() == 0


def test_a_question_from_a_command_points_to_the_widgets_own_fields(dock, user, tmp_path):
    write_cohort(tmp_path)
    rows = [f"s0{number},{('benign', 'malignant')[number % 2]},{block}" for number, block in enumerate("aabbcc")]
    (tmp_path / "t.csv").write_text("\n".join(["slide,label,block", *rows]))
    form = (widget := dock("Study")).form
    form.table.value, form.slides.value, form.folder.value = tmp_path / "t.csv", tmp_path / "slides", tmp_path / "new"
    widget.create_button.click()
    user.wait(lambda: not widget.command.busy, 600)
    assert "choose the Patient column" in widget.notice.text() and "--" not in widget.notice.text()


def test_a_step_that_comes_too_early_or_has_no_name_says_so_in_words(dock, user, study):
    (study.folder / "heatmaps").rename(aside := study.folder.with_name("aside"))
    (widget := dock("Study")).open(study.folder)
    assert not widget.rounds.round_button.isEnabled() and "Score the test set" in widget.rounds.advice.text()
    aside.rename(study.folder / "heatmaps")
    widget.open(study.folder)
    assert not widget.rounds.advice.text()
    widget.rounds.name.value = ""
    widget.rounds.round_button.click()
    user.wait(lambda: not widget.command.busy, 600)
    assert "name" in widget.notice.text() and "--" not in widget.notice.text()


def test_errors_come_first_and_each_step_runs_or_is_copied(viewer, dock, study, user, monkeypatch):
    cohort, opened = study.folder / "cohort.csv", []
    cohort.write_text(cohort.read_text().replace("patient 14,breast,benign", "patient 14,breast,malignant"))
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    (widget := dock("Study")).open(study.folder)
    user.wait(widget.slides.rowCount)
    assert widget.slides.item(0, 0).text() == "s14"
    widget.slides.cellDoubleClicked.emit(0, 0)
    assert "s14" in viewer.layers and "s14 heatmap" in viewer.layers
    text = cohort.read_text()
    cohort.write_text(text.replace(",test,2.0,", ",test,1.0,").replace(",test,2,", ",test,1,"))
    widget.open(study.folder)
    user.wait(widget.slides.rowCount)
    widget.slides.cellDoubleClicked.emit(0, 0)
    assert len(viewer.layers) == 1 and "by toy is not shown: it was scored at 2 µm" in widget.notice.text()
    cohort.write_text(text)
    widget.open(study.folder)
    finish(user, widget, widget.rounds.round_button)
    assert len(open_round(study).plan.cases) == 6
    finish(user, widget, widget.reporting.report_button)
    assert opened[0].toLocalFile().endswith("report.html")
    widget.training.train_button.click()
    widget.command.cancel_button.click()
    user.wait(lambda: "Stopped" in widget.command.status.text())
    widget.command.copy_only.setChecked(True)
    widget.training.train_button.click()
    assert QApplication.clipboard().text().startswith("napari-softmoe train ") and not widget.command.busy


def test_the_list_of_slides_points_to_the_widget_and_not_to_a_command(dock, study, user):
    cohort = study.folder / "cohort.csv"
    cohort.write_text(cohort.read_text().replace(",test,2.0,", ",test,1.0,").replace(",test,2,", ",test,1,"))
    (widget := dock("Study")).open(study.folder)
    user.wait(widget.slides.rowCount)
    remark = widget.slides.item(0, widget.slides.columnCount() - 1).text()
    assert remark.startswith("it was scored at 2 µm")
    assert remark.endswith("Score it in the Study widget, under Score.")


def understood(button):
    """Press a button that only copies its command, and return what the command line makes of that."""
    button.click()
    _, name, *arguments = shlex.split(QApplication.clipboard().text())
    return typer.main.get_command(app).commands[name].make_context(name, arguments).params


def test_what_a_reviewer_asks_for_has_a_control(dock, study, tmp_path):
    cohort = study.folder / "cohort.csv"
    header, *rows = cohort.read_text().splitlines()
    cohort.write_text("\n".join([f"{header},site", *(f"{row},north" for row in rows)]))
    widget = dock("Study")
    widget.open(study.folder)
    widget.command.copy_only.setChecked(True)
    training, scoring, reporting = widget.training, widget.scoring, widget.reporting

    training.folds.value = 5
    training.seeds.value = 2
    training.encoder.value = "kaiko-s16"
    training.start.value = "scratch"
    asked = understood(training.train_button)
    assert (asked["folds"], asked["seeds"], asked["features"], asked["masks"]) == (5, 2, None, None)
    assert (asked["trunk"], asked["start"]) == ("kaiko-s16", "scratch")
    written = understood(training.features_button)["out"]
    assert str(written) == str(understood(training.train_button)["features"]) == str(study.folder / "features")

    scoring.use_model(str(tmp_path / "--their model"))
    scoring.split.value = "all"
    scoring.quick.value = True
    widget.open(study.folder)
    asked = understood(scoring.score_button)
    assert (*asked["model"], *asked["split"], asked["quick"]) == (str(tmp_path / "--their model"), "all", True)
    scoring.aim.value = "sensitivity"
    asked = understood(scoring.calibrate_button)
    assert (asked["sensitivity"], asked["specificity"]) == (0.95, None)

    scoring.import_button.click()
    assert "Fill in both" in widget.notice.text()
    scoring.source.value = tmp_path
    scoring.tool_name.value = "their tool"
    scoring.answers.value = '--tumour-classes "Invasive tumour'
    scoring.import_button.click()
    assert "quotation mark" in scoring.notice.text()
    scoring.answers.value += ',DCIS"'
    asked = understood(scoring.import_button)
    assert asked["tumour_classes"] == "Invasive tumour,DCIS"
    assert (str(asked["study"]), asked["name"], asked["cutoff"]) == (str(study.folder), "their tool", None)

    reporting.columns.item(0).setCheckState(Qt.CheckState.Checked)
    reporting.add_external(str(tmp_path))
    reporting.anonymous.value = True
    asked = understood(reporting.report_button)
    assert (list(asked["by"]), list(map(str, asked["external"])), asked["anonymous"]) == (
        ["site"],
        [str(tmp_path)],
        True,
    )


def test_drawing_for_training_opens_the_slides_outside_the_test_set(dock, study, monkeypatch):
    launched = []
    monkeypatch.setattr("napari_softmoe.plugin.study.widget.launch", lambda *arguments: launched.append(arguments))
    (widget := dock("Study")).open(study.folder)
    widget.rounds.training_button.click()
    ((name, *arguments),) = launched
    asked = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert (name, list(asked["split"])) == ("annotate", ["train", "validation"])
