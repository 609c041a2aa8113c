"""Taking a table's slides into a cohort, one by one. Whatever is left out is listed, with its reason."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.core.errors import SlideError, StudyError
from napari_softmoe.core.ids import patient_key, without_zeros
from napari_softmoe.core.tables import Table
from napari_softmoe.slides.address import list_scenes
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.study.cohort import SHARES, Entry, SlideRecord, Split, by_id
from napari_softmoe.study.intake.edits import Merged, merge
from napari_softmoe.study.intake.listing import TableSlide
from napari_softmoe.study.locator import fingerprint_of, relative_file
from napari_softmoe.study.migrate import record_without_intake
from napari_softmoe.study.study import Study


@dataclass(frozen=True)
class Inspection:
    """What opening a slide showed."""

    fingerprint: str = ""
    mpp: float | None = None
    fault: str = ""
    remarks: tuple[str, ...] = ()
    no_mpp: str = ""
    """Why the file gives no resolution, if it does not."""


def _no_mpp(slide: Slide) -> str:
    try:
        slide.require_mpp()
    except SlideError as error:
        return f"the file {error.cause}; "
    return ""


def inspect(path: Path, mpp: float | None) -> Inspection:
    """Open a slide, without decoding its pixels."""
    try:
        with open_slide(path, mpp) as slide:
            scenes = len(list_scenes(path))
            several = [f"{slide.id}: has {scenes} scenes, and is malignant if any of them is"] if scenes > 1 else []
            return Inspection(
                slide.fingerprint, slide.header.mpp, remarks=(*slide.warnings, *several), no_mpp=_no_mpp(slide)
            )
    except SlideError as error:
        return Inspection(fault=f"unreadable: {error.cause}", remarks=(f"{path.name}: {error.remedy}",))


class CohortMerge:
    """A study's cohort while a table is added to it. No slide leaves it, and none changes its split.

    ``mpp`` is for slides that have none in table or file. With ``replace``, a slide may take the place of another
    that has its id.
    """

    def __init__(self, study: Study, table: Table, mpp: float | None, *, replace: bool) -> None:
        self._study = study
        self._table = table
        self._mpp = mpp
        self._replace = replace
        self._old = by_id(study.cohort)
        self._old_by_number = {without_zeros(key): entry for key, entry in self._old.items()}
        self.cohort = {key: self._relocated(entry) for key, entry in self._old.items()}
        self._old_by_file = {entry.file: self._old[key] for key, entry in self.cohort.items() if entry.file}
        self.slide_records = dict(study.slide_records)
        self._added: set[str] = set()
        self.problems: list[str] = []
        self.notes: list[str] = []

    def _relocated(self, entry: Entry) -> Entry:
        if not entry.file:
            return entry
        return entry.model_copy(update={"file": relative_file(self._study.slide_path(entry), self._study.folder)})

    def add(self, slides: Sequence[TableSlide]) -> None:
        """Take in the slides of the table."""
        namesakes = Counter(listed.plain_id.casefold() for listed in slides)
        for listed in slides:
            found = inspect(listed.file, listed.entry.mpp) if listed.file else Inspection()
            slide = self._id_for(listed, found, is_shared=namesakes[listed.plain_id.casefold()] > 1)
            refusal = self._refusal(slide, listed, found)
            if refusal:
                self.problems.append(f"{slide} (line {listed.lines}): {refusal}")
            else:
                self._add_slide(slide, listed, found)

    def _file_of(self, listed: TableSlide) -> str:
        return relative_file(listed.file, self._study.folder) if listed.file else ""

    def _id_for(self, listed: TableSlide, found: Inspection, *, is_shared: bool) -> str:
        """Return the id that the study has for this slide, or else a new one."""
        plain = listed.plain_id
        same_file = self._old_by_file.get(self._file_of(listed))
        if same_file:
            return same_file.slide
        if listed.id_with_folders.casefold() in self._old and listed.rows[0].folders:
            return self._old[listed.id_with_folders.casefold()].slide
        old = self._old.get(plain.casefold())
        if old is None and not listed.file:
            old = self._old_by_number.get(plain.casefold())
        if old and not is_shared and (self._replace or not self._is_another_slide(old, listed, found)):
            return old.slide
        return listed.id_with_folders if old or is_shared else plain

    def _is_another_slide(self, old: Entry, listed: TableSlide, found: Inspection) -> bool:
        """Tell a slide that only shares its id with one of the study's from that one moved, or scanned again."""
        if not old.file:
            return False
        place = self._study.slide_path(old)
        if not listed.file:
            # A row that gives folders names its own file, even while that is missing.
            folders = listed.rows[0].folders
            return bool(folders and listed.namesakes) and folders[-1].casefold() != place.parent.name.casefold()
        is_same_place = self.cohort[old.slide.casefold()].file == self._file_of(listed)
        known = self._study.locator.known_fingerprint(old) or ("" if is_same_place else fingerprint_of(place))
        if known == (found.fingerprint or fingerprint_of(listed.file)):
            return False
        record = self.slide_records.get(old.slide.casefold())
        patients = {patient_key(old.patient), patient_key(record.entry.patient if record else old.patient)}
        patient = patient_key(listed.entry.patient)
        is_other_patient = bool(patient and any(patients)) and patient not in patients
        if not known:
            return is_other_patient and not is_same_place
        return is_other_patient or not is_same_place or self._study.locator.is_foreign(old)

    def _refusal(self, slide: str, listed: TableSlide, found: Inspection) -> str:
        if slide.casefold() in self._added:
            return "another slide of the table has this id; rename one of the files"
        old = self._old.get(slide.casefold())
        if old and not self._replace and self._is_another_slide(old, listed, found):
            return (
                f"the study already has another slide of this id ({old.file}), which stays. Rename the new file and "
                "its row; or, if it is to take that one's place, add --replace"
            )
        return ""

    def _add_slide(self, slide: str, listed: TableSlide, found: Inspection) -> None:
        key = slide.casefold()
        self._added.add(key)
        old = self.cohort.get(key)
        record = self.slide_records.get(key)
        file = self._file_of(listed)
        if old and old.file and not listed.files and self._study.slide_path(self._old[key]).exists():
            # The table is the whole cohort, but the folder holds only the new slides.
            file = old.file
            if not self._study.locator.is_foreign(self._old[key]):
                found = inspect(self._study.slide_path(self._old[key]), listed.entry.mpp or old.mpp)
        new = listed.entry.model_copy(
            update={
                "slide": slide,
                "file": file or (old.file if old else ""),
                "mpp": listed.entry.mpp or self._default_mpp(record, found),
            }
        )
        merged = self._merged(old, new, record) if old else Merged(new, new)
        entry = merged.entry
        fault = "" if entry.excluded else self._fault(entry, listed, found, has_file=bool(file))
        self._remark_on(entry, listed, found, fault)
        self.cohort[key] = entry.model_copy(update={"excluded": entry.excluded or fault})
        self.slide_records[key] = SlideRecord(
            entry=merged.recorded,
            fault=fault,
            fingerprint=found.fingerprint or (record.fingerprint if record else ""),
            file_mpp=found.mpp if found.fingerprint or not record else record.file_mpp,
        )

    def _default_mpp(self, record: SlideRecord | None, found: Inspection) -> float | None:
        """Return the resolution for a row that gives none. The file's does not undo one that an earlier table gave."""
        if record and found.mpp and found.mpp == record.file_mpp and "mpp" not in self._table.columns:
            return record.entry.mpp or found.mpp
        return found.mpp or (self._mpp if found.fingerprint else None)

    def _merged(self, old: Entry, new: Entry, record: SlideRecord | None) -> Merged:
        record = record or record_without_intake(old)
        before = record.entry
        # An exclusion that init made itself is judged anew.
        typed = old.model_copy(update={"excluded": ""}) if old.excluded == record.fault else old
        merged = merge(typed, new, before, table_excludes="excluded" in self._table.columns)
        for conflict in merged.conflicts:
            self.notes.append(
                f"{new.slide}: kept the {conflict.column} {conflict.kept} of cohort.csv, not {conflict.table}; "
                "to change it, edit cohort.csv"
            )
        entry = merged.entry.model_copy(update={"split": self._split(old, merged.entry, before)})
        return Merged(entry, merged.recorded)

    def _split(self, old: Entry, new: Entry, before: Entry) -> Split | None:
        if new.label == "borderline":
            return None
        if old.split not in SHARES:
            return new.split
        if new.split not in (None, old.split, before.split):
            cause = f"puts slide {new.slide} in {new.split}, but the study has it in {old.split}"
            raise StudyError(self._table.path, cause, "Correct the table, or start a new study.")
        return old.split

    def _fault(self, entry: Entry, listed: TableSlide, found: Inspection, *, has_file: bool) -> str:
        """Say why a slide cannot take part."""
        if listed.disagreement:
            return listed.disagreement
        if not has_file:
            return listed.file_fault
        if entry.label is None:
            return "no label"
        if "patient" in self._table.columns and not entry.patient:
            return "no patient id"
        remedy = "give the µm per pixel in a column mpp, or once for all slides (--mpp)"
        return found.fault or ("" if entry.mpp else f"no mpp: {found.no_mpp}{remedy}")

    def _remark_on(self, entry: Entry, listed: TableSlide, found: Inspection, fault: str) -> None:
        if entry.excluded:
            self.notes.append(f"{entry.slide}: excluded {entry.excluded}")
            return
        self.notes += found.remarks
        if fault:
            self.problems.append(f"{entry.slide} (line {listed.lines}): {fault}")
        elif len(listed.rows) > 1:
            self.notes.append(f"{entry.slide}: duplicated on lines {listed.lines}, which agree; counted once")
        if listed.is_respelt:
            self.notes.append(f"{entry.slide}: is '{listed.entry.slide}' in the table, as a spreadsheet would write it")
