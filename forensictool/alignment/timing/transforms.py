"""Estimating each suspect frame's transform: constant where one fits, or else interpolated between keyframes.

A transform that is fitted to each frame would absorb camera motion, and with it the evidence of a step.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.segments import LinearSubsegment, get_longest_subsegment
from forensictool.alignment.spatial import compute_ncc, refine_transform, snap_transform
from forensictool.alignment.thresholds import THRESHOLDS as ALIGNMENT_THRESHOLDS
from forensictool.alignment.timing.thresholds import THRESHOLDS
from forensictool.media.proxy import ProxyVideo

_KEYFRAME_INTERVAL_S = 1.0
_MIN_KEYFRAME_COUNT = 5
_ORIGIN_COUNT = 3
_MAX_SEARCH_FRAMES = 8
_TOLERANCE = ALIGNMENT_THRESHOLDS.max_duplicate_displacement


class TransformTrack(NamedTuple):
    """The transforms of consecutive suspect frames that share a layout."""

    frames: range  # indices into the suspect's proxy
    transforms: np.ndarray  # (len(frames), 3, 3)


class _Keyframe(NamedTuple):
    row: int  # index into the suspect's proxy
    column: int  # index into the original's proxy
    transform: np.ndarray
    ncc: float


def track_transforms(
    suspect: ProxyVideo, original: ProxyVideo, subsegments: Sequence[LinearSubsegment]
) -> list[TransformTrack]:
    """Return tracks that cover every frame of `suspect`, in order. `subsegments` are approximate."""
    layouts = _group_layouts(subsegments)
    # A symmetric scene can fit a mirrored transform where a pan has left the true one behind.
    spurious = {
        subsegment
        for pair in pairwise(layouts)
        for shorter, longer in [sorted(pair, key=lambda layout: sum(len(part.frames) for part in layout))]
        if _LayoutTracker(suspect, original, longer).is_continued_through(shorter)
        for subsegment in shorter
    }
    layouts = _group_layouts([subsegment for subsegment in subsegments if subsegment not in spurious])
    bounds = [(before[-1].frames.stop + after[0].frames.start) // 2 for before, after in pairwise(layouts)]
    return [
        _LayoutTracker(suspect, original, layout).estimate_track(range(start, stop))
        for layout, (start, stop) in zip(layouts, pairwise([0, *bounds, len(suspect)]), strict=True)
    ]


def _group_layouts(subsegments: Sequence[LinearSubsegment]) -> list[list[LinearSubsegment]]:
    layouts = [[subsegments[0]]]
    for before, after in pairwise(subsegments):
        displacement = geometry.compute_max_displacement(before.transform, after.transform)
        if displacement > THRESHOLDS.max_layout_displacement:
            layouts.append([])
        layouts[-1].append(after)
    return layouts


def _is_better(ncc: float, baseline_ncc: float) -> bool:
    min_gain = max(THRESHOLDS.min_ncc_gain, THRESHOLDS.min_relative_ncc_gain * (1 - baseline_ncc))
    return ncc > baseline_ncc + min_gain


def _interpolate_transforms(keyframes: Sequence[_Keyframe], rows: Sequence[int]) -> np.ndarray:
    """Return (len(rows), 3, 3) transforms, linear between `keyframes` and constant outside them."""
    entries = np.array([keyframe.transform.ravel() / keyframe.transform[2, 2] for keyframe in keyframes])
    known_rows = [keyframe.row for keyframe in keyframes]
    return np.stack([np.interp(rows, known_rows, entry) for entry in entries.T], 1).reshape(-1, 3, 3)


class _LayoutTracker:
    def __init__(
        self, suspect: ProxyVideo, original: ProxyVideo, subsegments: Sequence[LinearSubsegment]
    ) -> None:
        self._suspect, self._original, self._subsegments = suspect, original, subsegments
        self._starts = np.array([subsegment.frames.start for subsegment in subsegments])
        self._longest = get_longest_subsegment(subsegments)

    def estimate_track(self, frames: range) -> TransformTrack:
        count = max(_MIN_KEYFRAME_COUNT, round(len(frames) * self._suspect.step_s / _KEYFRAME_INTERVAL_S))
        rows = np.unique(np.linspace(frames[0], frames[-1], count).round().astype(int)).tolist()
        keyframes = self._fit_keyframes(rows)
        constant = self._longest.transform
        if keyframes and not np.array_equal(constant, constant.round()):
            constant = self._compute_median_transform(keyframes)
        if not all(self._is_explained(keyframe, constant) for keyframe in keyframes):
            dense = keyframes[:1]
            for before, after in pairwise(keyframes):
                dense += [*self._subdivide_interval(before, after), after]
            constant = self._compute_median_transform(dense)
            if not all(self._is_explained(keyframe, constant) for keyframe in dense):
                return TransformTrack(frames, _interpolate_transforms(dense, frames))
        return TransformTrack(frames, np.broadcast_to(constant, (len(frames), 3, 3)))

    def is_continued_through(self, neighbor: Sequence[LinearSubsegment]) -> bool:
        """Return whether tracking this layout into the adjacent one fits as well as that one's transform."""
        is_later = neighbor[0].frames.start > self._starts[0]
        edge = self._fit_middle_frame(self._subsegments[-1 if is_later else 0])
        other = self._fit_middle_frame(get_longest_subsegment(neighbor))
        continued = self._fit_keyframe(other.row, [edge], edge.transform)
        return continued.ncc >= THRESHOLDS.min_keyframe_ncc and not _is_better(other.ncc, continued.ncc)

    def _fit_keyframes(self, rows: list[int]) -> list[_Keyframe]:
        """Fit `rows` outward from the best of the longest subsegments, and omit those that fit no frame."""
        longest = sorted(self._subsegments, key=lambda subsegment: -len(subsegment.frames))[:_ORIGIN_COUNT]
        origin = max(map(self._fit_middle_frame, longest), key=lambda keyframe: keyframe.ncc)
        keyframes = [origin] if origin.ncc >= THRESHOLDS.min_keyframe_ncc else []
        earlier_rows = [row for row in reversed(rows) if row < origin.row]
        for directed_rows in (earlier_rows, [row for row in rows if row > origin.row]):
            previous = origin
            for row in directed_rows:
                keyframe = self._fit_keyframe(row, [previous], previous.transform)
                if keyframe.ncc >= THRESHOLDS.min_keyframe_ncc:
                    keyframes.append(previous := keyframe)
        return sorted(keyframes, key=lambda keyframe: keyframe.row)

    def _fit_middle_frame(self, subsegment: LinearSubsegment) -> _Keyframe:
        middle = len(subsegment.frames) // 2
        row, column = subsegment.frames[middle], int(subsegment.matched_indices[middle])
        return self._search_columns(self._fit_pair(row, column, subsegment.transform))

    def _fit_keyframe(self, row: int, neighbors: Sequence[_Keyframe], transform: np.ndarray) -> _Keyframe:
        """Continue the time map of `neighbors` from `transform`, unless another match is clearly better."""
        subsegment = self._find_subsegment(row)
        times_s = self._suspect.times_s
        continued_times_s = [
            self._original.times_s[neighbor.column] + speed * (times_s[row] - times_s[neighbor.row])
            for speed in (1, subsegment.time_map.speed)
            for neighbor in neighbors
        ]
        columns = list(
            dict.fromkeys(self._original.find_nearest_indices(np.array(continued_times_s)).tolist())
        )
        best = self._fit_pair(row, columns[0], transform)
        if _is_better(neighbors[0].ncc, best.ncc):  # a pan may have moved further than the fine scales reach
            retry = self._fit_pair(row, columns[0], transform, (8, 4, 2, 1))
            best = retry if _is_better(retry.ncc, best.ncc) else best
        starts = [(column, best.transform) for column in columns[1:]]
        if row in subsegment.frames:
            column = int(subsegment.matched_indices[row - subsegment.frames.start])
            displacement = geometry.compute_max_displacement(subsegment.transform, best.transform)
            if column not in columns or displacement > _TOLERANCE:
                starts.append((column, subsegment.transform))
        for column, initial in starts:
            other = self._fit_pair(row, column, initial)
            best = other if _is_better(other.ncc, best.ncc) else best
        return self._search_columns(best)

    def _search_columns(self, keyframe: _Keyframe) -> _Keyframe:
        """Hill-climb over the matched frame, because a transform can imitate the motion to a neighbor."""
        is_snapped = np.array_equal(keyframe.transform, keyframe.transform.round())
        if is_snapped or keyframe.ncc < THRESHOLDS.min_keyframe_ncc / 2:
            return keyframe
        best = keyframe
        for direction in (1, -1):
            for _ in range(_MAX_SEARCH_FRAMES):
                if not 0 <= (column := best.column + direction) < len(self._original):
                    break
                if (other := self._fit_pair(best.row, column, best.transform, (1,))).ncc <= best.ncc:
                    break
                best = other
            if best is not keyframe:
                break
        return best if _is_better(best.ncc, keyframe.ncc) else keyframe

    def _fit_pair(
        self, row: int, column: int, initial: np.ndarray, sigmas: tuple[float, ...] = (2, 1)
    ) -> _Keyframe:
        frames = self._suspect.read_gray_frame(row), self._original.read_gray_frame(column)
        transform = snap_transform(refine_transform(*frames, initial, sigmas), _TOLERANCE / 2)
        return _Keyframe(row, column, transform, compute_ncc(*frames, transform))

    def _is_explained(self, keyframe: _Keyframe, transform: np.ndarray) -> bool:
        """Return whether `transform` fits about as well as `keyframe`, with its match or a nearby frame.

        The approximate match is tried too: if the original itself zooms or pans, a changing transform
        would otherwise explain a freeze or a cut.
        """
        if geometry.compute_max_displacement(transform, keyframe.transform) < _TOLERANCE / 2:
            return True
        frame, subsegment = self._suspect.read_gray_frame(keyframe.row), self._find_subsegment(keyframe.row)
        offsets = sorted(range(-_MAX_SEARCH_FRAMES, _MAX_SEARCH_FRAMES + 1), key=abs)
        columns = [keyframe.column + offset for offset in offsets]
        if keyframe.row in subsegment.frames:
            columns.append(int(subsegment.matched_indices[keyframe.row - subsegment.frames.start]))
        return any(
            not _is_better(
                keyframe.ncc, compute_ncc(frame, self._original.read_gray_frame(column), transform)
            )
            for column in columns
            if 0 <= column < len(self._original)
        )

    def _find_subsegment(self, row: int) -> LinearSubsegment:
        """Return the last subsegment that starts at or before `row`, or else the first."""
        return self._subsegments[max(0, int(self._starts.searchsorted(row, "right")) - 1)]

    def _subdivide_interval(self, before: _Keyframe, after: _Keyframe) -> Iterator[_Keyframe]:
        """Yield keyframes strictly between two, until interpolation fits the frames in between."""
        displacement = geometry.compute_max_displacement(before.transform, after.transform)
        if after.row - before.row < 2 or displacement < _TOLERANCE:
            return
        row = (before.row + after.row) // 2
        [interpolated] = _interpolate_transforms([before, after], [row])
        middle = self._fit_keyframe(row, [before, after], interpolated)
        if middle.ncc >= THRESHOLDS.min_keyframe_ncc and not self._is_explained(middle, interpolated):
            yield from self._subdivide_interval(before, middle)
            yield middle
            yield from self._subdivide_interval(middle, after)

    @staticmethod
    def _compute_median_transform(keyframes: Sequence[_Keyframe]) -> np.ndarray:
        transforms = [keyframe.transform / keyframe.transform[2, 2] for keyframe in keyframes]
        return snap_transform(np.median(transforms, 0), _TOLERANCE / 2)
