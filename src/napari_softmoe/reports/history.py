"""How each model came about: its learning curve, its results on the validation slides, and doubts about its fit."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.core.ids import NO_VALUE
from napari_softmoe.core.storage import read_document, reading
from napari_softmoe.core.tables import TableOptions, read_table
from napari_softmoe.heatmaps.operating_point import POOR_AUC
from napari_softmoe.heatmaps.verdict import OperatingPoint
from napari_softmoe.models.folder import CARD_FILE
from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.folds import add_folds
from napari_softmoe.reports.results import Results, read_results
from napari_softmoe.reports.statistics.classification import evaluate
from napari_softmoe.study.folds import FOLDS_FILE, FoldRow, read_folds

_CURVE_COLUMNS = ("step", "train_loss", "validation_loss", "validation_auc")


@dataclass(frozen=True)
class History:
    """What a model's folder records of its training. All is empty if the folder has gone, or holds another model."""

    recipe: dict[str, Any] = field(default_factory=dict)
    curve: list[dict[str, float | None]] = field(default_factory=list)
    card: str = ""
    held_out: list[FoldRow] = field(default_factory=list)


def _model_folder(results: Results) -> Path | None:
    owner = results.heatmaps.owner
    if owner is None or not owner.spec.training_is_known:
        return None
    try:
        model = results.heatmaps.study.load_model(owner.source)
    except SoftMoEError:
        return None
    return model.folder if model.key == owner.key else None


def _curve(path: Path) -> list[dict[str, float | None]]:
    table = read_table(path, _CURVE_COLUMNS[:1], _CURVE_COLUMNS[1:], TableOptions({"step": "step"}))

    def number(line: int, column: str, text: str) -> float | None:
        return None if text.casefold() in (*NO_VALUE, "inf") else table.number(line, column, text)

    return [
        {column: number(line, column, row.get(column, "")) for column in _CURVE_COLUMNS} for line, row in table.rows
    ]


def read_history(results: Results) -> History:
    folder = _model_folder(results)
    if folder is None:
        return History()
    recipe, curve, card, folds = (
        folder / name for name in ("recipe.toml", "learning_curve.csv", CARD_FILE, FOLDS_FILE)
    )
    with reading(card):
        text = card.read_text(encoding="utf-8") if card.exists() else ""
    return History(
        recipe=read_document(recipe) if recipe.exists() else {},
        curve=_curve(curve) if curve.exists() else [],
        card=text,
        held_out=read_folds(folds) if folds.exists() else [],
    )


def _fit_doubts(point: OperatingPoint, validation_auc: float | None) -> list[str]:
    doubts = list(point.warnings)
    if not doubts and validation_auc is not None and validation_auc < POOR_AUC:
        doubts.append(
            f"Its validation AUC is only {validation_auc:.2f}, where chance gives 0.5. "
            "Check the labels, or train on more slides."
        )
    if point.no_verdict:
        doubts.append(
            f"{point.no_verdict} Until then there is no sensitivity or specificity. Run calibrate."
            if point.uncalibrated
            else point.no_verdict
        )
    return doubts


def _validation_figures(results: Results) -> dict[str, Any]:
    """Evaluate the validation slides, if every one of them has a usable heatmap like those of the test slides."""
    owner = results.heatmaps.owner
    entries = results.heatmaps.study.entries("validation")
    if owner and any(results.heatmaps.study.was_trained_on(entry, owner.spec) for entry in entries):
        return {}
    try:
        validation = read_results(results.heatmaps.study, results.name, "validation")
    except SoftMoEError:
        return {}
    whole = validation.slides and all(slide.checked.usable for slide in validation.slides)
    return evaluate(validation.outcomes("validation")) if whole and validation.point == results.point else {}


def add_history(contents: Contents, results: Results, history: History) -> None:
    """Add a model's learning curve, its validation results, and the warnings that they call for."""
    model = results.name
    point = results.point
    for row in history.curve:
        contents.add("learning_curves", model=model, **row)
    if history.curve:
        contents.add_figure("learning_curve", figures.learning_curve(history.curve, model), model)
    owner = results.heatmaps.owner
    if history.held_out and owner and owner.spec.operating_point:
        add_folds(contents, model, history.held_out, owner.spec.operating_point)
    best = max((row["validation_auc"] for row in history.curve if row["validation_auc"] is not None), default=None)
    # The packaged model's figure is of its own training data, and not of this study.
    fitted = point.validation_auc if point and not point.uncalibrated else None
    now = _validation_figures(results)
    if now or best is not None or fitted is not None:
        row = {"best_training_auc": best, "calibration_auc": fitted, **now}
        contents.add("validation", model=model, validation_auc=now.get("auc") if fitted is None else fitted, **row)
    if point:
        known = next((auc for auc in (fitted, now.get("auc")) if auc is not None), None)
        contents.warnings += [f"Model {model}: {doubt}" for doubt in _fit_doubts(point, known)]
