import shutil
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from synthetic_case import FACE_CENTRE, FRAME_RATE, FRAME_SIZE, animate_image, load_sample_image, write_video

import forensictool
from forensictool.alignment.aligner import align_proxies
from forensictool.alignment.segments import merge_subsegments
from forensictool.alignment.verification import VerifiedAlignment
from forensictool.inference.backends import load_network
from forensictool.localization import components
from forensictool.localization.pair import localize_pair
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.media.opening import open_clip
from forensictool.media.proxy import build_analysis_proxy
from forensictool.metrics import compute_iou


def localize_frames(frames, original_path, crf=23, **options):
    result = forensictool.localize(write_video(Path("suspect.mp4"), frames, crf), original_path, **options)
    assert not result.error
    return result


def test_face_swap_is_localized_against_the_traced_original(case_directory, store_directory, original_path):
    result = forensictool.localize(case_directory / "suspect.mp4", store=store_directory)

    [region] = result.regions
    assert (result.outcome, result.original, region.kind) == ("altered", original_path, "face")
    assert np.allclose(region.box.center, FACE_CENTRE, atol=15)


def test_clip_does_not_differ_from_itself(original_path):
    result = forensictool.localize(original_path, original_path, masks="masks")

    assert (result.outcome, result.regions, result.edits, result.compared_fraction) == (
        "no-difference",
        (),
        (),
        pytest.approx(1),
    )
    assert not any(cv2.imread(path).any() for path in Path("masks").glob("*.png"))


def test_spliced_patch_is_masked_only_in_its_frames(original_frames, original_path):
    forged, expected_masks = original_frames[:40].copy(), np.zeros((40, *FRAME_SIZE[::-1]), bool)
    forged[12:, 40:140, 360:460], expected_masks[12:, 40:140, 360:460] = (
        load_sample_image("cat")[100:200, 100:200],
        True,
    )

    result = localize_frames(forged, original_path, masks="masks")

    masks = np.stack([cv2.imread(f"masks/{index:06d}.png", cv2.IMREAD_UNCHANGED) for index in range(40)])
    assert [region.kind for region in result.regions] == ["other"]
    assert compute_iou(masks == 255, expected_masks) > 0.9


@pytest.mark.parametrize(
    "transform",
    [
        lambda frames: frames[20:70, 24:-10, 50:-20],
        lambda frames: frames[:50, :, ::-1],
        lambda frames: (255 * (frames[:50] / 255) ** [0.7, 0.9, 1.2]).astype(np.uint8),
        lambda frames: [cv2.resize(frame, (320, 240), interpolation=cv2.INTER_AREA) for frame in frames[:50]],
        lambda frames: np.pad(frames[:50], ((0, 0), (60, 60), (0, 0), (0, 0))),
        lambda frames: frames[np.arange(60) * 3 // 5 * 5 // 3],
        lambda frames: [frame[:, 60 + 2 * index :][:, :202] for index, frame in enumerate(frames[:50])],
    ],
    ids=[
        "cropped and delayed",
        "mirrored",
        "recoloured",
        "downscaled",
        "letterboxed",
        "15 fps",
        "panned",
    ],
)
def test_benign_transformation_gives_no_difference(transform, original_frames, original_path):
    assert localize_frames(transform(original_frames), original_path, crf=30).outcome == "no-difference"


def test_caption_is_classified_as_an_overlay(original_frames, original_path):
    captioned = [
        cv2.putText(frame.copy(), "BREAKING NEWS", (40, 330), 0, 1.2, (255, 255, 255), 2)
        for frame in original_frames[:30]
    ]

    assert localize_frames(captioned, original_path).outcome == "overlaid"


@pytest.mark.parametrize(
    ("kind", "order", "frame_index"),
    [
        ("cut", np.r_[:30, 55:90], 30),
        ("repeat", np.r_[:40, 20:60], 40),
        ("freeze", np.r_[:30, [30] * 25, 30:60], 30),
        ("reorder", np.r_[40:80, :40], 40),
    ],
)
def test_temporal_edit_is_reported_with_its_kind_and_frame(
    kind, order, frame_index, original_frames, original_path
):
    result = localize_frames(original_frames[order], original_path)

    [edit] = [edit for edit in result.edits if edit.kind != "trim"]
    assert (result.outcome, edit.kind, result.regions) == ("altered", kind, ())
    assert (edit.suspect_s[0] * FRAME_RATE, edit.suspect_frames[0]) == pytest.approx(
        (frame_index, frame_index), abs=3
    )


@pytest.mark.parametrize(
    ("kind", "transform"),
    [
        ("reverse", lambda frames: frames[::-1]),
        ("speed", lambda frames: frames[::2]),
        ("mirror", lambda frames: frames[:, :, ::-1]),
        ("replace", lambda frames: 0 * frames),
    ],
)
def test_edit_of_one_segment_is_reported_with_its_kind_and_span(
    kind, transform, original_frames, original_path
):
    changed = transform(original_frames[30:70])

    result = localize_frames([*original_frames[:30], *changed, *original_frames[70:]], original_path)

    assert (result.outcome, [edit.kind for edit in result.edits]) == ("altered", [kind])
    assert result.edits[0].suspect_frames == pytest.approx((30, 29 + len(changed)), abs=3)


@pytest.mark.parametrize(("kind", "resume_index"), [("insert", 30), ("replace", 55)])
def test_inserted_footage_is_reported_with_its_kind_and_span(
    kind, resume_index, original_frames, original_path
):
    result = localize_frames(
        [
            *original_frames[:30],
            *animate_image(load_sample_image("coffee"), 1),
            *original_frames[resume_index:],
        ],
        original_path,
    )

    assert (result.outcome, [edit.kind for edit in result.edits]) == ("altered", [kind])
    assert np.allclose(result.edits[0].suspect_s, (1.2, 2.2), atol=0.1)


def test_unrelated_clips_are_not_comparable(case_directory, original_path):
    result = forensictool.localize(case_directory / "unrelated.mp4", original_path)

    assert (result.outcome, result.regions, result.compared_fraction) == ("not-comparable", (), 0)


def test_missing_original_is_named_in_the_error(case_directory, original_path):
    forensictool.index(shutil.copy(original_path, "indexed.mp4"))
    Path("indexed.mp4").unlink()

    error = forensictool.localize(case_directory / "suspect.mp4").error

    assert error.code == "original-moved"
    assert "indexed.mp4" in error.message


def test_existing_masks_are_not_overwritten(original_path):
    Path("000000.png").write_text("existing")

    with pytest.raises(forensictool.OutputError):
        forensictool.localize(original_path, original_path, masks=".")


def mux_audio(video, output_path, samples, bit_rate):
    with av.open(video) as source, av.open(output_path, "w") as target:
        video_stream = target.add_stream_from_template(source.streams.video[0])
        audio_stream = target.add_stream("aac", 16000, layout="mono", bit_rate=bit_rate)
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = video_stream
                target.mux(packet)
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        target.mux(audio_stream.encode(frame) + audio_stream.encode(None))
    return output_path


@pytest.mark.parametrize("change", ["quieter", "muted", "dubbed", "music"])
def test_audio_edit_differs_and_a_gain_change_does_not(change, original_frames):
    rng, times_s = np.random.default_rng(0), np.arange(32000) / 16000

    def synthesize_speech():
        pitch = np.repeat(rng.uniform(100, 240, 16), 2000).cumsum() / 16000
        vowels = np.repeat(rng.uniform(0, 1, (14, 16)) ** 3, 2000, 1)
        return 0.08 * (vowels * np.sin(2 * np.pi * np.arange(1, 15)[:, None] * pitch)).sum(0)

    speech = synthesize_speech()
    chord = 0.05 * np.sin(
        2 * np.pi * np.array([[196], [262], [330], [523], [784], [1047], [2093]]) * times_s
    ).sum(0)
    changed = {
        "quieter": speech,
        "muted": 0 * speech,
        "dubbed": synthesize_speech(),
        "music": speech + chord,
    }[change]
    video = write_video(Path("silent.mp4"), original_frames[:50, ::2, ::2])

    result = forensictool.localize(
        mux_audio(
            video, "suspect.mp4", 0.3 * np.where((times_s > 1) & (times_s < 1.6), changed, speech), 24000
        ),
        mux_audio(video, "original.mp4", speech, 64000),
    )

    expected = {"quieter": ("no-difference", "same"), "music": ("overlaid", "added")}
    assert (result.outcome, result.audio.outcome) == expected.get(change, ("altered", "differs"))
    spans_s = result.audio.added_s if change == "music" else result.audio.suspect_s
    assert np.ravel(spans_s) == pytest.approx([1, 1.6] * (change != "quieter"), abs=0.2)


def test_short_excerpt_is_aligned_and_compared_within_a_long_original(original_frames):
    small = original_frames[:, ::2, ::2]
    original = write_video(Path("long.mp4"), [*[load_sample_image("cat")[::2, ::2]] * 2100, *small], 18)

    result = localize_frames(small[25:50], original, crf=18)

    assert (result.outcome, result.segments[0].original_frames) == ("no-difference", (2125, 2149))


def test_seed_that_is_seconds_off_still_matches_every_frame(original_frames, original_path):
    with (
        open_clip(write_video(Path("start.mp4"), original_frames[:40])) as suspect,
        open_clip(original_path) as original_clip,
    ):
        subsegments = align_proxies(
            build_analysis_proxy(suspect, 25),
            build_analysis_proxy(original_clip, 25),
            np.array([[0, 2.4, 0]]),
        )

    assert np.concatenate([subsegment.matched_indices for subsegment in subsegments]).tolist() == list(
        range(40)
    )


def test_low_resolution_suspect_is_inconclusive_with_a_reason_code(original_frames):
    small = original_frames[:25, ::3, ::3]

    result = localize_frames(small, write_video(Path("original.mp4"), small))

    assert (result.outcome, result.reason_code) == ("inconclusive", "low-quality")
    assert "so small" in result.reason


def test_suspect_with_many_uncompared_frames_is_inconclusive_with_a_reason_code(original_frames):
    small = original_frames[:25, ::2, ::2]
    black = np.zeros_like(small[:5])

    result = localize_frames([*small, *black], write_video(Path("original.mp4"), small))

    assert (result.outcome, result.reason_code) == ("inconclusive", "frames-not-compared")
    assert result.compared_fraction == pytest.approx(25 / 30)


@pytest.mark.parametrize(
    ("log_odds", "expected"),
    [(THRESHOLDS.log_odds, ("altered", None)), (np.inf, ("inconclusive", "faint-difference"))],
)
def test_region_below_high_confidence_is_inconclusive_with_a_reason_code(
    log_odds, expected, original_frames, monkeypatch
):
    small = original_frames[:12, ::2, ::2]
    forged = small.copy()
    forged[:, 20:70, 180:230] = cv2.blur(load_sample_image("cat")[100:200:2, 100:200:2], (3, 3))
    monkeypatch.setattr(
        components,
        "THRESHOLDS",
        replace(THRESHOLDS, log_odds=log_odds, noise_ratio=np.inf, transient_noise_ratio=np.inf),
    )

    with (
        open_clip(write_video(Path("suspect.mp4"), forged)) as suspect,
        open_clip(write_video(Path("original.mp4"), small)) as original,
    ):
        proxies = build_analysis_proxy(suspect, FRAME_RATE), build_analysis_proxy(original, FRAME_RATE)
        segments = merge_subsegments(*proxies, align_proxies(*proxies, np.zeros((1, 3))))
        alignment, localizer = (
            VerifiedAlignment(segments, "motion", 1),
            load_network("localizer", None, "cpu", 1),
        )
        result = localize_pair(suspect, original, alignment, localizer, get_audio=lambda clip: None)

    assert (result.outcome, result.reason_code) == expected
