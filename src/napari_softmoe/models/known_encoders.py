"""Published encoders: their short names, and what they need that their own files leave out or misstate."""

import re
from dataclasses import dataclass

from napari_softmoe.models.spec import IMAGENET_MEAN, IMAGENET_STD, Input, Rgb

HALVES: Rgb = (0.5, 0.5, 0.5)


@dataclass(frozen=True)
class Known:
    """Whatever is None is left to the trunk's own files."""

    mean: Rgb | None = None
    std: Rgb | None = None
    heads: int | None = None


UNI2 = Known(IMAGENET_MEAN, IMAGENET_STD, heads=24)
_KNOWN = {
    # These need no exception. Being listed spares them a look at the network.
    r"facebook/dinov2-(with-registers-)?(small|base|large|giant)": Known(IMAGENET_MEAN, IMAGENET_STD),
    r"(.*/)?uni2-h": UNI2,
    r"(.*/)?phikon(-v2)?": Known(IMAGENET_MEAN, IMAGENET_STD),
    r"(.*/)?midnight(-12k)?": Known(HALVES, HALVES),
    r"kaiko-ai/.*|.*\.kaiko_ai_.*": Known(HALVES, HALVES),
    r"(.*/)?hibou-[bl]": Known((0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816)),
}


def known_about(source: str) -> Known:
    """Look up a hub id, or a folder that is named after one, as a clone or the hub's cache is."""
    name = source.casefold().replace("\\", "/").replace("--", "/").partition("/snapshots/")[0].rstrip("/")
    name = "/".join(name.split("/")[-2:])
    return next((known for pattern, known in _KNOWN.items() if re.fullmatch(pattern, name)), Known())


@dataclass(frozen=True)
class Offered:
    """A pathology encoder that has a short name. All of them learnt at about 0.5 µm per pixel."""

    title: str
    hub_id: str
    patch_px: int
    megabytes: int
    licence: str
    gated: bool = False

    @property
    def input(self) -> Input:
        """Tiles that it sees without resizing."""
        side = TILE_TOKENS * self.patch_px
        return Input(mpp=0.5, instance_px=side, input_px=side)

    def __str__(self) -> str:
        return f"{self.title}, {self.megabytes:,} MB, {self.licence}{', gated' * self.gated}"


TILE_TOKENS = 16
"""How many of a ViT's patches lie along a tile's side."""
RECOMMENDED = "kaiko-s16"
_KAIKO = "1aurent/vit_small_patch16_224.kaiko_ai_towards_large_pathology_fms"
OFFERED = {
    RECOMMENDED: Offered("Kaiko ViT-S/16", _KAIKO, 16, 87, "non-commercial licence"),
    "lunit-s16": Offered(
        "Lunit ViT-S/16", "1aurent/vit_small_patch16_224.lunit_dino", 16, 87, "non-commercial licence"
    ),
    "phikon": Offered("Phikon", "owkin/phikon", 16, 350, "non-commercial licence"),
    "phikon-v2": Offered("Phikon-v2", "owkin/phikon-v2", 16, 1200, "non-commercial licence"),
    "midnight": Offered("Midnight-12k", "kaiko-ai/midnight", 14, 4500, "MIT licence"),
    "hibou-b": Offered("Hibou-B", "histai/hibou-b", 14, 350, "Apache-2.0", gated=True),
    "uni": Offered("UNI", "MahmoodLab/UNI", 16, 1200, "CC BY-NC-ND 4.0", gated=True),
    "uni2-h": Offered("UNI2-h", "MahmoodLab/UNI2-h", 14, 2700, "CC BY-NC-ND 4.0", gated=True),
    "virchow": Offered("Virchow", "paige-ai/Virchow", 14, 2500, "Apache-2.0", gated=True),
    "virchow2": Offered("Virchow2", "paige-ai/Virchow2", 14, 2500, "CC BY-NC-ND 4.0", gated=True),
    "h-optimus-0": Offered("H-optimus-0", "bioptimus/H-optimus-0", 14, 4500, "Apache-2.0", gated=True),
    "gigapath": Offered("Prov-GigaPath", "prov-gigapath/prov-gigapath", 16, 4500, "Apache-2.0", gated=True),
}


def hub_id(source: str) -> str:
    """Take the prefix off an id that is spelt as on a model card."""
    return re.sub(r"^hf[-_]hub:", "", source)


def short_name(source: str) -> str | None:
    """Return the name under which an encoder is offered, given that or its hub id."""
    wanted = hub_id(source).casefold()
    return next((name for name, one in OFFERED.items() if wanted in (name, one.hub_id.casefold())), None)
