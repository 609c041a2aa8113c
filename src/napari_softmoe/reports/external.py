"""Other studies as external cohorts: all their slides, under each model's frozen operating point."""

from collections.abc import Sequence
from dataclasses import replace

from napari_softmoe.core.errors import StudyError, UsageError
from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.diagnosis import how_scored, note_left_out, slide_row
from napari_softmoe.reports.results import Results, read_results
from napari_softmoe.reports.statistics.classification import evaluate
from napari_softmoe.study.cohort import SHARES
from napari_softmoe.study.study import Study
from napari_softmoe.study.validity import Validity, run_with_outside_model

OWN_COHORT = "test slides"


def cohort_names(study: Study, external: Sequence[Study]) -> dict[str, Study]:
    """Name each external cohort after its folder, or after the one above if that is not enough."""
    folders = [other.folder for other in external]
    if len({study.folder, *folders}) <= len(folders):
        raise UsageError("--external", "names this study, or one study twice", "Give each other study once.")
    for depth in range(1, max((len(folder.parts) for folder in folders), default=0) + 1):
        names = ["/".join(folder.parts[-depth:]) for folder in folders]
        if len({OWN_COHORT, *names}) > len(names):
            return dict(zip(names, external, strict=True))
    return {}


def _all_as_test(study: Study) -> Study:
    """Treat every benign and malignant slide as a test slide, which also checks each for leaks."""
    cohort = (entry.model_copy(update={"split": "test"}) if entry.split in SHARES else entry for entry in study.cohort)
    return replace(study, cohort=tuple(cohort))


def _score_remedy(own: Results, other: Study) -> str:
    owner = own.heatmaps.owner
    settings = own.settings
    if owner is None or settings is None:
        return f"Import its heatmaps into that study under the name {own.name}."
    study = own.heatmaps.study
    model = study.model_folder(owner.source) if owner.source in study.model_names() else owner.source
    options = ["--quick"] * settings.quick + ["--exclude-flagged"] * settings.exclude_flagged
    return run_with_outside_model(owner.spec, "score", other.folder, "--model", model, "--split", "all", *options)


def _is_the_model(own: Results, other: Study, name: str) -> bool:
    ours = own.heatmaps.owner
    theirs = other.heatmaps(name).owner
    if ours is None or theirs is None:
        return ours is theirs and name == own.name
    return (ours.key, ours.spec.operating_point) == (theirs.key, theirs.spec.operating_point)


def _results_on(own: Results, other: Study) -> Results:
    remedy = _score_remedy(own, other)
    for name in other.scored_models():
        if not _is_the_model(own, other, name):
            continue
        results = read_results(_all_as_test(other), name, "test", point=own.point if own.imported else None)
        if results.settings == own.settings or (own.imported and results.point == own.point) or not results.used:
            slides = [
                slide
                if slide.checked.standing == Validity.LEAKING
                else replace(slide, checked=replace(slide.checked, remedy=remedy))
                for slide in results.slides
            ]
            return replace(results, name=own.name, slides=slides)
    cause = f"has no heatmaps of model {own.name} with the same operating point and options, so it is left out"
    raise StudyError(other.folder, cause, remedy)


def add_external(contents: Contents, models: Sequence[Results], cohorts: dict[str, Study]) -> None:
    """Set each model's figures on the test slides and on every external cohort side by side."""
    for own in models if cohorts else ():
        if own.settings is None:
            continue
        found = {OWN_COHORT: own}
        for name, other in cohorts.items():
            with contents.noting_errors():
                found[name] = _results_on(own, other)
                note_left_out(contents, own.name, found[name].slides, name)
                for slide in found[name].slides:
                    contents.add("external_slides", cohort=name, **slide_row(own, slide))
        for name, results in found.items():
            contents.add("external", model=own.name, cohort=name, **how_scored(results), **evaluate(results.outcomes()))
        curves = {name: results.outcomes() for name, results in found.items()}
        contents.add_figure("roc_by_cohort", figures.roc(curves, f"{own.name}, by cohort"), own.name)
