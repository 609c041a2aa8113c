"""Where each maker's TIFF keeps its scenes, their levels and their resolution."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from defusedxml import ElementTree
from tifffile import TiffFile, TiffPage, TiffPageSeries

from napari_softmoe.slides.readers.channels import Channel
from napari_softmoe.slides.readers.ome_xml import OmeImage, ome_images
from napari_softmoe.slides.readers.scenes import Picture, choose_scenes
from napari_softmoe.slides.readers.units import micrometres
from napari_softmoe.slides.source import Header, Level, PixelSize, levels_of, pixel_size

_TIFF_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "µm"}

_NDPI_LENS = 65421
_NDPI_FOCUS_NM = 65424
_MACRO_NM = 1500
_MACRO_FACTOR = 3


@dataclass(frozen=True)
class TiffScene:
    """One scanned area. Each level is one page, or one for each channel; ``stack`` tells that there are still more."""

    header: Header
    pages: Sequence[Sequence[Any]]
    stack: bool = False
    channels: Sequence[Channel] = ()
    origin_xy: tuple[int, int] = (0, 0)
    """Where the pages' corner lies in level 0, if the slide is larger than they are."""


def _size(page: TiffPage) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def _description(page: TiffPage) -> str:
    """The keys that matter are ASCII in every encoding that scanners use."""
    value = page.tags.valueof("ImageDescription", "")
    return value.decode("ascii", "replace") if isinstance(value, bytes) else str(value)


def _stated(description: str, key: str) -> str | None:
    found = re.search(rf"\|\s*{key}\s*=\s*(\d*[.,]?\d+(e-?\d+)?)", description, re.IGNORECASE)
    return found[1].replace(",", ".") if found else None


def _tag_pixel_size(page: TiffPage, units: Sequence[object] = ()) -> PixelSize | None:
    sizes = []
    for axis, unit in zip("XY", units or [_TIFF_UNITS.get(page.resolutionunit)] * 2, strict=True):
        pixels, length = page.tags.valueof(f"{axis}Resolution", (0, 1))
        sizes.append(micrometres(length / pixels, unit) if pixels else None)
    return pixel_size(*sizes)


def _from_series(series: TiffPageSeries, name: str, pixel_um: PixelSize | None = None) -> TiffScene:
    page = series.keyframe
    levels = levels_of([_size(level.keyframe) for level in series.levels])
    others = {axis for axis, length in zip(series.axes, series.shape, strict=True) if length > 1} - set("YXS")
    stack = bool(others - {"C"}) or (bool(others) and page.samplesperpixel > 1)
    header = Header(name, levels, pixel_um or _tag_pixel_size(page), icc_profile=page.iccprofile)
    return TiffScene(header, [list(level.pages) for level in series.levels], stack)


def _picture(name: str, scene: TiffScene) -> Picture:
    page = scene.pages[0][0].keyframe
    return Picture(name, *_size(page), scene.header.pixel_um[0] if scene.header.pixel_um else None, page.is_tiled)


def _with_comment(header: Header, page: TiffPage) -> Header:
    """Add what Aperio's comment says. Converters copy it, also when they shrink the image."""
    text = _description(page)
    stated = pixel_size(_stated(text, "MPP"), None)
    tagged = _tag_pixel_size(page)
    others = [tagged[0]] if tagged else []
    sizes = [(int(width), int(height)) for width, height in re.findall(r"(?<![(\d])(\d{2,7})x(\d{2,7})", text)]
    if stated and _size(page) not in sizes:
        factors = ((width / page.imagewidth, height / page.imagelength) for width, height in sizes)
        resized = [across for across, down in factors if math.isclose(across, down, rel_tol=0.005)]
        others += [stated[0] * min(resized, key=lambda factor: abs(factor - 1))] if resized else []
    power = float(_stated(text, "AppMag") or 0) or None
    return replace(header, pixel_um=stated or tagged, magnification=power, other_mpps=tuple(others))


def _aperio(tiff: TiffFile) -> list[TiffScene]:
    """Aperio's layout, which Motic and others copy: levels are tiled, and thumbnail, label and macro are not."""
    first = tiff.pages.first
    levels = [first]
    stack = first.imagedepth > 1
    for page in (one.aspage() for one in tiff.pages[1:]):
        if not page.is_tiled or re.search(r"^(label|macro)\b", _description(page), re.MULTILINE):
            continue
        factor = first.imagewidth / page.imagewidth
        stack |= _size(page) == _size(first)
        same_shape = abs(first.imagelength / factor - page.imagelength) <= 2 + 0.01 * page.imagelength
        if same_shape and page.imagewidth < levels[-1].imagewidth:
            levels.append(page)
    maker = "motic" if _description(first).startswith("Motic") else "aperio"
    header = Header(maker, levels_of(list(map(_size, levels))), icc_profile=first.iccprofile)
    return [TiffScene(_with_comment(header, first), [[page] for page in levels], stack)]


def _philips(tiff: TiffFile) -> list[TiffScene]:
    """Every level is padded, so only its stated spacing tells its scale."""
    root = ElementTree.fromstring(_description(tiff.pages.first))

    def spacings(owner: str) -> list[list[float]]:
        found = root.findall(f".//DataObject[@ObjectType='{owner}']/Attribute[@Name='DICOM_PIXEL_SPACING']")
        return [[float(mm) * 1000 for mm in one.text.replace('"', " ").split()] for one in found if one.text]

    every = (one.aspage() for one in tiff.pages)
    pages = [page for page in every if page.is_tiled and not _description(page).startswith(("Label", "Macro"))]
    per_level = spacings("PixelDataRepresentation")
    downsamples = [2**index for index in range(len(pages))]
    if len(per_level) == len(pages):
        downsamples = [round(spacing[0] / per_level[0][0]) for spacing in per_level]
    width, height = _size(pages[0])
    levels = [
        Level(min(width // step, page.imagewidth), min(height // step, page.imagelength), float(step))
        for page, step in zip(pages, downsamples, strict=True)
    ]
    down, across = next(iter(spacings("DPScannedImage") + per_level), [0.0, 0.0])
    header = Header("philips", tuple(levels), pixel_size(across, down), icc_profile=pages[0].iccprofile)
    return [TiffScene(header, [[page] for page in pages])]


def _akoya(tiff: TiffFile) -> list[TiffScene]:
    """tiffslide describes these rightly. tests/slides/test_tiffslide.py shows why it does not describe all."""
    from napari_softmoe.slides.readers.tiffslide import describe, opened

    scene = _from_series(tiff.series[0], "qptiff")
    if scene.stack:
        return [scene]
    with opened(Path(tiff.filehandle.path)) as slide:
        return [replace(scene, header=replace(describe(slide), format="qptiff", icc_profile=scene.header.icc_profile))]


def _hamamatsu(tiff: TiffFile) -> list[TiffScene]:
    """Of several focal planes, the scanner focused on the one at 0. The macro image and the map have no lens."""
    scans = [page for page in (one.aspage() for one in tiff.pages) if page.tags.valueof(_NDPI_LENS, 1) > 0]
    focus_nm = min((page.tags.valueof(_NDPI_FOCUS_NM, 0) for page in scans), key=abs)
    pages = [page for page in scans if page.tags.valueof(_NDPI_FOCUS_NM, 0) == focus_nm]
    pages.sort(key=lambda page: -page.imagewidth)
    sizes = list(map(_size, pages))
    power = pages[0].tags.valueof(_NDPI_LENS)
    header = Header("hamamatsu", levels_of(sizes), _tag_pixel_size(pages[0]), power, icc_profile=pages[0].iccprofile)
    return [TiffScene(header, [[page] for page in pages], stack=len(set(sizes)) < len(sizes))]


@dataclass(frozen=True)
class _LeicaImage:
    series: TiffPageSeries
    offset_nm: tuple[int, int]
    size_nm: tuple[int, int]
    magnification: float | None

    @property
    def pixel_nm(self) -> float:
        return self.size_nm[0] / self.series.keyframe.imagewidth

    def is_macro_of(self, other: "_LeicaImage") -> bool:
        spans = zip(self.offset_nm, self.size_nm, other.offset_nm, other.size_nm, strict=True)
        around = all(start < its_start + its_size / 2 < start + size for start, size, its_start, its_size in spans)
        return around and self.pixel_nm > max(_MACRO_NM, _MACRO_FACTOR * other.pixel_nm)

    def scene(self, pixel_nm: float) -> TiffScene:
        scene = _from_series(self.series, "leica", pixel_size(pixel_nm / 1000, None))
        return replace(scene, header=replace(scene.header, magnification=self.magnification))


def _leica(tiff: TiffFile) -> list[TiffScene]:
    """Each scene lies alone on the whole glass slide, so that all have the coordinates of OpenSlide and QuPath."""
    (collection,) = ElementTree.fromstring(_description(tiff.pages.first)).findall("{*}collection")
    glass_nm = int(collection.attrib["sizeX"]), int(collection.attrib["sizeY"])
    images = []
    for element, series in zip(collection.findall("{*}image"), tiff.series, strict=True):
        view = element.findall("{*}view")[0].attrib
        offset_nm = int(view["offsetX"]), int(view["offsetY"])
        power = float(element.findtext(".//{*}objective") or 0) or None
        images.append(_LeicaImage(series, offset_nm, (int(view["sizeX"]), int(view["sizeY"])), power))
    images = [image for image in images if (image.offset_nm, image.size_nm) != ((0, 0), glass_nm)] or images
    scans = [image for image in images if not any(map(image.is_macro_of, images))]
    if len(scans) < len(images):
        # The Versa's macro image covers only part of the glass. OpenSlide cannot open its files, so QuPath reads
        # them with Bio-Formats, where each scene starts at its own corner.
        return [image.scene(image.pixel_nm) for image in scans]
    finest_nm = min(image.pixel_nm for image in images)
    first_x_nm, first_y_nm = (min(image.offset_nm[axis] for image in images) for axis in (0, 1))
    scenes = []
    for image in images:
        pixel_nm = finest_nm if image.pixel_nm < 1.02 * finest_nm else image.pixel_nm
        scene = image.scene(pixel_nm)
        steps = [level.downsample for level in scene.header.levels]
        width, height = (math.ceil(side / pixel_nm) for side in glass_nm)
        header = replace(
            scene.header,
            levels=tuple(Level(math.ceil(width / step), math.ceil(height / step), step) for step in steps),
            bounds_xy=(int(first_x_nm / pixel_nm), int(first_y_nm / pixel_nm)),
        )
        origin_xy = int(image.offset_nm[0] / pixel_nm), int(image.offset_nm[1] / pixel_nm)
        scenes.append(replace(scene, header=header, origin_xy=origin_xy))
    return scenes


def _ome(tiff: TiffFile) -> list[TiffScene]:
    unmatched = ome_images(str(tiff.ome_metadata))
    scenes = []
    pictures = []
    for series in tiff.series:
        size = _size(series.keyframe)
        image = next((one for one in unmatched if (one.width, one.height) == size), OmeImage("", *size, None, ()))
        if image in unmatched:
            unmatched.remove(image)
        # In a set of files, each describes the images of all.
        if any(page is not None and page.parent is tiff for page in series.pages):
            scene = _from_series(series, "ome-tiff", image.pixel_um)
            header = replace(scene.header, other_mpps=(_tag_pixel_size(series.keyframe) or ())[:1])
            scenes.append(replace(scene, header=header, channels=image.channels))
            pictures.append(_picture(image.name, scenes[-1]))
    return [scenes[index] for index in choose_scenes(pictures, largest_first=True)]


def _imagej(tiff: TiffFile) -> list[TiffScene]:
    about = tiff.imagej_metadata or {}
    unit = about.get("unit")
    return [_from_series(tiff.series[0], "tiff", _tag_pixel_size(tiff.pages.first, (unit, about.get("yunit", unit))))]


def _generic(tiff: TiffFile) -> list[TiffScene]:
    full = [series for series in tiff.series if not (series.keyframe.is_reduced or series.keyframe.is_mask)]
    # Some writers mark every level as reduced, and leave a thumbnail unmarked.
    largest = max(tiff.series, key=lambda series: series.keyframe.imagewidth)
    candidates = [series for series in tiff.series if series is largest or any(series is one for one in full)]
    scenes = [_from_series(series, "tiff") for series in candidates]
    names = [one.keyframe.tags.valueof("PageName") or _description(one.keyframe) for one in candidates]
    return [scenes[index] for index in choose_scenes(list(map(_picture, map(str, names), scenes)))]


def tiff_scenes(tiff: TiffFile) -> list[TiffScene]:
    """Return a TIFF's scenes, the main one first."""
    description = _description(tiff.pages.first)
    if tiff.is_ome:
        return _ome(tiff)
    if description.startswith("<?xml") and _stated(description, "MPP"):  # vips lists what it found in its input
        return [replace(scene, header=_with_comment(scene.header, scene.pages[0][0])) for scene in _generic(tiff)[:1]]
    if description.startswith(("Aperio", "Motic")) or _stated(description, "MPP"):
        return _aperio(tiff)
    if tiff.is_philips:
        return _philips(tiff)
    if tiff.is_ndpi:
        return _hamamatsu(tiff)
    if tiff.is_scn:
        return _leica(tiff)
    if tiff.is_qpi:
        return _akoya(tiff)
    return _imagej(tiff) if tiff.is_imagej else _generic(tiff)
