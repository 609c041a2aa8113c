"""Check scoring on a CUDA GPU: error against float32, speed, and the paper's architecture in under 5 GB.

    python benchmarks/gpu.py [WORK]

It needs no slides, and exits 1 if a bound is missed.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from paper_model import BAG, random_model
from scipy.special import expit

from napari_softmoe import load_model
from napari_softmoe.models.predictor import Predictor
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.workflows.practice_slides import draw_slide


def probabilities(predictor: Predictor, tiles: np.ndarray) -> np.ndarray:
    return expit(predictor.predict(tiles).logits).mean((1, 2))


def per_second(predictor: Predictor, bag: np.ndarray) -> float:
    predictor.predict(bag)
    began = time.monotonic()
    for _ in range(10):
        predictor.predict(bag)
    return 10 * len(bag) / (time.monotonic() - began)


def main(work: Path) -> bool:

    bag = draw_slide(1792, 1792, 1, 500).pixels.reshape(8, 224, 8, 224, 3).swapaxes(1, 2).reshape(64, 224, 224, 3)
    fast, exact = open_predictor(load_model(), "cuda"), open_predictor(load_model(), "cpu", exact=True)
    error = abs(probabilities(fast, bag) - np.concatenate([probabilities(exact, part) for part in np.split(bag, 16)]))
    print(f"{torch.cuda.get_device_name()}; {fast.runtime}")
    print(f"Starter: {per_second(fast, bag):.0f} tiles/s; error mean {error.mean():.4f}, max {error.max():.3f}")
    del fast
    torch.cuda.reset_peak_memory_stats()
    rate, peak = per_second(open_predictor(random_model(work), "cuda"), BAG), torch.cuda.max_memory_allocated() / 1e9
    print(f"The paper's architecture, random weights: {rate:.0f} tiles/s, {peak:.2f} GB")
    return error.mean() <= 0.01 and error.max() <= 0.1 and peak < 5


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1] if sys.argv[1:] else "demo/benchmark")))
