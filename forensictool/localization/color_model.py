"""The color model: grading, fades and vignettes. Intensities are scaled to [0, 1] in its parameters."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import cv2
import numpy as np

from forensictool.alignment.geometry import get_image_size
from forensictool.localization.warping import center_points, make_point_grid
from forensictool.media.clip import Size, limit_size

_GAIN_MAP_SIDE = 256  # pixels; a larger map is interpolated
_STRIP_PIXELS = 40_000
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
DEFAULT_PIVOT = -16 / 219  # code value 0 of limited-range video
_HEADROOM = 23  # 8-bit intensity that limited-range video can hold beyond white
_MIN_FALLING_SLOPE = 0.1  # of an output channel against an input channel, as under a change of hue
_MAX_SLIGHT_CHANGE = 8  # 8-bit luma, of any color

# The columns of `ColorModel.coefficients`. The last one absorbs blur during a fit, and is not applied.
MATRIX, OFFSET, CHANNEL_CURVE, LUMA_CURVE = np.s_[:3], 3, np.s_[4:10], np.s_[10:16]
CURVES, COLUMN_COUNT = np.s_[4:16], 17
VIGNETTE_TERM_COUNT = 10


@dataclass(frozen=True, eq=False)
class ColorModel:
    """A color matrix plus tone curves, then a smooth spatial gain about the intensity `pivot`."""

    coefficients: np.ndarray  # (3, COLUMN_COUNT): one row per output channel
    has_curves: bool = False
    vignette: np.ndarray | None = None  # (VIGNETTE_TERM_COUNT,)
    pivot: float = DEFAULT_PIVOT

    @property
    def is_diagonal(self) -> bool:
        """Whether it only scales and offsets each channel. Refining it would make it a richer model."""
        return not self.coefficients[:, MATRIX][~np.eye(3, dtype=bool)].any()

    @cached_property
    def luma_adjustment(self) -> tuple[float, float] | None:
        """The gain and 8-bit offset of luma if the model is as slight as an encoder's bias, or else None."""
        change = 255 * LUMA_WEIGHTS @ (self.coefficients - IDENTITY_COLORS.coefficients)[:, :4]
        if self.has_curves or self.vignette is not None or np.abs(change).sum() > _MAX_SLIGHT_CHANGE:
            return None
        return 1 + float(change[MATRIX].sum()) / 255, float(change[OFFSET])

    def match_colors(self, original: np.ndarray, suspect: np.ndarray) -> np.ndarray:
        """Like `convert_colors`, but follow `suspect` within the headroom of clipped values in `original`.

        Video holds values beyond black and white. RGB clips them, and a fade or a vignette reveals them.
        """
        converted = self.convert_colors(original)
        if self.luma_adjustment:
            return converted
        rising, falling = self._slopes.clip(0), (-self._slopes).clip(0)
        for rows in _split_into_strips(original):
            white, black = (
                cv2.threshold(original[rows], level, _HEADROOM, side)[1]
                for level, side in ((252, cv2.THRESH_BINARY), (2, cv2.THRESH_BINARY_INV))
            )
            above, below = cv2.transform(white, rising), cv2.transform(black, rising)
            if falling.max() > _MIN_FALLING_SLOPE:
                above = cv2.add(above, cv2.transform(black, falling))
                below = cv2.add(below, cv2.transform(white, falling))
            lower, upper = cv2.subtract(converted[rows], below), cv2.add(converted[rows], above)
            converted[rows] = cv2.min(cv2.max(suspect[rows], lower), upper)
        return converted

    def convert_colors(self, rgb: np.ndarray) -> np.ndarray:
        """Return the whole frame `rgb`, (H, W, 3) uint8 of any size, in the suspect's colors."""
        if self is IDENTITY_COLORS:
            return rgb
        matrix = self.coefficients[:, :4] * [1, 1, 1, 255]
        if not self.has_curves and self.vignette is None:
            return cv2.transform(rgb, matrix)
        pivot, output = 255 * self.pivot, np.empty_like(rgb)
        matrix[:, OFFSET] -= pivot
        for rows in _split_into_strips(rgb):
            converted = cv2.transform(rgb[rows].astype(np.float32), matrix)
            if self.has_curves:
                channel_table, luma_table = self._curve_tables
                converted += cv2.LUT(rgb[rows], channel_table[None])
                converted += luma_table.take(cv2.cvtColor(rgb[rows], cv2.COLOR_RGB2GRAY), 0)
            if self.vignette is not None:
                converted *= _compute_gain_map(self, get_image_size(rgb))[rows]
            output[rows] = cv2.addWeighted(converted, 1, converted, 0, pivot, dtype=cv2.CV_8U)
        return output

    @cached_property
    def _curve_tables(self) -> list[np.ndarray]:
        """Two (256, 3) tables of what the curves add: by each channel's own value, and by luma."""
        curves = 255 * compute_curve_basis(np.arange(256) / 255).T
        return [
            (curves @ self.coefficients[:, part].T).astype(np.float32) for part in (CHANNEL_CURVE, LUMA_CURVE)
        ]

    @cached_property
    def _slopes(self) -> np.ndarray:
        """(3, 3): the change of each output channel with each input channel, around mid-gray."""
        probes = np.vstack([np.zeros(3), 64 * np.eye(3)]).astype(np.uint8)[None] + 96
        responses = replace(self, vignette=None).convert_colors(probes)[0].astype(float)
        return ((responses[1:] - responses[0]).T / 64).clip(-1.5, 1.5)


IDENTITY_COLORS = ColorModel(np.eye(3, COLUMN_COUNT))


def compute_curve_basis(intensity: np.ndarray) -> np.ndarray:
    """Return (6, ...) nonlinear terms of `intensity`. The roots give a curve its slope at black and white."""
    centered = 2 * intensity - 1
    squared = centered * centered
    roots = [np.sqrt(distance + 0.01) - distance for distance in (intensity, 1 - intensity)]
    return np.stack([*roots, squared, squared * centered, squared * squared, squared * squared * centered])


def compute_vignette_basis(points: np.ndarray, size: Size) -> np.ndarray:
    """Return (VIGNETTE_TERM_COUNT, ...): a radial polynomial that may be elliptical and off center."""
    x, y = center_points(points, size)
    r2 = x * x + y * y
    return np.stack([x, y, x * x, y * y, x * y, x * r2, y * r2, x * x * r2, r2 * r2, r2 * r2 * r2])


@lru_cache(4)
def _compute_gain_map(model: ColorModel, size: Size) -> np.ndarray:
    assert model.vignette is not None
    map_size = limit_size(size, _GAIN_MAP_SIDE)
    gain = 1 + np.tensordot(model.vignette.astype(np.float32), _get_dense_vignette_basis(map_size), 1)
    return cv2.cvtColor(cv2.resize(gain, size), cv2.COLOR_GRAY2RGB)


@lru_cache(2)
def _get_dense_vignette_basis(size: Size) -> np.ndarray:
    return compute_vignette_basis(make_point_grid(size), size)


def _split_into_strips(image: np.ndarray) -> list[slice]:
    """Return ranges of rows whose intermediate results stay in the processor's cache."""
    row_count = max(1, _STRIP_PIXELS // image.shape[1])
    return [slice(start, start + row_count) for start in range(0, len(image), row_count)]
