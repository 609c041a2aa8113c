"""OCELOT as the benchmarks use it."""

from pathlib import Path

import numpy as np
from PIL import Image

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
OCELOT = DATA / "ocelot"
CANCER, UNKNOWN = 2, 255


def mask(field: str) -> np.ndarray:
    return np.asarray(Image.open(OCELOT / "masks" / f"{field}.png"))


def cancer_share(field: str) -> np.ndarray:
    """Return the share of cancer in each of a field's 4 x 4 instances."""
    return (mask(field) == CANCER).reshape(4, 256, 4, 256).mean((1, 3))
