"""A model folder as a `Predictor`."""

import threading
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_softmoe.core.errors import ModelError
from napari_softmoe.heatmaps.verdict import mean_in_logits
from napari_softmoe.models.engine import Engine, LazyRuntime, choose_engine
from napari_softmoe.models.folder import SPEC_FILE, Model, load_model, require_pixels, seen_by_features
from napari_softmoe.models.predictor import Prediction, Predictor
from napari_softmoe.models.published.locating import locate
from napari_softmoe.models.published_predictor import PublishedPredictor
from napari_softmoe.models.runnable import runnable_of
from napari_softmoe.models.spec import Features, Pass, Published


class NetworkPredictor(Predictor):
    """One of our networks on an engine. A pickled one is loaded again from its folder, once in each process."""

    def __init__(self, model: Model, engine: Engine, run_for: Pass = "close", load: LazyRuntime | None = None) -> None:
        require_pixels(model)
        spec = model.spec
        self._again = model.folder, model.key, engine, run_for
        self._run_for = run_for
        self._load = load or LazyRuntime(runnable_of(model, features=run_for == "features"), engine)
        self.name = model.name
        self.key = model.key
        self.runtime = str(self._load.engine)
        self.tiles = {"close": spec.tiles, "wide": spec.tiles.wide, "features": replace(spec.tiles, patches=1)}[run_for]
        self.operating_point = {"close": spec.operating_point, "wide": spec.quick_point, "features": None}[run_for]
        self.seen = seen_by_features(model) if run_for == "features" else spec.seen_patients
        if run_for == "close" and "wide" in spec.looks:
            self.wide = NetworkPredictor(model, engine, "wide", self._load)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, self._again

    def capacity(self) -> tuple[int, int]:
        return self._load().batch, self._load().streams

    def predict(self, tiles: NDArray[Any]) -> Prediction:
        first, *embeddings = self._load().outputs(tiles, self._run_for)
        if self._run_for == "features":
            return Prediction(np.zeros((len(tiles), 1, 1), np.float32), features=first)
        return Prediction(first, embeddings[0] if embeddings else None)


_reopening = threading.Lock()


@lru_cache(1)
def _shared(folder: Path, key: str, engine: Engine, features: bool) -> tuple[Model, LazyRuntime]:
    model = load_model(folder)
    if model.key != key:
        raise ModelError(folder, "holds another model on a worker", "Put the model on a disk that all machines share.")
    return model, LazyRuntime(runnable_of(model, features=features), engine)


def _reopened(folder: Path, key: str, engine: Engine, run_for: Pass) -> NetworkPredictor:
    with _reopening:
        model, load = _shared(folder, key, engine, run_for == "features")
    return NetworkPredictor(model, engine, run_for, load)


class FeaturePredictor(Predictor):
    """Takes the features of all of a slide's tiles in place of their pixels. Members' probabilities are averaged."""

    runtime = "torch cpu float32"

    def __init__(self, model: Model) -> None:
        shape = model.spec.architecture.backbone
        if not isinstance(shape, Features):
            raise ModelError(model.name, "scores pixels, not feature files", "Give it slides, and no --features.")
        from napari_softmoe.models.weights import load_members

        self.name = model.name
        self.key = model.key
        self.tiles = model.spec.tiles
        self.operating_point = model.spec.operating_point
        self.seen = model.spec.seen_patients
        self.takes = shape
        self._members = load_members(model)

    def predict(self, tiles: NDArray[Any]) -> Prediction:
        import torch

        with torch.inference_mode():
            each = [member.outputs(torch.from_numpy(tiles), "close") for member in self._members]
        logits, *of_slide = (mean_in_logits(np.stack(output), axis=0) for output in zip(*each, strict=True))
        return Prediction(
            logits.astype(np.float32)[:, None, None], slide_logit=float(of_slide[0]) if of_slide else None
        )


def predictor_on(model: Model, engine: Engine, run_for: Pass = "close") -> Predictor:
    """Return any model that reads pixels on an engine."""
    shape = model.spec.architecture.backbone
    if isinstance(shape, Published) and run_for == "close":
        files = locate(model.folder, model.spec, named=not (model.folder / SPEC_FILE).exists())
        return PublishedPredictor(model.spec, shape, model.key, files, engine)
    return NetworkPredictor(model, engine, run_for)


def open_predictor(model: Model, device: str = "auto", *, exact: bool = False) -> Predictor:
    """Return a model that reads pixels on the fastest engine of a device, or with ``exact`` in float32 torch."""
    return predictor_on(model, choose_engine(device, exact=exact))
