"""Excerpts that have one size, frame rate and codec, so that none of those reveals the label."""

from collections.abc import Sequence

import numpy as np

from forensictool.datasets.example import Example
from forensictool.datasets.panel_clip import open_panel
from forensictool.detection.generated.crop import crop_frames, render_frame
from forensictool.media import h264
from forensictool.training.cache import Arrays, CacheEntries, populate_cache

# x264's constant rate factor (CRF) for each copy of an excerpt: visually lossless, and a repost.
CRFS = (12, 28)
GRAPHICS_FAMILIES = ("animation", "game", "screen")  # the `family` of genuine clips that no camera recorded
FPS = 8  # the lowest frame rate of a generator in the data
_FRAME_COUNT = 6
_START_S = 0.125  # the first frame of image-to-video output is a photograph


def cache_excerpts(examples: Sequence[Example]) -> CacheEntries:
    """Cache each excerpt as H.264, under `crf12` and `crf28`. Images and unreadable files are omitted."""
    return populate_cache(
        examples, "excerpts", _extract_excerpt, start_s=_START_S, fps=FPS, frame_count=_FRAME_COUNT
    )


def _extract_excerpt(example: Example, start_s: float, fps: int, frame_count: int) -> Arrays:
    with open_panel(example.path, example.panel) as clip:
        frame_indices = clip.find_frame_indices(start_s + np.arange(frame_count) / fps).tolist()
        rendered = {
            frame.index: render_frame(frame, clip.size)
            for frame in clip.read_frames(frame_indices)
            if not frame.is_corrupt
        }
        if len(clip) == 1 or rendered.keys() != set(frame_indices):
            return {}
    crops = list(crop_frames([rendered[index] for index in frame_indices]))
    return {
        f"crf{crf}": np.frombuffer(h264.encode_frames(crops, fps, preset="veryfast", crf=str(crf)), np.uint8)
        for crf in CRFS
    }
