"""What some published trunks need, and their own files leave out or misstate. It comes from their makers' code."""

import re
from dataclasses import dataclass

from napari_softmoe.models.spec import IMAGENET_MEAN, IMAGENET_STD, Rgb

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
