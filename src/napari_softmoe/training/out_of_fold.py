"""What folds said of the slides that each had left out: an operating point, and the rows of folds.csv."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from napari_softmoe.heatmaps.operating_point import Aim, fit_threshold
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.study.folds import FoldRow
from napari_softmoe.training.calibration import Calibration, ValidationSlide, fit_points


@dataclass(frozen=True)
class Fold:
    """One fold under one seed, with the slides that its weights never saw."""

    seed: int
    number: int
    slides: list[ValidationSlide]


def fit_out_of_fold(spec: ModelSpec, folds: Sequence[Fold], aim: Aim) -> Calibration:
    """Fit on the slides of all folds together."""
    fitted = fit_points(spec, [slide for fold in folds for slide in fold.slides], aim)
    several = len({fold.number for fold in folds}) > 1
    points = {field: point.model_copy(update={"out_of_fold": several}) for field, point in fitted.points.items()}
    return replace(fitted, points=points)


def fold_rows(name: str, folds: Sequence[Fold], fitted: Calibration, aim: Aim) -> list[FoldRow]:
    """Judge each fold at a threshold that was fitted on all the other folds, and so on none of its own labels."""
    places = {id(slide): place for place, slide in enumerate(fitted.slides)}
    measured = fitted.measured["operating_point"]
    quick = fitted.measured.get("quick_point")
    rows = []
    for fold in folds:
        own = {slide.entry.slide for slide in fold.slides}
        others = [one for one in measured if one.slide not in own]
        point = fitted.points["operating_point"]
        if not point.uncalibrated and len({one.patient.malignant for one in others}) == 2:
            point = fit_threshold(point, others, aim)
        else:
            point = point.model_copy(update={"uncalibrated": True})
        for slide in fold.slides:
            entry = slide.entry
            row = FoldRow(str(fold.seed), str(fold.number), entry.slide, entry.patient, str(entry.label), model=name)
            place = places.get(id(slide))
            if place is not None and slide.is_h_and_e:
                verdict = point.verdict_at(measured[place].value)
                row = replace(
                    row,
                    verdict=verdict.label,
                    score=verdict.score,
                    threshold=verdict.threshold,
                    probability=None if point.no_verdict else float(point.probability(measured[place].value)),
                    score_logit=verdict.logit,
                    quick_measure=quick[place].value if quick else None,
                )
            rows.append(row)
    return rows
