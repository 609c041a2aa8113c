"""The study that the starter learns from: OCELOT, the atlas and the small fields, with the masks that they have.

The atlas has no masks, and most of the tissue on its malignant slides is benign. So a vision-language model looked at
nine of them and outlined what was plainly tumour and plainly not: model_labelled_regions.csv, in level-0 pixels. No
pathologist has checked those outlines. They train, and no accuracy figure is measured against them.
"""

import csv
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import shapely
from ocelot import DATA

from napari_softmoe.annotation.drawings import Scene
from napari_softmoe.annotation.session import AnnotationSession
from napari_softmoe.core.storage import write_csv
from napari_softmoe.regions.regions import Region, Regions, areas_of
from napari_softmoe.study.cohort import Entry
from napari_softmoe.study.intake.run import take_in
from napari_softmoe.study.study import Study, is_study, open_study
from napari_softmoe.training.folds import with_splits

FOLDERS = {"ocelot": "images", "atlas": "slides", "fields": "images"}
SOURCES = ("ocelot", "atlas", "oral", "ebhi", "wsss4luad")
"""Only the first two validate. The others are tested only when they are left out whole."""
IMMUNOSTAINS = {"ebhi-norma-GT2100256-1-400-004", "ebhi-norma-GT2100256-1-400-005"}
COLUMNS = ("slide", "patient", "organ", "label", "mpp", "split", "source")


def _link(target: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / target.name).unlink(missing_ok=True)
    (folder / target.name).symlink_to(target)


def _add_regions(study: Study) -> None:
    table = Path(__file__).with_name("model_labelled_regions.csv")
    with table.open(encoding="utf-8") as stream, closing(AnnotationSession(study, "model-labelled", ())) as drawings:
        for row in csv.DictReader(stream):
            tumour, other = shapely.from_wkt([row["tumour"], row["other"]])
            regions = Regions((Region(areas_of(tumour)), Region(areas_of(tumour | other), "reviewed")))
            drawings.receive(Scene(study.entry(row["slide"])), regions, "done", heatmap_seen=False)


def shared_study(work: Path) -> Study:
    """Gather every slide as a training slide. `split` shares them out."""
    if not is_study(work / "study"):
        rows = []
        for name, images in FOLDERS.items():
            for path in (DATA / name / images).iterdir():
                _link(path, work / "slides")
            for path in (DATA / name).glob("masks/*.png"):
                _link(path, work / "study" / "masks")
            with (DATA / name / "labels.csv").open(encoding="utf-8") as stream:
                rows += [{"source": name, "split": "train"} | row for row in csv.DictReader(stream)]
        for row in rows:
            row["patient"] = row["patient"] or f"anyone of {row['source']}"
        write_csv(work / "labels.csv", COLUMNS, [row for row in rows if row["slide"] not in IMMUNOSTAINS])
        take_in(work / "study", work / "labels.csv", work / "slides")
        _add_regions(open_study(work / "study"))
    return open_study(work / "study")


def source(entry: Entry) -> str:
    return dict(entry.other)["source"]


def parts(entries: Sequence[Entry], count: int, seed: int) -> list[list[Entry]]:
    """Deal out patients in turn: OCELOT's, the atlas's benign cases and its malignant ones, each shuffled."""
    rng = np.random.default_rng(seed)
    groups = [
        [entry for entry in entries if source(entry) == "ocelot"],
        *(
            [entry for entry in entries if (source(entry), entry.label) == ("atlas", label)]
            for label in ("benign", "malignant")
        ),
    ]
    number = {}
    for group in groups:
        patients = rng.permutation(sorted({entry.patient for entry in group}))
        number |= {patient: turn % count for turn, patient in enumerate(patients)}
    measured = [entry for group in groups for entry in group]
    return [[entry for entry in measured if number[entry.patient] == part] for part in range(count)]


def split(study: Study, test: Sequence[Entry], seed: int, sources: Sequence[str]) -> Study:
    """Hold out ``test``. A fifth of the other patients sets the operating points, and the rest trains."""
    rest = [entry for entry in study.entries() if entry not in test and source(entry) in sources]
    validation = parts(rest, 5, seed)[0]
    return with_splits(
        study, {"train": [e for e in rest if e not in validation], "validation": validation, "test": test}
    )
