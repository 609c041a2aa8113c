"""``train``, ``calibrate`` and ``teach STUDY``: each adds a model to a study."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.heatmaps.operating_point import Aim, how_fitted
from napari_softmoe.heatmaps.verdict import Rule
from napari_softmoe.models.engine import choose_engine
from napari_softmoe.models.folder import STARTER, Model
from napari_softmoe.study.study import Study
from napari_softmoe.training.recipe import load_recipe
from napari_softmoe.workflows.calling import PathLike, current_study, data_frame, model_name, optional_path

if TYPE_CHECKING:
    import pandas as pd

_MASK_MEANINGS = {"tumor": "tumour_values", "tumour": "tumour_values", "other": "other_values"}


def _mask_sources(masks: PathLike | None, meanings: Mapping[Any, str]) -> dict[str, Any]:
    sources: dict[str, Any] = {"masks": 1.0, "mask_folder": os.path.abspath(masks)} if masks else {}
    for value, meaning in meanings.items():
        if meaning.casefold() not in _MASK_MEANINGS:
            raise UsageError(f"--mask-values {value}={meaning}", "has an unknown meaning", "Use tumor or other.")
        sources.setdefault(_MASK_MEANINGS[meaning.casefold()], []).append(value)
    return sources


def _announce(model: Model, listener: Listener) -> None:
    if model.spec.operating_point:
        listener.say(how_fitted(model.spec.operating_point))
    listener.warn(*model.spec.warnings)
    listener.say(f"Wrote {model.folder}. Next: score the study with --model {model.name}, then report.")


def train_model(
    study: Study | PathLike,
    name: str,
    recipe: PathLike = STARTER,
    *,
    changes: Mapping[str, Any] | None = None,
    trunk: str | None = None,
    masks: PathLike | None = None,
    mask_values: Mapping[Any, str] | None = None,
    features: PathLike | None = None,
    folds: int = 1,
    seeds: int = 1,
    device: str = "auto",
    listener: Listener = PYTHON,
) -> Model | None:
    """Train a model in a study, or resume a stopped run, and fit its operating point.

    ``changes`` are made to the recipe, table by table: ``{"training": {"steps": 500}}``. ``masks`` is a folder of
    mask images, and ``mask_values`` says what they mean: ``{2: "tumor", 1: "other"}``. ``features`` is a folder of
    feature files to learn from, in place of pixels. Several ``folds`` or ``seeds`` give their ensemble. Under
    ``accelerate launch``, only the first process gets the model.
    """
    tables = dict(changes or {})
    tables["sources"] = _mask_sources(masks, mask_values or {}) | tables.get("sources", {})
    if trunk:
        # All blocks of another encoder: the recipe's depth was chosen for its own.
        tables["trunk"] = {"source": trunk, "depth": None} | tables.get("trunk", {})
    chosen = load_recipe("feature-camel2" if features and recipe == STARTER else os.fspath(recipe), tables)
    opened = current_study(study, listener)
    from napari_softmoe.training.folds import run_training

    model = run_training(
        opened, chosen, name, device, listener.progress, features=optional_path(features), folds=folds, seeds=seeds
    )
    if model:
        _announce(model, listener)
    return model


def calibrate_model(
    study: Study | PathLike,
    name: str | None = None,
    model: Model | PathLike = STARTER,
    *,
    rule: Rule | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    features: PathLike | None = None,
    device: str = "auto",
    exact: bool = False,
    listener: Listener = PYTHON,
) -> Model | str:
    """Copy a model into a study under ``name``, with an operating point fitted on the validation slides.

    The threshold is Youden's, unless a ``sensitivity`` or a ``specificity`` is asked for. ``model`` may also be the
    name of imported heatmaps. They are then stored under ``name``, or their own, which is returned.
    """
    from napari_softmoe.training.recalibration import calibrate, calibrate_import

    opened = current_study(study, listener)
    if opened.is_import(model):
        name = (name or str(model)).strip()
        point = calibrate_import(opened, str(model), name, Aim(rule or "top_k", 3, sensitivity, specificity))
        listener.warn(*point.warnings)
        listener.say(f"Wrote {opened.heatmap_folder(name)}. {how_fitted(point)}")
        return name
    chosen = opened.load_model(model_name(model))
    own = Aim.of(chosen.spec.operating_point)
    aim = Aim(rule or own.rule, own.k, sensitivity, specificity)
    engine = choose_engine(device, exact=exact)
    name = name or f"{chosen.name}-calibrated"
    made = calibrate(opened, chosen, name, engine, aim, optional_path(features), listener.progress)
    _announce(made, listener)
    return made


def teach_model(
    study: Study | PathLike,
    name: str,
    model: Model | PathLike = STARTER,
    *,
    device: str = "auto",
    listener: Listener = PYTHON,
) -> "pd.DataFrame":
    """Make the model ``name`` from a study's strokes and drawings. Return its figures before and after."""
    opened = current_study(study, listener)
    chosen = opened.load_model(model_name(model))
    from napari_softmoe.training import taught_model

    teaching = taught_model.teach_model(opened, chosen, name, device, listener.progress)
    listener.say(f"Taught {chosen.name} with the strokes and drawings on {teaching.slides} slides.")
    listener.say("\n".join(map(str, teaching.comparisons)))
    listener.warn(*teaching.warnings)
    listener.say(f"Wrote {teaching.model.folder}. Score later slides with --model {teaching.model.name}.")
    return data_frame(map(asdict, teaching.comparisons), ["what", "before", "after"])
