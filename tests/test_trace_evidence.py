"""What does and what does not establish a match: cuts, templates, screenshots, audio and optical flow."""

from pathlib import Path
from random import Random

import cv2
import numpy as np
import pytest
from PIL import Image
from speech_helpers import speak_sentence, synthesize_music, write_wav
from synthetic_case import animate_image, load_sample_image, write_video

import forensictool
from forensictool.alignment.geometry import make_crop_transform
from forensictool.alignment.redraws import find_redraw
from forensictool.alignment.segments import build_linear_segment
from forensictool.alignment.verification import VerifiedAlignment, assess_candidate, verify_candidate
from forensictool.alignment.verifier import load_verifier
from forensictool.analyses.context import JobContext
from forensictool.analyses.redrawn_pair import localize_redraw
from forensictool.audio.decoding import SAMPLE_RATE
from forensictool.errors import ModelError
from forensictool.evaluation.screenshots import render_screenshot
from forensictool.evaluation.tracing import compute_segment_coverage
from forensictool.media.opening import open_clip
from forensictool.media.proxy import build_analysis_proxy, build_index_proxy
from forensictool.records import Box
from forensictool.retrieval.framing import FramedPicture
from forensictool.retrieval.search import find_candidates
from forensictool.retrieval.store.records import CodeBlock, HashCodes

SIZE = 192, 144
SEEDS = np.zeros((1, 3))


def resize_frames(frames):
    return np.stack([cv2.resize(frame, SIZE, interpolation=cv2.INTER_AREA) for frame in frames])


def build_proxies(suspect_frames, original_frames):
    with (
        open_clip(write_video(Path("suspect.mp4"), suspect_frames, crf=24)) as suspect,
        open_clip(write_video(Path("original.mp4"), original_frames)) as original,
    ):
        return build_analysis_proxy(suspect, 30), build_index_proxy(original)


def trace_file(path, store=None, **options):
    [result] = forensictool.trace(path, store=store, **options)
    assert not result.error
    return result


@pytest.fixture(scope="module")
def frames(original_frames):
    return resize_frames(original_frames)


@pytest.fixture(scope="module")
def retake():
    return resize_frames(animate_image(load_sample_image("admiral"), 2, seed=11))


@pytest.fixture(scope="module")
def room():
    return resize_frames([load_sample_image("coffee")])[0]


def test_cut_at_the_same_time_in_another_take_does_not_match(frames, retake):
    suspect, original = ([*take[:20], *take[20:50, ::-1]] for take in (retake, frames))

    assert not assess_candidate(*build_proxies(suspect, original), SEEDS).plausible


def test_empty_room_on_another_day_is_comparable_but_no_match(room):
    suspect, original = (
        [
            cv2.putText(room.copy(), f"05-{day} 10:00:0{index // 25}", (4, 10), 0, 0.3, (255,) * 3)
            for index in range(75)
        ]
        for day in (16, 18)
    )
    proxies = build_proxies(suspect, original)

    assert assess_candidate(*proxies, SEEDS).reason.code == "moment-not-established"
    assert isinstance(verify_candidate(*proxies, SEEDS), VerifiedAlignment)


def make_deck(lines):
    template = cv2.rectangle(np.full((144, 256, 3), 250, np.uint8), (0, 0), (256, 24), (30, 60, 130), -1)
    cv2.putText(template, "Annual review", (6, 17), 0, 0.5, (255,) * 3)
    return [
        cv2.putText(template.copy(), line, (14, 55), 0, 0.45, (0,) * 3) for line in lines for _ in range(25)
    ]


def test_other_slides_on_the_same_template_do_not_match():
    decks = (
        make_deck(["Sales rose", "Costs fell", "Staff 240"]),
        make_deck(["Sales fell", "Costs rose", "Staff 198"]),
    )

    assert not assess_candidate(*build_proxies(*decks), SEEDS).match


@pytest.mark.parametrize("seed", [0, 1], ids=["player", "feed"])
def test_screenshot_is_matched_to_its_moment(seed, original_frames, store_directory, original_path):
    Image.fromarray(render_screenshot(original_frames[62], Random(seed))).save("screenshot.jpg")

    [match] = trace_file("screenshot.jpg", store_directory).matches

    assert match.original == original_path
    assert match.segments[0].original_s[0] == pytest.approx(62 / 25, abs=0.15)


def test_screenshot_of_faint_motion_is_confirmed_on_the_unchanged_file_alone():
    """The motion is a drifting fine texture, which the store's small frames do not resolve."""
    scene = cv2.resize(load_sample_image("coffee"), (640, 480))
    texture = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 26, (480, 800)), (0, 0), 0.9)[..., None]
    frames = [(scene + texture[:, 2 * index :][:, :640]).clip(0, 255).astype(np.uint8) for index in range(45)]
    original = write_video(Path("original.mp4"), frames[:25], 16)
    forensictool.index(original, store="store")

    def trace_frame(frame_index):
        Image.fromarray(frames[frame_index]).save("screenshot.jpg", quality=90)
        return [match.segments[0].original_frames for match in trace_file("screenshot.jpg", "store").matches]

    original.touch()
    assert (trace_frame(13), trace_frame(44)) == ([(13, 13)], [])
    original.write_bytes(original.read_bytes() + b"\0")
    assert trace_frame(13) == []


def test_screenshot_of_another_take_is_nearest_with_a_time(retake, store_directory, original_path):
    Image.fromarray(render_screenshot(retake[30], Random(1))).save("screenshot.jpg")

    result = trace_file("screenshot.jpg", store_directory)

    assert (result.matches, result.nearest[0].original) == ((), original_path)
    assert 0 <= result.nearest[0].original_s <= 4


def test_box_inside_a_scene_is_not_a_framed_picture(room):
    box = Box(0.25, 0.25, 0.5, 0.5)
    framed = np.full_like(room, 255)
    framed[36:108, 48:144] = room[36:108, 48:144]
    picture, original = build_proxies([room[36:108, 48:144]], [room])
    segment = build_linear_segment(picture, original, (0, 0.04), (0, 0.04), make_crop_transform(*box))

    is_part_of_scene = [
        FramedPicture(picture, None, box).is_part_of_scene(segment, build_proxies([frame], [room])[0])
        for frame in (room, framed)
    ]

    assert is_part_of_scene == [True, False]


def test_static_original_does_not_hide_a_farther_one():
    query = HashCodes(np.arange(4) / 2, np.zeros((4, 16), np.uint8))
    static = HashCodes(np.arange(500) / 2, np.zeros((500, 16), np.uint8))
    block = CodeBlock.from_codes(
        {"farther": HashCodes(np.zeros(1), np.ones((1, 16), np.uint8)), "static": static}
    )

    candidates = find_candidates(query, lambda: [block], block.sha256s, 128)

    assert [(item.sha256, item.distance_bits) for item in candidates] == [("static", 0), ("farther", 16)]


def test_every_indexed_copy_is_listed_and_none_counts_as_titles(frames, room):
    clip = frames[:60]
    copies = [
        clip,
        clip[:, :, ::-1],
        clip[:, 8:-8, 12:],
        clip[:40],
        *(clip // 2 + 10 * step for step in range(4)),
    ]
    paths = [write_video(Path(f"copy{index}.mp4").resolve(), copy) for index, copy in enumerate(copies)]
    forensictool.index(paths)

    result = trace_file(write_video(Path("suspect.mp4"), [*clip[:35], *[room] * 15]), top=20)

    assert sorted(match.original for match in result.matches) == paths


@pytest.fixture
def write_with_audio(run_ffmpeg):
    def write_file(name, frames, samples):
        inputs = "-i", write_video(Path("silent.mp4"), frames), "-i", write_wav("audio.wav", samples)
        run_ffmpeg(*inputs, "-c:v", "copy", "-aac_coder", "fast", "-shortest", name)
        return Path(name).resolve()

    return write_file


def test_speech_confirms_still_footage_and_is_reported_under_other_video(write_with_audio, room, frames):
    speech = speak_sentence(0)
    original = write_with_audio("original.mp4", [room] * 175, speech)
    forensictool.index(original)
    excerpt = speech[2 * SAMPLE_RATE : 6 * SAMPLE_RATE]

    still = trace_file(write_with_audio("still.mp4", [room] * 100, excerpt))
    borrowed = trace_file(write_with_audio("borrowed.mp4", frames, excerpt))
    audio_file = trace_file(write_wav("excerpt.wav", excerpt))

    [match] = still.matches
    assert (match.confirmed_by, still.audio_matches) == ("audio", ())
    assert match.segments[0].original_s[0] - match.segments[0].suspect_s[0] == pytest.approx(2, abs=0.1)
    for result in borrowed, audio_file:
        [audio_match] = result.audio_matches
        [segment] = audio_match.segments
        assert (result.matches, audio_match.original, segment.speech) == ((), original, True)
        assert segment.original_s[0] - segment.suspect_s[0] == pytest.approx(2, abs=0.1)


def test_shared_music_does_not_confirm_still_footage(write_with_audio, room):
    music = synthesize_music(0, 5 * SAMPLE_RATE)
    forensictool.index(write_with_audio("original.mp4", [room] * 125, music))

    result = trace_file(write_with_audio("suspect.mp4", [room] * 100, music))

    assert result.matches == ()
    assert [segment.speech for segment in result.audio_matches[0].segments] == [False]


def test_other_scene_with_the_same_motion_is_a_redraw(original_frames):
    middle = np.s_[:, 108:252, 144:336]
    redrawn, retake = (
        animate_image(load_sample_image(name), 3, seed) for name, seed in (("cat", 0), ("admiral", 11))
    )

    [segment] = find_redraw(*build_proxies(redrawn[middle][10:], original_frames[middle]), SEEDS).segments

    assert segment.original_s[0] == pytest.approx(0.4, abs=0.13)
    with open_clip(Path("suspect.mp4")) as suspect, open_clip(Path("original.mp4")) as original:
        assert localize_redraw(JobContext(1), suspect, original, None).outcome == "altered"
        assert not localize_redraw(JobContext(1), original, original, None)
    assert not find_redraw(*build_proxies(retake[middle], original_frames[middle]), SEEDS)


def test_segment_coverage_is_the_product_over_both_time_axes():
    true, predicted = [((0, 4), (10, 14))], [((0, 2), (10, 12)), ((2, 4), (20, 22))]

    assert compute_segment_coverage(true, predicted) == 0.25
    assert compute_segment_coverage(predicted[:1], true) == 1
    assert compute_segment_coverage(true, []) == 0


def test_trained_verifier_ranks_a_copy_above_another_take(frames, retake, monkeypatch):
    rows = [
        f"{write_video(Path(f'{index}.mp4'), np.roll(frames[:60], 20 * index, 2))},real,{index},train\n"
        for index in range(3)
    ]
    Path("labels.csv").write_text("".join(["path,label,group,split\n", *rows]))

    model = forensictool.train("verifier", "labels.csv", steps=15)
    monkeypatch.setenv("FTOOL_VERIFIER", str(model.weights.resolve()))

    copy, other = (assess_candidate(*build_proxies(take[:50], frames), SEEDS) for take in (frames, retake))
    assert copy.logit > 0 > other.logit
    with pytest.raises(ModelError, match=r"labels\.csv: it is missing or is not a verifier"):
        load_verifier(Path("labels.csv"))


def test_random_chains_measure_segments_screenshots_and_later_moments(run_ffmpeg):
    long = resize_frames(animate_image(load_sample_image("admiral"), 7.2))
    Path("labels.csv").write_text(f"path,label,group\n{write_video(Path('long.mp4'), long)},real,admiral\n")

    figures = forensictool.evaluate("trace", "labels.csv", copies=0, pairs=2).figures

    values = {(figure.data, figure.name): figure.value for figure in figures}
    assert values["random chains", "segment recall"] > 0.9 < values["random chains", "segment precision"]
    assert values["random chains: hard negative", "left-out clips with no match"] == 1
    assert values["screenshots", "copies whose original comes first, or else is nearest"] == 1
