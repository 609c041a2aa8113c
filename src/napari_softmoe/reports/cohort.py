"""The report's account of the cohort, and its further columns."""

from collections import Counter
from collections.abc import Sequence

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.ids import patient_key
from napari_softmoe.core.words import counted
from napari_softmoe.reports import figures
from napari_softmoe.reports.contents import Contents
from napari_softmoe.reports.statistics.groups import in_ranges
from napari_softmoe.study.cohort import SHARES, Entry
from napari_softmoe.study.study import Study

MAX_GROUPS = 50
_OWN_COLUMNS = ("organ", "mpp")


def add_cohort(contents: Contents, study: Study, *, with_reasons: bool = True) -> None:
    """Count the slides of each split, and list those that were excluded."""
    boxes = {}
    for split in (*SHARES, "gray_zone"):
        part = study.entries(split)
        counts = {label: sum(entry.label == label for entry in part) for label in ("benign", "borderline", "malignant")}
        patients = len({entry.person for entry in part})
        contents.add("cohort", split=split, slides=len(part), patients=patients, **counts)
        for organ, slides in sorted(Counter(entry.organ for entry in part if entry.organ).items()):
            malignant = sum(entry.malignant for entry in part if entry.organ == organ)
            contents.add("cohort_organs", split=split, organ=organ, slides=slides, malignant=malignant)
        boxes[split] = (
            f"{split.capitalize()}\n{counted(len(part), 'slide')}, {counted(patients, 'patient')}\n"
            f"{counts['malignant']} malignant, {counts['benign']} benign"
        )
    excluded = [entry for entry in study.cohort if entry.excluded]
    for entry in excluded:
        contents.add("excluded", slide=entry.slide, reason=entry.excluded if with_reasons else "")
    aside = [f"{len(excluded)} excluded"]
    if with_reasons:
        reasons = Counter(entry.excluded.partition(":")[0][:24] for entry in excluded)
        aside += [f"({count} {reason})" for reason, count in reasons.most_common(3)]
    aside.append(f"{len(study.entries('gray_zone'))} borderline, kept apart")
    unit = "patient" if any(patient_key(entry.patient) for entry in study.entries()) else "slide"
    chart = figures.flow_chart(
        f"{len(study.cohort)} slides in the table",
        "\n".join(aside),
        [boxes[split] for split in SHARES],
        f"{len(study.entries(*SHARES))} slides, split by {unit}",
    )
    contents.add_figure("flow", chart)


def _columns_of(entry: Entry) -> dict[str, str]:
    return {"organ": entry.organ, "mpp": f"{entry.mpp:.3g}" if entry.mpp else "", **dict(entry.other)}


def column_values(study: Study, columns: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return the text in each of some columns of cohort.csv, by its header there and then by slide."""
    rows = {entry.slide: _columns_of(entry) for entry in study.entries("test")}
    headers = {header.casefold(): header for entry in study.cohort for header in _columns_of(entry)}
    found = {}
    for column in columns:
        header = headers.get(column.strip().casefold())
        if header is None:
            remedy = f"Choose from {', '.join(headers.values() or _OWN_COLUMNS)}, or add the column to cohort.csv."
            raise UsageError(f"--by {column}", "is no column that slides can be grouped by", remedy)
        found[header] = in_ranges({slide: row.get(header, "") for slide, row in rows.items()})
        count = len({text.casefold() for text in found[header].values()})
        if count > MAX_GROUPS:
            cause = f"has {count} different values among the test slides, and the limit is {MAX_GROUPS}"
            raise UsageError(f"--by {column}", cause, "Add a column that puts them into a few groups.")
    return found
