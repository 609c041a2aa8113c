"""Whether the starter has learnt a lab's colours: held-out tiles of each source get the other source's colours.

    python benchmarks/recolouring.py WORK FOLD_SEED

It uses the wide look of the models of folds.py. Colours are moved by Reinhard's method, which training does not use:
a slide's mean and spread in CIELAB become those of the other source.
"""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from cohort import source
from folds import FOLDS, Bench, Variant
from skimage.color import lab2rgb, rgb2lab

from napari_softmoe.scoring.tiles import TileReader
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.training.cached_scoring import CachedScorer
from napari_softmoe.training.data.examples import Example
from napari_softmoe.training.data.samplers import PatchSampler
from napari_softmoe.training.data.tiles import PLAIN, Tile, read_tile
from napari_softmoe.training.resolved import resolve

TILES_PER_SLIDE = {"ocelot": 1, "atlas": 12}
OTHER_SOURCE = {"ocelot": "atlas", "atlas": "ocelot"}
GLASS_LIGHTNESS = 90


@dataclass(frozen=True)
class Sample:
    """Some wide tiles of one slide, with their pixels in CIELAB."""

    tiles: list[Tile]
    lab: np.ndarray

    @property
    def stained(self) -> np.ndarray:
        return self.lab[..., 0] < GLASS_LIGHTNESS

    def moments(self) -> np.ndarray:
        colours = self.lab[self.stained]
        return np.stack([colours.mean(0), colours.std(0)])

    def recoloured(self, moments: np.ndarray) -> np.ndarray:
        own_mean, own_spread = self.moments()
        mean, spread = moments
        moved = (self.lab - own_mean) / own_spread * spread + mean
        return (255 * lab2rgb(np.where(self.stained[..., None], moved, self.lab))).round().astype(np.uint8)


def known(slide: Example) -> bool:
    return source(slide.entry) == "ocelot" or (source(slide.entry) == "atlas" and not slide.entry.malignant)


@torch.no_grad()
def lit(scorer: CachedScorer, tokens: torch.Tensor) -> np.ndarray:
    return (scorer.network.wide(tokens).sigmoid() >= scorer.predictor.wide.operating_point.cutoff).numpy()


def main(bench: Bench) -> None:
    recipe = Variant().recipe()
    wide = resolve(recipe).spec.tiles.wide
    slides = list(filter(known, bench.slides.values()))
    sampler = PatchSampler(slides, recipe, recipe.fine.patches)
    samples = {}
    for slide in slides:
        tiles = sampler.tiles_of(slide, "wide", PLAIN)[: TILES_PER_SLIDE[source(slide.entry)]]
        reader = TileReader(open_slide(slide.sections[0].address), wide)
        pixels = np.stack([read_tile(tile, reader, recipe.augment) for tile in tiles])
        samples[slide] = Sample(tiles, rgb2lab(pixels).astype(np.float32))
    usual = {
        name: np.mean([samples[slide].moments() for slide in slides if source(slide.entry) == name], axis=0)
        for name in OTHER_SOURCE
    }

    patches, lit_patches = Counter(), Counter()
    for number in range(FOLDS):
        scorer = bench.scorer("starter", number)
        for slide in filter(known, bench.held_out("starter", number)):
            sample, name = samples[slide], source(slide.entry)
            pixels = torch.from_numpy(sample.recoloured(usual[OTHER_SOURCE[name]]))
            with torch.no_grad():
                recoloured = scorer.network.encode(scorer.network.normalise(pixels), "wide")
            tokens = {"own colours": scorer.cache.tokens(sample.tiles), "the other's colours": recoloured}
            shares = sampler.shares(sample.tiles)
            for colours, own in tokens.items():
                outlined = lit(scorer, own)
                for kind, share in zip(("tumour", "not tumour"), np.moveaxis(shares, -1, 0), strict=True):
                    patches[name, kind, colours] += share.sum()
                    lit_patches[name, kind, colours] += share[outlined].sum()
    for key in sorted(+patches):
        print(f"{', '.join(key)}: {lit_patches[key] / patches[key]:.1%} of patches lit")


if __name__ == "__main__":
    main(Bench(Path(sys.argv[1]).resolve(), int(sys.argv[2])))
