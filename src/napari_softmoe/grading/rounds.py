"""A grading round: cases drawn at random, with frozen heatmaps, aliases and an order for each rater."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from pydantic import Field

from napari_softmoe.core.errors import HeatmapError, Need, SoftMoEError, StudyError
from napari_softmoe.core.storage import (
    Record,
    digest,
    file_name,
    locked,
    now,
    read_record,
    replacing_folder,
    write_record,
)
from napari_softmoe.grading.launchers import write_launchers
from napari_softmoe.grading.store import RUBRIC
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.heatmaps.picture import OPACITY, RAMP_RGBA, RAMP_STOPS
from napari_softmoe.heatmaps.store import SUFFIX, open_heatmap, save_heatmap
from napari_softmoe.models.folder import STARTER
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.folder import folder_name, names_in
from napari_softmoe.study.migrate import FIRST_STARTER
from napari_softmoe.study.owners import SHORT_KEY
from napari_softmoe.study.study import Study, open_study
from napari_softmoe.study.validity import LEAK_CAUSE, LEAK_REMEDY, HeatmapCheck, ModelHeatmaps, left_out, slide_change

ROUND_FILE = "round.json"


class ColourScale(Record):
    """How a round's heatmaps are coloured."""

    shows: Literal["probability", "rank"] = "probability"
    stops: tuple[float, ...] = RAMP_STOPS
    rgba: tuple[tuple[float, float, float, float], ...] = RAMP_RGBA
    opacity: float = OPACITY


class Case(Record):
    """One heatmap to grade. A repeat is the same heatmap under another alias."""

    alias: str = Field(pattern=r"^\w+$")
    slide: str
    model: str
    organ: str
    label: str
    heatmap_hash: str = Field(pattern=r"^\w+$")
    repeat_of: str = ""


class RoundPlan(Record):
    """round.json, which never changes."""

    format_version: int = 1
    name: str
    created: str
    seed: int
    cases: tuple[Case, ...] = Field(min_length=1)
    orders: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The aliases in the order of each rater who was named at the start. Later raters' follow from the seed."""
    rubric: dict[str, str] = Field(default_factory=lambda: dict(RUBRIC))
    colours: ColourScale = ColourScale()
    hidden: tuple[str, ...]

    def order(self, rater: str) -> list[Case]:
        """Return the cases in a rater's own order. The showings of one slide lie as far apart as they can."""
        by_alias = {case.alias: case for case in self.cases}
        for name, aliases in self.orders.items():
            if name.casefold() == rater.casefold() and sorted(aliases) == sorted(by_alias):
                return [by_alias[alias] for alias in aliases]
        slides: dict[str, list[Case]] = {}
        for case in sorted(self.cases, key=lambda case: digest(self.seed, rater.casefold(), case.alias)):
            slides.setdefault(case.slide, []).append(case)
        places = sorted(slides, key=lambda slide: digest(self.seed, rater.casefold(), "slide", slide))
        place = {
            case.alias: (rank / len(places) + showing / len(slides[slide])) % 1
            for rank, slide in enumerate(places)
            for showing, case in enumerate(slides[slide])
        }
        return sorted(self.cases, key=lambda case: place[case.alias])


@dataclass(frozen=True)
class Round:
    """A round's folder."""

    study: Study
    folder: Path
    plan: RoundPlan

    @property
    def grades_folder(self) -> Path:
        return self.folder / "grades"

    @property
    def name(self) -> str:
        """What `open_round` knows it by, which is not the plan's name if the folder has been renamed."""
        return unquote(self.folder.name)

    @cached_property
    def key(self) -> str:
        """What tells this round from any other. Unlike its name, it says nothing about it."""
        return digest(self.plan.created, [(case.alias, case.heatmap_hash) for case in self.plan.cases])[:32]

    def heatmap(self, case: Case) -> Heatmap:
        """Open a case's frozen heatmap, unless it has changed since the round was drawn."""
        path = self.folder / "heatmaps" / f"{case.heatmap_hash}{SUFFIX}"
        heatmap = open_heatmap(path)
        if heatmap.content_hash != case.heatmap_hash:
            raise HeatmapError(path, "has changed since the round was drawn", "Restore it, or draw a new round.")
        return heatmap

    def model_name(self, case: Case) -> str:
        """Return the name to report a case's grades under. A later model of the same name does not inherit them."""
        return self._graded_models[case.model].name

    def fault(self, case: Case) -> str:
        """Say why a case's grades no longer count: its slide was excluded or replaced, or its model leaks."""
        subject = f"Slide {case.slide}, model {self.model_name(case)}, round {self.plan.name}"
        try:
            entry = self.study.entry(case.slide)
            heatmap = self.heatmap(case)
        except SoftMoEError as error:
            return f"{subject}: {error}"
        if entry.excluded:
            return f"{subject}: the slide has been excluded ({entry.excluded})."
        if entry.split != "test":
            return f"{subject}: the slide is no longer a test slide."
        if cause := slide_change(self.study, entry, heatmap):
            return f"{subject}: {cause}. Score the study again, and draw a new round."
        heatmaps = self._graded_models[case.model].heatmaps
        if heatmaps and heatmaps.leaks(entry, [heatmap]):
            return f"{subject}: {LEAK_CAUSE}. {LEAK_REMEDY}"
        return ""

    @cached_property
    def _graded_models(self) -> dict[str, "_GradedModel"]:
        return {name: self._graded_model(name) for name in {case.model for case in self.plan.cases}}

    def _graded_model(self, name: str) -> "_GradedModel":
        """Find what has become of a model since the round was drawn."""
        names = [name]
        if name == STARTER and FIRST_STARTER in self.study.scored_models():
            names.append(FIRST_STARTER)
        candidates = [self.study.heatmaps(one) for one in names]
        key = ""
        for case in self.plan.cases:
            if case.model != name:
                continue
            try:
                heatmap = self.heatmap(case)
            except SoftMoEError:
                continue  # `fault` names it
            key = heatmap.info.model_key
            for heatmaps in reversed(candidates):
                if not heatmaps.model_change(heatmap):
                    return _GradedModel(heatmaps.name, heatmaps)
        same_weights = next((heatmaps for heatmaps in candidates if heatmaps.owner and heatmaps.owner.key == key), None)
        if same_weights:
            return _GradedModel(f"{name} (earlier operating point)", same_weights)
        return _GradedModel(f"{name} (earlier model {key[:SHORT_KEY]})" if key else name, None)


@dataclass(frozen=True)
class _GradedModel:
    name: str
    heatmaps: ModelHeatmaps | None


def copied_rounds(study: Study) -> dict[str, str]:
    """Return each round that is only a copy, with the name of its original. One that was renamed is no copy."""
    draws: dict[tuple[str, str], list[str]] = {}
    for name in names_in(study.folder / "rounds", ROUND_FILE):
        with suppress(SoftMoEError):  # it is named when it is opened
            plan = read_record(RoundPlan, study.folder / "rounds" / file_name(name) / ROUND_FILE)
            draws.setdefault((plan.name, plan.created), []).append(name)
    originals = {draw: draw[0] if draw[0] in names else min(names, key=len) for draw, names in draws.items()}
    return {name: originals[draw] for draw, names in draws.items() for name in names if name != originals[draw]}


def round_names(study: Study) -> list[str]:
    copies = copied_rounds(study)
    return [name for name in names_in(study.folder / "rounds", ROUND_FILE) if name not in copies]


def _read_round(study: Study, name: str) -> Round:
    folder = study.folder / "rounds" / folder_name(name)
    return Round(study, folder, read_record(RoundPlan, folder / ROUND_FILE))


def open_rounds(study: Study) -> list[Round]:
    """Open all rounds of a study, oldest first."""
    return sorted((_read_round(study, name) for name in round_names(study)), key=lambda one: one.plan.created)


def open_round(study: Study, name: str | None = None) -> Round:
    """Open the round of that name, or the newest."""
    if original := copied_rounds(study).get(name or ""):
        cause = f"is a copy of the round {original}, and grades given in it would count nowhere"
        raise StudyError(f"The round '{name}'", cause, f"Open {original}.")
    names = round_names(study)
    if not names:
        cause = f"has no round '{name}'" if name else "has no grading round"
        raise StudyError(study.folder, cause, "Draw one with 'napari-softmoe round'.", Need.ROUND)
    if name not in (None, *names):
        raise StudyError(study.folder, f"has no round '{name}'", f"Choose from {', '.join(names)}.")
    return open_rounds(study)[-1] if name is None else _read_round(study, name)


def locate_round(folder: Path, name: str | None = None) -> Round:
    """Open the round in a folder, or one of the study in that folder."""
    folder = folder.resolve()
    if name is None and (folder / ROUND_FILE).is_file():
        return open_round(open_study(folder.parent.parent), unquote(folder.name))
    return open_round(open_study(folder), name)


@dataclass(frozen=True)
class RoundOptions:
    """What to draw. With several ``models``, each drawn slide is shown once with each."""

    models: Sequence[str]
    cases: int = 98
    seed: int = 0
    organs: Sequence[str] = ()
    labels: Sequence[str] = ()
    repeats: int = 0
    raters: Sequence[str] = ()
    show_diagnosis: bool = False
    colours: ColourScale = field(default_factory=ColourScale)


def _candidates(study: Study, options: RoundOptions) -> list[Entry]:
    entries = study.entries("test")
    for role, wanted in (("organ", options.organs), ("label", options.labels)):
        present = {str(getattr(entry, role)).casefold() for entry in entries}
        if unknown := [value for value in wanted if value.casefold() not in present]:
            cause = f"has no test slide with the {role} '{unknown[0]}'"
            raise StudyError(study.folder, cause, f"Choose from {', '.join(sorted(present))}.")
        entries = [e for e in entries if not wanted or getattr(e, role).casefold() in map(str.casefold, wanted)]
    return sorted(entries, key=lambda entry: digest(options.seed, entry.slide))


def _cases(study: Study, options: RoundOptions, folder: Path, notes: list[str]) -> list[Case]:
    models = list(dict.fromkeys(map(study.scored_name, options.models)))
    candidates = [study.heatmaps(model) for model in models]
    cases: list[Case] = []
    quick: Counter[str] = Counter()
    passed_over: list[HeatmapCheck] = []
    for entry in _candidates(study, options):
        if len(cases) == options.cases * len(models):
            break
        results = [heatmaps.of(entry) for heatmaps in candidates]
        if not all(result.usable for result in results):
            # Only the sentences are needed, and a large study's heatmaps would fill the memory.
            passed_over += [replace(result, scenes=()) for result in results]
            continue
        for result in results:
            heatmap = result.require()
            quick[result.model] += heatmap.info.quick
            save_heatmap(heatmap, folder / "heatmaps" / f"{heatmap.content_hash}{SUFFIX}")
            about = {"slide": entry.slide, "model": result.model, "organ": entry.organ, "label": str(entry.label)}
            cases.append(Case(alias="C", heatmap_hash=heatmap.content_hash, **about))
    if not cases:
        cause = f"has no test slide with a finished, current heatmap by {' and '.join(models)}"
        raise StudyError(study.folder, cause, "\n".join(left_out(passed_over)) or "Add test slides.")
    notes += [f"Passed over: {sentence}" for sentence in left_out(passed_over)]
    for model, count in (+quick).items():
        notes.append(f"{count} of the heatmaps of {model} are quick looks, which are coarser than full ones.")
    if len(cases) < options.cases * len(models):
        notes.append(f"Only {len(cases) // len(models)} slides could be drawn, not {options.cases}.")
    repeated = sorted(range(len(cases)), key=lambda index: digest(options.seed, "repeat", index))[: options.repeats]
    # Aliases are in random order, so that they betray neither the model nor a repeat.
    numbers = sorted(range(len(cases) + len(repeated)), key=lambda index: digest(options.seed, "alias", index))
    aliases = [f"C{number + 1:03}" for number in numbers]
    showings = [*cases, *(cases[index].model_copy(update={"repeat_of": aliases[index]}) for index in repeated)]
    return [case.model_copy(update={"alias": alias}) for case, alias in zip(showings, aliases, strict=True)]


def draw_round(study: Study, name: str, options: RoundOptions) -> tuple[Round, list[str]]:
    """Draw a round from the test slides. Also returns remarks on what could not be drawn."""
    folder = study.folder / "rounds" / folder_name(name)
    hidden = ("file name", "label photograph", "model", "verdict")
    notes: list[str] = []
    with locked(folder):
        if folder.exists() or name.strip().casefold() in map(str.casefold, round_names(study)):
            raise StudyError(folder, "already holds a round, whose grades would be lost", "Choose another name.")
        with replacing_folder(folder) as scratch:
            plan = RoundPlan(
                name=name.strip(),
                created=now(),
                seed=options.seed,
                cases=tuple(sorted(_cases(study, options, scratch, notes), key=lambda case: case.alias)),
                colours=options.colours,
                hidden=hidden if options.show_diagnosis else (*hidden, "diagnosis"),
            )
            raters = map(str.strip, options.raters)
            orders = {rater: tuple(case.alias for case in plan.order(rater)) for rater in raters}
            write_record(scratch / ROUND_FILE, plan.model_copy(update={"orders": orders}))
            write_launchers(scratch)
    return open_round(study, name.strip()), notes
