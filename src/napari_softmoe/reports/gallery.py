"""The slides that a model got wrong, with pictures."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_softmoe.heatmaps.heatmap import Flag, Heatmap
from napari_softmoe.heatmaps.lesions import find_hotspots
from napari_softmoe.heatmaps.picture import overlay
from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.results import Results
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.study import Study

GALLERY_SLIDES = 12
"""How many false negatives, and how many false positives, of each model get pictures."""
_OVERVIEW_PX = 640
_TILE_PX = 256
_TILES = 4


def _with_scale_bar(image: Image.Image, um_per_px: float) -> Image.Image:
    """Add a white strip below a picture, with a bar of a round length."""
    longest_um = 0.4 * max(image.width, _TILE_PX) * um_per_px
    power = 10.0 ** np.floor(np.log10(longest_um))
    bar_um = max(step * power for step in (1, 2, 5) if step * power <= longest_um)
    text_px = max(image.size) // 26 + 6
    page = Image.new("RGB", (max(image.width, _TILE_PX), image.height + text_px + 8), "white")
    page.paste(image)
    middle = image.height + text_px // 2 + 4
    pen = ImageDraw.Draw(page)
    pen.rectangle((0, middle - 2, bar_um / um_per_px - 1, middle + 2), "black")
    # Pillow's own font has no Greek.
    pen.text((bar_um / um_per_px + 6, middle), f"{bar_um / 1000:g} mm", "black", ImageFont.load_default(text_px), "lm")
    return page


def _data_url(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def pictures(slide: Slide, heatmap: Heatmap) -> dict[str, Any]:
    """Return the heatmap on its slide, and the highest-scoring tiles with their quality flags."""
    info = heatmap.info
    downsample = max(slide.width, slide.height) / _OVERVIEW_PX
    overview = _with_scale_bar(overlay(heatmap, *slide.overview(downsample), _OVERVIEW_PX), info.mpp * downsample)
    level = slide.level_for(info.cell_px / _TILE_PX, stored=True)
    tiles = []
    for spot in find_hotspots(heatmap, _TILES, gap_tiles=0, lowest=0):
        pixels = slide.read_for_display(level, heatmap.grid.box(spot.tile, slide.downsamples[level]))
        image = Image.fromarray(np.ascontiguousarray(pixels)).resize((_TILE_PX,) * 2, Image.Resampling.LANCZOS)
        image = _with_scale_bar(image, info.mpp * info.cell_px / _TILE_PX)
        tiles.append({"image": _data_url(image), "probability": spot.probability, "flags": spot.flags})
    return {"overview": _data_url(overview), "instances": tiles}


def _flag_counts(heatmap: Heatmap) -> str:
    counts = {Flag.words(flag): int((heatmap.quality & flag > 0).sum()) for flag in Flag}
    return ", ".join(f"{name} {count}" for name, count in counts.items() if count)


def add_errors(contents: Contents, study: Study, results: Results) -> None:
    """List a model's wrong verdicts on test slides, the most confident first."""
    test = [slide for slide in results.slides if slide.entry.split == "test"]
    for kind, malignant in (("false negative", True), ("false positive", False)):
        wrong = [s for s in test if s.outcome.malignant == malignant and s.outcome.called_malignant == (not malignant)]
        wrong.sort(key=lambda slide: slide.outcome.score or 0, reverse=not malignant)
        for place, result in enumerate(wrong):
            entry = result.entry
            with contents.noting_errors():
                checked = results.heatmaps.of(entry)
                heatmap = checked.require()
                row = {"model": results.name, "error": kind, "slide": entry.slide, "organ": entry.organ}
                contents.add("errors", **row, score=result.verdict.score, flagged_cells=_flag_counts(heatmap))
                if place < GALLERY_SLIDES:
                    with study.slide_under(entry, heatmap) as slide:
                        contents.gallery.append(contents.tables["errors"][-1] | pictures(slide, heatmap))
    if contents.gallery and "colour_bar" not in contents.figures:
        contents.add_figure("colour_bar", figures.colour_bar())
