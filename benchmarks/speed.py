"""Speed and memory of whole commands, on 40x mosaics of real tissue.

    python benchmarks/speed.py WORK [--wsinfer PROGRAM] [--earlier SRC] [PART ...]

The parts are foci, tumour, memory, graph, fields and published; by default all. PROGRAM is wsinfer in an
environment of its own, made with
pip install wsinfer torch torchvision "zarr<3" "tiffslide<3" "tifffile<2025.5.21".
SRC is the src folder of another release, for fields.
"""

import argparse
import csv
import json
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from labs import link
from measuring import OURS, machine, timed
from mosaics import gigapixel, pure_tumour, tissue, with_focus, write_mosaic
from ocelot import DATA, OCELOT
from PIL import Image

from napari_softmoe import Heatmap, load_model, open_heatmap
from napari_softmoe.core.geometry import highest_in_squares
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


def wsinfer(program: str, slide: Path, model: Path) -> tuple[float, list[dict[str, str]]]:
    """Return WSInfer's seconds and its tiles."""
    work = slide.parent.parent / "wsinfer"
    shutil.rmtree(work, ignore_errors=True)
    for name in (".wsinfer-zoo", "in"):
        (work / name).mkdir(parents=True)
    (work / ".wsinfer-zoo" / "wsinfer-zoo-registry.json").write_text('{"models": {}}')
    (work / "in" / slide.name).symlink_to(slide)
    files = ("-p", model / "torchscript_model.pt", "-c", model / "config.json")
    # On two cores, large batches are slower. With no workers (-n 0), WSInfer fails as it writes its results.
    arguments = ("run", "-i", work / "in", "-o", work / "out", *files, "-n", 1, "-b", 4)
    seconds, _ = timed(program, *arguments, HOME=str(work), HF_HUB_OFFLINE="1")
    with (work / "out" / "model-outputs-csv" / f"{slide.stem}.csv").open() as stream:
        return seconds, list(csv.DictReader(stream))


def write_resnet(folder: Path) -> Path:
    """Write the breast model's architecture and config. Its random weights are scaled to tell tiles apart."""
    import timm
    import torch
    from safetensors.torch import save_file

    if folder.exists():
        return folder
    mean, std = [0.7238, 0.5716, 0.6779], [0.112, 0.1459, 0.1089]
    torch.manual_seed(0)
    network = timm.create_model(
        "resnet34", num_classes=2, zero_init_last=False, norm_layer=partial(torch.nn.BatchNorm2d, momentum=1.0)
    )
    crops = [
        Image.open(path).crop((0, 0, 112, 112)).resize((224, 224)) for path in sorted(OCELOT.glob("images/*"))[:32]
    ]
    images = torch.tensor((np.stack(crops) / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)
    with torch.no_grad():
        logits = network.train()(images)
        network.fc.weight /= logits.diff().std()
        network.fc.bias -= network.eval()(images).mean(0)
    folder.mkdir(parents=True)
    save_file(network.state_dict(), folder / "model.safetensors")
    torch.jit.script(network).save(folder / "torchscript_model.pt")
    steps = [("Resize", {"size": 224}), ("ToTensor", {}), ("Normalize", {"mean": mean, "std": std})]
    config = {"spec_version": "1.0", "architecture": "resnet34", "num_classes": 2, "class_names": ["Other", "Tumor"]}
    config |= {"patch_size_pixels": 350, "spacing_um_px": 0.25}
    config["transform"] = [{"name": name, "arguments": arguments} for name, arguments in steps]
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def published(work: Path, program: str | None, small: Path) -> None:
    model = write_resnet(work / "resnet34")
    slide = write_mosaic(work / "slides" / "published.tif", tissue(2, 2), stated_mpp=0.25)
    score(small, "--model", str(model))
    run = score(slide, "--model", str(model))
    print(f"A ResNet-34 in WSInfer's layout: {run}")
    if program:
        seconds, tiles = wsinfer(program, slide, model)
        theirs = np.array([float(tile["prob_Tumor"]) for tile in tiles])
        ours = np.array([run.heatmap.probability[int(tile["miny"]) // 350, int(tile["minx"]) // 350] for tile in tiles])
        print(f"  WSInfer: {len(tiles)} tiles, {seconds:.1f} s, which is {seconds / run.seconds:.2f} times ours")
        print(
            f"  On {np.isfinite(ours).sum()} shared tiles, whose probabilities have an SD of {theirs.std():.2f}, "
            f"the two differ by at most {np.nanmax(abs(ours - theirs)):.5f}"
        )


def fields(work: Path, earlier: str | None) -> None:
    """Time a folder of small images, where opening and saving weigh most."""
    for path in sorted((DATA / "fields" / "images").glob("ebhi*"))[::5][:60]:
        link(path, work / "fields")
    link(path, work / "one field")
    seconds = {}
    for name, source in ({"this release": None} | ({"the earlier one": earlier} if earlier else {})).items():
        for folder in ("one field", "fields"):
            shutil.rmtree(work / "out", ignore_errors=True)
            command = (*OURS, "score", work / folder, "--mpp=1.4", "--out", work / "out", "--device=cpu")
            seconds[name], _ = timed(*command, **({"PYTHONPATH": source} if source else {}))
        print(
            f"60 images of 224 px, with {name}: {seconds[name]:.1f} s, {seconds[name] / seconds['this release']:.2f}x"
        )


def foci(work: Path, precision: str) -> None:
    names, share = with_focus(8, seed=0)
    slide = write_mosaic(work / "slides" / "foci.tif", np.pad(names, 1, constant_values=""), stated_mpp=0.25)
    print(f"{share.mean():.1%} tumour, in one focus")
    runtime = OpenVinoRuntime(runnable_of(load_model()), precision)
    rates = {look: per_second(runtime, look) for look in ("wide", "close")}
    for name, run in compare(slide, list(RUNS)).items():
        wide = highest_in_squares(run.heatmap.scored, 2).sum()
        alone = wide / rates["wide"] + (run.heatmap.look == Look.CLOSE).sum() / rates["close"]
        print(f"  {name} takes {run.seconds / alone:.2f} times its network's own {alone:.1f} s")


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
    parser.add_argument("--earlier")
    given = parser.parse_intermixed_args()
    work, engine = given.work.resolve(), choose_engine("cpu")
    print(f"{machine()}; {engine}")
    small = write_mosaic(work / "slides" / "small.tif", tissue(1, 1))
    score(small)  # converts the model, which happens once on a machine
    parts = {
        "foci": lambda: foci(work, engine.precision),
        "published": lambda: published(work, given.wsinfer, small),
        "fields": lambda: fields(work, given.earlier),
        "tumour": lambda: tumour(work),
        "memory": lambda: memory(work),
        "graph": lambda: graph(engine.precision),
    }
    for name in given.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
