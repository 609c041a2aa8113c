"""The slides of one patient, taken together."""

from collections.abc import Sequence
from dataclasses import dataclass

from napari_softmoe.heatmaps.measures import Measures
from napari_softmoe.heatmaps.verdict import Verdict

_NO_VERDICT = Verdict("none")


@dataclass(frozen=True)
class SlideSummary:
    """What is kept of a heatmap where many are listed. A slide that has none has only its name."""

    slide: str
    verdict: Verdict = _NO_VERDICT
    lesions: int | None = None
    tumour_mm2: float | None = None
    largest_lesion_mm: float | None = None

    @staticmethod
    def of(slide: str, verdict: Verdict, scenes: Sequence[Measures]) -> "SlideSummary":
        lesions = sum(len(scene.shapes) for scene in scenes)
        tumour_mm2 = sum(scene.tumour_mm2 for scene in scenes)
        return SlideSummary(slide, verdict, lesions, tumour_mm2, max(scene.largest_mm for scene in scenes))


@dataclass(frozen=True)
class CaseSummary:
    """One patient's slides."""

    slides: Sequence[SlideSummary]

    @property
    def verdict(self) -> str:
        """Malignant if any slide is, and benign only if every slide is."""
        labels = {slide.verdict.label for slide in self.slides}
        return "malignant" if "malignant" in labels else "benign" if labels == {"benign"} else "none"

    @property
    def deciding(self) -> SlideSummary | None:
        """The slide with the highest score, among the malignant ones if there are any."""
        scored = [slide for slide in self.slides if slide.verdict.measure is not None]
        return max(scored, key=lambda slide: (slide.verdict.label == "malignant", slide.verdict.measure), default=None)

    @property
    def largest(self) -> SlideSummary | None:
        """The slide whose largest lesion is the widest."""
        with_lesions = [slide for slide in self.slides if slide.lesions]
        return max(with_lesions, key=lambda slide: slide.largest_lesion_mm or 0, default=None)
