from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from synthetic_case import FACE_CENTRE, FRAME_SIZE, animate_image, load_sample_image, swap_face, write_video

import forensictool
from forensictool.detection.calibration import Calibration
from forensictool.detection.decision import classify_clip
from forensictool.detection.faces.tracking import FaceObservation
from forensictool.detection.thresholds import THRESHOLDS
from forensictool.records import Box

CALIBRATION = Calibration(
    centre=0,
    spread=1,
    manipulated_above=2,
    manipulated_above_one_frame=4,
    no_signs_below=-1,
    least_detail=0.1,
)


def make_track(logits, width=100, sharpness=1.0, qp=None):
    return [
        FaceObservation(
            25 * second, float(second), Box(0, 0, width, width), np.zeros(0), logit, sharpness, qp
        )
        for second, logit in enumerate(logits)
    ]


def test_a_clip_with_no_face_is_not_assessable(case_directory):
    for detection in forensictool.detect(
        [case_directory / "unrelated.mp4", case_directory / "originals" / "cat.mp4"]
    ):
        assert (detection.outcome, detection.score, detection.faces) == ("not-assessable", None, ())
        assert detection.reason_code == "no-face"


def test_a_face_swap_is_manipulated_and_its_original_is_not(case_directory, original_path):
    forged, genuine = forensictool.detect([case_directory / "suspect.mp4", original_path])

    assert (forged.outcome, forged.reason, forged.reason_code) == ("manipulated", None, None)
    assert forged.score > genuine.score
    assert genuine.outcome != "manipulated"
    assert np.allclose(forged.faces[0].samples[0].box.center, FACE_CENTRE, atol=30)


def test_each_person_is_scored_separately(tmp_path):
    images = swap_face(load_sample_image("admiral")), load_sample_image("astronaut")
    clip = write_video(
        tmp_path / "two.mp4", np.concatenate([animate_image(image, 0.4) for image in images], axis=2)
    )

    [detection] = forensictool.detect(clip, frames=3)

    left, right = sorted(detection.faces, key=lambda face: face.samples[0].box.x)
    assert len(left.samples) == len(right.samples) == 3
    assert detection.score == left.score > right.score


def test_a_person_is_one_track_across_shot_changes(tmp_path):
    shots = [load_sample_image(name) for name in ("admiral", "astronaut", "admiral") for _ in range(10)]

    [detection] = forensictool.detect(write_video(tmp_path / "cuts.mp4", shots), frames=6)

    assert sorted([sample.frame // 10 for sample in face.samples] for face in detection.faces) == [
        [0, 0, 2, 2],
        [1, 1],
    ]


def test_three_forged_seconds_are_detected_in_a_long_clip(tmp_path):
    genuine, forged = load_sample_image("admiral"), swap_face(load_sample_image("admiral"))
    clip = write_video(tmp_path / "long.mp4", [genuine] * 200 + [forged] * 75 + [genuine] * 100)

    [detection] = forensictool.detect(clip)

    assert detection.score > 0.85
    assert 8 <= detection.faces[0].suspect_s[0] < detection.faces[0].suspect_s[1] <= 11


@pytest.mark.parametrize(
    "transform",
    [
        lambda rgb: rgb // 10,
        lambda rgb: rgb[140:290, 175:325],
        lambda rgb: np.pad(cv2.resize(rgb, (288, 216)), ((400, 464), (900, 732), (0, 0))),
    ],
    ids=["dark", "tightly cropped", "small in a large frame"],
)
def test_a_face_is_detected_in_difficult_conditions(transform):
    Image.fromarray(transform(load_sample_image("admiral"))).save("face.png")

    assert len(forensictool.detect("face.png")[0].faces) == 1


@pytest.mark.parametrize(
    ("transform", "crf", "expected_code"),
    [
        (np.asarray, 48, "heavy-compression"),
        (lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 4.5), 18, "face-blurred"),
    ],
)
def test_a_degraded_forgery_is_inconclusive(transform, crf, expected_code, tmp_path):
    clip = write_video(
        tmp_path / "degraded.mp4", animate_image(transform(swap_face(load_sample_image("admiral"))), 0.5), crf
    )

    [detection] = forensictool.detect(clip, frames=2)

    assert (detection.outcome, detection.reason_code) == ("inconclusive", expected_code)


def test_saliency_maps_cover_the_forged_face():
    Image.fromarray(swap_face(load_sample_image("admiral"))).save("forged.png")

    forensictool.detect("forged.png", maps="maps")

    [mask], [heatmap] = (
        [cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in Path("maps").rglob(name)]
        for name in ("*mask.png", "*grad-cam.png")
    )
    assert mask.shape == heatmap.shape == FRAME_SIZE[::-1]
    assert np.allclose(np.argwhere(mask > 127).mean(0)[::-1], FACE_CENTRE, atol=25)
    assert heatmap.max() > 200
    assert not heatmap[:, :100].any()


def test_evaluate_returns_metrics_and_writes_plots(case_directory):
    rows = [f"{case_directory}/originals/{name}.mp4,real" for name in ("admiral", "astronaut")]
    write_video(Path("fake.mp4"), animate_image(swap_face(load_sample_image("admiral")), 4))
    rows += [f"fake.mp4,fake,{case_directory}/originals/admiral.mp4", f"{case_directory}/suspect.mp4,fake"]
    Path("labels.csv").write_text("\n".join(["source,path,label,original", *(f"$a$,{row}" for row in rows)]))

    evaluation = forensictool.evaluate("detect", "labels.csv", plots="plots")

    metrics = {figure.name: figure.value for figure in evaluation.figures if figure.data == "$a$"}
    assert metrics["AUC"] == metrics["AUC of the mean over frames"] == 1
    assert metrics["mask IoU"] > 0.4
    assert {path.name for path in Path("plots").glob("*.png")} == {"roc.png", "features.png"}


def test_exif_orientation_is_applied_before_face_detection():
    orientation = Image.Exif()
    orientation[0x0112] = 6
    Image.fromarray(cv2.rotate(load_sample_image("admiral"), cv2.ROTATE_90_COUNTERCLOCKWISE)).save(
        "photo.jpg", exif=orientation
    )

    [detection] = forensictool.detect("photo.jpg")

    assert np.allclose(detection.faces[0].samples[0].box.center, FACE_CENTRE, atol=30)


@pytest.mark.parametrize(
    ("track", "expected_outcome"),
    [
        (make_track([3] * 8), "manipulated"),
        (make_track([-2] * 8), "no-signs"),
        (make_track([0] * 8), "inconclusive"),
        (make_track([3]), "inconclusive"),
        (make_track([9] * 8, width=30), "inconclusive"),
        (make_track([-3] * 30 + [5] * 8 + [-3] * 30), "manipulated"),
        (make_track([2.1] * 100), "inconclusive"),
    ],
    ids=["forged", "genuine", "ambiguous", "one frame", "small", "forged interval", "multiple tests"],
)
def test_outcome_follows_the_calibrated_thresholds(track, expected_outcome, tmp_path):
    assert classify_clip(tmp_path, [track], CALIBRATION).outcome == expected_outcome


@pytest.mark.parametrize(
    ("quality", "expected_code", "expected_word"),
    [
        ({"width": 30}, "face-too-small", "small"),
        ({"sharpness": 0.05}, "face-blurred", "blurred"),
        ({"qp": 45}, "heavy-compression", "compressed"),
    ],
)
@pytest.mark.parametrize("logit", [-9, 9])
def test_a_low_quality_face_is_inconclusive_at_any_logit(
    logit, quality, expected_code, expected_word, tmp_path
):
    detection = classify_clip(tmp_path, [make_track([logit] * 8, **quality)], CALIBRATION)

    assert detection.outcome == "inconclusive"
    assert detection.reason_code == detection.faces[0].reason_code == expected_code
    assert expected_word in detection.reason


def test_the_clip_takes_the_reason_code_of_its_most_severe_face(tmp_path):
    detection = classify_clip(tmp_path, [make_track([-2] * 8), make_track([0] * 8)], CALIBRATION)

    assert detection.reason_code == "ambiguous-score"
    assert [face.reason_code for face in detection.faces] == ["ambiguous-score", None]


def test_thresholds_keep_their_saved_keys_and_share_none_with_the_calibration():
    thresholds = asdict(THRESHOLDS)

    assert (thresholds["smallest_face"], thresholds["coarsest_quantiser"]) == (56, 41)
    assert thresholds.keys().isdisjoint(asdict(CALIBRATION))


def test_threshold_rises_with_the_person_count(tmp_path):
    outcomes = [
        classify_clip(tmp_path, [make_track([2.1] * 8)] * person_count, CALIBRATION).outcome
        for person_count in (1, 10)
    ]

    assert outcomes == ["manipulated", "inconclusive"]


def test_calibration_meets_the_target_false_positive_rate_under_distribution_shift():
    rng = np.random.default_rng(0)
    genuine, forged = (rng.normal(mean, 2, (60, 1)) + rng.normal(0, 1, (60, 8)) for mean in (0, 5))

    calibration = Calibration.from_validation_logits(list(genuine), list(forged), [1])

    assert (rng.normal(1, 2, 10_000) > calibration.manipulated_above).mean() < 0.01
    assert calibration.no_signs_below <= calibration.manipulated_above


def test_calibrated_threshold_stays_above_a_rare_genuine_outlier():
    genuine = [*np.random.default_rng(0).normal(0, 1, (300, 1)), np.array([6.0]), np.array([6.0])]

    assert Calibration.from_validation_logits(genuine, [np.array([9.0])], [1]).manipulated_above >= 6
