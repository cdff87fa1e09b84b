"""Errors of the comparison's own models must not be reported as changes, nor hide real ones."""

from dataclasses import fields, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from audio_helpers import synthesize_speech
from synthetic_case import animate_image, load_sample_image, write_video
from test_pixels import draw_text, localize_frames, paste_patch
from test_reference import read_pairs
from test_timing import align_frames, build_proxy, resize_frames

from forensictool.alignment import geometry
from forensictool.alignment.edits import list_edits
from forensictool.alignment.verification import UncertainSpan
from forensictool.audio.classification import Label, classify_frames
from forensictool.audio.comparison import compare_audio
from forensictool.audio.residual import Residual
from forensictool.localization.audio_findings import AudioFindings
from forensictool.localization.faint_steps import split_faint_steps
from forensictool.localization.misregistration import is_misregistered
from forensictool.localization.residual import measure_residuals, smooth_pair
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.records import Segment


@pytest.fixture(scope="module")
def scene_frames():
    return animate_image(load_sample_image("coffee"), 0.4)


@pytest.mark.parametrize(("change", "expected"), [("shift", True), ("paste", False), ("move", False)])
def test_only_a_displacement_shared_with_the_surroundings_is_misregistration(change, expected, scene_frames):
    original = write_video(Path("original.mp4"), scene_frames[:2], 14)
    cropped = write_video(Path("suspect.mp4"), scene_frames[:2, 36:-36, 48:-48], 14)
    pair, _ = read_pairs(cropped, original, geometry.make_crop_transform(0.1, 0.1, 0.8, 0.8))
    mask = np.zeros(pair.valid_mask.shape, np.uint8)
    mask[120:170, 200:250] = 255
    shifted = np.roll(pair.suspect, 3, 1)
    suspect = {
        "shift": shifted,
        "paste": paste_patch(pair.suspect),
        "move": np.where(mask[..., None], shifted, pair.suspect),
    }[change]

    assert is_misregistered(replace(pair, suspect=suspect), mask) == expected


def test_a_logo_moved_on_a_plain_background_of_a_cropped_copy_is_altered(scene_frames):
    def render_frames(x):
        plain_frames = (
            cv2.rectangle(frame.copy(), (60, 50), (260, 190), (30, 30, 30), -1) for frame in scene_frames
        )
        return np.array([cv2.circle(frame, (x, 120), 18, (250, 250, 250), -1) for frame in plain_frames])

    assert localize_frames(render_frames(160)[:, 20:-20, 24:-24], render_frames(150)).outcome == "altered"


def test_an_object_in_the_wrong_frame_of_a_pan_is_misregistration(scene_frames):
    frames = np.array(
        [
            cv2.circle(np.roll(scene_frames[0], 2 * index, 1), (150 + 40 * index, 180), 12, (255, 255, 0), -1)
            for index in range(3)
        ]
    )
    original = write_video(Path("original.mp4"), frames, 14)
    cropped = write_video(Path("suspect.mp4"), frames[:, 36:-36, 48:-48], 14)
    first, second, _ = read_pairs(cropped, original, geometry.make_crop_transform(0.1, 0.1, 0.8, 0.8))
    mask = np.zeros(first.valid_mask.shape, np.uint8)
    mask[128:160, 85:160] = 255

    assert is_misregistered(replace(first, suspect=np.roll(second.suspect, -2, 1)), mask)


@pytest.mark.parametrize(("text", "expected"), [("", "inconclusive"), ("Rate 1 5", "altered")])
def test_a_dot_is_certain_only_among_other_detail(text, expected, scene_frames):
    original_frames = [
        draw_text(frame, text, (40, 30), plate=((20, 15, 200, 70), "black")) for frame in scene_frames
    ]
    dotted_frames = np.array(original_frames)
    dotted_frames[:, 48:51, 112:115] = 255

    assert localize_frames(dotted_frames, original_frames).outcome == expected


def test_an_area_that_holds_all_the_texture_does_not_set_its_own_noise():
    rng = np.random.default_rng(0)
    reference = np.full((240, 320), 90, np.uint8)
    reference[:, 20::60] = 200
    suspect, mask = reference.copy(), np.zeros(reference.shape, bool)
    mask[20:220, 60:260] = True
    for image in (suspect, reference):
        image[20:220, 60:260] = cv2.resize(rng.integers(40, 200, (20, 20), np.uint8), (200, 200))

    [residual] = measure_residuals([smooth_pair(suspect, reference, None)], THRESHOLDS.min_luma_noise)

    inside = np.s_[4:26, 9:31]
    assert np.median(residual.noise_ratios[inside]) < THRESHOLDS.min_core_noise_ratio
    assert np.median(residual.compute_ratios_without(mask)[inside]) > THRESHOLDS.noise_ratio


@pytest.mark.parametrize(("is_audio_cut", "expected_s"), [(False, ((2.0, 2.0),)), (True, ())])
def test_audio_that_runs_on_across_a_step_of_the_video_is_reported(is_audio_cut, expected_s, create_track):
    samples = synthesize_speech(0, 5)
    original = create_track(samples)
    suspect = create_track(np.delete(samples, np.s_[32_000:35_200], -1) if is_audio_cut else samples)
    segments = [Segment((0, 2), (0, 2), (0, 49), (0, 49)), Segment((2, 4), (2.2, 4.2), (50, 99), (55, 104))]

    assert compare_audio(suspect, original, segments).continuous_s == expected_s


@pytest.mark.parametrize(
    ("margin", "is_weak", "is_audio_continuous", "is_certain"),
    [(12, True, True, False), (0, True, True, True), (12, False, True, True), (12, True, False, True)],
    ids=["all three", "exact transform", "decisive frames", "no continuous audio"],
)
def test_a_step_is_in_doubt_only_if_cropped_weak_and_absent_from_the_audio(
    margin, is_weak, is_audio_continuous, is_certain, original_frames
):
    frames = resize_frames(original_frames[:75])
    original = build_proxy(frames, path=Path("original.mp4"))
    alignment = align_frames(
        frames[np.r_[:40, 45:75], margin : 144 - margin, margin : 192 - margin], original
    )
    weak_spans = (UncertainSpan("weak-step", (1.56, 1.6)),) * is_weak
    alignment = replace(alignment, uncertain_spans=(*alignment.uncertain_spans, *weak_spans))
    audio = AudioFindings(continuous_s=((1.6, 1.6),) * is_audio_continuous)

    edits, spans = split_faint_steps(list_edits(alignment.segments), alignment, audio)

    assert (any(edit.kind == "cut" for edit in edits), not spans) == (is_certain, is_certain)


def test_noise_substitution_of_a_coarse_codec_is_no_replacement():
    """A third of the frames lose their phase, in runs of 0.2 s. The rest look like a clean copy."""
    coherence = np.tile(np.repeat([0.8, 0.7, 0.8, 0.1], [14, 8, 6, 14]), 4)
    zeros = np.zeros(len(coherence))
    levels = dict.fromkeys((field.name for field in fields(Residual)), zeros)
    measured = {"coherence": coherence, "similarity": coherence}
    residual = Residual(**levels | measured | {"excess_db": zeros - 99, "possible_excess_db": zeros - 99})

    assert classify_frames(residual, zeros == 0, zeros + 9).max() == Label.AMBIGUOUS


def test_a_card_under_grain_is_a_card(original_frames):
    frames = resize_frames(original_frames[:40])
    card = cv2.putText(np.full_like(frames[0], 90), "FOLLOW US", (20, 80), 0, 0.7, (255, 255, 255), 2)
    grain = np.random.default_rng(0).normal(0, 3, (50, *card.shape[:2], 1))
    original = build_proxy(frames, path=Path("original.mp4"))

    alignment = align_frames((np.array([*frames, *[card] * 10]) + grain).clip(0, 255), original)

    assert [edit.kind for edit in list_edits(alignment.segments)] == ["end-card"]


def test_a_lens_is_kept_while_the_edges_of_the_frame_are_plain(run_ffmpeg):
    frames = animate_image(load_sample_image("cat"), 0.8)
    y, x = np.ogrid[-180:180, -240:240]
    frames[12:] = np.where((np.hypot(x, y) < 110)[..., None], frames[12:], 90)
    original = write_video(Path("original.mp4"), frames, 14)
    run_ffmpeg("-i", original, "-vf", "lenscorrection=k1=-0.1:i=bilinear", "-crf", 26, "suspect.mp4")

    pairs = read_pairs(Path("suspect.mp4"), original)

    assert [pair.explanation.warp.lens is None for pair in pairs] == [False] * len(frames)
