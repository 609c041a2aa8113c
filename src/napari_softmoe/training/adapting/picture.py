"""The picture of before and after. It shows tissue, so it stays in the study and out of the model's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_softmoe.core.geometry import Box
from napari_softmoe.core.storage import RESEARCH_USE, digest, replacing_file
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.training.adapting.lab_slides import LabSlide, Seen

_OF_EACH_LABEL = 3
_SIDE_PX = 384
_GREEN = "#00e060"


def _some_of_each(slides: Sequence[LabSlide]) -> list[LabSlide]:
    """Draw lots, so that the picture flatters neither model."""
    drawn = sorted(slides, key=lambda slide: digest(slide.example.fingerprint))
    by_label = ([one for one in drawn if one.example.entry.label == label] for label in ("benign", "malignant"))
    return [slide for alike in by_label for slide in alike[:_OF_EACH_LABEL]] or drawn[:_OF_EACH_LABEL]


def save_before_after(path: Path, after: Mapping[LabSlide, Seen], cutoffs: tuple[float, float], title: str) -> None:
    """Draw each model's outline on the most suspicious part of some slides that neither had seen."""
    slides = _some_of_each(list(after))
    figure = Figure(figsize=(max(7, 2.2 * len(slides)), 4.9), layout="constrained")
    for slide, column in zip(slides, figure.subplots(2, len(slides), squeeze=False).T, strict=True):
        section = slide.sections[0]
        with open_slide(section.address) as opened:
            level = opened.level_for(max(section.shown.width, section.shown.height) / _SIDE_PX, stored=True)
            pixels = opened.read_level(level, Box(*(int(edge / opened.downsamples[level]) for edge in section.shown)))
        height, width = pixels.shape[:2]
        column[0].set_title(f"Labelled {slide.example.entry.label}", fontsize=10)
        for axes, seen, cutoff in zip(column, (slide.before, after[slide]), cutoffs, strict=True):
            axes.imshow(pixels, extent=(0, width, height, 0))
            values = np.pad(np.nan_to_num(seen.shown), 1, "edge")
            y, x = ((np.arange(count) - 0.5) / (count - 2) for count in values.shape)
            if values.max() > cutoff:
                axes.contourf(x * width, y * height, values, [cutoff, 2], colors=_GREEN, alpha=0.3)
                axes.contour(x * width, y * height, values, [cutoff], colors=_GREEN, linewidths=1.5)
            axes.set(xticks=[], yticks=[], xlim=(0, width), ylim=(height, 0))
    for axes, name in zip(figure.axes[:: len(slides)], ("Before", "After"), strict=True):
        axes.set_ylabel(name, fontsize=12)
    figure.suptitle(title, parse_math=False, fontsize=11)
    figure.supxlabel(f"Green is the outline, on patients whom neither model was trained on. {RESEARCH_USE}", fontsize=9)
    with replacing_file(path) as scratch:
        figure.savefig(scratch, format="png", dpi=90)
