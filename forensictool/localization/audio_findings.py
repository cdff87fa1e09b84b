"""Converts the comparison of two audio tracks to the records of a result."""

from collections.abc import Sequence
from typing import NamedTuple

from forensictool.alignment.segments import AlignedSegment
from forensictool.audio.comparison import compare_audio
from forensictool.audio.decoding import AudioTrack
from forensictool.audio.segments import AudioStep
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.media.clip import Clip
from forensictool.records import Audio, Span, UncomparedInterval


class AudioFindings(NamedTuple):
    audio: Audio = Audio()
    not_compared: tuple[UncomparedInterval, ...] = ()
    steps: tuple[AudioStep, ...] = ()
    is_retimed: bool = False  # whether the audio plays at another speed, or was time-stretched
    continuous_s: tuple[Span, ...] = ()  # between two segments, where the audio has no step


def find_audio_changes(
    suspect: Clip,
    original: Clip,
    suspect_track: AudioTrack | None,
    original_track: AudioTrack | None,
    segments: Sequence[AlignedSegment],
) -> AudioFindings:
    """Compare the audio under `segments`. A track is None if its clip has no decodable audio stream."""
    if "audio" in suspect.probe.unread_played_streams:
        return AudioFindings()  # the caller records every stream of that list
    if suspect_track and "audio" in original.probe.unread_played_streams:
        interval = UncomparedInterval("audio", (0.0, suspect.duration_s), "original-undecodable")
        return AudioFindings(not_compared=(interval,))
    records = [segment.record for segment in segments]
    result = compare_audio(suspect_track, original_track, records, suspect.duration_s)
    intervals = result.not_compared
    if result.outcome == "not-compared" and not intervals:
        intervals = (UncomparedInterval("audio", (0.0, suspect.duration_s), "too-short"),)
    audio = Audio(
        result.outcome,
        result.differing_s,
        result.added_s,
        result.compared_fraction,
        result.offset_s,
        result.pitch_ratio,
    )
    is_retimed = abs((result.speed or 1) - 1) > THRESHOLDS.min_retimed_audio_change or any(
        interval.cause == "resynthesized" for interval in intervals
    )
    return AudioFindings(audio, intervals, result.steps, is_retimed, result.continuous_s)
