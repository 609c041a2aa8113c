"""A drawing of an H&E section: collagen, fibroblasts and fat, with nests of crowded, atypical cells as the lesion.

Amounts of haematoxylin and eosin are painted separately, and turned into colour by the Beer-Lambert law.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from napari_softmoe.core.storage import replacing_file

MPP = 0.75
SAMPLE = {"width": 3584, "height": 2816, "seed": 1, "lesion_radius_px": 620}
_HAEMATOXYLIN = np.array([1.25, 1.65, 0.72], np.float32)
_EOSIN = np.array([0.17, 1.05, 0.5], np.float32)
_GLASS = 244
Field = NDArray[np.float32]


@dataclass(frozen=True)
class PracticeSlide:
    """The pixels, and the outline of the lesion in slide coordinates (empty if there is none)."""

    pixels: NDArray[np.uint8]
    lesion: shapely.Polygon


class _Painter:
    def __init__(self, size: tuple[int, int], rng: np.random.Generator) -> None:
        self.size = size
        self.rng = rng

    def noise(self, grain_px: float) -> Field:
        """Return smooth noise of about unit deviation."""
        coarse = self.rng.standard_normal([int(side / grain_px) + 2 for side in self.size[::-1]], np.float32)
        return np.asarray(Image.fromarray(coarse).resize(self.size, Image.Resampling.BICUBIC))

    def blob(self, x: float, y: float, radius_x: float, radius_y: float) -> shapely.Polygon:
        angle = np.linspace(0, 2 * np.pi, 120, endpoint=False)
        radius = 1 + sum(0.14 / k * np.sin(k * angle + self.rng.uniform(0, 7)) for k in (2, 3, 5, 7))
        return shapely.Polygon(np.c_[x + radius_x * radius * np.cos(angle), y + radius_y * radius * np.sin(angle)])

    def fill(self, polygon: shapely.Polygon, blur_px: float) -> Field:
        image = Image.new("L", self.size)
        if not polygon.is_empty:
            ImageDraw.Draw(image).polygon(list(polygon.exterior.coords), 255)
        return self.field(image, blur_px)

    @staticmethod
    def field(image: Image.Image, blur_px: float) -> Field:
        return np.asarray(image.filter(ImageFilter.GaussianBlur(blur_px)), np.float32) / np.float32(255)

    def scatter(self, spacing_px: float, chance: Field) -> NDArray[np.float64]:
        """Return (x, y) points on a jittered lattice, each kept with the chance at its place."""
        lattice = np.stack(np.meshgrid(*(np.arange(0.0, side, spacing_px) for side in self.size)), -1)
        lattice[::2, :, 0] += spacing_px / 2
        points = lattice.reshape(-1, 2) + self.rng.normal(0, spacing_px / 4.5, (lattice.size // 2, 2))
        points = points.clip(0, np.subtract(self.size, 1))
        kept = self.rng.random(len(points)) < chance[points[:, 1].astype(int), points[:, 0].astype(int)]
        return np.asarray(points[kept])

    def outline(self, xy: NDArray[np.float64], long_px: float, short_px: float, turn: float) -> list[float]:
        angle = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        ring = (long_px * np.cos(angle) + 1j * short_px * np.sin(angle)) * self.rng.normal(1, 0.06, 12)
        ring = ring * np.exp(1j * turn) + complex(*xy)
        return np.c_[ring.real, ring.imag].ravel().tolist()  # type: ignore[no-any-return]


def _stroma(paint: _Painter, room: Field) -> tuple[Field, Field]:
    """Return the haematoxylin and eosin of wavy collagen, its fibroblasts and some fat."""
    rng = paint.rng
    width, height = paint.size
    bend = 55 * paint.noise(420) + 5 * paint.noise(45) + 1.2 * paint.noise(12)
    across = np.arange(height, dtype=np.float32)[:, None] + bend + np.arange(width, dtype=np.float32) * 0.3
    fibres = np.asarray(
        Image.fromarray(rng.standard_normal((height // 3, width // 40 + 2), np.float32)).resize(paint.size, 3)
    )[across.astype(int) % height, np.arange(width)]
    eosin = (0.52 + 0.07 * paint.noise(160) + 0.17 * fibres.clip(-3, 1.2)).clip(0.02)
    nuclei = Image.new("L", paint.size)
    fat = Image.new("L", paint.size)
    pen = ImageDraw.Draw(nuclei)
    slope = np.gradient(across, axis=1)
    for x, y in paint.scatter(38, 0.55 * room):
        spindle = rng.random() < 0.8
        long_px, short_px = (rng.uniform(5, 10), rng.uniform(1.2, 2.2)) if spindle else (3.2, 3)
        turn = -np.arctan(slope[int(y), int(x)])
        pen.polygon(paint.outline(np.array([x, y]), long_px, short_px, turn), int(rng.uniform(130, 230)))
    pen = ImageDraw.Draw(fat)
    fatty = (paint.noise(380) > 1.15) * room
    cells = shapely.voronoi_polygons(shapely.multipoints(paint.scatter(62, np.ones_like(room))))
    for cell in shapely.get_parts(cells):
        x, y = np.clip(cell.centroid.coords[0], 0, np.subtract(paint.size, 1)).astype(int)
        if fatty[y, x] > 0.9 and cell.area < 9000:
            vacuole = cell.buffer(-14).buffer(12.5)
            if not vacuole.is_empty:
                pen.polygon(list(vacuole.exterior.coords), 255)
    solid = 1 - paint.field(fat, 0.8)
    return (0.035 + paint.field(nuclei, 0.7)) * solid, eosin * solid


def _carcinoma(paint: _Painter, nests: Field) -> tuple[Field, Field]:
    """Return the haematoxylin and eosin of crowded cells whose nuclei are large and unequal, with nucleoli."""
    rng = paint.rng
    nuclei = Image.new("L", paint.size)
    pen = ImageDraw.Draw(nuclei)
    for xy in paint.scatter(16.5, nests):
        radius = rng.lognormal(1.78, 0.22)
        stretch = rng.uniform(1, 1.3)
        darkness = rng.uniform(75, 165)
        pen.polygon(
            paint.outline(xy, radius * stretch, radius / stretch, rng.uniform(0, 7)), int(darkness), int(darkness + 60)
        )
        pen.circle(tuple(xy + rng.normal(0, 1.2, 2)), rng.uniform(0.6, 1.7), 245)
    chromatin = paint.field(nuclei, 0.55) * (1 + 0.2 * paint.noise(2))
    cytoplasm = (1 + 0.22 * paint.noise(9) + 0.12 * paint.noise(3)).clip(0)
    return 0.15 * cytoplasm + chromatin, 0.38 * cytoplasm


def draw_slide(width: int, height: int, seed: int, lesion_radius_px: float = 0) -> PracticeSlide:
    """Draw a section on glass, at `MPP`, with one lesion of about that radius."""
    rng = np.random.default_rng(seed)
    paint = _Painter((width, height), rng)
    section = paint.blob(width / 2, height / 2, 0.43 * width, 0.43 * height)
    x, y = (side * (0.5 + rng.uniform(-0.13, 0.13)) for side in paint.size)
    lesion = shapely.Polygon()
    if lesion_radius_px:
        inside = paint.blob(x, y, lesion_radius_px, lesion_radius_px) & section
        lesion = max(shapely.get_parts(inside), key=lambda part: part.area)
    in_lesion = paint.fill(lesion, 3)
    nests = in_lesion * ((abs(paint.noise(110) + 0.25 * paint.noise(25)) - 0.12) * 14).clip(0, 1)
    stains = zip(_stroma(paint, 1 - in_lesion), _carcinoma(paint, nests), strict=True)
    on_glass = paint.fill(section, 1.5)
    haematoxylin, eosin = ((normal + (tumour - normal) * nests) * on_glass for normal, tumour in stains)
    density = haematoxylin[..., None] * _HAEMATOXYLIN + (eosin * (1 + 0.08 * paint.noise(2)))[..., None] * _EOSIN
    return PracticeSlide((_GLASS * np.exp(-density.clip(0))).astype(np.uint8), lesion)


def save_slide(slide: PracticeSlide, path: Path) -> None:
    """Write a tiled TIFF that states its resolution, and that it is synthetic."""
    with replacing_file(path) as scratch:
        tifffile.imwrite(
            scratch,
            slide.pixels,
            tile=(256, 256),
            compression="jpeg",
            compressionargs={"level": 90},
            resolution=(1e4 / MPP,) * 2,
            resolutionunit="CENTIMETER",
            description="Synthetic practice slide drawn by napari-softmoe; not tissue.",
            metadata=None,
        )
