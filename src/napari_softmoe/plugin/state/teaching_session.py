"""What the Teach panel does, without the panel: one slide, its strokes, and the heatmap before and after them."""

from contextlib import closing
from pathlib import Path

import shapely

from napari_softmoe.annotation.drawings import Scene, user_regions_path
from napari_softmoe.annotation.editing import Drawing
from napari_softmoe.annotation.session import AnnotationSession
from napari_softmoe.core.errors import HeatmapError, RegionsError, SoftMoEError
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.models.folder import Model, load_model
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.plugin.state.recent_models import recent_models
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.files import is_heatmap
from napari_softmoe.slides.slide import Slide
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.study import Study
from napari_softmoe.teaching.corrector import HeatmapCorrector
from napari_softmoe.teaching.files import untaught_path
from napari_softmoe.teaching.patches import check_teachable, gather_patches
from napari_softmoe.teaching.strokes import Strokes

_EDITABLE_TOLERANCE = 0.25
"""In pixels of the fine map: how far an outline may move to lose the corners that nobody would edit."""


def untaught_of(shown: Heatmap, earlier: Heatmap | None, source: Path | None) -> Heatmap:
    """Return the model's own heatmap behind one on screen, or say why that one cannot be taught.

    ``earlier`` is what its layer showed before, and ``source`` the file that the layer came from.
    """
    untaught = shown
    if shown.info.origin == "taught":
        if earlier is None and source and is_heatmap(untaught_path(source)):
            earlier = open_heatmap(untaught_path(source))
        if earlier and earlier.info.scoring_key == shown.info.scoring_key:
            untaught = earlier
    check_teachable(untaught)
    if not untaught.finished:
        remedy = "Let the Score widget finish; with 'Quick' ticked, that is four times sooner."
        raise HeatmapError(f"The heatmap of {shown.info.slide}", "is not finished", remedy)
    return untaught


def model_of(heatmap: Heatmap, study: Study | None = None) -> Model | None:
    """Find the model that made a heatmap, among those that were used lately and those of a study."""
    models = recent_models()
    if study:
        models += [study.load_model(name) for name in study.model_names()]
    named_first = sorted(models, key=lambda model: model.name != heatmap.info.model)
    return next((model for model in named_first if model.key == heatmap.info.model_key), None)


def entry_of(study: Study | None, slide: Slide) -> Entry | None:
    """Return a study's entry for a slide, if it is the same slide and not only one of the same name."""
    if study is None:
        return None
    try:
        entry = study.entry_of_file(slide.path)
        return entry if study.address(entry, scene=slide.scene).fingerprint() == slide.fingerprint else None
    except SoftMoEError:
        return None


class TeachingSession:
    """Making one gathers the embeddings, so do that away from the window's thread, like each correction."""

    def __init__(
        self, slide: Slide, untaught: Heatmap, study: Study | None = None, progress: Progress = silent
    ) -> None:
        self.slide = slide
        self.untaught = untaught
        self.strokes = Strokes(slide, study if entry_of(study, slide) else None)
        # The model is needed only for embeddings that have left the cache. If it is another, that is said then.
        model = model_of(untaught, study) or load_model()
        patches = gather_patches(untaught, slide, Scorer(open_predictor(model)), progress)
        self.corrector = HeatmapCorrector(untaught, patches)

    def _outline(self, shown: Heatmap) -> Regions:
        simpler = shapely.simplify(shown.outline, _EDITABLE_TOLERANCE * shown.finest_px)
        regions = tuple(Region(areas_of(part)) for part in shapely.get_parts(simpler))
        if not regions:
            raise RegionsError("This heatmap", "outlines nothing", "Dab some tumour first.")
        return Regions(regions).after_model_assistance()

    def outline_to_drawing(self, shown: Heatmap) -> None:
        """Start the slide's own drawing, which the Annotate widget edits, from a heatmap's outline."""
        drawing = Drawing(self.slide, user_regions_path(self.slide))
        _refuse_to_mix(drawing.regions)
        drawing.add(self._outline(shown))

    def outline_to_study(self, shown: Heatmap, study: Study, entry: Entry, annotator: str) -> None:
        """Start an annotator's drawing in a study from a heatmap's outline, as a draft."""
        outline = self._outline(shown)
        with closing(AnnotationSession(study, annotator, ())) as session:
            _, drawing = session.load(Scene(entry, self.slide.scene))
            _refuse_to_mix(drawing.regions)
            drawing.add(outline)


def _refuse_to_mix(drawn: Regions) -> None:
    """The mark of a model's help cannot be taken off, so it must not fall on work that was done without."""
    if drawn.regions or drawn.info.status != "draft":
        raise RegionsError("This slide", "has a drawing already", "Edit that one, or delete its regions first.")
