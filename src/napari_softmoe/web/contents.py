"""All that the page is told of a round and its cases. A link and a folder get the same, and page.d.ts describes it.

It comes as scripts, because a page that was opened from a disk may load those and no JSON.
"""

import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import shapely
from PIL import Image

from napari_softmoe.core.errors import StorageError
from napari_softmoe.core.storage import RESEARCH_USE, digest, now
from napari_softmoe.grading.blind import BlindError, blind_case, cases_of
from napari_softmoe.grading.rounds import ColourScale, Round
from napari_softmoe.grading.session import SETTLE_S, UNDO_STEPS
from napari_softmoe.grading.store import GRADE_KEYS, REASONS, RUBRIC, SHORT_REASONS, GradeBook, grade_words
from napari_softmoe.grading.submission import MAX_COMMENT_CHARACTERS, Grade, refusals
from napari_softmoe.heatmaps.heatmap import Heatmap, ranks_of
from napari_softmoe.heatmaps.lesions import find_hotspots
from napari_softmoe.study.names import name_key
from napari_softmoe.study.worklist import DOUBLE_S
from napari_softmoe.web.pyramid import TILE_PX, Pyramid, Tile

INDEX = "index.html"
_PAGE = Path(__file__).with_name("page")
_VIEWER = ("openseadragon/openseadragon.min.js", "openseadragon/LICENSE.txt")
_OUTLINE_TOLERANCE = 0.15
"""How far the outline on screen may stray, in pixels of its map."""


def page_files() -> dict[str, Path]:
    """Return the page's own files, by their address."""
    if not (_PAGE / _VIEWER[0]).is_file():
        raise StorageError(_PAGE, "lacks the slide viewer, which an installation adds", "Install napari-softmoe again.")
    own = [path.name for path in _PAGE.iterdir() if path.suffix in (".js", ".css")]
    return {INDEX: _PAGE / INDEX} | {f"page/{name}": _PAGE / name for name in (*own, *_VIEWER)}


def rater_key(round_: Round, rater: str) -> str:
    """Return what stands for one rater of one round in an address, a browser's storage and a file."""
    return digest(round_.key, name_key(rater))[:12]


def saved_grades(book: GradeBook) -> dict[str, dict[str, Any]]:
    """Describe a rater's own grades, by alias. ``revision`` tells the later of two such descriptions."""
    with book.locked():
        return {
            alias: asdict(Grade.of(book.latest[alias]))
            | {"time": max(record.time for record in history), "revision": len(history)}
            for alias, history in book.history.items()
        }


def _answers(round_: Round) -> list[dict[str, str]]:
    rubric = RUBRIC | round_.plan.rubric
    return [
        {
            "key": key,
            "grade": grade,
            "reason": reason,
            "title": SHORT_REASONS[reason] if reason else grade_words(grade),
            "words": f"{grade_words(grade)}: {REASONS[reason]}" if reason else grade_words(grade),
            "rubric": f"Limited: {REASONS[reason]}." if reason else rubric[grade],
        }
        for key, (grade, reason) in GRADE_KEYS.items()
    ]


def round_script(round_: Round, book: GradeBook, kind: Literal["link", "folder"]) -> bytes:
    described = {
        "kind": kind,
        "round": round_.key,
        "rater": book.rater,
        "rater_key": rater_key(round_, book.rater),
        "cases": [asdict(blind_case(round_, case)) for case in cases_of(round_, book.rater)],
        "grades": saved_grades(book),
        "answers": _answers(round_),
        "colours": round_.plan.colours.model_dump(),
        "notice": RESEARCH_USE,
        "settle_s": SETTLE_S,
        "double_s": DOUBLE_S,
        "undo_steps": UNDO_STEPS,
        "max_comment": MAX_COMMENT_CHARACTERS,
        "time": now(),
    }
    return f"const ROUND = {json.dumps(described)};\n".encode()


def _case_script(alias: str, described: dict[str, Any]) -> bytes:
    return f"caseLoaded({json.dumps(alias)}, {json.dumps(described, separators=(',', ':'))});\n".encode()


def case_script(alias: str, heatmap: Heatmap, pyramid: Pyramid, tiles_at: str, glass: Sequence[Tile] = ()) -> bytes:
    """Describe a case in level-0 pixels. The cutoff and the size of a tile are left out: they tell models apart."""
    outline = shapely.simplify(heatmap.outline, heatmap.finest_px * _OUTLINE_TOLERANCE, preserve_topology=False)
    rings = shapely.get_rings(shapely.get_parts(outline))
    described = {
        "width": heatmap.info.width,
        "height": heatmap.info.height,
        "mpp": heatmap.info.mpp,
        "tiles": {
            "folder": tiles_at,
            "width": pyramid.width,
            "height": pyramid.height,
            "downsample": pyramid.downsample,
            "levels": pyramid.levels,
            "tile_px": TILE_PX,
            "glass": [tile.name for tile in glass],
        },
        "heat_px": heatmap.finest_px,
        "outline": [shapely.get_coordinates(ring).round(1).ravel().tolist() for ring in rings],
        "hotspots": [hotspot.xy for hotspot in find_hotspots(heatmap)],
        "refusals": {grade: str(refusal) for grade, refusal in refusals(heatmap).items()},
    }
    return _case_script(alias, described)


def failed_case_script(alias: str, error: BlindError) -> bytes:
    return _case_script(alias, {"error": str(error)})


def heat_png(heatmap: Heatmap, colours: ColourScale) -> bytes:
    """Colour the finest map, one pixel to a value. The page adds the opacity."""
    values = ranks_of(heatmap.place_order()) if colours.shows == "rank" else heatmap.finest
    ramp = [np.interp(np.linspace(0, 1, 255), colours.stops, channel) for channel in zip(*colours.rgba, strict=True)]
    # The last colour is for where there is no value.
    palette = np.vstack([np.column_stack(ramp), np.zeros(4)])
    picture = Image.fromarray(np.nan_to_num((values * 254).round(), nan=255).astype(np.uint8))
    picture.putpalette((palette * 255).round().astype(np.uint8).tobytes(), "RGBA")
    stream = io.BytesIO()
    picture.save(stream, "PNG", compress_level=1)
    return stream.getvalue()
