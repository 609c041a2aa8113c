"""Models in WSInfer's layout, at toy size."""

import json
import warnings

import timm
import torch
from safetensors.torch import save_file

from made.slides import GLASS, PINK, PURPLE

CLASSES = ("Stroma", "Carcinoma", "Background")
MEAN, STD = [0.7, 0.5, 0.6], [0.2, 0.25, 0.3]


class NearestColour(torch.nn.Module):
    """Each class has a colour. A logit is the higher, the nearer a tile, or each of its squares, is to that."""

    def __init__(self, colours, side):
        super().__init__()
        self.side = side
        self.register_buffer("colours", (torch.tensor(colours) / 255 - torch.tensor(MEAN)) / torch.tensor(STD))

    def forward(self, images):
        squares = torch.nn.functional.avg_pool2d(images, 32 // self.side)
        logits = -(squares[:, None] - self.colours[None, :, :, None, None]).square().sum(2)
        return logits if self.side > 1 else logits[:, :, 0, 0]


def write_config(folder, classes, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "spec_version": "1.0",
        "architecture": "nearest colour",
        "num_classes": len(classes),
        "class_names": list(classes),
        "patch_size_pixels": 32,
        "spacing_um_px": 2.0,
        "transform": [
            {"name": "Resize", "arguments": {"size": 32}},
            {"name": "ToTensor"},
            {"name": "Normalize", "arguments": {"mean": MEAN, "std": STD}},
        ],
    }
    (folder / "config.json").write_text(json.dumps(config | changes))


def write_torchscript(folder, classes=CLASSES, colours=(PINK, PURPLE, GLASS), side=1, **changes):
    write_config(folder, classes, **changes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.trace(NearestColour(colours, side), torch.zeros(2, 3, 32, 32)).save(folder / "torchscript_model.pt")
    return folder


def write_timm(folder, classes=("Other", "Tumor"), architecture="test_resnet", **changes):
    """Returns the network, whose weights are random."""
    write_config(folder, classes, architecture=architecture, **changes)
    torch.manual_seed(0)
    network = timm.create_model(architecture, num_classes=len(classes)).eval()
    network.get_classifier().weight.data.normal_(0, 0.5)
    save_file(network.state_dict(), folder / "model.safetensors")
    return network
