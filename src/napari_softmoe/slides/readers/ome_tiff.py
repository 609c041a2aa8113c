"""OME-TIFF, and any TIFF whose colours are stored as planes."""

from contextlib import ExitStack
from pathlib import Path

import zarr
from defusedxml import ElementTree
from tifffile import PHOTOMETRIC, TiffFile

from napari_softmoe.slides.readers.channels import Channels, physical_mpp
from napari_softmoe.slides.readers.scenes import Picture, choose_scenes
from napari_softmoe.slides.readers.tiff import check_series
from napari_softmoe.slides.source import Header, not_brightfield

_UNITS = {2: 25_400, 3: 10_000}
"""Micrometres in each of TIFF's resolution units."""


def _scenes(tiff: TiffFile) -> list[int]:
    pictures = [Picture(s.name, s.keyframe.imagewidth, s.keyframe.imagelength, None) for s in tiff.series]
    return choose_scenes(pictures, largest_first=True)


class OmeTiffSource:
    """The largest image of the file; the others are labels and overviews."""

    @staticmethod
    def count_scenes(path: Path) -> int:
        with TiffFile(path) as tiff:
            return len(_scenes(tiff))

    def __init__(self, path: Path, scene: int = 1) -> None:
        with ExitStack() as stack:
            tiff = stack.enter_context(TiffFile(path))
            index = _scenes(tiff)[scene - 1]
            series = tiff.series[index]
            check_series(path, tiff, series)
            page, names = series.keyframe, []
            if (page.photometric == PHOTOMETRIC.MINISBLACK and not (tiff.is_ome or tiff.is_imagej)) or series.ndim < 3:
                raise not_brightfield(path, "grey or made of separate channels, probably fluorescence")
            if tiff.is_ome:
                pixels = ElementTree.fromstring(str(tiff.ome_metadata)).findall("{*}Image/{*}Pixels")[index]
                sizes = [(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "µm")) for a in "XY"]
                for channel in pixels.findall("{*}Channel"):
                    dyed = channel.get("Fluor") or channel.get("ExcitationWavelength")
                    names.append("fluorescence" if dyed else channel.get("Name"))
            else:
                unit = _UNITS.get(page.resolutionunit, 0)
                sizes = [(str(unit / per_unit) if per_unit else None, "µm") for per_unit in page.resolution]
            stores = [series.aszarr(level=level, fillvalue=255, maxworkers=1) for level in range(len(series.levels))]
            channels = Channels(path, [zarr.open_array(store, mode="r") for store in stores], series.axes, names)
            self.header = Header("ome-tiff" if tiff.is_ome else "tiff", channels.levels, physical_mpp(*sizes))
            self.read, self.close = channels.read, stack.pop_all().close
