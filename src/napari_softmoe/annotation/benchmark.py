"""A study's finished drawings as a folder that another lab can score its heatmaps against."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from napari_softmoe.annotation.drawings import annotators, drawn_files
from napari_softmoe.core.errors import StudyError
from napari_softmoe.core.storage import RESEARCH_USE, replacing_folder, require_new_folder, write_csv, write_text
from napari_softmoe.regions.files import read_regions, write_regions
from napari_softmoe.slides.address import scene_id
from napari_softmoe.study.aliases import aliases_for
from napari_softmoe.study.study import Study

MANIFEST = "manifest.csv"
_COLUMNS = ("slide", "annotator", "file", "organ", "label", "split", "status", "heatmap_seen", "mpp", "fingerprint")
_README = f"""# Lesion benchmark

{RESEARCH_USE}

`regions/` has one folder per annotator, with one GeoJSON file per slide in QuPath's coordinates. The classes are
`Tumor`, `Ignore*` (left out of every figure) and `Reviewed` (if present, only this area counts); any other is not
tumour. A file with the status `no_tumor` says that the slide was looked at and holds none.

`{MANIFEST}` lists the files; `heatmap_seen` says whether the annotator had seen a model's heatmap. Drawings that
began as a model's outline have a folder of their own, ending in `-model-assisted`. The slides are not here.
Numbers stand for their names; a heatmap is matched with its drawing by the fingerprint of the slide's content.

To measure a model, score the slides and compare:

    napari-softmoe score SLIDES --model MODEL --out heatmaps
    napari-softmoe overlap heatmaps THIS_FOLDER
"""


def export_benchmark(study: Study, folder: Path) -> int:
    """Write the benchmark, with numbers for slides and annotators and no patient ids. Return the number of files."""
    require_new_folder(folder)
    numbers = {rater: f"annotator-{number}" for number, rater in enumerate(annotators(study), 1)}
    finished = [
        (one, regions) for one in drawn_files(study) if (regions := read_regions(one.path)).info.status != "draft"
    ]
    if not finished:
        raise StudyError(study.folder, "has no finished drawing", "Mark slides 'Done' or 'No tumour' in annotate.")
    # People put a patient's name into a file's name.
    aliases = aliases_for(study.folder, "Slide", {("", drawn.scene.entry.slide) for drawn, _ in finished})
    rows = []
    with replacing_folder(folder) as scratch:
        for drawn, regions in finished:
            entry = drawn.scene.entry
            alias = scene_id(aliases["", entry.slide], drawn.scene.number)
            info = regions.info.model_copy(update={"slide": alias})
            annotator = numbers[drawn.rater] + ("-model-assisted" if info.model_assisted else "")
            file = f"regions/{annotator}/{alias}.geojson"
            write_regions(replace(regions, info=info), scratch / file)
            rows.append(entry.model_dump() | info.model_dump() | {"annotator": annotator, "file": file})
        write_csv(scratch / MANIFEST, _COLUMNS, sorted(rows, key=lambda row: row["file"]))
        synthetic = "\nThese slides and regions are synthetic.\n" * study.settings.synthetic
        write_text(scratch / "README.md", _README + synthetic)
    return len(rows)


def benchmark_files(folder: Path) -> Iterator[tuple[str, str, Path]]:
    """Yield (annotator, slide, file) for a benchmark folder."""
    if not (folder / MANIFEST).is_file():
        raise StudyError(folder, f"is not a benchmark: it has no {MANIFEST}", "Make one with 'export benchmark'.")
    for path in sorted(folder.glob("regions/*/[!.]*.geojson")):
        yield path.parent.name, path.stem, path
