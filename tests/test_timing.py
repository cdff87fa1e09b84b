from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from synthetic_case import FRAME_RATE, animate_image, load_sample_image

from forensictool.alignment.audio_steps import apply_audio_steps
from forensictool.alignment.damage import CorruptSpans
from forensictool.alignment.edits import list_edits
from forensictool.alignment.timing import costs, decoding
from forensictool.alignment.timing.refinement import confirm_pair, refine_alignment
from forensictool.alignment.verification import verify_candidate
from forensictool.media.opening import open_clip
from forensictool.media.proxy import build_analysis_proxy

SIZE = 192, 144
SEEDS = np.zeros((1, 3))


def resize_frames(frames):
    return np.stack([cv2.resize(frame, SIZE, interpolation=cv2.INTER_AREA) for frame in frames])


def build_proxy(frames, rate=FRAME_RATE, timestamps=None, path=Path("suspect.mp4")):
    """Encode `frames` at CRF 24 and return their proxy. `timestamps` are in frame intervals."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, {"crf": "24", "preset": "veryfast", "threads": "1"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image, np.uint8), "rgb24")
            frame.pts = index if timestamps is None else int(timestamps[index])
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    with open_clip(path) as clip:
        return build_analysis_proxy(clip, 250)


@pytest.fixture(scope="module")
def frames(original_frames):
    return resize_frames(original_frames[:75])


@pytest.fixture(scope="module")
def other_frames():
    return resize_frames(animate_image(load_sample_image("coffee"), 0.8))


@pytest.fixture(scope="module")
def original(frames, tmp_path_factory):
    return build_proxy(frames, path=tmp_path_factory.mktemp("timing") / "original.mp4")


def align_frames(frames, original, **options):
    return refine_alignment(verify_candidate(build_proxy(frames, **options), original, SEEDS))


def summarize_edits(edits):
    """Return the kind and suspect frames of each edit that covers part of the clip, and any speed change."""
    return [(edit.kind, edit.suspect_frames) for edit in edits if edit.suspect_s or edit.kind == "speed"]


def get_matched_indices(alignment):
    parts = [part for segment in alignment.segments for part in segment.subsegments]
    return np.concatenate([part.matched_indices for part in parts]).tolist()


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (np.r_[:40, 41:75], [("cut", (40, 40))]),
        (np.r_[:20, 23:50, 52:75], [("cut", (20, 20)), ("cut", (47, 47))]),
        (np.r_[:40, 39:75], [("freeze", (40, 40))]),
        (np.r_[:40, 39, 39, 39:75], [("freeze", (40, 42))]),
        (np.r_[:40, 37:75], [("repeat", (40, 42))]),
    ],
    ids=["one frame cut", "two cuts", "one frame held", "three frames held", "three frames repeated"],
)
def test_short_step_is_listed_at_its_frame_and_every_frame_is_matched(order, expected, frames, original):
    alignment = align_frames(frames[order], original)

    assert summarize_edits(list_edits(alignment.segments)) == expected
    assert get_matched_indices(alignment) == order.tolist()


@pytest.mark.parametrize(
    ("order", "kind"),
    [
        (np.r_[:30, [30] * 10, 40:75], "freeze"),
        (np.r_[:30, 39:29:-1, 40:75], "reverse"),
        (np.r_[:30, 33:36, 30:33, 36:75], "reorder"),
        (np.r_[:50, 20, 51:75], "repeat"),
    ],
)
def test_short_edit_that_keeps_the_duration_is_listed(order, kind, frames, original):
    assert kind in [edit.kind for edit in list_edits(align_frames(frames[order], original).segments)]


@pytest.mark.parametrize(("kind", "count"), [("insert", 1), ("replace", 1), ("replace", 4)])
def test_other_footage_is_listed_from_one_frame_upward(kind, count, frames, other_frames, original):
    resume_index = 40 + count * (kind == "replace")

    alignment = align_frames([*frames[:40], *other_frames[:count], *frames[resume_index:]], original)

    assert summarize_edits(list_edits(alignment.segments)) == [(kind, (40, 39 + count))]


def test_one_frame_cut_is_listed_in_a_cropped_and_captioned_repost(frames, original):
    reposted = [
        cv2.putText(frame[10:130, 50:150].copy(), f"WORD {index // 12}", (4, 100), 0, 0.6, (255, 255, 255), 2)
        for index, frame in enumerate(frames[np.r_[:40, 41:75]])
    ]

    assert summarize_edits(list_edits(align_frames(reposted, original).segments)) == [("cut", (40, 40))]


def blend_to_30_fps(frames):
    positions = np.arange(88) * 25 / 30
    weights = (positions % 1)[:, None, None, None]
    return (1 - weights) * frames[positions.astype(int)] + weights * frames[positions.astype(int) + 1]


def zoom_frames(frames):
    matrices = (cv2.getRotationMatrix2D((96, 72), 0, scale) for scale in np.linspace(1, 1.2, len(frames)))
    return [cv2.warpAffine(frame, matrix, SIZE) for frame, matrix in zip(frames, matrices, strict=True)]


def fade_under_a_caption(frames):
    gains = np.interp(np.arange(75), [1, 15, 58, 72], [0, 1, 1, 0])[:, None, None, None]
    faded = (gains * frames).astype(np.uint8)
    return [cv2.putText(frame, "NEWS", (10, 130), 0, 0.6, (255, 255, 255), 2) for frame in faded]


KEPT_INDICES = np.delete(np.arange(75), [10, 22, 23, 24, 41, 60])
BENIGN_CONVERSIONS = {
    "15 fps": (lambda frames: frames[np.arange(45) * 25 // 15], {"rate": 15}),
    "blended to 30 fps": (blend_to_30_fps, {"rate": 30}),
    "20 fps and back": (lambda frames: frames[np.arange(75) * 20 // 25 * 25 // 20], {}),
    "dropped with timestamps kept": (lambda frames: frames[KEPT_INDICES], {"timestamps": KEPT_INDICES}),
    "dropped and duplicated": (
        lambda frames: frames[KEPT_INDICES[KEPT_INDICES.searchsorted(np.arange(75), "right") - 1]],
        {},
    ),
    "first frame duplicated": (lambda frames: frames[np.r_[0, 0, :70]], {}),
    "4% faster": (lambda frames: frames[(np.arange(72) * 1.04).round().astype(int)], {}),
    "3% slower": (lambda frames: frames[(np.arange(76) * 0.97).round().astype(int)], {}),
    "zoom": (zoom_frames, {}),
    "fades": (fade_under_a_caption, {}),
}


@pytest.mark.parametrize("name", BENIGN_CONVERSIONS)
def test_benign_conversion_is_one_segment_with_every_frame(name, frames, original):
    convert, options = BENIGN_CONVERSIONS[name]
    converted = convert(frames)

    [segment] = align_frames(converted, original, **options).segments

    assert (segment.frames, summarize_edits(list_edits([segment]))) == (range(len(converted)), [])


def test_graphics_at_either_end_are_cards_and_footage_is_an_insert(frames, other_frames, original):
    card = cv2.putText(np.full_like(frames[0], 40), "FOLLOW US", (20, 80), 0, 0.7, (255, 255, 255), 2)

    with_intro = align_frames([*[card] * 10, *frames, *other_frames], original)
    with_end = align_frames([*frames, *[card] * 10], original)

    assert summarize_edits(list_edits(with_intro.segments)) == [("intro-card", (0, 9)), ("insert", (85, 104))]
    assert summarize_edits(list_edits(with_end.segments)) == [("end-card", (75, 84))]


def test_frames_past_the_end_of_the_original_are_not_matched(frames):
    alignment = align_frames(frames, build_proxy(frames[:45], path=Path("original.mp4")))

    [segment] = alignment.segments
    assert segment.frames.stop == pytest.approx(45, abs=2)


def test_corruption_excuses_only_the_footage_that_it_covers(frames, other_frames, original):
    cut = align_frames(frames[np.r_[:30, 55:75]], original).segments
    replaced = align_frames([*frames[:30], *other_frames, *frames[50:]], original).segments

    def list_kinds(segments, **spans):
        return [kind for kind, _ in summarize_edits(list_edits(segments, CorruptSpans(**spans)))]

    assert list_kinds(cut, suspect_s=[(1.2, 1.3)]) == ["cut"]
    assert list_kinds(cut, original_s=[(1.2, 2.2)]) == []
    assert list_kinds(replaced, suspect_s=[(1.2, 1.3)]) == ["replace"]
    assert list_kinds(replaced, suspect_s=[(1.2, 2.0)]) == []
    assert list_kinds(replaced, original_s=[(1.2, 2.0)]) == []


def test_cut_in_static_footage_is_uncertain_until_an_audio_step_places_it(frames):
    paused = frames[np.r_[:25, [25] * 40, 26:50]]
    original = build_proxy(paused, path=Path("original.mp4"))
    alignment = align_frames(paused[np.r_[:45, 50:89]], original)
    step = SimpleNamespace(suspect_s=1.8, original_s=1.8, length_s=0.2)

    edits = apply_audio_steps(list_edits(alignment.segments), [step], alignment)

    [(start_s, end_s)] = [span_s for cause, span_s in alignment.uncertain_spans if cause == "step-position"]
    assert start_s < 1.8 < end_s
    assert summarize_edits(edits) == [("cut", (45, 45))]


def test_static_end_is_reported_and_an_audio_step_in_it_becomes_an_edit(frames):
    paused = frames[np.r_[:35, [35] * 40]]
    alignment = align_frames(paused[:65], build_proxy(paused, path=Path("original.mp4")))
    steps = [SimpleNamespace(suspect_s=2.0, original_s=2.0, length_s=length_s) for length_s in (0.2, -0.2)]

    edits = apply_audio_steps(list_edits(alignment.segments), steps, alignment)

    assert [span.cause for span in alignment.uncertain_spans] == ["still"]
    assert summarize_edits(edits) == [("cut", (50, 50)), ("insert", (50, 54))]


def test_timing_confirms_a_zoom_but_not_another_recording_of_the_scene(frames, original):
    retake = resize_frames(animate_image(load_sample_image("admiral"), 2, seed=5))

    assert confirm_pair(build_proxy(zoom_frames(frames)), original, SEEDS)
    assert not confirm_pair(build_proxy(retake), original, SEEDS)


def test_bounded_history_and_spooled_costs_give_the_same_cut(frames, original, monkeypatch):
    monkeypatch.setattr(decoding, "_DECISION_DELAY_FRAMES", 12)
    monkeypatch.setattr(costs, "_CACHED_BLOCK_COUNT", 1)
    order = [*range(30), *range(33, 75)]

    alignment = align_frames(frames[order], original)

    assert summarize_edits(list_edits(alignment.segments)) == [("cut", (30, 30))]
    assert get_matched_indices(alignment) == order


def test_freeze_in_an_original_that_zooms_on_a_photograph_is_listed(original_frames):
    height, width = original_frames[0].shape[:2]
    matrices = [cv2.getRotationMatrix2D((width / 2, height / 2), 0, 1 + index / 600) for index in range(100)]
    frames = resize_frames(cv2.warpAffine(original_frames[0], matrix, (width, height)) for matrix in matrices)
    original = build_proxy(frames, path=Path("original.mp4"))

    alignment = align_frames(frames[[*range(30), *[30] * 24, *range(54, 100)]], original)

    assert "freeze" in [edit.kind for edit in list_edits(alignment.segments)]


def test_a_transform_without_overlap_gives_finite_tiles(original):
    transform = np.array([[1.0, 0, 5], [0, 1, 5], [0, 0, 1]])

    tiles = costs._TileSampler(original, original, transform).sample_suspect(0, transform)

    assert tiles.size
    assert np.isfinite(tiles).all()
