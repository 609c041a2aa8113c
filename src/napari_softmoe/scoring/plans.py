"""What ``score`` is about to do: which model, which slides, into which folder, and what to warn of first."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.model_spec import ModelSpec
from napari_softmoe.models.folder import Model, load_model
from napari_softmoe.scoring.batch import Job
from napari_softmoe.slides.files import find_slides
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.places import fingerprint_of
from napari_softmoe.study.scorings import claim_folder
from napari_softmoe.study.standing import LEAK_REMEDY, name_slides
from napari_softmoe.study.study import Study, folder_name

_USUAL_SPLITS = ("test", "gray_zone")


@dataclass(frozen=True)
class Plan:
    """``name`` is what the heatmaps will call their model."""

    model: Model
    name: str
    folder: Path
    jobs: Sequence[Job]
    warnings: Sequence[str] = ()
    study: Study | None = None


def _name_for(model: Model, name: str | None) -> str:
    if name is None:
        return model.name
    folder_name(name)  # refuses one that is empty or too long
    return name.strip()


def plan_slides(
    paths: Sequence[Path],
    model: str,
    out: Path,
    *,
    name: str | None = None,
    mpp: float | None = None,
    reader: str | None = None,
) -> Plan:
    """Plan to score slides and folders that belong to no study."""
    chosen = load_model(model)
    files = paths if chosen.spec.reads_features else find_slides(paths)
    return Plan(chosen, _name_for(chosen, name), out, [Job(path, mpp, reader) for path in files])


def plan_study(
    study: Study,
    model: str,
    splits: Sequence[str] = (),
    *,
    name: str | None = None,
    out: Path | None = None,
    mpp: float | None = None,
    reader: str | None = None,
) -> Plan:
    """Plan to score a study's test slides and gray zone, or other splits. Without ``out``, claim a folder in it."""
    chosen = study.load_model(model)
    entries = study.entries(*study.chosen_splits(splits or _USUAL_SPLITS))
    addresses = [study.address(entry, mpp) for entry in entries]
    jobs = [Job(one.path, one.mpp, reader, entry.slide) for entry, one in zip(entries, addresses, strict=True)]
    if out is not None:
        return Plan(chosen, _name_for(chosen, name), out, jobs, _leaks(study, chosen.spec, entries), study)
    claim = claim_folder(study, chosen, name)
    warnings = [*claim.remarks, *_leaks(study, study.scored_with(claim.name), entries)]
    if mpp and any(entry.mpp != mpp for entry in entries):
        warnings.append(
            f"--mpp {mpp:g} is not the resolution that the cohort gives, so reports and rounds will leave these "
            "heatmaps out. If the cohort is wrong, correct the mpp column of cohort.csv instead."
        )
    return Plan(chosen, claim.name, claim.folder, jobs, warnings, study)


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
