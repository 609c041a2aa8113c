"""What the accuracy benchmarks measure of a heatmap, and of all of them together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from cohort import source
from sklearn.metrics import roc_auc_score

from napari_softmoe import Heatmap
from napari_softmoe.heatmaps.heatmap import Look
from napari_softmoe.slides.tissue import Tissue
from napari_softmoe.training.data.examples import Example
from napari_softmoe.training.data.labels import OTHER, TUMOUR

_STEP_UM = 8.0


@dataclass(frozen=True)
class Measured:
    """Counts of points, 8 µm apart over the whole slide. Tumour that the tissue finder missed counts as missed."""

    source: str
    malignant: bool
    score: float
    called_malignant: bool
    tumour: int
    tumour_lit: int
    other_lit: int
    tissue: int
    tissue_lit: int
    tiles: int
    tiles_skipped: int
    seam_steps: tuple[float, float]
    """The mean step between neighbouring pixels across the edges of tiles, and inside tiles."""


def seam_steps(heatmap: Heatmap) -> tuple[float, float]:
    if heatmap.fine is None:
        return np.nan, np.nan
    patches = heatmap.info.patches
    steps = [abs(np.diff(plane)) for plane in (heatmap.fine, heatmap.fine.T)]
    across = np.concatenate([one[:, patches - 1 :: patches].ravel() for one in steps])
    inside = np.concatenate([one[:, patches // 2 - 1 :: patches].ravel() for one in steps])
    return tuple(float(np.nanmean(one)) if np.isfinite(one).any() else np.nan for one in (across, inside))


def measure(heatmap: Heatmap, slide: Example, tissue: Tissue) -> Measured:
    info, step = heatmap.info, _STEP_UM / heatmap.info.mpp
    x, y = np.meshgrid(np.arange(step / 2, info.width, step), np.arange(step / 2, info.height, step))
    shapely.prepare(heatmap.outline)
    lit = shapely.contains_xy(heatmap.outline, x, y)
    rows, columns = (
        (at / tissue.pixel_px).astype(int).clip(0, n - 1) for at, n in zip((y, x), tissue.mask.shape, strict=True)
    )
    on_tissue = tissue.mask[rows, columns]
    truth = slide.sections[0].labels
    classes = truth.classes_at(x, y) if truth and truth.source == "masks" else np.full(lit.shape, -1)
    verdict = heatmap.verdict
    return Measured(
        source(slide.entry),
        slide.entry.malignant,
        verdict.score,
        verdict.score >= verdict.threshold,
        tumour=int((classes == TUMOUR).sum()),
        tumour_lit=int((lit & (classes == TUMOUR)).sum()),
        other_lit=int((lit & (classes == OTHER)).sum()),
        tissue=int(on_tissue.sum()),
        tissue_lit=int((lit & on_tissue).sum()),
        tiles=int(heatmap.scored.sum()),
        tiles_skipped=0 if heatmap.look is None else int((heatmap.look == Look.SKIPPED).sum()),
        seam_steps=seam_steps(heatmap),
    )


def _share(slides: Sequence[Measured], part: str, whole: str) -> float:
    return sum(getattr(one, part) for one in slides) / max(1, sum(getattr(one, whole) for one in slides))


def _auc(slides: Sequence[Measured]) -> float:
    return roc_auc_score([one.malignant for one in slides], [one.score for one in slides])


def summary(folds: Sequence[Sequence[Measured]]) -> str:
    """Pool the held-out slides of all folds, source by source."""
    lines = []
    for name in dict.fromkeys(one.source for fold in folds for one in fold):
        slides = [one for fold in folds for one in fold if one.source == name]
        benign, malignant = ([one for one in slides if one.malignant == label] for label in (False, True))
        line = f"{name}: AUC {_auc(slides):.3f}"
        tumour = sum(one.tumour for one in slides)
        if tumour:
            iou = sum(one.tumour_lit for one in slides) / (tumour + sum(one.other_lit for one in slides))
            line += f", IoU {iou:.3f}, recall {_share(slides, 'tumour_lit', 'tumour'):.4f}"
        across, inside = np.nansum([one.seam_steps for one in slides], axis=0)
        lines.append(
            f"{line}; lit {_share(benign, 'tissue_lit', 'tissue'):.1%} of benign and "
            f"{_share(malignant, 'tissue_lit', 'tissue'):.1%} of malignant tissue; over the threshold "
            f"{sum(one.called_malignant for one in benign)}/{len(benign)} benign and "
            f"{sum(one.called_malignant for one in malignant)}/{len(malignant)} malignant; "
            f"{_share(benign, 'tiles_skipped', 'tiles'):.0%} of benign tiles skipped; seams {across / inside:.2f}"
        )
    return "".join(f"\n  {line}" for line in lines)
