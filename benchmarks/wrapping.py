"""A model that stands in for another."""

from napari_softmoe import Predictor


class Wrapping(Predictor):
    """It takes the same tiles as ``inner``, and wraps its wide look likewise."""

    def __init__(self, predictor: Predictor) -> None:
        vars(self).update(vars(predictor))
        self.inner = predictor
        self.wide = predictor.wide and type(self)(predictor.wide)

    def capacity(self) -> tuple[int, int]:
        return self.inner.capacity()
