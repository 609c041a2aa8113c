"""A whole study's heatmaps for QuPath, with their grades."""

from collections.abc import Iterator
from pathlib import Path

from napari_softmoe.errors import StudyError
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.progress import Progress, silent
from napari_softmoe.qupath.objects import export_heatmap
from napari_softmoe.study.grading import standing_grades
from napari_softmoe.study.rounds import open_round, open_rounds
from napari_softmoe.study.study import Study


def grades_by_heatmap(study: Study) -> dict[str, dict[str, str]]:
    """Return the grades of each heatmap, by its hash, as flat text: QuPath's measurements take only numbers."""
    grades: dict[str, dict[str, str]] = {}
    for round_ in open_rounds(study):
        for case, record in standing_grades(round_):
            if record.grade and not case.repeat_of:
                grades.setdefault(case.heatmap_hash, {})[f"grade ({round_.plan.name}, {record.rater})"] = record.grade
    return grades


def _heatmaps(study: Study, model: str | None, round_name: str | None) -> Iterator[tuple[str, Heatmap]]:
    round_ = open_round(study, round_name) if round_name else None
    models = sorted({case.model for case in round_.plan.cases}) if round_ else study.scored_models()
    if (chosen := model or (models[0] if len(models) == 1 else None)) not in models:
        remedy = f"Choose --model from {', '.join(models)}." if models else "Score the study first."
        raise StudyError(study.folder, f"has heatmaps of {len(models)} models" + (f", not '{model}'" if model else ""), remedy)
    if round_:
        yield from ((c.slide, round_.heatmap(c)) for c in round_.plan.cases if c.model == chosen and not c.repeat_of)
    else:
        paths = {entry.slide: study.heatmap_path(str(chosen), entry.slide) for entry in study.entries()}
        yield from ((slide, open_heatmap(path)) for slide, path in paths.items() if path.exists())


def export_study(study: Study, folder: Path, model: str | None, round_name: str | None, progress: Progress = silent) -> int:
    """Write ``<slide id>.geojson`` for a model's heatmaps, or for those that a round froze. Return how many."""
    grades, count = grades_by_heatmap(study), 0
    for count, (slide, heatmap) in enumerate(_heatmaps(study, model, round_name), 1):
        export_heatmap(heatmap, folder / f"{slide}.geojson", grades.get(heatmap.content_hash))
        progress("Exporting", count, len(study.entries()))
    return count
