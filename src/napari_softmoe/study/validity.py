"""The one check of a study's heatmaps: each is handed out with its validity, and a sentence if it is not current."""

import math
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path

from napari_softmoe.core.errors import Need, SlideError, SoftMoEError, StudyError
from napari_softmoe.core.storage import recover_folder
from napari_softmoe.heatmaps.heatmap import Heatmap, Status
from napari_softmoe.heatmaps.scores import has_failed, read_scores
from napari_softmoe.heatmaps.store import SUFFIX, open_heatmap
from napari_softmoe.models.spec import ModelSpec
from napari_softmoe.slides.address import scene_id
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.folder import StudyFolder
from napari_softmoe.study.owners import current_model, read_owner

LEAK_CAUSE = "the model was trained or calibrated on the test slide or its patient, which is a leak"
LEAK_REMEDY = "Test it on other patients. If another lab's patient merely has the same id, give your ids a prefix."
_SAME_MPP = 1e-4
"""A spreadsheet that saves cohort.csv may round the resolution by this share."""


class Validity(StrEnum):
    """Whether a heatmap may be used, and for what."""

    CURRENT = "current"
    IMPORTED = "imported"
    """Complete, and of this slide, but from another tool or a published model, and so not checked for leaks."""
    TAUGHT = "taught"
    """Corrected by a person's strokes: for viewing, and for no figure or blinded round."""
    UNFINISHED = "unfinished"
    LEAKING = "leaking"
    STALE = "stale"
    """The slide, its resolution, the model or its operating point has changed, or the last scoring failed."""
    MISSING = "missing"


USABLE = (Validity.CURRENT, Validity.IMPORTED)
"""What figures and rounds may rest on."""


@dataclass(frozen=True)
class HeatmapCheck:
    """One model's result on one slide. ``scenes`` has a heatmap per scene, and none if they are stale or missing."""

    model: str
    entry: Entry
    standing: Validity
    scenes: tuple[Heatmap, ...] = ()
    cause: str = ""
    remedy: str = ""
    slide_seen: bool = True
    """False if the slide's file could not be reached, so that a replaced slide would have gone unnoticed."""
    scene_count: int = 1
    need: Need | None = None

    @property
    def usable(self) -> bool:
        return self.standing in USABLE

    @property
    def heatmap(self) -> Heatmap | None:
        """The heatmap that decides the slide's verdict. A benign scene decides nothing while others are unscored."""
        if not self.scenes:
            return None
        deciding = deciding_scene(self.scenes)
        is_open = len(self.scenes) < self.scene_count and deciding.verdict.label == "benign"
        return None if is_open else deciding

    @property
    def sentence(self) -> str:
        """Name the slide, the model, what is wrong and what to run. Empty for a current heatmap."""
        return str(self._error()) if self.cause else ""

    def require(self, standings: Sequence[Validity] = USABLE) -> Heatmap:
        """Return the deciding heatmap, or raise the sentence as a `StudyError` unless it has one of the standings."""
        if self.standing not in standings or not self.scenes:
            raise self._error()
        return deciding_scene(self.scenes)

    def _error(self) -> StudyError:
        return StudyError(f"Slide {self.entry.slide}, model {self.model}", self.cause, self.remedy, self.need)


def deciding_scene(scenes: Sequence[Heatmap]) -> Heatmap:
    """Choose the scene that speaks for a slide: malignant if any is, and benign only if all with tissue are."""

    def weight(scene: Heatmap) -> tuple[bool, int, float]:
        has_tissue = scene.count(Status.GLASS) < scene.status.size
        verdict = scene.verdict
        severity = ("benign", "none", "malignant").index(verdict.label)
        return has_tissue, severity, -math.inf if verdict.measure is None else verdict.measure

    return max(scenes, key=weight)


def name_slides(slides: Sequence[str], most: int = 10) -> str:
    """Start a sentence with some slides' ids."""
    more = f" and {len(slides) - most} more" if len(slides) > most else ""
    return f"Slide{'s' if len(slides) > 1 else ''} {', '.join(slides[:most])}{more}"


def left_out(checked: Sequence[HeatmapCheck]) -> list[str]:
    """Say which of these cannot be used: one sentence for all the slides that share a model and a cause.

    Leaking slides are all named, since no command mends them.
    """
    groups: dict[tuple[str, str, str], list[str]] = {}
    for one in checked:
        if not one.usable:
            groups.setdefault((one.model, one.cause, one.remedy), []).append(one.entry.slide)
    return [
        f"{name_slides(slides, len(slides) if cause == LEAK_CAUSE else 10)}, model {model}: {cause}. {remedy}"
        for (model, cause, remedy), slides in groups.items()
    ]


def command(*arguments: object) -> str:
    """Write a command as the user's shell would take it."""
    words = ["napari-softmoe", *map(str, arguments)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def run_with_outside_model(spec: ModelSpec, *arguments: object) -> str:
    """Say what to run with a model from another study, which cannot know where this one keeps its features."""
    if spec.features_folder:
        return f"With this study's features in FOLDER, run: {command(*arguments, '--features', 'FOLDER')}"
    return f"Run: {command(*arguments)}"


def slide_change(study: StudyFolder, entry: Entry, heatmap: Heatmap, scene: int | None = None) -> str:
    """Say how a slide differs from the one that a heatmap was made from; nothing if it does not, or is out of reach."""
    info = heatmap.info
    mpp = entry.mpp
    if study.slide_path(entry).exists():
        try:
            scenes = [study.address(entry, scene=scene)] if scene else study.scenes(entry)
            address = next((one for one in scenes if one.fingerprint() == info.fingerprint), None)
            if address is None or (info.content_key and address.content_key() != info.content_key):
                return "the slide's file has changed since it was scored"
            with open_slide(address) as slide:
                mpp = slide.mpp
        except SlideError as error:
            return f"the slide's file {error.cause}"
    if mpp and not math.isclose(mpp, info.mpp, rel_tol=_SAME_MPP):
        return f"it was scored at {info.mpp:g} µm per pixel (mpp), but the cohort says {mpp:g}"
    return ""


class ModelHeatmaps:
    """The heatmaps under one name, as the folder and the model stood when this was made."""

    def __init__(self, study: StudyFolder, name: str) -> None:
        self.study = study
        self.name = name
        self.folder = study.heatmap_folder(name)
        self.owner = read_owner(study, self.folder)
        """The model's key and spec; None for heatmaps that came from elsewhere."""
        self._model = current_model(study, name, self.owner) if self.owner else None

    @cached_property
    def _rows(self) -> dict[str, dict[str, str]]:
        return read_scores(self.folder, [entry.slide for entry in self.study.cohort])

    def of(self, entry: Entry) -> HeatmapCheck:
        """Return a slide's heatmap with its standing. A fault of the slide or the heatmap is told, not raised."""
        try:
            ids = self._scene_ids(entry)
        except SlideError as error:
            return HeatmapCheck(self.name, entry, Validity.STALE, (), f"the slide's file {error.cause}", error.remedy)
        try:
            stored = [self._stored(one) for one in ids]
        except SoftMoEError as error:
            return self._to_score(entry, f"its heatmap {error.cause}")
        rows = [self._rows.get(one.casefold()) for one in ids]
        if any(row and has_failed(row) for row in rows):
            return self._to_score(entry, "its last scoring failed, as scores.csv tells")
        scenes = tuple(filter(None, stored))
        if stored[0] is None:
            return self._to_score(entry, "it is not scored", Validity.MISSING)
        for number, scene in enumerate(stored, 1):
            cause = scene and (slide_change(self.study, entry, scene, number) or self.model_change(scene))
            if cause:
                return self._to_score(entry, cause)
        standing, cause, remedy = self._judge(entry, scenes, len(ids))
        slide_seen = self.study.slide_path(entry).exists()
        need = Need.SCORING if standing is Validity.UNFINISHED else None
        return HeatmapCheck(self.name, entry, standing, scenes, cause, remedy, slide_seen, len(ids), need)

    def _scene_ids(self, entry: Entry) -> list[str]:
        """List the scenes that the slide has; if it is out of reach, those that it had."""
        if self.study.slide_path(entry).exists():
            return [scene_id(entry.slide, address.scene) for address in self.study.scenes(entry)]
        further = (scene_id(entry.slide, scene) for scene in count(2))
        return [entry.slide, *takewhile(lambda one: one.casefold() in self._rows, further)]

    def _stored(self, scene: str) -> Heatmap | None:
        path = self.folder / f"{scene}{SUFFIX}"
        recover_folder(path)
        return open_heatmap(path) if path.exists() else None

    def each(self, *splits: str) -> Iterator[HeatmapCheck]:
        """Go through the slides of the given splits, or all, one at a time."""
        return map(self.of, self.study.entries(*splits))

    def model_change(self, heatmap: Heatmap) -> str:
        """Say how the model of this name differs from the one that made a heatmap; nothing if it does not."""
        if self.owner is None or heatmap.info.origin == "imported":
            return ""
        if heatmap.info.model_key != self.owner.key:
            return "it was scored by another model of that name"
        if self._model and self._model.key != self.owner.key:
            return "the model has been replaced since it scored"
        spec = self._model.spec if self._model else self.owner.spec
        if heatmap.info.operating_point != (spec.quick_point if heatmap.info.quick else spec.operating_point):
            return "the model's operating point has changed since it scored"
        return ""

    def leaks(self, entry: Entry, scenes: Sequence[Heatmap]) -> bool:
        """Tell whether a test slide, or its patient, helped to train or calibrate the model."""
        if self.owner is None or entry.split != "test":
            return False
        spec = self.owner.spec
        return any(entry.identities(scene.info.fingerprint, spec.salt) & spec.seen for scene in scenes)

    def score_again(self, entry: Entry) -> str:
        """Say what to run for a current heatmap of a slide."""
        if self.owner is None:
            if not self.folder.exists():
                return f"Run: {command('score', self.study.folder, '--model', self.name)}"
            return f"Import it: {command('import', 'FOLDER', '--study', self.study.folder, '--name', self.name)}"
        arguments = ["score", self.study.folder, "--model", self.owner.source]
        if self.name not in (self.owner.spec.name, self.owner.source):
            arguments += ["--name", self.name]
        if self.owner.spec.tumour_classes and self.owner.source not in self.study.model_names():
            arguments += ["--tumour-classes", ",".join(self.owner.spec.tumour_classes)]
        if entry.split not in ("test", "gray_zone"):
            arguments += ["--split", entry.split or "all"]
        if Path(self.owner.source).is_absolute():
            return run_with_outside_model(self.owner.spec, *arguments)
        return f"Run: {command(*arguments)}"

    def _to_score(self, entry: Entry, cause: str, standing: Validity = Validity.STALE) -> HeatmapCheck:
        return HeatmapCheck(self.name, entry, standing, (), cause, self.score_again(entry), need=Need.SCORING)

    def _judge(self, entry: Entry, scenes: Sequence[Heatmap], scene_count: int) -> tuple[Validity, str, str]:
        origins = {scene.info.origin for scene in scenes}
        if "taught" in origins:
            remedy = f"To replace it by the model's own, add --overwrite. {self.score_again(entry)}"
            return Validity.TAUGHT, "its heatmap was corrected by hand, and so measures no model", remedy
        if self.leaks(entry, scenes):
            return Validity.LEAKING, LEAK_CAUSE, LEAK_REMEDY
        if len(scenes) < scene_count:
            return Validity.UNFINISHED, "some of its scenes are not scored", self.score_again(entry)
        if not all(scene.finished for scene in scenes):
            return Validity.UNFINISHED, "it is not fully scored", self.score_again(entry)
        if any(scene.count(Status.UNREADABLE) for scene in scenes):
            remedy = f"Copy or scan the slide again. {self.score_again(entry)}"
            return Validity.UNFINISHED, "some of its tissue could not be read", remedy
        if self.owner is None or "imported" in origins:
            cause = "its heatmap was made outside this study, and is not checked for leaks"
            return Validity.IMPORTED, cause, "Make sure that its model has seen none of these patients."
        if not self.owner.spec.training_is_known:
            cause = "its model's training data is unknown, so it is not checked for leaks"
            return Validity.IMPORTED, cause, "Make sure that the model has seen none of these patients."
        return Validity.CURRENT, "", ""
