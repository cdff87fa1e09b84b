"""The audio comparison, on synthetic speech."""

import tracemalloc
from random import Random

import numpy as np
import pytest
from audio_helpers import (
    DURATION_S,
    RATE,
    create_segment,
    replace_span,
    synthesize_speech,
    to_slice,
    write_audio,
)

from forensictool.audio.comparison import compare_audio
from forensictool.audio.decoding import SAMPLE_RATE, decode_audio
from forensictool.evaluation.audio_conversions import AudioConversion, draw_conversion, draw_conversions
from forensictool.evaluation.audio_pairs import EXPECTED_FINDINGS, Recording, draw_edit, render_audio


@pytest.fixture
def compare_samples(create_track):
    def compare_with_speech(suspect, original=None, segments=None, **options):
        original = synthesize_speech(0) if original is None else original
        return compare_audio(
            create_track(suspect), create_track(original), segments or [create_segment()], **options
        )

    return compare_with_speech


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("speech")
    paths = [write_audio(directory / f"{seed}.mka", synthesize_speech(seed)) for seed in (0, 1)]
    return [Recording(path, decode_audio(path, 0, 0), DURATION_S) for path in paths]


@pytest.fixture
def compare_rendered(run_ffmpeg, recordings, tmp_path):
    def render_and_compare(edit, *conversions):
        render_audio(*recordings, edit, conversions, tmp_path / "suspect.mka")
        duration_s = DURATION_S - (edit.span_s[1] - edit.span_s[0] if edit and edit.kind == "cut" else 0)
        segment = create_segment((0, duration_s / conversions[0].speed), (0.05, duration_s + 0.12))
        return compare_audio(decode_audio(tmp_path / "suspect.mka", 0, 0), recordings[0].track, [segment])

    return render_and_compare


def test_missing_or_muted_track_is_absent(create_track):
    original = create_track(synthesize_speech(0))

    for suspect in (None, create_track(np.zeros(DURATION_S * RATE))):
        assert compare_audio(suspect, original, [create_segment()]).outcome == "absent"


def test_speech_over_an_original_without_audio_is_added(create_track):
    suspect = create_track(replace_span(np.zeros(DURATION_S * RATE), 1, 4, synthesize_speech(1)))

    for original in (None, create_track(np.zeros(DURATION_S * RATE))):
        result = compare_audio(suspect, original, [create_segment()])

        assert (result.outcome, result.added_s) == ("added", (pytest.approx((1, 4), abs=0.2),))


@pytest.mark.parametrize("offset_s", [-1, -0.3, 0.0125, 1])
def test_offset_is_measured_to_the_sample(compare_samples, offset_s):
    padded = np.pad(synthesize_speech(0), RATE)

    result = compare_samples(-0.1 * padded[to_slice(1 - offset_s, 1 - offset_s + DURATION_S)])

    assert (result.outcome, result.compared_fraction) == ("same", 1)
    assert result.offset_s == pytest.approx(offset_s, abs=1 / SAMPLE_RATE)


def test_offset_beyond_the_limit_is_not_compared(compare_samples):
    result = compare_samples(synthesize_speech(0)[to_slice(2)])

    assert (result.outcome, result.not_compared[0].cause) == ("not-compared", "offset-too-large")


@pytest.mark.parametrize("error_s", [-0.14, 0.14])
def test_misplaced_video_cut_is_no_audio_finding(compare_samples, error_s):
    speech, cut_s = synthesize_speech(0), 2 + error_s
    segments = [create_segment((0, cut_s)), create_segment((cut_s, 5), (cut_s + 1, 6))]

    result = compare_samples(np.delete(speech, to_slice(2, 3)), segments=segments)

    assert (result.outcome, result.steps) == ("same", ())


@pytest.mark.parametrize("length_s", [0.04, 0.2, 1.5])
def test_cut_inside_a_video_segment_is_a_step(compare_samples, length_s):
    suspect = np.delete(synthesize_speech(0), to_slice(2.5, 2.5 + length_s))

    result = compare_samples(suspect, segments=[create_segment((0, DURATION_S - length_s))])

    [step] = result.steps
    assert result.outcome == "same"
    assert (step.suspect_s, step.original_s) == pytest.approx((2.5, 2.5), abs=0.05)
    assert step.length_s == pytest.approx(length_s, abs=1 / SAMPLE_RATE)


def test_step_is_reported_when_most_of_the_segment_follows_it(compare_samples):
    suspect = np.delete(synthesize_speech(0), to_slice(2.5, 4.5))[to_slice(1.5)]

    result = compare_samples(suspect, segments=[create_segment((0, 2.5), (1.5, 4))])

    assert [(step.suspect_s, step.length_s) for step in result.steps] == [pytest.approx((1, 2), abs=0.05)]


def test_words_moved_within_the_recording_differ_and_are_no_step(compare_samples):
    speech = synthesize_speech(0)

    result = compare_samples(replace_span(speech, 2, 3, np.roll(speech, -RATE)))

    assert (result.differing_s, result.steps) == ((pytest.approx((2, 3), abs=0.2),), ())


def test_second_voice_is_added_and_located(compare_samples):
    speech = synthesize_speech(0)

    result = compare_samples(replace_span(speech, 2, 4, speech + 0.3 * synthesize_speech(1)))

    assert result.outcome == "added"
    assert (result.added_s[0][0], result.added_s[-1][1]) == pytest.approx((2, 4), abs=0.3)


def test_dub_that_cancels_in_a_mono_mix_differs(compare_samples):
    assert compare_samples([synthesize_speech(1), -synthesize_speech(1)]).outcome == "differs"


@pytest.mark.parametrize("mixing", [[[0.5, 0.5]], [[0, 1], [1, 0]], [[1, 0.3], [0.3, 1]]])
def test_remixing_independent_channels_is_benign(compare_samples, mixing):
    stereo = np.stack([synthesize_speech(0), synthesize_speech(1)])

    assert compare_samples(mixing @ stereo, stereo).outcome == "same"


def test_downmix_of_six_channels_is_benign(compare_samples):
    surround = np.stack([synthesize_speech(seed) for seed in range(6)]) * [
        [0.3],
        [0.3],
        [1],
        [0],
        [0.1],
        [0.1],
    ]
    mixing = [[1, 0, 0.7, 0, 0.7, 0], [0, 1, 0.7, 0, 0, 0.7]]

    assert compare_samples(mixing @ surround, surround).outcome == "same"


def test_dropping_the_channel_of_one_speaker_differs(compare_samples):
    left, right = (
        replace_span(synthesize_speech(0), 2, 4, 0),
        replace_span(np.zeros(DURATION_S * RATE), 2, 4, synthesize_speech(1)),
    )

    result = compare_samples(left, [left, right])

    assert (result.differing_s[0][0], result.differing_s[-1][1]) == pytest.approx((2, 4), abs=0.2)


def test_reversed_segment_is_compared_with_reversed_audio(compare_samples):
    segments = [create_segment(original_s=(DURATION_S, 0))]

    assert compare_samples(synthesize_speech(0)[::-1], segments=segments).outcome == "same"


@pytest.mark.parametrize(("original_s", "cause"), [((6, 0), "reversed"), ((1, 1), "frozen")])
def test_mismatch_without_a_forward_time_map_is_not_compared(compare_samples, original_s, cause):
    result = compare_samples(synthesize_speech(1), segments=[create_segment(original_s=original_s)])

    assert (result.outcome, {interval.cause for interval in result.not_compared}) == ("not-compared", {cause})


@pytest.mark.parametrize("duration_s", [0.01, 0.04, 0.4, 0.8])
def test_short_segment_that_does_not_align_is_not_compared(compare_samples, duration_s):
    result = compare_samples(synthesize_speech(1), segments=[create_segment((1, 1 + duration_s))])

    assert (result.outcome, result.not_compared[0].cause) == ("not-compared", "too-short")


def test_short_segment_that_aligns_is_same(compare_samples):
    assert compare_samples(synthesize_speech(0), segments=[create_segment((1, 1.4))]).outcome == "same"


def test_speech_after_the_last_frame_is_not_compared(compare_samples):
    suspect = np.concatenate([synthesize_speech(0), synthesize_speech(1)[to_slice(0, 2)]])

    result = compare_samples(suspect, video_duration_s=DURATION_S)

    assert (result.outcome, result.not_compared[0].cause) == ("not-compared", "outside-original")


def test_steady_tone_and_noise_match_only_themselves(compare_samples):
    times_s = np.arange(DURATION_S * RATE) / RATE
    tone, other_tone = (0.2 * np.sin(2 * np.pi * frequency_hz * times_s) for frequency_hz in (440, 1500))
    noise, other_noise = np.random.default_rng(0).normal(0, 0.1, (2, len(times_s)))

    assert compare_samples(0.5 * tone, tone).outcome == "same"
    assert compare_samples(other_tone, tone).outcome == "differs"
    assert compare_samples(0.5 * noise, noise).outcome == "same"
    assert compare_samples(other_noise, noise).outcome == "not-compared"


def test_long_track_is_compared_in_flat_memory_across_passage_borders(create_track):
    peaks = []
    for duration_s in (36, 108):
        speech = np.concatenate([synthesize_speech(seed) for seed in range(duration_s // DURATION_S)])
        suspect, original = create_track(replace_span(speech, 11.5, 26, 0)), create_track(speech)
        tracemalloc.start()

        result = compare_audio(suspect, original, [create_segment((0, duration_s))])

        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (result.differing_s, result.added_s) == ((pytest.approx((11.5, 26), abs=0.2),), ())
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    "kind",
    [
        "aac",
        "mp3",
        "opus",
        "equalizer",
        "band-limit",
        "loudness",
        "compression",
        "noise-gate",
        "noise-reduction",
        "hiss",
        "fades",
        "clock-drift",
    ],
)
def test_benign_conversion_is_same(compare_rendered, kind):
    result = compare_rendered(None, draw_conversion(kind, Random(0)))

    assert (result.outcome, result.steps) == ("same", ())


@pytest.mark.parametrize("kind", ["clipping", "reverberation"])
def test_heavy_distortion_is_no_finding(compare_rendered, kind):
    result = compare_rendered(None, draw_conversion(kind, Random(0)))

    assert (result.differing_s, result.added_s, result.steps) == ((), (), ())


@pytest.mark.parametrize("filters", ["atempo=1.25", "asetrate=60000"])
def test_steady_chord_at_another_speed_has_no_steps(run_ffmpeg, tmp_path, filters):
    chord = 0.1 * np.sin(2 * np.pi * np.outer([220, 277, 330], np.arange(DURATION_S * RATE) / RATE)).sum(0)
    path = write_audio(tmp_path / "chord.mka", chord)
    original = Recording(path, decode_audio(path, 0, 0), DURATION_S)
    render_audio(original, original, None, (AudioConversion("speed", filters),), tmp_path / "fast.mka")
    segment = create_segment((0, DURATION_S / 1.25), (0, DURATION_S))

    result = compare_audio(decode_audio(tmp_path / "fast.mka", 0, 0), original.track, [segment])

    assert (result.outcome, result.steps) == ("same", ())


@pytest.mark.parametrize("speed", [0.5, 1.04, 2])
@pytest.mark.parametrize("keeps_pitch", [False, True])
def test_replaced_speech_is_found_at_any_speed(compare_rendered, recordings, speed, keeps_pitch):
    conversion = AudioConversion(
        "speed", f"atempo={speed}" if keeps_pitch else f"asetrate={48000 * speed:.0f}", speed=speed
    )
    edit = draw_edit("replaced-by-other-speaker", Random(0), *recordings)

    benign, edited = compare_rendered(None, conversion), compare_rendered(edit, conversion)

    assert (benign.outcome, benign.pitch_ratio) == (
        "same",
        pytest.approx(1 if keeps_pitch else speed, rel=0.01),
    )
    assert edited.outcome == "differs"
    assert (edited.differing_s[0][0] * speed, edited.differing_s[-1][1] * speed) == pytest.approx(
        edit.span_s, abs=0.3
    )


@pytest.mark.parametrize("kind", EXPECTED_FINDINGS)
def test_generated_edit_is_found_after_lossy_coding(compare_rendered, recordings, kind):
    result = compare_rendered(
        draw_edit(kind, Random(0), *recordings),
        AudioConversion("aac", encoder=("-c:a", "aac", "-aac_coder", "fast", "-b:a", "64k")),
    )

    assert ("step" if result.steps else result.outcome) == EXPECTED_FINDINGS[kind]


def test_chains_are_seeded_and_hold_one_to_three_conversions():
    chains = [draw_conversions(Random(seed)) for seed in range(50)]

    assert chains == [draw_conversions(Random(seed)) for seed in range(50)]
    assert {len(chain) for chain in chains} == {1, 2, 3}


@pytest.mark.parametrize(("suspect_gap_index", "is_edited"), [(85, False), (115, False), (115, True)])
def test_a_timestamp_gap_that_remuxing_moved_is_no_difference(suspect_gap_index, is_edited, create_track):
    def delay_packets_from(first_index):
        def delay_packets(packets):
            for packet in packets[first_index:]:
                packet.pts = packet.dts = packet.pts + round(0.08 / packet.time_base)
            return packets

        return delay_packets

    speech = synthesize_speech(0)
    suspect = replace_span(speech, 1.8, 2.5, synthesize_speech(1)) if is_edited else speech
    tracks = [
        create_track(samples, edit_packets=delay_packets_from(index))
        for samples, index in ((suspect, suspect_gap_index), (speech, 100))
    ]

    assert compare_audio(*tracks, [create_segment()]).outcome == ("differs" if is_edited else "same")


@pytest.mark.parametrize("level", [0.012, 0.004])
def test_quiet_chord_under_continuous_speech_is_added(level, compare_samples):
    speech = synthesize_speech(0) + synthesize_speech(2)  # two voices leave no pause
    times_s = np.arange(len(speech)) / RATE
    chord = sum(np.sin(2 * np.pi * frequency_hz * times_s) for frequency_hz in (440, 660, 880, 1320))

    result = compare_samples(speech + replace_span(0 * speech, 2, 4, level * chord), speech)

    assert result.outcome == "added"
    assert result.added_s[0][0] > 1.8
    assert result.added_s[-1][1] < 4.2


def test_noise_burst_with_bands_emptied_by_a_codec_does_not_differ(create_track, tmp_path, run_ffmpeg):
    noise = np.random.default_rng(0).normal(0, 0.06, (2, DURATION_S * RATE))
    original = np.stack([replace_span(synthesize_speech(0), 2, 2.6, channel) for channel in noise])
    source = write_audio(tmp_path / "source.mka", original)
    run_ffmpeg("-i", source, "-c:a", "libmp3lame", "-b:a", "16k", tmp_path / "coded.mka")

    result = compare_audio(
        decode_audio(tmp_path / "coded.mka", 0, 0), create_track(original), [create_segment()]
    )

    assert result.outcome in ("same", "not-compared")
