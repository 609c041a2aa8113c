"""The paper's full architecture, with RANDOM weights, scoring one bag. It needs 8 GB of disk and 10 GB of memory.

python benchmarks/paper_model.py WORK
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from measuring import machine, peak_mb, timed
from torch.utils.flop_counter import FlopCounterMode

from napari_softmoe import Model, load_model
from napari_softmoe.core.storage import write_record
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.models.spec import Architecture, ModelSpec, Preprocessing
from napari_softmoe.models.weights import build_network, save_weights

SPEC = ModelSpec(name="paper architecture, RANDOM weights", architecture=Architecture(), mpp=0.25)
BAG = np.random.default_rng(0).integers(256, size=(64, 256, 256, 3), dtype=np.uint8)


def multiply_adds(architecture: Architecture, preprocessing: Preprocessing) -> int:
    """Count them for one instance."""
    with torch.device("meta"):
        network = build_network(architecture, preprocessing).eval().requires_grad_(False)
        with FlopCounterMode(display=False) as counter:
            network.outputs(
                torch.empty(1, preprocessing.input_px, preprocessing.input_px, 3, dtype=torch.uint8), "close"
            )
    return counter.get_total_flops() // 2


def random_model(work: Path) -> Model:
    """Write the model in another process, so that this one's memory is that of scoring alone."""
    if not (work / "paper" / "model.json").exists():
        timed(sys.executable, __file__, work / "paper", "write")
    return load_model(work / "paper")


def main(work: Path, *options: str) -> None:
    if "write" in options:
        work.mkdir(parents=True, exist_ok=True)
        save_weights(build_network(SPEC.architecture, SPEC.preprocessing).state_dict(), work / "weights.safetensors")
        write_record(work / "model.json", SPEC)
        return
    model = random_model(work)
    predictor = open_predictor(model, "cpu")
    began = time.monotonic()
    batch, _ = predictor.capacity()
    loaded = time.monotonic()
    logits = np.concatenate([predictor.predict(part).logits for part in np.split(BAG, len(BAG) // batch)])
    print(f"{machine()}; {predictor.runtime}")
    print(f"{model.name}: {(model.folder / 'weights.safetensors').stat().st_size / 1e9:.2f} GB")
    print(f"Loaded in {loaded - began:.0f} s; one bag in {time.monotonic() - loaded:.0f} s; peak {peak_mb():.0f} MB")
    print(f"{64 * multiply_adds(SPEC.architecture, SPEC.preprocessing) / 1e12:.2f} T multiply-adds per bag")
    print(f"{np.isfinite(logits).sum()} finite logits")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
