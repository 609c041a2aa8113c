"""What simulated dabs do to heatmaps of patients that the model never saw.

    python benchmarks/teaching.py WORK FOLD_SEED

It uses the models of folds.py, and trains them if WORK has none. Each dab goes on the largest error that is left.
What lies under the dabs is left out of the figures, both before and after.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
import torch
from cohort import source
from folds import FOLDS, Bench, both_looks, derived
from ocelot import CANCER, UNKNOWN, mask
from scipy import ndimage

from napari_softmoe import Heatmap, Regions
from napari_softmoe.heatmaps.embeddings import quantised
from napari_softmoe.heatmaps.heatmap import PatchLogits
from napari_softmoe.regions.regions import Region, areas_of
from napari_softmoe.teaching.corrector import HeatmapCorrector
from napari_softmoe.teaching.patches import laid_out
from napari_softmoe.teaching.strokes import agreeing_everywhere
from napari_softmoe.training.cached_scoring import CachedScorer
from napari_softmoe.training.data.examples import Example
from napari_softmoe.training.data.strokes import Tally
from napari_softmoe.training.data.tiles import Tile

DAB_UM = 120
MOSAIC_ROWS, MOSAIC_COLUMNS = 2, 4
SHOWN = (1, 3, 5, 10, 15, 20)


@dataclass(frozen=True)
class Case:
    """A heatmap to teach, and for each pixel of its fine map whether it is known to be tumour or not."""

    corrector: HeatmapCorrector
    tumour: np.ndarray
    other: np.ndarray


def recall(tally: Tally) -> float:
    return tally.tumour_outlined / max(1, tally.tumour)


def falsely_lit(tally: Tally) -> float:
    return 1 - tally.other_dark / max(1, tally.other)


def iou(tally: Tally) -> float:
    return tally.tumour_outlined / (tally.tumour + tally.other - tally.other_dark)


@dataclass(frozen=True)
class Step:
    """The untaught and the taught heatmap, on the pixels that no dab has touched."""

    before: Tally
    after: Tally

    def __add__(self, more: "Step") -> "Step":
        return Step(self.before + more.before, self.after + more.after)


@torch.no_grad()
def embeddings(scorer: CachedScorer, slide: Example) -> dict[tuple[int, int], np.ndarray]:
    section = slide.sections[0]
    cells = section.tiles("wide")
    tokens = scorer.cache.tokens([Tile(section, "wide", cell) for cell in cells])
    return dict(zip(cells, quantised(scorer.network.embed(tokens).numpy()), strict=True))


def pieced(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.block([list(arrays[start : start + MOSAIC_COLUMNS]) for start in range(0, len(arrays), MOSAIC_COLUMNS)])


def mosaic(scorer: CachedScorer, fields: Sequence[Example]) -> Case:
    """Lay fields side by side. Each is a whole number of tiles, so its scores are those that it would get there."""
    heatmaps = [both_looks(scorer, field) for field in fields]
    first = heatmaps[0]
    size = {"width": MOSAIC_COLUMNS * first.info.width, "height": MOSAIC_ROWS * first.info.height}
    info = first.info.model_copy(update=size | {"operating_point": scorer.predictor.operating_point})
    logits = PatchLogits(
        wide=pieced([one.patch_logits.wide for one in heatmaps]),
        close=pieced([one.patch_logits.close for one in heatmaps]),
    )
    together = replace(first, info=info, patch_logits=logits, quality=pieced([one.quality for one in heatmaps]))
    heatmap = derived(together, info, pieced([one.scored for one in heatmaps]))

    wide_rows, wide_columns = fields[0].sections[0].grid_of("wide").shape
    by_cell = {}
    for number, field in enumerate(fields):
        down, across = divmod(number, MOSAIC_COLUMNS)
        for (row, column), vectors in embeddings(scorer, field).items():
            by_cell[down * wide_rows + row, across * wide_columns + column] = vectors

    step = round(heatmap.finest_px)
    classes = pieced([mask(field.entry.slide) for field in fields])[step // 2 :: step, step // 2 :: step]
    known = (classes != UNKNOWN) & ~np.isnan(heatmap.finest)
    return Case(
        HeatmapCorrector(heatmap, laid_out(heatmap, by_cell)), known & (classes == CANCER), known & (classes != CANCER)
    )


def benign_slide(scorer: CachedScorer, slide: Example) -> Case:
    ungated = both_looks(scorer, slide)
    info = ungated.info.model_copy(update={"operating_point": scorer.predictor.operating_point})
    heatmap = derived(ungated, info, ungated.scored)
    shown = ~np.isnan(heatmap.finest)
    return Case(HeatmapCorrector(heatmap, laid_out(heatmap, embeddings(scorer, slide))), np.zeros_like(shown), shown)


def lit(heatmap: Heatmap) -> np.ndarray:
    return heatmap.finest >= heatmap.cutoff


def count(case: Case, heatmap: Heatmap, free: np.ndarray) -> Tally:
    tumour, other = case.tumour & free, case.other & free
    return Tally(tumour.sum(), (tumour & lit(heatmap)).sum(), other.sum(), (other & ~lit(heatmap)).sum())


def next_dab(errors: dict[str, np.ndarray]) -> tuple[str, int, int] | None:
    """Return the class, row and column of the innermost pixel of the largest error."""
    largest, dab = 0, None
    for kind, wrong in errors.items():
        parts, _ = ndimage.label(wrong)
        sizes = np.bincount(parts[wrong], minlength=1)
        if sizes.max() > largest:
            depth = ndimage.distance_transform_edt(np.pad(parts == sizes.argmax(), 1))[1:-1, 1:-1]
            largest, dab = sizes.max(), (kind, *np.unravel_index(depth.argmax(), depth.shape))
    return dab


def dabbing(case: Case, dabs: int, kinds: Sequence[str], wrong_every: int = 0) -> Iterator[Step]:
    """Yield the counts after each dab. With ``wrong_every``, every so manieth gets the opposite class."""
    untaught = shown = case.corrector.untaught
    free = np.ones_like(case.tumour)
    strokes: list[Region] = []
    for number in range(1, dabs + 1):
        errors = {"tumor": case.tumour & ~lit(shown), "other": case.other & lit(shown)}
        dab = next_dab({kind: errors[kind] & free for kind in kinds})
        if dab:
            kind, row, column = dab
            if wrong_every and number % wrong_every == 0:
                kind = "other" if kind == "tumor" else "tumor"
            centre = shapely.Point((column + 0.5) * untaught.finest_px, (row + 0.5) * untaught.finest_px)
            strokes.append(Region(areas_of(centre.buffer(DAB_UM / 2 / untaught.info.mpp)), kind))
            marks = case.corrector.marks(Regions(tuple(strokes)))
            free &= ~(marks.tumour | marks.other)
            # The simulated user agrees to each far change without looking.
            agreed = agreeing_everywhere(Regions(tuple(strokes)), untaught.info.width, untaught.info.height)
            shown = case.corrector.taught(agreed).heatmap
        yield Step(count(case, untaught, free), count(case, shown, free))


def pooled(cases: Sequence[Case], dabs: int, kinds: Sequence[str], wrong_every: int = 0) -> dict[int, Step]:
    curves = [list(dabbing(case, dabs, kinds, wrong_every)) for case in cases]
    nothing = Step(Tally(), Tally())
    return {number: sum((curve[number - 1] for curve in curves), nothing) for number in SHOWN if number <= dabs}


def gather_cases(bench: Bench) -> tuple[list[Case], list[Case]]:
    """Return each fold's mosaics of held-out fields, and its held-out benign atlas slides."""
    rng, size = np.random.default_rng(bench.seed), MOSAIC_ROWS * MOSAIC_COLUMNS
    mosaics, benign = [], []
    for number in range(FOLDS):
        scorer, slides = bench.scorer("starter", number), bench.held_out("starter", number)
        fields = rng.permutation([slide for slide in slides if source(slide.entry) == "ocelot"])
        mosaics += [mosaic(scorer, fields[start : start + size]) for start in range(0, len(fields) - size + 1, size)]
        atlas = [slide for slide in slides if source(slide.entry) == "atlas"]
        benign += [benign_slide(scorer, slide) for slide in atlas if not slide.entry.malignant]
    return mosaics, benign


def gap_closed(before: float, after: float) -> float:
    return (after - before) / (1 - before)


def report(mosaics: Sequence[Case], benign: Sequence[Case]) -> None:
    first = iou(sum((count(case, case.corrector.untaught, np.ones_like(case.tumour)) for case in mosaics), Tally()))
    print(f"First IoU {first:.3f}")
    for title, wrong_every in (("all dabs right", 0), ("one dab in five wrong", 5)):
        print(f"{len(mosaics)} mosaics, {title}")
        for dabs, step in pooled(mosaics, 20, ("tumor", "other"), wrong_every).items():
            before, after = iou(step.before), iou(step.after)
            print(
                f"  {dabs} dabs: IoU {after:.3f}, {gap_closed(first, after):.1%} of the gap;"
                f" untaught on the same pixels {before:.3f}, {gap_closed(before, after):.1%} of that gap"
            )
    print("The same mosaics, with 'not tumour' dabs alone")
    for dabs, step in pooled(mosaics, 20, ("other",)).items():
        before, after = step.before, step.after
        print(
            f"  {dabs} dabs: recall {recall(before):.3f} to {recall(after):.3f}, "
            f"IoU {iou(before):.3f} to {iou(after):.3f}"
        )
    print(f"{len(benign)} benign atlas slides")
    for dabs, step in pooled(benign, 5, ("other",)).items():
        before, after = falsely_lit(step.before), falsely_lit(step.after)
        print(f"  {dabs} dabs: {before:.2%} lit to {after:.2%}, so {1 - after / before:.0%} removed")


if __name__ == "__main__":
    report(*gather_cases(Bench(Path(sys.argv[1]).resolve(), int(sys.argv[2]))))
