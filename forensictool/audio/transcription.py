"""Transcribes intervals of audio with Whisper, behind a voice activity detector (VAD)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from forensictool.inference import whisper
from forensictool.records import Span

SAMPLE_RATE = 16_000  # Hz, as Whisper requires
_WINDOW_S = 30.0  # Whisper's input length

type AudioReader = Callable[[Span], np.ndarray]
"""Returns the mono samples of an interval at `SAMPLE_RATE`, with zeros outside the recording."""


@dataclass(frozen=True)
class TranscriptionThresholds:
    model: str = whisper.REPOSITORY
    model_sha256: str = whisper.WEIGHTS_SHA256
    context_s: float = 5.0  # heard on each side of an interval, so that its first and last words are whole
    padding_s: float = 0.3  # of silence on each side, since Whisper mishears a word that starts abruptly
    # Whisper's word boundaries are early: on validation speech, the energy dips this long after them.
    timestamp_lag_s: float = 0.12
    min_speech_s: float = 0.1  # that the VAD must find in an interval; Whisper invents words otherwise
    min_isolated_s: float = 0.6  # the VAD hears an interval of this length without its context
    min_mean_log_probability: float = -1.0  # of a window's tokens; a lower one is a guess
    max_compression_ratio: float = 2.4  # of a window's text; a higher one is a repetition loop
    max_interval_s: float = 60.0  # transcribed from the start of each interval
    max_interval_count: int = 12  # of a comparison, longest first
    surrounding_s: float = 10.0  # transcribed before and after an excerpt
    min_surrounding_s: float = 0.5
    max_leaked_fraction: float = 0.5  # of the words of added audio that the original has too


THRESHOLDS = TranscriptionThresholds()


class Word(NamedTuple):
    text: str  # with its leading space, in a script that has spaces
    span_s: Span


class Passage(NamedTuple):
    """The words of an interval, and those of its context."""

    preceding: list[Word]
    inside: list[Word]
    following: list[Word]


def join_words(words: Iterable[Word]) -> str:
    return "".join(word.text for word in words).strip()


class Transcriber:
    """Runs the converted model in `directory` on `thread_count` CPU threads. Decoding is deterministic."""

    def __init__(self, directory: Path, thread_count: int) -> None:
        from faster_whisper import WhisperModel

        self._model = WhisperModel(
            str(directory), "cpu", compute_type="int8", cpu_threads=thread_count, local_files_only=True
        )

    def transcribe_interval(self, read_audio: AudioReader, span_s: Span, is_spliced: bool = False) -> Passage:
        """Return the words that lie mostly within `span_s`; none if it has no recognizable speech.

        `is_spliced` says that the audio around `span_s` has another source, so it is no context: Whisper
        would take the language from it, and drop an interjection by another voice.
        """
        part_count = math.ceil((span_s[1] - span_s[0]) / (_WINDOW_S - 2 * THRESHOLDS.context_s))
        parts = []
        for start_s, end_s in pairwise(np.linspace(*span_s, part_count + 1).tolist()):
            heard_s = max(0.0, start_s - THRESHOLDS.context_s), end_s + THRESHOLDS.context_s
            if is_spliced:
                heard_s = max(heard_s[0], span_s[0]), min(heard_s[1], span_s[1])
            parts.append(self.transcribe_window(read_audio(heard_s), heard_s[0], (start_s, end_s)))
        inside = [word for part in parts for word in part.inside]
        return Passage(parts[0].preceding, inside, parts[-1].following) if inside else Passage([], [], [])

    def transcribe_window(self, samples: np.ndarray, origin_s: float, span_s: Span) -> Passage:
        """Return the words mostly within `span_s`. `samples` last 30 s or less, from `origin_s`."""
        passage, sounding_indices = Passage([], [], []), np.flatnonzero(samples)
        if not sounding_indices.size:
            return passage
        samples = samples[: sounding_indices[-1] + 1] / np.abs(samples).max()
        is_inside = np.zeros(len(samples), bool)
        is_inside[_to_slice(span_s[0] - origin_s, span_s[1] - origin_s)] = True
        is_speech = _detect_speech(samples)
        if is_inside.sum() >= THRESHOLDS.min_isolated_s * SAMPLE_RATE:
            # The VAD is recurrent, and after speech it stays on for a while in noise or music.
            is_speech[is_inside] = _detect_speech(samples[is_inside])
        if (is_speech & is_inside).sum() < THRESHOLDS.min_speech_s * SAMPLE_RATE:
            return passage
        # A word's timestamps include the pause before it, so it is located by its amplitude.
        weights = np.abs(samples) * is_speech
        for text, (start_s, end_s) in self._recognize_words(samples):
            indices = _to_slice(start_s, max(end_s, start_s + 0.02))
            word = Word(text, (origin_s + start_s, origin_s + end_s))
            if 2 * weights[indices][is_inside[indices]].sum() > weights[indices].sum():
                passage.inside.append(word)
            elif weights[indices].any():
                (passage.preceding if sum(word.span_s) < sum(span_s) else passage.following).append(word)
        return passage

    def _recognize_words(self, samples: np.ndarray) -> list[Word]:
        # `multilingual` detects the language from the window's own encoding. Leaving `language` unset
        # would encode the window a second time, for the same answer.
        segments, _ = self._model.transcribe(
            np.pad(samples, round(THRESHOLDS.padding_s * SAMPLE_RATE)),
            language="en",
            multilingual=True,
            beam_size=5,
            temperature=0,
            without_timestamps=True,
            word_timestamps=True,
        )
        # Further segments would decode only the audio after the last word, where Whisper invents words.
        segment = next(iter(segments), None)
        if (
            not segment
            or segment.avg_logprob < THRESHOLDS.min_mean_log_probability
            or segment.compression_ratio > THRESHOLDS.max_compression_ratio
        ):
            return []
        shift_s = THRESHOLDS.timestamp_lag_s - THRESHOLDS.padding_s
        return [
            Word(word.word, (max(0.0, float(word.start) + shift_s), max(0.0, float(word.end) + shift_s)))
            for word in segment.words
        ]


def load_transcriber(thread_count: int) -> Transcriber | None:
    """Return None if `ftool models fetch` has not put a complete model in the model directory."""
    try:
        return _load_cached(whisper.get_local_directory().absolute(), thread_count)
    except FileNotFoundError:
        return None


@lru_cache(1)
def _load_cached(directory: Path, thread_count: int) -> Transcriber:
    if not whisper.is_complete(directory):
        raise FileNotFoundError(directory)  # not cached, so that a later fetch is seen
    return Transcriber(directory, thread_count)


def _detect_speech(samples: np.ndarray) -> np.ndarray:
    """Return a boolean for each of `samples`, by Silero VAD."""
    from faster_whisper.vad import VadOptions, get_speech_timestamps

    is_speech = np.zeros(len(samples), bool)
    options = VadOptions(min_speech_duration_ms=100, min_silence_duration_ms=150, speech_pad_ms=30)
    for chunk in get_speech_timestamps(samples, options):
        is_speech[chunk["start"] : chunk["end"]] = True
    return is_speech


def _to_slice(start_s: float, end_s: float) -> slice:
    return slice(max(0, round(start_s * SAMPLE_RATE)), max(0, round(end_s * SAMPLE_RATE)))
