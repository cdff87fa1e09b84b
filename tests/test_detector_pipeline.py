"""The detector's path from a label file with panels to a model with measured error rates."""

import csv
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from synthetic_case import animate_image, load_sample_image, swap_face, write_video

import forensictool
from forensictool.datasets.example import Example
from forensictool.datasets.loading import load_examples
from forensictool.errors import DataError, OutputError
from forensictool.evaluation.detection import summarize_detections
from forensictool.inference.model_file import find_model
from forensictool.records import Detection
from forensictool.training import detector, loop
from forensictool.training.cache import populate_cache
from forensictool.training.detector_metrics import RECALL_NAME, compute_recall_at_target_fpr
from forensictool.training.face_crops import extract_face_crops, load_faces
from forensictool.training.recipe import DetectorRecipe, read_recipe

COMMIT = "0123abcd" * 5
BASE_RECIPE = """
kind = "detector"
pairs_per_step = 2
faces_per_video = 1
synthetic_share = 0
network = {encoder = "test_vit", image_size = 32, tune = "norms", branch_width = 8, mask_widths = [4]}
schedule = {steps = 2, learning_rate = 1e-2}
data = {val_sources = ["lab/val"], test_sources = ["lab/test"]}
"""
NORMS = '[[stages]]\nname = "norms"\n'
FIRST = '[[stages]]\nname = "first"\nnetwork.tune = "low-rank"\n'
SECOND = '[[stages]]\nname = "second"\nnetwork.tune = "low-rank"\n'
MASKS = '[[stages]]\nname = "masks"\nnetwork.tune = "low-rank"\nonly_masks = true\n'
AVERAGED = f'{NORMS}{FIRST}{SECOND}average_with = ["first"]\n'


@pytest.fixture(scope="module")
def label_path(tmp_path_factory):
    """Three repositories, each with a file whose left panel is genuine and whose right panel is a swap."""
    directory = tmp_path_factory.mktemp("panels")
    portrait = load_sample_image("admiral")
    real, fake = (cv2.resize(image, None, fx=0.75, fy=0.75) for image in (portrait, swap_face(portrait)))
    rows = ["repo,commit,path,region,start_s,label,family,method,original_path,original_region"]
    for name, file_name, start_s in (("train", "a.mp4", 0.2), ("val", "a.png", ""), ("test", "a.png", "")):
        path = directory / "lab" / name / COMMIT / file_name
        path.parent.mkdir(parents=True)
        if start_s:
            write_video(path, np.concatenate([animate_image(image, 0.4) for image in (real, fake)], 2))
        else:
            Image.fromarray(np.hstack([real, fake]) // (1 + (name == "test"))).save(path)
        prefix = f"lab/{name},{COMMIT},{file_name}"
        rows.append(f"{prefix},0 0 0.5 1,{start_s},real,genuine,,,")
        rows.append(f"{prefix},0.5 0 0.5 1,{start_s},fake,swap,{name} method,{file_name},0 0 0.5 1")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory / "labels.csv"


@pytest.fixture(autouse=True)
def isolate_directories(monkeypatch, label_path):
    monkeypatch.setenv("FTOOL_CACHE", str(label_path.with_name("cache")))
    monkeypatch.setenv("FTOOL_CHECKOUTS", str(label_path.parent))


def train_stages(label_path, stages, output_directory):
    Path("recipe.toml").write_text(BASE_RECIPE + stages)
    return forensictool.train(
        "detector", label_path, recipe="recipe.toml", out=output_directory, device="cpu"
    )


def list_changed_tensors(first_model, second_model):
    first, second = load_file(first_model.weights), load_file(second_model.weights)
    return {name for name in second if name not in first or not torch.equal(first[name], second[name])}


def test_a_fake_panel_is_paired_with_the_same_frame_of_its_original_panel(label_path):
    real, fake, *_ = load_examples([label_path], allow_panels=True)

    entries = populate_cache([real, fake], "face-crops", extract_face_crops, frame_count=1, max_duration_s=9)

    [real_face], [fake_face] = load_faces(entries[real]), load_faces(entries[fake])
    assert entries[real] != entries[fake]
    assert real_face.paired_real is None
    assert cv2.absdiff(fake_face.image, fake_face.paired_real).max() > 20


def test_the_written_list_rebuilds_the_model_and_no_test_file_is_opened(label_path, monkeypatch):
    shutil.copytree(label_path.with_name("lab"), "checkouts/lab")
    Path("checkouts/lab/test", COMMIT, "a.png").write_text("not an image")
    monkeypatch.setenv("FTOOL_CHECKOUTS", "checkouts")
    notices = []
    monkeypatch.setattr(detector.progress, "emit_notice", notices.append)

    model = train_stages(label_path, AVERAGED + MASKS, "first")
    rebuilt = train_stages("first/detector-data.csv", AVERAGED + MASKS, "second")

    assert rebuilt.weights.read_bytes() == model.weights.read_bytes()
    assert all(notice.startswith("Stage") for notice in notices)
    rows = list(csv.DictReader(Path("first/detector-data.csv").read_text().splitlines()))
    assert [(row["repo"], row["split"], bool(row["sha256"])) for row in rows[::2]] == [
        ("lab/train", "train", True),
        ("lab/val", "val", True),
        ("lab/test", "test", False),
    ]
    training = find_model("detector", model.weights).training
    assert (training["steps"], training["data"]["sources"]) == (
        8,
        {"train": ["lab/train"], "val": ["lab/val"]},
    )
    assert set(model.validation) == {f"{RECALL_NAME}, swap", "AUC, swap"}
    assert {name: sum(counts) for name, counts in training["outcomes"]["counts"].items()} == {
        "Genuine": 1,
        "swap": 1,
    }


def test_each_stage_starts_from_the_previous_result(label_path):
    frozen = "schedule.learning_rate = 1e-30\n"
    norms = load_file(train_stages(label_path, NORMS, "norms").weights)
    widened = load_file(train_stages(label_path, NORMS + FIRST + frozen, "widened").weights)
    before_masks = train_stages(label_path, NORMS + FIRST, "before")
    after_masks = train_stages(label_path, NORMS + FIRST + MASKS, "after")

    assert "encoder.blocks.0.attn.qkv.up" in widened.keys() - norms.keys()
    for name in ("encoder.blocks.0.norm1.weight", "encoder.blocks.0.attn.qkv.weight", "classifier.weight"):
        torch.testing.assert_close(widened[name], norms[name])
    assert {name.split(".")[0] for name in list_changed_tensors(before_masks, after_masks)} == {
        "mask_decoder"
    }


def test_average_with_gives_the_mean_of_the_stages_weights(label_path):
    first, second, averaged = (
        load_file(train_stages(label_path, stages, f"model-{index}").weights)
        for index, stages in enumerate((NORMS + FIRST, NORMS + FIRST + SECOND, AVERAGED))
    )

    assert not torch.equal(first["classifier.weight"], second["classifier.weight"])
    for name, tensor in averaged.items():
        if tensor.is_floating_point():
            torch.testing.assert_close(tensor, (first[name] + second[name]) / 2)


def test_a_run_interrupted_in_a_later_stage_resumes_to_the_same_weights(label_path, monkeypatch):
    compute_losses = detector.compute_detector_losses

    def interrupt_second_stage(module, weights, batch, completed_fraction):
        if Path("resumed/detector-second.checkpoint").exists():
            raise KeyboardInterrupt
        return compute_losses(module, weights, batch, completed_fraction)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_CHECKPOINT_INTERVAL_S", -1)
        patch.setattr(detector, "compute_detector_losses", interrupt_second_stage)
        with pytest.raises(KeyboardInterrupt):
            train_stages(label_path, AVERAGED + MASKS, "resumed")

    resumed, expected = (train_stages(label_path, AVERAGED + MASKS, name) for name in ("resumed", "expected"))
    assert not list_changed_tensors(resumed, expected)


def test_stages_inherit_the_recipe_with_different_seeds():
    Path("recipe.toml").write_text(f"{BASE_RECIPE}{NORMS}pairs_per_step = 9\n{FIRST}")

    stages = read_recipe(DetectorRecipe, "detector", "recipe.toml", 5).list_stages()

    assert [(stage.pairs_per_step, stage.schedule.seed, stage.schedule.steps) for stage in stages] == [
        (9, 0, 5),
        (2, 1, 5),
    ]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (NORMS + NORMS, "repeated"),
        (FIRST + NORMS, "changes `network`"),
        (NORMS + FIRST + "network.image_size = 64", "changes `network`"),
        (NORMS + FIRST + 'average_with = ["norms"]', "same `network`"),
        (FIRST + 'average_with = ["first"]', "not an earlier stage"),
        (NORMS + 'start_from = "detector"', "stages.0.start_from"),
        ("stages = 3", r"\[\[stages\]\]"),
        (MASKS, "earlier stage"),
    ],
)
def test_invalid_stages_are_rejected(label_path, stages, message):
    with pytest.raises(DataError, match=message):
        train_stages(label_path, stages, "models")


@pytest.mark.parametrize(("genuine_count", "expected"), [(99, 0.25), (100, 0.5), (200, 0.75)])
def test_recall_allows_one_false_positive_per_hundred_and_counts_a_tie_as_missed(genuine_count, expected):
    genuine_scores = [0] * (genuine_count - 2) + [1, 2]

    assert compute_recall_at_target_fpr(genuine_scores, [0, 1, 2, 3]) == expected


def test_families_are_scored_against_all_sources_and_a_fake_without_a_face_is_missed():
    rows = [("a", "", 0.1), ("b", "", 0.3), ("a", "swap", 0.9), ("a", "lipsync", 0.2), ("b", "lipsync", None)]
    results = {
        Example(Path(str(index)), bool(family), "group", source=source, family=family): Detection(
            file=Path(), score=score
        )
        for index, (source, family, score) in enumerate(rows)
    }

    recalls = {row.data: row.value for row in summarize_detections(results) if row.name == RECALL_NAME}

    assert recalls == {"all sources": 1 / 3, "all sources, lipsync": 0, "all sources, swap": 1}


def test_evaluate_scores_each_test_panel_and_saves_the_counts_in_the_header(label_path):
    model = train_stages(label_path, "", "models")

    evaluation = forensictool.evaluate(
        "detect", "models/detector-data.csv", model=model.weights, save_model="measured", jobs=1
    )

    real_result, fake_result = evaluation.results
    assert (len(real_result.faces), len(fake_result.faces)) == (1, 1)
    assert real_result.score != fake_result.score
    file_counts = {(figure.data, figure.name): figure.files for figure in evaluation.figures}
    assert (file_counts["all sources, swap", RECALL_NAME], file_counts["lab/test", "mask IoU"]) == (2, 1)
    measured, trained = (
        find_model("detector", f"{name}/detector.safetensors") for name in ("measured", "models")
    )
    outcomes = measured.training["outcomes"]
    assert "Neither training nor calibration" in outcomes["method"]
    assert {name: sum(counts) for name, counts in outcomes["counts"].items()} == {"Genuine": 1, "swap": 1}
    assert measured.calibration == trained.calibration
    torch.testing.assert_close(load_file(measured.path), load_file(trained.path), rtol=0, atol=0)
    with pytest.raises(OutputError):
        forensictool.evaluate("detect", label_path, model=model.weights, save_model="models")


def test_distillation_needs_a_teacher_and_adds_its_loss(label_path):
    stage = f"{NORMS}losses.distillation = 1\n"
    with pytest.raises(DataError, match="Set `teacher`"):
        train_stages(label_path, stage, "no-teacher")
    teacher = train_stages(label_path, NORMS, "teacher")

    student = train_stages(label_path, f'teacher = "teacher/detector.safetensors"\n{stage}', "student")

    checkpoint = torch.load("student/detector-norms.checkpoint")
    assert all(losses["distillation"] > 0 for losses in checkpoint["curve"])
    assert "classifier.weight" in list_changed_tensors(teacher, student)
