"""The words that a comparison quotes, on speech from eSpeak NG and a given alignment."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import signal
from scipy.io import wavfile

import forensictool
from forensictool.analyses import localize
from forensictool.analyses.context import JobContext
from forensictool.analyses.differences import RecordComparer
from forensictool.analyses.speech import attach_speech
from forensictool.audio.excerpts import read_excerpt
from forensictool.audio.transcription import SAMPLE_RATE
from forensictool.formatting import split_words
from forensictool.inference import whisper
from forensictool.media.opening import probe_media
from forensictool.media.probe import Probe
from forensictool.records import Audio, Edit, Localization, Media, Segment, Speech

SENTENCES = "We will close the hospital.", "That is what my opponent wants.", "Thank you for coming today."
SLOT_S = 3  # each sentence is padded to this length


def synthesize_sentence(text, voice="en-us"):
    if not shutil.which("espeak-ng"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("espeak-ng is not installed")
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", "sentence.wav", text], check=True)
    rate, samples = wavfile.read("sentence.wav")
    samples = signal.resample_poly(samples / 2**16, SAMPLE_RATE, rate)
    return np.pad(samples, (SAMPLE_RATE // 5, SLOT_S * SAMPLE_RATE))[: SLOT_S * SAMPLE_RATE]


def write_recording(name, *parts):
    samples = np.concatenate(parts).astype(np.float32)
    wavfile.write(path := Path(f"{name}.wav"), SAMPLE_RATE, samples)
    media = Media("wav", "none", (2, 2), len(samples) / SAMPLE_RATE, 1, True, {}, False)
    return Probe(
        path=path, media=media, times_s=np.zeros(1), keyframe_indices=np.zeros(1), audio_stream_index=0
    )


def transcribe_findings(suspect, original, spans_s=(((0, 9), (0, 9)),), **findings):
    segments = tuple(Segment(*pair, (0, 0), (0, 0)) for pair in spans_s)
    return attach_speech(
        Localization(file=suspect.path, segments=segments, **findings), suspect, original, 1
    ).speech


def build_music():
    times_s = np.arange(SLOT_S * SAMPLE_RATE) / SAMPLE_RATE
    roots_hz = 220 * 2 ** (np.random.default_rng(0).integers(0, 12, 12)[(4 * times_s).astype(int)] / 12)
    return sum(np.sin(2 * np.pi * ratio * roots_hz * times_s) for ratio in (1, 1.26, 1.5, 2)) / 40


@pytest.fixture
def sentences():
    whisper.fetch_model()
    return [synthesize_sentence(text) for text in SENTENCES]


def test_the_removed_sentence_is_quoted_without_its_neighbors(sentences):
    suspect, original = write_recording("suspect", *sentences[::2]), write_recording("original", *sentences)
    cut = Edit("cut", suspect_s=(3, 3), original_s=(3, 6))

    [speech] = transcribe_findings(suspect, original, [((0, 3), (0, 3)), ((3, 6), (6, 9))], edits=(cut,))

    assert (split_words(speech.preceding_text)[-1], split_words(speech.following_text)[0]) == (
        "hospital",
        "thank",
    )
    assert (speech.kind, speech.suspect_s, speech.original_s) == ("removed", (3, 3), (3, 6))
    assert (split_words(speech.original_text), speech.suspect_text) == (split_words(SENTENCES[1]), "")


def test_a_replacement_in_another_language_is_quoted_in_that_language(sentences):
    dub = synthesize_sentence("Muchas gracias a todos por estar aquí.", "es")
    suspect = write_recording("suspect", sentences[0], dub, sentences[2])

    [speech] = transcribe_findings(
        suspect, write_recording("original", *sentences), audio=Audio("differs", ((3, 6),))
    )

    assert split_words(speech.original_text) == split_words(SENTENCES[1])
    assert {"gracias", "todos"} <= set(split_words(speech.suspect_text))


def test_only_the_mixed_in_voice_is_quoted_as_added(sentences):
    original = write_recording("original", sentences[0])
    findings = {"spans_s": [((0, 3), (0, 3))], "audio": Audio("added", added_s=((0, 3),))}

    [voice] = transcribe_findings(
        write_recording("voice", sentences[0] + sentences[2] / 2), original, **findings
    )
    [music] = transcribe_findings(
        write_recording("music", sentences[0] + build_music()), original, **findings
    )

    assert (split_words(voice.suspect_text), music.suspect_text) == (split_words(SENTENCES[2]), "")


def test_the_sentence_before_an_excerpt_is_quoted(sentences):
    suspect, original = write_recording("suspect", sentences[1]), write_recording("original", *sentences[:2])

    [speech] = transcribe_findings(suspect, original, [((0, 3), (3, 6))])

    assert (speech.kind, split_words(speech.original_text)) == ("before", split_words(SENTENCES[0]))


@pytest.mark.parametrize("kind", ["silence", "noise", "music"])
def test_no_words_are_invented_between_two_sentences(kind, sentences):
    noise = np.random.default_rng(0).normal(0, 0.05, SLOT_S * SAMPLE_RATE)
    middle = {"silence": 0 * noise, "noise": noise, "music": build_music()}[kind]
    recording = write_recording("recording", sentences[0], middle, sentences[2])

    [speech] = transcribe_findings(recording, recording, audio=Audio("differs", ((3, 6),)))

    assert (speech.original_text, speech.suspect_text) == ("", "")


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts", "clip.mkv"])
def test_an_excerpt_is_on_the_clock_of_the_video_and_survives_opposite_channels(name, run_ffmpeg):
    burst = "sin(2000*t)*between(t,4,4.5)/2"
    sources = (
        "-f",
        "lavfi",
        "-i",
        "testsrc=d=6:s=64x48",
        "-f",
        "lavfi",
        "-i",
        f"aevalsrc='{burst}|-{burst}':d=6",
    )
    run_ffmpeg(*sources, "-g", "25", name)

    samples = read_excerpt(probe_media(Path(name)), (3.5, 7), 1000)

    assert len(samples) == 3500
    assert np.flatnonzero(np.abs(samples) > 0.2)[[0, -1]] == pytest.approx([500, 1000], abs=25)


def test_without_the_model_the_comparison_stands_and_says_so(run_ffmpeg, monkeypatch):
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=d=1:s=64x48", "-f", "lavfi", "-i", "sine=d=1", "a.mp4")
    monkeypatch.setenv("FTOOL_MODELS", "empty")
    segment, audio = Segment((0, 1), (0, 1), (0, 24), (0, 24)), Audio("differs", ((0, 1),))
    result = Localization(file=Path("a.mp4"), original=Path("a.mp4"), segments=(segment,), audio=audio)

    actual = localize.transcribe_comparison(JobContext(1), result)

    assert actual == replace(result, transcription="no-model", warnings=(localize.NO_SPEECH_MODEL_WARNING,))
    assert not Path("empty").exists()
    assert [model.ready for model in forensictool.list_models() if model.name == "transcriber"] == [False]


def test_verify_detects_a_changed_quote_but_not_a_missing_model():
    def build_result(text):
        speech = Speech("removed", (3, 3), (3, 6), text)
        return Localization(file=Path("a.mp4"), transcription="done", speech=(speech,))

    def is_reproduced(recorded, actual):
        return not any(localize.ANALYSIS.compare_results(recorded, actual, RecordComparer(25)))

    quoted = build_result(SENTENCES[1])
    unquoted = replace(
        quoted, transcription="no-model", speech=(), warnings=(localize.NO_SPEECH_MODEL_WARNING,)
    )

    assert is_reproduced(quoted, build_result("that is what my opponent wants"))
    assert is_reproduced(quoted, unquoted)
    assert is_reproduced(unquoted, quoted)
    assert not is_reproduced(build_result(SENTENCES[0]), quoted)
    assert not is_reproduced(replace(unquoted, speech=quoted.speech), quoted)
