"""``init``: from a label table and a folder of slides to a study."""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w

from napari_softmoe.core.errors import Need, StudyError, UsageError
from napari_softmoe.core.storage import locked, now, write_record, write_text, writing
from napari_softmoe.core.tables import Table, TableOptions, read_table
from napari_softmoe.slides.slide import check_mpp
from napari_softmoe.study.cohort import SHARES, Entry, IntakeRecord, SlideRecord, by_id, spelt_alike, write_cohort
from napari_softmoe.study.folder import COHORT_FILE, INTAKE_FILE, SETTINGS_FILE, StudySettings
from napari_softmoe.study.intake.cohort_merge import CohortMerge
from napari_softmoe.study.intake.edits import differences
from napari_softmoe.study.intake.listing import Row, SlideFolder, TableSlide, read_rows
from napari_softmoe.study.intake.patients import PatientsFrom, answer_to_keep, refuse_hidden_patients, with_patients
from napari_softmoe.study.labels import label_meanings
from napari_softmoe.study.locator import relative_file
from napari_softmoe.study.splits import assign_splits, check_split
from napari_softmoe.study.study import Study, is_study, read_study

REQUIRED = ("slide", "label")
OPTIONAL = ("patient", "organ", "split", "mpp", "excluded")
_WAIT_FOR_ANOTHER_S = 3600


@dataclass
class Intake:
    """What was made of a table.

    ``problems`` need the user's attention, and ``notes`` are for information. ``changes`` are those to an existing
    cohort, of which ``backup`` is a copy.
    """

    table: Table
    meanings: dict[str, str]
    cohort: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    backup: Path | None = None
    kept_seed: int | None = None

    def summary(self) -> list[str]:
        """Describe the mapping and the cohort, line by line."""
        table = self.table
        lines = [
            "Columns: " + ", ".join(f"{role} = '{table.headers[at]}'" for role, at in table.columns.items()),
            "Labels: " + ", ".join(f"'{text}' = {meaning}" for text, meaning in self.meanings.items()),
            f"Matched {sum(not entry.excluded for entry in self.cohort)} of {len(self.cohort)} slides.",
        ]
        for split in (*SHARES, "gray_zone"):
            part = [entry for entry in self.cohort if entry.split == split and not entry.excluded]
            malignant = sum(entry.malignant for entry in part)
            patients = len({entry.person for entry in part})
            if part:
                lines.append(f"  {split}: {len(part)} slides ({malignant} malignant) of {patients} patients")

        if self.kept_seed is not None:
            lines.append(f"Added to the existing study, whose splits and seed ({self.kept_seed}) are kept.")
        if self.changes:
            lines += ["Changes to the cohort:", *(f"  {change}" for change in self.changes)]
        if self.backup:
            lines.append(f"The cohort as it was is kept in {self.backup}.")
        return lines


def _nothing_usable(table_path: Path, slides: Path, cohort: Sequence[Entry]) -> StudyError:
    """Name one slide for each of the first kinds of fault."""
    examples: dict[str, str] = {}
    for entry in cohort:
        examples.setdefault(entry.excluded.partition(":")[0], f"{entry.slide}: {entry.excluded}.")
    cause = f"none of its slides can be used. {' '.join(list(examples.values())[:3])}"
    if set(examples) == {"no mpp"}:
        return StudyError(table_path, cause, "Then try again.", Need.RESOLUTION)
    return StudyError(table_path, cause, f"Check the table against the files in {slides}.")


def _doubts(cohort: Sequence[Entry], slide_records: Mapping[str, SlideRecord]) -> list[str]:
    """Point out slides with the same content, and patients that are written in two ways."""
    slide_with: dict[str, str] = {}
    spellings: dict[str, set[str]] = {}
    doubts = []
    for entry in cohort:
        if entry.excluded:
            continue
        record = slide_records.get(entry.slide.casefold())
        original = slide_with.setdefault(record.fingerprint, entry.slide) if record and record.fingerprint else None
        if original not in (None, entry.slide):
            doubts.append(f"{entry.slide}: duplicated content, the same as {original}; exclude one of them")
        spellings.setdefault(entry.person, set()).add(entry.patient.casefold())
    for written in spellings.values():
        if len(written) > 1:
            doubts.append(f"The patient ids {' and '.join(sorted(written))} count as one patient.")
    return doubts


def _changes(before: Sequence[Entry], after: Sequence[Entry]) -> list[str]:
    old = by_id(before)
    changes = []
    for entry in after:
        earlier = old.get(entry.slide.casefold())
        changes += [f"{entry.slide}: {change}" for change in (differences(earlier, entry) if earlier else ["added"])]
    return changes


def _write(study: Study, intake: Intake, slide_records: Mapping[str, SlideRecord]) -> None:
    path = study.folder / COHORT_FILE
    if intake.changes:
        intake.backup = study.folder / "backups" / f"cohort {now().replace(':', '')}.csv"
        with writing(intake.backup):
            shutil.copyfile(path, intake.backup)
    write_cohort(path, intake.cohort)
    # The record of each slide is found by its file, which follows the study when that has moved.
    files = {entry.slide.casefold(): entry.file for entry in intake.cohort}
    slides = {
        key: record.model_copy(update={"entry": record.entry.model_copy(update={"file": files[key]})})
        for key, record in slide_records.items()
        if key in files
    }
    write_record(study.folder / INTAKE_FILE, IntakeRecord(slides=slides))
    write_text(study.folder / SETTINGS_FILE, tomli_w.dumps(study.settings.model_dump() | {"origin": str(study.folder)}))


def _assign_patients(
    study: Study, table: Table, listed: list[TableSlide], answer: PatientsFrom | None
) -> tuple[Study, list[TableSlide]]:
    """Give the slides of a table without patients theirs, as the user has said now or before. Ask if that is needed."""
    kept = answer_to_keep(answer, table.path, listed) if answer else study.settings.patients_from
    if not kept:
        old = by_id(study.cohort)
        entries = [old.get(one.plain_id.casefold(), one.entry) for one in listed]
        in_table = {one.plain_id.casefold() for one in listed}
        earlier = [entry for key, entry in old.items() if key not in in_table]
        slides = list(zip(listed, entries, strict=True))
        slides += [(TableSlide([Row(0, (), entry)], [study.slide_path(entry)]), entry) for entry in earlier]
        unknown = [(one, entry) for one, entry in slides if not (entry.patient or entry.excluded)]
        refuse_hidden_patients(table.path, [one for one, _ in unknown], [entry.split for _, entry in unknown])
    settings = study.settings.model_copy(update={"patients_from": kept})
    return dataclasses.replace(study, settings=settings), with_patients(listed, kept)


def take_in(
    folder: Path,
    table_path: Path,
    slides: Path,
    *,
    seed: int = 0,
    shares: Sequence[float] = (),
    options: TableOptions | None = None,
    labels: Mapping[str, str] | None = None,
    mpp: float | None = None,
    patients: PatientsFrom | None = None,
    synthetic: bool = False,
    replace: bool = False,
    dry_run: bool = False,
) -> Intake:
    """Create a study, or add a table's slides to one. What was typed into its cohort.csv stays.

    ``mpp`` is for slides that have none in table or file. With ``replace``, a slide takes the place of another that
    has its id. ``patients`` says how to tell patients in a table that names none. With ``dry_run``, nothing is written.
    """
    folder = folder.resolve()
    check_mpp(mpp)
    table = read_table(table_path, REQUIRED, OPTIONAL, options)
    if table_path.resolve() == folder / COHORT_FILE and not is_study(folder):
        raise StudyError(table_path, "would be overwritten by the study's own cohort", "Rename the table.")
    intake = Intake(table, label_meanings(table, labels or {}))
    rows = read_rows(table, intake.meanings)
    intake.problems += [f"line {row.line}: no slide id" for row in rows if not row.entry.slide]
    found = SlideFolder(slides, folder)
    listed = found.match([row for row in rows if row.entry.slide])

    with nullcontext() if dry_run else locked(folder / COHORT_FILE, wait_s=_WAIT_FOR_ANOTHER_S):
        exists = is_study(folder)
        study = read_study(folder) if exists else Study(folder, StudySettings(seed=seed, synthetic=synthetic), ())
        if shares:
            study = dataclasses.replace(study, settings=study.settings.model_copy(update={"shares": tuple(shares)}))
        if "patient" not in table.columns:
            study, listed = _assign_patients(study, table, listed, patients)
        elif patients:
            raise UsageError(f"--patients {patients}", "is for a table without a patient column", "Leave it out.")
        merge = CohortMerge(study, table, mpp, replace=replace)
        merge.add(listed)
        intake.problems += merge.problems
        cohort = list(merge.cohort.values())
        if all(entry.excluded for entry in cohort):
            raise _nothing_usable(table_path, slides, cohort)
        intake.cohort = assign_splits(spelt_alike(cohort), study.settings.seed, study.settings.shares)
        check_split(intake.cohort, table_path)

        intake.notes += [*merge.notes, *_doubts(intake.cohort, merge.slide_records)]
        named = {path for one in listed for path in one.files}
        in_study = {entry.file for entry in cohort}
        for path in found.files:
            if path not in named and relative_file(path, folder) not in in_study:
                intake.notes.append(f"{path.name}: not in the table")
        if "patient" not in table.columns and not all(entry.patient for entry in cohort):
            intake.notes.append("There is no patient column, so each new slide counts as a patient of its own.")
        if exists:
            intake.kept_seed = study.settings.seed
            intake.changes = _changes(study.cohort, intake.cohort)
        if not dry_run:
            _write(study, intake, merge.slide_records)
    return intake
