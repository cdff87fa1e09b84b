"""Comparing the audio under one video segment, a passage at a time so that memory stays flat."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from forensictool.audio.alignment import Alignment, align_passage
from forensictool.audio.classification import Label, classify_frames, find_dropped_channels
from forensictool.audio.decoding import SAMPLE_RATE, AudioTrack
from forensictool.audio.residual import measure_residuals
from forensictool.audio.spectra import HOP_S, HOP_SAMPLES, apply_max_filter, find_runs, from_decibels
from forensictool.audio.thresholds import THRESHOLDS
from forensictool.audio.time_map import Passage
from forensictool.records import Segment, Span

_PASSAGE_FRAMES = 800
_CONTEXT_FRAMES = 64  # shared with each neighboring passage, so that a finding on the border is seen whole
_STEP_GUARD_FRAMES = 4  # frames whose window straddles a step or a decoding error
_MAX_PAUSE_FRAMES = 30
_EVENT_RADIUS_S = 0.3
_TIMESTAMP_TOLERANCE_S = 0.1  # covers the encoder delay that joining two files repeats


@dataclass(frozen=True)
class AudioStep:
    """A jump in the audio's offset inside one video segment, as a cut in still footage leaves."""

    suspect_s: float
    original_s: float  # where the original was left
    length_s: float  # original seconds that were skipped; negative if audio was repeated or inserted


@dataclass(frozen=True, eq=False)
class SegmentComparison:
    start_s: float
    labels: np.ndarray  # a `Label` for each HOP_S from `start_s`
    steps: list[AudioStep] = field(default_factory=list)
    matches: list[tuple[float, float, float]] = field(default_factory=list)  # offset_s, pitch ratio, speed
    anchors_s: list[tuple[float, float]] = field(default_factory=list)  # per match: suspect, original time


@dataclass(frozen=True)
class _VideoMap:
    """A segment's time map. A reversed segment is read from a mirrored original, where times are negative."""

    segment: Segment
    speed: float
    direction: int
    cause: Label | None  # why a mismatch would be no evidence

    @classmethod
    def from_segment(cls, segment: Segment) -> _VideoMap:
        speed = np.diff(segment.original_s).item() / max(HOP_S, np.diff(segment.suspect_s).item())
        if THRESHOLDS.min_speed <= abs(speed) <= THRESHOLDS.max_speed:
            return cls(segment, abs(speed), 1 if speed > 0 else -1, None if speed > 0 else Label.REVERSED)
        return cls(segment, 1.0, 1, Label.FROZEN if abs(speed) < 0.1 else Label.SPEED_OUT_OF_RANGE)

    def to_original_s[T: (float, np.ndarray)](self, suspect_s: T) -> T:
        return self.direction * self.segment.original_s[0] + self.speed * (
            suspect_s - self.segment.suspect_s[0]
        )


def compare_segment(
    suspect: AudioTrack,
    original: AudioTrack,
    segment: Segment,
    end_s: float,
    has_neighbors: tuple[bool, bool],
) -> SegmentComparison:
    """Label the suspect from the start of `segment` to `end_s`.

    `has_neighbors` says whether another segment adjoins its start, and its end.
    """
    start_s = segment.suspect_s[0]
    video_map = _VideoMap.from_segment(segment)
    result = SegmentComparison(start_s, np.zeros(max(1, round((end_s - start_s) / HOP_S)), np.int8))
    frame_count = len(result.labels)
    bounds = np.linspace(0, frame_count, -(-frame_count // _PASSAGE_FRAMES) + 1).astype(int).tolist()
    for first, last in pairwise(bounds):
        frames = np.arange(max(0, first - _CONTEXT_FRAMES), min(frame_count, last + _CONTEXT_FRAMES))
        times_s = start_s + frames * HOP_S
        is_owned = (frames >= first) & (frames < last)
        passage, origin_s = _read_passage(suspect, original, video_map, times_s)
        alignment = align_passage(passage)
        original_times_s = origin_s + alignment.centers * alignment.time_map.pitch_ratio / SAMPLE_RATE
        offsets_s = (video_map.to_original_s(times_s) - original_times_s) / video_map.speed
        offset_s = float(np.quantile(offsets_s, 0.5, method="nearest"))

        # Near a boundary, the audio may belong to the neighboring footage: for as long as it is offset.
        distances_s = np.stack([times_s - start_s, segment.suspect_s[1] - times_s])
        edge_offsets_s = np.where(has_neighbors, offset_s, offsets_s[[0, -1]])
        overhangs_s = np.maximum(0, edge_offsets_s * [1, -1])
        is_outside = distances_s < THRESHOLDS.boundary_error_s + overhangs_s[:, None]
        is_shared = is_outside[list(has_neighbors)].any(0)
        is_excused = is_shared | (np.abs(distances_s) < THRESHOLDS.boundary_error_s).any(0)
        is_inside = ~is_outside.any(0)
        undecodable = _label_undecodable(suspect, original, times_s, video_map.direction * original_times_s)
        is_near_step = apply_max_filter(
            np.diff(alignment.intercepts, prepend=alignment.intercepts[0]) != 0, _STEP_GUARD_FRAMES
        )
        is_judged = ~is_excused & ~is_near_step & (undecodable == Label.SAME)

        labels = _label_passage(passage, alignment, is_judged, is_inside, distances_s.min(0))
        cause = video_map.cause
        # A short spectrogram matches somewhere by chance, so only the waveform can confirm it.
        if not alignment.time_map.is_sample_accurate and end_s - start_s < THRESHOLDS.min_judged_s:
            labels[:] = cause = cause or Label.TOO_SHORT
        if cause:
            labels[labels != Label.SAME] = cause
        elif alignment.is_matched:
            result.matches.append((offset_s, alignment.time_map.pitch_ratio, alignment.time_map.speed))
            middle = len(times_s) // 2
            result.anchors_s.append((times_s[middle], original_times_s[middle]))
            steps = _list_steps(
                alignment, times_s, original_times_s, is_owned & ~is_shared, (suspect, original)
            )
            result.steps.extend(steps)
            max_offset_s = (THRESHOLDS.max_offset_s + THRESHOLDS.boundary_error_s) * max(
                1, 1 / video_map.speed
            )
            if np.abs(offsets_s).min() > max_offset_s and not result.steps:
                labels = np.maximum(labels, Label.OFFSET_TOO_LARGE)
        result.labels[first:last] = np.where(undecodable, undecodable, labels)[is_owned]
    return result


def label_against_silence(
    suspect: AudioTrack, original: AudioTrack | None, segment: Segment, end_s: float
) -> SegmentComparison:
    """Label a segment where one track has no decodable sound, so that nothing can be aligned."""
    start_s = segment.suspect_s[0]
    times_s = np.arange(start_s, max(end_s, start_s + HOP_S) - HOP_S / 2, HOP_S)
    is_audible = np.zeros(len(times_s), bool)
    min_power = max(
        suspect.power * from_decibels(THRESHOLDS.added_level_db), from_decibels(THRESHOLDS.silent_power_db)
    )
    for first in range(0, len(times_s), _PASSAGE_FRAMES):
        frames = is_audible[first : first + _PASSAGE_FRAMES]
        start = round(times_s[first] * SAMPLE_RATE)
        samples = suspect.read_samples(start, start + len(frames) * HOP_SAMPLES)
        frames[:] = samples.reshape(len(samples), -1, HOP_SAMPLES).var(2).max(0) > min_power
    for pause in find_runs(~is_audible):
        is_audible[pause] = (
            pause.start > 0 and pause.stop < len(times_s) and pause.stop - pause.start < _MAX_PAUSE_FRAMES
        )
    labels = np.where(is_audible, Label.ADDED, Label.SAME)
    original_times_s = np.interp(times_s, segment.suspect_s, segment.original_s)
    undecodable = _label_undecodable(suspect, original, times_s, original_times_s)
    return SegmentComparison(start_s, np.where(undecodable, undecodable, labels).astype(np.int8))


def _read_passage(
    suspect: AudioTrack, original: AudioTrack, video_map: _VideoMap, times_s: np.ndarray
) -> tuple[Passage, float]:
    """Return the passage for the frames at `times_s`, and the original's time at its position 0."""
    start = round(times_s[0] * SAMPLE_RATE)
    margin_s = THRESHOLDS.search_radius_s + 0.2
    first, last = (
        round(video_map.to_original_s(float(time_s)) * SAMPLE_RATE)
        for time_s in (times_s[0] - margin_s, times_s[-1] + margin_s)
    )
    passage = Passage(
        suspect=suspect.read_samples(start, start + len(times_s) * HOP_SAMPLES),
        original=original.read_samples(first, last)
        if video_map.direction > 0
        else original.read_samples(-last, -first)[:, ::-1],
        suspect_power=suspect.power,
        original_power=original.power,
        video_speed=video_map.speed,
        video_intercept=video_map.to_original_s(float(times_s[0])) * SAMPLE_RATE - first,
    )
    return passage, first / SAMPLE_RATE


def _label_passage(
    passage: Passage,
    alignment: Alignment,
    is_judged: np.ndarray,
    is_inside: np.ndarray,
    edge_distances_s: np.ndarray,
) -> np.ndarray:
    """`is_inside` marks the frames whose audio comes from the footage that the segment shows."""
    residuals = measure_residuals(passage, alignment)
    labels = np.where(find_dropped_channels(residuals, is_judged & is_inside), Label.DIFFERS, Label.SAME)
    time_map = alignment.time_map
    is_unstretched = abs(time_map.speed - 1) < 0.003 and abs(time_map.pitch_ratio - 1) < 0.003
    for residual in residuals:
        channel_labels = classify_frames(residual, is_judged & is_inside, edge_distances_s)
        is_audible = residual.suspect_level_db > THRESHOLDS.min_active_level_db
        if (is_outside := is_judged & ~is_inside & is_audible).any():
            is_foreign = classify_frames(residual, is_outside, edge_distances_s) != Label.SAME
            channel_labels[is_foreign & is_outside] = Label.OUTSIDE_ORIGINAL
        if residual.coherence is None:
            is_loud = is_judged & is_audible & (residual.original_level_db > THRESHOLDS.min_active_level_db)
            if residual.is_active.sum() < 0.1 * is_loud.sum():
                channel_labels = np.maximum(channel_labels, Label.NO_DISTINCT_CONTENT)
            elif is_unstretched and (is_judged & residual.is_active).any() and alignment.is_matched:
                # The spectrogram may match, but no benign conversion at this speed destroys the phase.
                channel_labels = np.maximum(channel_labels, Label.RESYNTHESIZED)
        labels = np.maximum(labels, channel_labels)
    return labels


def _label_undecodable(
    suspect: AudioTrack, original: AudioTrack | None, times_s: np.ndarray, original_times_s: np.ndarray
) -> np.ndarray:
    def find_covered(track_times_s: np.ndarray, spans: list[Span]) -> np.ndarray:
        guard_s = _STEP_GUARD_FRAMES * HOP_S
        is_covered = np.zeros(len(track_times_s), bool)
        for start_s, end_s in spans:
            is_covered |= (track_times_s >= start_s - guard_s) & (track_times_s <= end_s + guard_s)
        return is_covered

    labels = np.zeros(len(times_s), np.int8)
    labels[find_covered(original_times_s, original.undecodable_s if original else [])] = (
        Label.ORIGINAL_UNDECODABLE
    )
    labels[find_covered(times_s, suspect.undecodable_s)] = Label.SUSPECT_UNDECODABLE
    return labels


def _list_steps(
    alignment: Alignment,
    times_s: np.ndarray,
    original_times_s: np.ndarray,
    is_reported: np.ndarray,
    tracks: tuple[AudioTrack, AudioTrack],
) -> list[AudioStep]:
    lengths_s = np.diff(alignment.intercepts) / SAMPLE_RATE
    steps = []
    for index in np.flatnonzero((np.abs(lengths_s) >= alignment.time_map.min_step_s) & is_reported[1:]):
        step_times_s = (
            float(times_s[index + 1]),
            float(original_times_s[index]) + HOP_S * alignment.time_map.speed,
        )
        # Remuxing opens or closes a gap in the timestamps without removing any audio.
        is_timestamp_artifact = any(
            event.kind != "format-change"
            and event.span_s[0] - _EVENT_RADIUS_S < time_s < event.span_s[1] + _EVENT_RADIUS_S
            and abs(abs(lengths_s[index]) - (event.span_s[1] - event.span_s[0])) < _TIMESTAMP_TOLERANCE_S
            for track, time_s in zip(tracks, step_times_s, strict=True)
            for event in track.events
        )
        if not is_timestamp_artifact:
            steps.append(AudioStep(*(round(value, 4) for value in (*step_times_s, float(lengths_s[index])))))
    return steps
