"""Registration of one frame to another, robust to overlays, face swaps and color changes.

Frames are (H, W) grayscale arrays. Transforms are those of `geometry`.
"""

from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.geometry import IDENTITY, MIRROR, QUARTER_TURN, get_image_size, warp_image
from forensictool.alignment.thresholds import THRESHOLDS
from forensictool.metrics import compute_correlation

_NOISE_STD = 3.0  # 8-bit intensity
_MAX_ITERATIONS = 8
_MIN_TEXTURED_SAMPLES = 30
_MAX_CONDITION_NUMBER = 1e3


def normalize_local_contrast(frame: np.ndarray, sigma: float = 1.0) -> np.ndarray:
    """Band-pass `frame` at a scale of `sigma` pixels and divide by the local contrast. Returns float32."""
    smoothed = cv2.GaussianBlur(frame.astype(np.float32), (0, 0), sigma)
    kernel_size = (2 * round(3 * sigma) + 1,) * 2
    band = smoothed - cv2.blur(smoothed, kernel_size)
    return band / np.sqrt(cv2.blur(band * band, (2 * kernel_size[0] + 1,) * 2) + _NOISE_STD**2)


def compute_gradient(frame: np.ndarray) -> np.ndarray:
    """Return the intensity range of the 3×3 pixels around each pixel of `frame`."""
    return cv2.morphologyEx(frame, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def compute_ncc(
    suspect: np.ndarray, original: np.ndarray, transform: np.ndarray, sigma: float = 1.0
) -> float:
    """Return the NCC of two contrast-normalized frames under `transform`, or 0 if they barely overlap."""
    valid_mask = geometry.compute_valid_mask(transform, get_image_size(suspect), round(3 * sigma))
    if valid_mask.mean() < THRESHOLDS.min_coverage / 2:
        return 0.0
    return compute_correlation(
        normalize_local_contrast(suspect, sigma)[valid_mask],
        normalize_local_contrast(warp_image(original, transform, get_image_size(suspect)), sigma)[valid_mask],
    )


def register_frames(suspect: np.ndarray, original: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the best transform and its NCC; the identity and -1 if no initial transform fits."""
    best_transform, best_ncc = IDENTITY, -1.0
    for propose in (_propose_standard_transforms, _propose_keypoint_transforms, _propose_crop_transforms):
        proposals = [
            (compute_ncc(suspect, original, initial, 2), initial)
            for initial in propose(suspect, original)
            if _is_plausible(initial)
        ]
        if proposals and (top := max(proposals, key=lambda item: item[0]))[0] > THRESHOLDS.min_initial_ncc:
            transform = refine_transform(suspect, original, top[1], (3, 1.5, 1))
            if transform[2, :2].any():
                transform = _simplify_to_affine(suspect, original, transform)
            if (ncc := compute_ncc(suspect, original, transform)) > best_ncc:
                best_transform, best_ncc = transform, ncc
        if best_ncc > THRESHOLDS.early_stop_ncc:
            break
    return best_transform, best_ncc


def refine_transform(
    suspect: np.ndarray, original: np.ndarray, transform: np.ndarray, sigmas: tuple[float, ...] = (1,)
) -> np.ndarray:
    """Refine `transform` by Gauss-Newton steps on an affine correction, at each scale of `sigmas` (pixels).

    Areas with a large residual are down-weighted (Geman-McClure), so that a local edit does not bias the fit.
    """
    size = get_image_size(suspect)
    pixel_transform = geometry.make_pixel_transform(size)
    stride = max(2, max(size) // 128)
    grid = np.s_[::stride, ::stride]
    y, x = (axis[grid].ravel() / max(size) for axis in np.mgrid[: size[1], : size[0]].astype(np.float32))
    for sigma in sigmas:
        target = normalize_local_contrast(suspect, sigma)
        valid_mask = geometry.compute_valid_mask(transform, size, round(3 * sigma))[grid]
        for _ in range(_MAX_ITERATIONS):
            warped = normalize_local_contrast(warp_image(original, transform, size), sigma)
            residual = target - warped
            local_error = cv2.blur(residual * residual, (9, 9))[grid]
            dx, dy = (gradient[grid].ravel() for gradient in np.gradient((target + warped) / 2)[::-1])
            is_textured = valid_mask.ravel() & (np.hypot(dx, dy) > 0.05 / sigma)
            if is_textured.sum() < _MIN_TEXTURED_SAMPLES:
                return transform
            error_scale = 2 * np.median(local_error.ravel()[is_textured]) + 1e-4
            weights = (valid_mask / (1 + local_error / error_scale) ** 2).ravel()
            jacobian = np.stack([dx * x, dx * y, dx, dy * x, dy * y, dy])
            weighted = jacobian * weights
            step = np.linalg.solve(
                weighted @ jacobian.T + 1e-3 * np.eye(6), weighted @ residual[grid].ravel()
            ).reshape(2, 3)
            correction = np.eye(3)
            correction[:2] += step / [max(size), max(size), 1]
            updated = transform @ np.linalg.inv(pixel_transform) @ correction @ pixel_transform
            if not _is_plausible(updated):
                return transform
            transform = updated
            if np.abs(step).max() < 0.04 * sigma**2:
                break
    return transform


def snap_transform(transform: np.ndarray, tolerance: float) -> np.ndarray:
    """Round `transform` to an identity, mirror or 90° rotation whose displacement is under `tolerance`."""
    rounded = transform.round() + 0.0  # the addition turns -0.0 into 0.0
    is_close = _is_plausible(rounded) and geometry.compute_max_displacement(transform, rounded) < tolerance
    return rounded if is_close else transform


def _simplify_to_affine(suspect: np.ndarray, original: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Return the affine approximation of `transform`, unless perspective fits much better.

    Only screen recordings need perspective. Elsewhere it overfits one frame's motion.
    """
    polygon = geometry.compute_overlap_polygon(transform)
    coefficients = np.linalg.lstsq(
        np.column_stack([polygon, np.ones(len(polygon))]), geometry.transform_points(transform, polygon)
    )[0]
    affine = np.vstack([coefficients.T, [0, 0, 1]])
    if not _is_plausible(affine):
        return transform
    affine = refine_transform(suspect, original, affine, (3, 1.5, 1))
    min_ncc = compute_ncc(suspect, original, transform) - THRESHOLDS.min_perspective_ncc_gain
    return affine if compute_ncc(suspect, original, affine) > min_ncc else transform


def _is_plausible(transform: np.ndarray) -> bool:
    if (
        not np.isfinite(transform).all()
        or np.linalg.cond(transform[:2, :2]) > THRESHOLDS.max_anisotropy
        or np.linalg.cond(transform) > _MAX_CONDITION_NUMBER
    ):
        return False
    if not cv2.isContourConvex(
        geometry.transform_points(np.linalg.inv(transform), geometry.CORNERS).astype(np.float32)
    ):
        return False
    parameters = geometry.decompose_transform(transform, (100, 100), (100, 100))
    return min(parameters.original_coverage, parameters.suspect_coverage) > THRESHOLDS.min_coverage


def _propose_standard_transforms(suspect: np.ndarray, original: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each 90° rotation and mirror: stretched, center-cropped or letterboxed to the aspect ratio."""
    for quarter_turns in range(4):
        width, height = get_image_size(suspect)[:: -1 if quarter_turns % 2 else 1]
        ratio = width / height * original.shape[0] / original.shape[1]
        scales = [(1.0, 1.0), (ratio, 1.0), (1.0, 1 / ratio)][: 1 if abs(ratio - 1) < 0.02 else 3]
        for x_scale, y_scale in scales:
            crop = geometry.make_crop_transform((1 - x_scale) / 2, (1 - y_scale) / 2, x_scale, y_scale)
            for mirror in (IDENTITY, MIRROR):
                yield crop @ mirror @ np.linalg.matrix_power(QUARTER_TURN, quarter_turns)


@lru_cache(32)
def _detect_keypoints(pixels: bytes, shape: tuple[int, ...]) -> tuple[tuple[cv2.KeyPoint, ...], np.ndarray]:
    """Cached, because the same suspect frame is registered to each candidate."""
    detector = cv2.SIFT_create(400, contrastThreshold=0.015, enable_precise_upscale=True)
    return detector.detectAndCompute(np.frombuffer(pixels, np.uint8).reshape(shape), None)


def _propose_keypoint_transforms(suspect: np.ndarray, original: np.ndarray) -> Iterator[np.ndarray]:
    original_keypoints, original_descriptors = _detect_keypoints(original.tobytes(), original.shape)
    for mirror, image in ((IDENTITY, suspect), (MIRROR, cv2.flip(suspect, 1))):
        keypoints, descriptors = _detect_keypoints(image.tobytes(), image.shape)
        if min(len(keypoints), len(original_keypoints)) < 4:
            continue
        matches = [
            best
            for best, second in cv2.BFMatcher().knnMatch(descriptors, original_descriptors, 2)
            if best.distance < THRESHOLDS.max_descriptor_ratio * second.distance
        ]
        if len(matches) < 4:
            continue
        source = np.array([keypoints[match.queryIdx].pt for match in matches])
        target = np.array([original_keypoints[match.trainIdx].pt for match in matches])
        affines = [
            estimate(source, target, ransacReprojThreshold=2)[0]
            for estimate in (cv2.estimateAffinePartial2D, cv2.estimateAffine2D)
        ]
        matrices = [np.vstack([affine, [0, 0, 1]]) for affine in affines if affine is not None]
        if len(matches) >= THRESHOLDS.min_homography_matches:
            matrices.append(cv2.findHomography(source, target, cv2.RANSAC, 1.5)[0])
        for matrix in matrices:
            if matrix is not None:
                yield (
                    np.linalg.inv(geometry.make_pixel_transform(get_image_size(original)))
                    @ matrix
                    @ geometry.make_pixel_transform(get_image_size(suspect))
                    @ mirror
                )


def _propose_crop_transforms(suspect: np.ndarray, original: np.ndarray) -> Iterator[np.ndarray]:
    """Yield multi-scale template matches, for frames with too few keypoints."""
    image = normalize_local_contrast(cv2.resize(original, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    extent = np.array(get_image_size(image))
    max_size = np.array(get_image_size(suspect)) * (extent / get_image_size(suspect)).min()
    for scale in np.geomspace(1, 0.5, 10):
        size = np.maximum((max_size * scale).round().astype(int), 1)
        resized = normalize_local_contrast(cv2.resize(suspect, size, interpolation=cv2.INTER_AREA))
        for mirror, template in ((IDENTITY, resized), (MIRROR, cv2.flip(resized, 1))):
            _, ncc, _, corner = cv2.minMaxLoc(cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED))
            if ncc > THRESHOLDS.min_template_ncc:
                yield geometry.make_crop_transform(*corner / extent, *size / extent) @ mirror
