"""Whether a change would make a better starter: less benign tissue lit at the same recall, on sources left out whole.

    python benchmarks/next_starter.py WORK CORPUS

CORPUS is as for adapting.py. "More labs" is the starter, trained further on the other half of the sources.
The starter has seen all of OCELOT, so the IoU there only shows what a change would lose.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from adapting import BREAKHIS_IMAGES, trained
from labs import Row, Split, joined, link, mask_of, ocelot_parts, of_source, patients_of, study_of
from ocelot import CANCER, UNKNOWN
from PIL import Image
from wrapping import Wrapping

from napari_softmoe import Heatmap, Prediction, load_model, open_slide
from napari_softmoe.heatmaps.fine_map import seamless
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.training.cached_scoring import cached_scorer
from napari_softmoe.training.cutoffs import LEVELS, reaching
from napari_softmoe.training.recipe import load_recipe

HALVES = (("breakhis", "camelyon"), ("endometrium", "osteosarcoma", "ocdc", "brecahad"))
MOST_PATIENTS = 80


class Mirrored(Wrapping):
    def predict(self, tiles: np.ndarray) -> Prediction:
        return Prediction(self.inner.predict(np.ascontiguousarray(tiles[:, :, ::-1])).logits[:, :, ::-1])


def ungated(scorer: Scorer, row: Row) -> Heatmap:
    with open_slide(row["file"], mpp=float(row["mpp"])) as slide:
        info = scorer.describe(slide).model_copy(update={"operating_point": None})
        return scorer.begin(slide, info).finish(slide, scorer)


def reach(row: Row, heatmap: Heatmap, fine: np.ndarray) -> np.ndarray:
    """Count the tumour and the benign places that reach each level. Without a mask, an image is all of its label."""
    truth = np.full(fine.shape, CANCER if row["label"] == "malignant" else 0)
    if mask_of(row).exists():
        mask = np.pad(np.asarray(Image.open(mask_of(row))), (0, 1), constant_values=UNKNOWN)
        centres = (((np.arange(n) + 0.5) * heatmap.finest_px).astype(int) for n in fine.shape)
        truth = mask[np.ix_(*(at.clip(0, n - 1) for at, n in zip(centres, mask.shape, strict=True)))]
    shown = ~np.isnan(heatmap.place_order().real) & (truth != UNKNOWN)
    parts = (fine[shown & (truth == CANCER)], fine[shown & (truth != CANCER)])
    return np.array([(part[:, None] >= [0, *LEVELS[1:]]).sum(0) for part in parts])


def candidates(scorers: dict[str, Scorer], row: Row) -> dict[str, np.ndarray]:
    heatmaps = {name: ungated(scorer, row) for name, scorer in scorers.items()}
    plain = heatmaps["starter"]
    close, wide = plain.patch_logits.close, plain.patch_logits.wide
    mirrored = heatmaps["mirrored"].patch_logits.close
    maps = {
        "the starter": plain.fine,
        "both looks averaged": seamless((close + wide) / 2, plain.info.patches),
        "averaged with the mirror image": seamless((close + mirrored) / 2, plain.info.patches),
        "more labs": heatmaps["more labs"].fine,
    }
    return {name: reach(row, plain, fine) for name, fine in maps.items()}


def counts_of(scorers: dict[str, Scorer], rows: Sequence[Row]) -> dict[str, np.ndarray]:
    each = [candidates(scorers, row) for row in rows]
    return {name: np.sum([one[name] for one in each], axis=0) for name in each[0]}


def mean_share(sources: Sequence[np.ndarray], kind: int) -> np.ndarray:
    return np.mean([counts[kind] / counts[kind, 0] for counts in sources if counts[kind, 0]], axis=0)


def main(work: Path, corpus: Path) -> None:
    starter = load_model()
    recipe = load_recipe("starter")
    scorers = {
        "starter": cached_scorer(starter, recipe, "cpu"),
        "mirrored": Scorer(Mirrored(open_predictor(starter, "cpu"))),
    }
    rows = {
        name: joined(patients_of(of_source(corpus, name), BREAKHIS_IMAGES)[:MOST_PATIENTS])
        for half in HALVES
        for name in half
    }
    ocelot = ocelot_parts()[1]
    for number, (learnt, left_out) in enumerate((HALVES, HALVES[::-1])):
        train = [*ocelot.train, *(row for name in learnt for row in rows[name])]
        study = study_of(work / f"more labs {number}", Split(train, []))
        for path in filter(Path.exists, map(mask_of, train)):
            link(path, study.folder / "masks")
        model = trained(
            study, "more", start=starter, masks=study.folder / "masks", mask_values={2: "tumor", 1: "other"}
        )
        scorers["more labs"] = cached_scorer(model, recipe, "cpu")
        sources = [counts_of(scorers, rows[name]) for name in left_out]
        on_ocelot = counts_of(scorers, ocelot.test)
        cutoff = starter.spec.operating_point.cutoff
        recall = reaching(mean_share([one["the starter"] for one in sources], 0), cutoff)
        print(
            f"{', '.join(left_out)}, at a recall of {recall:.1%}"
            + "; training kept the starter" * (model.key == starter.key)
        )
        for name, (tumour, other) in on_ocelot.items():
            tumour_lit, benign_lit = (mean_share([one[name] for one in sources], kind) for kind in (0, 1))
            own = np.interp(recall, tumour_lit[::-1], LEVELS[::-1])
            iou = reaching(tumour, own) / (tumour[0] + reaching(other, own))
            print(
                f"  {name}: {reaching(benign_lit, own):.1%} of benign tissue lit; IoU {iou:.3f} on OCELOT", flush=True
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
