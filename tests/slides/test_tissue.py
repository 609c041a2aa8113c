import numpy as np
import pytest
from made.slides import GLASS, PINK, PURPLE, write_tiff
from PIL import Image

from napari_softmoe import open_slide
from napari_softmoe.core.geometry import Grid
from napari_softmoe.slides.tissue import find_tissue, tissue_in


def found_beside_dark_tissue(tmp_path, paint, glass=GLASS):
    """Return which of three cells hold tissue: dark tissue, what ``paint`` puts in the second, and glass."""
    light = np.ones((400, 1200, 3))
    light[:, :390] = np.divide(PURPLE, 255)
    paint(light[:, 400:800])
    noise = np.random.default_rng(0).normal(0, 1.5, light.shape)
    slide = open_slide(write_tiff(tmp_path / "a.tif", (light * glass + noise).clip(0, 255).astype(np.uint8)))
    return find_tissue(slide, 2).tiles(Grid(1200, 400, 400))[0].tolist()


def patch(colour, rows=slice(50, 350), columns=slice(50, 350)):
    return lambda cell: cell.__setitem__((rows, columns), np.divide(colour, 255))


def fat(cell):
    cell[::40] = cell[1::40] = cell[:, ::40] = cell[:, 1::40] = np.divide(PINK, 255)


@pytest.mark.parametrize("glass", [GLASS, (200, 200, 200), (236, 222, 232), (225, 235, 215)])
@pytest.mark.parametrize(
    "paint",
    [patch(255 - (255 - np.array(PINK)) / 5), patch(PINK, slice(100, 190), slice(100, 190)), fat],
    ids=["pale", "fragment", "fat"],
)
def test_faint_tissue_is_kept_and_tinted_glass_is_not(paint, glass, tmp_path):
    assert found_beside_dark_tissue(tmp_path, paint, glass) == [True, True, False]


@pytest.mark.parametrize(
    "paint",
    [
        patch((0, 0, 0)),
        patch((40, 40, 45)),
        patch((50, 150, 90)),
        patch((40, 80, 190)),
        patch((120, 120, 120), slice(None), slice(180, 220)),
    ],
    ids=["unscanned", "black marker", "green marker", "blue marker", "coverslip edge"],
)
def test_what_is_not_tissue_is_left_out(paint, tmp_path):
    assert found_beside_dark_tissue(tmp_path, paint) == [True, False, False]


def test_the_nearly_blank_slide_keeps_only_its_fragments(data):
    slide = open_slide(data / "slides" / "nearly-blank-jpeg2000.svs")
    tissue = find_tissue(slide, slide.mpp)
    assert tissue.mask.mean() < 0.02
    for x, y in ((2650, 2250), (4900, 6450), (7400, 7100), (8200, 7300)):
        assert tissue.mask[int(y / tissue.pixel_px), int(x / tissue.pixel_px)]


def test_no_cancer_is_taken_for_glass(data):
    for path in sorted((data / "ocelot" / "images").iterdir())[::6]:
        cancer = np.asarray(Image.open(data / "ocelot" / "masks" / f"{path.stem}.png")) == 2
        cells = find_tissue(open_slide(path), 0.778).tiles(Grid(1024, 1024, 256))
        assert cells[cancer.reshape(4, 256, 4, 256).mean((1, 3)) > 0.05].all(), path.name


def overviews(paths):
    return {path.stem: np.asarray(Image.open(path).reduce(max(1, Image.open(path).width // 100))) for path in paths}


def test_no_h_and_e_is_taken_for_an_immunostain_under_any_lamp(data):
    fields = sorted((data / "ocelot" / "images").iterdir())[::20] + sorted(data.glob("fields/*/oral-*.jpg"))[::10]
    assert len(fields) > 50
    for name, pixels in overviews(fields).items():
        for lamp in ((1, 1, 1), (1, 0.89, 0.68)):
            mask, warning = tissue_in((pixels * lamp).astype(np.uint8), 8)
            assert warning is None and mask.mean() > 0.25, name


def test_a_real_immunostain_with_little_brown_gets_a_warning(data):
    slide = open_slide(data / "slides" / "nearly-blank-jpeg2000.svs")
    assert "immunostain" in find_tissue(slide, slide.mpp).warning


def test_a_counterstain_alone_is_tissue_and_gets_a_warning():
    density = np.zeros((200, 300, 1))
    density[50:150, 50:150] = np.random.default_rng(0).uniform(0.1, 0.5, (100, 100, 1))
    mask, warning = tissue_in((GLASS * np.exp(-density * (1.15, 1, 0.5))).astype(np.uint8), 8)
    assert mask.sum() == pytest.approx(100 * 100, rel=0.05)
    assert "immunostain" in warning


def test_real_tissue_at_a_fifth_of_its_stain_is_kept(data):
    pixels, _ = open_slide(data / "slides" / "CMU-1-Small-Region.svs").overview(16)
    faded = (GLASS * (pixels / np.array(GLASS)) ** 0.2).round().astype(np.uint8)
    assert tissue_in(faded, 8)[0][pixels[..., 1] < 190].mean() > 0.98
