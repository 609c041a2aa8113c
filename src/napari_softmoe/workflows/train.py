"""``train``, ``teach STUDY`` and ``calibrate``: each adds a model to a study."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.heatmaps.operating_point import Aim, how_fitted
from napari_softmoe.heatmaps.verdict import Rule
from napari_softmoe.models.engine import choose_engine
from napari_softmoe.models.folder import STARTER, Model, load_model
from napari_softmoe.models.known_encoders import short_name
from napari_softmoe.study.study import Study
from napari_softmoe.training.recipe import ADAPTING, RECIPE_FILE, SCRATCH, Recipe, load_recipe
from napari_softmoe.workflows.calling import (
    Names,
    PathLike,
    current_study,
    data_frame,
    fetch_if_listed,
    model_name,
    optional_path,
    tumour_classes_of,
)

if TYPE_CHECKING:
    import pandas as pd

    from napari_softmoe.training.adapting.run import Adapted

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


def _trunk_tables(trunk: str | None) -> dict[str, Any]:
    """All blocks of another encoder: the recipe's depth was chosen for its own."""
    return {"source": short_name(trunk) or trunk, "depth": None} if trunk else {}


def _has_learnt(study: Study, model: Model) -> bool:
    """Tell whether a model has been trained on so many of a study's patients that too few are left to measure it."""
    entries = study.entries("train", "validation")
    known = {entry.person for entry in entries if study.was_trained_on(entry, model.spec)}
    return bool(known) and {entry.label for entry in entries if entry.person not in known} != {"benign", "malignant"}


def _from_where_it_began(study: Study, start: Model, recipe: Recipe) -> Recipe | None:
    """A model that was adapted in this study has left no patient to measure on. Repeat its run, with what is new."""
    path = start.folder / RECIPE_FILE
    if not (start.folder.is_relative_to(study.folder) and path.exists() and _has_learnt(study, start)):
        return None
    earlier = load_recipe(str(path))
    if earlier.start is None:
        return None
    kept = {"start"} | (set() if recipe.trunk else earlier.model_fields_set & {"trunk", "input"})
    if earlier.sources.masks and not recipe.sources.masks:
        kept.add("sources")
    return recipe.model_copy(update={name: getattr(earlier, name) for name in kept})


def _adapt(
    study: Study, recipe: Recipe, name: str, device: str, listener: Listener, folds: int = 1, seeds: int = 1
) -> "Adapted":
    from napari_softmoe.training.adapting.run import adapt

    start = study.load_model(recipe.start or STARTER)
    if again := _from_where_it_began(study, start, recipe):
        listener.say(f"{start.name} has learnt from all these patients, so training sets out where it did.")
        recipe = again
        start = study.load_model(again.start or STARTER)
    is_known_by_name = start.is_packaged or start.folder.is_relative_to(study.folder)
    recipe = recipe.model_copy(update={"start": start.name if is_known_by_name else str(start.folder)})
    masks = study.folder / recipe.sources.mask_folder
    if masks.is_dir() and not recipe.sources.masks:
        listener.warn(f"{masks} is not learnt from until you say what its values mean: give --masks and --mask-values.")
    adapted = adapt(study, start, recipe, name, device, listener.progress, folds=folds, seeds=seeds)
    listener.say("\n".join(adapted.findings))
    if adapted.picture:
        listener.say(f"The picture of before and after is {adapted.picture}.")
    _announce(adapted.model, listener)
    return adapted


def _default_recipe(study: Study, start: str | None, *, features: bool, listener: Listener) -> str:
    if features:
        return "feature-camel2"
    if start is None and _has_learnt(study, load_model()):
        listener.warn("The starter was itself trained on these patients, so training starts from scratch.")
        return STARTER
    return STARTER if start == SCRATCH else ADAPTING


def train_model(
    study: Study | PathLike,
    name: str,
    recipe: PathLike = STARTER,
    *,
    start: Model | PathLike | None = None,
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

    By default the starter is trained further. ``start`` is another model to begin with, or ``"scratch"`` for none.
    ``changes`` are made to the recipe, table by table: ``{"training": {"steps": 500}}``. ``masks`` is a folder of
    mask images, and ``mask_values`` says what they mean: ``{2: "tumor", 1: "other"}``. ``features`` is a folder of
    feature files to learn from, in place of pixels. From scratch, several ``folds`` or ``seeds`` give their ensemble.
    Under ``accelerate launch``, only the first process gets the model.
    """
    opened = current_study(study, listener)
    begin = None if start is None else model_name(start)
    tables = dict(changes or {})
    tables["sources"] = _mask_sources(masks, mask_values or {}) | tables.get("sources", {})
    if trunk:
        tables["trunk"] = _trunk_tables(trunk) | tables.get("trunk", {})
    if recipe == STARTER:
        # Whoever reshapes the network can keep none of the starter's weights.
        of_network = {"tail", "fine", "backbone"} | (set() if trunk else {"input"})
        reshaped = begin is None and not of_network.isdisjoint(tables)
        recipe = _default_recipe(opened, SCRATCH if reshaped else begin, features=bool(features), listener=listener)
    chosen = load_recipe(os.fspath(recipe), tables)
    if begin is not None and bool(chosen.start) == (begin == SCRATCH):
        cause = "starts from a model" if chosen.start else "starts from nothing"
        raise UsageError(f"The recipe {recipe}", f"{cause}, so --from {begin} does not go with it", "Leave one out.")
    if chosen.start and not features:
        if masks and "masks" not in (changes or {}).get("sources", {}):
            tables["sources"]["masks"] = chosen.sources.regions or 1.0  # a mask says as much as a drawing
        chosen = load_recipe(os.fspath(recipe), tables | {"start": begin or chosen.start})
        return _adapt(opened, chosen, name, device, listener, folds, seeds).model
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
    tumour_classes: Names = (),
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
    fetch_if_listed(model_name(model), listener)
    chosen = opened.load_model(model_name(model), tumour_classes=tumour_classes_of(model, tumour_classes))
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
    """Do what `train_model` does, starting from ``model``. Return the figures before and after."""
    recipe = load_recipe(ADAPTING, {"start": model_name(model)})
    adapted = _adapt(current_study(study, listener), recipe, name, device, listener)
    return data_frame(map(asdict, adapted.figures), ["what", "before", "after"])
