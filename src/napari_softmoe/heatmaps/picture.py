"""The colour scale, and pictures of a heatmap on its slide."""

import io
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from napari_softmoe.core.geometry import Box
from napari_softmoe.core.storage import RESEARCH_USE, replacing_file
from napari_softmoe.heatmaps.findings import Findings, verdict_sentence
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.measures import Lesion
from napari_softmoe.slides.slide import Slide

RAMP_STOPS = (0.0, 0.2, 0.5, 0.75, 1.0)
RAMP_RGBA = (
    (0.0, 0.55, 0.45, 0.0),
    (0.0, 0.55, 0.45, 0.15),
    (0.0, 0.8, 0.25, 0.7),
    (0.55, 0.92, 0.0, 0.9),
    (1.0, 0.95, 0.0, 1.0),
)
"""From transparent through green to yellow: H&E has neither colour, so the tissue stays readable."""
OPACITY = 0.6
OUTLINE_RGB = (0, 70, 40)
MARKED_RGB = (255, 110, 0)
DIAMETER_RGB = (0, 0, 0)
TO_EDGE_RGB = (0, 70, 220)
MARGIN_RGB = (0, 150, 255)
STATUS_RGBA = {Status.PENDING: (0.5, 0.62, 0.75, 1.0), Status.UNREADABLE: (0.9, 0.1, 0.1, 1.0)}
PICTURE_PX = 1200
_MIN_WIDTH_PX = 640
_CLOSE_UP_UM = 200.0
_CLOSE_UP_RGB = (0, 190, 60)


def colours(values: ArrayLike) -> NDArray[np.float64]:
    """Map values from 0 to 1 to RGBA. NaN is transparent."""
    known = np.nan_to_num(np.asarray(values, dtype=np.float64))
    return np.stack([np.interp(known, RAMP_STOPS, channel) for channel in zip(*RAMP_RGBA, strict=True)], axis=-1)


def _as_bytes(rgba: ArrayLike) -> NDArray[np.uint8]:
    return np.asarray(np.multiply(rgba, [255, 255, 255, 255 * OPACITY]), np.uint8)


def _sampled(values: NDArray[Any], side: float, size: tuple[int, int]) -> NDArray[Any]:
    """Spread an array, whose elements are ``side`` pixels wide, over a picture of that width and height."""
    width, height = size
    rows = np.minimum(((np.arange(height) + 0.5) / side).astype(int), values.shape[0] - 1)
    columns = np.minimum(((np.arange(width) + 0.5) / side).astype(int), values.shape[1] - 1)
    return np.asarray(values[np.ix_(rows, columns)])


def _draw_outline(picture: Image.Image, area: shapely.Geometry | None, colour: tuple[int, ...], width: int) -> None:
    """Draw every ring of an area that is given in the picture's pixels."""
    draw = ImageDraw.Draw(picture)
    for ring in shapely.get_rings(shapely.get_parts(area)):
        draw.line(shapely.get_coordinates(ring).ravel().tolist(), colour, width)


def close_up(slide: Slide, lesion: Lesion, size_px: int) -> Image.Image:
    """Return a square of the slide around a lesion, with its outline."""
    low, high = np.reshape(lesion.geometry.bounds, (2, 2))
    side = max(1.15 * float((high - low).max()), _CLOSE_UP_UM / slide.require_mpp())
    level = slide.level_for(side / size_px)
    downsample = slide.downsamples[level]
    left, top = ((low + high - side) / 2 / downsample).round().astype(int).tolist()
    box = Box(left, top, left + round(side / downsample), top + round(side / downsample))
    picture = Image.fromarray(slide.read_for_display(level, box)).resize((size_px, size_px), Image.Resampling.LANCZOS)
    outline = shapely.transform(lesion.geometry, lambda xy: (xy / downsample - (left, top)) * size_px / box.width)
    _draw_outline(picture, outline, _CLOSE_UP_RGB, 2)
    return picture


def overlay(
    heatmap: Heatmap,
    overview: NDArray[np.uint8],
    downsample: float,
    size_px: int,
    marked: shapely.Geometry | None = None,
) -> Image.Image:
    """Paint the heatmap, its outline and any ``marked`` area on an overview, scaled to a longer side of ``size_px``."""
    info = heatmap.info
    zoom = size_px / max(info.width, info.height)
    size = max(1, round(info.width * zoom)), max(1, round(info.height * zoom))
    extent = min(info.width / downsample, overview.shape[1]), min(info.height / downsample, overview.shape[0])
    base = Image.fromarray(overview).resize(size, Image.Resampling.LANCZOS, (0, 0, *extent))
    levels = np.nan_to_num(_sampled(heatmap.finest, heatmap.finest_px * zoom, size)) * 255
    rgba = _as_bytes(colours(np.linspace(0, 1, 256)))[levels.round().astype(np.uint8)]
    for status, tiles in ((Status.PENDING, heatmap.unseen), (Status.UNREADABLE, heatmap.status == Status.UNREADABLE)):
        rgba[_sampled(tiles, info.cell_px * zoom, size)] = _as_bytes(STATUS_RGBA[status])
    paint = Image.fromarray(rgba)
    base.paste(paint, mask=paint)
    for area, colour in ((heatmap.outline, OUTLINE_RGB), (marked, MARKED_RGB)):
        _draw_outline(base, shapely.transform(area, lambda xy: xy * zoom), colour, max(1, size_px // 600))
    return base


def _draw_measures(picture: Image.Image, findings: Findings) -> None:
    """Draw the margin, the largest lesion's diameter, and the shortest way from any lesion to the edge."""
    zoom = picture.width / findings.measures.size[0]
    nearest = findings.nearest
    lines = [(lesion.diameter, DIAMETER_RGB) for lesion in findings.lesions[:1]]
    lines += [(nearest.to_edge, TO_EDGE_RGB)] if nearest and nearest.to_edge else []
    draw = ImageDraw.Draw(picture)
    for point in (findings.margin.xy * zoom).tolist() if findings.margin else ():
        draw.circle(point, 3, MARGIN_RGB)
    for line, colour in lines:
        ends = np.multiply(line, zoom)
        for ink, width in (((255, 255, 255), 4), (colour, 2)):
            draw.line(ends.ravel().tolist(), ink, width)
            for end in ends.tolist():
                draw.circle(end, width + 1, ink)


def with_measures(picture: Image.Image, findings: Findings) -> Image.Image:
    """Return an `overlay` with its measures drawn on it, over a colour scale and a scale bar."""
    picture = picture.copy()
    _draw_measures(picture, findings)
    width = max(picture.width, _MIN_WIDTH_PX)
    page = Image.new("RGB", (width, picture.height + 52), "white")
    page.paste(picture, ((width - picture.width) // 2, 0))
    draw = ImageDraw.Draw(page, "RGBA")
    font = ImageFont.load_default(15)
    top = picture.height + 10
    for x, colour in enumerate(colours(np.linspace(0, 1, 256))):
        draw.line((12 + x, top, 12 + x, top + 14), tuple(int(255 * part) for part in colour))
    draw.rectangle((11, top - 1, 268, top + 15), outline="black")
    for x, text, anchor in ((12, "0", "la"), (140, "probability of cancer", "ma"), (268, "1", "ra")):
        draw.text((x, top + 18), text, "black", font, anchor)
    um_per_px = findings.measures.mpp * max(findings.measures.size) / max(picture.size)
    bar_um = 10 ** int(np.log10(250 * um_per_px))
    draw.rectangle((width - 12 - bar_um / um_per_px, top + 5, width - 12, top + 10), "black")
    draw.text((width - 12, top + 18), f"{bar_um / 1000:g} mm", "black", font, "ra")
    return page


def with_caption(picture: Image.Image, heatmap: Heatmap) -> Image.Image:
    """Return a heatmap's `overlay` `with_measures`, over its findings, its verdict and its model in words."""
    info = heatmap.info
    findings = Findings.of(heatmap)
    picture = with_measures(picture, findings)
    numbers = f"({heatmap.verdict.numbers})" if info.gives_verdicts and heatmap.verdict.numbers else ""
    paragraphs = [
        " ".join([findings.paragraph(), *findings.cautions]),
        f"{verdict_sentence(heatmap)} {numbers}",
        f"Model: {info.title}. {RESEARCH_USE}",
    ]
    # Pillow's own font has neither of these characters.
    plain = (text.replace("mm²", "square mm").replace("\N{NO-BREAK SPACE}", " ") for text in paragraphs)
    lines = [line for text in plain for line in textwrap.wrap(text, picture.width // 8)]
    page = Image.new("RGB", (picture.width, picture.height + 10 + 21 * len(lines)), "white")
    page.paste(picture)
    font = ImageFont.load_default(15)
    ImageDraw.Draw(page).multiline_text((12, picture.height + 4), "\n".join(lines), "black", font, spacing=6)
    return page


def save_picture(
    heatmap: Heatmap,
    overview: NDArray[np.uint8],
    downsample: float,
    path: Path,
    *,
    marked: shapely.Geometry | None = None,
) -> None:
    """Write the picture as a PNG."""
    with replacing_file(path) as scratch:
        with_caption(overlay(heatmap, overview, downsample, PICTURE_PX, marked), heatmap).save(
            scratch, compress_level=1
        )


def as_png(heatmap: Heatmap) -> bytes:
    """Draw a heatmap alone, on its tissue in grey, for a notebook."""
    tissue = np.where(heatmap.status == Status.GLASS, 255, 205).astype(np.uint8)
    stream = io.BytesIO()
    picture = overlay(heatmap, np.dstack([tissue] * 3), heatmap.info.cell_px, _MIN_WIDTH_PX)
    with_caption(picture, heatmap).save(stream, "PNG")
    return stream.getvalue()
