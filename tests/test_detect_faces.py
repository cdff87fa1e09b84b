"""Faces that are hard to find, and the guards against judging a clip on too little evidence."""

from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from synthetic_case import FACE_CENTRE, animate_image, load_sample_image, swap_face, write_video
from test_detect import CALIBRATION, make_track

import forensictool
from forensictool.detection.compression import attach_equivalent_qps
from forensictool.detection.decision import classify_clip
from forensictool.detection.faces.search import SequentialFaceDetector
from forensictool.detection.sampling import is_sampling_sparse
from forensictool.detection.thresholds import THRESHOLDS
from forensictool.media.opening import open_clip


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_a_rotated_face_is_found_and_tracked(quarter_turns):
    portrait = load_sample_image("admiral")
    marker = np.zeros(portrait.shape[:2], bool)
    marker[FACE_CENTRE[::-1]] = True
    expected_center = np.argwhere(np.rot90(marker, -quarter_turns))[0, ::-1]
    detector = SequentialFaceDetector()

    for _ in range(2):  # a full scan, and then a search at the previous position
        [face] = detector.detect_next_frame(np.rot90(portrait, -quarter_turns).copy())

        assert face.quarter_turns == quarter_turns
        assert np.allclose(face.box.center, expected_center, atol=30)


def test_a_sideways_forgery_beside_an_upright_face_is_manipulated_and_its_mask_covers_it():
    forged = np.rot90(swap_face(load_sample_image("admiral"))[:, 60:420])
    Image.fromarray(np.hstack([forged, load_sample_image("astronaut")])).save("two.png")

    [detection] = forensictool.detect("two.png", maps="maps")

    assert detection.outcome == "manipulated"
    assert [face.samples[0].quarter_turns for face in detection.faces] == [3, 0]
    mask = cv2.imread(next(Path("maps").rglob("face1*mask.png")), cv2.IMREAD_UNCHANGED)
    assert np.allclose(np.argwhere(mask > 127).mean(0), (420 - FACE_CENTRE[0], FACE_CENTRE[1]), atol=25)


@pytest.mark.parametrize(
    "transform",
    [
        lambda rgb: np.pad(rgb // 16, ((0, 0), (0, 200), (0, 0)), constant_values=255),
        lambda rgb: np.pad(cv2.resize(rgb, (384, 288)), ((0, 200), (900, 2556), (0, 0))),
    ],
    ids=["dark beside a bright area", "small in 3840 pixels"],
)
def test_a_face_that_a_full_scan_misses_is_found(transform):
    assert len(SequentialFaceDetector().detect_next_frame(transform(load_sample_image("admiral")))) == 1


@pytest.mark.parametrize(
    ("encoder", "options", "is_over_threshold"),
    [
        ("libx265", {"crf": "23", "preset": "ultrafast"}, False),
        ("libx265", {"crf": "48", "preset": "ultrafast"}, True),
        ("libvpx-vp9", {"crf": "25", "cpu-used": "5"}, False),
        ("libvpx-vp9", {"crf": "63", "qmin": "63", "cpu-used": "5"}, True),
        ("libsvtav1", {"crf": "30", "preset": "10"}, False),
        ("libsvtav1", {"svtav1-params": "rc=0:aq-mode=0:qp=63", "preset": "10"}, True),
    ],
)
def test_compression_is_measured_in_other_codecs(encoder, options, is_over_threshold):
    frames = animate_image(load_sample_image("admiral")[60:316, 120:376], 0.12)
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream(encoder, 25, options, width=256, height=256, pix_fmt="yuv420p")
        for frame in (*(av.VideoFrame.from_ndarray(rgb, "rgb24") for rgb in frames), None):
            container.mux(stream.encode(frame))

    with open_clip(Path("clip.mp4")) as clip:
        [[observation]] = attach_equivalent_qps(clip, [make_track([0])])

    assert (observation.qp > THRESHOLDS.coarsest_quantiser) == is_over_threshold


@pytest.mark.parametrize(
    ("duration_s", "frame_count", "expected"),
    [(180, None, False), (182, None, True), (182, 122, False), (10, 2, True), (1, 1, False)],
)
def test_sampling_is_sparse_above_the_sample_interval(duration_s, frame_count, expected):
    path = write_video(Path("long.mp4"), np.zeros((25 * duration_s, 16, 16, 3), np.uint8))

    with open_clip(path) as clip:
        assert is_sampling_sparse(clip, frame_count) == expected


def test_sparse_sampling_replaces_only_no_signs(tmp_path):
    tracks = [make_track([logit] * 8) for logit in (9, 0, -9)]

    detection = classify_clip(tmp_path, tracks, CALIBRATION, is_sparse=True)

    assert [(face.outcome, face.reason_code) for face in detection.faces] == [
        ("manipulated", None),
        ("inconclusive", "ambiguous-score"),
        ("inconclusive", "sparse-sampling"),
    ]
