"""A study's slides outside the test set, each with the starting model's map and the tiles that were chosen by it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from napari_softmoe.core.geometry import Box
from napari_softmoe.core.progress import Progress
from napari_softmoe.core.storage import digest
from napari_softmoe.heatmaps.fine_map import tile_logits
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.verdict import log_odds
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.study.study import Study
from napari_softmoe.training.adapting.starting_maps import StartingMaps
from napari_softmoe.training.adapting.tile_choice import TileChoice, choose_tiles
from napari_softmoe.training.calibration import ScoredScene, ValidationSlide, ungated_heatmap
from napari_softmoe.training.data.examples import Example, Section
from napari_softmoe.training.data.labels import LabelMap, SoftMap, StudyLabels
from napari_softmoe.training.data.samplers import generator
from napari_softmoe.training.data.strokes import Tally, read_stroked, tally
from napari_softmoe.training.recipe import Recipe

_CHOOSING = 4
_SHOWN_WHOLE_TILES = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class LabSection(Section):
    """Its ``labels`` are a finished drawing or a mask or, if it has ``strokes``, the heatmap that those corrected."""

    start: SoftMap
    choice: TileChoice
    strokes: LabelMap | None

    @property
    def drawing(self) -> LabelMap | None:
        return None if self.strokes else self.labels

    @property
    def shown(self) -> Box:
        """The part that stands for it in a picture, in level-0 pixels: all of a small scene, or its first square."""
        whole = Box(0, 0, self.grid.width, self.grid.height)
        if self.tissue.size <= _SHOWN_WHOLE_TILES and (self.choice.tiles == self.tissue).all():
            return whole
        return self.grid_of("wide").box(self.choice.squares[0]).clip(whole)


@dataclass(frozen=True, eq=False)
class Seen:
    """What one model makes of one slide. ``shown`` is its map of the first scene's `LabSection.shown`."""

    slide: ValidationSlide
    strokes: Tally
    shown: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class LabSlide:
    example: Example
    sections: Sequence[LabSection]
    before: Seen

    def seen_by(self, scorer: Scorer, cutoff: float) -> Seen:
        """Score the chosen tiles."""
        heatmaps = [ungated_heatmap(scorer, section, section.choice.tiles) for section in self.sections]
        return _seen(self.example, self.sections, heatmaps, cutoff)


def _values_on(heatmap: Heatmap, x: NDArray[np.floating], y: NDArray[np.floating]) -> tuple[NDArray[np.intp], ...]:
    rows, columns = heatmap.finest.shape
    return np.ix_(
        (y / heatmap.finest_px).astype(int).clip(0, rows - 1), (x / heatmap.finest_px).astype(int).clip(0, columns - 1)
    )


def _on_grid_of(section: Section, heatmap: Heatmap, patches: int) -> Heatmap:
    """Lay a heatmap on the tiles of another encoder, as far as choosing tiles needs it."""
    if heatmap.grid == section.grid:
        return heatmap
    fine_px = section.grid.cell_px / patches
    rows, columns = ((np.arange(count * patches) + 0.5) * fine_px for count in section.grid.shape)
    fine = heatmap.finest[_values_on(heatmap, columns, rows)]
    logit = tile_logits(log_odds(np.nan_to_num(fine)), patches)
    status = np.where(section.tissue, Status.SCORED, Status.GLASS).astype(np.uint8)
    info = heatmap.info.model_copy(update={"cell_px": section.grid.cell_px, "fine_px": fine_px})
    return Heatmap(info, expit(logit), logit, status, np.zeros_like(status), fine)


def _seen(example: Example, sections: Sequence[LabSection], heatmaps: Sequence[Heatmap], cutoff: float) -> Seen:
    scenes = []
    strokes = Tally()
    for section, heatmap in zip(sections, heatmaps, strict=True):
        # The starting model may have other tiles. Its heatmap is whole, and is then counted whole.
        weights = section.choice.weights if heatmap.grid == section.grid else None
        scenes.append(ScoredScene(heatmap, section.drawing, weights))
        if section.strokes:
            strokes += tally(heatmap, section.strokes, cutoff, heatmap.scored if weights is None else weights > 0)
    box, first = sections[0].shown, heatmaps[0]
    x, y = (np.arange(low + first.finest_px / 2, high, first.finest_px) for low, high in (box[::2], box[1::2]))
    slide = ValidationSlide.of(example.entry, example.fingerprint, scenes)
    return Seen(slide, strokes, first.finest[_values_on(first, x, y)])


def prepare_slides(
    study: Study, examples: Sequence[Example], maps: StartingMaps, recipe: Recipe, patches: int, progress: Progress
) -> list[LabSlide]:
    """Give each example all that adapting needs of it. A borderline slide counts only for what is marked on it."""
    labels = StudyLabels(study, recipe.sources)
    most = recipe.sources.tiles_per_slide
    slides = []
    for done, example in enumerate(examples, 1):
        sections = []
        heatmaps = [maps.of(example.entry, section, most, progress) for section in example.sections]
        for section, heatmap in zip(example.sections, heatmaps, strict=True):
            # A benign label says more than strokes can.
            wanted = recipe.sources.regions and not section.labels and example.entry.label != "benign"
            stroked = read_stroked(study, labels, section, maps.scorer) if wanted else None
            strokes = stroked.marked if stroked else None
            rng = generator(recipe.training.seed, _CHOOSING, int(digest(section.fingerprint)[:8], 16))
            on_grid = _on_grid_of(section, heatmap, patches)
            choice = choose_tiles(on_grid, section.tissue, section.labels or strokes, most, rng)
            own = vars(replace(section, labels=stroked.corrected) if stroked else section)
            sections.append(LabSection(**own, start=SoftMap(heatmap), choice=choice, strokes=strokes))
        example = replace(example, sections=tuple(sections))
        if example.entry.label != "borderline" or example.labelled:
            slides.append(LabSlide(example, sections, _seen(example, sections, heatmaps, heatmaps[0].cutoff)))
        progress("Looking with the starting model", done, len(examples))
    return slides
