"""Aligned segments: runs of suspect frames that follow the original without a discontinuity."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.thresholds import THRESHOLDS
from forensictool.media.proxy import ProxyVideo
from forensictool.records import Segment, Span, View


@dataclass(frozen=True, eq=False)
class LinearSubsegment:
    """Consecutive suspect frames with one time map and one transform."""

    frames: range  # indices into the suspect's proxy
    time_map: LinearTimeMap
    transform: np.ndarray
    matched_indices: np.ndarray  # for each frame, an index into the original's proxy


@dataclass(frozen=True, eq=False)
class AlignedSegment:
    """Consecutive subsegments that fit one linear time map within `tolerance_s`."""

    suspect: ProxyVideo
    original: ProxyVideo
    subsegments: tuple[LinearSubsegment, ...]
    # The jump in the original's time from the previous segment: positive at a cut, and 0 if it is no edit.
    # It is None unless the segment is exact to the frame.
    step_s: float | None = None

    @property
    def frames(self) -> range:
        """Indices into the suspect's proxy."""
        return range(self.subsegments[0].frames.start, self.subsegments[-1].frames.stop)

    @property
    def speed(self) -> float:
        return self._offset_and_speed[1]

    @property
    def suspect_s(self) -> Span:
        return self.record.suspect_s

    @property
    def original_s(self) -> Span:
        """The span of the original; it decreases if the segment is reversed."""
        return self.record.original_s

    @property
    def duration_s(self) -> float:
        return self.suspect_s[1] - self.suspect_s[0]

    @property
    def tolerance_s(self) -> float:
        """The largest timing error that is not an edit."""
        return max(THRESHOLDS.max_jitter_s, THRESHOLDS.max_jitter_frames * self.original.step_s)

    @cached_property
    def record(self) -> Segment:
        """The public record of this segment."""
        suspect_s = float(self.suspect.times_s[self.frames[0]]), self.suspect.get_end_s(self.frames[-1])
        mapped_times_s = [self.to_original_time(time_s) for time_s in suspect_s]
        start_s, end_s = np.clip(mapped_times_s, 0, self.original.duration_s).tolist()
        original_s = start_s, end_s
        return Segment(
            suspect_s,
            original_s,
            self.suspect.to_frame_span(suspect_s),
            self.original.to_frame_span(original_s),
        )

    @property
    def view(self) -> View:
        """The middle frame pair of the longest subsegment; ties go to the middle of the segment."""
        half = len(self.subsegments) // 2
        longest = get_longest_subsegment(self.subsegments[half:] + self.subsegments[:half])
        middle = len(longest.frames) // 2
        return View(
            int(self.suspect.frame_indices[longest.frames[middle]]),
            int(self.original.frame_indices[longest.matched_indices[middle]]),
            tuple(longest.transform.ravel().tolist()),
        )

    def to_original_time[T: (float, np.ndarray)](self, suspect_time_s: T) -> T:
        offset_s, speed = self._offset_and_speed
        return offset_s + speed * suspect_time_s

    def can_append(self, subsegment: LinearSubsegment) -> bool:
        """Return whether `subsegment` continues this segment with no gap, jump or change of speed."""
        last = self.subsegments[-1]
        start_s = float(self.suspect.times_s[subsegment.frames[0]])
        if start_s - self.suspect.get_end_s(last.frames[-1]) >= THRESHOLDS.min_gap_s:
            return False
        merged = AlignedSegment(self.suspect, self.original, (*self.subsegments, subsegment))
        suspect_times_s, original_times_s = merged._endpoints_s
        jump_s = abs(last.time_map.to_original_time(start_s) - subsegment.time_map.to_original_time(start_s))
        return (
            jump_s <= self.tolerance_s
            and np.abs(merged.to_original_time(suspect_times_s) - original_times_s).max() <= self.tolerance_s
        )

    @cached_property
    def _endpoints_s(self) -> np.ndarray:
        """(2, N) suspect and original times of each subsegment's first and last frame."""
        endpoints_s = []
        for subsegment in self.subsegments:
            for time_s in self.suspect.times_s[[subsegment.frames[0], subsegment.frames[-1]]]:
                endpoints_s.append((time_s, subsegment.time_map.to_original_time(time_s)))
        return np.array(endpoints_s).T

    @cached_property
    def _offset_and_speed(self) -> tuple[float, float]:
        """The longest subsegment's if it fits all the endpoints, or else a least-squares fit."""
        time_map = get_longest_subsegment(self.subsegments).time_map
        suspect_times_s, original_times_s = self._endpoints_s
        if np.abs(time_map.to_original_time(suspect_times_s) - original_times_s).max() <= self.tolerance_s:
            return time_map.offset_s, time_map.speed
        speed, offset_s = np.polyfit(suspect_times_s, original_times_s, 1)
        return float(offset_s), float(speed)


def get_longest_subsegment(subsegments: Iterable[LinearSubsegment]) -> LinearSubsegment:
    return max(subsegments, key=lambda subsegment: len(subsegment.frames))


def count_frames(segments: Iterable[AlignedSegment]) -> int:
    return sum(len(segment.frames) for segment in segments)


def merge_subsegments(
    suspect: ProxyVideo, original: ProxyVideo, subsegments: list[LinearSubsegment]
) -> list[AlignedSegment]:
    """Greedily merge `subsegments`, which are in suspect order, into segments."""
    segments: list[AlignedSegment] = []
    for subsegment in subsegments:
        previous = segments.pop().subsegments if segments and segments[-1].can_append(subsegment) else ()
        segments.append(AlignedSegment(suspect, original, (*previous, subsegment)))
    return segments


def build_linear_segment(
    suspect: ProxyVideo, original: ProxyVideo, suspect_s: Span, original_s: Span, transform: np.ndarray | None
) -> AlignedSegment | None:
    """Return the segment that maps `suspect_s` to `original_s`, or None if it has no frame of either clip.

    A `transform` of None is the identity.
    """
    speed = (original_s[1] - original_s[0]) / max(suspect_s[1] - suspect_s[0], 1e-6)
    time_map = LinearTimeMap(original_s[0] - speed * suspect_s[0], speed, 0)
    mapped_times_s = time_map.to_original_time(suspect.times_s)
    is_inside = (suspect_s[0] <= suspect.times_s) & (suspect.times_s < suspect_s[1])
    rows = np.flatnonzero(
        is_inside & (mapped_times_s > -original.step_s) & (mapped_times_s < original.duration_s)
    )
    if not len(rows):
        return None
    subsegment = LinearSubsegment(
        range(rows[0], rows[-1] + 1),
        time_map,
        np.eye(3) if transform is None else transform,
        original.find_nearest_indices(mapped_times_s[rows]),
    )
    return AlignedSegment(suspect, original, (subsegment,))
