"""File > Open Sample."""

from pathlib import Path
from urllib.request import urlretrieve

from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.storage import cache_folder, file_digest, replacing_file
from napari_softmoe.plugin import reader
from napari_softmoe.plugin.view.layers import LayerData
from napari_softmoe.workflows.practice_slides import SAMPLE, draw_slide, save_slide

CMU_URL = "https://openslide.cs.cmu.edu/download/openslide-testdata/Aperio/CMU-1-Small-Region.svs"
CMU_SHA256 = "ed92d5a9f2e86df67640d6f92ce3e231419ce127131697fbbce42ad5e002c8a7"


def practice_slide() -> list[LayerData]:
    """Draw a synthetic slide with one lesion."""
    path = cache_folder("samples") / "synthetic practice slide.tif"
    if not path.exists():
        save_slide(draw_slide(**SAMPLE), path)
    return reader.read(str(path))


def cmu_small_region() -> list[LayerData]:
    """Download OpenSlide's public skin section, once."""
    path = cache_folder("samples") / Path(CMU_URL).name
    if not path.exists() or file_digest(path) != CMU_SHA256:
        remedy = "Check the connection and try again, or use the practice slide."
        with replacing_file(path) as scratch:
            try:
                urlretrieve(CMU_URL, scratch)
            except OSError as error:
                raise SlideError(CMU_URL, "could not be downloaded", remedy) from error
            if file_digest(scratch) != CMU_SHA256:
                raise SlideError(CMU_URL, "does not match its checksum", remedy)
    return reader.read(str(path))
