"""Matching blur and sharpening with one convolution for the whole frame."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from forensictool.alignment.geometry import get_image_size
from forensictool.localization.reference_thresholds import THRESHOLDS
from forensictool.localization.robust import compute_global_gain, compute_inlier_weights, find_tile_indices

_RADIUS = 8
_SIGMAS = (1.3, 3.0)
_CELLS_PER_SIDE = 24  # each cell gives one sample
_CANDIDATES_PER_CELL = 12
_MIN_SAMPLE_COUNT = 100
_ITERATIONS = 3
_MIN_SEPARATE_CHROMA_CHANGE = 0.6  # L1 distance of the luma kernel from the identity
_NOISE_FLOOR = 2.0**2  # squared intensity, below which a fit is no better

_CENTER, _SLOPE, _CURVATURE = np.array([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]])
# The derivatives give a subpixel shift, and a separate sharpness on each axis, as deinterlacing needs.
_SMALL_KERNELS = np.array(
    [
        np.outer(*pair)
        for pair in [
            (_CENTER, _SLOPE),
            (_SLOPE, _CENTER),
            (_CENTER, _CURVATURE),
            (_CURVATURE, _CENTER),
            (_CURVATURE, _CURVATURE),
        ]
    ]
)
_IDENTITY_KERNEL = np.outer(_CENTER, _CENTER)
_GAUSSIANS = [cv2.getGaussianKernel(2 * _RADIUS + 1, sigma) for sigma in _SIGMAS]
_PADDED_IDENTITY = np.pad(_IDENTITY_KERNEL, _RADIUS - 1)
_BASIS = np.array(
    [np.pad(kernel, _RADIUS - 1).ravel() for kernel in _SMALL_KERNELS]
    + [(np.outer(gaussian, gaussian) - _PADDED_IDENTITY).ravel() for gaussian in _GAUSSIANS],
    np.float32,
)
_JITTER = np.random.default_rng(0).random((2, _CELLS_PER_SIDE**2, _CANDIDATES_PER_CELL))
_CANDIDATES = (np.indices((_CELLS_PER_SIDE,) * 2).reshape(2, -1, 1) + _JITTER) / _CELLS_PER_SIDE


def match_sharpness(reference: np.ndarray, suspect: np.ndarray, valid_mask: np.ndarray | None) -> np.ndarray:
    """Return `reference` under the convolution that best predicts `suspect`, or itself if none helps.

    The frames are uint8, (H, W) or (H, W, 3), and have the same colors. `valid_mask` is (H, W) bool, or
    None for the whole frame. The convolution has at most seven parameters and preserves flat areas.
    """
    if reference.ndim == 2:
        return _apply_convolution(reference, _fit_convolution(reference, suspect, valid_mask))
    reference_gray, suspect_gray = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (reference, suspect))
    coefficients = _fit_convolution(reference_gray, suspect_gray, valid_mask)
    if np.abs(coefficients @ _BASIS[: len(coefficients)]).sum() < _MIN_SEPARATE_CHROMA_CHANGE:
        return _apply_convolution(reference, coefficients)
    # Video filters sharpen luma alone, and blur subsampled chroma twice as far.
    (luma, *chromas), (_, *targets) = (
        cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)) for rgb in (reference, suspect)
    )
    planes = [
        match_sharpness(chroma, target, valid_mask) for chroma, target in zip(chromas, targets, strict=True)
    ]
    return cv2.cvtColor(cv2.merge([_apply_convolution(luma, coefficients), *planes]), cv2.COLOR_YCrCb2RGB)


def _apply_convolution(reference: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    if not len(coefficients):
        return reference
    small, large = np.split(coefficients, [len(_SMALL_KERNELS)])
    kernel = (1 - large.sum()) * _IDENTITY_KERNEL + np.tensordot(small, _SMALL_KERNELS, 1)
    if not len(large):
        return cv2.filter2D(reference, -1, kernel, borderType=cv2.BORDER_REPLICATE)
    narrow, wide = (
        cv2.GaussianBlur(
            reference,
            (min(2 * round(3 * sigma), 2 * _RADIUS) + 1,) * 2,
            sigma,
            borderType=cv2.BORDER_REPLICATE,
        )
        for sigma in _SIGMAS
    )
    blurred = cv2.addWeighted(narrow, large[0], wide, large[1], 0, dtype=cv2.CV_32F)
    filtered = cv2.filter2D(reference, cv2.CV_32F, kernel, borderType=cv2.BORDER_REPLICATE)
    return cv2.add(filtered, blurred, dtype=cv2.CV_8U)


def _sample_edges(reference: np.ndarray, valid_mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return y and x of the candidate with the most contrast in each cell, inside `valid_mask`."""
    extent = np.subtract(reference.shape, 2 * _RADIUS).reshape(2, 1, 1)
    y, x = (_CANDIDATES * extent).astype(np.intp) + _RADIUS
    contrast = cv2.absdiff(reference[y, x], reference[y + 2, x + 2])
    best = np.arange(len(y)), contrast.argmax(1)
    y, x = y[best], x[best]
    is_valid = slice(None) if valid_mask is None else valid_mask[y, x]
    return y[is_valid], x[is_valid]


def _fit_convolution(reference: np.ndarray, suspect: np.ndarray, valid_mask: np.ndarray | None) -> np.ndarray:
    """Return the coefficients of none, the small or all of the kernels of `_BASIS`."""
    best = np.zeros(0)
    if min(reference.shape) <= 2 * _RADIUS:
        return best
    y, x = _sample_edges(reference, valid_mask)
    if len(y) < _MIN_SAMPLE_COUNT:
        return best
    target = suspect[y, x].astype(np.float32) - reference[y, x]
    best_costs = np.log(target * target + _NOISE_FLOOR)
    if best_costs.mean() < np.log(_NOISE_FLOOR) + THRESHOLDS.min_sharpness_gain:
        return best
    patches = sliding_window_view(reference, (2 * _RADIUS + 1,) * 2)[y - _RADIUS, x - _RADIUS]
    features = (_BASIS @ patches.reshape(len(y), -1).astype(np.float32).T).astype(float)
    # The residual of a wrong sharpness grows with the contrast, so an edge is not an outlier.
    min_scale = _NOISE_FLOOR + np.square(features[-1]) / 16
    tile_indices = find_tile_indices(x, y, get_image_size(reference))
    errors = target * target
    for count in (len(_SMALL_KERNELS), len(_BASIS)):
        for _ in range(_ITERATIONS):
            weighted = features[:count] * compute_inlier_weights(errors, min_scale)
            normal_matrix = weighted @ features[:count].T + 0.05 * len(y) * np.eye(count)
            coefficients = np.linalg.solve(normal_matrix, weighted @ target)
            errors = np.square(target - coefficients @ features[:count])
        costs = np.log(errors + _NOISE_FLOOR)
        if (gain := compute_global_gain(best_costs - costs, tile_indices)) > THRESHOLDS.min_sharpness_gain:
            best, best_costs = coefficients, costs
        elif gain < THRESHOLDS.min_sharpness_gain / 4:
            break
    return best
