"""What QuPath shows of a slide. A rotated or cropped entry, or another series, has the same path as the plain image."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from napari_softmoe.core.errors import SlideError, UsageError
from napari_softmoe.heatmaps.heatmap import Heatmap
from napari_softmoe.regions.regions import Regions
from napari_softmoe.slides.address import SlideAddress, list_scenes
from napari_softmoe.slides.slide import Slide, open_slide

Pair = tuple[int, int]
_PLAIN = "DefaultImageServerBuilder"
_ADD_AGAIN = "Add the file to the project again, as it is, and run the script on that entry."


@dataclass(frozen=True)
class QuPathImage:
    """An image as a script describes it: the class of its server's builder, its size, and any corner that it states."""

    builder: str
    size: Pair
    corner: Pair | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``BUILDER,WIDTH,HEIGHT`` with an optional ``,X,Y``."""
        builder, *numbers = text.strip().split(",")
        if len(numbers) not in (2, 4) or not all(number.removeprefix("-").isdecimal() for number in numbers):
            raise UsageError(f"--shown {text}", "is not BUILDER,WIDTH,HEIGHT", "Copy the QuPath scripts again.")
        width, height, *corner = map(int, numbers)
        return cls(builder, (width, height), (corner[0], corner[1]) if corner else None)


@dataclass(frozen=True)
class View:
    """The scene that QuPath shows, and where its (0, 0) lies in the scene's level-0 pixels."""

    address: SlideAddress
    corner: Pair

    def for_qupath(self, heatmap: Heatmap) -> Heatmap:
        """Return the heatmap so that its export counts from this corner."""
        return replace(heatmap, info=heatmap.info.model_copy(update={"bounds_xy": self.corner}))

    def from_qupath(self, regions: Regions) -> Regions:
        """Return regions that were drawn in this view, in the scene's own pixels."""
        if not regions.from_qupath:
            return regions
        return replace(regions.transformed(lambda xy: xy + self.corner), from_qupath=False)


def _scanned_area(path: Path) -> tuple[Pair, Pair] | None:
    """Return the corner and size of the part that OpenSlide calls scanned, to which QuPath crops."""
    import openslide

    try:
        with openslide.OpenSlide(path) as slide:
            x, y, width, height = (
                int(slide.properties[f"openslide.bounds-{n}"]) for n in ("x", "y", "width", "height")
            )
    except (openslide.OpenSlideError, KeyError):
        return None
    return (x, y), (width, height)


def _corner(slide: Slide, shown: QuPathImage) -> Pair | None:
    """Return where the shown image starts in a scene, or None if it is not that scene."""
    whole = (slide.width, slide.height)
    if shown.size == whole and shown.corner in (None, (0, 0)):
        return 0, 0
    if shown.corner is not None:
        fits = all(
            start + side <= limit + 1 for start, side, limit in zip(shown.corner, shown.size, whole, strict=True)
        )
        return shown.corner if fits else None
    area = _scanned_area(slide.path)
    # Readers round the size of a Leica scene differently.
    if area and all(abs(side - own) <= 1 for side, own in zip(shown.size, area[1], strict=True)):
        return area[0]
    return None


def locate(path: Path, shown: QuPathImage | None, mpp: float | None = None) -> View:
    """Say which scene of a file is shown, and from where; or refuse. Without ``shown``, it is the plain image."""
    if shown and shown.builder != _PLAIN:
        kind = shown.builder.removesuffix("Builder").removesuffix("Server").removesuffix("Image") or "changed"
        cause = f"is shown in QuPath as a {kind.lower()} image, so outlines would land in the wrong place"
        raise SlideError(path, cause, _ADD_AGAIN)
    views = []
    for address in list_scenes(path, mpp):
        with open_slide(address) as slide:
            corner = _corner(slide, shown) if shown else slide.bounds_xy
        if corner is not None:
            views.append(View(address, corner))
    if len(views) > 1:
        raise SlideError(
            path,
            f"has {len(views)} scenes, and a script cannot tell which of them QuPath has open",
            "Score the file in napari, export each scene for QuPath, and use File > Import objects from file.",
        )
    if shown and not views:
        width, height = shown.size
        cause = f"is shown in QuPath as {width} x {height} px, which is its label, its overview or another series"
        raise SlideError(path, cause, "Run the script on the entry that shows the scan itself.")
    return views[0]
