"""One page about a slide or a case, as a PDF."""

from collections.abc import Iterable
from datetime import datetime
from html import escape
from pathlib import Path
from typing import Any

from PIL import Image
from qtpy.QtCore import QMarginsF, QUrl
from qtpy.QtGui import QFont, QPageSize, QPainter, QPalette, QPdfWriter, QTextDocument

from napari_softmoe.core.errors import StorageError
from napari_softmoe.core.storage import RESEARCH_USE, data_folder, replacing_file
from napari_softmoe.heatmaps.cases import CaseSummary
from napari_softmoe.heatmaps.findings import Findings, case_sentence, in_mm, verdict_sentence
from napari_softmoe.heatmaps.picture import close_up, overlay, with_measures
from napari_softmoe.plugin.parts.controls import qt_image
from napari_softmoe.plugin.state.autosave import autosave_of
from napari_softmoe.plugin.state.viewing import ViewedSlide

_WIDTH_PX = 720
_PICTURE_PX = 900
_PICTURE_HEIGHT_PX = 480
_LESIONS = 6
_KEY = (
    "The black line is the largest area's diameter, and the blue one the shortest way from any area to the edge "
    "or the margin. These are measures of a model's outline, and no diagnosis."
)


def _table(rows: Iterable[Iterable[str]], head: Iterable[str]) -> str:
    lines = ["".join(f"<th align=left>{name}</th>" for name in head)]
    lines += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
    cells = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table width=100% border=1 cellpadding=3 style='border-collapse: collapse'>{cells}</table>"


def _case_table(case: CaseSummary) -> str:
    rows = [
        [one.slide, str(one.lesions), in_mm(one.tumour_mm2 or 0, "mm²"), in_mm(one.largest_lesion_mm or 0)]
        if one.lesions is not None
        else [one.slide, "not scored", "", ""]
        for one in case.slides
    ]
    verdicts = ["–" if one.verdict.label == "none" else one.verdict.label for one in case.slides]
    head = "Slide", "Areas", "In all", "Largest, across", "Verdict"
    return _table(([*row, verdict] for row, verdict in zip(rows, verdicts, strict=True)), head)


def _write_page(html: str, pictures: dict[str, Image.Image], path: Path) -> None:
    """A long page is made smaller, so that there is never a second."""
    document = QTextDocument()
    font = QFont()
    font.setPixelSize(13)
    document.setDefaultFont(font)
    for name, picture in pictures.items():
        document.addResource(QTextDocument.ResourceType.ImageResource, QUrl(name), qt_image(picture))
    document.setHtml(html)
    document.setTextWidth(_WIDTH_PX)
    black_on_white: Any = document.documentLayout().PaintContext()
    black_on_white.palette = QPalette()
    black_on_white.palette.setColor(QPalette.ColorRole.Text, 0)
    with replacing_file(path) as scratch:
        writer = QPdfWriter(str(scratch))
        writer.setPageSize(QPageSize(QPageSize.PageSizeId.A4))
        writer.setPageMargins(QMarginsF(15, 15, 15, 15))
        painter = QPainter(writer)
        scale = min(writer.width() / _WIDTH_PX, writer.height() / document.size().height())
        painter.scale(scale, scale)
        document.documentLayout().draw(painter, black_on_white)
        if not painter.end():
            raise StorageError(path, "could not be written", "Check that the disk has room.")


def save_summary(viewed: ViewedSlide, case: CaseSummary | None, *, node: bool) -> Path:
    """Write the page of a slide that has a heatmap; with a ``case``, under the table of all its slides."""
    slide, heatmap = viewed.load()
    if heatmap is None:
        raise StorageError(slide.id, "is not scored yet", "Press Find tumour first.")
    findings = autosave_of(slide.fingerprint).with_margin(Findings.of(heatmap))
    overview = slide.overview(max(slide.width, slide.height) / _PICTURE_PX)
    whole = with_measures(overlay(heatmap, *overview, _PICTURE_PX), findings)
    pictures = {"whole": whole}
    cells = []
    for number, lesion in enumerate(findings.lesions[:_LESIONS], 1):
        pictures[f"area{number}"] = close_up(slide, lesion, 330)
        size = f"{in_mm(lesion.diameter_mm)} across<br>{in_mm(lesion.area_mm2, 'mm²')}<br>{findings.distance(lesion)}"
        cells.append(f"<td width=116><img src=area{number} width=110 height=110><br><b>{number}.</b> {size}</td>")
    now = datetime.now()
    name = escape(slide.id)
    if case:
        top = f"<h2>A case of {len(case.slides)} slides</h2><p><b>{escape(case_sentence(case))}</b></p>"
        top += f"{_case_table(case)}<h3>The deciding slide: {name}</h3>"
    else:
        top = f"<h2>{name}</h2>"
    zoom = min((_WIDTH_PX - 10) / whole.width, _PICTURE_HEIGHT_PX / whole.height)
    html = f"""{top}
        <p><b>{escape(findings.paragraph(node=node))}</b></p>
        <p>{escape(" ".join([*findings.cautions, verdict_sentence(heatmap)]))}</p>
        <p align=center><img src=whole width={zoom * whole.width:.0f} height={zoom * whole.height:.0f}></p>
        <table style='font-size: 11px'><tr>{"".join(cells)}</tr></table>
        <p style='font-size: 11px'>{_KEY} Model: {escape(heatmap.info.title)}. {now:%d %B %Y}. {RESEARCH_USE}</p>"""
    path = data_folder("summaries") / f"{slide.id[:80]}{' case' * bool(case)} {now:%Y-%m-%d %H.%M.%S}.pdf"
    _write_page(html, pictures, path)
    return path
