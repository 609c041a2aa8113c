"""File > Open Sample."""

from pathlib import Path

import pooch

from napari_softmoe.errors import SlideError
from napari_softmoe.plugin import reader
from napari_softmoe.plugin.view.layers import LayerData
from napari_softmoe.practice.drawing import SHOWPIECE, draw_slide, save_slide
from napari_softmoe.storage import cache_folder

CMU_URL = "https://openslide.cs.cmu.edu/download/openslide-testdata/Aperio/CMU-1-Small-Region.svs"
CMU_SHA256 = "ed92d5a9f2e86df67640d6f92ce3e231419ce127131697fbbce42ad5e002c8a7"


def practice_slide() -> list[LayerData]:
    """Draw a synthetic slide with one lesion."""
    path = cache_folder("samples") / "synthetic practice slide.tif"
    if not path.exists():
        save_slide(draw_slide(**SHOWPIECE), path)
    return reader.read(str(path))


def cmu_small_region() -> list[LayerData]:
    """Download OpenSlide's public skin section, once."""
    try:
        path = pooch.retrieve(CMU_URL, f"sha256:{CMU_SHA256}", Path(CMU_URL).name, cache_folder("samples"))
    except (OSError, ValueError) as error:
        cause = "does not match its checksum" if isinstance(error, ValueError) else "could not be downloaded"
        raise SlideError(CMU_URL, cause, "Check the connection and try again, or use the practice slide.") from error
    return reader.read(str(path))
