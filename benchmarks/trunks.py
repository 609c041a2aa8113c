"""Compare a real trunk, from pixels to class token, with what transformers itself gives.

python benchmarks/trunks.py facebook/dinov2-base google/vit-base-patch16-224
"""

import sys

import numpy as np
import torch
import transformers
from ocelot import OCELOT
from PIL import Image

from napari_softmoe.models.backbones import build_backbone
from napari_softmoe.models.hub import find_encoder
from napari_softmoe.models.network import assign
from napari_softmoe.models.pretrained import read_pretrained

SIDE_PX = 224


@torch.no_grad()
def compare(source: str) -> None:
    tile = np.array(Image.open(min((OCELOT / "images").iterdir())))[:SIDE_PX, :SIDE_PX]
    files = find_encoder(source)
    trunk = read_pretrained(files)
    with torch.device("meta"):
        network = build_backbone(trunk.shape, SIDE_PX)
    assign(network, trunk.weights_for(trunk.shape, SIDE_PX), source)
    images = (torch.from_numpy(tile) / 255 - torch.tensor(trunk.mean)) / torch.tensor(trunk.std)
    ours = network.eval().forward_features(images.permute(2, 0, 1)[None])[0, 0]
    processor = transformers.AutoImageProcessor.from_pretrained(source, do_resize=False, do_center_crop=False)
    reference = transformers.AutoModel.from_pretrained(source)
    theirs = reference(**processor(tile, return_tensors="pt")).last_hidden_state[0, 0]
    difference = (ours - theirs).abs().max()
    print(
        f"{source} at {files.revision}: differs by at most {difference:.1e}, in values up to {theirs.abs().max():.1f}"
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        compare(name)
