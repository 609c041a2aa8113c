"""The Study widget's pages for its steps. Each control stands for an option of the step's command."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

from magicgui.widgets import CheckBox, ComboBox, FloatSpinBox, LineEdit, SpinBox
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_softmoe.core.errors import UsageError
from napari_softmoe.models.folder import STARTER, Model
from napari_softmoe.models.known_encoders import OFFERED, RECOMMENDED
from napari_softmoe.plugin.parts.catalogue import choose_model_folder, choose_published
from napari_softmoe.plugin.parts.controls import Messages, Notice, Text, button, heading, open_file, row
from napari_softmoe.plugin.parts.lists import CheckList
from napari_softmoe.plugin.parts.panel import Panel
from napari_softmoe.plugin.study.fields import Run, folder_field, form, options
from napari_softmoe.study.before_after import BeforeAfter, latest_comparison
from napari_softmoe.study.comparing import unblinding_warning
from napari_softmoe.study.study import Study
from napari_softmoe.training.recipe import ADAPTING, SCRATCH, shipped_recipes

_NOTHING_SCORED = "Score the test set first, under Score."
_ANY = "any"
_SPLITS = {"Test and gray zone": "", "Validation": "validation", "All, as an external cohort": "all"}
_AIMS = {"Best balance (Youden)": "", "A sensitivity of": "sensitivity", "A specificity of": "specificity"}
_LIST_HEIGHT = 84
_FINDINGS_HEIGHT = 130
_NOTICE_HEIGHT = 36


def _encoder_words(name: str) -> str:
    return f"{OFFERED[name]} (recommended)" if name == RECOMMENDED else str(OFFERED[name])


class TrainPage(Panel):
    """With nothing changed, it makes the starter the lab's. It shows the last training's before and after."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self._study: Study | None = None
        self._latest: BeforeAfter | None = None
        self.name = LineEdit(label="New model", value="model-1")
        self.start = ComboBox(label="Start from", choices=[STARTER, SCRATCH])
        encoders = [("The starting model's own", ""), *((_encoder_words(name), name) for name in OFFERED)]
        self.encoder = ComboBox(label="Encoder", choices=encoders)
        advice = Text(
            f"We recommend the encoder {OFFERED[RECOMMENDED]}, if you can download it. It has learnt from pathology. "
            "Either way, the new model is kept only if it does better on your patients."
        )
        self.train_button = button("Train", self._train, "From all labels, drawings and strokes outside the test set.")
        self.findings = Text()
        self.picture_button = button("Show before and after", self._show_picture)
        self.picture_button.setEnabled(False)

        recipes = [name for name in shipped_recipes() if name != ADAPTING]
        self.recipe = ComboBox(label="Recipe", choices=recipes, value=STARTER)
        self.folds = SpinBox(label="Folds", value=1, min=1, max=20, tooltip="Cross-validate by patient.")
        self.folds.native.setSpecialValueText("as usual")
        self.seeds = SpinBox(label="Seeds", value=1, min=1, max=20, tooltip="Repeat with this many seeds.")
        self.masks = folder_field("Masks", "Optional: mask images, each named after its slide.")
        self.mask_values = LineEdit(label="Mask values", tooltip="What the values in the masks mean.")
        self.mask_values.native.setPlaceholderText("2=tumor,1=other")
        self.features = folder_field("Features", "Optional: learn from .h5 files, and not from pixels.")
        tip = (
            "One .h5 file for each slide, from the starter's encoder, into the folder above or the study's 'features'."
        )
        self.features_button = button("Write the features", self._write_features, tip)
        self.fill(
            form(self.name, self.start, self.encoder),
            advice,
            row(self.train_button, self.picture_button),
            Messages(_FINDINGS_HEIGHT, self.findings),
            heading("Other ways to train"),
            form(self.recipe, self.folds, self.seeds, self.masks, self.mask_values, self.features),
            self.features_button,
        )

    def show_study(self, study: Study) -> None:
        self._study = study
        self.start.choices = list(dict.fromkeys([STARTER, *study.model_names(), SCRATCH]))
        self._latest = latest_comparison(study)
        self.findings.setText(self._latest.words if self._latest else "")
        self.picture_button.setEnabled(self._latest is not None)

    def _show_picture(self) -> None:
        if self._latest:
            open_file(self._latest.picture)

    def _train(self) -> None:
        given = options(
            recipe=self.recipe.value != STARTER and self.recipe.value,
            **{"from": self.start.value != STARTER and self.start.value},
            trunk=self.encoder.value,
            folds=self.folds.value,
            seeds=self.seeds.value,
            masks=self.masks.value,
            mask_values=self.masks.value and self.mask_values.value,
            features=self.features.value,
        )
        self._run("train", [f"--name={self.name.value}", *given])

    def _write_features(self) -> None:
        if self._study:
            self.features.value = self.features.value or self._study.folder / "features"
            self._run("features", options(out=self.features.value))


class ScorePage(Panel):
    """``bring`` takes another tool's folder, and the options of ``import``."""

    def __init__(self, run: Run, bring: Callable[[Path | None, list[str]], None]) -> None:
        super().__init__()
        self._run = run
        self._bring = bring
        self._other_models: list[str] = []
        self.model = ComboBox(label="Model", choices=[STARTER])
        self.split = ComboBox(label="Slides", choices=list(_SPLITS.items()))
        self.quick = CheckBox(text="Quick: stop after the wide look")
        self._tumour_classes: dict[str, str] = {}
        self.score_button = button("Score", self._score)
        other = button(
            "Other model…", partial(self._choose, choose_model_folder), "Choose the folder of a trained model."
        )
        published = button("Published…", partial(self._choose, choose_published), "Other groups' models, to download.")
        self.notice = Notice()

        self.calibrated_name = LineEdit(label="New model", value="calibrated-1")
        self.aim = ComboBox(label="Threshold at", choices=list(_AIMS.items()))
        self.share = FloatSpinBox(label="", value=0.95, min=0.01, max=0.99, step=0.01, enabled=False)
        self.aim.changed.connect(lambda aim: self.share.native.setEnabled(bool(aim)))
        tip = "Copy the model under the new name, with a threshold fitted on this study's validation slides."
        self.calibrate_button = button("Calibrate", self._calibrate, tip)

        self.source = folder_field("Its output", "The folder with one file for each slide.")
        self.tool_name = LineEdit(label="Name", tooltip="It then stands for a model.")
        self.cutoff = FloatSpinBox(label="Cutoff", max=1, step=0.01, tooltip="For attention, 0.9 outlines a tenth.")
        self.cutoff.native.setSpecialValueText("0.5, for probabilities")
        self.answers = LineEdit(label="Answers", tooltip="If Import asks for an option, type it here.")
        self.answers.native.setPlaceholderText("--tumour-classes Tumor,DCIS")
        self.import_button = button("Import", self._import)
        self.fill(
            form(self.model, self.split),
            self.quick.native,
            row(self.score_button, other, published),
            Messages(_NOTICE_HEIGHT, self.notice),
            form(self.calibrated_name, self.aim, self.share),
            self.calibrate_button,
            heading("Another tool's heatmaps"),
            form(self.source, self.tool_name, self.cutoff, self.answers),
            self.import_button,
        )

    def show_study(self, study: Study) -> None:
        """List the study's models, and turn to one that is new."""
        before = set(self.model.choices)
        own = study.model_names()
        imported = filter(study.is_import, study.scored_models())
        self.model.choices = list(dict.fromkeys([*own, STARTER, *imported, *self._other_models]))
        self.model.value = next((name for name in own if name not in before), self.model.value)

    def use_model(self, folder: str) -> None:
        self._other_models.append(folder)
        self.model.choices = list(dict.fromkeys([*self.model.choices, folder]))
        self.model.value = folder

    def _choose(self, dialog: Callable[[QWidget], Model | None]) -> None:
        with self.notice.catching():
            if model := dialog(self):
                self._tumour_classes[model.source] = ",".join(model.spec.tumour_classes)
                self.use_model(model.source)

    def _chosen(self) -> list[str]:
        return options(model=self.model.value, tumour_classes=self._tumour_classes.get(self.model.value))

    def _score(self) -> None:
        self._run("score", self._chosen() + options(split=self.split.value, quick=self.quick.value))

    def _calibrate(self) -> None:
        aim = {self.aim.value: f"{self.share.value:g}"} if self.aim.value else {}
        self._run("calibrate", self._chosen() + options(name=self.calibrated_name.value, **aim))

    def _import(self) -> None:
        cutoff = f"{self.cutoff.value:g}" if self.cutoff.value else None
        with self.notice.catching():
            try:
                answers = shlex.split(self.answers.value)
            except ValueError as error:
                raise UsageError("The box 'Answers'", "has a quotation mark without its pair", "Add it.") from error
            self._bring(self.source.value, options(name=self.tool_name.value, cutoff=cutoff) + answers)


class RoundPage(Panel):
    """``launch`` opens the grading or the drawing window."""

    def __init__(self, run: Run, launch: Callable[..., None]) -> None:
        super().__init__()
        self._run = run
        self.name = LineEdit(label="Name", value="round-1")
        self.first = ComboBox(label="Model")
        self.second = ComboBox(label="Mixed with", nullable=True, tooltip="A second model, shown blind.")
        self.advice = Text()
        self._study: Study | None = None
        self.first.changed.connect(self._advise)
        self.second.changed.connect(self._advise)
        self.cases = SpinBox(label="Slides", value=98, min=1, max=9999)
        self.seed = SpinBox(label="Seed", max=10**6)
        tip = "Cases shown twice, to measure raters against themselves."
        self.repeats = SpinBox(label="Repeats", max=9999, tooltip=tip)
        self.organ = ComboBox(label="Organ", choices=[_ANY])
        self.label = ComboBox(label="Label", choices=[_ANY, "benign", "malignant"])
        self.diagnosis = CheckBox(text="Show the diagnosis")
        self.rank = CheckBox(text="Colour by rank")
        self.round_button = button("Draw the round", self._draw)
        annotate = partial(launch, "annotate", "--split=train", "--split=validation")
        self.training_button = button("Annotate for training…", annotate, "The next training learns from these.")
        self.fill(
            form(self.name, self.first, self.second, self.cases, self.repeats, self.organ, self.label, self.seed),
            row(self.diagnosis.native, self.rank.native),
            self.round_button,
            row(
                button("Grade…", lambda: launch("grade"), "The newest round."),
                button("Annotate…", lambda: launch("annotate"), "The test slides, to measure a model against."),
            ),
            self.training_button,
            self.advice,
        )

    def show_study(self, study: Study) -> None:
        self._study = study
        self.first.choices = study.scored_models()
        self.second.choices = study.scored_models()
        self.round_button.setEnabled(bool(self.first.value))
        self.organ.choices = [_ANY, *sorted({entry.organ for entry in study.entries("test")} - {""})]
        self._advise()

    def _advise(self) -> None:
        models = [name for name in (self.first.value, self.second.value) if name]
        self.advice.setText(unblinding_warning(self._study, models) if self._study and models else _NOTHING_SCORED)

    def _draw(self) -> None:
        given = options(
            model=self.first.value,
            cases=self.cases.value,
            seed=self.seed.value,
            repeats=self.repeats.value,
            organ=self.organ.value != _ANY and self.organ.value,
            label=self.label.value != _ANY and self.label.value,
            show_diagnosis=self.diagnosis.value,
            colours=self.rank.value and "rank",
        )
        self._run("round", [f"--name={self.name.value}", *given, *options(model=self.second.value)])


class ReportPage(Panel):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self.columns = CheckList(maximumHeight=_LIST_HEIGHT)
        self.external = CheckList(maximumHeight=_LIST_HEIGHT)
        tip = "A study of its own, all of which the same model has scored."
        self.anonymous = CheckBox(text="For sharing: numbers in place of ids and names")
        self.report_button = button("Make the report", self._report)
        self.primary = ComboBox(label="Primary model", nullable=True, tooltip="The others are tested against it.")
        self.fill(
            form(self.primary),
            Text("Also give figures by these columns of the label table:"),
            self.columns,
            row(Text("External cohorts:"), button("Add a study…", self._choose_external, tip)),
            self.external,
            self.anonymous.native,
            self.report_button,
        )

    def show_study(self, study: Study) -> None:
        self.primary.choices = study.scored_models()
        ticked = self.columns.ticked
        self.columns.clear()
        for name in dict.fromkeys(name for entry in study.cohort for name, _ in entry.other):
            self.columns.add(name, ticked=name in ticked)

    def add_external(self, folder: str) -> None:
        if not self.external.findItems(folder, Qt.MatchFlag.MatchExactly):
            self.external.add(folder, ticked=True)

    def _choose_external(self) -> None:
        folder = QFileDialog.getExistingDirectory(self, "Choose the external cohort's study")
        if folder:
            self.add_external(folder)

    def _report(self) -> None:
        by = [f"--by={name}" for name in self.columns.ticked]
        external = [f"--external={folder}" for folder in self.external.ticked]
        self._run("report", [*by, *external, *options(anonymous=self.anonymous.value, primary=self.primary.value)])
