"""How far the measures are from the masks of OCELOT and CAMELYON, and how long they take.

python benchmarks/measures.py error [CORPUS [FIELDS]]
python benchmarks/measures.py speed
python benchmarks/measures.py intervals

CORPUS is a folder with labels.csv, images and masks, whose rows of the source "camelyon" are used. FIELDS limits how
many fields of each set are scored. The reference is scikit-image's measure of each mask.
"""

import csv
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from measuring import machine
from mosaics import unseen_fields
from ocelot import CANCER, OCELOT, UNKNOWN
from PIL import Image
from scipy import ndimage, special
from skimage.measure import label, regionprops

from napari_softmoe import Heatmap, load_model, open_slide
from napari_softmoe.core.geometry import Grid, area_mm2
from napari_softmoe.heatmaps.findings import Findings
from napari_softmoe.heatmaps.measures import Measures
from napari_softmoe.heatmaps.outline import contour_polygons, mask_polygons
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.reports.statistics.overlap import Overlap, overlap_intervals
from napari_softmoe.reports.statistics.sizes import bland_altman
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.slides.tissue import Tissue

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from made.heatmaps import fine_heatmap_of


def reference(mask: np.ndarray, mpp: float) -> tuple[float, float]:
    parts = regionprops(label(mask == CANCER))
    largest = max(parts, key=lambda part: part.area)
    return area_mm2(sum(part.area for part in parts), mpp), largest.feret_diameter_max * mpp / 1000


def outlines(heatmap: Heatmap, mask: np.ndarray) -> dict[str, shapely.Geometry]:
    """The first two show what measuring itself costs, and the last what the model adds to that."""
    patches = heatmap.finest_grid
    perfect = patches.mean_of(mask == CANCER, 1).astype(np.float32)
    unknown = mask_polygons(mask == UNKNOWN, 1)
    return {
        "the mask as a drawing": mask_polygons(mask == CANCER, 1),
        "the mask as a heatmap": contour_polygons(perfect, 0.5, patches) - unknown,
        "the starter": heatmap.outline - unknown,
    }


def errors(name: str, folder: Path, rows: list[dict[str, str]], most: int | None) -> None:
    scorer = Scorer(open_predictor(load_model()))
    masks = {row["slide"]: np.asarray(Image.open(folder / "masks" / f"{row['slide']}.png")) for row in rows}
    rows = [row for row in rows if (masks[row["slide"]] == CANCER).any()]
    rows = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))[:most]]
    truths, found = [], {}
    for row in rows:
        mask, mpp = masks[row["slide"]], float(row["mpp"])
        heatmap = scorer.whole(open_slide(folder / "images" / f"{row['slide']}.jpg", mpp))
        truths.append(reference(mask, mpp))
        for source, outline in outlines(heatmap, mask).items():
            measures = Measures(outline, heatmap.tissue, heatmap.measures.size, mpp)
            found.setdefault(source, []).append((measures.tumour_mm2, measures.largest_mm))
    area, diameter = np.mean(truths, axis=0)
    print(f"{name}: {len(rows)} fields with cancer. Mean area {area:.3f} mm², mean largest lesion {diameter:.2f} mm")
    for source, values in found.items():
        said = []
        for what, measured, true in zip(("area", "diameter"), np.transpose(values), np.transpose(truths), strict=True):
            agreement = bland_altman(measured, true)
            limits = f"{agreement['lower_limit']:+.3f} to {agreement['upper_limit']:+.3f}"
            said.append(
                f"{what} median error {np.median(abs(measured - true)):.3f}, bias {agreement['bias']:+.3f} ({limits})"
            )
        print(f"  {source}: {'; '.join(said)}", flush=True)


def error(corpus: str = "", fields: str = "") -> None:
    most = int(fields) if fields else None
    errors("OCELOT, unseen patients", OCELOT, unseen_fields(), most)
    if corpus:
        with Path(corpus, "labels.csv").open(encoding="utf-8") as stream:
            errors(
                "CAMELYON", Path(corpus), [row for row in csv.DictReader(stream) if row["source"] == "camelyon"], most
            )


def noise(side: int, grain: int, rng: np.random.Generator) -> np.ndarray:
    return ndimage.zoom(rng.standard_normal((side // grain + 2,) * 2, np.float32), grain)[:side, :side]


def made_up_section(rng: np.random.Generator) -> Heatmap:
    """Make up 200 mm² of tissue with a ragged edge and lumens on a scan of 20 x 20 mm, and ragged lesions on it."""
    x = np.linspace(-10, 10, 2500, dtype=np.float32)
    mask = (np.hypot(x, x[:, None]) + 0.25 * noise(2500, 50, rng) < 8.2) & (noise(2500, 30, rng) < 1.5)
    fine = special.expit(4 * noise(800, 24, rng) + noise(800, 4, rng) - 4)
    scored = Grid(80_000, 80_000, 800).mean_of(mask, 32) > 0.03
    heatmap = fine_heatmap_of(np.where(scored.repeat(8, 0).repeat(8, 1), fine, np.nan), 8, 800.0, mpp=0.25)
    return replace(heatmap, tissue=Tissue(mask, 32))


def speed() -> None:
    print(machine())
    for seed in range(3):
        heatmap = made_up_section(np.random.default_rng(seed))
        began, cpu = time.monotonic(), time.process_time()
        findings = Findings.of(heatmap)
        findings.paragraph()
        took = f"{time.monotonic() - began:.2f} s ({time.process_time() - cpu:.2f} s of CPU)"
        print(f"{heatmap.measures.tissue_mm2:.0f} mm², {len(findings.lesions)} lesions: outline and measures in {took}")


def intervals() -> None:
    """Simulate patients with one to three slides, whose IoU is skewed and whose tumours differ much in size."""
    rng = np.random.default_rng(0)
    for patients in (5, 10, 30):
        held = []
        for _ in range(400):
            owners = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
            ious, sizes = rng.beta(4, 2, patients)[owners], rng.lognormal(0, 1, len(owners))
            slides = [Overlap(iou * size, (1 - iou) * size, lesions=1) for iou, size in zip(ious, sizes, strict=True)]
            ends = [one["iou_ci"] for one in overlap_intervals(slides, list(map(str, owners))).values()]
            held.append([low <= 4 / 6 <= high for low, high in ends])
        mean, pooled = np.mean(held, axis=0)
        print(f"{patients} patients: the interval holds the mean IoU {mean:.0%} of the time, the pooled {pooled:.0%}")


if __name__ == "__main__":
    {"error": error, "speed": speed, "intervals": intervals}[sys.argv[1]](*sys.argv[2:])
