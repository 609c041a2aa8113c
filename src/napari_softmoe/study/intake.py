"""From a label table and a folder of slides to a study. Whatever is left out is listed, with its reason."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from napari_softmoe.errors import SlideError, StudyError
from napari_softmoe.geometry import plausible_mpp
from napari_softmoe.slides.formats import find_slides, slide_id
from napari_softmoe.slides.slide import check_mpp, open_slide
from napari_softmoe.storage import locked, write_text
from napari_softmoe.study.cohort import SHARES, Entry, assign_splits, check_split, write_cohort
from napari_softmoe.study.labels import EXCLUDE, label_key, label_meanings
from napari_softmoe.study.study import COHORT_FILE, SETTINGS_FILE, Study, StudySettings, is_study, open_study
from napari_softmoe.study.tables import NO_NUMBER, Table, TableOptions, read_table

REQUIRED = ("slide", "label")
OPTIONAL = ("patient", "organ", "split", "mpp", "excluded")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("grayzone", "greyzone", ""), None),
}
_NOT_EXCLUDED = ("", "no", "n", "false", "0", "否")


@dataclass
class Intake:
    """What was made of a table. ``problems`` need the user's attention; ``notes`` are for information."""

    table: Table
    meanings: dict[str, str]
    cohort: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> list[str]:
        """Describe the mapping and the cohort, line by line."""
        table = self.table
        lines = [
            "Columns: " + ", ".join(f"{role} = '{table.headers[at]}'" for role, at in table.columns.items()),
            "Labels: " + ", ".join(f"'{text}' = {meaning}" for text, meaning in self.meanings.items()),
            f"Matched {sum(not entry.excluded for entry in self.cohort)} of {len(self.cohort)} slides.",
        ]
        for split in (*SHARES, "gray_zone"):
            if part := [entry for entry in self.cohort if entry.split == split and not entry.excluded]:
                malignant, patients = sum(entry.malignant for entry in part), len({entry.person for entry in part})
                lines.append(f"  {split}: {len(part)} slides ({malignant} malignant) of {patients} patients")
        return [*lines, *self.notes]


def _entry_of_row(table: Table, line: int, row: dict[str, str], meanings: Mapping[str, str]) -> Entry:
    where = f"{table.path}, line {line}"
    split = re.sub(r"[\W_]", "", row.get("split", "").casefold())
    if split not in _SPLITS:
        raise StudyError(where, f"the split '{row['split']}' is not known", "Use train, validation or test.")
    mpp = table.number(line, "mpp", row["mpp"]) if row.get("mpp", "").casefold() not in NO_NUMBER else None
    if mpp is not None and not plausible_mpp(mpp):
        raise StudyError(where, f"{mpp:g} is not a plausible mpp", "A 40x scan has about 0.25. Correct that cell.")
    meaning = meanings.get(label_key(row["label"]))
    excluded = "" if label_key(row.get("excluded", "")) in _NOT_EXCLUDED else f"in the table: {row['excluded']}"
    return Entry.model_validate(
        {
            "slide": re.split(r"[/\\]", row["slide"].rstrip("/\\"))[-1],
            "patient": row.get("patient", ""),
            "organ": row.get("organ", ""),
            "label": None if meaning == EXCLUDE else meaning,
            "split": None if meaning == "borderline" else _SPLITS[split],
            "mpp": mpp,
            "excluded": excluded or (f"in the table: label {row['label']}" if meaning == EXCLUDE else ""),
        }
    )


def _relative(path: Path, study: Path) -> str:
    try:
        return Path(os.path.relpath(path.parent.resolve() / path.name, study)).as_posix()
    except ValueError:  # on Windows, another drive
        return path.as_posix()


class _Matcher:
    """Looks for the file of each slide in the table, and checks that it opens."""

    def __init__(self, intake: Intake, slides: Path, study: Path, mpp: float | None) -> None:
        if not slides.is_dir():
            raise StudyError(slides, "is not a folder", "Give the folder that holds the slides.")
        self._intake, self._study, self._mpp = intake, study, mpp
        self._contents: dict[str, str] = {}
        self.files: dict[str, list[Path]] = {}
        made_here = tuple(study / name for name in ("heatmaps", "models", "rounds", "reports"))
        for path in find_slides([slides]):
            if not any(path.resolve().is_relative_to(folder) for folder in made_here):
                self.files.setdefault(slide_id(path.name).casefold(), []).append(path)

    def complete(self, rows: list[tuple[int, Entry]]) -> Entry:
        """Merge the rows of one slide, and add its file and resolution or the reason for leaving it out."""
        entry = next((entry for _, entry in rows if entry.excluded), rows[0][1])
        name, lines = entry.slide, ", ".join(str(line) for line, _ in rows)
        files = self.files.pop(slide_id(name).casefold(), [])
        files = [path for path in files if path.name.casefold() == name.casefold()] or files
        found: dict[str, object] = {"slide": slide_id(files[0].name if len(files) == 1 else name)}
        fault = ""
        if len({(e.label, e.patient.casefold(), e.split, e.mpp) for _, e in rows}) > 1:
            fault = f"duplicated: lines {lines} disagree"
        elif len(files) != 1:
            fault = f"duplicated: could be {' or '.join(p.name for p in files)}" if files else "missing: no such file"
        elif entry.label is None:
            fault = "no label"
        elif "patient" in self._intake.table.columns and not entry.patient:
            fault = "no patient id"
        elif len(rows) > 1:
            self._intake.notes.append(f"{found['slide']}: duplicated on lines {lines}, which agree; counted once")
        if len(files) == 1:
            found["file"] = _relative(files[0], self._study)
            if not fault and not entry.excluded:
                found["mpp"], fault = self._inspect(files[0], entry.mpp)
        if entry.excluded:
            self._intake.notes.append(f"{found['slide']}: excluded {entry.excluded}")
        elif fault:
            self._intake.problems.append(f"{found['slide']} (line {lines}): {fault}")
        return entry.model_copy(update={**found, "excluded": entry.excluded or fault})

    def _inspect(self, path: Path, mpp: float | None) -> tuple[float | None, str]:
        try:
            with open_slide(path, mpp) as slide:
                if (twin := self._contents.setdefault(slide.fingerprint, slide.id)) != slide.id:
                    self._intake.notes.append(
                        f"{slide.id}: duplicated content, the same as {twin}; exclude one of them"
                    )
                self._intake.notes += slide.warnings
                mpp = slide.mpp or self._mpp
        except SlideError as error:
            return mpp, f"unreadable: {error.cause}"
        return mpp, "" if mpp else "no mpp: add an mpp column, or give --mpp"


def _merge(study: Study, intake: Intake) -> list[Entry]:
    """Add the table to an existing cohort. No slide leaves it, and none changes its split."""
    cohort = {}
    for old in study.cohort:
        moved = {"file": _relative(study.slide_path(old), study.folder)} if old.file else {}
        cohort[old.slide.casefold()] = old.model_copy(update=moved)
    for new in intake.cohort:
        old = cohort.get(new.slide.casefold(), new)
        if new.excluded.startswith("missing") and old.file and study.slide_path(old).exists():
            # The table is the whole cohort, but the folder holds only the new slides.
            intake.problems = [text for text in intake.problems if not text.startswith(f"{new.slide} (line ")]
            new = new.model_copy(update={"file": old.file, "mpp": new.mpp or old.mpp, "excluded": old.excluded})
        if old.split in SHARES and new.label != "borderline":
            if new.split not in (None, old.split):
                cause = f"puts slide {new.slide} in {new.split}, but the study has it in {old.split}"
                raise StudyError(intake.table.path, cause, "Correct the table, or start a new study.")
            new = new.model_copy(update={"split": old.split})
        if new.label != old.label:
            intake.notes.append(f"{new.slide}: label changed from {old.label} to {new.label}")
        cohort[new.slide.casefold()] = new
    return list(cohort.values())


def init_study(
    folder: Path,
    table_path: Path,
    slides: Path,
    *,
    seed: int = 0,
    options: TableOptions | None = None,
    labels: Mapping[str, str] | None = None,
    mpp: float | None = None,
    synthetic: bool = False,
) -> Intake:
    """Create a study, or add a table's slides to one. ``mpp`` is for slides that have none in table or file."""
    folder = folder.resolve()
    check_mpp(mpp)
    table = read_table(table_path, REQUIRED, OPTIONAL, options)
    if table_path.resolve() == folder / COHORT_FILE and not is_study(folder):
        raise StudyError(table_path, "would be overwritten by the study's own cohort", "Rename the table.")
    intake = Intake(table, label_meanings(table, labels or {}))
    by_slide: dict[str, list[tuple[int, Entry]]] = {}
    for line, row in table.rows:
        if (entry := _entry_of_row(table, line, row, intake.meanings)).slide:
            by_slide.setdefault(slide_id(entry.slide).casefold(), []).append((line, entry))
        else:
            intake.problems.append(f"line {line}: no slide id")
    matcher = _Matcher(intake, slides, folder, mpp)
    intake.cohort = [matcher.complete(rows) for rows in by_slide.values()]
    settings = StudySettings(seed=seed, synthetic=synthetic)
    if is_study(folder):
        study = open_study(folder)
        settings, intake.cohort = study.settings, _merge(study, intake)
        intake.notes.append(f"Added to the existing study, whose splits and seed ({settings.seed}) are kept.")
    listed = {entry.slide.casefold() for entry in intake.cohort}
    intake.notes += [
        f"{p.name}: not in the table" for key, ps in matcher.files.items() if key not in listed for p in ps
    ]
    if "patient" not in table.columns:
        intake.notes.append("There is no patient column, so each slide counts as a patient of its own.")
    if all(entry.excluded for entry in intake.cohort):
        cause = f"none of its {len(intake.cohort)} slides can be used ({'; '.join(intake.problems[:3])})"
        raise StudyError(table_path, cause, f"Check the table against the files in {slides}.")
    # One spelling for each organ, so that "Lung" and "lung" are one row of the report.
    organs = {entry.organ.casefold(): entry.organ for entry in reversed(intake.cohort)}
    spelt = [entry.model_copy(update={"organ": organs[entry.organ.casefold()]}) for entry in intake.cohort]
    intake.cohort = assign_splits(spelt, settings.seed)
    check_split(intake.cohort, table_path)
    with locked(folder / COHORT_FILE):
        write_cohort(folder / COHORT_FILE, intake.cohort)
        write_text(folder / SETTINGS_FILE, tomli_w.dumps(settings.model_dump() | {"origin": str(folder)}))
    return intake
