"""The starting model's heatmaps of a study's slides, made only where there are none yet."""

from functools import cached_property
from pathlib import Path

from napari_softmoe.core.caches import Cache
from napari_softmoe.core.progress import Progress
from napari_softmoe.core.storage import digest
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import SUFFIX, open_heatmap, save_heatmap
from napari_softmoe.models.folder import Model
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.study.validity import Validity
from napari_softmoe.training.cached_scoring import CachedScorer
from napari_softmoe.training.calibration import ungated_heatmap
from napari_softmoe.training.data.examples import Section

_HEATMAPS = Cache("starting-heatmaps", limit_gb=10)
_FILE = f"heatmap{SUFFIX}"


class StartingMaps:
    """``cached`` scores with the starting model from the tokens that training will need too, if it shares them."""

    def __init__(self, study: Study, start: Model, device: str, cached: CachedScorer | None) -> None:
        self._start = start
        self._device = device
        self._cached = cached
        self._stored = study.heatmaps(study.scored_name(start.folder))

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(open_predictor(self._start, self._device))

    def _in_the_study(self, entry: Entry, section: Section) -> Heatmap | None:
        checked = self._stored.of(entry)
        for heatmap in checked.scenes if checked.standing is Validity.CURRENT else ():
            info = heatmap.info
            if (info.fingerprint, info.model_key, info.quick) == (section.fingerprint, self._start.key, False):
                return heatmap
        return None

    def _scored(self, section: Section, progress: Progress) -> Heatmap:
        """Keep the heatmap, so that neither a stopped run nor the next training scores the slide again."""
        with open_slide(section.address) as slide:
            info = self.scorer.describe(slide).model_copy(update={"slide": section.id})

            def score(folder: Path) -> None:
                save_heatmap(self.scorer.begin(slide, info).finish(slide, self.scorer, progress), folder / _FILE)

            key = digest(info.scoring_key, info.operating_point and info.operating_point.model_dump())[:32]
            return open_heatmap(_HEATMAPS.folder(key, score) / _FILE)

    def of(self, entry: Entry, section: Section, most_tiles: int, progress: Progress) -> Heatmap:
        """Return a scene's heatmap. Training takes ``most_tiles`` of a scene, and so all of a small one."""
        if stored := self._in_the_study(entry, section):
            return stored
        if self._cached and section.tissue.sum() <= most_tiles:
            return ungated_heatmap(self._cached, section).with_info(operating_point=self._start.spec.operating_point)
        return self._scored(section, progress)
