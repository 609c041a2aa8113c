"""Carrying out a plan of ``score`` with a model that reads feature files."""

from collections.abc import Iterator
from pathlib import Path

from napari_softmoe.features.scoring import FeatureBatch, FeatureScorer
from napari_softmoe.scoring.plans import Plan
from napari_softmoe.study.scores import Row


def score_features(
    plan: Plan, features: Path | None, mpp: float | None = None, *, overwrite: bool = False
) -> Iterator[Row]:
    """Yield each slide's row. A study's files are in ``features``, or else where the model was trained from."""
    batch = FeatureBatch(FeatureScorer(plan.model), plan.folder, plan.name, overwrite)
    if plan.study is None:
        return batch.score_files([job.path for job in plan.jobs], mpp)
    entries = [plan.study.entry(job.slide) for job in plan.jobs]
    return batch.score_study(plan.study, entries, features or plan.study.folder / plan.model.spec.features_folder)
