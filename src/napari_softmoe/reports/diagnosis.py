"""The report's first part: each model's verdicts on the test slides."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from napari_softmoe.core.words import counted
from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.gallery import add_errors
from napari_softmoe.reports.results import NO_VERDICT, Results, SlideResult, read_results
from napari_softmoe.reports.statistics.classification import Row, by_organ, compare, evaluate, grouped, per_patient
from napari_softmoe.study.study import Study
from napari_softmoe.study.validity import Validity, left_out

Columns = Mapping[str, Mapping[str, str]]
"""What to group by: the text of each slide, by column."""


def note_left_out(contents: Contents, model: str, slides: Sequence[SlideResult], cohort: str = "") -> None:
    """Name the slides whose heatmaps count in no figure, with what to run."""
    unused = [slide.checked for slide in slides if not slide.checked.usable]
    contents.remarks += left_out([one for one in unused if one.standing == Validity.MISSING])
    contents.problems += left_out([one for one in unused if one.standing != Validity.MISSING])
    for one in unused:
        contents.add("left_out", model=model, cohort=cohort, slide=one.entry.slide, standing=str(one.standing))


def how_scored(results: Results) -> Row:
    """Return the operating point, and every option that changed the heatmaps."""
    point = results.point
    settings = results.settings
    blank = point.verdict_at(None) if point else NO_VERDICT
    resolutions = [slide.info.mpp for slide in results.slides if slide.info]
    return {
        "rule": point.rule if point else None,
        "cutoff": point.cutoff if point else None,
        "threshold": blank.threshold,
        "threshold_logit": blank.threshold_logit,
        "gives_verdicts": bool(point and not point.no_verdict),
        "quick": bool(settings and settings.quick),
        "exclude_flagged": bool(settings and settings.exclude_flagged),
        "mpp_lowest": min(resolutions, default=None),
        "mpp_highest": max(resolutions, default=None),
        "mpp_given": sum(not slide.mpp_is_the_files for slide in results.used),
        "checked_for_leaks": not results.imported,
    }


def _doubts(results: Results, row: Row) -> list[str]:
    doubts = []
    if results.imported:
        why = (
            "its training data is unknown, so it is"
            if results.heatmaps.owner
            else "its heatmaps were imported, and are"
        )
        doubts.append(f"{why} not checked for leaks.")
    if row["no_verdict"] and row["gives_verdicts"]:
        doubts.append(f"{row['no_verdict']} of {row['slides']} test slides have no verdict.")
    if row["quick"]:
        doubts.append("it took only the wide look (--quick), which has an operating point of its own.")
    if row["exclude_flagged"]:
        doubts.append("tiles with a quality flag were left out of its verdicts (--exclude-flagged).")
    if row["mpp_given"]:
        given = counted(row["mpp_given"], "slide")
        doubts.append(f"for {given} the µm per pixel was typed in, and did not come from the file.")
    unseen = sum(not slide.checked.slide_seen for slide in results.used)
    if unseen:
        doubts.append(f"{counted(unseen, 'slide')} could not be checked against the heatmaps, being out of reach.")
    if row["scored"] and row["interval_note"]:
        doubts.append(row["interval_note"][0].lower() + row["interval_note"][1:])
    return [f"Model {results.name}: {doubt}" for doubt in doubts]


def slide_row(results: Results, slide: SlideResult) -> Row:
    """Describe one slide, with all that ``evaluate`` needs to give the report's figures again."""
    outcome = slide.outcome
    return {
        "model": results.name,
        **slide.entry.model_dump(include={"slide", "organ", "label", "split"}),
        "score": slide.verdict.score,
        "probability": outcome.probability,
        "verdict": {None: "none", True: "malignant", False: "benign"}[outcome.called_malignant],
        "reason": slide.reason,
        "patient": outcome.patient,
        "mpp": slide.info.mpp if slide.info else None,
        "score_logit": slide.verdict.logit,
    }


def _add_slides(contents: Contents, results: Results, columns: Columns) -> None:
    scores: dict[str, list[float]] = {"benign": [], "borderline": [], "malignant": []}
    for slide in results.slides:
        row = slide_row(results, slide)
        further = {header: texts.get(slide.entry.slide, "") for header, texts in columns.items()}
        contents.add("slides", **row, **{header: text for header, text in further.items() if header not in row})
        if slide.outcome.score is not None:
            scores[str(slide.entry.label)].append(slide.outcome.score)
    point = results.point
    threshold = point.level if point and not point.no_verdict else None
    axis = "Slide score, in mm²" if point and point.rule == "area" else "Slide score, in logits"
    contents.add_figure("scores", figures.strips(scores, results.name, axis, threshold), results.name)


def _add_groups(contents: Contents, results: Results, columns: Columns) -> None:
    model = results.name
    test = results.outcomes()
    organs = by_organ(test)
    for organ, part in organs.items():
        contents.add("organs", model=model, organ=organ, **evaluate(part))
    if organs:
        contents.add_figure("roc_by_organ", figures.roc(organs, f"{model}, by organ"), model)
    for header, texts in columns.items():
        groups = grouped(test, {outcome.slide: texts[outcome.slide] for outcome in test})
        for group, part in groups.items():
            contents.add("groups", model=model, by=header, group=group, **evaluate(part))
        contents.add_figure("roc_by", figures.roc(groups, f"{model}, by {header}"), header, model)
    patients = per_patient(test)
    if len(patients) < len(test):
        contents.add("patients", model=model, **evaluate(patients))


def _add_model(contents: Contents, study: Study, model: str, columns: Columns) -> Results:
    results = read_results(study, model, "test", "gray_zone")
    note_left_out(contents, model, results.slides)
    row = {"model": model, **how_scored(results), **evaluate(results.outcomes())}
    contents.add("models", **row)
    contents.warnings += _doubts(results, row)
    _add_groups(contents, results, columns)
    _add_slides(contents, results, columns)
    add_errors(contents, study, results)
    return results


def add_models(contents: Contents, study: Study, columns: Columns) -> list[Results]:
    """Evaluate each model that has scored the study, and compare them. Return those that could be evaluated."""
    models = []
    for name in study.scored_models():
        with contents.noting_errors():
            models.append(_add_model(contents, study, name, columns))
    tests = {results.name: results.outcomes() for results in models}
    for first, second in combinations(tests, 2):
        contents.add("comparisons", first=first, second=second, **compare(tests[first], tests[second]))
    if tests:
        contents.add_figure("roc", figures.roc(tests, "ROC"))
        contents.add_figure("precision_recall", figures.precision_recall(tests))
        contents.add_figure("calibration", figures.calibration(tests))
    return models
