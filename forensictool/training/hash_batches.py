"""Batches for the hasher: groups of an original and two augmented copies of it or of one of its fakes."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch

from forensictool.training import augmentation, graphics
from forensictool.training.cache import CacheEntries
from forensictool.training.frame_stacks import count_stacks

_COPY_COUNT = 2


class GroupSampler:
    """Samples frame stacks by original. Its length is the number of originals."""

    def __init__(self, entries: CacheEntries, image_size: int) -> None:
        self._image_size = image_size
        entries_by_original = defaultdict(list)
        for example, entry in entries.items():
            entries_by_original[example.original or example.path].append(entry)
        self._entry_groups = list(entries_by_original.values())

    def __len__(self) -> int:
        return len(self._entry_groups)

    def sample_batch(
        self, group_count: int, still_probability: float, rng: np.random.Generator
    ) -> torch.Tensor:
        """Return G×3×T×S×S×3 frames of up to `group_count` originals. T is 1 with `still_probability`."""
        is_still = rng.random() < still_probability
        indices = rng.choice(len(self), min(group_count, len(self)), replace=False)
        groups = [self._sample_group(self._entry_groups[index], is_still, rng) for index in indices]
        return torch.from_numpy(np.stack(groups))

    def _sample_group(self, entries: list[Path], is_still: bool, rng: np.random.Generator) -> np.ndarray:
        with np.load(entries[rng.integers(len(entries))]) as arrays:
            index = rng.integers(count_stacks(arrays))
            copy = arrays[f"frames{index}"]
            original = arrays.get(f"real{index}", copy)
        # A random crop, flip and channel permutation acts as a new original, which enlarges a small data set.
        extent = rng.uniform(0.35, 1, 2) if rng.random() < 0.7 else np.ones(2)
        center = 0.5 + rng.uniform(-0.5, 0.5, 2) * (1 - extent)
        extent *= [rng.choice([-1, 1]), rng.choice([-1, 1], p=[0.2, 0.8])]
        channels = rng.permutation(3) if rng.random() < 0.3 else np.arange(3)
        views = []
        for member_index, stack in enumerate([original] + [copy] * _COPY_COUNT):
            frames = stack[[rng.integers(len(stack))]] if is_still else stack
            if member_index == 0:
                views.append(self._crop_frames(frames, center, extent, 0)[..., channels])
                continue
            scale = rng.uniform(0.65, 1) * rng.uniform(0.85, 1, 2) if rng.random() < 0.7 else np.ones(2)
            if rng.random() < 0.2:  # a portrait crop at any horizontal position
                scale = np.array([rng.uniform(0.4, 0.7), rng.uniform(0.9, 1)])
            crop_center = center + extent * rng.uniform(-0.5, 0.5, 2) * (1 - scale)
            angle = rng.normal(0, 0.08) * (rng.random() < 0.3)
            cropped = self._crop_frames(frames, crop_center, extent * scale, angle)[..., channels]
            views.append(self._augment_frames(cropped, rng))
        return np.stack(views)

    def _crop_frames(
        self, frames: np.ndarray, center: np.ndarray, extent: np.ndarray, angle: float
    ) -> np.ndarray:
        """`center` and `extent` are (x, y) fractions of the frame, negative to flip; `angle` in radians."""
        size = 2 * self._image_size  # supersampled, against aliasing
        frame_size = np.array(frames.shape[2:0:-1])
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = rotation * (extent * frame_size / size)
        matrix = np.column_stack([linear, center * frame_size - 0.5 - linear @ np.full(2, (size - 1) / 2)])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = (cv2.warpAffine(frame, matrix, (size, size), flags=flags) for frame in frames)
        return np.stack(
            [cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for frame in warped]
        )

    def _augment_frames(self, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = self._image_size
        if rng.random() < 0.7:
            frames = augmentation.jitter_color(frames, rng, rng.uniform(0.5, 2))
        if rng.random() < 0.1:
            frames = frames.mean(3, keepdims=True).repeat(3, 3).astype(np.uint8)
        if rng.random() < 0.3:
            caption = graphics.render_random_caption(frames.shape[1:], rng, size * rng.uniform(0.05, 0.15))
            frames = graphics.blend_images(frames, *caption)
        if rng.random() < 0.15:
            occlusion = graphics.render_random_shape(size, rng, size * rng.uniform(0.08, 0.2))
            frames = graphics.blend_images(frames, rng.integers(0, 256, 3), occlusion)
        if rng.random() < 0.3:
            factor, quality = rng.uniform(1, 2), int(rng.integers(30, 90))
            blurred = (augmentation.reduce_resolution(frame, factor) for frame in frames)
            frames = np.stack([augmentation.compress_jpeg(frame, quality) for frame in blurred])
        return frames
