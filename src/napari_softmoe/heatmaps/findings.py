"""The measures of one slide as they are told: in sentences that speak of an outline, and never of a diagnosis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import shapely

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.words import capitalised, significant
from napari_softmoe.heatmaps.cases import CaseSummary
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.measures import Lesion, Measures, size_class
from napari_softmoe.heatmaps.section import Edge
from napari_softmoe.slides.slide import Slide
from napari_softmoe.slides.tissue import find_tissue

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_MUCH_GLASS = 0.25
_SOME_GLASS = 0.05
"""An annotator is also shown the area as drawn, so even a small difference is explained."""


def in_mm(value: float, unit: str = "mm") -> str:
    """Write a length or an area with no more digits than an outline bears out."""
    decimals = 2 if unit == "mm" or value >= 0.1 else 3
    digits = f"{value:.1f}" if round(value, 2) >= 1 else f"{round(value, decimals):g}"
    if 0 < value < 10**-decimals:
        digits = f"under {10**-decimals}"
    return f"{digits}\N{NO-BREAK SPACE}{unit}"


def _percent(share: float) -> str:
    return "under 1%" if share < 0.005 else f"{share:.0%}"


def _doubts(heatmap: Heatmap) -> list[str]:
    info = heatmap.info
    doubts = {
        "Part of the tissue is not scored yet, so there may be more.": not heatmap.finished,
        "Part of the tissue could not be read, so there may be more.": heatmap.count(Status.UNREADABLE),
        "The imported scores cover under half of the tissue.": not info.covers_tissue,
        "These are ranks within the slide, so every slide gets an outline.": info.ranked,
        "The heatmap was corrected by hand.": info.origin == "taught",
        capitalised(info.stain_warning): info.stain_warning,
    }
    return [doubt for doubt, holds in doubts.items() if holds]


def verdict_sentence(heatmap: Heatmap) -> str:
    """Give the verdict, or the reason why there is none, without saying again what is outlined."""
    verdict = heatmap.verdict
    point = heatmap.info.operating_point
    if point is None or point.uncalibrated:
        return "The model gives no verdict until it is calibrated on your lab's slides."
    if point.no_verdict:
        return point.no_verdict
    if verdict.label == "none":
        return f"No verdict: {verdict.reason}"
    if verdict.label == "benign" and heatmap.outlined:
        return "By its score the slide is benign, but look at what is outlined."
    return f"The model's verdict is {verdict.label}. {capitalised(verdict.reason)}".strip()


def case_sentence(case: CaseSummary) -> str:
    """Say which of a case's slides have suspicious areas, and give its verdict if it has one."""
    scored = [slide for slide in case.slides if slide.lesions is not None]
    waiting = len(case.slides) - len(scored)
    found = f"The case has suspicious areas on {sum(bool(one.lesions) for one in scored)} of {len(case.slides)} slides"
    said = [f"{found}, with {waiting} not scored." if waiting else f"{found}."]
    if largest := case.largest:
        said.append(f"The largest is {in_mm(largest.largest_lesion_mm or 0)} across, on {largest.slide}.")
    if case.verdict != "none":
        said.append(f"The model's verdict on the case is {case.verdict}.")
    return " ".join(said)


@dataclass(frozen=True, eq=False)
class Findings:
    """What is told of a heatmap's outline or of a drawing.

    Attributes
    ----------
    margin
        The part of the edge that distances are measured to, if not all of it.
    doubts
        What a reader must know of the heatmap before trusting its measures.
    """

    measures: Measures
    drawn: bool = False
    doubts: tuple[str, ...] = ()
    margin: Edge | None = None

    @staticmethod
    def of(heatmap: Heatmap, slide: Slide | None = None) -> "Findings":
        """Measure a heatmap. If it does not record its tissue, that is looked for on its ``slide``."""
        if slide and heatmap.tissue is None:
            heatmap = replace(heatmap, tissue=find_tissue(slide, heatmap.info.mpp))
        return Findings(heatmap.measures, doubts=tuple(_doubts(heatmap)))

    def to_margin(self, painted: shapely.Geometry) -> "Findings":
        """Measure to the part of the section's edge that an area covers. With an empty area, to all of it."""
        if painted.is_empty:
            return replace(self, margin=None)
        edge = self.measures.edge
        margin = edge.within(painted) if edge else None
        if margin is None or not len(margin.xy):
            raise UsageError("The margin", "covers none of the section's outer edge", "Mark it over the edge itself.")
        return replace(self, margin=margin)

    @cached_property
    def lesions(self) -> list[Lesion]:
        return self.measures.lesions(self.margin)

    @property
    def nearest(self) -> Lesion | None:
        """The lesion that comes nearest to the edge or the margin."""
        measured = [lesion for lesion in self.lesions if lesion.to_edge_mm is not None]
        return min(measured, key=lambda lesion: (lesion.to_edge_mm, lesion.scan_ends), default=None)

    @property
    def sentence(self) -> str:
        """Say how much there is, and how large the largest is."""
        measures = self.measures
        count = len(measures.shapes)
        if not count and self.drawn:
            return "No tumour is drawn."
        if not count:
            where = f" in {in_mm(measures.tissue_mm2, 'mm²')} of tissue" if measures.tissue_mm2 else ""
            return f"No suspicious area is outlined{where}. That does not rule out cancer."
        areas = f"{_NUMBERS[count] if count < len(_NUMBERS) else count} {'drawn' if self.drawn else 'suspicious'} area"
        total = in_mm(measures.tumour_mm2, "mm²")
        share = "" if measures.tumour_share is None else f" ({_percent(measures.tumour_share)} of the tissue)"
        across = in_mm(measures.largest_mm)
        if count == 1:
            return f"{capitalised(areas)} of {total}{share}. It is {across} across."
        return f"{capitalised(areas)}s, {total} in all{share}. The largest is {across} across."

    def distance(self, lesion: Lesion) -> str:
        """Say where a lesion lies, as in "0.4 mm from the edge"; nothing if that is not known."""
        if lesion.to_edge_mm is None:
            return ""
        goal = "the margin" if self.margin else "the end of the scan" if lesion.scan_ends else "the edge"
        return f"{in_mm(lesion.to_edge_mm)} from {goal}" if lesion.to_edge_mm else f"at {goal}"

    @property
    def edge_sentence(self) -> str:
        nearest = self.nearest
        if nearest is None:
            return ""
        if len(self.lesions) == 1:
            return f"It lies {self.distance(nearest)}."
        others = ", and none is nearer" if nearest.to_edge_mm else ""
        return f"Area {self.lesions.index(nearest) + 1} lies {self.distance(nearest)}{others}."

    @property
    def node_class(self) -> str | None:
        """The size class of the longest deposit, if the section is of a lymph node."""
        return size_class(max(lesion.diameter_mm for lesion in self.lesions)) if self.lesions else None

    @property
    def node_sentence(self) -> str:
        if not self.lesions:
            return ""
        longest = significant(max(lesion.diameter_mm for lesion in self.lesions))
        whose = "drawn" if self.drawn else "outlined"
        return f"In a lymph node, the longest {whose} area ({longest} mm) has the size of {self.node_class}."

    @property
    def cautions(self) -> list[str]:
        on_glass = self.measures.on_glass_mm2
        if on_glass <= (_SOME_GLASS if self.drawn else _MUCH_GLASS) * self.measures.tumour_mm2:
            return list(self.doubts)
        left_out = f"{in_mm(on_glass, 'mm²')} of the outline lies where no tissue was found, and is not counted."
        return [*self.doubts, left_out]

    def paragraph(self, *, node: bool = False) -> str:
        return " ".join(filter(None, [self.sentence, self.edge_sentence, self.node_sentence * node]))

    def figures(self) -> dict[str, Any]:
        """Return the measures as plain numbers. Lines are two (x, y) in level-0 pixels."""
        measures = self.measures
        keys = ("area_mm2", "diameter_mm", "to_edge_mm", "scan_ends", "diameter", "to_edge")
        return {
            "tissue_mm2": measures.tissue_mm2,
            "tumour_mm2": measures.tumour_mm2,
            "tumour_share": measures.tumour_share,
            "on_glass_mm2": measures.on_glass_mm2,
            "edge": "margin" if self.margin else "section",
            "lesions": [{key: getattr(lesion, key) for key in keys} for lesion in self.lesions],
        }
