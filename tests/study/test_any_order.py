"""In whatever order the steps are taken, a report equals that of a study built afresh, or names what it left out."""

import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from made.labs import SLIDES, Lab, command, draw, edit, save_as_a_spreadsheet, write_csv, write_model

from napari_softmoe import open_heatmap
from napari_softmoe.grading.rounds import open_round
from napari_softmoe.reports import figures
from napari_softmoe.reports.report import gather

TEST_SLIDES = st.sampled_from([name for name, split in SLIDES.items() if split == "test"])
FIGURES = ("score", "verdict", "label")
EXAMPLES = int(os.environ.get("SOFTMOE_ORDERS", "6"))
"""How many orders to try. Raise it after a change to the study."""


class Researcher(RuleBasedStateMachine):
    """Takes steps in a study, and keeps its own record of the truth: ``rows``, and the pixels of each slide."""

    def __init__(self, start, scratch):
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp(dir=scratch))
        self.lab = Lab(shutil.copytree(start.root, self.scratch / "lab"))
        self.pixels = {name: {"malignant": int(name) % 2 == 1, "seed": int(name)} for name in SLIDES}
        self.rows = {
            name: {"slide": name, "patient": name, "label": ("benign", "malignant")[int(name) % 2], "split": split}
            for name, split in SLIDES.items()
        }
        self.models = {"first": self.lab.folder / "models" / "first"}
        self.typed = set()
        self.count = 0

    def next_name(self):
        self.count += 1
        return f"step{self.count}"

    @rule()
    def init_again(self):
        assert command(*self.lab.init) == 0

    @rule(slide=TEST_SLIDES, cell=st.sampled_from([("mpp", "1.6"), ("label", "benign"), ("excluded", "folded")]))
    def edit_the_cohort(self, slide, cell):
        if cell[0] == "excluded":
            slide = "016"  # some must remain
        edit(self.lab.cohort, slide, **dict([cell]))
        self.rows[slide] |= dict([cell])
        self.typed.add((slide, cell[0]))

    @rule(slide=TEST_SLIDES)
    def correct_the_table(self, slide):
        edit(self.lab.table, slide, label="malignant" if int(slide) % 2 == 0 else "benign")
        self.init_again()
        if (slide, "label") not in self.typed:
            self.rows[slide]["label"] = "malignant" if int(slide) % 2 == 0 else "benign"

    @rule()
    def save_in_a_spreadsheet(self):
        save_as_a_spreadsheet(self.lab.cohort)

    @rule(slide=TEST_SLIDES)
    def replace_a_slide(self, slide):
        self.pixels[slide] = {"malignant": not self.pixels[slide]["malignant"], "seed": self.pixels[slide]["seed"] + 50}
        draw(self.lab.slide(slide), **self.pixels[slide])

    @rule(options=st.sampled_from([(), (), ("--budget", 0), ("--split", "validation")]), data=st.data())
    def score(self, options, data):
        assert command(*self.lab.score(data.draw(st.sampled_from(sorted(self.models)))), *options) == 0

    @rule(variant=st.integers(1, 2))
    def train_again(self, variant):
        write_model(self.models["first"], variant=variant)

    @rule(verdict_rule=st.sampled_from(["top_k", "area"]))
    def calibrate(self, verdict_rule):
        self.models["mine"] = self.lab.folder / "models" / "mine"
        shutil.rmtree(self.models["mine"], ignore_errors=True)
        given = ("--model", "first", "--name", "mine", "--exact", "--rule", verdict_rule)
        assert command("calibrate", self.lab.folder, *given) == 0

    @rule()
    def move(self):
        self.lab = Lab(self.lab.root.rename(self.scratch / self.next_name()))
        self.models = {name: self.lab.folder / "models" / name for name in self.models}

    @rule()
    def draw_a_round(self):
        name = self.next_name()
        if command("round", self.lab.folder, "--name", name, "--model", "first", "--cases", 2) == 0:
            round_ = open_round(self.lab.study, name)
            fresh = self.afresh(["first"]).study
            for case in round_.plan.cases:
                expected = open_heatmap(fresh.heatmap_path("first", case.slide))
                assert round_.heatmap(case).content_hash == expected.content_hash

    def afresh(self, models):
        fresh = Lab(self.scratch / self.next_name())
        for name, pixels in self.pixels.items():
            draw(fresh.slide(name), **pixels)
        write_csv(fresh.table, list(self.rows.values()))
        assert command(*fresh.init) == 0
        for model in models:
            assert command(*fresh.score(self.models[model])) == 0
        return fresh

    @rule()
    def report(self):
        found = gather(self.lab.study)
        expected = gather(self.afresh(self.lab.study.scored_models()).study)
        said = [*found.problems, *found.remarks]
        rows = {(row["model"], row["slide"]): row for row in found.tables.get("slides", [])}
        incomplete = set()
        for truth in expected.tables["slides"]:
            row = rows.pop((truth["model"], truth["slide"]))
            if [row[name] for name in FIGURES] != [truth[name] for name in FIGURES]:
                assert (row["score"], row["verdict"], row["label"]) == (None, "none", truth["label"])
                assert any(truth["slide"] in text and f"model {truth['model']}" in text for text in said)
                incomplete.add(truth["model"])
        assert not rows
        for row, truth in zip(found.tables["models"], expected.tables["models"], strict=True):
            assert row == truth or row["model"] in incomplete

    def teardown(self):
        self.report()


def test_any_order_of_steps(scored, tmp_path, monkeypatch):
    for name in ("flow_chart", "roc", "precision_recall", "calibration", "strips"):
        monkeypatch.setattr(figures, name, lambda *_, **__: "<svg/>")
    monkeypatch.setattr("napari_softmoe.reports.diagnosis.add_errors", lambda *_: None)

    @seed(12)
    class Seeded(Researcher):
        def __init__(self):
            super().__init__(scored, tmp_path)

    limits = settings(
        max_examples=EXAMPLES, stateful_step_count=10, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
    )
    run_state_machine_as_test(Seeded, settings=limits)
