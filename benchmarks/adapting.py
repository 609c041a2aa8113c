"""What a lab's first training gains, with every default, on sets that the starting model has never seen.

    python benchmarks/adapting.py WORK CORPUS [PART ...]

CORPUS is the folder that the shared corpus/build.py writes. The parts are breakhis, endometrium, oral, atlas, ocelot,
mosaics and encoder; by default all. With PART:N, only that number of training cases is tried. The starter has seen
oral, the atlas and OCELOT, so those start from `labs.other_start`. Finished trainings in WORK are not repeated.
With the variable WITHOUT_SCRATCH set, no model is trained from scratch, which is most of the work.
"""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from labs import (
    Quiet,
    Row,
    Split,
    joined,
    link,
    ocelot_parts,
    of_source,
    other_start,
    patients_of,
    rows_of,
    shuffled,
    study_of,
)
from ocelot import CANCER, DATA, UNKNOWN, mask
from sklearn.metrics import roc_auc_score
from small_lesions import small_lesions

from napari_softmoe import Model, Study, load_model, train_model
from napari_softmoe.training.cached_scoring import cached_scorer
from napari_softmoe.training.recipe import load_recipe

CURVE = (10, 20, 40, 80)
BESIDE_SCRATCH = 40
"""The number of cases at which a model is also trained from scratch."""
TEST_IMAGES = {"endometrium": 40, "oral": 80}
BREAKHIS_IMAGES = 8
ATLAS_FIELDS, ATLAS_FIELD_PX = 4, 768
DRAWN_FIELDS = 10


@dataclass(frozen=True)
class Figures:
    auc: float
    benign_lit: float
    malignant_lit: float
    iou: float

    def __str__(self) -> str:
        lit = f"lit {self.benign_lit:.1%} of benign and {self.malignant_lit:.1%} of malignant slides"
        return f"AUC {self.auc:.3f}, {lit}" + ("" if np.isnan(self.iou) else f", IoU {self.iou:.3f}")


def measure(study: Study, model: Model, *, masks: bool) -> Figures:
    """Score the test slides at the model's own cutoff and gate."""
    scorer = cached_scorer(model, load_recipe("starter"), "cpu")
    labels, scores, lit = [], [], []
    both = either = 0
    for entry in study.entries("test"):
        with study.open_slide(entry) as slide:
            heatmap = scorer.whole(slide)
        shown = heatmap.place_order().real
        if heatmap.verdict.measure is None:
            continue
        labels.append(entry.malignant)
        scores.append(heatmap.verdict.measure)
        lit.append((shown[~np.isnan(shown)] >= heatmap.cutoff).mean())
        if masks:
            truth = mask(entry.slide)
            outlined = np.kron(heatmap.lit, np.ones((32, 32), bool))[: len(truth), : len(truth)] & (truth != UNKNOWN)
            both += (outlined & (truth == CANCER)).sum()
            either += (outlined | (truth == CANCER)).sum()
    malignant, shares = np.array(labels), np.array(lit)
    iou = both / either if masks else np.nan
    return Figures(roc_auc_score(labels, scores), shares[~malignant].mean(), shares[malignant].mean(), iou)


def trained(study: Study, name: str, **options: object) -> Model:
    if name not in study.model_names():
        train_model(study, name, device="cpu", listener=Quiet(), **options)
    return study.load_model(name)


def compare(
    work: Path,
    title: str,
    splits: Sequence[Split],
    start: Model,
    *,
    scratch: bool,
    masks: bool = False,
    **options: object,
) -> None:
    """Train once for each split, and print the mean figures on its test slides."""
    figures: dict[str, list[Figures]] = {}
    kept = 0
    for number, split in enumerate(splits):
        study = study_of(work / f"{title} {number}", split)
        models = {"before": start, "after": trained(study, "adapted", start=start, **options)}
        if scratch and not os.environ.get("WITHOUT_SCRATCH"):
            models["from scratch"] = trained(study, "new", start="scratch")
        kept += models["after"].key == start.key
        for name, model in models.items():
            figures.setdefault(name, []).append(measure(study, model, masks=masks))
    print(f"{title}; the start was kept in {kept} of {len(splits)} runs")
    for name, own in figures.items():
        print(f"  {name}: {Figures(*np.mean([list(vars(one).values()) for one in own], axis=0))}", flush=True)


def by_turns(patients: Sequence[Sequence[Row]], folds: int = 3) -> list[Split]:
    """For a set with few patients: each is a test patient once."""
    ordered = sorted(patients, key=lambda own: own[0]["label"])
    parts = [joined(ordered[fold::folds]) for fold in range(folds)]
    return [Split(joined([other for other in parts if other is not part]), part) for part in parts]


def curve(work: Path, name: str, rows: Sequence[Row], start: Model, sizes: Sequence[int]) -> None:
    """For a set whose patients are unknown, so that an image stands for a case. That flatters every trained model."""
    images = patients_of(rows)
    test, rest = joined(images[: TEST_IMAGES[name]]), images[TEST_IMAGES[name] :]
    for size in sizes:
        split = Split(joined(rest[:size]), test)
        compare(work, f"{name}, {size} cases", [split], start, scratch=size == BESIDE_SCRATCH)


def atlas_fields(work: Path) -> list[Row]:
    """Cut each slide down to a few random fields that are mostly tissue. Whole, they are four times the work."""
    rows = []
    for row in rows_of(DATA / "atlas", "slides"):
        path = work / "atlas fields" / f"{row['slide']}.tif"
        if not path.exists():
            with tifffile.TiffFile(row["file"]) as tiff:
                pixels, resolution = tiff.pages[0].asarray(), tiff.pages[0].get_resolution(tifffile.RESUNIT.CENTIMETER)
            side = round(ATLAS_FIELD_PX * 0.778 * resolution[0] / 1e4)
            corners = np.array(list(np.ndindex(len(pixels) // side, pixels.shape[1] // side))) * side
            fields = [pixels[y : y + side, x : x + side] for y, x in np.random.default_rng(0).permutation(corners)]
            chosen = sorted(fields, key=lambda field: (field.min(-1) < 215).mean() < 0.5)[:ATLAS_FIELDS]
            path.parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(
                path,
                np.vstack([np.hstack(chosen[:2]), np.hstack(chosen[2:])]),
                resolution=resolution,
                resolutionunit="CENTIMETER",
            )
        rows.append(row | {"file": str(path)})
    return rows


def ocelot(work: Path, start: Model) -> None:
    split = ocelot_parts()[1]
    compare(work, "OCELOT, labels alone", [split], start, scratch=False, masks=True)
    for row in [row for row in split.train if row["label"] == "malignant"][:DRAWN_FIELDS]:
        link(DATA / "ocelot" / "masks" / f"{row['slide']}.png", work / "ten masks")
    drawn = {"masks": work / "ten masks", "mask_values": {2: "tumor", 1: "other"}}
    study = study_of(work / "OCELOT, ten drawn fields 0", split)
    trained(study, "adapted", start=start, **drawn)
    compare(work, "OCELOT, ten drawn fields", [split], start, scratch=False, masks=True)
    compare(
        work, "OCELOT, shuffled labels", [Split(shuffled(split.train, 0), split.test)], start, scratch=False, masks=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*")
    given = parser.parse_args()
    work, corpus = given.work.resolve(), given.corpus.resolve()

    def oral(sizes: Sequence[int]) -> None:
        curve(work, "oral", of_source(DATA / "fields", "oral"), other_start(work), sizes)

    def encoder(_: object) -> None:
        images = patients_of(of_source(DATA / "fields", "oral"))
        split = Split(joined(images[80:100]), joined(images[:12]))
        compare(
            work,
            "oral on DINOv2-base, 20 cases",
            [split],
            other_start(work),
            scratch=False,
            trunk="hf-hub:facebook/dinov2-base",
        )

    parts = {
        "breakhis": lambda _: compare(
            work,
            "breakhis",
            by_turns(patients_of(of_source(corpus, "breakhis"), BREAKHIS_IMAGES)),
            load_model(),
            scratch=True,
        ),
        "endometrium": lambda sizes: curve(work, "endometrium", of_source(corpus, "endometrium"), load_model(), sizes),
        "oral": oral,
        "atlas": lambda _: compare(
            work, "atlas", by_turns(patients_of(atlas_fields(work))), other_start(work), scratch=True
        ),
        "ocelot": lambda _: ocelot(work, other_start(work)),
        "mosaics": lambda _: small_lesions(work, other_start(work)),
        "encoder": encoder,
    }
    for part in given.parts or parts:
        name, _, size = part.partition(":")
        parts[name]([int(size)] if size else CURVE)


if __name__ == "__main__":
    main()
