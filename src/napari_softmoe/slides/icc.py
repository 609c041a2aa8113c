"""A scanner's colours as a screen should show them. Scoring never goes through here."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageCms

from napari_softmoe.slides.source import Pixels


def to_screen(profile: bytes | None) -> Callable[[Pixels], Pixels] | None:
    """Return the conversion from an ICC profile to sRGB, or None if there is no profile or it cannot be used."""
    if not profile:
        return None
    try:
        # Without its cache, threads may share a transform.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None
    return lambda pixels: np.asarray(transform.apply(Image.fromarray(pixels))) if pixels.size else pixels
