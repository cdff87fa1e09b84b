"""Finding watermarks, captions and banners that one of two aligned frames has and the other lacks."""

import cv2
import numpy as np

from forensictool.alignment.spatial import compute_gradient
from forensictool.clustering.thresholds import THRESHOLDS

_BLUR_SIGMAS = (0.8, 1.2, 1.8)
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)
_GROUPING_KERNEL = np.ones((9, 9), np.uint8)
_MAX_FLAT_RANGE = 2  # intensity, in a 3×3 neighborhood


def measure_overlays(
    first: np.ndarray, second: np.ndarray, is_valid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fraction of `is_valid` that overlays cover in `first` and in `second`, and their mask.

    The frames are aligned (H, W) grayscale, and `is_valid` is a mask of that shape. A region in which they
    differ belongs to the frame that has a flat fill there or, failing that, the stronger edges.
    """
    frames = _match_frames(first.astype(np.float32), second.astype(np.float32), is_valid)
    excess = [
        np.maximum(frame - cv2.dilate(other, _NEIGHBORHOOD), cv2.erode(other, _NEIGHBORHOOD) - frame)
        for frame, other in (frames, frames[::-1])
    ]
    is_different = (np.maximum(*excess) > THRESHOLDS.min_overlay_difference) & is_valid
    region_count, labels = cv2.connectedComponents(
        cv2.dilate(is_different.astype(np.uint8), _GROUPING_KERNEL)
    )
    labels = (labels * is_valid).ravel()

    def sum_by_region(values: np.ndarray) -> np.ndarray:
        return np.bincount(labels, values.ravel(), region_count)[1:]

    def compute_range(frame: np.ndarray) -> np.ndarray:
        return compute_gradient(frame)

    fractions = sum_by_region(is_different) / is_valid.sum()
    fractions *= fractions >= THRESHOLDS.min_overlay_fraction
    edge_energies = np.array([sum_by_region(compute_range(frame) ** 2) for frame in frames])
    flat_fractions = np.array(
        [sum_by_region((compute_range(frame) <= _MAX_FLAT_RANGE) & is_different) for frame in (first, second)]
    ) / np.maximum(1, sum_by_region(is_different))
    # A flat sky behind a watermark has no edge on the region's outline, and a banner has.
    is_outline = compute_range(
        cv2.morphologyEx(is_different.astype(np.uint8), cv2.MORPH_CLOSE, _GROUPING_KERNEL)
    )
    outline_edges = np.array([sum_by_region(compute_range(frame) * is_outline) for frame in frames])
    is_banner = (flat_fractions - flat_fractions[::-1] > THRESHOLDS.min_banner_flat_fraction) & (
        outline_edges >= THRESHOLDS.min_banner_outline_ratio * outline_edges[::-1]
    )
    has_edges = edge_energies > THRESHOLDS.min_overlay_edge_ratio * edge_energies[::-1]
    is_overlay = (is_banner | (has_edges & ~is_banner[::-1])) & (fractions > 0)
    return is_overlay @ fractions, np.append(False, is_overlay.any(0))[labels].reshape(is_valid.shape)


def _match_frames(first: np.ndarray, second: np.ndarray, is_valid: np.ndarray) -> list[np.ndarray]:
    """Blur both frames to equal sharpness, and give `second` the tone curve of `first`."""
    blurred = [
        [cv2.GaussianBlur(frame, (0, 0), sigma) for sigma in _BLUR_SIGMAS] for frame in (first, second)
    ]
    target, source = (levels[-1][is_valid][::3] for levels in blurred)
    basis = np.vander(source / 128 - 1, 4)
    weights = 1 / (1 + ((target - source - np.median(target - source)) / 24) ** 2)
    for _ in range(4):
        coefficients = np.linalg.lstsq(basis * weights[:, None], target * weights)[0]
        weights = 1 / (1 + ((basis @ coefficients - target) / 6) ** 2)
    mapped = [np.polyval(coefficients, level / 128 - 1).astype(np.float32) for level in blurred[1]]
    options = [[blurred[0][0], level] for level in mapped] + [[level, mapped[0]] for level in blurred[0][1:]]
    return min(options, key=lambda pair: np.minimum(np.abs(pair[0] - pair[1])[is_valid], 12).mean())
