"""Speed and memory of scoring with the starter, on 40x mosaics of real tissue.

    python benchmarks/speed.py WORK [--wsinfer PROGRAM] [PART ...]

The parts are command, area and early; by default all. PROGRAM is wsinfer in an environment of its own, made with
pip install wsinfer torch torchvision "zarr<3" "tiffslide<3" "tifffile<2025.5.21".
"""

import argparse
import csv
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from measuring import OURS, machine, timed
from mosaics import FIELD_MPP, scan_at_40x, tissue, with_foci, write_mosaic

from napari_softmoe import Heatmap, load_model, open_heatmap, open_slide
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.scoring.runtime import choose_engine


def score(slide: Path, *options: str) -> tuple[Heatmap, float, float]:
    shutil.rmtree(out := slide.parent / f"out{''.join(options)}", ignore_errors=True)
    measured = timed(*OURS, "score", slide, "--out", out, "--device=cpu", *options)
    return open_heatmap(out / f"{slide.stem}.ome.zarr"), *measured


def model_only(scorer: Scorer) -> float:
    """Return instances per second with no reading, quality flags or start-up."""
    runtime, side = scorer.runtime, scorer.model.spec.input_px
    batch = np.random.default_rng(0).integers(256, size=(runtime.batch, side, side, 3), dtype=np.uint8)
    with ThreadPoolExecutor(runtime.streams) as pool:
        list(pool.map(runtime.logits, [batch] * 8))
        began = time.monotonic()
        list(pool.map(runtime.logits, [batch] * 200))
    return 200 * len(batch) / (time.monotonic() - began)


def arithmetic(precision: str) -> tuple[float, float]:
    """Return the starter's multiply-adds per instance, and the most per second that torch's matmul reaches."""
    import torch
    from paper_model import multiply_adds

    spec, rates = load_model().spec, []
    for side in (512, 1024, 2048, 4096):
        matrix = torch.randn(side, side).to(getattr(torch, precision))
        for _ in range(8):
            began = time.perf_counter()
            torch.nn.functional.linear(matrix, matrix)
            rates.append(side**3 / (time.perf_counter() - began))
    return multiply_adds(spec.architecture, spec.preprocessing), max(rates)


def wsinfer(program: str, slide: Path, *options: str) -> tuple[float, dict[tuple[int, int], float]]:
    """Return WSInfer's seconds, and its probability for each tile by (x, y)."""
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
    arguments = ("run", "-i", work / "in", "-o", work / "out", *model, *options)
    seconds, _ = timed(program, *arguments, HOME=str(work), HF_HUB_OFFLINE="1")
    with (work / "out" / "model-outputs-csv" / f"{slide.stem}.csv").open() as stream:
        return seconds, {(int(r["minx"]), int(r["miny"])): float(r["prob_Tumor"]) for r in csv.DictReader(stream)}


def against_wsinfer(program: str, slide: Path, seconds: float, count: int) -> None:
    small = write_mosaic(slide.with_name("small.tif"), tissue(3, 4))
    # With no workers (-n 0), WSInfer fails as it writes its results.
    trials = {o: wsinfer(program, small, *o.split())[0] for o in ("-n 2 -b 4", "-n 1 -b 1", "-n 1 -b 4", "-n 1 -b 32")}
    best = min(trials, key=trials.get)
    theirs, tiles = wsinfer(program, slide, *best.split())
    print(f"WSInfer, {best}: {len(tiles)} tiles in {theirs:.1f} s. Ours is {theirs / seconds:.2f}x as fast; ", end="")
    print(f"{theirs / len(tiles) / (seconds / count):.2f}x per tile. Settings tried on a small slide: {trials}")
    # At the model's own resolution both programs read the very same pixels.
    same = write_mosaic(slide.with_name("same.tif"), tissue(3, 4), FIELD_MPP)
    exact, tiles = score(same, "--exact")[0], wsinfer(program, same, *best.split())[1]
    errors = np.array([abs(exact.probability[y // 256, x // 256] - p) for (x, y), p in tiles.items() if not x % 256])
    print(f"WSInfer against --exact on {np.isfinite(errors).sum()} tiles: at most {np.nanmax(errors):.5f} apart")


def command(work: Path, scorer: Scorer, program: str | None) -> None:
    slide = scan_at_40x(work, 15, 14)
    alone = model_only(scorer)
    fast, seconds, megabytes = score(slide)
    alone, count = (alone + model_only(scorer)) / 2, int(fast.scored.sum())
    print(f"Default: {count} instances in {seconds:.1f} s ({count / seconds:.1f}/s), {megabytes:.0f} MB")
    print(f"Model alone: {alone:.1f}/s, of which the whole command reaches {count / seconds / alone:.0%}")
    exact, slow, _ = score(slide, "--exact")
    error = abs(fast.probability - exact.probability)[fast.scored]
    print(f"--exact: {slow:.1f} s, so {slow / seconds:.2f}x. Error: mean {error.mean():.4f}, max {error.max():.3f}")
    each, peak = arithmetic(scorer.engine.precision)
    print(f"{each / 1e9:.2f} G multiply-adds per instance: {alone * each / peak:.0%} of the peak, {peak / 1e9:.0f} G/s")
    if program:
        against_wsinfer(program, slide, seconds, count)


def area(work: Path) -> None:
    for rows, columns in ((6, 8), (20, 24)):
        heatmap, seconds, megabytes = score(scan_at_40x(work, rows, columns))
        count = heatmap.scored.sum()
        print(f"{count} instances: {seconds:.1f} s ({1000 * seconds / count:.1f} ms each), {megabytes:.0f} MB")


def early(work: Path, scorer: Scorer) -> None:
    for seed in range(3):
        names, share = with_foci(11, seed)
        slide = open_slide(write_mosaic(work / "slides" / f"foci-{seed}.tif", names))
        began, found = time.monotonic(), []
        run = scorer.begin(slide, scorer.describe(slide))
        lesion = (share >= 0.5) & run.pending
        for _ in run.steps(slide, scorer):
            found.append((time.monotonic() - began, 1 - run.pending[lesion].mean()))
        seconds, shares = np.transpose(found)
        print(
            f"{lesion.mean():.1%} tumour: {np.interp(seconds[-1] / 4, seconds, shares):.0%} of its cells scored in the "
            f"first quarter of {seconds[-1]:.0f} s; 90% after {seconds[(shares >= 0.9).argmax()] / seconds[-1]:.0%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--wsinfer")
    given = parser.parse_intermixed_args()
    work, scorer = given.work.resolve(), Scorer(load_model(), choose_engine("cpu"))
    print(f"{machine()}; {scorer.engine}, {scorer.runtime.streams} streams")
    parts = {
        "command": lambda: command(work, scorer, given.wsinfer),
        "area": lambda: area(work),
        "early": lambda: early(work, scorer),
    }
    for name in given.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
