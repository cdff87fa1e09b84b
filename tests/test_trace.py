from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from synthetic_case import animate_image, load_sample_image, write_video

import forensictool
from forensictool.analyses.trace import TraceJob
from forensictool.retrieval import store_search


def trace_frames(frames, store_directory, tmp_path, **options):
    [result] = forensictool.trace(
        write_video(tmp_path / "suspect.mp4", frames, crf=28), store=store_directory, **options
    )
    assert not result.error
    return result


@pytest.mark.parametrize("bits", [64, 128, 256, 512, 1024])
def test_one_store_supports_every_code_length(bits, case_directory, store_directory, original_path):
    [result] = forensictool.trace(case_directory / "suspect.mp4", store=store_directory, bits=bits)

    [match] = result.matches
    assert (match.original, match.confirmed_by) == (original_path, "motion")
    assert np.allclose(match.segments[0].original_s, (1, 3), atol=0.1)


def test_shortlist_search_returns_the_same_matches_as_exact_search(
    case_directory, store_directory, monkeypatch
):
    job = TraceJob(case_directory / "suspect.mp4", store_directory)
    exact = job.execute_job(thread_count=1)
    thresholds = replace(
        store_search.THRESHOLDS, max_exact_search_duration_s=0, shortlist_candidates_per_window=1
    )
    monkeypatch.setattr(store_search, "THRESHOLDS", thresholds)

    assert job.execute_job(thread_count=1).matches == exact.matches != ()


@pytest.mark.parametrize(
    ("kinds", "transform"),
    [
        (set(), lambda frames: frames),
        ({"mirror"}, lambda frames: frames[:, :, ::-1]),
        ({"rotate"}, lambda frames: np.rot90(frames, 1, (1, 2))),
        ({"crop"}, lambda frames: frames[:, 30:-10, 50:-20]),
        ({"crop"}, lambda frames: frames[:, :, 140:342]),
        ({"border"}, lambda frames: np.pad(frames, ((0, 0), (0, 0), (80, 80), (0, 0)))),
        (
            {"scale"},
            lambda frames: [cv2.resize(frame, (192, 144), interpolation=cv2.INTER_AREA) for frame in frames],
        ),
        ({"colour"}, lambda frames: frames // 2 + 40),
        ({"speed"}, lambda frames: frames[::2]),
        ({"reverse"}, lambda frames: frames[::-1]),
    ],
)
def test_transformed_copy_is_matched_with_its_edit_kind(
    kinds, transform, original_frames, store_directory, original_path, tmp_path
):
    [match] = trace_frames(transform(original_frames), store_directory, tmp_path).matches

    assert match.original == original_path
    assert {edit.kind for edit in match.edits} == kinds


@pytest.mark.parametrize("seed", [11, 12, 13])
def test_hard_negative_of_an_indexed_scene_is_rejected(seed, store_directory, original_path, tmp_path):
    result = trace_frames(animate_image(load_sample_image("admiral"), 2, seed), store_directory, tmp_path)

    assert result.outcome == "no-match"
    assert result.nearest[0].original == original_path


def test_shared_black_frames_do_not_match(original_frames, tmp_path):
    black = np.zeros_like(original_frames[:50])
    forensictool.index(write_video(tmp_path / "fade.mp4", [*black, *original_frames[:25]]))

    assert (
        trace_frames([*black, *animate_image(load_sample_image("coffee"), 1)], None, tmp_path).outcome
        == "no-match"
    )


def test_compilation_matches_each_original(original_frames, store_directory, tmp_path):
    result = trace_frames(
        [*original_frames[:50], *animate_image(load_sample_image("cat"), 4, seed=2)[50:]],
        store_directory,
        tmp_path,
    )

    segments = {match.original.stem: match.segments[0] for match in result.matches}
    assert segments.keys() == {"admiral", "cat"}
    assert np.allclose([segments["cat"].suspect_s, segments["cat"].original_s], [(2, 4), (2, 4)], atol=0.15)


def test_still_image_is_confirmed_by_appearance(original_frames, store_directory, original_path):
    Image.fromarray(original_frames[50]).save("still.png")

    [match] = forensictool.trace("still.png", store=store_directory)[0].matches

    assert (match.original, match.confirmed_by) == (original_path, "appearance")


def test_byte_identical_file_is_reported_as_identical(store_directory, original_path):
    assert forensictool.trace(original_path, store=store_directory)[0].matches[0].identical


def make_title_card(text, duration_s=2):
    image = cv2.putText(np.full((360, 480, 3), (20, 30, 90), np.uint8), text, (70, 190), 0, 2, (255,) * 3, 5)
    return [np.roll(image, min(index, 20) * 2, 1) for index in range(25 * duration_s)]


def test_shared_title_card_or_logo_does_not_match(original_frames, tmp_path):
    forensictool.index(
        write_video(tmp_path / "news.mp4", [*make_title_card("THE NEWS"), *original_frames[:50]])
    )

    for body in (animate_image(load_sample_image("coffee"), 1), []):
        assert trace_frames([*make_title_card("THE NEWS"), *body], None, tmp_path).outcome == "no-match"
    assert (
        trace_frames([*make_title_card("THE NEWS"), *original_frames[:50]], None, tmp_path).outcome
        == "matched"
    )


def test_intro_shared_by_other_episodes_does_not_match(original_frames, tmp_path):
    titles, cat = (
        animate_image(load_sample_image("astronaut"), 2, seed=4),
        animate_image(load_sample_image("cat"), 2),
    )
    episodes = [
        write_video(tmp_path / f"{name}.mp4", [*titles, *body])
        for name, body in enumerate([original_frames[:50], cat])
    ]
    forensictool.index(episodes)

    assert (
        trace_frames([*titles, *animate_image(load_sample_image("coffee"), 2)], None, tmp_path).outcome
        == "no-match"
    )
    assert [match.original for match in trace_frames([*titles, *cat], None, tmp_path).matches] == episodes[1:]


def test_short_overlap_inside_a_hard_negative_does_not_match(original_frames, store_directory, tmp_path):
    negative = animate_image(load_sample_image("admiral"), 3, seed=11)
    negative[30:42] = original_frames[30:42]

    assert trace_frames(negative, store_directory, tmp_path).outcome == "no-match"


def test_picture_in_picture_is_matched(original_frames, store_directory, original_path, tmp_path):
    background = animate_image(load_sample_image("coffee"), 2, seed=7)
    background[:, 20:200, 220:460] = original_frames[:50, ::2, ::2]

    assert trace_frames(background, store_directory, tmp_path).matches[0].original == original_path


@pytest.mark.parametrize("seed", [0, 12])
def test_panning_crop_matches_its_source_and_not_a_hard_negative(
    seed, store_directory, original_path, tmp_path
):
    source = animate_image(load_sample_image("admiral"), 2, seed)

    result = trace_frames(
        [frame[:, 60 + 2 * index :][:, :202] for index, frame in enumerate(source)], store_directory, tmp_path
    )

    assert [match.original for match in result.matches] == [original_path] * (seed == 0)


def test_short_excerpt_is_aligned_to_frame_indices_of_a_long_original(tmp_path):
    shots = [
        animate_image(load_sample_image(name), 4, seed)[:, ::2, ::2]
        for seed in range(3)
        for name in ("admiral", "cat")
    ]
    forensictool.index(write_video(tmp_path / "long.mp4", np.concatenate(shots)))

    [segment] = trace_frames(shots[4][30:80], None, tmp_path).matches[0].segments

    assert np.allclose([segment.suspect_frames, segment.original_frames], [(0, 49), (430, 479)], atol=2)


def test_dark_footage_is_not_classified_as_a_title_card(tmp_path):
    dark = animate_image(load_sample_image("cat"), 3) // 5
    dark[:, :, 120:] = 0
    original = write_video(tmp_path / "night.mp4", [*dark, *animate_image(load_sample_image("coffee"), 2)])
    forensictool.index(original)

    assert trace_frames(dark, None, tmp_path).outcome == "matched"
