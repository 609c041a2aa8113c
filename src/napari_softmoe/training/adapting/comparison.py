"""Before and after, on patients whom neither model was trained on, and whether that is a gain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from napari_softmoe.heatmaps.operating_point import Measured, Patient
from napari_softmoe.training.adapting.lab_slides import Seen
from napari_softmoe.training.cutoffs import LookCounts, reaching
from napari_softmoe.training.data.strokes import Tally

_BY_CHANCE = 0.05
"""Labels have taught something if shuffled ones would separate patients so well this rarely."""
_AUC_GAIN = 0.01
_AUC_LOSS = 0.03
_IOU_GAIN = 0.005
_IOU_LOSS = 0.02
_STROKES_GAIN = 0.05
_FALSE_ALARMS_LEFT = 0.8
_FEW_FALSE_ALARMS = 0.002


@dataclass(frozen=True)
class Figure:
    """One measure of both models."""

    what: str
    before: float
    after: float
    is_share: bool = False

    @property
    def gain(self) -> float:
        return self.after - self.before

    def __str__(self) -> str:
        style = ".1%" if self.is_share else ".2f"
        return f"{self.what}: {self.before:{style}} before, {self.after:{style}} after."


@dataclass(frozen=True)
class Results:
    """What one model makes of the slides. ``measured`` is empty unless they are of both labels."""

    slides: Sequence[Seen]
    measured: Sequence[Measured]
    cutoff: float

    def _counts(self, label: str | None = None) -> list[LookCounts]:
        slides = (one.slide for one in self.slides if label in (None, one.slide.entry.label))
        return [scene.close for slide in slides for scene in slide.counts]

    def lit_by_level(self, label: str) -> NDArray[np.float64] | None:
        """Return the share of one label's tissue that reaches each level, as a mean over its scenes."""
        shares = [one.tissue / one.tissue[0] for one in self._counts(label) if one.tissue[0]]
        return np.mean(shares, axis=0) if shares else None

    def lit(self, label: str) -> float | None:
        shares = self.lit_by_level(label)
        return None if shares is None else reaching(shares, self.cutoff)

    @property
    def iou(self) -> float | None:
        """Pooled over the scenes with drawn tumour."""
        drawn = [one for one in self._counts() if one.tumour[0]]
        if not drawn:
            return None
        tumour, other = np.sum([one.tumour for one in drawn], 0), np.sum([one.other for one in drawn], 0)
        return float(reaching(tumour, self.cutoff) / (tumour[0] + reaching(other, self.cutoff)))

    @property
    def strokes_right(self) -> float | None:
        total = sum((one.strokes for one in self.slides), Tally())
        marked = total.tumour + total.other
        return (total.tumour_outlined + total.other_dark) / marked if marked else None

    def _values(self, *, by_patient: bool) -> tuple[list[float], list[float]]:
        groups: dict[tuple[Patient, str], list[float]] = {}
        for one in self.measured:
            groups.setdefault((one.patient, "" if by_patient else one.slide), []).append(one.value)
        means = [(patient.malignant, float(np.mean(values))) for (patient, _), values in groups.items()]
        return [mean for malignant, mean in means if malignant], [mean for malignant, mean in means if not malignant]

    @property
    def auc(self) -> float | None:
        malignant, benign = self._values(by_patient=False)
        if not (malignant and benign):
            return None
        return float(mannwhitneyu(malignant, benign).statistic / (len(malignant) * len(benign)))

    @property
    def beats_chance(self) -> bool:
        """A patient's slides are alike, so each patient counts once for each label."""
        malignant, benign = self._values(by_patient=True)
        return bool(malignant and benign and mannwhitneyu(malignant, benign, alternative="greater").pvalue < _BY_CHANCE)


def _figure(what: str, before: float | None, after: float | None, *, is_share: bool = False) -> Figure | None:
    return None if before is None or after is None else Figure(what, before, after, is_share)


def _has_fewer_false_alarms(before: Results, after: Results) -> bool:
    """A higher cutoff darkens any model, so the two are compared where they light as much of the malignant slides."""
    benign, malignant = before.lit_by_level("benign"), before.lit_by_level("malignant")
    new_benign, new_malignant = after.lit("benign"), after.lit("malignant")
    if benign is None or malignant is None or new_benign is None or new_malignant is None:
        return False
    old_benign = float(np.interp(new_malignant, malignant[::-1], benign[::-1]))
    return new_benign <= min(_FALSE_ALARMS_LEFT * old_benign, old_benign - _FEW_FALSE_ALARMS)


@dataclass(frozen=True)
class Comparison:
    """``shortfall`` says why the new model is no better. It is empty if it is better."""

    figures: list[Figure]
    shortfall: str


def compare(before: Results, after: Results) -> Comparison:
    """Measure both models, and decide. The new one must gain something beyond chance, and lose nothing clearly."""
    auc = _figure("How well slides are ranked (AUC; chance is 0.5)", before.auc, after.auc)
    iou = _figure("Overlap with the drawn tumour (IoU)", before.iou, after.iou)
    strokes = _figure("Strokes that it has right", before.strokes_right, after.strokes_right, is_share=True)
    lit = [
        _figure(f"Tissue outlined on {label} slides", before.lit(label), after.lit(label), is_share=True)
        for label in ("benign", "malignant")
    ]
    from_labels = auc and after.beats_chance and (auc.gain >= _AUC_GAIN or _has_fewer_false_alarms(before, after))
    from_drawings = (iou and iou.gain >= _IOU_GAIN) or (strokes and strokes.gain >= _STROKES_GAIN)
    shortfall = ""
    if iou and iou.gain < -_IOU_LOSS:
        shortfall = "its outline fits the drawings worse"
    elif auc and auc.gain < -_AUC_LOSS:
        shortfall = "it ranks slides worse"
    elif not (from_labels or from_drawings):
        by_chance = auc and not after.beats_chance
        shortfall = "what it learnt from the labels could be chance" if by_chance else "it does about the same"
    return Comparison([figure for figure in (auc, *lit, iou, strokes) if figure], shortfall)
