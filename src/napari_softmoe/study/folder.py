"""A study folder, and where things are in it."""

import filecmp
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import get_args
from urllib.parse import unquote

from pydantic import Field, PositiveFloat

from napari_softmoe.core.errors import ModelError, Need, SlideError, SoftMoEError, StudyError, UsageError
from napari_softmoe.core.storage import Record, file_name
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.scores import SCORES_FILE
from napari_softmoe.heatmaps.store import SUFFIX, read_info
from napari_softmoe.models.folder import SPEC_FILE, STARTER, Model, load_model
from napari_softmoe.models.published.catalogue import PREFIX
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.slides.address import SlideAddress, hash_aliases, list_scenes
from napari_softmoe.slides.files import slide_id
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.study.cohort import Entry, SlideRecord, Split, by_id
from napari_softmoe.study.locator import SlideLocator
from napari_softmoe.study.migrate import FIRST_STARTER, first_starter_folder
from napari_softmoe.study.names import original_of

SETTINGS_FILE = "study.toml"
COHORT_FILE = "cohort.csv"
INTAKE_FILE = "intake.json"
MAX_NAME_BYTES = 100


class StudySettings(Record):
    """study.toml."""

    format_version: int = 2
    seed: int = 0
    shares: tuple[PositiveFloat, ...] = Field(default=(), max_length=3)
    """Of train, validation and test, if the user chose them."""
    patients_from: str = ""
    """What the user said of a table without patients: ``folders``, ``unrelated``, or ``names`` with how many parts."""
    origin: str = ""
    """Where the study was when its paths were written. It finds the slides if the study has moved without them."""
    synthetic: bool = False


def folder_name(name: str) -> str:
    """Return the file name for a model, a round or a rater."""
    if not name.strip() or len(file_name(name).encode()) > MAX_NAME_BYTES:
        raise UsageError(f"The name '{name[:40]}'", f"is empty or over {MAX_NAME_BYTES} bytes long", "Choose another.")
    return file_name(name.strip())


def names_in(folder: Path, pattern: str) -> list[str]:
    """List the names of the subfolders that hold a file like ``pattern``."""
    return sorted({unquote(path.relative_to(folder).parts[0]) for path in folder.glob(f"[!.]*/{pattern}")})


@dataclass(frozen=True)
class StudyFolder:
    """All of a `Study` but the validity of its heatmaps, which builds on this."""

    folder: Path
    settings: StudySettings
    cohort: tuple[Entry, ...]
    slide_records: Mapping[str, SlideRecord] = field(default_factory=dict, compare=False, repr=False)

    def entries(self, *splits: str) -> list[Entry]:
        """Return the slides that take part: those of the given splits, or all."""
        for split in splits:
            if split not in get_args(Split):
                raise UsageError(f"The split '{split}'", "is not known", f"Use {', '.join(get_args(Split))}.")
        return [entry for entry in self.cohort if not entry.excluded and (not splits or entry.split in splits)]

    def chosen_splits(self, names: Sequence[str]) -> tuple[str, ...]:
        """Check the names that a user gave, among which may be ``all``."""
        known = get_args(Split)
        unknown = set(names) - {*known, "all"}
        if unknown:
            raise UsageError(f"--split {unknown.pop()}", "is not a split", f"Use {', '.join(known)} or all.")
        splits = known if "all" in names else tuple(names)
        if not self.entries(*splits):
            raise StudyError(self.folder, f"has no slides in {' or '.join(names)}", "Choose another --split.")
        return splits

    @cached_property
    def _by_id(self) -> dict[str, Entry]:
        return by_id(self.cohort)

    def entry(self, slide: str) -> Entry:
        """Return the entry of a slide id."""
        if slide.casefold() not in self._by_id:
            raise StudyError(
                self.folder, f"has no slide '{slide}'", "Add it with 'napari-softmoe init'.", Need.STUDY_SLIDE
            )
        return self._by_id[slide.casefold()]

    @cached_property
    def _by_file(self) -> dict[Path, Entry]:
        excluded_first = sorted(self._by_id.values(), key=lambda entry: not entry.excluded)
        return {self.slide_path(entry).resolve(): entry for entry in excluded_first if entry.file}

    def entry_of_file(self, path: Path) -> Entry:
        """Return the entry of a slide's file: the one that lies there, or else the one of that name."""
        return self._by_file.get(path.resolve()) or self.entry(slide_id(path.name))

    @cached_property
    def locator(self) -> SlideLocator:
        return SlideLocator(self.folder, self.settings.origin, self.cohort, self.slide_records)

    def was_trained_on(self, entry: Entry, spec: ModelSpec) -> bool:
        return entry.was_trained_on(self.locator.known_fingerprint(entry), spec)

    def slide_path(self, entry: Entry) -> Path:
        """Return where a slide's file is now."""
        return self.locator.path(entry)

    def address(self, entry: Entry, mpp: float | None = None, scene: int = 1) -> SlideAddress:
        """Return what opens a slide, unless the study now lies beside someone else's slide of that name."""
        if self.locator.is_foreign(entry):
            raise SlideError(
                self.slide_path(entry),
                "is not the slide that the study was made with, but another of the same name",
                "Put the study back beside its own slides, or run 'napari-softmoe init' with their folder. "
                "If these files are to take their place, add --replace.",
            )
        record = self.slide_records.get(entry.slide.casefold())
        # Where the cohort only repeats the file, the file is asked: it may have been scanned again, more finely.
        is_the_files = record is not None and record.file_mpp == entry.mpp
        return SlideAddress(self.slide_path(entry), scene, mpp or (None if is_the_files else entry.mpp))

    def scenes(self, entry: Entry) -> list[SlideAddress]:
        """Return the address of each scene of a slide. Most have one."""
        first = self.address(entry)
        return list_scenes(first.path, first.mpp)

    @cached_property
    def scenes_by_fingerprint(self) -> dict[str, tuple[Entry, int]]:
        """The slide and the number of each scene that is in reach."""
        found: dict[str, tuple[Entry, int]] = {}
        for entry in self.entries():
            with suppress(SoftMoEError):
                for address in self.scenes(entry):
                    found |= dict.fromkeys(hash_aliases(address.fingerprint()), (entry, address.scene))
        return found

    def open_slide(self, entry: Entry | str, mpp: float | None = None, *, scene: int = 1) -> Slide:
        """Open a slide by its entry or its id, by default at the resolution that the cohort records."""
        return open_slide(self.address(self.entry(entry) if isinstance(entry, str) else entry, mpp, scene))

    def slide_under(self, entry: Entry, heatmap: Heatmap) -> Slide:
        """Open the scene of a slide that a heatmap was made from, at the resolution at which it was scored."""
        scenes = self.scenes(entry)
        address = next((one for one in scenes[1:] if one.fingerprint() == heatmap.info.fingerprint), scenes[0])
        slide = open_slide(address, heatmap.info.mpp)
        heatmap.check_slide(slide.fingerprint, slide.path)
        return slide

    def refuse_duplicates(self, contents: Iterable[tuple[Entry, str]]) -> None:
        """Refuse two slides in different splits that have the same hash of their content."""
        first: dict[str, Entry] = {}
        for entry, content in contents:
            other = first.setdefault(content, entry)
            if other.split != entry.split:
                cause = (
                    f"slide {other.slide} in {other.split} and slide {entry.slide} in {entry.split} are the same file"
                )
                raise StudyError(self.folder / COHORT_FILE, cause, "Give one of them a reason under 'excluded'.")

    def model_folder(self, name: str) -> Path:
        return self.folder / "models" / folder_name(name)

    def new_model_folder(self, name: str) -> Path:
        """Return the folder for a new model. An existing model is never replaced: heatmaps and grades rest on it."""
        if name.strip().casefold() in map(str.casefold, self.model_names()):
            raise StudyError(
                self.model_folder(name), "already holds a model", "Choose another name, or delete that folder."
            )
        return self.model_folder(name)

    def features_of(self, model: Model, given: Path | None) -> Path | None:
        """Return the folder of feature files to give a model: that of the user, or the one that it was trained from."""
        return given or (self.folder / model.spec.features_folder if model.spec.features_folder else None)

    def model_names(self) -> list[str]:
        """List the models that were trained or calibrated here."""
        return names_in(self.folder / "models", SPEC_FILE)

    def load_model(self, name_or_folder: str | os.PathLike[str], *, tumour_classes: Sequence[str] = ()) -> Model:
        """Open one of the study's models, or else whatever `load_model` does."""
        name = os.fspath(name_or_folder)
        if name in self.model_names():
            return load_model(self.model_folder(name))
        try:
            return load_model(name_or_folder, tumour_classes=tumour_classes)
        except ModelError:
            if name.startswith(PREFIX) or Path(name).exists():
                raise
        known = ", ".join(dict.fromkeys([*self.model_names(), STARTER]))
        raise StudyError(self.folder, f"has no model '{name}'", f"Choose from {known}, or give a folder.")

    def heatmap_folder(self, model: str) -> Path:
        """Return the folder of the heatmaps that go by a name. ``starter`` means the packaged model of today."""
        root = self.folder / "heatmaps"
        if STARTER in self.model_names():
            return root / folder_name(model)
        return first_starter_folder(root, model) or root / folder_name(load_model().name if model == STARTER else model)

    def _heatmap_names(self) -> list[str]:
        root = self.folder / "heatmaps"
        return sorted({*names_in(root, SCORES_FILE), *names_in(root, f"[!.]*{SUFFIX}")})

    def _original_of_heatmaps(self, name: str, names: Sequence[str]) -> str | None:
        """A heatmap records the name that it was scored under, so one in a copied folder tells where it came from."""
        root = self.folder / "heatmaps"
        for path in islice(sorted((root / file_name(name)).glob(f"[!.]*{SUFFIX}")), 3):
            with suppress(SoftMoEError, OSError):
                own = read_info(path).model
                same = root / file_name(own) / path.name
                if own != name and own in names and filecmp.cmp(path / ".zattrs", same / ".zattrs", shallow=False):
                    return own
        original = original_of(name, names)
        paths = (root / file_name(name)).glob(f"[!.]*{SUFFIX}")
        with suppress(SoftMoEError):
            if original and any(read_info(path).model == name for path in islice(paths, 1)):
                return None
        return original

    def copied_heatmaps(self) -> dict[str, str]:
        """Return each folder of heatmaps that is only a copy, with the name of its original."""
        names = self._heatmap_names()
        return {name: original for name in names if (original := self._original_of_heatmaps(name, names))}

    def scored_models(self) -> list[str]:
        """List the names under which slides of this study have been scored. A copied folder is no model."""
        names = sorted(set(self._heatmap_names()) - set(self.copied_heatmaps()))
        if STARTER in names and self.heatmap_folder(STARTER) != self.folder / "heatmaps" / STARTER:
            names[names.index(STARTER)] = FIRST_STARTER
        return sorted(set(names))

    def heatmap_path(self, model: str, slide: str) -> Path:
        """Return where a heatmap is stored. To read one, ask `heatmap`."""
        return self.heatmap_folder(model) / f"{slide}{SUFFIX}"
