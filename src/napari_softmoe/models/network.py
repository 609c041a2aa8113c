"""What each of our networks is: a frozen encoder, whose output can be cached, under a head that is trained."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from napari_softmoe.core.errors import ModelError
from napari_softmoe.models.predictor import LookName
from napari_softmoe.models.spec import TOKENS, Architecture, Pass, Preprocessing

Weights = dict[str, Tensor]


class Network(nn.Module, ABC):
    """Calling it runs the head alone, which is the part that DDP and FSDP wrap."""

    backbone: Any
    has_encoder = True
    """False if nothing is frozen, so that `encode` hands on what it gets."""
    checkpointing = False
    keep_tokens = 1.0
    """The share of a ViT's patch tokens that a head which pools them sees in a training step."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.architecture = architecture
        self.preprocessing = preprocessing

    @abstractmethod
    def encode(self, images: Tensor, look: LookName) -> Tensor:
        """Run the frozen part on what `normalise` gives."""

    @abstractmethod
    def forward(self, tokens: Tensor, look: LookName) -> Tensor:
        """Turn the encoder's output into logits of tumour, as (tiles, patches, patches)."""

    def features(self, tokens: Tensor) -> Tensor:
        """Turn the encoder's output into one vector for each tile."""
        return tokens

    def embed(self, tokens: Tensor) -> Tensor:
        """Shorten the wide look's tokens to vectors of unit length."""
        raise NotImplementedError("this network has no wide look")

    def standardise_on(self, batches: Iterable[Tensor], look: LookName) -> None:
        """Set how the head scales its input, from some of the encoder's output."""

    def start_from(self, published: Weights, source: str, *, fading: bool) -> None:
        """Take a pretrained backbone's weights. With ``fading``, MLPs that experts replace give way slowly."""
        assign(self.backbone, published, source)

    def is_frozen(self, name: str) -> bool:
        """Tell whether the weight of that name belongs to the encoder."""
        return name.startswith("backbone.")

    @property
    def encoder_settings(self) -> object:
        """All that decides the encoder's output, but its weights and the preprocessing."""
        return self.architecture.model_dump()

    @property
    def routed_layer(self) -> tuple[Any, int] | None:
        """The close look's last layer of experts, and how many of its tokens come before the patches."""
        return None

    def head_state(self) -> Weights:
        """Return the weights that training changes."""
        return {name: value for name, value in self.state_dict().items() if not self.is_frozen(name)}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # Statistics of a batch would tell each tile the label of the bag that it came with.
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def normalise(self, pixels: Tensor) -> Tensor:
        """Turn uint8 tiles, as (tiles, rows, columns, 3), into the encoder's input."""
        dtype = next(self.parameters()).dtype
        mean = torch.tensor(self.preprocessing.mean, dtype=dtype, device=pixels.device)[:, None, None]
        std = torch.tensor(self.preprocessing.std, dtype=dtype, device=pixels.device)[:, None, None]
        return (pixels.permute(0, 3, 1, 2).to(dtype) / 255 - mean) / std

    def outputs(self, pixels: Tensor, run_for: Pass) -> tuple[Tensor, ...]:
        """Return the features, the encoder's tokens, or the logits and in the wide look their patches' embeddings."""
        look: LookName = "wide" if run_for in ("wide", TOKENS["wide"]) else "close"
        tokens = self.encode(self.normalise(pixels), look)
        if run_for == "features":
            return (self.features(tokens),)
        if run_for == TOKENS[look]:
            return (tokens,)
        logits = self(tokens, look)
        return (logits, self.embed(tokens)) if look == "wide" else (logits,)


class Ensemble(Network):
    """The encoder runs once, and the members' logits are averaged. Embeddings and features are the first member's."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__(members[0].architecture, members[0].preprocessing)
        self.members: Any = nn.ModuleList(members)

    def encode(self, images: Tensor, look: LookName) -> Tensor:
        return cast(Tensor, self.members[0].encode(images, look))

    def forward(self, tokens: Tensor, look: LookName) -> Tensor:
        return torch.stack([member(tokens, look) for member in self.members]).mean(0)

    def features(self, tokens: Tensor) -> Tensor:
        return cast(Tensor, self.members[0].features(tokens))

    def embed(self, tokens: Tensor) -> Tensor:
        return cast(Tensor, self.members[0].embed(tokens))


def assign(network: nn.Module, weights: Weights, source: object) -> None:
    """Make these very tensors the network's weights. Every one must match, in name and in shape."""
    shapes = {name: value.shape for name, value in network.state_dict().items()}
    faults = [
        *(f"{name} is missing" for name in shapes if name not in weights),
        *(f"{name} is not expected" for name in weights if name not in shapes),
        *(f"{name} has another shape" for name in shapes if name in weights and weights[name].shape != shapes[name]),
    ]
    if faults:
        cause = f"does not fit the architecture ({len(faults)} faults: {', '.join(faults[:3])})"
        raise ModelError(source, cause, "Use the weights that belong to this configuration.")
    network.load_state_dict(weights, assign=True)
