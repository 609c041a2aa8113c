"""Former home of what is now in `files` and `readers.choice`."""

from napari_softmoe.slides.files import SUFFIXES, find_slides, is_heatmap, is_slide_folder, refuse_shared_ids, slide_id
from napari_softmoe.slides.readers.choice import READERS, check_reader

__all__ = [
    "READERS",
    "SUFFIXES",
    "check_reader",
    "find_slides",
    "is_heatmap",
    "is_slide_folder",
    "refuse_shared_ids",
    "slide_id",
]
