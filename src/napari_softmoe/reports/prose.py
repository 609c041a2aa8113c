"""The report in words: the answer that opens it, and methods written from what was run."""

import re
from importlib.metadata import version

from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.history import History
from napari_softmoe.reports.results import Results
from napari_softmoe.reports.statistics import Row
from napari_softmoe.study.study import Study
from napari_softmoe.verdict import OperatingPoint

_LIBRARIES = ("numpy", "scipy", "statsmodels", "shapely")
_CARD_TRAINING = re.compile(r"^## Training\n\n([^|`#\n][^|\n]*(?:\n[^|\n]+)*)", re.MULTILINE)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _verdicts(row: Row) -> str:
    if row["no_verdict"] == row["slides"]:
        return "It gave no verdict."
    said = (
        f"It found {row['tp']} of {_count(row['tp'] + row['fn'], 'malignant slide')}, "
        f"and cleared {row['tn']} of {_count(row['tn'] + row['fp'], 'benign one')}"
    )
    return f"{said}; {row['no_verdict']} more got no verdict." if row["no_verdict"] else f"{said}."


def _model_answer(row: Row, where: str) -> str:
    model = row["model"] if row["checked_for_leaks"] else f"{row['model']} (not checked for leaks)"
    if not row["scored"]:
        return f"Model {model} has no usable score on {where}."
    if row["auc"] is None:
        auc = "no AUC, since only one label has scores"
    elif row["auc_ci"] is None:
        auc = f"AUC {row['auc']:.2f} (too few patients for an interval)"
    else:
        auc = f"AUC {row['auc']:.2f} (95% interval {row['auc_ci'][0]:.2f} to {row['auc_ci'][1]:.2f})"
    return f"Model {model}, on {row['scored']} of {row['slides']} {where}: {auc}. {_verdicts(row)}"


def answer(contents: Contents) -> list[str]:
    """Say in a few sentences what the study has found so far."""
    tables = contents.tables
    said = [_model_answer(row, "test slides") for row in tables.get("models", [])]
    external = {row["cohort"] for row in tables.get("external_slides", [])}
    for row in tables.get("external", []):
        if row["cohort"] in external:
            said.append(_model_answer(row, f"slides of {row['cohort']}"))
    for row in tables.get("cross_validation", []):
        if row["auc_sd"] is not None:
            said.append(
                f"Model {row['model']}, in {row['folds']} folds and {_count(row['seeds'], 'seed')}: "
                f"mean AUC {row['auc_mean']:.2f} (SD {row['auc_sd']:.2f})."
            )
    for row in tables.get("grade_shares", []):
        if row["by"] == "model" and row["grades"]:
            said.append(
                f"In round {row['round']}, the heatmaps of {row['group']} got {row['high']} high, "
                f"{row['moderate']} moderate and {row['limited']} limited grades."
            )
    for row in tables.get("overlap", []):
        if row["summary"] == "pooled" and row["iou"] is not None and not row["model_assisted"]:
            said.append(
                f"Model {row['model']}, against the drawings of {row['annotator']} "
                f"on {_count(row['slides'], 'slide')}: pooled IoU {row['iou']:.2f}, Dice {row['dice']:.2f}."
            )
    return said


def cohort_methods(contents: Contents, study: Study) -> str:
    splits = {row["split"]: row for row in contents.tables["cohort"]}
    parts = []
    for split, name in {"train": "training", "validation": "validation", "test": "test"}.items():
        row = splits[split]
        slides = _count(row["slides"], f"{name} slide")
        parts.append(f"{slides} of {_count(row['patients'], 'patient')} ({row['malignant']} malignant)")
    return (
        f"The cohort lists {_count(len(study.cohort), 'slide')}: {', '.join(parts)}, "
        f"{splits['gray_zone']['slides']} borderline and kept apart, and {len(contents.tables.get('excluded', []))} "
        f"excluded. No known patient is in two splits. Splits that the label table did not give were drawn by "
        f"patient, with seed {study.settings.seed}."
    )


def _training(history: History) -> list[str]:
    said = [str(history.recipe.get("description", ""))]
    stated = _CARD_TRAINING.search(history.card)
    if stated:
        said.append("Training: " + re.sub(r"\\(.)", r"\1", " ".join(stated[1].split())))
    training = history.recipe.get("training", {})
    names = {"steps": "steps", "learning_rate": "learning rate", "seed": "seed"}
    settings = [f"{name} {training[key]}" for key, name in names.items() if key in training]
    if settings:
        said.append(f"The recipe set {', '.join(settings)}.")
    return said


def _rule(point: OperatingPoint) -> str:
    rules = {
        "top_k": f"the mean of its {point.k} highest tile probabilities",
        "top_peaks": f"the mean of its {point.k} highest tile peaks, a peak being a tile's highest patch probability",
        "area": "its area, in mm², at or above the cutoff",
        "selected_mean": "the mean of its tile probabilities at or above the cutoff",
        "attention": "the network's own probability for the slide",
    }
    return (
        f"A slide's score was {rules[point.rule]}, and it was called malignant from {point.threshold:.5g} up. "
        f"Outlines were drawn at a cutoff of {point.cutoff:.5g}."
    )


def model_methods(results: Results, history: History) -> str:
    scoring = results.door.scoring
    settings = results.settings
    if scoring is None:
        said = [f"The heatmaps of {results.name} were made elsewhere, and were not checked for leaks."]
    else:
        spec = scoring.spec
        said = [f"Model {results.name} (key {scoring.key[:12]}).", *_training(history)]
        said.append(f"Its tiles were {spec.instance_px} pixels wide at {spec.mpp:g} µm per pixel.")
    runtimes = sorted({slide.info.runtime for slide in results.slides if slide.info} - {""})
    if runtimes:
        said.append(f"Slides were scored with {' and '.join(runtimes)}.")
    if settings and settings.quick:
        said.append("Scoring stopped after the wide look.")
    if settings and settings.exclude_flagged:
        said.append("Tiles with a quality flag were left out of the slide score.")
    if results.point:
        said.append(_rule(results.point))
    if results.point and results.used and not results.imported:
        said.append(
            "Neither number was fitted on the test slides, and the model had seen none of their known patients."
        )
    return " ".join(filter(None, said))


def statistics_methods(contents: Contents) -> str:
    said = []
    if "models" in contents.tables:
        usual = "DeLong's for the AUC and Wilson's for shares, with each slide taken as a patient"
        if any("bootstrap" in row["intervals"] for row in contents.tables["models"]):
            usual = "from 2,000 bootstrap draws of patients, or Wilson's for shares where each patient has one slide"
        said.append(
            f"95% intervals are {usual}. With few patients or few errors they are widened to score intervals "
            "(Newcombe's for the AUC, Wilson's for shares) on the effective number of patients."
        )
    if "comparisons" in contents.tables:
        said.append(
            "Models were compared on the slides that both had scored: AUCs by DeLong's test, the bootstrap or, on few "
            "patients, a permutation test; verdicts by McNemar's exact test with patients as units. No p value was "
            "corrected for the number of comparisons."
        )
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    said.append(f"The report was made with napari-softmoe {version('napari-softmoe')} ({libraries}).")
    return " ".join(said)
