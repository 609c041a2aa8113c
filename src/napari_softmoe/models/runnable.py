"""What an engine needs of a network. Making one imports no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from napari_softmoe.core.storage import reading
from napari_softmoe.models.folder import WEIGHTS_FILE, Model
from napari_softmoe.models.spec import Pass


@dataclass(frozen=True)
class Runnable:
    """``load`` returns a torch module with `Network.outputs`. ``passes`` are converted together, when one is needed."""

    name: object
    key: str
    input_px: int
    passes: tuple[Pass, ...]
    load: Callable[[], Any]
    weight_bytes: int = 0


def runnable_of(model: Model, *, features: bool = False) -> Runnable:
    """Describe one of our models, for its looks or for its features."""

    def load() -> Any:
        from napari_softmoe.models.weights import load_network

        return load_network(model)

    weights = model.folder / WEIGHTS_FILE
    with reading(weights):
        size = weights.stat().st_size
    passes: tuple[Pass, ...] = ("features",) if features else model.spec.looks
    return Runnable(model.folder, model.key, model.spec.input_px, passes, load, size)
