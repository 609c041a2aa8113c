"""The starter on its test patients, beside the linear yardstick trained on the same split; and at two resolutions.

python benchmarks/starter.py WORK
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from measuring import OURS
from mosaics import FIELD_MPP, unseen_fields, write_mosaic
from ocelot import CANCER, OCELOT, UNKNOWN, aucs, mask

from napari_softmoe import open_heatmap, open_study, score_slide
from napari_softmoe.geometry import Grid
from napari_softmoe.heatmaps.lesions import cell_polygons
from napari_softmoe.regions.regions import Region, Regions
from napari_softmoe.reports.overlap import measure_overlap, summarise
from napari_softmoe.reports.report import gather


def regions_of(field: str) -> Regions:
    """Turn the authors' mask into regions, pixel for pixel."""
    kinds = {"tumor": mask(field) == CANCER, "ignore": mask(field) == UNKNOWN}
    return Regions(tuple(Region(cell_polygons(m, Grid(1024, 1024, 1)), kind) for kind, m in kinds.items() if m.any()))


def held_out(folder: Path) -> None:
    if not (folder / "models" / "linear").exists():
        subprocess.run(
            [*OURS, "init", folder, "--table", OCELOT / "labels.csv", "--slides", OCELOT / "images"], check=True
        )
        subprocess.run([*OURS, "train", folder, "--recipe=linear", "--name=linear"], check=True)
    for model in ("linear", "starter"):
        subprocess.run([*OURS, "score", folder, "--model", model], check=True, capture_output=True)
    study = open_study(folder)
    regions = {entry.slide: regions_of(entry.slide) for entry in study.entries("test")}
    for row in gather(study).tables["models"]:
        heatmaps = {field: open_heatmap(study.heatmap_path(row["model"], field)) for field in regions}
        row["instance_auc"] = aucs({field: heatmap.logit for field, heatmap in heatmaps.items()})[1]
        print({name: row[name] for name in ("model", "auc", "auc_ci", "instance_auc", "tp", "fn", "tn", "fp", "brier")})
        for summary, figures in summarise([measure_overlap(heatmaps[f], regions[f]) for f in regions]).items():
            print(f"  {summary}:", {name: round(value, 3) for name, value in list(figures.items())[:5]})


def resolutions(work: Path) -> None:
    names = np.array([row["slide"] for row in unseen_fields()[::3][:25]], object).reshape(5, 5)
    # A field must fill whole tiles, so 0.26 and 0.52 mpp stand for 0.25 and 0.5.
    one, other = (score_slide(write_mosaic(work / f"{n}.tif", names, FIELD_MPP * 4 / n)) for n in (12, 6))
    both = one.scored & other.scored
    error, same = abs(one.probability - other.probability)[both], (one.positive == other.positive)[both].mean()
    print(f"{one.info.mpp:.2f} against {other.info.mpp:.2f} mpp, {both.sum()} cells: probability differs by ", end="")
    print(f"{error.mean():.3f} on average and {error.max():.2f} at most; {same:.1%} lie on the same side of the cutoff")


if __name__ == "__main__":
    held_out(Path(sys.argv[1]) / "ocelot")
    resolutions(Path(sys.argv[1]) / "slides")
