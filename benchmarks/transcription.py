"""Measures the words that a comparison quotes: `python benchmarks/transcription.py LABELS.csv --split test`.

Each clip of real speech gets one cut and one replacement by another speaker, in its audio. The quoted words
are scored against Whisper's transcript of the whole recording that they came from, between the same times.
An edit starts and ends between two words, as an editor's would. The alignment is given, not estimated.
Intervals without speech are put in the middle of real speech. Prints one `Figure` a line.
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.io import wavfile

from forensictool.analyses.speech import attach_speech
from forensictool.audio.excerpts import read_excerpt
from forensictool.audio.transcription import SAMPLE_RATE, load_transcriber
from forensictool.formatting import split_words
from forensictool.media.opening import probe_media
from forensictool.records import Audio, Edit, Figure, Localization, Segment
from forensictool.records.serialization import to_json

MAX_DURATION_S = 20
EDIT_DURATIONS_S = 1.0, 3.0
NON_SPEECH_KINDS = ("silence", "noise", "hum", "bleep", "music")


def count_word_errors(expected, actual):
    """Return the Levenshtein distance of two lists of words."""
    row = list(range(len(actual) + 1))
    for index, expected_word in enumerate(expected, 1):
        previous, row = row, [index]
        for column, actual_word in enumerate(actual):
            substitution = previous[column] + (expected_word != actual_word)
            row.append(min(substitution, previous[column + 1] + 1, row[-1] + 1))
    return row[-1]


def synthesize_non_speech(kind, duration_s, rng):
    times_s = np.arange(round(duration_s * SAMPLE_RATE)) / SAMPLE_RATE
    if kind == "music":  # a decaying triad with four harmonics on every beat
        beats, phases_s = np.divmod(times_s, 0.3)
        roots_hz = 110 * 2 ** (rng.integers(0, 18, 64)[beats.astype(int)] / 12)
        partials = [(ratio * number, 1 / number) for ratio in (1, 1.26, 1.5) for number in range(1, 5)]
        chord = sum(gain * np.sin(2 * np.pi * ratio * roots_hz * phases_s) for ratio, gain in partials)
        return 0.05 * chord * np.exp(-5 * phases_s)
    noise = rng.normal(size=len(times_s))
    return {
        "silence": 1e-4 * noise,
        "noise": 0.05 * np.convolve(noise, np.ones(4) / 4, "same"),
        "hum": 0.05 * np.sign(np.sin(2 * np.pi * 50 * times_s)) + 0.003 * noise,
        "bleep": 0.2 * np.sin(2 * np.pi * 1000 * times_s),
    }[kind]


class Recording:
    """The first `MAX_DURATION_S` of a clip's audio, and its whole transcript."""

    def __init__(self, path):
        self.probe = probe_media(path)
        self.duration_s = min(self.probe.media.duration_s, MAX_DURATION_S)
        self.samples = read_excerpt(self.probe, (0, self.duration_s), SAMPLE_RATE)
        self.words = load_transcriber(1).transcribe_window(self.samples, 0, (0, self.duration_s)).inside

    def draw_phrase(self, rng):
        """Return the span and the words of a random phrase."""
        duration_s = rng.uniform(*EDIT_DURATIONS_S)
        latest_start_s = self.words[-1].span_s[1] - duration_s
        first = rng.integers(max(1, sum(word.span_s[0] <= latest_start_s for word in self.words)))
        start_s = self.words[first].span_s[0]
        phrase = [word for word in self.words[first:] if word.span_s[0] < start_s + duration_s]
        return (start_s, phrase[-1].span_s[1]), split_words("".join(word.text for word in phrase))

    def write_spliced(self, path, span_s, samples):
        """Write a copy with `span_s` replaced by `samples`, and return its probe."""
        start, end = (round(time_s * SAMPLE_RATE) for time_s in span_s)
        spliced = np.concatenate([self.samples[:start], samples, self.samples[end:]])
        wavfile.write(path, SAMPLE_RATE, spliced.astype(np.float32))
        media = replace(self.probe.media, duration_s=len(spliced) / SAMPLE_RATE)
        return replace(self.probe, path=path, media=media, audio_stream_index=0, first_frame_time_s=0.0)


def quote_words(suspect, original, **findings):
    """Return the `Speech` of the one finding, for a suspect that shows the whole of `original`."""
    whole_s = 0, original.media.duration_s
    result = Localization(
        file=suspect.path, segments=(Segment(whole_s, whole_s, (0, 0), (0, 0)),), **findings
    )
    return attach_speech(result, suspect, original, 1).speech[0]


def measure_quotes(recordings, directory, rng):
    pairs = {"cuts": [], "replacements": []}  # of expected and quoted text
    invented_count = 0
    for index, recording in enumerate(recordings):
        span_s, expected = recording.draw_phrase(rng)
        cut = Edit("cut", suspect_s=(span_s[0], span_s[0]), original_s=span_s)
        suspect = recording.write_spliced(directory / "cut.wav", span_s, [])
        pairs["cuts"].append((expected, quote_words(suspect, recording.probe, edits=(cut,)).original_text))

        span_s, expected = recording.draw_phrase(rng)
        donor = recordings[index - 1]
        (start_s, end_s), donor_words = donor.draw_phrase(rng)
        samples = donor.samples[round(start_s * SAMPLE_RATE) : round(end_s * SAMPLE_RATE)]
        suspect = recording.write_spliced(directory / "replaced.wav", span_s, samples)
        edit = Edit("replace", suspect_s=(span_s[0], span_s[0] + end_s - start_s), original_s=span_s)
        speech = quote_words(suspect, recording.probe, edits=(edit,))
        pairs["replacements"] += [(expected, speech.original_text), (donor_words, speech.suspect_text)]

        span_s, _ = recording.draw_phrase(rng)
        kind = NON_SPEECH_KINDS[index % len(NON_SPEECH_KINDS)]
        samples = synthesize_non_speech(kind, span_s[1] - span_s[0], rng)
        spliced = recording.write_spliced(directory / "non-speech.wav", span_s, samples)
        speech = quote_words(spliced, spliced, audio=Audio("differs", (span_s,)))
        invented_count += bool(speech.original_text or speech.suspect_text)
    for name, items in pairs.items():
        error_count = sum(count_word_errors(expected, split_words(text)) for expected, text in items)
        word_count = sum(len(expected) for expected, _ in items)
        yield Figure(name, "word error rate", error_count / word_count, len(recordings))
    yield Figure(
        "intervals without speech", "words were quoted", invented_count / len(recordings), len(recordings)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="a CSV file with the columns path and split")
    parser.add_argument("--split", default="test")
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    with arguments.labels.open() as file:
        paths = [row["path"] for row in csv.DictReader(file) if row["split"] == arguments.split]
    recordings = []
    for path in rng.permutation(paths):
        if len(recordings) < arguments.count:
            recording = Recording(arguments.labels.parent / path)
            recordings += [recording] * (len(recording.words) >= 8)
    with TemporaryDirectory() as directory:
        for figure in measure_quotes(recordings, Path(directory), rng):
            print(to_json(figure))


if __name__ == "__main__":
    main()
