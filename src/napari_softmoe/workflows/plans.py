"""What ``score`` is about to do: which model, which slides, into which folder, and what to warn of first."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.progress import Listener
from napari_softmoe.interop.features import find_feature_files
from napari_softmoe.models.folder import Model, load_model
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.scoring.batch import Job
from napari_softmoe.slides.files import find_slides
from napari_softmoe.slides.readers.choice import check_reader
from napari_softmoe.slides.slide import check_mpp
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.folder import folder_name
from napari_softmoe.study.locator import fingerprint_of
from napari_softmoe.study.owners import claim_folder
from napari_softmoe.study.study import Study, is_study
from napari_softmoe.study.validity import LEAK_REMEDY, name_slides
from napari_softmoe.workflows.calling import PathLike, current_study, fetch_if_listed


@dataclass(frozen=True)
class Plan:
    """``name`` is what the heatmaps will call their model."""

    model: Model
    name: str
    folder: Path
    jobs: Sequence[Job]
    warnings: Sequence[str] = ()
    study: Study | None = None


@dataclass(frozen=True)
class Request:
    """What the user has said of the slides to score, and of where the results go."""

    model: str
    out: Path | None
    splits: Sequence[str] = ()
    name: str | None = None
    mpp: float | None = None
    reader: str | None = None
    tumour_classes: Sequence[str] = ()

    def name_for(self, model: Model) -> str:
        if self.name is None:
            return model.name
        folder_name(self.name)  # refuses one that is empty or too long
        return self.name.strip()


def _plan_study(study: Study, request: Request, usual_splits: Sequence[str]) -> Plan:
    """Without ``out``, claim a folder in the study."""
    model = study.load_model(request.model, tumour_classes=request.tumour_classes)
    entries = study.entries(*study.chosen_splits(request.splits or usual_splits))
    addresses = [study.address(entry, request.mpp) for entry in entries]
    jobs = [Job(one.path, one.mpp, request.reader, entry.slide) for entry, one in zip(entries, addresses, strict=True)]
    if request.out:
        return Plan(model, request.name_for(model), request.out, jobs, _leaks(study, model.spec, entries), study)
    claim = claim_folder(study, model, request.name)
    warnings = [*claim.remarks, *_leaks(study, study.scored_with(claim.name), entries)]
    if request.mpp and any(entry.mpp != request.mpp for entry in entries):
        warnings.append(
            f"--mpp {request.mpp:g} is not the resolution that the cohort gives, so reports and rounds will leave "
            "these heatmaps out. If the cohort is wrong, correct the mpp column of cohort.csv instead."
        )
    return Plan(model, claim.name, claim.folder, jobs, warnings, study)


def make_plan(
    source: Study | PathLike | Sequence[PathLike], request: Request, usual_splits: Sequence[str], listener: Listener
) -> Plan:
    """Plan to score some splits of a study, or slides and folders that belong to none."""
    check_mpp(request.mpp)
    check_reader(request.reader)
    fetch_if_listed(request.model, listener)
    if isinstance(source, Study):
        source = source.folder
    paths = [Path(source)] if isinstance(source, str | os.PathLike) else list(map(Path, source))
    if len(paths) == 1 and is_study(paths[0]):
        return _plan_study(current_study(paths[0], listener), request, usual_splits)
    if request.out is None or request.splits:
        raise UsageError(paths[0], "is not a study", "To score slides, give --out DIR and no --split.")
    model = load_model(request.model, tumour_classes=request.tumour_classes)
    files = find_feature_files(paths, model.name) if model.spec.features_folder else find_slides(paths)
    return Plan(model, request.name_for(model), request.out, [Job(path, request.mpp, request.reader) for path in files])


def _leaks(study: Study, spec: ModelSpec, entries: Sequence[Entry]) -> list[str]:
    seen = spec.seen
    leaking = [
        entry.slide
        for entry in entries
        if entry.split == "test" and entry.identities(fingerprint_of(study.slide_path(entry)), spec.salt) & seen
    ]
    if not leaking:
        return []
    return [
        f"{name_slides(leaking, len(leaking))}: the model {spec.name} was trained or calibrated on these test "
        f"slides or their patients. That is a leak, so reports and rounds will leave them out. {LEAK_REMEDY}"
    ]
