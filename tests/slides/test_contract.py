"""What every reader owes, on real files."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import methodcaller

import numpy as np
import openslide
import pytest

from napari_softmoe import open_slide

CMU = "CMU-1-Small-Region"
# The last number is how far the mean pixel may lie from OpenSlide's reading of the SVS.
COPIES = [
    (f"{CMU}.svs", None, 0.1),
    (f"{CMU}.svs", "openslide", 0),
    (f"{CMU}-rgb.ome.tiff", None, 0.1),
    (f"{CMU}.ome.zarr", None, 0.1),
    (f"{CMU}_dicom", None, 6),
    ("CMU-1-jpeg.sdpc", None, 6),
    ("CMU-1-hevc.sdpc", None, 8),
]
READS = [methodcaller("read", 600 + 37 * step, 900 + 61 * step, 300, 200) for step in range(12)]


@pytest.fixture(params=COPIES, ids=lambda copy: f"{copy[0]}-{copy[1]}")
def copy(request, data):
    name, reader, tolerance = request.param
    with open_slide(data / "slides" / name, reader=reader) as slide:
        yield slide, tolerance


def test_size_mpp_and_pixels(copy, data):
    slide, tolerance = copy
    assert (slide.width, slide.height, slide.mpp) == (2220, 2967, pytest.approx(0.499, abs=1e-3))
    with openslide.OpenSlide(data / "slides" / f"{CMU}.svs") as reference:
        expected = np.asarray(reference.read_region((900, 1000), 0, (700, 600)).convert("RGB"), float)
    assert abs(slide.read(900, 1000, 700, 600) - expected).mean() <= tolerance


def test_levels_are_lazy_rgb_and_show_the_same_tissue(copy):
    slide, _ = copy
    levels = slide.levels
    assert (levels[0].shape, levels[0].dtype, slide.downsamples[0]) == ((2967, 2220, 3), np.uint8, 1)
    assert max(levels[-1].shape) <= 2048
    fine = np.asarray(levels[0][1000:1600, 900:1600])
    assert (fine == slide.read(900, 1000, 700, 600)).all()
    for level, step in zip(levels, slide.downsamples, strict=True):
        coarse = np.asarray(level[round(1000 / step) : round(1600 / step), round(900 / step) : round(1600 / step)])
        assert coarse.mean((0, 1)) == pytest.approx(fine.mean((0, 1)), abs=4)


def test_past_the_edge_is_white(copy):
    slide, _ = copy
    corner = slide.read(2200, 2950, 50, 50)
    assert (corner[17:] == 255).all() and (corner[:, 20:] == 255).all()
    assert (corner[:17, :20] == slide.read(2200, 2950, 20, 17)).all()
    assert (slide.read(-9, -9, 5, 5) == 255).all()


def test_threads_share_a_fresh_slide(copy):
    slide, _ = copy
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda read: read(slide), READS))
    assert np.array_equal(found, [read(slide) for read in READS])


@pytest.fixture(scope="module")
def spawned():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_a_slide_pickles_into_a_spawned_worker(copy, spawned):
    slide, _ = copy
    assert (spawned.submit(READS[0], slide).result(120) == READS[0](slide)).all()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_forked_workers_do_not_share_the_handle(copy):
    slide, _ = copy
    expected, context = [read(slide) for read in READS], multiprocessing.get_context("fork")
    workers = [
        context.Process(
            target=lambda: sys.exit(not np.array_equal([read(slide) for read in READS], expected)), daemon=True
        )
        for _ in range(3)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("TCGA-CR-7395-01A-01-TS1.svs", (4443, 3567, None)),
        ("CropBreastSlide.tiff", (2033, 1525, None)),
        ("nearly-blank-jpeg2000.svs", (11952, 10249, 0.5026)),
    ],
)
def test_the_other_real_slides(name, answer, data, run):
    facts = run("info", data / "slides" / name, "--json").json
    assert (facts["width"], facts["height"], facts["mpp"]) == answer


def test_an_inexact_downsample_reads_the_same_pixels_as_openslide(data):
    slide = open_slide(path := data / "slides" / "nearly-blank-jpeg2000.svs")
    assert slide.level_for(4) == 1
    with openslide.OpenSlide(path) as reference:
        expected = np.asarray(reference.read_region((0, 0), 1, reference.level_dimensions[1]).convert("RGB"))
    assert abs(slide.arrays()[1][1000:1400, 900:2000] - expected[1000:1400, 900:2000].astype(float)).mean() < 0.5


@pytest.mark.parametrize("codec", ["jpeg", "hevc"])
def test_sdpc_colours_are_the_vendors(codec, data):
    pixels = open_slide(data / "slides" / f"CMU-1-{codec}.sdpc").read(900, 1000, 700, 600)
    assert pixels.mean((0, 1)) == pytest.approx([153.3, 114.4, 147.8], abs=1)
