"""Finding the frame of an original's own file that an image equals; a store's frames are too coarse.

A screenshot equals one frame up to its compression. Another moment of the scene differs from every frame
about as much as the frames differ from each other.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.spatial import normalize_local_contrast, refine_transform
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.media.clip import Clip, Size, limit_size
from forensictool.records import View

_MAX_SIDE = 400  # pixels, at which frames are compared
_SEARCH_RADIUS_S = 1.5
_MAX_FRAME_COUNT = 300
_TILE_SIDE = 16  # pixels
_MIN_TILE_COUNT = 24
_REFINED_COUNT = 3  # best frames that get their own transform
_CONTROL_RANGE_S = 0.3, 1.0  # from the best frame
_CONTROL_STRIDE = 3  # frames
_NOISE_VARIANCE = 2e-3  # of normalized contrast


def find_exact_frame(
    image: Clip, original: Clip, transform: np.ndarray, times_s: Sequence[float]
) -> View | None:
    """Return the frame of `original` that the one-frame `image` equals where `original` moves, if any.

    `transform` approximately maps `image` to `original`, and `times_s` are likely times, the best first.
    """
    scale = max(1, geometry.decompose_transform(transform, image.size, original.size).scale)
    size = limit_size(image.size, min(_MAX_SIDE, round(max(image.size) / scale)))
    source_size = geometry.compute_source_size(original.size, transform, size)
    frames = _render_gray(original, _select_frames(original, times_s), source_size)
    if not frames or min(size) < 2 * _TILE_SIDE:
        return None
    suspect = _render_gray(image, [0], size)[0]
    best_index, transform = _match_frame(suspect, frames, transform)
    distances_s = np.abs(original.times_s - original.times_s[best_index])
    controls = [
        frame
        for index, frame in frames.items()
        if _CONTROL_RANGE_S[0] <= distances_s[index] <= _CONTROL_RANGE_S[1]
    ]
    if controls and _is_equal(suspect, frames[best_index], controls[::_CONTROL_STRIDE], transform):
        return View(0, best_index, tuple(transform.ravel().tolist()))
    return None


def _select_frames(original: Clip, times_s: Sequence[float]) -> list[int]:
    """Return the sorted frame indices around the first `times_s`, up to about `_MAX_FRAME_COUNT`."""
    indices: set[int] = set()
    for time_s in times_s:
        if len(indices) < _MAX_FRAME_COUNT:
            indices.update(
                range(*original.times_s.searchsorted([time_s - _SEARCH_RADIUS_S, time_s + _SEARCH_RADIUS_S]))
            )
    return sorted(indices)


def _match_frame(
    suspect: np.ndarray, frames: dict[int, np.ndarray], transform: np.ndarray
) -> tuple[int, np.ndarray]:
    """Return the key of `frames` and the transform that fit `suspect` best. All are (H, W) uint8."""
    target, size = normalize_local_contrast(suspect), geometry.get_image_size(suspect)

    def compute_loss(index: int, matrix: np.ndarray) -> float:
        return float(np.log(_compare_tiles(target, geometry.warp_image(frames[index], matrix, size))).mean())

    # The stored frame's transform has absorbed some motion, so the ranking is repeated with a better one.
    ranked = list(frames)
    for _ in range(2):
        ranked = sorted(ranked, key=lambda index: compute_loss(index, transform))[
            : max(_REFINED_COUNT, len(ranked) // 4)
        ]
        refined = [
            (index, refine_transform(suspect, frames[index], transform, (2, 1)))
            for index in ranked[:_REFINED_COUNT]
        ]
        best_index, transform = min(refined, key=lambda item: compute_loss(*item))
    return best_index, transform


def _is_equal(
    suspect: np.ndarray, frame: np.ndarray, controls: list[np.ndarray], transform: np.ndarray
) -> bool:
    """Return whether `suspect` equals `frame` in the tiles where its other moments, `controls`, differ."""
    thresholds, size = VERIFICATION_THRESHOLDS, geometry.get_image_size(suspect)
    is_valid = _average_tiles(geometry.compute_valid_mask(transform, size, 3).astype(np.float32)) > 0.99
    if is_valid.sum() < _MIN_TILE_COUNT:
        return False
    reference = geometry.warp_image(frame, transform, size)
    target = normalize_local_contrast(reference)
    # Each control is registered to `frame`, since the suspect's transform could imitate camera motion too.
    registered = (
        geometry.warp_image(control, refine_transform(reference, control, transform, (2,)), size)
        for control in controls
    )
    changes = np.quantile([_compare_tiles(target, control)[is_valid] for control in registered], 0.25, 0)
    residuals = _compare_tiles(target, suspect)[is_valid]
    is_active, is_most_active = (changes >= np.quantile(changes, quantile) for quantile in (0.75, 0.9))
    return bool(
        np.median(residuals[is_active]) < thresholds.max_exact_residual
        and np.median((residuals / changes)[is_most_active]) < thresholds.max_exact_residual_ratio
    )


def _render_gray(clip: Clip, frame_indices: list[int], size: Size) -> dict[int, np.ndarray]:
    return {
        frame.index: cv2.cvtColor(frame.render(size), cv2.COLOR_RGB2GRAY)
        for frame in clip.read_frames(frame_indices)
        if not frame.is_corrupt
    }


def _average_tiles(values: np.ndarray) -> np.ndarray:
    grid_size = [max(1, side // _TILE_SIDE) for side in values.shape[::-1]]
    return cv2.resize(values, grid_size, interpolation=cv2.INTER_AREA)


def _compare_tiles(target: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Return each tile's squared difference between the normalized `target` and the uint8 `frame`."""
    return _average_tiles(np.square(target - normalize_local_contrast(frame))) + _NOISE_VARIANCE
