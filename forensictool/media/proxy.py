"""Proxy videos: downscaled H.264 copies of a clip with frame timestamps."""

import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import batched

import numpy as np

from forensictool import progress
from forensictool.errors import InputError
from forensictool.media import h264
from forensictool.media.clip import Clip, Size, limit_size
from forensictool.media.spool import SpooledChunkList
from forensictool.records import FrameSpan, Span

MAX_PROXY_SIDE = 192  # maximum width and height of a proxy, in pixels
INDEX_FPS = 8  # frames a second, for hashing and in a store
CHUNK_FRAMES = 64

_CACHED_CHUNK_COUNT = 24
_ANALYSIS_X264_OPTIONS = {"preset": "ultrafast", "qp": "14"}
# At 46 kbit/s, proxies and hash codes together take under 30 MB for each hour of video.
_INDEX_X264_OPTIONS = {"preset": "veryfast", "tune": "psnr", "crf": "22", "maxrate": "46k", "bufsize": "48k"}


@dataclass(frozen=True, eq=False)
class ProxyVideo:
    """A subset of a clip's frames, downscaled. An `index` parameter counts proxy frames, not clip frames."""

    size: Size  # of the source clip, not of the proxy frames
    duration_s: float
    times_s: np.ndarray  # (frame_count,)
    frame_indices: np.ndarray  # (frame_count,) the index of each proxy frame in the source clip
    chunks: Sequence[bytes]  # Annex B H.264, CHUNK_FRAMES frames each

    def __len__(self) -> int:
        return len(self.times_s)

    @cached_property
    def step_s(self) -> float:
        """The median interval between proxy frames."""
        return float(np.median(np.diff(self.times_s))) if len(self) > 1 else 1 / INDEX_FPS

    def get_end_s(self, index: int) -> float:
        """Return the time of frame `index + 1`, or one interval later if frames were omitted there."""
        next_s = float(self.times_s[index + 1]) if index + 1 < len(self) else self.duration_s
        has_gap = (
            index + 1 < len(self)
            and self.frame_indices[index + 1] - self.frame_indices[index] > 2 * self._stride + 1
        )
        return min(next_s, float(self.times_s[index]) + self.step_s) if has_gap else next_s

    def to_frame_span(self, span_s: Span) -> FrameSpan:
        """Return the source clip's first and last frame index in `span_s`, which may be reversed or empty."""
        last_s, last_index = self.times_s[-1], self.frame_indices[-1]
        frame_count = last_index + max(1, round((self.duration_s - last_s) * self._stride / self.step_s))
        positions = np.interp(
            span_s,
            np.append(self.times_s, self.duration_s + 1e-9),
            np.append(self.frame_indices, frame_count),
        )
        first_index = min(round(positions.min()), frame_count - 1)
        span = int(first_index), int(max(first_index, round(positions.max()) - 1))
        return span if span_s[0] <= span_s[1] else span[::-1]

    def find_nearest_indices(self, times_s: np.ndarray | float) -> np.ndarray:
        """Return the index of the proxy frame nearest to each of `times_s`."""
        return np.searchsorted(self._midpoints_s, times_s)

    def read_gray_frame(self, index: int) -> np.ndarray:
        """Return frame `index` as (height, width) uint8 luma. Decoded chunks are cached."""
        return self._gray_chunk_decoder(index // CHUNK_FRAMES)[index % CHUNK_FRAMES]

    def read_rgb_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the frames at `indices` as (height, width, 3) uint8 RGB. Sorted `indices` are fastest."""
        decode_chunk = lru_cache(1)(lambda chunk_index: h264.decode_frames(self.chunks[chunk_index]))
        return (decode_chunk(index // CHUNK_FRAMES)[index % CHUNK_FRAMES] for index in indices.tolist())

    @cached_property
    def _stride(self) -> float:
        return float(np.median(np.diff(self.frame_indices))) if len(self) > 1 else 1.0

    @cached_property
    def _midpoints_s(self) -> np.ndarray:
        return (self.times_s[1:] + self.times_s[:-1]) / 2

    @cached_property
    def _gray_chunk_decoder(self) -> Callable[[int], np.ndarray]:
        chunks = self.chunks  # capturing `self` would make a reference cycle
        return lru_cache(_CACHED_CHUNK_COUNT)(
            lambda chunk_index: h264.decode_frames(chunks[chunk_index], "gray")
        )


def build_analysis_proxy(clip: Clip, fps: float, within_s: Sequence[Span] = ((0, math.inf),)) -> ProxyVideo:
    """Encode a near-lossless proxy of the spans `within_s` of `clip`, at up to `fps` frames a second."""
    frame_indices = clip.sample_at_fps(fps)
    times_s = clip.times_s[frame_indices]
    is_within = np.any([(start_s <= times_s) & (times_s <= end_s) for start_s, end_s in within_s], 0)
    return _encode_proxy(clip, frame_indices[is_within], _ANALYSIS_X264_OPTIONS, skip_loop_filter=False)


def build_index_proxy(clip: Clip) -> ProxyVideo:
    """Encode the low-bitrate proxy of `clip` that a store keeps, at `INDEX_FPS` frames a second."""
    return _encode_proxy(clip, clip.sample_at_fps(INDEX_FPS), _INDEX_X264_OPTIONS, skip_loop_filter=True)


def _encode_proxy(
    clip: Clip, requested_indices: np.ndarray, x264_options: dict[str, str], *, skip_loop_filter: bool
) -> ProxyVideo:
    size, frame_indices, chunks = (
        limit_size(clip.size, MAX_PROXY_SIDE, multiple=2),
        array("q"),
        SpooledChunkList(),
    )
    frames = clip.read_frames(requested_indices, skip_loop_filter=skip_loop_filter)
    rendered = ((frame.index, frame.render(size)) for frame in frames if not frame.is_corrupt)
    with progress.start_task(f"Reading {clip.path.name}", len(requested_indices)) as advance:
        for chunk in batched(rendered, CHUNK_FRAMES, strict=False):
            frame_indices.extend(index for index, _ in chunk)
            chunks.append(h264.encode_frames([rgb for _, rgb in chunk], INDEX_FPS, **x264_options))
            advance(len(chunk))
    if not frame_indices:
        raise InputError("undecodable", f"{clip.path}: every frame is corrupt. Obtain a complete copy.")
    return ProxyVideo(
        clip.size, clip.duration_s, clip.times_s[frame_indices], np.array(frame_indices), chunks
    )
