"""For adapting.py: training on whole slides of 40 mm², of which the malignant ones have 2% tumour."""

import resource
import shutil
from pathlib import Path

import numpy as np
import xxhash
from labs import Row, Split, ocelot_parts, study_of
from measuring import OURS, machine, timed
from mosaics import FIELD_MPP, write_mosaic
from ocelot import CANCER, UNKNOWN, mask
from sklearn.metrics import roc_auc_score
from wrapping import Wrapping

from napari_softmoe import Model, Prediction, Predictor, Study
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.scoring.batch import Batch, Job
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.study.owners import claim_folder

SIDE = 8
"""In fields of 0.63 mm²."""
TRAIN_SLIDES, TEST_SLIDES = 30, 20
LESION_FIELDS = 2
DONORS = 6
"""The training slides are of so many made-up patients. If these shared a field, leaving one out would prove nothing."""


class Remembering(Wrapping):
    """A mosaic repeats its fields, so each tile is scored once. This spares only what is not timed."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self.known: dict[int, np.ndarray] = {}

    def predict(self, tiles: np.ndarray) -> Prediction:
        keys = [xxhash.xxh3_64_intdigest(tile.tobytes()) for tile in tiles]
        for key, tile in zip(keys, tiles, strict=True):
            if key not in self.known:
                self.known[key] = self.inner.predict(tile[None]).logits[0]
        return Prediction(np.stack([self.known[key] for key in keys]))


def write_slides(
    folder: Path, fields: list[Row], count: int, donors: int, seed: int
) -> tuple[list[Row], dict[str, np.ndarray]]:
    """Piece slides together from benign fields. Every second one has two copies of a field of mostly cancer."""
    rng = np.random.default_rng(seed)
    benign = [row["slide"] for row in fields if row["label"] == "benign"]
    solid = [row["slide"] for row in fields if 0.5 < (mask(row["slide"]) == CANCER).mean() < 0.8]
    rows, layouts = [], {}
    for number in range(count):
        turn, donor = divmod(number // 2, donors)
        own_benign, own_solid = (np.array_split(names, donors)[donor] for names in (benign, solid))
        names = rng.choice(rng.permutation(own_benign)[:4], (SIDE, SIDE)).astype(object)
        if number % 2:
            y, x = rng.integers(SIDE - LESION_FIELDS, size=2)
            names[y, x : x + LESION_FIELDS] = own_solid[turn % len(own_solid)]
        name, patient = f"mosaic-{seed}-{number}", f"donor-{seed}-{donor}"
        path = write_mosaic(folder / f"{name}.tif", names, FIELD_MPP)
        rows.append(
            {"slide": name, "patient": patient, "label": ("benign", "malignant")[number % 2], "file": str(path)}
        )
        layouts[name] = names
    return rows, layouts


def report(name: str, study: Study, model: Model, layouts: dict[str, np.ndarray]) -> None:
    scorer = Scorer(Remembering(open_predictor(model, "cpu")))
    found = tumour = false = 0
    labels, scores, right, benign_lit = [], [], [], []
    for entry in study.entries("test"):
        with study.open_slide(entry) as slide:
            heatmap = scorer.whole(slide)
        truth = np.block([[mask(field)[16::32, 16::32] for field in line] for line in layouts[entry.slide]])
        lit = heatmap.lit[: len(truth), : len(truth)]
        labels.append(entry.malignant)
        scores.append(heatmap.verdict.measure)
        right += [heatmap.verdict.label == entry.label] * (heatmap.verdict.label != "none")
        if entry.malignant:
            found += (lit & (truth == CANCER)).sum()
            tumour += (truth == CANCER).sum()
            false += (lit & (truth != CANCER) & (truth != UNKNOWN)).sum()
        else:
            benign_lit.append(lit.mean())
    print(
        f"  {name}: IoU {found / (tumour + false):.3f}, {found / tumour:.1%} of the tumour outlined, "
        f"{np.mean(benign_lit):.1%} of benign slides lit, AUC {roc_auc_score(labels, scores):.2f}, "
        f"{sum(right)} of {len(right)} verdicts right",
        flush=True,
    )


def small_lesions(work: Path, start: Model) -> None:
    """The test slides are made of other patients' fields. The training is timed with a cache of its own, empty."""
    fields = ocelot_parts()[1]
    train, _ = write_slides(work / "mosaics", list(fields.train), TRAIN_SLIDES, DONORS, seed=0)
    test, layouts = write_slides(work / "mosaics", list(fields.test), TEST_SLIDES, 1, seed=1)
    study = study_of(work / "small lesions", Split(train, test))
    print(f"{TRAIN_SLIDES} mosaics of 40 mm², on {machine()}")
    if "adapted" not in study.model_names():
        jobs = [Job(study.slide_path(entry)) for entry in study.entries("train", "validation")]
        list(Batch(Scorer(Remembering(open_predictor(start, "cpu"))), claim_folder(study, start).folder).score(jobs))
        shutil.rmtree(cache := work / "small lesions" / "cache", ignore_errors=True)
        command = (*OURS, "train", study.folder, "--name=adapted", "--from", start.folder, "--device=cpu")
        seconds, megabytes = timed(*command, NAPARI_SOFTMOE_CACHE=str(cache))
        work_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        print(
            f"  Training took {seconds / 60:.1f} minutes, {work_s / 60:.1f} of processor time, and {megabytes:.0f} MB"
        )
    report("before", study, start, layouts)
    report("after", study, study.load_model("adapted"), layouts)
