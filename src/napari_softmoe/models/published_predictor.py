"""A published model as a `Predictor`."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from napari_softmoe.core.storage import digest
from napari_softmoe.models.engine import Engine, LazyRuntime
from napari_softmoe.models.predictor import Prediction, Predictor
from napari_softmoe.models.published.config import PublishedFiles
from napari_softmoe.models.runnable import Runnable
from napari_softmoe.models.spec import ModelSpec, Preprocessing, Published


def _load(files: PublishedFiles, shape: Published, preprocessing: Preprocessing) -> Any:
    from napari_softmoe.models.published.network import load_published

    return load_published(files, shape, preprocessing)


@lru_cache(1)
def _runtime(files: PublishedFiles, shape: Published, preprocessing: Preprocessing, engine: Engine) -> LazyRuntime:
    """A cluster's worker is sent the predictor with every bag, and loads it once."""
    key = digest(files.sha256, shape.model_dump(exclude={"tumour"}), preprocessing.model_dump())
    load = partial(_load, files, shape, preprocessing)
    return LazyRuntime(Runnable(files.folder, key, preprocessing.input_px, ("close",), load), engine)


class PublishedPredictor(Predictor):
    """It computes in float32, so that it says what its own tool does."""

    def __init__(self, spec: ModelSpec, shape: Published, key: str, files: PublishedFiles, engine: Engine) -> None:
        engine = Engine(engine.library, engine.device, "float32")
        self._network = files, shape, spec.preprocessing, engine
        self._is_tumour = np.isin(shape.classes, shape.tumour)
        self.name = spec.name
        self.key = key
        self.runtime = str(engine)
        self.tiles = spec.tiles
        self.operating_point = spec.operating_point
        if len(shape.classes) > 1:
            self.classes = shape.classes
            self.tumour_classes = shape.tumour

    def capacity(self) -> tuple[int, int]:
        runtime = _runtime(*self._network)()
        return runtime.batch, runtime.streams

    def predict(self, tiles: NDArray[Any]) -> Prediction:
        (own,) = _runtime(*self._network)().outputs(tiles, "close")
        side = self.tiles.patches
        block = own.shape[-1] // side if own.ndim == 4 else 1
        logits = own.reshape(len(tiles), len(self._is_tumour), side, block, side, block).mean((3, 5))
        if not self.classes:
            return Prediction(logits[:, 0])
        tumour, rest = (logsumexp(logits[:, chosen], axis=1) for chosen in (self._is_tumour, ~self._is_tumour))
        return Prediction(tumour - rest, classes=softmax(logits, axis=1).mean((2, 3)))
