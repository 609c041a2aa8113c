"""Running a model that was trained on features. It is so small that NumPy will do."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file
from scipy.special import expit, log_expit, softmax

from napari_softmoe.errors import ModelError
from napari_softmoe.model_spec import member_prefix
from napari_softmoe.models.folder import WEIGHTS_FILE, Model
from napari_softmoe.verdict import mean_in_logits

Values = NDArray[np.float32]
_LEAST_HEEDED = 1e-30


@dataclass(frozen=True)
class BagScores:
    """A logit for each tile and, from attention MIL, one for the slide."""

    tiles: Values
    slide: float | None


def _linear(weights: dict[str, Values], name: str, values: Values) -> Values:
    return np.asarray(values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"])


def _one_member(weights: dict[str, Values], features: Values) -> BagScores:
    standard = (features - weights["feature_mean"]) / weights["feature_std"]
    hidden = np.maximum(_linear(weights, "narrow", standard), 0)
    logits = _linear(weights, "head", hidden)[:, 0]
    if "attention.weight" not in weights:
        return BagScores(logits, None)
    gated = np.tanh(_linear(weights, "value", hidden)) * expit(_linear(weights, "gate", hidden))
    attention = softmax(_linear(weights, "attention", gated)[:, 0])
    # Training says nothing of the logit of a tile that is not attended to, so such a tile is shown dimmer.
    heeded = np.clip(attention * len(attention), _LEAST_HEEDED, 1)
    with np.errstate(divide="ignore"):
        other = np.logaddexp(np.log1p(-heeded), np.log(heeded) + log_expit(-logits))
    return BagScores(log_expit(logits) + np.log(heeded) - other, float(attention @ logits))


class FeatureHead:
    """A model's members, whose probabilities are averaged."""

    def __init__(self, model: Model) -> None:
        path = model.folder / WEIGHTS_FILE
        count = model.spec.architecture.members
        try:
            weights = load_file(path)
        except (SafetensorError, OSError) as error:
            raise ModelError(path, f"is damaged ({error})", "Copy the model again.") from error
        prefixes = [member_prefix(number) for number in range(count)] if count > 1 else [""]
        self._members = [
            {name.removeprefix(prefix): values for name, values in weights.items() if name.startswith(prefix)}
            for prefix in prefixes
        ]

    def score(self, features: Values) -> BagScores:
        scores = [_one_member(weights, features) for weights in self._members]
        slides = [one.slide for one in scores if one.slide is not None]
        tiles = mean_in_logits(np.stack([one.tiles for one in scores]), axis=0).astype(np.float32)
        return BagScores(tiles, float(mean_in_logits(slides)) if slides else None)
