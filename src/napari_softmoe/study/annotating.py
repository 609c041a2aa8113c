"""A study's drawn regions, and one annotator's way through its slides."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from napari_softmoe.errors import RegionsError, StudyError
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.regions.editing import Drawing, with_status
from napari_softmoe.regions.files import read_regions, write_regions
from napari_softmoe.regions.regions import DrawingStatus, Regions
from napari_softmoe.slides.slide import Slide
from napari_softmoe.storage import locked, now, writing
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.grades import grade_files, read_grades, usual_spelling
from napari_softmoe.study.rounds import open_rounds
from napari_softmoe.study.study import Study, folder_name, names_in

STATUS_WORDS = {None: "not annotated", "draft": "draft", "done": "done", "no_tumor": "no tumour"}


def annotators(study: Study) -> list[str]:
    return names_in(study.folder / "regions", "[!.]*.geojson")


def regions_path(study: Study, rater: str, slide: str) -> Path:
    return study.folder / "regions" / folder_name(rater) / f"{slide}.geojson"


def placed_on(regions: Regions, slide: Slide) -> Regions:
    return regions.on_slide(slide.id, slide.fingerprint, slide.mpp, slide.header.bounds_xy)


def open_drawing(slide: Slide, path: Path) -> Drawing:
    """Continue the drawing in a file, or start one."""
    return Drawing(
        placed_on(read_regions(path) if path.exists() else Regions(), slide), path, (slide.width, slide.height)
    )


def drawn_files(study: Study) -> Iterator[tuple[str, Entry, Path]]:
    """Yield (annotator, slide, file) for all that has been drawn on the slides that take part."""
    for rater in annotators(study):
        for entry in study.entries():
            if (path := regions_path(study, rater, entry.slide)).exists():
                yield rater, entry, path


class Annotating:
    """The queue of one annotator, who is the only writer of their folder until `close`.

    Slides that are in a grading round come first, because grades and overlap can be compared on those.
    """

    def __init__(self, study: Study, rater: str, splits: tuple[str, ...] = ("test",)) -> None:
        self.study, self.rater = study, usual_spelling(rater, annotators(study))
        in_rounds, self._graded = set(), set()
        for round_ in open_rounds(study):
            slides = {case.alias: case.slide for case in round_.plan.cases}
            in_rounds |= set(slides.values())
            for name, path in grade_files(round_.grades_folder).items():
                if name.casefold() == self.rater.casefold():
                    self._graded |= {slides.get(record.case) for record in read_grades(path)}
        self.entries = sorted(study.entries(*splits), key=lambda entry: entry.slide not in in_rounds)
        with ExitStack() as stack:
            stack.enter_context(locked(study.folder / "regions" / folder_name(self.rater)))
            self.statuses = [self._status(entry) for entry in self.entries]
            self.close = stack.pop_all().close
        self.index = self.next_unfinished(-1) or 0

    def _status(self, entry: Entry) -> DrawingStatus | None:
        path = regions_path(self.study, self.rater, entry.slide)
        try:
            return read_regions(path).info.status if path.exists() else None
        except RegionsError:
            return "draft"  # its turn will come, and with it the message

    @property
    def finished(self) -> int:
        return sum(status in ("done", "no_tumor") for status in self.statuses)

    def next_unfinished(self, after: int) -> int | None:
        """Return the next slide that is a draft or not annotated, going round to the start; None if there is none."""
        order = [*range(after + 1, len(self.entries)), *range(after + 1)]
        return next((index for index in order if self.statuses[index] in (None, "draft")), None)

    def load(self, entry: Entry) -> tuple[Slide, Drawing]:
        """Open a slide and its drawing. Whoever has graded a slide has seen its heatmap."""
        slide = self.study.open_slide(entry)
        path = regions_path(self.study, self.rater, entry.slide)
        drawing = open_drawing(slide, path)
        if entry.slide in self._graded:
            drawing.regions = drawing.regions.after_seeing_heatmap()
        return slide, drawing

    def heatmap(self, entry: Entry, slide: Slide) -> Heatmap:
        """Return the slide's heatmap by the first model that has scored it."""
        for model in self.study.scored_models():
            if (path := self.study.heatmap_path(model, entry.slide)).exists():
                heatmap = open_heatmap(path)
                heatmap.check_slide(slide.fingerprint, slide.path)
                return heatmap
        raise StudyError(f"Slide {entry.slide}", "has no heatmap", "Score the study first.")

    def receive(self, entry: Entry, regions: Regions, status: DrawingStatus, *, heatmap_seen: bool) -> Path:
        """Take regions that were drawn elsewhere in place of the slide's own, which are kept under another name."""
        regions.require_mapped()
        slide, drawing = self.load(entry)
        with slide:
            placed = placed_on(replace(regions, regions=tuple(r for r in regions.regions if r.kind != "other")), slide)
        if heatmap_seen or drawing.regions.info.heatmap_seen:
            placed = placed.after_seeing_heatmap()
        placed = with_status(placed, status)
        if drawing.regions.regions:
            with writing(
                earlier := drawing.path.parent / "replaced" / f"{entry.slide} {now().replace(':', '')}.geojson"
            ):
                earlier.write_bytes(drawing.path.read_bytes())
        write_regions(placed, drawing.path)
        return drawing.path
