"""Fitting the outline's cutoff, the gate and the thresholds of a model with two looks, on validation slides.

Each heatmap is first reduced to counts, so that a large validation set needs little memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from napari_softmoe.core.geometry import enlarged
from napari_softmoe.heatmaps.fine_map import tile_logits, tile_peaks
from napari_softmoe.heatmaps.heatmap import Heatmap, Look
from napari_softmoe.heatmaps.operating_point import Scenes
from napari_softmoe.heatmaps.verdict import OperatingPoint
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.scoring.run import ScoringRun
from napari_softmoe.training.data.labels import OTHER, TUMOUR, LabelMap, classes_on

Counts = NDArray[np.float64]
Weights = NDArray[np.float32]
"""For a sample of a scene's tiles: how many tiles each stands for, and 0 outside the sample."""

LEVELS = expit(np.linspace(-8, 8, 129))
"""The probabilities among which cutoff and gate are chosen."""
MOST_BENIGN_LIT = 0.05
MOST_TUMOUR_SKIPPED = 0.005
"""Half of the 1% that is promised, because other patients lose more than those that the gate was set on."""
CUTOFF_WITHOUT_DRAWINGS = 0.3
CUTOFF_WITH_DRAWINGS = 0.4
"""Where a new model's cutoff starts. True probabilities give their best IoU at IoU / (1 + IoU), and IoU is near 0.7."""
_HIGHEST_CUTOFF = 0.95
_GATE_UNDER_CUTOFF = 0.5


@dataclass(frozen=True)
class LookCounts:
    """How many pixels of one look's fine map reach each of `LEVELS`."""

    tissue: Counts
    tumour: Counts
    other: Counts
    """Known not to be tumour, from a drawing or a benign label."""
    benign: Counts
    """The part of ``other`` that is on benign slides."""
    tiles: NDArray[np.float32]
    """The logit of each tile of tissue."""


@dataclass(frozen=True)
class ValidationCounts:
    """What one validation scene says about the operating points."""

    wide: LookCounts
    close: LookCounts
    wide_peaks: NDArray[np.float32]
    """The logit of the highest patch of each tile in the wide look, which is what the gate sees."""
    close_peaks: NDArray[np.float32]
    outlined: Counts
    """Possible tumour, by the level of its pixel in the close look and of its tile's wide peak."""
    gate: float
    """The gate under which tiles had no close look, or 0."""


def _level(probabilities: NDArray[np.floating]) -> NDArray[np.intp]:
    return (np.searchsorted(LEVELS, probabilities, side="right") - 1).clip(0)


def reaching(counts: Counts, cutoff: float) -> float:
    """Return how many of the counted pixels reach a cutoff, which may lie between two of `LEVELS`."""
    return float(np.interp(logit(cutoff), logit(LEVELS), counts))


def _look_counts(heatmap: Heatmap, classes: NDArray[np.int8], weights: Weights, malignant: bool) -> LookCounts:
    def counted(where: NDArray[np.bool_]) -> Counts:
        at_levels = np.bincount(_level(heatmap.finest[where]), weights[where], minlength=len(LEVELS))
        return at_levels[::-1].cumsum()[::-1].astype(np.float64)

    other = counted(classes == OTHER)
    tissue = counted(~np.isnan(heatmap.place_order().real))
    return LookCounts(tissue, counted(classes == TUMOUR), other, other * (not malignant), heatmap.logit[heatmap.scored])


def as_quick(full: Heatmap) -> Heatmap:
    """Return the heatmap that the wide look of a full run would have given alone."""
    run = ScoringRun(full.info.model_copy(update={"quick": True}), full.scored)
    run.adopt(full)
    return run.snapshot()


def count_validation(
    full: Heatmap, malignant: bool, truth: LabelMap | None, weights: Weights | None = None
) -> ValidationCounts:
    """Reduce the heatmap of a full run, or as much of it as has ``weights``."""
    patches = full.info.patches
    logits = full.patch_logits
    if logits is None:
        raise ValueError("the heatmap comes from a model with one look")
    weight = enlarged(np.ones(full.grid.shape, np.float32) if weights is None else weights, patches)
    classes = classes_on(full, truth, benign=not malignant)
    peaks = tile_peaks(logits.wide, patches)
    possible = classes == TUMOUR if truth else ~np.isnan(full.finest) & malignant
    outlined = np.zeros((len(LEVELS), len(LEVELS)))
    levels = _level(full.finest[possible]), _level(enlarged(expit(peaks), patches)[possible])
    np.add.at(outlined, levels, weight[possible])
    wide = _look_counts(as_quick(full), classes, weight, malignant)
    wide = replace(wide, tiles=tile_logits(logits.wide, patches)[full.scored])
    close = _look_counts(full, classes, weight, malignant)
    point = full.info.operating_point
    gate = point.gate if point and point.gate and np.any(full.look == Look.SKIPPED) else 0.0
    close_peaks = tile_peaks(logits.close, patches)[full.scored]
    return ValidationCounts(wide, close, peaks[full.scored], close_peaks, outlined, gate)


def _as_good_as_the_best(counts: Sequence[LookCounts]) -> NDArray[np.float64]:
    """Return the cutoffs whose IoU is within one standard error of the best. Every scene weighs the same."""
    known = [one for one in counts if one.tumour[0] or one.other[0]]
    pixels = np.array([[one.tumour[0] + one.other[0]] for one in known])
    tumour = np.array([one.tumour for one in known]) / pixels
    other = np.array([one.other for one in known]) / pixels
    iou = tumour.sum(0) / (tumour[:, 0].sum() + other.sum(0))
    best = iou.argmax()
    # Near its best, IoU changes as the sum of these does. That gives each scene a part of its own in a loss.
    worth = tumour - iou[best] * other
    loss = worth[:, [best]] - worth
    standard_error = loss.std(0) / np.sqrt(len(known))
    return np.asarray(LEVELS[loss.mean(0) <= standard_error])


def fit_cutoff(counts: Sequence[LookCounts], present: float | None = None) -> float:
    """Move the cutoff towards the best IoU, as far as the scenes agree. All that is lit on benign slides is wrong.

    The best cutoff of a few dozen slides varies so much that it does worse on other patients than a fixed one.
    Without drawings nothing shows what a higher cutoff would cost, so it only rises until benign slides are dark.
    """
    if any(one.tumour[0] for one in counts):
        good = _as_good_as_the_best(counts)
        cutoff = good[np.abs(logit(good) - logit(present or CUTOFF_WITH_DRAWINGS)).argmin()]
    else:
        benign = np.sum([one.benign for one in counts], axis=0)
        too_bright = int((benign > MOST_BENIGN_LIT * benign[0]).sum())
        cutoff = max(present or CUTOFF_WITHOUT_DRAWINGS, LEVELS[min(too_bright, len(LEVELS) - 1)])
    return float(min(cutoff, _HIGHEST_CUTOFF))


def fit_gate(evidence: Sequence[ValidationCounts], cutoff: float) -> float | None:
    """Return the highest gate that skips hardly any of the tumour that the close look would outline."""
    by_peak = np.sum([one.outlined for one in evidence], axis=0)[_level(np.array(cutoff)) :].sum(0)
    harmless = int((by_peak.cumsum() <= MOST_TUMOUR_SKIPPED * by_peak.sum()).sum())
    if not by_peak.any() or not harmless:
        return None
    return float(min(LEVELS[harmless], _GATE_UNDER_CUTOFF * cutoff))


@dataclass(frozen=True)
class FittedLook:
    """The cutoff and gate of one operating point, and each slide's tiles as its rule will see them."""

    slides: list[Scenes]
    cutoff: float | None = None
    gate: float | None = None


def fit_looks(
    slides: Sequence[Sequence[ValidationCounts]], spec: ModelSpec, rule: str, *, trust_labels: bool = True
) -> dict[str, FittedLook]:
    """Fit the full run and the quick look on each slide's scenes. Without drawings, a present cutoff never falls."""
    scenes = [scene for slide in slides for scene in slide]

    def cutoff(counts: list[LookCounts], present: OperatingPoint | None) -> float:
        if present and not trust_labels and not any(one.tumour[0] for one in counts):
            return present.cutoff
        return fit_cutoff(counts, present.cutoff if present else None)

    close_cutoff = cutoff([one.close for one in scenes], spec.operating_point)
    wide_cutoff = cutoff([one.wide for one in scenes], spec.quick_point)
    # What a gate has skipped was never seen closely, so no lower one can be fitted.
    gate = max(fit_gate(scenes, close_cutoff) or 0, *(scene.gate for scene in scenes)) or None

    def wide(scene: ValidationCounts) -> NDArray[np.float32]:
        return scene.wide_peaks if rule == "top_peaks" else scene.wide.tiles

    def gated(scene: ValidationCounts) -> NDArray[np.float32]:
        close = scene.close_peaks if rule == "top_peaks" else scene.close.tiles
        return np.where(expit(scene.wide_peaks) < (gate or 0), wide(scene), close)

    return {
        "operating_point": FittedLook([list(map(gated, slide)) for slide in slides], close_cutoff, gate),
        "quick_point": FittedLook([list(map(wide, slide)) for slide in slides], wide_cutoff),
    }
