import io
import struct

import numpy as np
import tifffile
from PIL import Image

GLASS, PINK, PURPLE = (243, 243, 243), (222, 140, 190), (120, 60, 150)


def section(width, height, tissue=None, lesion=None, seed=0):
    """Speckled pink on glass, with a purple lesion. Both are (left, top, right, bottom)."""
    rng = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), GLASS, np.int16)
    for box, colour in ((tissue or (0, 0, width, height), PINK), (lesion, PURPLE)):
        if box:
            part = pixels[box[1] : box[3], box[0] : box[2]]
            part[:] = colour + rng.integers(-22, 23, (*part.shape[:2], 1))
    return pixels.astype(np.uint8)


def write_tiff(path, pixels, mpp=2.0, downsamples=(1,), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for step in downsamples:
            resolution = {"resolution": (1e4 / mpp / step,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            level = np.asarray(Image.fromarray(pixels).reduce(step))
            tiff.write(level, tile=(128, 128), subfiletype=int(step > 1), metadata=None, **resolution, **options)
    return path


def spoil_tile(path, index):
    with tifffile.TiffFile(path) as tiff:
        offset, length = tiff.pages[0].dataoffsets[index], tiff.pages[0].databytecounts[index]
    with path.open("rb+") as stream:
        stream.seek(offset)
        stream.write(b"\xaa" * length)


def _block(mark, length, *fields):
    block = bytearray(mark.ljust(length, b"\0"))
    for offset, layout, *values in fields:
        struct.pack_into(f"<{layout}", block, offset, *values)
    return block


def _jpeg(image):
    image.save(stream := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return stream.getvalue()


def write_sdpc(path, pixels, tile=48, gap=0):
    """Write two levels, with ``gap`` bytes of nothing before the first."""
    image, small = Image.fromarray(pixels), _jpeg(Image.new("RGB", (8, 8)))
    with path.open("wb") as out:
        out.seek(156)
        out.write(_block(b"PI" + b"PRIVATE-SENTINEL", 6808, (6536, "q", 156 + 6808 + 768)))
        out.write(_block(b"EI", 768, (6, "q", out.tell() + 768)))
        out.write(_block(b"MI", 123, (43, "q", out.tell() + 123 + len(small))) + small)
        out.write(_block(b"IF", 122, (30, "q", out.tell() + 122 + len(small) + gap)) + small)
        out.seek(gap, 1)
        for index, level in enumerate((image, image.reduce(2))):
            columns, rows = (-(-side // tile) for side in level.size)
            boxes = [(x * tile, y * tile, (x + 1) * tile, (y + 1) * tile) for y in range(rows) for x in range(columns)]
            tiles = [_jpeg(level.crop(box)) for box in boxes]
            body = struct.pack(f"<{len(tiles)}I", *map(len, tiles)) + b"".join(tiles)
            counts = (
                6,
                "IIIIqqf",
                index,
                len(tiles),
                columns,
                rows,
                len(body),
                out.tell() + 122 + len(body),
                0.5**index,
            )
            padding = (50, "II", columns * tile - level.width, rows * tile - level.height)
            out.write(_block(b"IF", 122, counts, padding) + body)
        sizes = (18, "IqIIIIIII", 156, out.tell(), 1, 1, 2, *image.size, tile, tile)
        out.seek(0)
        out.write(_block(b"SQ", 156, sizes, (72, "fdIq", 0.5, 0.25, 40, 156 + 6808)))
    return path
