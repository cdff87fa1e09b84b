"""Hashing a proxy: one hash code for each view of each frame stack, a (T, H, W, 3) RGB array."""

from collections.abc import Callable, Iterator
from itertools import batched

import cv2
import numpy as np

from forensictool.concurrency import map_in_threads
from forensictool.inference.backends import Network
from forensictool.media.proxy import INDEX_FPS, ProxyVideo
from forensictool.retrieval.picture_in_picture import detect_insets
from forensictool.retrieval.store.records import HashCodes
from forensictool.retrieval.thresholds import THRESHOLDS

type _ViewFactory = Callable[[np.ndarray], list[np.ndarray]]  # a frame stack to its crops and rotations

_BATCH_SIZE = 16


def hash_original(proxy: ProxyVideo, hasher: Network) -> HashCodes:
    """Hash an original's full frame and, unless it is in portrait format, its 9:16 center crop."""
    width, height = proxy.size

    def make_views(stack: np.ndarray) -> list[np.ndarray]:
        views = [_remove_letterbox(stack)]
        if width > THRESHOLDS.min_portrait_crop_aspect * height:
            views.append(_crop_portrait(stack))
        return views

    return _hash_views(proxy, hasher, make_views, THRESHOLDS.code_interval_s)


def hash_suspect(proxy: ProxyVideo, hasher: Network) -> HashCodes:
    """Hash a suspect's full frame and its mirror image."""
    # The original's codes are dense, so a long suspect can be sampled sparsely.
    interval_s = min(
        max(THRESHOLDS.code_interval_s, proxy.duration_s / 120), THRESHOLDS.max_suspect_interval_s
    )
    return _hash_views(proxy, hasher, lambda stack: _add_mirrors([_remove_letterbox(stack)]), interval_s)


def hash_augmented_views(proxy: ProxyVideo, hasher: Network) -> HashCodes:
    """Hash views of a suspect that undo 90° rotations, blurred letterboxes and picture-in-picture."""

    def make_views(stack: np.ndarray) -> list[np.ndarray]:
        insets = detect_insets(stack)[: THRESHOLDS.max_insets]
        crops = [_remove_letterbox(stack[:, rows, columns]) for rows, columns in insets]
        height, width = stack.shape[1:3]
        is_tall = height > THRESHOLDS.min_landscape_crop_aspect * width
        crops.append(_crop_landscape(stack) if is_tall else _crop_portrait(stack))
        crops.append(_crop_center(stack, THRESHOLDS.center_crop_fraction, THRESHOLDS.center_crop_fraction))
        rotations = [np.rot90(_remove_letterbox(stack), quarter_turns, (1, 2)) for quarter_turns in (1, 2, 3)]
        return rotations + _add_mirrors(crops)

    interval_s = max(
        THRESHOLDS.code_interval_s, min(proxy.duration_s / 3, THRESHOLDS.max_augmented_interval_s)
    )
    return _hash_views(proxy, hasher, make_views, interval_s)


def _hash_views(proxy: ProxyVideo, hasher: Network, make_views: _ViewFactory, interval_s: float) -> HashCodes:
    config = hasher.model.network
    side = config["image_size"]
    inputs = (
        (time_s, np.stack([cv2.resize(frame, (side, side), interpolation=cv2.INTER_AREA) for frame in view]))
        for time_s, stack in _sample_frame_stacks(proxy, config["frames"], interval_s)
        for view in make_views(stack)
    )

    def hash_batch(batch: tuple[tuple[float, np.ndarray], ...]) -> HashCodes:
        times_s, stacks = zip(*batch, strict=True)
        return HashCodes(np.array(times_s, np.float32), np.packbits(hasher(np.stack(stacks)) >= 0, axis=1))

    empty = HashCodes(np.zeros(0, np.float32), np.zeros((0, config["bits"] // 8), np.uint8))
    batches = map_in_threads(hash_batch, batched(inputs, _BATCH_SIZE, strict=False), hasher.threads)
    return HashCodes(*map(np.concatenate, zip(empty, *batches, strict=True)))


def _sample_frame_stacks(
    proxy: ProxyVideo, frame_count: int, interval_s: float
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each stack's mean time (s) and frames. Blank stacks are skipped, because they match anything."""
    starts_s = np.arange(0, max(proxy.duration_s - THRESHOLDS.code_interval_s / 2, 1e-3), interval_s)
    indices = proxy.find_nearest_indices(starts_s[:, None] + np.arange(frame_count) / INDEX_FPS)
    stacks = batched(proxy.read_rgb_frames(indices.ravel()), frame_count, strict=True)
    for stack_indices, frames in zip(indices, stacks, strict=True):
        if cv2.meanStdDev(frames[frame_count // 2])[1].max() > THRESHOLDS.max_blank_std:
            yield float(proxy.times_s[stack_indices].mean()), np.stack(frames)


def _remove_letterbox(stack: np.ndarray) -> np.ndarray:
    is_content = cv2.cvtColor(stack[len(stack) // 2], cv2.COLOR_RGB2GRAY) > THRESHOLDS.max_letterbox_intensity
    rows, columns = (
        np.flatnonzero(fractions > THRESHOLDS.min_content_line_ratio * fractions.max())
        for fractions in (is_content.mean(1), is_content.mean(0))
    )
    if min(len(rows), len(columns)) < THRESHOLDS.min_content_pixels:
        return stack
    # A letterbox is symmetric, which distinguishes it from a dark side of the scene.
    height, width = is_content.shape
    top, left = min(rows[0], height - 1 - rows[-1]), min(columns[0], width - 1 - columns[-1])
    return stack[:, top : height - top, left : width - left]


def _crop_center(stack: np.ndarray, width_fraction: float, height_fraction: float) -> np.ndarray:
    height, width = stack.shape[1:3]
    top, left = int(height * max(0, 1 - height_fraction) / 2), int(width * max(0, 1 - width_fraction) / 2)
    return stack[:, top : height - top, left : width - left]


def _crop_portrait(stack: np.ndarray) -> np.ndarray:
    return _crop_center(stack, 9 / 16 * stack.shape[1] / stack.shape[2], 1)


def _crop_landscape(stack: np.ndarray) -> np.ndarray:
    return _crop_center(stack, 1, THRESHOLDS.landscape_crop_aspect * stack.shape[2] / stack.shape[1])


def _add_mirrors(stacks: list[np.ndarray]) -> list[np.ndarray]:
    return [*stacks, *(stack[:, :, ::-1] for stack in stacks)]
