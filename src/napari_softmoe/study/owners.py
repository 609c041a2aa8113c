"""Which model owns each folder under heatmaps/. A model's key is its identity; the folder's name is only a label."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from napari_softmoe.core.errors import Need, SoftMoEError, StudyError, UsageError
from napari_softmoe.core.storage import Record, locked, now, read_record, write_record, writing
from napari_softmoe.heatmaps.store import SUFFIX
from napari_softmoe.models.folder import SPEC_FILE, STARTER, WEIGHTS_FILE, Model, load_model
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.study.folder import StudyFolder
from napari_softmoe.study.migrate import FIRST_STARTER, key_without_owner

OWNER_FILE = "owner.json"
SHORT_KEY = 6


class OwnerRecord(Record):
    """owner.json. ``source`` is what ``--model`` takes: a name, or a folder outside the study."""

    format_version: int = 1
    key: str
    source: str


@dataclass(frozen=True)
class HeatmapOwner:
    """The model that last scored into a folder of heatmaps, as it was then."""

    key: str
    source: str
    spec: ModelSpec


def read_owner(study: StudyFolder, folder: Path) -> HeatmapOwner | None:
    """Return the owner of a folder of heatmaps; None if no model of ours is known to have made them."""
    path = folder / SPEC_FILE
    if folder.exists() and not path.exists():
        path = study.folder / "models" / folder.name / SPEC_FILE
    if not path.exists():
        return None
    spec = read_record(ModelSpec, path)
    if (folder / OWNER_FILE).exists():
        owner = read_record(OwnerRecord, folder / OWNER_FILE)
        return HeatmapOwner(owner.key, owner.source, spec)
    was_packaged = spec.name == STARTER and STARTER not in study.model_names()
    return HeatmapOwner(key_without_owner(folder, spec), FIRST_STARTER if was_packaged else spec.name, spec)


@lru_cache(maxsize=64)
def _model_at(folder: Path, _stamps: tuple[tuple[int, int], ...]) -> Model:
    """Keep a model, and so the hash of its weights, for as long as its files stay the same."""
    return load_model(folder)


def current_model(study: StudyFolder, name: str, owner: HeatmapOwner) -> Model | None:
    """Return the model that stands today where a folder's model stood, if the folder still goes by its name."""
    folder = Path(owner.source) if Path(owner.source).is_absolute() else study.model_folder(owner.source)
    try:
        files = [(folder / file).stat() for file in (SPEC_FILE, *[WEIGHTS_FILE] * owner.spec.training_is_known)]
        model = _model_at(folder, tuple((file.st_mtime_ns, file.st_size) for file in files))
    except (OSError, SoftMoEError):
        return None  # heatmaps may outlive their model
    return model if name in (model.name, _name_with_key(model.name, owner.key)) else None


def _source(study: StudyFolder, model: Model) -> str:
    return model.name if model.folder.resolve() == study.model_folder(model.name).resolve() else model.source


def _name_with_key(name: str, key: str) -> str:
    return f"{name}-{key[:SHORT_KEY]}"


def _is_free_for(study: StudyFolder, name: str, model: Model) -> bool:
    """Tell whether a model may score under a name: it is unused, or the model's own, or its forerunner's."""
    folder = study.heatmap_folder(name)
    source = _source(study, model)
    owner = read_owner(study, folder)
    if owner and owner.key == model.key:
        return True
    if any(folder.glob(f"[!.]*{SUFFIX}")) or (folder / OWNER_FILE).exists():
        return owner is not None and owner.source == source and name == model.name
    # A name that means another model stays free for that model.
    if name == STARTER or name.casefold() in map(str.casefold, study.model_names()):
        return study.load_model(_spelt_as(name, study.model_names())).key == model.key
    return True


def _spelt_as(name: str, known: list[str]) -> str:
    """Names that differ in letter case alone are one folder on most disks."""
    return next((other for other in known if other.casefold() == name.casefold()), name)


def scoring_name(study: StudyFolder, model: Model, name: str | None = None) -> str:
    """Return the name under which a model's heatmaps go: the one given, its own, or its own with some of its key."""
    scored = study.scored_models()
    if name is not None:
        name = _spelt_as(name.strip(), scored)
        if name == STARTER and STARTER not in study.model_names():
            raise UsageError(f"The name '{name}'", "stands for the packaged model", "Choose another --name.", Need.NAME)
        if not _is_free_for(study, name, model):
            cause = f"already has another model, or its heatmaps, under the name '{name}'"
            raise StudyError(study.folder, cause, "Choose another --name.", Need.NAME)
        return name
    with_key = _spelt_as(_name_with_key(model.name, model.key), scored)
    own = _spelt_as(model.name, scored)
    return own if with_key not in scored and _is_free_for(study, own, model) else with_key


def _with_all_seen(spec: ModelSpec, earlier: ModelSpec) -> ModelSpec:
    """The same weights have seen the same patients, and so has the same operating point, whatever a copy claims."""
    if spec.salt != earlier.salt:
        return spec  # the same training was run twice, and the two lists cannot be joined
    seen = {"trained_on": tuple(sorted({*spec.trained_on, *earlier.trained_on}))}
    if spec.operating_point == earlier.operating_point:
        seen["calibrated_on"] = tuple(sorted({*spec.calibrated_on, *earlier.calibrated_on}))
    return spec.model_copy(update=seen)


@dataclass(frozen=True)
class ClaimedFolder:
    """Where a model is about to score. ``remarks`` say what the user might not expect of that."""

    name: str
    folder: Path
    remarks: tuple[str, ...]


def claim_folder(study: StudyFolder, model: Model, name: str | None = None) -> ClaimedFolder:
    """Make a folder of heatmaps a model's own, and keep its spec there, since heatmaps may outlive their model."""
    remarks = []
    with locked(study.folder / "heatmaps" / OWNER_FILE, wait_s=60):
        chosen = scoring_name(study, model, name)
        folder = study.heatmap_folder(chosen)
        if name is None and chosen == _name_with_key(model.name, model.key):
            remarks.append(
                f"Another model is called '{model.name}' in this study, so this one's heatmaps go under '{chosen}'. "
                "Give --name to choose a name."
            )
        spec = model.spec
        earlier = read_owner(study, folder)
        if earlier and earlier.key == model.key:
            spec = _with_all_seen(spec, earlier.spec)
        elif earlier and any(folder.glob(f"[!.]*{SUFFIX}")):
            aside = folder.parent / ".replaced" / f"{folder.name} {now().replace(':', '')}"
            with writing(aside):
                folder.rename(aside)
            remarks.append(f"The heatmaps of the earlier model '{chosen}' were moved to {aside}.")
        write_record(folder / SPEC_FILE, spec)
        write_record(folder / OWNER_FILE, OwnerRecord(key=model.key, source=_source(study, model)))
    return ClaimedFolder(chosen, folder, tuple(remarks))
