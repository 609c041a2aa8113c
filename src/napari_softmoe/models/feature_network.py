"""A head on the features that some encoder has written to files: gated attention MIL (Ilse et al., 2018), or plain."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from napari_softmoe.models.network import Network
from napari_softmoe.models.predictor import LookName
from napari_softmoe.models.spec import Architecture, Features, Pass, Preprocessing

_STANDARDISING_TILES = 512
_LEAST_HEEDED = 1e-30


class FeatureNetwork(Network):
    """The feature file is its encoder. With attention it scores the bag, as if that were one tile."""

    has_encoder = False
    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing, shape: Features) -> None:
        super().__init__(architecture, preprocessing)
        self.register_buffer("feature_mean", torch.zeros(shape.width))
        self.register_buffer("feature_std", torch.ones(shape.width))
        self.dropout = nn.Dropout(0.0)
        self.narrow = nn.Linear(shape.width, shape.hidden)
        self.head = nn.Linear(shape.hidden, 1)
        self._attends = shape.attention
        if shape.attention:
            self.value = nn.Linear(shape.hidden, shape.hidden // 2 + 1)
            self.gate = nn.Linear(shape.hidden, shape.hidden // 2 + 1)
            self.attention = nn.Linear(shape.hidden // 2 + 1, 1)

    def normalise(self, pixels: Tensor) -> Tensor:
        return pixels

    def encode(self, images: Tensor, look: LookName) -> Tensor:
        return images

    def standardise_on(self, batches: Iterable[Tensor], look: LookName) -> None:
        features = torch.cat([bag[:: len(bag) // _STANDARDISING_TILES + 1] for bag in batches])
        self.feature_mean.copy_(features.mean(0))
        self.feature_std.copy_(features.std(0, correction=0) + 1e-4)

    def _logits_and_attention(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden = self.dropout(self.narrow(self.dropout((features - self.feature_mean) / self.feature_std)).relu())
        logits = self.head(hidden)[:, 0]
        if not self._attends:
            return logits, None
        return logits, self.attention(self.value(hidden).tanh() * self.gate(hidden).sigmoid())[:, 0].softmax(0)

    def forward(self, tokens: Tensor, look: LookName) -> Tensor:
        logits, attention = self._logits_and_attention(tokens)
        return (logits if attention is None else attention @ logits).reshape(-1, 1, 1)

    def outputs(self, pixels: Tensor, run_for: Pass) -> tuple[Tensor, ...]:
        """Return each tile's logit and, with attention, the bag's."""
        logits, attention = self._logits_and_attention(pixels)
        if attention is None:
            return (logits,)
        # Training says nothing of the logit of a tile that is not attended to, so such a tile is shown dimmer.
        heeded = (attention * len(attention)).clamp(_LEAST_HEEDED, 1)
        other = torch.logaddexp(torch.log1p(-heeded), heeded.log() + logsigmoid(-logits))
        return logsigmoid(logits) + heeded.log() - other, attention @ logits
