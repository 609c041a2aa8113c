"""The model card and the learning curve that go into a model's folder."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from napari_softmoe.core.storage import RESEARCH_USE, reading, write_csv
from napari_softmoe.heatmaps.operating_point import how_fitted
from napari_softmoe.heatmaps.verdict import AREA_MARGIN, OperatingPoint
from napari_softmoe.models.folder import CARD_FILE, Model
from napari_softmoe.models.spec import ModelSpec, network_sentence
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.training.data.examples import Example
from napari_softmoe.training.recipe import Recipe

CURVE_COLUMNS = ("step", "train_loss", "validation_loss", "validation_auc")
_CURVE_WORDS = {
    "train_loss": "training loss",
    "validation_loss": "validation loss",
    "validation_auc": "AUC on sampled tiles",
}
_SOURCE_WORDS = {
    "malignant_slides": "malignant slide labels by CAMEL2",
    "benign_slides": "benign slides as negatives",
    "regions": "drawn regions",
    "masks": "mask images",
}


def _text(words: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|#&])", r"\\\1", " ".join(words.split()))


def slides_in_words(study: Study, entries: Sequence[Entry]) -> str:
    organs = Counter(entry.organ for entry in entries if entry.organ)
    return (
        f"{len(entries)} {'synthetic ' * study.settings.synthetic}slides "
        f"({sum(entry.malignant for entry in entries)} malignant) "
        f"of {len({entry.person for entry in entries})} patients"
        + (f": {', '.join(f'{_text(organ)} {count}' for organ, count in organs.most_common())}" if organs else "")
    )


def _numbers(point: OperatingPoint) -> str:
    gate = f", gate {point.gate:.3g}" if point.gate else ""
    return f"rule `{point.rule}`, cutoff {point.cutoff:.6g}, threshold {point.threshold:.6g}{gate}"


def _operating_point(spec: ModelSpec) -> str:
    point = spec.operating_point
    if point is None:
        return ""
    quick = f" After the wide look alone: {_numbers(spec.quick_point)}." if spec.quick_point else ""
    limit = f"A slide with over {AREA_MARGIN * point.max_area_mm2:.3g} mm² of tissue gets no verdict."
    warnings = "".join(f"\n**Warning.** {warning}\n" for warning in point.warnings)
    return (
        f"## Operating point\n\n{how_fitted(point)}\n\nWith {point.runtime}: {_numbers(point)}.{quick} "
        f"{point.no_verdict or limit}\n{warnings}"
    )


def _opening(spec: ModelSpec) -> str:
    trunk = " The licence of its frozen trunk also applies." if spec.trunk else ""
    return (
        f"# {_text(spec.name)}\n\n{RESEARCH_USE}\n\n{_text(network_sentence(spec))}{trunk} "
        f"A tile is {spec.instance_px} px at {spec.mpp:g} µm per pixel.\n\n"
    )


def _method(recipe: Recipe, sources: Sequence[str]) -> str:
    if recipe.features:
        return f"{'Attention MIL' if recipe.features.attention else 'CAMEL2'}, from feature files and slide labels,"
    if not (recipe.sources.regions or recipe.sources.masks):
        return "CAMEL2, from slide labels alone,"
    parts = [
        f"{words} ({sources.count(source)} slides, weight {getattr(recipe.sources, source):g})"
        for source, words in _SOURCE_WORDS.items()
        if source in sources and getattr(recipe.sources, source)
    ]
    if recipe.start:
        parts.append("held near that model's map, with any strokes among the drawn regions")
    return f"From {', '.join(parts)},"


def learnt_from(study: Study, recipe: Recipe, examples: Sequence[Example]) -> str:
    method = _method(recipe, [example.source for example in examples])
    return f"{method} on {slides_in_words(study, [example.entry for example in examples])}"


def training_card(spec: ModelSpec, study: Study, recipe: Recipe, train: Sequence[Example], step: int) -> str:
    """Describe a model that was trained on a study."""
    kept = (
        f"The last step, {step}, was kept."
        if recipe.fine
        else f"The checkpoint of step {step} was kept. The validation slides chose it, so their AUC is optimistic."
    )
    return (
        f"{_opening(spec)}## Training\n\n"
        f"{learnt_from(study, recipe, train)}.\n\n"
        f"{kept} `napari-softmoe report` measures the model on the test slides, and `recipe.toml` repeats the run.\n\n"
        f"{_operating_point(spec)}"
    )


def _with_original(text: str, original: Model) -> str:
    """The original card follows a derived model's, with its credit and licence."""
    path = original.folder / CARD_FILE
    with reading(path):
        earlier = path.read_text(encoding="utf-8") if path.exists() else ""
    return f"{text}\n---\n\nThe original card follows; its operating point no longer applies.\n\n{earlier}"


def calibration_card(spec: ModelSpec, original: Model) -> str:
    """Describe a model that has another's weights."""
    weights = f"These are the weights of {_text(original.name)}, with a new operating point."
    return _with_original(f"{_opening(spec)}{weights}\n\n{_operating_point(spec)}", original)


def adapted_card(spec: ModelSpec, start: Model, training: str, findings: Sequence[str]) -> str:
    """Describe a model that was trained on from another. Without ``training``, it has that one's weights."""
    listed = "".join(f"- {_text(finding)}\n" for finding in findings)
    weights = (
        f"Training gained nothing, so these are the weights of {_text(start.name)}. Their operating point was fitted "
        "on the training and validation slides."
    )
    if training:
        weights = (
            f"It began as {_text(start.name)}, whose licence applies to it too. {training}. The left-out patients also "
            "chose the number of steps and the cutoff, so the figures below are a little optimistic."
        )
    sections = f"## Training\n\n{weights}\n\n## Before and after\n\n{listed}\n{_operating_point(spec)}"
    return _with_original(f"{_opening(spec)}{sections}", start)


def ensemble_card(spec: ModelSpec, training: str) -> str:
    """Describe the average of the models of several folds or seeds."""
    members = "Each network has its own card in `members/`."
    return f"{_opening(spec)}## Training\n\n{training}\n\n{members}\n\n{_operating_point(spec)}"


def save_curve(points: Sequence[Mapping[str, float]], kept_step: int, folder: Path) -> None:
    """Write the learning curve as a table and a figure."""
    from matplotlib.figure import Figure

    write_csv(folder / "learning_curve.csv", CURVE_COLUMNS, points)
    figure = Figure(figsize=(8, 3), layout="constrained")
    loss, auc = figure.subplots(1, 2)
    for axes, column in zip((loss, loss, auc), CURVE_COLUMNS[1:], strict=True):
        axes.plot(*([point[key] for point in points] for key in ("step", column)), ".-", label=_CURVE_WORDS[column])
    for axes in (loss, auc):
        axes.axvline(kept_step, color="grey", linestyle=":", label="kept")
        axes.set_xlabel("step")
        axes.legend(frameon=False)
    figure.savefig(folder / "learning_curve.svg")
