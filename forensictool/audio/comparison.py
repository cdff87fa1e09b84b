"""Comparing two audio tracks along the segments of a video alignment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from forensictool.audio.classification import Label
from forensictool.audio.decoding import AudioTrack
from forensictool.audio.gaps import move_gaps
from forensictool.audio.segments import AudioStep, SegmentComparison, compare_segment, label_against_silence
from forensictool.audio.spectra import HOP_S, find_runs, from_decibels
from forensictool.audio.thresholds import THRESHOLDS
from forensictool.records import Segment, Span, UncomparedInterval

type AudioOutcome = Literal["same", "differs", "added", "absent", "not-compared"]

_MAX_ADJACENT_GAP_S = 0.5


@dataclass(frozen=True)
class AudioComparison:
    """All spans are in seconds on the suspect's clock."""

    outcome: AudioOutcome
    differing_s: tuple[Span, ...] = ()
    added_s: tuple[Span, ...] = ()
    not_compared: tuple[UncomparedInterval, ...] = ()  # each cause is a `Label` name, as "too-short"
    steps: tuple[AudioStep, ...] = ()  # these do not affect `outcome`; the caller names them as edits
    continuous_s: tuple[Span, ...] = ()  # between two segments, where the audio has no step
    compared_fraction: float = 0.0  # of the segments' duration
    offset_s: float | None = None  # by which the audio lags the video; None if no audio matched
    pitch_ratio: float | None = None  # suspect frequency / original frequency
    speed: float | None = None  # original seconds per suspect second


def compare_audio(
    suspect: AudioTrack | None,
    original: AudioTrack | None,
    segments: Sequence[Segment],
    video_duration_s: float | None = None,
) -> AudioComparison:
    """Compare the audio under each of `segments`. A track is None if its file has no audio stream.

    With `video_duration_s`, the suspect's, audio that continues after the last frame is compared too.
    """
    if suspect is None or (_is_silent(suspect) and not suspect.undecodable_s):
        return AudioComparison("absent")
    segments = sorted(segments, key=lambda segment: segment.suspect_s)
    result = _compare_segments(suspect, original, segments, video_duration_s)
    if result.outcome != "same" and original and (moved := move_gaps(suspect, original, segments)):
        retried = _compare_segments(moved, original, segments, video_duration_s)
        return retried if retried.outcome == "same" else result
    return result


def _compare_segments(
    suspect: AudioTrack,
    original: AudioTrack | None,
    segments: Sequence[Segment],
    video_duration_s: float | None,
) -> AudioComparison:
    results = []
    for index, segment in enumerate(segments):
        start_s, end_s = segment.suspect_s
        has_previous = index > 0 and start_s - segments[index - 1].suspect_s[1] < _MAX_ADJACENT_GAP_S
        has_next = (
            index + 1 < len(segments) and segments[index + 1].suspect_s[0] - end_s < _MAX_ADJACENT_GAP_S
        )
        if (
            not has_next
            and video_duration_s is not None
            and end_s > video_duration_s - THRESHOLDS.boundary_error_s
        ):
            end_s = max(end_s, suspect.duration_s)
        if original is None or _is_silent(original) or _is_silent(suspect):
            results.append(label_against_silence(suspect, original, segment, end_s))
        else:
            results.append(compare_segment(suspect, original, segment, end_s, (has_previous, has_next)))
    return replace(
        _summarize_segments(results), continuous_s=tuple(_list_continuous_spans(segments, results))
    )


def _list_continuous_spans(segments: Sequence[Segment], results: list[SegmentComparison]) -> Iterator[Span]:
    """Yield each gap between two matched segments that the audio's time map crosses without a step."""
    matched = [(segment, result) for segment, result in zip(segments, results, strict=True) if result.matches]
    for (before, before_result), (after, after_result) in pairwise(matched):
        suspect_s, original_s = np.subtract(after_result.anchors_s[0], before_result.anchors_s[-1])
        *_, speed = before_result.matches[-1]
        if abs(original_s - speed * suspect_s) < THRESHOLDS.max_continuous_step_s:
            yield before.suspect_s[1], after.suspect_s[0]


def _is_silent(track: AudioTrack) -> bool:
    return track.power < from_decibels(THRESHOLDS.silent_power_db)


def _summarize_segments(results: list[SegmentComparison]) -> AudioComparison:
    def list_spans(label: Label) -> tuple[Span, ...]:
        spans: list[Span] = []
        for result in results:
            for run in find_runs(result.labels == label):
                start_s, end_s = (round(result.start_s + index * HOP_S, 3) for index in (run.start, run.stop))
                if spans and start_s - spans[-1][1] < HOP_S:
                    start_s = spans.pop()[0]
                spans.append((start_s, end_s))
        return tuple(spans)

    causes = [label for label in Label if Label.SAME < label < Label.ADDED]
    not_compared = [
        UncomparedInterval("audio", span, cause.name.lower().replace("_", "-"))
        for cause in causes
        for span in list_spans(cause)
    ]
    frame_count = sum(len(result.labels) for result in results)
    uncompared_count = sum(int(np.isin(result.labels, causes).sum()) for result in results)
    differing_s, added_s = list_spans(Label.DIFFERS), list_spans(Label.ADDED)
    outcome: AudioOutcome = "not-compared" if not_compared or not frame_count else "same"
    matches = [match for result in results for match in result.matches]
    # Each is the median over the matched passages, so one misaligned segment does not move it.
    medians = np.quantile(matches, 0.5, 0, method="lower").round(5) + 0 if matches else np.full(3, None)
    offset_s, pitch_ratio, speed = medians.tolist()
    return AudioComparison(
        outcome="differs" if differing_s else "added" if added_s else outcome,
        differing_s=differing_s,
        added_s=added_s,
        not_compared=tuple(sorted(not_compared, key=lambda interval: interval.suspect_s)),
        steps=tuple(step for result in results for step in result.steps),
        compared_fraction=1 - uncompared_count / frame_count if frame_count else 0.0,
        offset_s=offset_s,
        pitch_ratio=pitch_ratio,
        speed=speed,
    )
