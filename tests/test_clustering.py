"""`ftool cluster`: grouping reposts, and ranking the copies of each group."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image
from speech_helpers import speak_sentence, synthesize_music, write_wav
from synthetic_case import animate_image, load_sample_image, write_video

import forensictool
from forensictool.clustering.comparison import Comparison
from forensictool.clustering.copies import Link
from forensictool.clustering.detail import compare_detail
from forensictool.clustering.grouping import group_copies
from forensictool.clustering.layout import Placement
from forensictool.clustering.overlays import measure_overlays
from forensictool.clustering.ranking import rank_copies
from forensictool.media import h264
from forensictool.records import Media

SIZE = 240, 180


def resize_frames(frames, size):
    return np.array([cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames])


def draw_watermark(frame):
    return cv2.putText(frame.copy(), "@clips", (12, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)


@pytest.fixture(scope="module")
def reposts(tmp_path_factory, original_frames):
    """The results for one directory, by file stem."""
    directory = tmp_path_factory.mktemp("reposts")
    first = resize_frames(original_frames[:50], SIZE)
    end_card = resize_frames(animate_image(load_sample_image("coffee"), 1.2, seed=3), SIZE)
    other_take = resize_frames(animate_image(load_sample_image("admiral"), 2, seed=5), SIZE)
    for name, frames in {
        "first": first,
        "upscaled": resize_frames(resize_frames(first, (160, 120)), (400, 300)),
        "watermarked": list(map(draw_watermark, first)),
        "cropped": first[:, 16:-16, 20:-20],
        "trimmed": first[14:],
        "padded": np.pad(first, ((0, 0), (40, 40), (0, 0), (0, 0))),
        "end-card": np.concatenate([first, end_card]),
        "other-take": np.concatenate([other_take, end_card]),
    }.items():
        write_video(directory / f"{name}.mp4", frames, crf=18 if name == "first" else 22)
    shutil.copy(directory / "trimmed.mp4", directory / "twin.mp4")
    (directory / "broken.mp4").write_text("not a video")
    return {result.file.stem: result for result in forensictool.cluster(directory, jobs=1)}


def test_copies_share_a_cluster_and_another_take_with_the_same_end_card_does_not(reposts):
    clusters = {name: result.cluster for name, result in reposts.items()}

    assert clusters == dict.fromkeys(reposts, 1) | {"other-take": 2, "broken": None}
    assert sorted(result.rank for result in reposts.values() if result.cluster == 1) == list(range(1, 9))
    assert (reposts["other-take"].rank, reposts["broken"].error.code) == (1, "not-media")


def test_the_first_generation_outranks_larger_and_longer_copies(reposts):
    first = reposts["first"]

    assert first.rank == 1
    assert first.rank_reasons[:3] == ("most complete", "widest framing", "no watermark")
    assert [reposts[copy.path.stem].rank for copy in first.other_copies] == list(range(2, 9))
    assert "not proof" in first.rank_note


@pytest.mark.parametrize(
    ("name", "expected_reason"),
    [
        ("upscaled", "no more detail than a smaller copy"),
        ("watermarked", "watermark, caption or banner"),
        ("cropped", "cropped to 6"),
        ("trimmed", "has 7"),
        ("padded", "padded"),
        ("end-card", "added intro or end card"),
        ("twin", "same bytes as a higher rank"),
    ],
)
def test_a_copy_is_told_why_it_ranks_lower(reposts, name, expected_reason):
    assert any(reason.startswith(expected_reason) for reason in reposts[name].rank_reasons)


def test_a_report_of_a_cluster_verifies(reposts, run_ftool):
    paths = [reposts[name].file for name in ("cropped", "first")]

    process = run_ftool("cluster", *paths, "--json", "--report", "report", "--jobs", 1)

    assert [(record["cluster"], record["rank"]) for record in process.records] == [(1, 2), (1, 1)]
    assert "Rank is not proof of which came first." in Path("report/report.html").read_text()
    assert forensictool.verify("report", jobs=1).findings.holds


def test_speech_groups_still_footage_and_music_does_not(run_ffmpeg, original_frames):
    video_path = write_video(Path("still.mp4"), resize_frames(original_frames[:1], SIZE).repeat(100, 0))
    soundtracks = {"speech": speak_sentence(0), "music": synthesize_music(0, 32000)}
    Path("inputs").mkdir()
    for name, samples in soundtracks.items():
        inputs = "-i", video_path, "-i", write_wav("audio.wav", samples[:32000])
        for seed in range(2):  # each copy has its own sensor noise, as another moment would
            noise = f"noise=alls=6:allf=t:all_seed={seed + 2 * len(name)}"
            run_ffmpeg(*inputs, "-vf", noise, "-preset", "ultrafast", f"inputs/{name}-{seed}.mp4")

    assert [result.cluster for result in forensictool.cluster("inputs", jobs=1)] == [2, 3, 1, 1]


@pytest.mark.parametrize("group_size", [1, 5, 100])
def test_the_number_of_verifications_is_linear(group_size):
    """Each copy's neighbors are the nearest indices, so a large group's lists hold only its own members."""
    count, verified_pairs = 300, []
    link = Link(np.eye(3), [(0, 1)], [(0, 1)], 1)

    def search_neighbors(indices):
        def compute_distance(first, second):
            return abs(first - second) + 1000 * (first // 20 != second // 20)

        return [
            sorted((compute_distance(index, other), position) for position, other in enumerate(indices))[1:13]
            for index in indices
        ]

    def verify_pairs(pairs):
        verified_pairs.extend(pairs)
        return [link if first // group_size == second // group_size else None for first, second in pairs]

    groups = group_copies([1] * count, search_neighbors, verify_pairs)

    assert (
        sorted(sorted(group.members) for group in groups) == np.arange(count).reshape(-1, group_size).tolist()
    )
    assert all(len(group.links) == group_size - 1 for group in groups)
    assert len(verified_pairs) <= 5 * count


@pytest.mark.parametrize("kind", ["text on a flat sky", "text on detail", "banner"])
def test_an_overlay_belongs_to_the_frame_that_has_it(kind):
    clean = cv2.cvtColor(cv2.resize(load_sample_image("cat"), (320, 240)), cv2.COLOR_RGB2GRAY)
    if kind == "text on a flat sky":
        clean[:60] = 150
    overlaid = (
        cv2.rectangle(clean.copy(), (0, 190), (320, 240), 20, -1)
        if kind == "banner"
        else draw_watermark(clean)
    )
    is_valid = np.ones(clean.shape, bool)

    assert (measure_overlays(overlaid, clean, is_valid)[0] > 0).tolist() == [True, False]
    assert (measure_overlays(clean, overlaid, is_valid)[0] > 0).tolist() == [False, True]
    assert not measure_overlays(clean, cv2.GaussianBlur(clean, (0, 0), 1.2) // 2 + 40, is_valid)[0].any()


@pytest.mark.parametrize(("sharpening", "scale"), [(0, 1.6), (1.2, 1.6), (0, 0.6)])
def test_the_source_outranks_its_enlarged_and_reduced_copies(sharpening, scale):
    """Sharpening shows only against a second copy that lacks it, so the source is given twice."""
    source = cv2.resize(cv2.cvtColor(load_sample_image("cat"), cv2.COLOR_RGB2GRAY), (320, 240))
    resized = np.array(Image.fromarray(source).resize((int(320 * scale), int(240 * scale)), Image.LANCZOS))
    copy = cv2.addWeighted(resized, 1 + sharpening, cv2.GaussianBlur(resized, (5, 5), 0), -sharpening, 0)
    [copy] = h264.decode_frames(h264.encode_frames([np.dstack([copy] * 3)], 25, crf="20"), "gray")
    detail_db = np.median(compare_detail(copy, source, np.eye(3), np.ones((90, 120), bool)), axis=0)
    copies = {
        index: SimpleNamespace(media=Media("", "", frame.shape[::-1], 1, 1, False, {}, False), byte_count=1)
        for index, frame in enumerate((copy, source, source))
    }
    placements = dict.fromkeys(copies, Placement(np.zeros(1), np.zeros(1), 1, np.eye(3)))
    comparisons = {0: Comparison(detail_db=detail_db), 1: Comparison(), 2: Comparison()}

    assert list(rank_copies(copies, placements, comparisons, 1)) == [1, 2, 0]


def test_upscaling_adds_no_detail():
    frame = cv2.cvtColor(load_sample_image("cat"), cv2.COLOR_RGB2GRAY)
    half = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)

    def measure_detail_db(source):
        upscaled = cv2.resize(source, (960, 720), interpolation=cv2.INTER_LANCZOS4)
        return np.median(compare_detail(upscaled, frame, np.eye(3), np.ones((90, 120), bool)), axis=0).sum()

    assert measure_detail_db(frame) == pytest.approx(0, abs=1.5)
    assert measure_detail_db(half) < -5
