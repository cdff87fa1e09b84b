"""Decoding audio onto the video's clock: gaps, corruption and format changes."""

import numpy as np
import pytest
from audio_helpers import RATE, create_segment, replace_span, synthesize_speech, to_slice, write_audio

from forensictool.audio.comparison import compare_audio
from forensictool.audio.decoding import SAMPLE_RATE, decode_audio


def test_decoding_puts_sample_zero_at_the_first_video_frame(tmp_path):
    path = write_audio(tmp_path / "click.mka", replace_span(np.zeros(2 * RATE), 1, 1 + 1 / RATE, 1))

    for start_s in (0.25, -0.5):
        samples = decode_audio(path, 0, start_s).read_samples(0, 2 * SAMPLE_RATE)

        assert samples.argmax() == (1 - start_s) * SAMPLE_RATE


def test_dropped_packets_are_a_recorded_gap_and_missing_speech(create_track):
    speech = synthesize_speech(0)
    suspect = create_track(speech, edit_packets=lambda packets: packets[:100] + packets[150:])

    result = compare_audio(suspect, create_track(speech), [create_segment()])

    assert [(event.kind, event.span_s) for event in suspect.events] == [("gap", pytest.approx((2, 3)))]
    assert result.differing_s == (pytest.approx((2, 3), abs=0.2),)
    assert result.steps == ()


def test_timestamp_jitter_leaves_the_samples_contiguous(create_track):
    def add_jitter(packets):
        for index, packet in enumerate(packets):
            packet.pts = packet.dts = packet.pts + round((index % 5 == 3) * 0.018 / packet.time_base)
        return packets

    assert create_track(synthesize_speech(0), edit_packets=add_jitter).events == ()


def test_corrupt_packets_excuse_only_the_interval_that_they_cover(create_track):
    def corrupt_packets(packets):
        for packet in packets[16:24]:
            packet.update(b"\xff" * packet.size)
        return packets

    speech = synthesize_speech(0)
    suspect = create_track(replace_span(speech, 4, 5, 0), codec="aac", edit_packets=corrupt_packets)

    result = compare_audio(suspect, create_track(speech), [create_segment()])

    [interval] = result.not_compared
    assert (interval.cause, interval.suspect_s) == ("suspect-undecodable", pytest.approx((1, 1.5), abs=0.15))
    assert result.differing_s == (pytest.approx((4, 5), abs=0.2),)
    assert result.compared_fraction == pytest.approx(0.89, abs=0.02)


def test_unknown_codec_is_not_compared_on_either_side(create_track, tmp_path):
    path = write_audio(tmp_path / "unknown.mka", synthesize_speech(0), codec="ac3", rate=32000)
    path.write_bytes(path.read_bytes().replace(b"A_AC3", b"A_XYZ"))
    unknown, known = decode_audio(path, 0, 0), create_track(synthesize_speech(0))

    for tracks, cause in [
        ((unknown, known), "suspect-undecodable"),
        ((known, unknown), "original-undecodable"),
    ]:
        result = compare_audio(*tracks, [create_segment()])

        assert (result.outcome, result.compared_fraction) == ("not-compared", 0)
        assert [interval.cause for interval in result.not_compared] == [cause]


def test_audio_after_a_change_of_layout_and_rate_is_decoded(tmp_path, create_track):
    speech = synthesize_speech(0)
    options = {"codec": "aac", "container_format": "mpegts"}
    stereo = write_audio(tmp_path / "stereo.ts", [speech[to_slice(0, 3)]] * 2, **options)
    mono = write_audio(tmp_path / "mono.ts", synthesize_speech(1).repeat(2), rate=2 * RATE, **options)
    (tmp_path / "joined.ts").write_bytes(stereo.read_bytes() + mono.read_bytes())

    suspect = decode_audio(tmp_path / "joined.ts", 0, 0)
    result = compare_audio(suspect, create_track(speech), [create_segment()])

    assert "format-change" in [event.kind for event in suspect.events]
    assert suspect.duration_s == pytest.approx(9, abs=0.2)
    assert result.differing_s == (pytest.approx((3.1, 5.85), abs=0.2),)
