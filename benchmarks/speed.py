"""Speed and memory of whole commands, on 40x mosaics of real tissue.

    python benchmarks/speed.py WORK [--wsinfer PROGRAM] [PART ...]

The parts are foci, tumour, memory and graph; by default all. PROGRAM is wsinfer in an environment of its own, made
with pip install wsinfer torch torchvision "zarr<3" "tiffslide<3" "tifffile<2025.5.21".
"""

import argparse
import csv
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from measuring import OURS, machine, timed
from mosaics import gigapixel, pure_tumour, tissue, with_focus, write_mosaic

from napari_softmoe import Heatmap, load_model, open_heatmap
from napari_softmoe.heatmaps.heatmap import Look
from napari_softmoe.models.engine import choose_engine
from napari_softmoe.models.openvino_runtime import OpenVinoRuntime
from napari_softmoe.models.runnable import runnable_of

RUNS = {"default": (), "--quick": ("--quick",)}


@dataclass(frozen=True)
class Run:
    heatmap: Heatmap
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        skipped = 0 if self.heatmap.look is None else (self.heatmap.look == Look.SKIPPED).sum()
        tiles = self.heatmap.scored.sum()
        return f"{tiles} tiles, {skipped / tiles:.0%} skipped, {self.seconds:.1f} s, {self.megabytes:.0f} MB"


def score(slide: Path, *options: str) -> Run:
    out = slide.parent.parent / "out"
    shutil.rmtree(out, ignore_errors=True)
    seconds, megabytes = timed(*OURS, "score", slide, "--out", out, "--device=cpu", *options)
    return Run(open_heatmap(out / f"{slide.stem}.ome.zarr"), seconds, megabytes)


def compare(slide: Path, names: list[str]) -> dict[str, Run]:
    runs = {name: score(slide, *RUNS[name]) for name in names}
    for name, run in runs.items():
        print(f"  {name}: {run}", flush=True)
    return runs


def wsinfer(program: str, slide: Path) -> tuple[float, int]:
    """Return WSInfer's seconds and number of tiles, with the starter's close look."""
    work = slide.parent.parent / "wsinfer"
    if not work.exists():
        timed(*OURS, "export", "wsinfer", "starter", "--out", work / "model")
        (work / ".wsinfer-zoo").mkdir()
        (work / ".wsinfer-zoo" / "wsinfer-zoo-registry.json").write_text('{"models": {}}')
    for name in ("in", "out"):
        shutil.rmtree(work / name, ignore_errors=True)
    (work / "in").mkdir()
    (work / "in" / slide.name).symlink_to(slide)
    model = ("-p", work / "model" / "torchscript_model.pt", "-c", work / "model" / "config.json")
    # On two cores, large batches are slower. With no workers (-n 0), WSInfer fails as it writes its results.
    arguments = ("run", "-i", work / "in", "-o", work / "out", *model, "-n", 1, "-b", 4)
    seconds, _ = timed(program, *arguments, HOME=str(work), HF_HUB_OFFLINE="1")
    with (work / "out" / "model-outputs-csv" / f"{slide.stem}.csv").open() as stream:
        return seconds, len(list(csv.DictReader(stream)))


def foci(work: Path, program: str | None) -> None:
    names, share = with_focus(8, seed=0)
    slide = write_mosaic(work / "slides" / "foci.tif", np.pad(names, 1, constant_values=""), stated_mpp=0.25)
    print(f"{share.mean():.1%} tumour, in one focus")
    runs = compare(slide, list(RUNS))
    if program:
        seconds, tiles = wsinfer(program, slide)
        ratios = ", ".join(f"{name} {seconds / run.seconds:.2f}x" for name, run in runs.items())
        print(f"  WSInfer: {tiles} tiles, {seconds:.1f} s. Against it: {ratios}")


def tumour(work: Path) -> None:
    names = np.pad(pure_tumour(5), 1, constant_values="")
    print("Pure tumour")
    compare(write_mosaic(work / "slides" / "tumour.tif", names, stated_mpp=0.25), ["default"])


def memory(work: Path) -> None:
    """The maps of the whole slide are made, saved and drawn however little of it is scored."""
    run = score(gigapixel(work / "slides" / "giga.tif", 100_000), "--budget=10")
    print(f"A slide of 100,000 px square, all tissue, stopped after 10 s: {run.megabytes:.0f} MB")


def per_second(runtime: OpenVinoRuntime, look: str) -> float:
    batch = np.random.default_rng(0).integers(256, size=(runtime.batch, 224, 224, 3), dtype=np.uint8)
    with ThreadPoolExecutor(runtime.streams) as pool:
        list(pool.map(runtime.outputs, [batch] * 2, [look] * 2))
        began = time.monotonic()
        list(pool.map(runtime.outputs, [batch] * 20, [look] * 20))
    return 20 * len(batch) / (time.monotonic() - began)


def profile(look: str, precision: str) -> Counter:
    """Return the seconds that one tile spends in each kind of layer."""
    runtime = OpenVinoRuntime(runnable_of(load_model()), precision, {"PERF_COUNT": True})
    request = runtime.compiled_for(look).create_infer_request()
    for _ in range(5):
        request.infer(np.zeros((1, 224, 224, 3), np.uint8))
    seconds = Counter()
    for layer in request.profiling_info:
        seconds[layer.node_type] += layer.real_time.total_seconds()
    return seconds


def graph(precision: str) -> None:
    """Time the network alone, and say which kinds of layer its time goes to."""
    runtime = OpenVinoRuntime(runnable_of(load_model()), precision)
    for look in ("wide", "close"):
        seconds = profile(look, precision)
        shares = ", ".join(f"{kind} {spent / seconds.total():.0%}" for kind, spent in seconds.most_common(6))
        print(f"The {look} look alone: {per_second(runtime, look):.1f} tiles a second; {shares}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--wsinfer")
    given = parser.parse_intermixed_args()
    work, engine = given.work.resolve(), choose_engine("cpu")
    print(f"{machine()}; {engine}")
    small = write_mosaic(work / "slides" / "small.tif", tissue(1, 1))
    score(small)  # converts the model, which happens once on a machine
    parts = {
        "foci": lambda: foci(work, given.wsinfer),
        "tumour": lambda: tumour(work),
        "memory": lambda: memory(work),
        "graph": lambda: graph(engine.precision),
    }
    for name in given.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
