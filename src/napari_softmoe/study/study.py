"""A study, and the one way to its heatmaps."""

import os
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.core.errors import Need, StudyError
from napari_softmoe.core.storage import file_name, read_record
from napari_softmoe.models.folder import STARTER
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.study.cohort import Entry, read_cohort, read_intake_record
from napari_softmoe.study.folder import COHORT_FILE, INTAKE_FILE, SETTINGS_FILE, StudyFolder, StudySettings
from napari_softmoe.study.owners import read_owner, scoring_name
from napari_softmoe.study.splits import check_split
from napari_softmoe.study.validity import HeatmapCheck, ModelHeatmaps


@dataclass(frozen=True)
class Study(StudyFolder):
    """A study folder.

    Attributes
    ----------
    folder
        Where it is.
    cohort
        One entry per slide, with ``slide``, ``file``, ``patient``, ``organ``, ``label``, ``split``, ``mpp``,
        ``excluded``, and in ``other`` any further columns.
    """

    def scored_name(self, model: str | os.PathLike[str]) -> str:
        """Return the name in `scored_models` that a user means by a name, an alias or a model's folder."""
        if isinstance(model, str) and model != STARTER and (self.folder / "heatmaps" / file_name(model)).is_dir():
            return model
        if model == STARTER and STARTER in self.scored_models():
            return STARTER
        # A published model need not be here, nor its tumour classes be said again.
        sources = os.fspath(model), os.fspath(Path(model).resolve())
        for name in self.scored_models():
            owner = read_owner(self, self.heatmap_folder(name))
            if owner and owner.source in sources and not owner.spec.training_is_known:
                return name
        return scoring_name(self, self.load_model(model))

    def is_import(self, name: object) -> bool:
        """Tell a name that stands for another tool's heatmaps, and for no model."""
        return name in self.scored_models() and self.heatmaps(str(name)).owner is None

    def scored_with(self, model: str) -> ModelSpec:
        """Return the spec of the model that made a folder of heatmaps."""
        owner = read_owner(self, self.heatmap_folder(model))
        return owner.spec if owner else self.load_model(model).spec

    def heatmaps(self, model: str) -> ModelHeatmaps:
        """Open the heatmaps under one of `scored_models`, to ask for many slides."""
        return ModelHeatmaps(self, model)

    def heatmap(self, model: str, entry: Entry) -> HeatmapCheck:
        """Return a slide's heatmap together with its standing: whether it still belongs to slide and model."""
        return self.heatmaps(model).of(entry)


def is_study(path: Path) -> bool:
    return (path / SETTINGS_FILE).is_file()


def read_study(folder: Path) -> Study:
    """Read a study as it is, even if its cohort cannot be used."""
    settings = read_record(StudySettings, folder / SETTINGS_FILE)
    slide_records = read_intake_record(folder / INTAKE_FILE)
    return Study(folder, settings, tuple(read_cohort(folder / COHORT_FILE, slide_records)), slide_records)


def open_study(folder: str | os.PathLike[str]) -> Study:
    """Open a folder that ``init`` wrote.

    Raises
    ------
    SoftMoEError
        If it is no study, or its cohort has been edited so that a patient is in two splits.
    """
    folder = Path(folder).resolve()
    if not is_study(folder):
        raise StudyError(
            folder, f"is not a study: it has no {SETTINGS_FILE}", "Create one with 'napari-softmoe init'.", Need.STUDY
        )
    study = read_study(folder)
    check_split(study.cohort, folder / COHORT_FILE)
    return study
