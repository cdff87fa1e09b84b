"""The test for generated video: crops, decisions, its part in `detect` and reports, and its training."""

import csv
import json
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from synthetic_case import load_sample_image, write_video

import forensictool
from forensictool.analyses.detect import DetectJob, describe_detection
from forensictool.analyses.examine import _combine_results
from forensictool.detection.generated.crop import crop_frames
from forensictool.detection.generated.decision import attach_assessment, classify_logits
from forensictool.detection.generated.scoring import FrameCollector, assess_frames
from forensictool.detection.generated.thresholds import THRESHOLDS, GeneratedCalibration
from forensictool.errors import DataError
from forensictool.evaluation import generated_protocol
from forensictool.inference.backends import Network, load_network
from forensictool.inference.model_file import find_model
from forensictool.media import h264
from forensictool.media.opening import open_clip
from forensictool.records import Detection, FrameAssessment
from forensictool.reports.csv import format_header, format_row
from forensictool.reports.messages import summarize_result
from forensictool.reports.methods import describe_basis
from forensictool.training.generated import fitting
from forensictool.training.recipe import GeneratedRecipe, read_recipe

CALIBRATION = GeneratedCalibration(
    logit_offset=0,
    temperature=1,
    upper_threshold=2,
    lower_threshold=-1,
    graphics_threshold=0,
    is_conclusive=True,
)
TINY_RECIPE = """
kind = "generated"
penalty = 0.01
fold_count = 2
network = {encoder = "test_vit", image_size = 32, blocks = [0, 1]}
"""


def classify_clip(generated_logit, graphics_logit=-1, **calibration):
    return classify_logits(np.array([[generated_logit, graphics_logit]]), replace(CALIBRATION, **calibration))


def assess_video(frames):
    with open_clip(write_video(Path("clip.mp4"), frames)) as clip:
        return assess_frames(FrameCollector(clip), load_network("generated", None, "cpu", 1))


def draw_slide():
    slide = np.full((360, 640, 3), 255, np.uint8)
    slide[:70] = 30, 60, 140
    cv2.putText(slide, "Quarterly results", (40, 48), cv2.FONT_HERSHEY_SIMPLEX, 1.1, (255, 255, 255), 2)
    for index, text in enumerate(
        ("Revenue rose by 12% in the north", "Costs fell again", "Three new offices")
    ):
        cv2.putText(slide, f"- {text}", (60, 130 + 55 * index), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (0, 0, 0), 2)
    return slide


@pytest.mark.parametrize(
    ("shape", "padding"),
    [((200, 480), ((50, 50), (0, 0))), ((360, 202), ((0, 0), (219, 219)))],
    ids=["letterbox", "pillarbox"],
)
def test_black_bars_do_not_change_the_crop(shape, padding):
    picture = np.random.default_rng(0).integers(30, 255, (*shape, 3), np.uint8)

    assert np.array_equal(crop_frames([np.pad(picture, (*padding, (0, 0)))]), crop_frames([picture]))


def test_a_corner_logo_does_not_change_the_crop():
    picture = np.full((360, 640, 3), 90, np.uint8)
    with_logo = picture.copy()
    with_logo[-50:, -160:] = with_logo[:50, :160] = 255

    assert np.array_equal(crop_frames([with_logo]), crop_frames([picture]))


@pytest.mark.parametrize(
    ("assessment", "expected"),
    [
        (classify_clip(3), ("generated", None)),
        (classify_clip(3, is_conclusive=False), ("inconclusive", "looks-generated")),
        (classify_clip(0), ("inconclusive", "ambiguous-frames")),
        (classify_clip(-2), ("no-signs", None)),
        (classify_clip(3, graphics_logit=1), ("inconclusive", "computer-graphics")),
        (classify_clip(-2, graphics_logit=1), ("inconclusive", "computer-graphics")),
    ],
)
def test_the_outcome_follows_the_calibration(assessment, expected):
    assert (assessment.outcome, assessment.reason_code) == expected


@pytest.mark.parametrize(
    ("face_outcome", "assessment", "expected"),
    [
        ("no-signs", classify_clip(3), ("generated", None)),
        ("no-signs", classify_clip(3, is_conclusive=False), ("inconclusive", "looks-generated")),
        ("no-signs", classify_clip(0), ("inconclusive", "ambiguous-frames")),
        ("no-signs", classify_clip(-2), ("no-signs", None)),
        ("no-signs", FrameAssessment("inconclusive", None, "Not tested.", "still-image"), ("no-signs", None)),
        ("manipulated", classify_clip(3), ("manipulated", None)),
        ("not-assessable", classify_clip(3), ("generated", None)),
        ("not-assessable", classify_clip(3, is_conclusive=False), ("not-assessable", None)),
    ],
)
def test_faces_and_frames_give_one_outcome_and_the_text_states_the_frames_once(
    face_outcome, assessment, expected
):
    result = Detection(file=Path("a.mp4"), outcome=face_outcome)

    result = attach_assessment(result, assessment)

    assert (result.outcome, result.reason_code) == expected
    if face_outcome != "manipulated":  # its text needs a face
        assert describe_detection(result).count(assessment.reason or " generat") == 1


def test_examine_and_csv_state_a_generated_outcome():
    detection = attach_assessment(
        Detection(file=Path("a.mp4"), outcome="not-assessable"), replace(classify_clip(3), frames=(4, 9))
    )

    result = _combine_results(detection, None, [])

    [row] = csv.DictReader([format_header(), format_row(result)])
    assert (row["outcome"], row["generated"], row["generated_score"]) == ("generated", "generated", "0.9526")
    assert result.summary.startswith("The detector finds signs that the video was generated by AI.")
    assert "whole frames" in describe_basis(result, summarize_result(result), None)[0][1]


@pytest.mark.parametrize(
    ("frame", "expected_code"),
    [
        (draw_slide(), "computer-graphics"),
        (np.full((200, 200, 3), (0, 0, 200), np.uint8), "blank-frames"),
        (draw_slide()[: THRESHOLDS.min_frame_side - 2], "frames-too-small"),
    ],
    ids=["slide", "blank", "small"],
)
def test_the_shipped_model_is_inconclusive_without_camera_footage(frame, expected_code):
    assessment = assess_video([frame] * 3)

    assert (assessment.outcome, assessment.reason_code) == ("inconclusive", expected_code)


def test_a_still_image_is_not_scored():
    Image.fromarray(load_sample_image("cat")).save("cat.png")

    with open_clip(Path("cat.png")) as clip:
        assessment = assess_frames(FrameCollector(clip), load_network("generated", None, "cpu", 1))

    assert (assessment.score, assessment.reason_code) == (None, "still-image")


def test_detect_scores_the_same_frames_at_any_frame_count_and_reports_them(case_directory):
    path = case_directory / "originals" / "cat.mp4"
    [result] = forensictool.detect(path, frames=1)
    page = forensictool.write_report(result, "report").read_text()

    with open_clip(path) as clip:
        expected = assess_frames(FrameCollector(clip), load_network("generated", None, "cpu", 1))
    model = find_model("generated")
    thresholds = json.loads(Path("report/report.json").read_text())["thresholds"]
    assert result.generated.frames == expected.frames == (18, 43, 68, 93)
    assert result.generated.score == pytest.approx(expected.score, abs=1e-3)
    assert result.method.models["generated"].sha256 == model.sha256
    assert thresholds["generated"] == pytest.approx(asdict(THRESHOLDS) | model.calibration, abs=1e-4)
    assert f"score {expected.score:.2f} for generated video" in page
    assert "Error rates of the test for generated video" in page


def test_a_report_without_the_test_verifies_and_says_so(case_directory):
    result = DetectJob(case_directory / "originals" / "cat.mp4", 1, assesses_frames=False).execute_job(1)
    forensictool.write_report(result, "report")

    findings = forensictool.verify("report").findings

    assert findings.holds
    assert "no test for generated video" in findings.notes[0]


def test_frames_that_the_face_search_read_are_not_decoded_again(original_path, monkeypatch):
    with open_clip(original_path) as clip:
        collector = FrameCollector(clip)
        list(collector.read_frames(collector.frame_indices[1:]))
        requested, read_frames = [], clip.read_frames
        monkeypatch.setattr(
            clip, "read_frames", lambda indices, **_: requested.extend(indices) or read_frames(indices)
        )

        assert list(collector.collect_frames()) == collector.frame_indices
        assert requested == collector.frame_indices[:1]


def test_the_shipped_model_was_trained_with_the_shipped_recipe():
    recipe = read_recipe(GeneratedRecipe, "generated", None, None)

    assert find_model("generated").training["recipe"] == recipe.model_dump(mode="json")


@pytest.mark.parametrize(("shift", "expected"), [(0, True), (4, False)])
def test_the_threshold_is_conclusive_only_if_it_holds_on_left_out_sources(shift, expected):
    folds = np.arange(5000) % 5
    labels = fitting.ClipLabels(np.arange(5000) >= 4000, np.zeros(5000, bool), folds.astype(str))
    logits = np.random.default_rng(0).normal(size=(5000, 2, 2))
    logits[labels.is_generated, :, 0] += 5
    logits[folds == 0, :, 0] += shift
    recipe = read_recipe(GeneratedRecipe, "generated", None, None).model_copy(
        update={"min_genuine_clips": 1000}
    )

    assert fitting.calibrate_thresholds(logits, labels, folds, recipe).is_conclusive is expected


@pytest.fixture
def labels_path(tmp_path, monkeypatch):
    """Tinted noise in two sources of each kind. Size and codec settings vary with the label."""
    monkeypatch.setenv("FTOOL_CACHE", str(tmp_path / "cache"))
    rng, rows = np.random.default_rng(0), ["path,label,family,source,split"]
    kinds = (
        ("fake", "new", (200, 60, 60), 48),
        ("real", "phone", (60, 200, 60), 64),
        ("real", "game", (60, 60, 200), 32),
    )
    for label, family, color, side in kinds:
        for index in range(5):
            frame = rng.normal(color, 25, (side // 8, side // 8, 3)).clip(0, 255).astype(np.uint8)
            write_video(tmp_path / f"{family}{index}.mp4", [frame.repeat(8, 0).repeat(8, 1)] * 2)
            split = "test" if index == 4 else "train"
            rows.append(f"{family}{index}.mp4,{label},{family},{family}{index // 2},{split}")
    (tmp_path / "tiny.toml").write_text(TINY_RECIPE)
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return tmp_path / "labels.csv"


def test_training_is_reproducible_and_its_model_classifies_a_left_out_source(labels_path, monkeypatch):
    first, second = (
        forensictool.train("generated", labels_path, recipe="tiny.toml", out=name) for name in "ab"
    )
    model = find_model("generated", first.weights)
    excerpts = [np.load(path)["crf28"].tobytes() for path in Path("cache/training/excerpts").iterdir()]
    monkeypatch.setattr(generated_protocol, "load_network", lambda *_: Network(model, "torch-cpu", 1))

    evaluation = forensictool.evaluate("generated", labels_path, model=first.weights)

    figures = {(figure.data, figure.name): figure.value for figure in evaluation.figures}
    assert first.weights.read_bytes() == second.weights.read_bytes()
    assert len(excerpts) == 12  # the test split was not read
    assert {h264.decode_frames(data).shape for data in excerpts} == {(6, 224, 224, 3)}
    assert first.validation["AUC"] == figures["generated", "AUC"] == 1
    assert figures["genuine: graphics", "taken for graphics"] == 1
    assert model.calibration["is_conclusive"] is False  # too few genuine clips


def test_training_without_enough_sources_or_with_a_bad_network_names_the_remedy(labels_path):
    Path("deep.toml").write_text(TINY_RECIPE.replace("[0, 1]", "[99]"))
    with pytest.raises(DataError, match="indices of its blocks"):
        forensictool.train("generated", labels_path, recipe="deep.toml")

    labels_path.write_text(labels_path.read_text().replace(",game1,", ",game0,"))
    with pytest.raises(DataError, match="2 sources of graphics"):
        forensictool.train("generated", labels_path, recipe="tiny.toml")
