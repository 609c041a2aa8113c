"""The report's first part: the cohort, and each model's verdicts on the test slides."""

from collections import Counter
from itertools import combinations

from napari_softmoe.errors import StudyError
from napari_softmoe.heatmaps.heatmap import Flag, Heatmap, Status
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.gallery import pictures
from napari_softmoe.reports.statistics import Outcome, by_organ, compare, evaluate
from napari_softmoe.study.cohort import SHARES, Entry
from napari_softmoe.study.scores import read_scores
from napari_softmoe.study.study import Study
from napari_softmoe.verdict import OperatingPoint

GALLERY_SLIDES = 12
"""How many false negatives, and how many false positives, of each model get pictures."""


def add_cohort(contents: Contents, study: Study) -> None:
    """Count the slides of each split, and list those that were excluded."""
    boxes = {}
    for split in (*SHARES, "gray_zone"):
        part = study.entries(split)
        counts = {label: sum(entry.label == label for entry in part) for label in ("benign", "borderline", "malignant")}
        patients = len({entry.person for entry in part})
        contents.add("cohort", split=split, slides=len(part), patients=patients, **counts)
        boxes[split] = (
            f"{split.capitalize()}\n{len(part)} slides, {patients} patients\n"
            f"{counts['malignant']} malignant, {counts['benign']} benign"
        )
    excluded = [entry for entry in study.cohort if entry.excluded]
    for entry in excluded:
        contents.add("excluded", slide=entry.slide, reason=entry.excluded)
    reasons = Counter(entry.excluded.partition(":")[0][:24] for entry in excluded).most_common(3)
    aside = [f"{len(excluded)} excluded", *(f"({count} {reason})" for reason, count in reasons)]
    contents.figures["flow"] = figures.flow_chart(
        f"{len(study.cohort)} slides in the table",
        "\n".join([*aside, f"{len(study.entries('gray_zone'))} borderline, kept apart"]),
        [boxes[split] for split in SHARES],
        f"{len(study.entries(*SHARES))} slides, split by patient",
    )


def checked_heatmap(study: Study, model: str, entry: Entry) -> Heatmap | None:
    """Return a slide's heatmap, if it has one, unless the model has seen the slide or its patient."""
    if not (path := study.heatmap_path(model, entry.slide)).exists():
        return None
    heatmap, spec = open_heatmap(path), study.scored_with(model)
    if entry.split == "test" and entry.identities(heatmap.info.fingerprint) & spec.seen:
        raise StudyError(
            path.parent,
            f"model {model} was trained or calibrated on test slide {entry.slide} or its patient, so it is left out",
            "Test it on other patients. If another lab's patient merely has the same id, give your ids a prefix.",
        )
    return heatmap


def _outcome(entry: Entry, heatmap: Heatmap | None) -> Outcome:
    score = called = probability = None
    if heatmap:
        verdict, point = heatmap.verdict, heatmap.info.operating_point
        # The score of part of a slide would rank it too low.
        whole = not heatmap.count(Status.PENDING) and not heatmap.count(Status.UNREADABLE)
        score, called = verdict.score if whole else None, {"benign": False, "malignant": True}.get(verdict.label)
        probability = point.probability(score).item() if point and score is not None and called is not None else None
    return Outcome(entry.slide, entry.malignant, score, called, probability, entry.patient, entry.organ)


def _read_model(study: Study, model: str) -> tuple[dict[Entry, Outcome], dict[Entry, str], OperatingPoint | None]:
    """Return the outcome on each test and gray-zone slide, the reasons for no verdict, and the operating point."""
    outcomes, reasons, kinds = {}, {}, set()
    rows = read_scores(study.heatmap_folder(model))
    for entry in study.entries("test", "gray_zone"):
        # A slide that failed in the last run may still have a heatmap of what it was before.
        failed = (row := rows.get(entry.slide.casefold())) and row["error"] and not row["instances"]
        heatmap = None if failed else checked_heatmap(study, model, entry)
        outcomes[entry] = _outcome(entry, heatmap)
        reasons[entry] = heatmap.verdict.reason if heatmap else "could not be scored." if failed else "not scored."
        if heatmap:
            kinds.add((heatmap.info.model_key, heatmap.info.operating_point, heatmap.info.exclude_flagged))
    if len(kinds) > 1:
        cause = "mixes heatmaps of different weights, operating points or quality options, so it is left out"
        raise StudyError(study.heatmap_folder(model), cause, "Score the study again with one model.")
    return outcomes, reasons, kinds.pop()[1] if kinds else None


def _add_errors(contents: Contents, study: Study, model: str, outcomes: dict[Entry, Outcome]) -> None:
    for kind, malignant in (("false negative", True), ("false positive", False)):
        wrong = [
            e
            for e, o in outcomes.items()
            if e.split == "test" and o.malignant == malignant and o.called_malignant == (not malignant)
        ]
        wrong.sort(key=lambda entry: outcomes[entry].score or 0, reverse=not malignant)
        for place, entry in enumerate(wrong):
            heatmap = open_heatmap(study.heatmap_path(model, entry.slide))
            flags = ", ".join(
                f"{Flag.words(flag)} {n}" for flag in Flag if (n := int((heatmap.quality & flag > 0).sum()))
            )
            row = {"model": model, "error": kind, "slide": entry.slide, "organ": entry.organ}
            contents.add("errors", **row, score=outcomes[entry].score, flagged_cells=flags)
            if place < GALLERY_SLIDES:
                with contents.going_on(), study.open_slide(entry) as slide:
                    contents.gallery.append(contents.tables["errors"][-1] | pictures(slide, heatmap))


def _add_model(contents: Contents, study: Study, model: str, number: int) -> list[Outcome]:
    outcomes, reasons, point = _read_model(study, model)
    test = [outcome for entry, outcome in outcomes.items() if entry.split == "test"]
    settings = point.model_dump(include={"rule", "cutoff", "threshold"}) if point else {}
    contents.add("models", model=model, **settings, **evaluate(test))
    for organ, part in (organs := by_organ(test)).items():
        contents.add("organs", model=model, organ=organ, **evaluate(part))
    if organs:
        contents.figures[f"roc_by_organ_{number}"] = figures.roc(organs, model)
    scores: dict[str, list[float]] = {"benign": [], "borderline": [], "malignant": []}
    for entry, outcome in outcomes.items():
        verdict = {None: "none", True: "malignant", False: "benign"}[outcome.called_malignant]
        about = entry.model_dump(include={"slide", "organ", "label", "split"})
        row = {"model": model, **about, "score": outcome.score, "probability": outcome.probability, "verdict": verdict}
        contents.add("slides", **row, reason=reasons[entry])
        scores[str(entry.label)] += [] if outcome.score is None else [outcome.score]
    contents.figures[f"scores_{number}"] = figures.strips(
        scores, model, "Slide score", point.threshold if point else None
    )
    _add_errors(contents, study, model, outcomes)
    return test


def add_models(contents: Contents, study: Study) -> list[str]:
    """Evaluate each model that has scored the study, and compare them. Return those that could be evaluated."""
    tests: dict[str, list[Outcome]] = {}
    for number, model in enumerate(study.scored_models(), 1):
        with contents.going_on():
            tests[model] = _add_model(contents, study, model, number)
    for first, second in combinations(tests, 2):
        contents.add("comparisons", first=first, second=second, **compare(tests[first], tests[second]))
    if tests:
        contents.figures["roc"] = figures.roc(tests, "ROC")
        contents.figures["precision_recall"] = figures.precision_recall(tests)
        contents.figures["calibration"] = figures.calibration(tests)
    return list(tests)
