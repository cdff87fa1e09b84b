"""Small differences between a suspect and its reference, in units of each frame's own noise.

The residual is pooled into cells. Compression and resampling errors grow with a cell's contrast and motion,
so each frame's cells are regressed on both. A cell's noise ratio is its residual over the fitted value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import sumprod
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.localization.thresholds import THRESHOLDS

CELL_SIDE = 8  # pixels
_CELL_KERNEL = np.ones((CELL_SIDE, CELL_SIDE), np.uint8)
_CONTEXT_KERNEL = np.ones((CELL_SIDE + 6, CELL_SIDE + 6), np.uint8)  # ringing reaches 3 pixels from an edge
_SAMPLE_COUNT = 800  # cells that the noise is fitted to
_REWEIGHTING_ITERATIONS = 3
_WINDOW_RADIUS = 16  # pixels around a cell, in which a local distortion is fitted
_MAX_SPOT_COUNT = 16  # per frame; the strongest are kept
_MAX_VERIFIED_CELLS = 3  # per spot


class Spot(NamedTuple):
    """Adjacent cells whose residual exceeds the noise. Coordinates are pixels of the compared images."""

    x: int
    y: int
    mask: np.ndarray  # (h, w) uint8, 1 where changed; its top left corner is at `x`, `y`
    noise_ratio: float  # of its strongest cell, after a local distortion is subtracted
    is_speck: bool  # tiny and on a plain background, like the stale pixels of an encoder's skipped block


class CellStatistics(NamedTuple):
    """One frame's cells. Each array is (ceil(height / CELL_SIDE), ceil(width / CELL_SIDE)) float32."""

    errors: np.ndarray
    contrast: np.ndarray
    motion: np.ndarray
    min_noise: float  # intensity, added to the fitted noise
    is_valid: np.ndarray | None  # 1 for each cell that the noise is fitted to; None for all

    def fit_noise(self) -> np.ndarray:
        """Return the typical error of each cell."""
        fitted = _regress_errors(self.errors, self.contrast, self.motion, self.is_valid)
        return fitted + self.min_noise + THRESHOLDS.min_noise_per_contrast * self.contrast


@dataclass(frozen=True)
class Residual:
    """The comparison of one image of `size` (width, height) with its reference."""

    size: tuple[int, int]
    cells: CellStatistics
    noise_ratios: np.ndarray  # of `cells`
    spots: list[Spot]

    def compute_ratios_without(self, mask: np.ndarray) -> np.ndarray:
        """Return `noise_ratios` against a fit that leaves out `mask`, a bool image of any size.

        A changed area that holds most of a frame's texture or motion would otherwise set the noise itself.
        """
        is_outside = cv2.resize(mask.astype(np.float32), self.noise_ratios.shape[::-1]) == 0
        is_valid = is_outside * (1.0 if self.cells.is_valid is None else self.cells.is_valid)
        return self.cells.errors / self.cells._replace(is_valid=is_valid).fit_noise()


class ImagePair(NamedTuple):
    """Low-pass filtered images, (H, W) or (H, W, C) uint8, which are equal outside `valid_mask`."""

    suspect: np.ndarray
    reference: np.ndarray
    valid_mask: np.ndarray | None


def smooth_pair(suspect: np.ndarray, reference: np.ndarray, valid_mask: np.ndarray | None) -> ImagePair:
    """Suppress grain and aliasing, which lie above the frequencies of a legible stroke."""
    return ImagePair(cv2.GaussianBlur(suspect, (5, 5), 1), cv2.GaussianBlur(reference, (5, 5), 1), valid_mask)


def measure_residuals(pairs: Sequence[ImagePair], min_noise: float) -> list[Residual]:
    """Return the residual of each of the consecutive `pairs`. `min_noise` is added to the fitted noise."""
    steps = [
        _pool_maximum(cv2.absdiff(before.reference, after.reference), _CONTEXT_KERNEL)
        for before, after in pairwise(pairs)
    ]
    residuals = []
    for index, pair in enumerate(pairs):
        difference = cv2.absdiff(pair.suspect, pair.reference)
        errors = _pool_maximum(difference, _CELL_KERNEL)
        contrast = _pool_maximum(cv2.morphologyEx(pair.reference, cv2.MORPH_GRADIENT, _CONTEXT_KERNEL), None)
        motion = np.max(steps[max(0, index - 1) : index + 1] or [0 * errors], 0)
        is_valid = None if pair.valid_mask is None else _pool_maximum(pair.valid_mask.view(np.uint8), None)
        cells = CellStatistics(errors, contrast, motion, min_noise, is_valid)
        noise = cells.fit_noise()
        neighbors = [other.reference for other in pairs[max(0, index - 1) : index + 2] if other is not pair]
        spots = _find_spots(pair, neighbors, difference, errors / noise, noise)
        residuals.append(Residual(geometry.get_image_size(difference), cells, errors / noise, spots))
    return residuals


def _pool_maximum(image: np.ndarray, kernel: np.ndarray | None) -> np.ndarray:
    """Return the float32 maximum over channels and over `kernel`, centered on each cell."""
    image = image if kernel is None else cv2.dilate(image, kernel)
    rows, columns = (
        np.minimum(np.arange(0, side, CELL_SIDE) + CELL_SIDE // 2, side - 1) for side in image.shape[:2]
    )
    cells = image.take(rows, 0).take(columns, 1).astype(np.float32)
    return cells if cells.ndim == 2 else np.maximum.reduce(cv2.split(cells))


def _regress_errors(
    errors: np.ndarray, contrast: np.ndarray, motion: np.ndarray, is_valid: np.ndarray | None
) -> np.ndarray:
    """Return a robust linear fit of `errors` to the roots of `contrast` and `motion`."""
    contrast_root, motion_root = np.sqrt(contrast), np.sqrt(motion)
    # Sampling by texture keeps the few edges of a mostly flat frame, such as a slide, in the fit.
    density = (1 + contrast_root + motion_root) * (1 if is_valid is None else is_valid + 1e-6)
    cumulative = density.cumsum(dtype=np.float64)
    indices = cumulative.searchsorted((np.arange(_SAMPLE_COUNT) + 0.5) * cumulative[-1] / _SAMPLE_COUNT)
    features = np.stack([np.ones(_SAMPLE_COUNT), contrast_root.flat[indices], motion_root.flat[indices]], 1)
    target = errors.flat[indices]
    fitted = features.sum(1) * np.median(target / features.sum(1))
    for _ in range(_REWEIGHTING_ITERATIONS):
        weighted = features.T * (target < THRESHOLDS.max_inlier_noise_ratio * (fitted + 0.3)) / (fitted + 0.3)
        coefficients = np.linalg.solve(weighted @ features + np.eye(3), weighted @ target).clip(0)
        fitted = features @ coefficients
    constant, per_contrast, per_motion = coefficients.tolist()
    return constant + per_contrast * contrast_root + per_motion * motion_root


def _find_spots(
    pair: ImagePair,
    neighbors: list[np.ndarray],
    difference: np.ndarray,
    ratios: np.ndarray,
    noise: np.ndarray,
) -> list[Spot]:
    is_seed = ratios > THRESHOLDS.low_confidence_noise_ratio
    if not is_seed.any():
        return []
    is_raised = (ratios > THRESHOLDS.boundary_noise_ratio).view(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_raised)
    seed_labels = labels[is_seed][np.argsort(-ratios[is_seed], kind="stable")]
    spots = []
    for label in list(dict.fromkeys(seed_labels.tolist()))[:_MAX_SPOT_COUNT]:
        left, top, width, height, _ = stats[label].tolist()
        cells = np.s_[top : top + height, left : left + width]
        spot_ratios = ratios[cells] * (labels[cells] == label)
        ratio = 0.0
        for flat_index in np.argsort(-spot_ratios, None, kind="stable")[:_MAX_VERIFIED_CELLS].tolist():
            row, column = top + flat_index // width, left + flat_index % width
            if spot_ratios.flat[flat_index] <= ratio or ratio > THRESHOLDS.transient_noise_ratio:
                break
            remaining = _measure_unexplained_error(pair, neighbors, row, column) / noise[row, column]
            ratio = max(ratio, float(min(remaining, ratios[row, column])))
        if ratio > THRESHOLDS.low_confidence_noise_ratio:
            x, y = left * CELL_SIDE, top * CELL_SIDE
            errors = np.maximum.reduce(
                cv2.split(difference[y : y + height * CELL_SIDE, x : x + width * CELL_SIDE])
            )
            # The second term keeps the halo that smoothing gives a strong edge out of the mask.
            limits = np.maximum(THRESHOLDS.boundary_noise_ratio, THRESHOLDS.min_peak_fraction * spot_ratios)
            limits = np.where(spot_ratios > 0, limits * noise[cells], 256)
            limits = limits.repeat(CELL_SIDE, 0).repeat(CELL_SIDE, 1)[: errors.shape[0], : errors.shape[1]]
            mask = (errors > limits).view(np.uint8)
            spots.append(Spot(x, y, mask, ratio, _is_speck(pair, x, y, mask)))
    return spots


def _is_speck(pair: ImagePair, x: int, y: int, mask: np.ndarray) -> bool:
    """Return whether `mask` at `x`, `y` is tiny, and one image is plain around it, unlike a glyph's part."""
    left, top, width, height = cv2.boundingRect(mask)
    if max(width, height) > THRESHOLDS.max_speck_pixels:
        return False
    x, y = x + left, y + top
    window = np.s_[
        max(0, y - CELL_SIDE) : y + height + CELL_SIDE, max(0, x - CELL_SIDE) : x + width + CELL_SIDE
    ]
    contrast = min(np.ptp(image[window], (0, 1)).max() for image in (pair.suspect, pair.reference))
    return bool(contrast < cv2.absdiff(pair.suspect[window], pair.reference[window]).max())


def _measure_unexplained_error(pair: ImagePair, neighbors: list[np.ndarray], row: int, column: int) -> float:
    """Return the largest residual in a cell that no bounded distortion of its surroundings explains.

    The distortion is a shift, a blur, a gain, an offset, and a blend with `neighbors`, the adjacent reference
    frames. Encoders and frame rate converters apply these locally, so no model of the whole frame has them.
    """
    center_y, center_x = row * CELL_SIDE + CELL_SIDE // 2, column * CELL_SIDE + CELL_SIDE // 2
    top, left = max(0, center_y - _WINDOW_RADIUS), max(0, center_x - _WINDOW_RADIUS)
    window = np.s_[top : center_y + _WINDOW_RADIUS, left : center_x + _WINDOW_RADIUS]
    reference = pair.reference[window].astype(np.float32)
    shift, blur, gain = (
        THRESHOLDS.max_local_shift_pixels,
        THRESHOLDS.max_local_blur,
        THRESHOLDS.max_local_gain,
    )
    terms = [
        (cv2.Sobel(reference, -1, 1, 0, scale=1 / 8), -shift, shift),
        (cv2.Sobel(reference, -1, 0, 1, scale=1 / 8), -shift, shift),
        (cv2.blur(reference, (7, 7)) - reference, -THRESHOLDS.max_local_sharpening, blur),
        (reference - np.float32(reference.mean()), -gain, gain),
        (np.ones_like(reference), -THRESHOLDS.max_local_offset, THRESHOLDS.max_local_offset),
        *((neighbor[window] - reference, 0, 1) for neighbor in neighbors),
    ]
    if (displaced := _find_displaced_window(pair, neighbors, window)) is not None:
        terms.append((displaced - reference, 0, 1))
    images, lower_bounds, upper_bounds = zip(*terms, strict=True)
    basis = np.reshape(images, (len(images), -1))
    residual = pair.suspect[window] - reference
    coefficients = _solve_bounded(basis @ basis.T, basis @ residual.ravel(), lower_bounds, upper_bounds)
    residual = residual - (np.array(coefficients, np.float32) @ basis).reshape(residual.shape)
    y, x = row * CELL_SIDE - top, column * CELL_SIDE - left
    return float(np.abs(residual[y : y + CELL_SIDE, x : x + CELL_SIDE]).max())


def _find_displaced_window(
    pair: ImagePair, neighbors: list[np.ndarray], window: tuple[slice, slice]
) -> np.ndarray | None:
    """Return the nearby part of any reference that best matches the suspect's `window`; None if it is still.

    Moving content is displaced in a frame that the original lacks, such as one that was interpolated.
    """
    template, reference = pair.suspect[window], pair.reference[window]
    motion = max((cv2.norm(neighbor[window], reference, cv2.NORM_L1) for neighbor in neighbors), default=0)
    if motion <= THRESHOLDS.min_displaced_motion * cv2.norm(template, reference, cv2.NORM_L1):
        return None
    radius = THRESHOLDS.max_displacement_pixels
    area = tuple(slice(max(0, side.start - radius), side.stop + radius) for side in window)
    candidates = []
    for image in (pair.reference, *neighbors):
        error, _, (x, y), _ = cv2.minMaxLoc(cv2.matchTemplate(image[area], template, cv2.TM_SQDIFF))
        candidates.append((error, image[area][y : y + template.shape[0], x : x + template.shape[1]]))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _solve_bounded(
    gram: np.ndarray, projections: np.ndarray, lower_bounds: Sequence[float], upper_bounds: Sequence[float]
) -> list[float]:
    """Solve the normal equations within bounds, by coordinate descent from the last coefficient."""
    rows, targets, solution = gram.tolist(), projections.tolist(), [0.0] * len(gram)
    for index in [*reversed(range(len(rows)))] * 4:
        step = (targets[index] - sumprod(rows[index], solution)) / (rows[index][index] + 1)
        solution[index] = min(max(solution[index] + step, lower_bounds[index]), upper_bounds[index])
    return solution
