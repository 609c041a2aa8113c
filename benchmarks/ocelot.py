"""OCELOT as the benchmarks use it. Its masks are for measuring only."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
OCELOT = DATA / "ocelot"
CANCER, UNKNOWN = 2, 255


def mask(field: str) -> np.ndarray:
    return np.asarray(Image.open(OCELOT / "masks" / f"{field}.png"))


def cancer_share(field: str) -> np.ndarray:
    """Return the share of cancer in each of a field's 4 x 4 instances."""
    return (mask(field) == CANCER).reshape(4, 256, 4, 256).mean((1, 3))


def aucs(logits: dict[str, np.ndarray]) -> tuple[float, float]:
    """Return field AUC (mean of the 3 highest) and instance AUC (no cancer against at least half cancer)."""
    values, shares = np.stack(list(logits.values())), np.stack([cancer_share(field) for field in logits])
    fields = [np.sort(1 / (1 + np.exp(-one[np.isfinite(one)].astype(float))))[-3:].mean() for one in values]
    clear = np.isfinite(values) & ((shares == 0) | (shares >= 0.5))
    return roc_auc_score(shares.max((1, 2)) > 0, fields), roc_auc_score(shares[clear] > 0, values[clear])
