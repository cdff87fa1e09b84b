"""Audio fingerprints: search, and agreement at a given offset."""

from pathlib import Path

import numpy as np
import pytest
from speech_helpers import speak_sentence, synthesize_music, write_wav
from store_helpers import convert_to_format_1, corrupt_shard

import forensictool
from forensictool.audio.decoding import SAMPLE_RATE
from forensictool.audio.fingerprint import build_audio_query, compute_fingerprint, decode_audio_file
from forensictool.retrieval.audio_search import find_shared_audio, match_audio_at
from forensictool.retrieval.store.reader import Store

pytestmark = pytest.mark.usefixtures("run_ffmpeg")
LENGTH = 8 * SAMPLE_RATE


def create_track(samples):
    return decode_audio_file(write_wav("track.wav", samples))


def search_store(track, directory):
    with Store(directory) as store:
        return find_shared_audio(build_audio_query(track), store)


def match_in_place(suspect, original):
    span_s = 0, len(suspect) / SAMPLE_RATE
    fingerprint = compute_fingerprint(create_track(original))
    return match_audio_at(build_audio_query(create_track(suspect)), fingerprint, span_s, span_s)


@pytest.fixture(scope="module")
def archive(tmp_path_factory, run_ffmpeg):
    """A store of one video for each sentence and one without audio, and their SHA-256 in that order."""
    directory = tmp_path_factory.mktemp("archive")
    video = "-f", "lavfi", "-i", "color=s=64x64:r=1:d=8"
    for index in range(2):
        audio_path = write_wav(directory / "audio.wav", speak_sentence(index))
        run_ffmpeg(*video, "-i", audio_path, directory / f"{index}.mp4")
    run_ffmpeg(*video, directory / "2.mp4")
    results = forensictool.index(sorted(directory.glob("*.mp4")), store=directory / "store", jobs=1)
    return directory / "store", [result.sha256 for result in results]


def test_compressed_speech_under_music_is_found_at_its_time(archive, run_ffmpeg):
    store, sha256s = archive
    excerpt = speak_sentence(1)[17_111:][: 5 * SAMPLE_RATE]
    mixture_path = write_wav("mixture.wav", excerpt + 0.32 * synthesize_music(0, len(excerpt)))
    run_ffmpeg("-i", mixture_path, "-ar", 44100, "-b:a", "48k", "query.m4a")

    result = search_store(decode_audio_file(Path("query.m4a")), store)

    assert (list(result.segments), result.unsearched, result.unfingerprinted) == ([sha256s[1]], set(), set())
    [segment] = result.segments[sha256s[1]]
    assert segment.suspect_s == pytest.approx((0, 5), abs=0.3)
    assert segment.original_s[0] - segment.suspect_s[0] == pytest.approx(17_111 / SAMPLE_RATE, abs=0.02)
    assert segment.is_distinctive


def test_a_splice_gives_a_segment_for_each_part(archive):
    store, sha256s = archive
    first, second, part = speak_sentence(0), speak_sentence(1), 3 * SAMPLE_RATE
    splice = np.concatenate([first[5 * SAMPLE_RATE :][:part], second[:part], first[:part]])

    segments = search_store(create_track(splice), store).segments

    assert list(segments) == sha256s[:2]
    spans_s = [(*segment.suspect_s, *segment.original_s) for name in segments for segment in segments[name]]
    assert np.array(spans_s) == pytest.approx(np.array([(0, 3, 5, 8), (6, 9, 0, 3), (3, 6, 0, 3)]), abs=0.4)


def test_other_audio_matches_nothing(archive):
    for samples in (speak_sentence(0, "rms"), synthesize_music(0, LENGTH), np.zeros(LENGTH), np.ones(10)):
        assert search_store(create_track(samples), archive[0]).segments == {}


def test_the_search_names_the_originals_that_it_cannot_search(archive):
    store, sha256s = archive
    track = create_track(speak_sentence(0))
    corrupt_shard(corrupt_store := store.copy("corrupt"), sha256s[1], "audio")

    result = search_store(track, corrupt_store)

    assert (list(result.segments), result.unsearched) == ([sha256s[0]], {sha256s[1]})
    assert search_store(track, convert_to_format_1(store.copy("old"))) == ({}, set(), set(sha256s))


def test_a_dubbed_interval_is_left_out():
    dubbed = speak_sentence(0)[:LENGTH].copy()
    dubbed[3 * SAMPLE_RATE : 5 * SAMPLE_RATE] = speak_sentence(1)[SAMPLE_RATE : 3 * SAMPLE_RATE]

    spans_s = [segment.suspect_s for segment in match_in_place(dubbed, speak_sentence(0))]

    assert np.array(spans_s) == pytest.approx(np.array([(0, 3), (5, 8)]), abs=0.5)


@pytest.mark.parametrize(("delay_s", "expected_count"), [(0.25, 1), (1, 0)])
def test_audio_agrees_only_near_the_given_offset(delay_s, expected_count):
    delayed = np.pad(speak_sentence(0), (round(delay_s * SAMPLE_RATE), 0))

    assert len(match_in_place(delayed, speak_sentence(0))) == expected_count


@pytest.mark.parametrize("filters", ["atempo=1.25", "asetrate=10000"], ids=["same pitch", "higher pitch"])
def test_audio_agrees_along_a_faster_time_map(filters, run_ffmpeg):
    original_path = write_wav("original.wav", speak_sentence(0)[:LENGTH])
    run_ffmpeg("-i", original_path, "-af", filters, "suspect.wav")
    query = build_audio_query(decode_audio_file(Path("suspect.wav")))

    [segment] = match_audio_at(query, compute_fingerprint(decode_audio_file(original_path)), (0, 6.4), (0, 8))

    assert segment.original_s == pytest.approx((0, 8), abs=0.4)
    assert segment.is_distinctive


@pytest.mark.parametrize("music_gain", [0.1, 0.3, 1, 3])
def test_music_shared_under_different_speech_is_not_distinctive(music_gain):
    music = music_gain * synthesize_music(1, LENGTH)
    original, suspect = (speak_sentence(index)[:LENGTH] + music for index in range(2))

    assert not any(segment.is_distinctive for segment in match_in_place(suspect, original))


def test_music_and_noise_match_but_are_not_distinctive():
    for samples in (synthesize_music(1, LENGTH), np.random.default_rng(0).normal(0, 0.05, LENGTH)):
        assert [segment.is_distinctive for segment in match_in_place(samples, samples)] == [False]


@pytest.mark.parametrize("amplitude", [0, 0.3], ids=["silence", "tone"])
def test_steady_audio_does_not_match_itself(amplitude):
    samples = amplitude * np.sin(2 * np.pi * 440 * np.arange(LENGTH) / SAMPLE_RATE)

    assert match_in_place(samples, samples) == []


def test_a_file_without_audio_decodes_to_none(archive):
    Path("notes.txt").write_text("not audio")

    assert decode_audio_file(Path("notes.txt")) is decode_audio_file(archive[0].parent / "2.mp4") is None


def test_a_fingerprint_of_the_sample_store_still_matches():
    """The sample's original has the first 4 s of the second sentence."""
    result = search_store(create_track(speak_sentence(1)), Path(__file__).parent / "samples" / "store-2")

    [[segment]] = result.segments.values()
    assert (segment.original_s, segment.score > 0.7) == (pytest.approx((0, 4), abs=0.4), True)
