"""The report in words: the answer that opens it, and methods written from what was run."""

import re
from importlib.metadata import version

from napari_softmoe.core.ids import patient_key
from napari_softmoe.core.words import counted
from napari_softmoe.grading.rounds import Round
from napari_softmoe.grading.store import grade_words
from napari_softmoe.heatmaps.operating_point import how_fitted
from napari_softmoe.heatmaps.verdict import OperatingPoint
from napari_softmoe.models.spec import network_sentence
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.history import History
from napari_softmoe.reports.results import Results
from napari_softmoe.reports.statistics.classification import Row
from napari_softmoe.study.study import Study
from napari_softmoe.study.validity import Validity

_LIBRARIES = ("numpy", "scipy", "shapely")
_CARD_TRAINING = re.compile(r"^## Training\n\n([^|`#\n][^|\n]*(?:\n[^|\n]+)*)", re.MULTILINE)


def _verdicts(row: Row) -> str:
    if row["no_verdict"] == row["slides"]:
        return "It gave no verdict." if row["gives_verdicts"] else "It gives no verdicts."
    said = (
        f"It found {row['tp']} of {counted(row['tp'] + row['fn'], 'malignant slide')}, "
        f"and cleared {row['tn']} of {counted(row['tn'] + row['fp'], 'benign one')}"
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
        folds = f"Model {row['model']}, in {row['folds']} folds and {counted(row['seeds'], 'seed')}"
        if row["auc"] is not None:
            said.append(f"{folds}: AUC {row['auc']:.2f} out of fold.")
        elif row["auc_sd"] is not None:
            said.append(f"{folds}: mean AUC {row['auc_mean']:.2f} (SD {row['auc_sd']:.2f}).")
    for row in tables.get("grade_shares", []):
        if row["by"] == "model" and row["grades"]:
            said.append(
                f"In round {row['round']}, the heatmaps of {row['group']} got {row['high']} high, "
                f"{row['moderate']} moderate and {row['limited']} limited grades"
                + (f", and {row['rightly_empty']} more for being rightly empty." if row["rightly_empty"] else ".")
            )
    for row in tables.get("overlap", []):
        if row["summary"] == "pooled" and row["iou"] is not None and not row["model_assisted"]:
            said.append(
                f"Model {row['model']}, against the drawings of {row['annotator']} "
                f"on {counted(row['slides'], 'slide')} with tumour: "
                f"pooled IoU {row['iou']:.2f}, Dice {row['dice']:.2f}."
            )
    for row in tables.get("froc", []):
        said.append(
            f"Model {row['model']}, on the {counted(row['lesions'], 'lesion')} over 0.2 mm that {row['annotator']} "
            f"drew: FROC {row['froc']:.2f}."
        )
    for row in tables.get("false_area", []):
        if row["outlined_share"] is not None and not row["model_assisted"]:
            said.append(
                f"On {counted(row['slides'], 'slide')} where {row['annotator']} found no tumour, model {row['model']} "
                f"outlined {row['outlined_share']:.1%} of the scored area, on {row['slides_outlined']} of them."
            )
    return said


def cohort_methods(contents: Contents, study: Study) -> str:
    splits = {row["split"]: row for row in contents.tables["cohort"]}
    parts = []
    for split, name in {"train": "training", "validation": "validation", "test": "test"}.items():
        row = splits[split]
        slides = counted(row["slides"], f"{name} slide")
        parts.append(f"{slides} of {counted(row['patients'], 'patient')} ({row['malignant']} malignant)")
    return (
        f"The cohort lists {counted(len(study.cohort), 'slide')}: {', '.join(parts)}, "
        f"{splits['gray_zone']['slides']} borderline and kept apart, and {len(contents.tables.get('excluded', []))} "
        f"excluded. {_split_methods(study)} The reference standard for a slide was its label in the study's table; "
        "the program did not check how that was established."
    )


def _split_methods(study: Study) -> str:
    unknown = sum(not patient_key(entry.patient) for entry in study.entries())
    drawn = f"Splits that the label table did not give were drawn with seed {study.settings.seed}"
    if unknown == len(study.entries()):
        return f"No patients were named, so each slide was taken as a patient of its own. {drawn}, by slide."
    nameless = f" {counted(unknown, 'slide')} had no patient id, and each was taken as a patient." if unknown else ""
    return f"No known patient is in two splits. {drawn}, by patient.{nameless}"


def _training(history: History) -> list[str]:
    # A derived model's card is followed by its original's.
    stated = [re.sub(r"\\(.)", r"\1", " ".join(text.split())) for text in _CARD_TRAINING.findall(history.card)]
    said = [f"{'Before that' if number else 'Training'}: {text}" for number, text in enumerate(stated)]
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
        f"A slide's score was {rules[point.rule]}. Outlines were drawn at a cutoff of {point.cutoff:.5g}. "
        f"{point.no_verdict or _threshold(point)}"
    )


def _threshold(point: OperatingPoint) -> str:
    in_logits = "" if point.rule == "area" else f" (a logit of {point.level:.4g})"
    return f"A slide was called malignant from {point.threshold:.5g}{in_logits} up. {how_fitted(point)}".strip()


def model_methods(results: Results, history: History) -> str:
    owner = results.heatmaps.owner
    settings = results.settings
    if owner is None:
        said = [f"The heatmaps of {results.name} were made elsewhere, and were not checked for leaks."]
    else:
        spec = owner.spec
        said = [f"Model {results.name} (key {owner.key[:12]}).", network_sentence(spec), *_training(history)]
        if not spec.training_is_known:
            said.append("Its training data is unknown, so it was not checked for leaks.")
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
            "Nothing was fitted on the test slides that count, and the model had seen none of their known patients."
        )
    leaking = sum(slide.checked.standing == Validity.LEAKING for slide in results.slides)
    if leaking:
        said.append(f"It had seen {counted(leaking, 'further test slide')}, or their patients; those were left out.")
    return " ".join(filter(None, said))


def overlap_methods(contents: Contents) -> list[str]:
    """Describe the drawings and what was measured against them. No person is named."""
    rows = contents.tables.get("overlap_slides", [])
    if not rows:
        return []
    drawings = {(row["annotator"], row["slide"]): row for row in rows}.values()
    annotators, slides = (len({row[name] for row in rows}) for name in ("annotator", "slide"))
    seen = sum(row["heatmap_seen"] for row in drawings)
    assisted = sum(row["model_assisted"] for row in drawings)
    noted = contents.tables.get("annotator_notes", [])
    unsure = {(row["annotator"], row["slide"]) for row in noted if row["unsure"]}
    doubted = sum((row["annotator"], row["slide"]) in unsure for row in drawings)
    return [
        f"The reference standard for lesions was {counted(len(drawings), 'finished drawing')} of "
        f"{counted(slides, 'test slide')}, by {counted(annotators, 'annotator')}, each taken separately. "
        f"Drawn after a heatmap had been seen: {seen}. Begun as a model's outline, and reported apart: {assisted}. "
        f"Counted, although marked unsure: {doubted}. "
        "Each model's outline, at its stored cutoff, was compared with the drawn tumour in exact polygon areas: inside "
        "the scored tiles and any reviewed area, and outside ignored ones. Dice and IoU were taken on the slides with "
        "drawn tumour, as a mean and pooled.",
        "For FROC, each outlined area was one detection, at its highest place and with that place's probability. Drawn "
        "tumours within 75 µm were one lesion, and lesions up to 0.2 mm across counted neither way. The score is the "
        "mean sensitivity at 1/4, 1/2, 1, 2, 4 and 8 false alarms a slide, over all drawn slides. Intervals for Dice, "
        "IoU and FROC are expanded percentiles of 2,000 bootstrap draws of patients. Tumour area and the largest "
        "lesion's longest diameter were measured on tissue alone, and compared by Bland and Altman's method.",
    ]


def round_methods(contents: Contents, round_: Round) -> str:
    plan = round_.plan
    row = next(row for row in contents.tables["rounds"] if row["round"] == plan.name)
    grades = [one for one in contents.tables.get("grades", []) if one["round"] == plan.name and one["grade"]]
    agreed = sum(one["round"] == plan.name for one in contents.tables.get("consensus", []))
    slides = counted(len({case.slide for case in plan.cases}), "slide")
    models = " and ".join(sorted({round_.model_name(case) for case in plan.cases}))
    scale = " ".join(f"{grade_words(grade)}: {words}" for grade, words in plan.rubric.items())
    return (
        f"For round {plan.name}, {slides} were drawn at random with seed {plan.seed}, giving "
        f"{counted(row['cases'], 'case')} with heatmaps of {models}, {row['repeats']} of them repeats. "
        f"{counted(row['raters'], 'rater')} gave {counted(len(grades), 'grade')}, each rater in an order of their own. "
        f"Heatmaps were coloured by {row['colours']}. Slide names, models and verdicts were hidden, and the diagnosis "
        f"was {row['diagnosis']}; {sum(not one['blinded'] for one in grades)} of the grades were given unblinded. "
        f"The grades were defined as follows. {scale} "
        "Agreement is Cohen's kappa, plain and with linear weights, on the first grades."
        + (f" {counted(agreed, 'case')} then got a consensus grade." if agreed else "")
    )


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
