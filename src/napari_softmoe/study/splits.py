"""The split of a cohort by patient: drawing it, and checking it."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from napari_softmoe.core.errors import StudyError, UsageError
from napari_softmoe.core.ids import patient_key
from napari_softmoe.core.storage import digest
from napari_softmoe.core.words import counted
from napari_softmoe.study.cohort import SHARES, Entry, Split
from napari_softmoe.study.labels import Label

_ENOUGH_TEST_PATIENTS = 10
"""Of each label. The 95% interval of 10 right out of 10 reaches down to 72%."""


def check_split(cohort: Sequence[Entry], source: object) -> None:
    """Refuse a cohort in which a patient is in two of train, validation and test, or a slide is listed twice."""
    first: dict[str, Entry] = {}
    for entry in (entry for entry in cohort if not entry.excluded):
        if entry.label is None or entry.split is None or (entry.label == "borderline") != (entry.split == "gray_zone"):
            cause = f"slide {entry.slide} has label '{entry.label or ''}' and split '{entry.split or ''}'"
            raise StudyError(source, cause, "Give it both; borderline slides, and only they, are in gray_zone.")
        other = first.setdefault(entry.person, entry) if entry.split in SHARES else entry
        if other.split != entry.split:
            also = f" (also written {other.patient})" if other.patient != entry.patient else ""
            raise StudyError(
                source,
                f"the split leaks: patient {entry.patient}{also} has slide {other.slide} in {other.split} "
                f"and slide {entry.slide} in {entry.split}",
                "Put all slides of a patient in one split.",
            )
    for slide, count in Counter(entry.slide.casefold() for entry in cohort if not entry.excluded).items():
        if count > 1:
            raise StudyError(source, f"lists slide {slide} {count} times", "Keep one of the rows.")


def parse_shares(text: str) -> tuple[float, ...]:
    """Read the shares of train, validation and test, as in ``60/10/30``."""
    parts = re.split(r"\s*[/,:]\s*|\s+", text.replace("%", "").strip())
    shares = [float(part) for part in parts if re.fullmatch(r"\d*\.?\d+", part)]
    adds_up = any(math.isclose(sum(shares), whole, rel_tol=0.011) for whole in (1, 100))
    if not len(parts) == len(shares) == len(SHARES) or not all(shares) or not adds_up:
        remedy = "Give those of train, validation and test, as in 60/10/30."
        raise UsageError(f"--shares {text}", "is not three shares above 0 that add up to 100", remedy)
    return tuple(share / sum(shares) for share in shares)


def small_test_set(cohort: Sequence[Entry]) -> str:
    """Say that the test patients are too few to measure a model on; nothing if they are enough."""
    tested = {(entry.person, entry.malignant) for entry in cohort if entry.split == "test" and not entry.excluded}
    malignant = sum(is_malignant for _, is_malignant in tested)
    benign = len(tested) - malignant
    if min(malignant, benign) >= _ENOUGH_TEST_PATIENTS:
        return ""
    return (
        f"The test set is too small to measure a model: it has {counted(malignant, 'patient')} with a malignant slide "
        f"and {benign} with a benign one. With under {_ENOUGH_TEST_PATIENTS} of each, even a perfect result fits a "
        "model that gets one in four wrong. Add slides, or make a new study with a test set of 40% (--shares 50/10/40)."
    )


def assign_splits(cohort: Sequence[Entry], seed: int, shares: Sequence[float] = ()) -> list[Entry]:
    """Split the slides that have no split yet by patient, by default 70/15/15. Those that have one keep it.

    Patients are drawn in an order that depends on the seed alone, not on the table's. Patients with benign slides,
    malignant slides or both are shared out separately, so that a small cohort has both labels in every split.
    """
    wanted = dict(zip(SHARES, shares, strict=True)) if shares else SHARES
    patients: dict[str, list[Entry]] = {}
    for entry in cohort:
        if not entry.excluded and entry.label != "borderline":
            patients.setdefault(entry.person, []).append(entry)
    # An excluded slide may have been trained on before it was excluded, so it still pins its patient.
    splits: dict[str, Split] = {entry.person: entry.split for entry in cohort if entry.split and entry.split in SHARES}
    slides_of_kind: Counter[tuple[frozenset[Label | None], Split]] = Counter()
    labels_present: set[tuple[Label | None, Split]] = set()
    for person in sorted(patients, key=lambda person: (person not in splits, _random_key(seed, patients[person][0]))):
        kind = frozenset(entry.label for entry in patients[person])
        count = len(patients[person])
        if person not in splits:
            lacking = [split for split in SHARES if any((label, split) not in labels_present for label in kind)]
            load = {split: (slides_of_kind[kind, split] + count / 2) / share for split, share in wanted.items()}
            splits[person] = lacking[0] if lacking else min(load, key=load.__getitem__)
        slides_of_kind[kind, splits[person]] += count
        labels_present |= {(label, splits[person]) for label in kind}

    def with_split(entry: Entry) -> Entry:
        if entry.split or entry.excluded:
            return entry
        return entry.model_copy(update={"split": "gray_zone" if entry.label == "borderline" else splits[entry.person]})

    return [with_split(entry) for entry in cohort]


def _random_key(seed: int, entry: Entry) -> str:
    """Draw a patient's place in the order, by the id as it is written: a seed gives the split that it always gave."""
    return digest(seed, entry.patient.casefold() if patient_key(entry.patient) else entry.person)
