"""The interface that videos and images share: indexed frames with timestamps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from forensictool.errors import InputError
from forensictool.media.probe import Probe
from forensictool.records import Span

type Size = tuple[int, int]  # width, height

MAX_FRAME_PIXELS = 150_000_000


@dataclass(frozen=True)
class Frame:
    """One decoded frame. Scaling and colour conversion are deferred until `render` is called."""

    index: int  # index in the clip
    time_s: float
    is_corrupt: bool  # a decoding error may have corrupted it
    render: Callable[[Size], np.ndarray]
    """Return the frame in display orientation at `(width, height)`, as contiguous uint8 RGB."""
    qp: float | None = None  # mean H.264 QP, 0 to 51, if the clip was opened with `export_qp`
    render_luma: Callable[[Size], np.ndarray] | None = None
    """Like `render`, but return the luma plane as (H, W) full-range uint8. None unless 8-bit SDR YCbCr."""
    luma_matrix: int | None = None  # the H.273 matrix coefficients that define that luma


class Clip(ABC):
    """An open video or image. Use it from one thread, one `read_frames` at a time."""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self.path = probe.path
        self.media = probe.media
        self.size: Size = probe.media.size  # as displayed, after cropping, aspect ratio and rotation
        self.times_s = probe.times_s
        self.duration_s = probe.media.duration_s
        self.has_audio = probe.media.has_sound
        self.keyframe_indices = probe.keyframe_indices
        self.unexamined_streams = probe.unexamined_streams
        self._corrupt_indices: set[int] = set()

    def __len__(self) -> int:
        return len(self.times_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def read_frames(self, frame_indices: Iterable[int], *, skip_loop_filter: bool = False) -> Iterator[Frame]:
        """Yield the frames at `frame_indices`, once each in ascending order, except any that fail to decode.

        `skip_loop_filter` decodes HD video faster without deblocking. The error is negligible after
        downscaling, but such frames must not be used as evidence.
        """

    @property
    def warnings(self) -> tuple[str, ...]:
        """Truncation, the decoding errors that `read_frames` has met so far, and unexamined streams."""
        messages = []
        if self.is_truncated:
            messages.append(
                f"The file is truncated: {self.duration_s:.1f} s of its "
                f"{self.probe.declared_duration_s:.1f} s are present, and only those were analysed."
            )
        if self._corrupt_indices:
            messages.append(
                f"{len(self._corrupt_indices)} of the frames read, from {self.corrupt_spans_s[0][0]:.1f} s "
                "on, had decoding errors and were not used as evidence."
            )
        if self.unexamined_streams:
            messages.append(f"Not examined: {'; '.join(self.unexamined_streams)}.")
        return tuple(messages)

    @property
    def is_truncated(self) -> bool:
        """Whether the file is truncated: its header declares a longer duration than its packets cover."""
        return self.probe.declared_duration_s > 1.02 * self.duration_s + 2 * self.frame_duration_s

    @property
    def corrupt_spans_s(self) -> list[Span]:
        """The time span of each corrupt frame that `read_frames` has met so far."""
        return [
            (float(self.times_s[index]), self.get_end_s(index)) for index in sorted(self._corrupt_indices)
        ]

    @cached_property
    def frame_duration_s(self) -> float:
        """The median frame duration."""
        return float(np.median(np.diff(self.times_s))) if len(self) > 1 else self.duration_s

    def get_end_s(self, frame_index: int) -> float:
        """Return the time at which the frame at `frame_index` stops being displayed."""
        return float(self.times_s[frame_index + 1]) if frame_index + 1 < len(self) else self.duration_s

    def find_frame_indices(self, times_s: ArrayLike) -> np.ndarray:
        """Return the index of the frame that is displayed at each of `times_s`."""
        return np.maximum(np.searchsorted(self.times_s, np.add(times_s, 1e-6), "right") - 1, 0)

    def sample_uniformly(self, count: int, until_s: float = np.inf) -> np.ndarray:
        """Return up to `count` frame indices, uniformly spaced in time over the first `until_s` seconds."""
        return np.unique(
            self.find_frame_indices((np.arange(count) + 0.5) * min(self.duration_s, until_s) / count)
        )

    def sample_at_fps(self, fps: float) -> np.ndarray:
        """Return the index of the first frame in each interval of `1 / fps` seconds."""
        return np.unique(np.floor(self.times_s * fps + 1e-3), return_index=True)[1]


def limit_size(size: Size, max_side: int, multiple: int = 1) -> Size:
    """Scale `size` down so that no side exceeds `max_side`, and round each side to a `multiple`."""
    scale = min(1.0, max_side / max(size))
    width, height = (max(1, round(side * scale / multiple)) * multiple for side in size)
    return width, height


def check_frame_size(path: Path, size: Size) -> None:
    """Raise `InputError` if `size` exceeds `MAX_FRAME_PIXELS`."""
    if size[0] * size[1] > MAX_FRAME_PIXELS:
        raise InputError(
            "too-large",
            f"{path}: {size[0]}×{size[1]} is over the limit of {MAX_FRAME_PIXELS:,} pixels a frame. "
            "Analyse a smaller copy.",
        )
