"""Recognizing text and logos that one image adds to a base image.

Images are (H, W, 3) uint8 RGB crops, and masks are (H, W) bool.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from forensictool.alignment.spatial import compute_gradient
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.records import Box

_KERNEL = np.ones((3, 3), np.uint8)
_PLATE_TRANSMITTANCES = (0, 0.15, 0.3, 0.45, 0.6, 0.75)  # fractions of the base that show through a plate
_MAX_SAMPLE_COUNT = 2000


@dataclass(frozen=True)
class Strokes:
    """The bright or the dark strokes that `image` adds to `base`, inside `region_mask`."""

    image: np.ndarray
    base: np.ndarray
    region_mask: np.ndarray
    sign: int  # 1 for bright strokes, -1 for dark ones
    max_width: int  # pixels
    mask: np.ndarray
    contrast: float  # intensity, to their surroundings
    color: np.ndarray  # (3,)

    @cached_property
    def box(self) -> Box:
        return Box(*cv2.boundingRect(self.mask.view(np.uint8)))

    @cached_property
    def count_per_row(self) -> float:
        """The number of strokes that a typical row crosses."""
        is_start = np.diff(self.mask.view(np.int8), axis=1, prepend=0) > 0
        return float(np.quantile(is_start.sum(1)[self.mask.any(1)], 0.7))

    @cached_property
    def aspect_ratio(self) -> float:
        rows, columns = np.nonzero(self.mask)
        return float(columns.std() / (rows.std() + 0.3))

    @cached_property
    def sharpness(self) -> float:
        """The intensity step at the softest fifth of the outline, as a fraction of `contrast`."""
        gradient = compute_gradient(_to_gray(self.image))
        is_outline = self.mask & (cv2.erode(self.mask.view(np.uint8), _KERNEL, borderValue=0) == 0)
        return float(np.quantile(gradient[is_outline], 0.2)) / self.contrast

    @cached_property
    def intensity_spread(self) -> float:
        """The range of the strokes' peak intensities, as a fraction of `contrast`. Opaque ink has none."""
        signed = np.where(self.mask, self.sign * _to_gray(self.image), np.int16(-255))
        peaks = cv2.dilate(signed, _KERNEL, iterations=2)[self.mask]
        return float(np.ptp(np.quantile(peaks, [0.1, 0.9]))) / self.contrast

    @cached_property
    def background_fractions(self) -> tuple[float, float]:
        """The fractions of the region, away from the strokes, that are a plate and other new content.

        A plate is one color, opaque or translucent, as behind a caption.
        """
        is_stroke = cv2.dilate(self.mask.view(np.uint8), _KERNEL, iterations=2 + self.max_width // 8) > 0
        image, base = (cv2.blur(rgb, (3, 3)) for rgb in (self.image, self.base))
        is_changed = self.region_mask & ~is_stroke
        is_changed &= _max_over_channels(cv2.absdiff(image, base)) > 1.5 * THRESHOLDS.max_plate_error
        is_plate = _fit_plate(image, base, is_changed)
        # Opening drops the outline of the plate, which is a blend of both sides.
        other = cv2.morphologyEx(
            (is_changed & ~is_plate).view(np.uint8), cv2.MORPH_OPEN, _KERNEL, iterations=2
        )
        area = np.count_nonzero(self.region_mask)
        return np.count_nonzero(is_plate) / area, np.count_nonzero(other) / area

    @cached_property
    def has_plate(self) -> bool:
        """Whether they lie on a plate whose color the base does not have there."""
        colors = [np.median(rgb[self.region_mask], 0) for rgb in (self.image, self.base)]
        return bool(
            self.background_fractions[0] > THRESHOLDS.min_plate_fraction
            and np.ptp(colors, 0).max() > THRESHOLDS.max_plate_error
        )

    @property
    def is_opaque(self) -> bool:
        return (
            self.contrast > THRESHOLDS.min_opaque_contrast
            and self.intensity_spread < THRESHOLDS.max_opaque_spread
        )

    @property
    def salience(self) -> float:
        """A score for ranking strokes: it is high if they are many, sharp and of one intensity."""
        edge_step = self.contrast * min(self.sharpness, 1)
        return edge_step * min(self.count_per_row, 9) ** 0.5 / (2 + self.intensity_spread)

    @property
    def is_text(self) -> bool:
        """Whether they form a line of several glyphs, with only the base or a plate between them."""
        is_line = self.aspect_ratio > THRESHOLDS.min_line_aspect_ratio or (
            self.aspect_ratio > THRESHOLDS.min_word_aspect_ratio
            and self.sharpness > THRESHOLDS.min_graphic_sharpness
        )
        # Lips and teeth make a few soft strokes too. Only a long line is text at any sharpness.
        is_distinct = (
            self.sharpness > THRESHOLDS.min_short_text_sharpness
            or self.count_per_row >= THRESHOLDS.min_long_text_strokes
        )
        return (
            is_line
            and is_distinct
            and self.count_per_row >= THRESHOLDS.min_text_strokes
            and self.background_fractions[1] < THRESHOLDS.max_photographic_fraction
        )

    def is_logo(self, is_in_corner: bool) -> bool:
        """Return whether they are sharp and of one intensity, as a photograph's details rarely are.

        Logos are usually in a corner, so the limits are stricter elsewhere.
        """
        min_sharpness, max_spread, max_photographic_fraction = (
            THRESHOLDS.corner_logo_limits if is_in_corner else THRESHOLDS.logo_limits
        )
        return (
            self.contrast > THRESHOLDS.min_opaque_contrast
            and self.sharpness > min_sharpness
            and self.intensity_spread < max_spread
            and self.background_fractions[1] < max_photographic_fraction
            and THRESHOLDS.min_logo_aspect_ratio < self.aspect_ratio < 1 / THRESHOLDS.min_logo_aspect_ratio
        )

    def measure_base_contrast_ratio(self) -> float:
        """Return the typical contrast that the base has at these strokes, as a fraction of the image's."""
        base_contrast, image_contrast = (
            np.median(_filter_strokes(self.sign * _to_gray(rgb), self.max_width)[self.mask])
            for rgb in (self.base, self.image)
        )
        return float(base_contrast / image_contrast)

    def measure_shared_fraction(self) -> float:
        """Return how much ink of this color the base has on this line, as a fraction of the image's."""
        x, y, width, height = map(int, self.box)
        line = np.s_[y : y + height, max(0, x - 3 * height) : x + width + 3 * height]
        base_count, image_count = (
            np.count_nonzero(
                (_filter_strokes(self.sign * _to_gray(rgb), self.max_width)[line] > 0.6 * self.contrast)
                & (np.abs(rgb[line] - self.color).max(2) < 0.3 * self.contrast)
            )
            for rgb in (self.base, self.image)
        )
        return int(base_count) / max(1, int(image_count))


def extract_strokes(image: np.ndarray, base: np.ndarray, region_mask: np.ndarray) -> list[Strokes]:
    """Return the bright and the dark strokes that `image` adds to `base`, the more salient first.

    Strokes are left out if they are too faint to judge, or much fainter than those of the other sign.
    """
    gray = _to_gray(image)
    difference = gray - _to_gray(base)
    max_width = max(5, int(0.5 * min(cv2.boundingRect(region_mask.view(np.uint8))[2:])) | 1)
    change = _max_over_channels(cv2.absdiff(image, base))

    def segment_strokes(sign: int, response: np.ndarray) -> Strokes | None:
        response = (response * region_mask).astype(np.uint8)
        mask = response > cv2.threshold(response[region_mask], 0, 255, cv2.THRESH_OTSU)[0]
        contrast = float(np.quantile(response[mask], 0.75)) if mask.any() else 0
        if contrast <= THRESHOLDS.min_stroke_contrast:
            return None
        color = np.median(image[response >= contrast], 0)
        return Strokes(image, base, region_mask, sign, max_width, mask, contrast, color)

    found = []
    for sign in (1, -1):
        # The base's own strokes are absent from `difference`, and those that were covered from `gray`.
        response = np.minimum(*(_filter_strokes(sign * values, max_width) for values in (gray, difference)))
        strokes = segment_strokes(sign, response)
        if strokes and not strokes.has_plate:
            # The unchanged gaps between strokes of the other sign respond too.
            strokes = segment_strokes(sign, np.minimum(response, change / THRESHOLDS.min_changed_contrast))
        found += [strokes] if strokes else []
    found.sort(key=lambda strokes: -strokes.salience)
    return [strokes for strokes in found if strokes.contrast > 0.5 * found[0].contrast]


def _to_gray(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.int16)


def _max_over_channels(image: np.ndarray) -> np.ndarray:
    return np.maximum.reduce(cv2.split(image))


def _filter_strokes(gray: np.ndarray, max_width: int) -> np.ndarray:
    """Return the height of the bright structures of `gray` that are narrower than `max_width` pixels."""
    return cv2.morphologyEx(gray, cv2.MORPH_TOPHAT, np.ones((max_width, max_width), np.uint8))


def _fit_plate(image: np.ndarray, base: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `mask` at which `image` is `base` behind the best-fitting plate."""
    is_plate = np.zeros_like(mask)
    if not mask.any():
        return is_plate
    image_colors, base_colors = image[mask].astype(np.float32), base[mask].astype(np.float32)

    def find_inliers(transmittance: float, step: int) -> np.ndarray:
        layer = image_colors[::step] - transmittance * base_colors[::step]
        errors = np.abs(layer - np.median(layer, 0)).max(1)
        return errors < THRESHOLDS.max_plate_error * (1 - transmittance / 2)

    step = 1 + len(image_colors) // _MAX_SAMPLE_COUNT
    is_plate[mask] = find_inliers(max(_PLATE_TRANSMITTANCES, key=lambda t: find_inliers(t, step).sum()), 1)
    return is_plate
