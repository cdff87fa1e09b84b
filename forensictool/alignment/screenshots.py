"""Preparing a single frame for verification, which has no motion to average over.

A screenshot usually lies between two stored frames of the original, and under buttons and captions.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.segments import AlignedSegment
from forensictool.alignment.spatial import compute_gradient, normalize_local_contrast, refine_transform
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.media.proxy import ProxyVideo

_POSITIONS = 0.2, 0.4, 0.6  # of the interpolated frames, from the matched frame to its neighbor
_MAX_NEIGHBOR_INTERVAL_S = 0.2
_MIN_FLOW_SIDE = 32  # pixels; optical flow needs a few patches
_TONE_FIT_COUNT = 3
_BLUR_SIGMAS = 0.5, 0.7, 1.0  # pixels
_KERNEL_3, _KERNEL_5 = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class _PatchedProxy(ProxyVideo):
    """The proxy `source`, with `patch` as its frame at `patch_index`."""

    source: ProxyVideo
    patch_index: int
    patch: np.ndarray

    def read_gray_frame(self, index: int) -> np.ndarray:
        return self.patch if index == self.patch_index else self.source.read_gray_frame(index)


def prepare_screenshot(segment: AlignedSegment) -> tuple[AlignedSegment, np.ndarray]:
    """Return the one-frame `segment` with the original interpolated to its moment, and without overlays.

    The second value is the (H, W) mask of those overlays in the suspect's proxy.
    """
    subsegment, original = segment.subsegments[0], segment.original
    frame = segment.suspect.read_gray_frame(0)
    size, transform = geometry.get_image_size(frame), subsegment.transform
    column = int(
        original.find_nearest_indices(subsegment.time_map.to_original_time(segment.suspect.times_s[0]))
    )
    candidates = [original.read_gray_frame(column), *_interpolate_frames(original, column)]
    target = normalize_local_contrast(frame)

    def compute_loss(candidate: np.ndarray) -> float:
        residual = target - normalize_local_contrast(geometry.warp_image(candidate, transform, size))
        return float(np.log1p(cv2.blur(residual**2, (3, 3)) / 0.05).mean())

    # A transform that was fitted to the stored frame has absorbed some of the motion.
    for _ in range(2):
        reference = min(candidates, key=compute_loss)
        transform = refine_transform(frame, reference, transform)
    valid_mask = geometry.compute_valid_mask(transform, size)
    expected = _match_tones(geometry.warp_image(reference, transform, size), frame, valid_mask)
    mask = _detect_overlays(frame, expected) & valid_mask
    if mask.sum() > VERIFICATION_THRESHOLDS.max_overlay_fraction * valid_mask.sum():
        mask[:] = False
    suspect = _patch_proxy(segment.suspect, 0, _match_sharpness(np.where(mask, expected, frame), expected))
    subsegments = (replace(subsegment, transform=transform),)
    return AlignedSegment(suspect, _patch_proxy(original, column, reference), subsegments), mask


def _patch_proxy(proxy: ProxyVideo, index: int, frame: np.ndarray) -> ProxyVideo:
    return _PatchedProxy(
        proxy.size, proxy.duration_s, proxy.times_s, proxy.frame_indices, proxy.chunks, proxy, index, frame
    )


def _interpolate_frames(proxy: ProxyVideo, index: int) -> Iterator[np.ndarray]:
    """Yield motion-compensated frames between frame `index` and each of its neighbors."""
    frame = proxy.read_gray_frame(index)
    if min(frame.shape) < _MIN_FLOW_SIDE:
        return
    grid = np.ascontiguousarray(np.mgrid[: frame.shape[1], : frame.shape[0]].T, np.float32)
    estimator = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    for other_index in index - 1, index + 1:
        if (
            0 <= other_index < len(proxy)
            and abs(proxy.times_s[other_index] - proxy.times_s[index]) < _MAX_NEIGHBOR_INTERVAL_S
        ):
            other = proxy.read_gray_frame(other_index)
            flow = estimator.calc(frame, other, None)
            for position in _POSITIONS:
                first, second = (
                    cv2.remap(
                        image, grid + step * flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
                    )
                    for image, step in ((frame, -position), (other, 1 - position))
                )
                yield cv2.addWeighted(first, 1 - position, second, position, 0)


def _match_tones(source: np.ndarray, target: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return `source` under the quadratic tone curve that robustly fits `target`. All are (H, W)."""
    basis = np.vander(np.linspace(-1, 1, 256), 3)
    rows, values = basis[source[valid_mask][::3]], target[valid_mask][::3]
    weights = np.ones(len(values))
    for _ in range(_TONE_FIT_COUNT):
        coefficients = np.linalg.lstsq(rows * weights[:, None], values * weights)[0]
        weights = 1 / (1 + ((rows @ coefficients - values) / 10) ** 2)
    return (basis @ coefficients).clip(0, 255).astype(np.uint8)[source]


def _match_sharpness(frame: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return `frame` with the blur that fits `expected` best, since a store's compression removes detail."""
    target = normalize_local_contrast(expected, 0.7)
    versions = [frame, *(cv2.GaussianBlur(frame, (0, 0), sigma) for sigma in _BLUR_SIGMAS)]
    return min(versions, key=lambda version: np.abs(normalize_local_contrast(version, 0.7) - target).mean())


def _detect_overlays(frame: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the mask of the flat or black shapes and bright strokes of `frame` that `expected` lacks."""
    thresholds = VERIFICATION_THRESHOLDS
    is_brighter = cv2.subtract(frame, cv2.dilate(expected, _KERNEL_3)) > thresholds.min_overlay_difference
    is_darker = cv2.subtract(cv2.erode(expected, _KERNEL_3), frame) > thresholds.min_overlay_difference
    is_flat = compute_gradient(frame) < thresholds.max_flat_gradient
    is_stroke = cv2.morphologyEx(frame, cv2.MORPH_TOPHAT, _KERNEL_5) > thresholds.min_overlay_difference
    is_black = frame < thresholds.max_overlay_black
    is_overlay = (is_brighter & (is_flat | is_stroke)) | (is_darker & (is_flat | is_black))
    return cv2.dilate(is_overlay.astype(np.uint8), _KERNEL_5) > 0
