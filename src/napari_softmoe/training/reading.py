"""Reading instances for training, from the slides that were last used."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from napari_softmoe.errors import SlideError
from napari_softmoe.geometry import Box, Cell
from napari_softmoe.model_spec import LookName, Preprocessing
from napari_softmoe.scoring.instances import InstanceReader
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.slide import open_slide
from napari_softmoe.slides.source import Pixels
from napari_softmoe.training.slides import Section, undecodable

_OPEN_SLIDES = 32


class SectionReader:
    """Tissue that cannot be decoded stops the run: a label would otherwise speak for pixels that were never seen."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        self._reader = lru_cache(_OPEN_SLIDES)(self._open)

    def _open(self, address: SlideAddress, look: LookName) -> InstanceReader:
        return InstanceReader(open_slide(address), self._preprocessing.for_look(look))

    def cells(self, section: Section, cells: Sequence[Cell], look: LookName = "close") -> Pixels:
        found = self._reader(section.address, look).read(cells)
        if len(found) < len(cells):
            raise undecodable(section.address)
        return np.stack([found[cell] for cell in cells])

    def square(self, section: Section, square: Box, look: LookName) -> Pixels:
        reader = self._reader(section.address, look)
        try:
            return reader.read_square(square)
        except SlideError as error:
            raise undecodable(section.address) from error
