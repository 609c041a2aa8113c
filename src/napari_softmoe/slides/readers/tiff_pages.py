"""The tiles and strips of one TIFF level, decoded to the samples that they store."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffPage

from napari_softmoe.core.errors import SlideError
from napari_softmoe.core.geometry import Box
from napari_softmoe.slides.source import RESCAN, check_tile, unsupported, zero_rows

_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_APERIO_YCBCR = 33003
VIPS_JPEG2000 = 33004
_JPEG2000 = (_APERIO_YCBCR, VIPS_JPEG2000, 33005, COMPRESSION.JPEG2000)
_CODESTREAM = b"\xff\x4f\xff\x51"
_SECOND_COMPONENT_STEP = 46
"""Where a JPEG 2000 codestream says by how much its second component is subsampled across."""
_BT601 = (299, 1000, 587, 1000, 114, 1000)
_PROBED_PIECES = 9
_PROBED_PX = 4096
_NDPI_SLACK_PX = 16


def _fractions(values: Sequence[float]) -> NDArray[np.float32]:
    return np.asarray(np.divide(values[::2], values[1::2]), np.float32)


def _rgb_from_ycbcr(stored: NDArray[Any], page: TiffPage) -> NDArray[Any]:
    """Convert as section 21 of TIFF 6.0 says."""
    top = 2**page.bitspersample - 1
    middle = (top + 1) // 2
    full_range = (0, 1, top, 1, middle, 1, top, 1, middle, 1, top, 1)
    stated = page.tags.valueof("ReferenceBlackWhite") if page.photometric == PHOTOMETRIC.YCBCR else None
    black, white = _fractions(stated or full_range).reshape(3, 2).T
    scale = np.array([top, middle - 1, middle - 1], np.float32) / (white - black)
    of_red, of_green, of_blue = _fractions(page.tags.valueof("YCbCrCoefficients", _BT601))
    luma, cb, cr = ((stored[..., index] - black[index]) * scale[index] for index in range(3))
    red = luma + cr * (2 - 2 * of_red)
    blue = luma + cb * (2 - 2 * of_blue)
    green = (luma - of_blue * blue - of_red * red) / of_green
    rgb = np.stack([red, green, blue], axis=-1).round().clip(0, top).astype(stored.dtype)
    return np.concatenate([rgb, stored[..., 3:]], axis=-1)


class TiffLevel:
    """One page with all samples, or one page for each channel. Threads may share it. A piece is a tile or a strip."""

    def __init__(self, path: Path, pages: Sequence[Any]) -> None:
        if any(one is None for one in pages):
            raise SlideError(path, "lacks some of its channels", "Keep all files of an OME-TIFF set in one folder.")
        self._pages = pages
        self.page: TiffPage = pages[0].keyframe
        page = self.page
        self.box = Box(0, 0, page.imagewidth, page.imagelength)
        self.piece_width = page.tilewidth or page.imagewidth
        self.piece_height = page.tilelength or page.rowsperstrip
        self._columns = math.ceil(page.imagewidth / self.piece_width)
        self._pieces = self._columns * math.ceil(page.imagelength / self.piece_height)
        self._planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        self.sample_count = page.samplesperpixel * len(pages)
        self.ycbcr = False
        """Whether the decoder leaves luma and chroma, for `piece` to convert."""
        self._check(path)
        for one in pages:
            one.parent.filehandle.open()  # tifffile closes the other files of a set
            one.parent.filehandle.set_lock(True)
        self._decode = page.decode  # its first use moves the file's position

    def _check(self, path: Path) -> None:
        """Refuse what is cut short, absurd or beyond the decoders, before any pixel is decoded."""
        page = self.page
        check_tile(path, self.piece_width, self.piece_height)
        for one in self._pages:
            if len(one.dataoffsets) < self._pieces * self._planes:
                raise SlideError(path, f"claims {page.imagewidth} x {page.imagelength} px but holds fewer", RESCAN)
            if np.add(one.dataoffsets, one.databytecounts).max() > one.parent.filehandle.size:
                raise SlideError(path, "is truncated: some of its tiles lie past the end of the file", RESCAN)
        if page.compression not in TIFF.DECOMPRESSORS:
            raise unsupported(path, f"uses TIFF compression {int(page.compression)}")
        if self._packs_chroma and (self._planes > 1 or page.predictor != 1 or page.bitspersample != 8):
            raise unsupported(path, "has subsampled colours in planes, in 16 bits or with a predictor")

    @property
    def _packs_chroma(self) -> bool:
        page = self.page
        lossless = page.compression not in TIFF.IMAGE_COMPRESSIONS
        return lossless and page.photometric == PHOTOMETRIC.YCBCR and (page.subsampling or (2, 2)) != (1, 1)

    def _bytes(self, page: Any, index: int) -> bytes:
        if not page.dataoffsets[index]:
            return b""
        file = page.parent.filehandle
        with file.lock:
            file.seek(page.dataoffsets[index])
            return bytes(file.read(page.databytecounts[index]))

    def _unpack_chroma(self, data: bytes) -> NDArray[Any]:
        """Each block of luma samples is followed by one Cb and one Cr."""
        across, down = self.page.subsampling or (2, 2)
        columns = math.ceil(self.piece_width / across)
        block = across * down + 2
        values = np.frombuffer(TIFF.DECOMPRESSORS[self.page.compression](data), np.uint8)
        rows = len(values) // (columns * block)
        blocks = values[: rows * columns * block].reshape(rows, columns, block)
        luma = blocks[..., :-2].reshape(rows, columns, down, across).swapaxes(1, 2).reshape(rows * down, -1, 1)
        return np.concatenate([luma, blocks[..., -2:].repeat(down, 0).repeat(across, 1)], axis=-1)

    def _decode_plane(self, data: bytes, index: int) -> NDArray[Any]:
        page = self.page
        if self._packs_chroma:
            return self._unpack_chroma(data)
        # tifffile takes the next two for subsampled, and refuses them.
        if page.compression in _JPEG and self._planes > 1:
            return np.atleast_3d(imagecodecs.jpeg_decode(data, tables=page.jpegtables))
        if page.compression in _JPEG2000 and page.photometric == PHOTOMETRIC.YCBCR:
            return np.atleast_3d(imagecodecs.jpeg2k_decode(data))
        if page.is_ndpi and page.compression in _JPEG and not page.is_tiled and self._pieces == 1:
            # A small level's JPEG may be a few pixels off the size that its tags give.
            whole = np.atleast_3d(imagecodecs.jpeg_decode(data))
            missing = np.subtract((page.imagelength, page.imagewidth), whole.shape[:2])
            if abs(missing).max() <= _NDPI_SLACK_PX:
                return np.pad(whole, [(0, max(0, count)) for count in (*missing, 0)], "edge")
        decoded: Any = self._decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
        return np.asarray(decoded[0])

    def _stored(self, piece: int) -> NDArray[Any] | None:
        planes = []
        for page in self._pages:
            for index in range(piece, self._pieces * self._planes, self._pieces):
                data = self._bytes(page, index)
                if not data:
                    return None
                planes.append(self._decode_plane(data, index))
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)

    def piece(self, row: int, column: int) -> NDArray[Any] | None:
        """Return (rows, columns, samples), or None where nothing was scanned."""
        stored = self._stored(row * self._columns + column)
        return _rgb_from_ycbcr(stored, self.page) if self.ycbcr and stored is not None else stored

    def piece_box(self, row: int, column: int) -> Box:
        """Return where a piece lies, without its padding."""
        return Box.of_tile(row, column, self.piece_width, self.piece_height).clip(self.box)

    def _gaps_in(self, page: Any, index: int) -> list[Box]:
        box = self.piece_box(*divmod(index % self._pieces, self._columns))
        if not (page.dataoffsets[index] and page.databytecounts[index]):
            return [box]
        # In a compressed piece, zeros fail to decode.
        if self.page.compression != COMPRESSION.NONE:
            return []
        data = np.frombuffer(self._bytes(page, index), np.uint8)
        rows = self.piece_height if self.page.is_tiled else box.height
        return zero_rows(data[: len(data) // rows * rows].reshape(rows, -1), box)

    def gaps(self) -> list[Box]:
        """Return the pieces that are left out, and the rows that a copy filled with zeros."""
        count = self._pieces * self._planes
        gaps = []
        for page in self._pages:
            absent = np.flatnonzero(np.minimum(page.dataoffsets[:count], page.databytecounts[:count]) == 0)
            for index in range(count) if self.page.compression == COMPRESSION.NONE else absent.tolist():
                gaps += self._gaps_in(page, index)
        return list(dict.fromkeys(gaps))

    @property
    def largest_piece(self) -> tuple[int, int]:
        """The row and column of the piece that compressed worst, which is likely to show tissue."""
        return divmod(int(np.argmax(self._pages[0].databytecounts[: self._pieces])), int(self._columns))

    def probe(self) -> NDArray[Any]:
        """Return some pixels from all over the level, as (pixels, samples)."""
        spread = np.linspace(0, self._pieces - 1, _PROBED_PIECES).astype(int).tolist()
        found = [np.empty((0, self.sample_count), self.page.dtype)]
        for row, column in sorted({self.largest_piece, *(divmod(index, self._columns) for index in spread)}):
            with suppress(Exception):  # a damaged piece is reported when it is read
                stored = self._without_padding(row, column)
                found.append(stored[:: max(1, len(stored) // _PROBED_PX)])
        return np.concatenate(found)

    def _without_padding(self, row: int, column: int) -> NDArray[Any]:
        stored = self.piece(row, column)
        if stored is None:
            return np.empty((0, self.sample_count), self.page.dtype)
        box = self.piece_box(row, column)
        return stored[: box.height, : box.width].reshape(-1, self.sample_count)

    def leaves_ycbcr(self, *, aperio: bool) -> bool:
        """Tell whether decoding leaves luma and chroma. Call it before setting `ycbcr`."""
        page = self.page
        declared = page.photometric == PHOTOMETRIC.YCBCR
        if page.samplesperpixel < 3:
            return False
        if page.compression in _JPEG:
            # The decoder converts whole tiles. Bio-Formats declares YCbCr for planes of red, green and blue.
            return declared and self._planes > 1 and not page.software.startswith("OME") and self._looks_like_ycbcr()
        if page.compression not in _JPEG2000:
            return declared
        if not declared and page.compression not in (_APERIO_YCBCR, VIPS_JPEG2000):
            return False
        row, column = self.largest_piece
        data = self._bytes(self._pages[0], row * self._columns + column)
        if data.startswith(_CODESTREAM) and self._planes == 1:
            if data[_SECOND_COMPONENT_STEP] > 1:  # the decoder converts subsampled colours itself
                return False
            if declared or (aperio and page.compression == _APERIO_YCBCR):
                return True
        # Under these two numbers vips stores YCbCr and Bio-Formats RGB, and neither says so.
        return self._looks_like_ycbcr()

    def _looks_like_ycbcr(self) -> bool:
        """Green varies more than red does, and chroma far less than luma. On bare glass, chroma is in the middle."""
        pixels = self.probe() / (2**self.page.bitspersample - 1)
        if not len(pixels):
            return False
        first, second = pixels[:, 0], pixels[:, 1]
        return bool(abs(np.median(second) - 0.5) < 0.15 and second.std() < 0.5 * first.std() + 0.01)
