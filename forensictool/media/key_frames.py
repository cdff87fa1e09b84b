"""Selects the sharpest frame of each distinct scene of a clip."""

from dataclasses import dataclass

import cv2
import numpy as np

from forensictool.media.clip import Clip, limit_size


@dataclass(frozen=True)
class KeyFrameThresholds:
    min_scene_distance: float = 12  # mean absolute difference of two 16×16 thumbnails, in 8-bit intensity
    max_blank_std: float = 6  # in 8-bit intensity
    sample_fps: float = 2
    min_sample_count: int = 8
    max_sample_count: int = 600


THRESHOLDS = KeyFrameThresholds()


def select_key_frames(clip: Clip, max_count: int) -> list[int]:
    """Return up to `max_count` frame indices by farthest-point sampling; none if every frame is blank."""
    sample_count = round(THRESHOLDS.sample_fps * clip.duration_s)
    sample_count = min(max(THRESHOLDS.min_sample_count, sample_count), THRESHOLDS.max_sample_count)
    samples = []
    for frame in clip.read_frames(clip.sample_uniformly(sample_count)):
        if frame.is_corrupt:
            continue
        rgb = frame.render(limit_size(clip.size, 320))
        if rgb.std((0, 1)).max() > THRESHOLDS.max_blank_std:
            thumbnail = cv2.resize(rgb, (16, 16), interpolation=cv2.INTER_AREA)
            samples.append((frame.index, thumbnail, cv2.Laplacian(rgb[..., 1], cv2.CV_32F).std()))
    if not samples:
        return []
    frame_indices, thumbnails, sharpness = (np.array(column) for column in zip(*samples, strict=True))

    def compute_distances(sample_index: np.intp) -> np.ndarray:
        return np.abs(thumbnails.astype(np.int16) - thumbnails[sample_index]).mean((1, 2, 3))

    selected: list[int] = []
    distances = np.full(len(samples), np.inf)  # from each sample to the nearest selected one
    while len(selected) < max_count and (is_candidate := distances > THRESHOLDS.min_scene_distance).any():
        if selected:
            is_candidate &= compute_distances(distances.argmax()) < THRESHOLDS.min_scene_distance
        sharpest = np.where(is_candidate, sharpness, -1).argmax()
        selected.append(int(frame_indices[sharpest]))
        distances = np.minimum(distances, compute_distances(sharpest))
    return selected
