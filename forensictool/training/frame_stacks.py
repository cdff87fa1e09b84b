"""Extracting stacks of consecutive frames from a training file, and the same frames of a fake's original."""

import cv2
import numpy as np

from forensictool.datasets.example import Example
from forensictool.media.clip import Clip, Size, limit_size
from forensictool.media.opening import open_clip
from forensictool.training.cache import Arrays

_MAX_DURATION_S = 60
_MAX_PAIRED_DIFFERENCE = (
    3.0  # median 8-bit difference; above it a fake is not frame-aligned with its original
)


def extract_frame_stacks(
    example: Example, stack_count: int, frame_count: int, step_s: float, max_size: int
) -> Arrays:
    """Return up to `stack_count` stacks of `frame_count` frames, `step_s` seconds apart.

    Stack `i` has the arrays `frames{i}` (T×H×W×3, at most `max_size` pixels on its longer side),
    `indices{i}` (T frame indices) and, if the original is frame-aligned with it, `real{i}`.
    """
    with open_clip(example.path, threads=1) as clip:
        size = limit_size(clip.size, max_size, multiple=2)
        stack_duration_s = (frame_count - 1) * step_s
        last_start_s = max(
            0.0, min(clip.duration_s, _MAX_DURATION_S) - stack_duration_s - clip.frame_duration_s
        )
        starts_s = np.linspace(0, last_start_s, min(stack_count, 1 + int(last_start_s / 0.5)))
        frame_indices = clip.find_frame_indices(starts_s[:, None] + step_s * np.arange(frame_count))
        stacks = _read_stacks(clip, frame_indices, size)
    real_stacks = {}
    if example.original:
        with open_clip(example.original, threads=1) as original:
            real_stacks = _read_stacks(original, frame_indices, size)
    arrays: Arrays = {}
    for output_index, (row, stack) in enumerate(stacks.items()):
        arrays |= {f"frames{output_index}": stack, f"indices{output_index}": frame_indices[row]}
        if row in real_stacks:
            difference = np.median(cv2.absdiff(stack[-1], real_stacks[row][-1]).mean(2))
            if difference < _MAX_PAIRED_DIFFERENCE:
                arrays[f"real{output_index}"] = real_stacks[row]
    return arrays


def count_stacks(arrays: Arrays) -> int:
    return sum(name.startswith("frames") for name in arrays)


def _read_stacks(clip: Clip, frame_indices: np.ndarray, size: Size) -> dict[int, np.ndarray]:
    """Return a stack for each row of `frame_indices` whose frames all decode without errors."""
    frames = clip.read_frames(frame_indices[frame_indices < len(clip)])
    images = {frame.index: frame.render(size) for frame in frames if not frame.is_corrupt}
    return {
        row: np.stack([images[index] for index in indices])
        for row, indices in enumerate(frame_indices.tolist())
        if set(indices) <= images.keys()
    }
