"""The little that is taken from OME-XML, which OME-TIFF and bioformats2raw's Zarr both carry."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from napari_softmoe.slides.readers.channels import Channel
from napari_softmoe.slides.readers.units import micrometres
from napari_softmoe.slides.source import PixelSize, pixel_size


@dataclass(frozen=True)
class OmeImage:
    """One ``Image`` element."""

    name: str
    width: int
    height: int
    pixel_um: PixelSize | None
    channels: tuple[Channel, ...]


def _channel(element: Element) -> Channel:
    rgba = int(element.get("Color", "-1")) % 2**32  # stored with a sign
    excited = bool(element.get("Fluor") or element.get("ExcitationWavelength"))
    return Channel(element.get("Name", ""), f"{rgba >> 8:06X}", excited)


def _image(element: Element, pixels: Element) -> OmeImage:
    sizes = [micrometres(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "µm")) for a in "XY"]
    return OmeImage(
        name=element.get("Name", ""),
        width=int(pixels.attrib["SizeX"]),
        height=int(pixels.attrib["SizeY"]),
        pixel_um=pixel_size(*sizes),
        channels=tuple(map(_channel, pixels.findall("{*}Channel"))),
    )


def ome_images(xml: str | bytes) -> list[OmeImage]:
    """Return the images in the document's order."""
    images = ElementTree.fromstring(xml).findall("{*}Image")
    return [_image(image, pixels) for image in images for pixels in image.findall("{*}Pixels")]
