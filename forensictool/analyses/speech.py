"""Selects the intervals of a comparison whose words matter, and transcribes them. Runs in a worker."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from forensictool import progress
from forensictool.audio import excerpts
from forensictool.audio.transcription import (
    SAMPLE_RATE,
    THRESHOLDS,
    Passage,
    Transcriber,
    join_words,
    load_transcriber,
)
from forensictool.formatting import split_words
from forensictool.media.probe import Probe
from forensictool.records import Localization, Segment, Span, Speech

_SENTENCE = re.compile(r".+?(?:[.!?؟।]+(?=\s|$)|[。！？]+|$)", re.DOTALL)  # noqa: RUF001


def attach_speech(result: Localization, suspect: Probe, original: Probe, thread_count: int) -> Localization:
    """Return `result` with `transcription` and `speech` set. Its outcome never changes."""
    intervals = list_speech_intervals(result, suspect, original)
    if not intervals:
        return replace(result, transcription="done")
    if not (transcriber := load_transcriber(thread_count)):
        return replace(result, transcription="no-model")
    pair = _PairTranscriber(transcriber, result, suspect, original)
    speech = tuple(map(pair.transcribe_speech, progress.track_items(intervals, "Transcribing")))
    return replace(result, transcription="done", speech=speech)


def list_speech_intervals(result: Localization, suspect: Probe, original: Probe) -> list[Speech]:
    """Return records without text: the changed intervals in time order, then those around an excerpt."""
    if not result.segments:
        return []
    has_suspect_audio, has_original_audio = (
        probe.audio_stream_index is not None for probe in (suspect, original)
    )
    is_audible = {"removed": has_original_audio, "replaced": has_suspect_audio or has_original_audio}
    changes = [item for item in _list_changes(result) if is_audible.get(item.kind, has_suspect_audio)]
    changes.sort(key=lambda item: -max(end - start for start, end in (item.suspect_s, item.original_s)))
    changes = sorted(changes[: THRESHOLDS.max_interval_count], key=lambda item: item.suspect_s)
    if has_original_audio and suspect.media.duration_s:
        changes += _list_surroundings(result.segments, original.media.duration_s)
    return changes


def _list_changes(result: Localization) -> Iterator[Speech]:
    for edit in result.edits:
        if edit.suspect_s and edit.original_s and edit.kind in ("cut", "replace"):
            yield Speech("removed" if edit.kind == "cut" else "replaced", edit.suspect_s, edit.original_s)
        elif edit.suspect_s and edit.kind in ("insert", "intro-card", "end-card"):
            original_s = _map_time(result.segments, edit.suspect_s[0])
            yield Speech("inserted", edit.suspect_s, (original_s, original_s))
    for span_s in result.audio.suspect_s:
        yield Speech("replaced", span_s, map_audio_span(result, span_s))
    for span_s in result.audio.added_s:
        yield Speech("added", span_s, map_audio_span(result, span_s))


def map_audio_span(result: Localization, span_s: Span) -> Span:
    """Return the interval of the original whose audio belongs under the suspect's `span_s`."""
    offset_s, inset_s = result.audio.offset_s or 0, 1e-4  # the inset selects the segment at a boundary
    start_s, end_s = sorted(
        _map_time(result.segments, time_s) - offset_s for time_s in (span_s[0] + inset_s, span_s[1] - inset_s)
    )
    return max(0, round(start_s, 3)), max(0, round(end_s, 3))


def _map_time(segments: Sequence[Segment], time_s: float) -> float:
    """Return the original's time at the suspect's `time_s`, or at the nearest time in any of `segments`."""
    segment = min(segments, key=lambda item: max(item.suspect_s[0] - time_s, time_s - item.suspect_s[1]))
    return excerpts.to_original_time(segment, min(max(time_s, segment.suspect_s[0]), segment.suspect_s[1]))


def _list_surroundings(segments: Sequence[Segment], original_duration_s: float) -> Iterator[Speech]:
    times_s = [time_s for segment in segments for time_s in segment.original_s]
    start_s, end_s = min(times_s), max(times_s)
    first_s, last_s = segments[0].suspect_s[0], segments[-1].suspect_s[1]
    if start_s >= THRESHOLDS.min_surrounding_s:
        yield Speech("before", (first_s, first_s), (max(0, start_s - THRESHOLDS.surrounding_s), start_s))
    if original_duration_s - end_s >= THRESHOLDS.min_surrounding_s:
        after_s = end_s, min(original_duration_s, end_s + THRESHOLDS.surrounding_s)
        yield Speech("after", (last_s, last_s), after_s)


@dataclass(frozen=True)
class _PairTranscriber:
    transcriber: Transcriber
    result: Localization
    suspect: Probe
    original: Probe

    def transcribe_speech(self, speech: Speech) -> Speech:
        """Return `speech` with its texts."""
        suspect_s, original_s = (
            (start_s, min(end_s, start_s + THRESHOLDS.max_interval_s))
            for start_s, end_s in (speech.suspect_s, speech.original_s)
        )
        speech = replace(
            speech, is_truncated=(suspect_s, original_s) != (speech.suspect_s, speech.original_s)
        )
        if speech.kind == "added":
            return replace(speech, suspect_text=self._transcribe_added(suspect_s, original_s))
        preceding, text, following = map(join_words, self._transcribe_file(self.original, original_s))
        if speech.kind in ("removed", "replaced") and not speech.is_truncated:
            speech = replace(speech, preceding_text=preceding, following_text=following)
        # The sentence at the far end of a surrounding interval is cut off, unless the recording ends there.
        if speech.kind == "before" and original_s[0] > 0:
            text = "".join(_SENTENCE.findall(text)[1:]).strip() or text
        elif speech.kind == "after" and original_s[1] < self.original.media.duration_s:
            text = "".join(_SENTENCE.findall(text)[:-1]).strip() or text
        suspect_text = ""
        if speech.kind != "removed":
            suspect_text = join_words(self._transcribe_file(self.suspect, suspect_s, is_spliced=True).inside)
        return replace(speech, original_text=text, suspect_text=suspect_text)

    def _transcribe_file(self, probe: Probe, span_s: Span, is_spliced: bool = False) -> Passage:
        read_audio = partial(excerpts.read_excerpt, probe, sample_rate=SAMPLE_RATE)
        return self.transcriber.transcribe_interval(read_audio, span_s, is_spliced)

    def _transcribe_added(self, suspect_s: Span, original_s: Span) -> str:
        """Subtraction leaves a trace of the original, whose words must not be quoted as added."""
        arguments = self.suspect, self.original, self.result.segments, self.result.audio.offset_s or 0
        read_audio = partial(excerpts.read_added_excerpt, *arguments, rate=SAMPLE_RATE)
        text = join_words(self.transcriber.transcribe_interval(read_audio, suspect_s, is_spliced=True).inside)
        if not (words := split_words(text)):
            return ""
        original_words = set(split_words(join_words(self._transcribe_file(self.original, original_s).inside)))
        leaked_count = sum(word in original_words for word in words)
        return "" if leaked_count > THRESHOLDS.max_leaked_fraction * len(words) else text
