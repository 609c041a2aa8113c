"""Who has been seen by a model, and so may neither set its threshold nor test it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from napari_softmoe.core.errors import StorageError, StudyError
from napari_softmoe.interop.feature_files import FeatureHeader, features_digest
from napari_softmoe.interop.features import FeatureScene
from napari_softmoe.models.folder import PACKAGED, seen_by_features
from napari_softmoe.models.seen import SeenPatients, new_salt
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.study.cohort import SHARES, Entry
from napari_softmoe.study.study import Study
from napari_softmoe.study.validity import name_slides


class Identified(Protocol):
    @property
    def entry(self) -> Entry: ...

    @property
    def fingerprint(self) -> str: ...


def identities(slides: Iterable[Identified], salt: str, known: Iterable[str] = ()) -> tuple[str, ...]:
    """Return the hashes by which a model with that salt recognises these slides and their patients, and ``known``."""
    found = {hashed for slide in slides for hashed in slide.entry.identities(slide.fingerprint, salt)}
    return tuple(sorted(found.union(known)))


def was_trained_on(spec: ModelSpec, slide: Identified) -> bool:
    return slide.entry.was_trained_on(slide.fingerprint, spec)


def refuse_training_patients(study: Study, spec: ModelSpec, whose: str, slides: Sequence[Identified]) -> None:
    """Refuse to fit or measure on slides that shaped the weights."""
    leaking = [slide.entry.slide for slide in slides if was_trained_on(spec, slide)]
    if leaking:
        cause = f"s{name_slides(leaking)[1:]}, or the patient, was used to train {whose}"
        raise StudyError(study.folder, cause, "Exclude those slides, or use a model that has not seen them.")


def refuse_duplicates(study: Study, splits: Sequence[str], features: Path | None) -> None:
    """Refuse one slide under two ids in different splits. Two feature files may differ only in the names inside."""
    entries = study.entries(*splits)
    if features:
        files = ((entry, features / f"{entry.slide}.h5") for entry in study.entries(*SHARES))
        study.refuse_duplicates((entry, features_digest(path)) for entry, path in files if path.is_file())
        entries = [entry for entry in entries if study.slide_path(entry).exists()]
    study.refuse_duplicates((entry, study.address(entry).fingerprint()) for entry in entries)


def _seen_by_encoder(study: Study, header: FeatureHeader) -> SeenPatients:
    """Return whom the model that made a file had seen. Of another program's encoder, nothing is known."""
    if header.seen or header.info is None:
        return header.seen or SeenPatients()
    for name in (*study.model_names(), *PACKAGED):
        model = study.load_model(name)
        if model.key == header.info.model_key:
            return seen_by_features(model)
    cause = f"does not say which patients its model, {header.info.model}, was trained on, so leaks could not be found"
    raise StorageError(header.path, cause, "Run 'napari-softmoe features' again.")


def seen_through_features(study: Study, scenes: Sequence[FeatureScene]) -> SeenPatients:
    """A model that learns from another's features has seen whomever that one has, and must share its salt."""
    each = [_seen_by_encoder(study, header) for header in {one.header.seen: one.header for one in scenes}.values()]
    trained_on = tuple(sorted({hashed for one in each for hashed in one.trained_on}))
    calibrated_on = tuple(sorted({hashed for one in each for hashed in one.calibrated_on}))
    salt = max(one.salt for one in each) if trained_on or calibrated_on else new_salt()
    return SeenPatients(salt=salt, trained_on=trained_on, calibrated_on=calibrated_on)
