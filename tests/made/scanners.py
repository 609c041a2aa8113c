"""Imitations of scanners' files, written from their formats' descriptions."""

import io
import re
import struct

import numpy as np
import pydicom
import tifffile
import zarr
from PIL import Image
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage, generate_uid


def shrunk(pixels, step):
    return np.asarray(Image.fromarray(pixels).reduce(step))


def write_ome(path, images):
    """``images`` holds a name, pixels and an mpp or None for each."""
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for name, pixels, mpp in images:
            sizes = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
            tiff.write(pixels, tile=(128, 128), photometric="rgb", metadata={"Name": name, **sizes})
    return path


def write_zarr(path, levels, unit="micrometer", name="", colours=None):
    """``levels`` holds pixels and a stated scale for each. The layout is NGFF 0.5."""
    group = zarr.open_group(path, mode="w")
    datasets = []
    for index, (pixels, scale) in enumerate(levels):
        group.create_array(str(index), data=pixels.transpose(2, 0, 1))
        steps = [{"type": "scale", "scale": [1, scale, scale]}]
        datasets.append({"path": str(index), "coordinateTransformations": steps})
    axes = [{"name": "c", "type": "channel"}, *({"name": axis, "type": "space", "unit": unit} for axis in "yx")]
    shown = {"omero": {"channels": [{"color": colour} for colour in colours]}} if colours else {}
    group.attrs["ome"] = {
        "version": "0.5",
        "multiscales": [{"name": name, "axes": axes, "datasets": datasets}],
        **shown,
    }
    return path


def write_scn(path, scenes, glass_px=(1600, 1200), mpp=2.0):
    """A Leica file with a macro image. ``scenes`` holds pixels and their x and y on the glass."""
    nm = round(mpp * 1000)
    macro = np.full((glass_px[1] // 10, glass_px[0] // 10, 3), 90, np.uint8)
    images = [([macro], 0, 0, *glass_px)]
    images += [([pixels, shrunk(pixels, 4)], x, y, *pixels.shape[1::-1]) for pixels, x, y in scenes]
    pages, elements = [], []
    for levels, x, y, width, height in images:
        dimensions = "".join(
            f'<dimension sizeX="{level.shape[1]}" sizeY="{level.shape[0]}" r="{index}" ifd="{len(pages) + index}"/>'
            for index, level in enumerate(levels)
        )
        pages += levels
        elements.append(
            '<image name="image"><creationDate>2020-01-01</creationDate><device model="SCN400" version="1"/>'
            f'<pixels sizeX="{levels[0].shape[1]}" sizeY="{levels[0].shape[0]}">{dimensions}</pixels>'
            f'<view sizeX="{width * nm}" sizeY="{height * nm}" offsetX="{x * nm}" offsetY="{y * nm}"/>'
            "<scanSettings><objectiveSettings><objective>5</objective></objectiveSettings><illuminationSettings>"
            "<numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource>"
            "</illuminationSettings></scanSettings></image>"
        )
    xml = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="{glass_px[0] * nm}" sizeY="{glass_px[1] * nm}">{"".join(elements)}</collection></scn>'
    )
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for index, page in enumerate(pages):
            tiff.write(page, tile=(128, 128), compression="zlib", metadata=None, description=None if index else xml)
    return path


def _ndpi_tags(pixels, step, start, mpp):
    """Return a level's one JPEG, which has restart markers, and its tags as (code, type, struct format, values)."""
    height, width = pixels.shape[:2]
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=95, subsampling=0, restart_marker_blocks=8)
    jpeg = stream.getvalue()
    scan = jpeg.index(b"\xff\xda") + 14
    restarts = [scan, *(scan + found.end() for found in re.finditer(rb"\xff[\xd0-\xd7]", jpeg[scan:]))]
    per_cm = [round(1e4 / mpp / step), 1]
    longs = {256: width, 257: height, 273: start, 278: height, 279: len(jpeg), 65420: 1}
    shorts = {259: 7, 262: 6, 277: 3, 296: 3}
    tags = [(code, 4, "I", [value]) for code, value in longs.items()]
    tags += [(code, 3, "H", [value]) for code, value in shorts.items()]
    tags += [(258, 3, "H", [8] * 3), (271, 2, "B", b"Hamamatsu\0"), (282, 5, "I", per_cm), (283, 5, "I", per_cm)]
    tags += [(65421, 11, "f", [10 / mpp / step]), (65422, 9, "i", [100_000]), (65423, 9, "i", [-50_000])]
    tags += [(65424, 9, "i", [0]), (65426, 4, "I", restarts)]
    return jpeg, sorted(tags)


def write_ndpi(path, pixels, mpp=0.5):
    """Two levels, whose centre lies 100 µm right of the glass slide's and 50 µm above it."""
    content = bytearray(b"II*\0" + bytes(8))
    pointer = 4
    for step in (1, 4):
        jpeg, tags = _ndpi_tags(shrunk(pixels, step), step, len(content), mpp)
        content += jpeg
        entries = b""
        for code, kind, layout, values in tags:
            value = struct.pack(f"<{len(values)}{layout}", *values)
            if len(value) > 4:
                content += value
                value = struct.pack("<I", len(content) - len(value))
            entries += struct.pack("<HHI4s", code, kind, 1 if kind == 5 else len(values), value)
        struct.pack_into("<Q", content, pointer, len(content))
        content += struct.pack("<H", len(tags)) + entries
        pointer = len(content)
        content += bytes(8 + 4 * len(tags))  # the next directory, and the high half of each value
    path.write_bytes(content)
    return path


def _dataset(**values):
    found = pydicom.Dataset()
    found.update(values)
    return found


def write_dicom(folder, name, pixels, mpp=2.0, suffix=".dcm"):
    """One series of two levels, each a single frame. Return the files, finest first."""
    folder.mkdir(parents=True, exist_ok=True)
    series = generate_uid(entropy_srcs=[name])
    files = []
    for step in (1, 2):
        level = shrunk(pixels, step)
        measures = _dataset(PixelSpacing=[mpp * step / 1000] * 2)
        file = _dataset(
            SOPClassUID=VLWholeSlideMicroscopyImageStorage,
            SOPInstanceUID=f"{series[:50]}.{step}",
            SeriesInstanceUID=series,
            ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
            DimensionOrganizationType="TILED_FULL",
            TotalPixelMatrixRows=level.shape[0],
            TotalPixelMatrixColumns=level.shape[1],
            SharedFunctionalGroupsSequence=[_dataset(PixelMeasuresSequence=[measures])],
        )
        file.set_pixel_data(level, "RGB", 8, generate_instance_uid=False)
        file.NumberOfFrames = 1
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        files.append(folder / f"{name}{step}{suffix}")
        file.save_as(files[-1], enforce_file_format=True)
    return files


def write_czi(path, scenes, mpp=2.0):
    """``scenes`` holds pixels and their x and y on the stage."""
    from pylibCZIrw import czi

    with czi.create_czi(str(path)) as document:
        for index, (pixels, x, y) in enumerate(scenes):
            document.write(np.ascontiguousarray(pixels[..., ::-1]), location=(x, y), scene=index)
        document.write_metadata(scale_x=mpp * 1e-6, scale_y=mpp * 1e-6)
    return path
