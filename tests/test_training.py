import math
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from synthetic_case import animate_image, load_sample_image, write_video

import forensictool
from forensictool import DataError
from forensictool.datasets.loading import load_examples
from forensictool.inference import torch_backend
from forensictool.inference.directories import get_cache_root
from forensictool.inference.model_file import find_model
from forensictool.training import detector_validation, hasher, localizer, loop, vae_reconstruction
from forensictool.training.face_crops import load_faces
from forensictool.training.pair_batches import extract_frame_pairs
from forensictool.training.recipe import Schedule, list_shipped_recipes

SMALL_DETECTOR = """
kind = "detector"
pairs_per_step = 2
faces_per_video = 2
network = {encoder = "test_vit", image_size = 32, branch_width = 8, mask_widths = [4]}
schedule = {steps = 3, learning_rate = 1e-3}
"""


@pytest.fixture(scope="module")
def labels(tmp_path_factory, case_directory):
    directory = tmp_path_factory.mktemp("data")
    shutil.copytree(case_directory / "originals", directory, dirs_exist_ok=True)
    shutil.copy(case_directory / "suspect.mp4", directory)
    write_video(directory / "take.mp4", animate_image(load_sample_image("astronaut"), 1, seed=5))
    (directory / "held out.mp4").write_text("reading this would be reported")
    (directory / "labels.csv").write_text(
        "path,label,original,split,method\nadmiral.mp4,real,,train\nsuspect.mp4,fake,admiral.mp4,train,Deepfakes\ncat.mp4,real,,train\n"
        "astronaut.mp4,real,,val\ntake.mp4,real,,val\nheld out.mp4,real,,test\n"
    )
    return directory / "labels.csv"


@pytest.fixture(autouse=True)
def isolate_cache(monkeypatch, labels):
    """Use a temporary cache, but link the existing ONNX exports, since each takes half a minute."""
    (export_directory := get_cache_root() / "onnx").mkdir(parents=True, exist_ok=True)
    if not (cache := labels.with_name("cache")).exists():
        cache.mkdir()
        (cache / "onnx").symlink_to(export_directory)
    monkeypatch.setenv("FTOOL_CACHE", str(cache))


def test_a_trained_detector_runs_in_detect(run_ftool, labels, original_path):
    Path("small.toml").write_text(SMALL_DETECTOR)

    run = run_ftool("train", "detector", labels, "--recipe", "small.toml")

    assert run.returncode == 0, run.stderr
    assert "held out" not in run.stderr
    assert "3 steps" in Path("ftool-models/detector.md").read_text()
    [trained] = forensictool.detect(original_path, model="ftool-models/detector.safetensors")
    assert len(trained.faces) == 1
    assert math.isfinite(trained.score)


def test_frozen_blocks_keep_their_initial_weights_and_are_saved(labels):
    tensors = []
    for steps in (1, 3):
        Path("fixed.toml").write_text("fixed_blocks = 1" + SMALL_DETECTOR)
        model = forensictool.train("detector", labels, recipe="fixed.toml", steps=steps, out=str(steps))
        tensors.append(load_file(model.weights))

    changed = {name for name in tensors[0] if not torch.equal(tensors[0][name], tensors[1][name])}
    assert "encoder.blocks.1.mlp.fc1.weight" in changed
    assert not {"encoder.blocks.0.mlp.fc1.weight", "encoder.pos_embed"} & changed
    assert "encoder.blocks.0.mlp.fc1.weight" in tensors[0]


def test_a_store_built_with_another_hasher_is_rehashed_from_its_proxies(
    labels, case_directory, original_path
):
    weights = forensictool.train("hasher", labels, steps=2).weights
    forensictool.index(shutil.copy(original_path, "a.mp4"), model=weights)
    Path("a.mp4").unlink()

    assert forensictool.trace(case_directory / "suspect.mp4")[0].outcome == "matched"
    [old_shard] = Path("ftool-index").glob("*.h5")
    forensictool.index([])
    assert not old_shard.exists()
    assert forensictool.trace(case_directory / "suspect.mp4")[0].outcome == "matched"


def test_the_localizer_trains_from_its_shipped_recipe(labels, monkeypatch):
    monkeypatch.setattr(localizer, "_MAX_VALIDATION_SAMPLES", 10)

    model = forensictool.train("localizer", labels, steps=2)

    header = find_model("localizer", model.weights).training
    assert (header["steps"], header["validation"]) == (2, model.validation)
    assert all(map(math.isfinite, model.validation.values()))


def test_localizer_validation_reports_iou_and_the_false_positive_rate():
    edit_mask = torch.zeros(1, 1, 4, 4)
    edit_mask[..., :2] = 1
    logits = np.full((1, 1, 4, 4), -1.0)
    logits[..., 0] = 1
    masks = iter([edit_mask, torch.zeros_like(edit_mask)])
    sampler = SimpleNamespace(sample_batch=lambda _size, _rng: (torch.zeros(1), next(masks)))

    assert localizer._validate_localizer(lambda _pairs: logits, sampler, 2) == {
        "IoU on edited patches": 0.5,
        "share of pixels marked on untouched patches": 0.25,
    }


def test_detector_validation_counts_a_tied_pair_as_half_in_the_auc():
    real_logits, fake_logits = [np.array([-1.0, 1.0]), np.array([1.0])], [np.array([1.0]), np.array([2.0])]

    assert detector_validation._compute_video_auc(real_logits, fake_logits) == 0.875


def test_an_interrupted_run_resumes_to_the_same_weights(monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_S", -1)

    def train_weights(checkpoint_name, interrupt_at=math.inf):
        torch.manual_seed(0)
        module = torch.nn.Linear(3, 1)

        def compute_losses(batch, progress):
            if progress >= interrupt_at:
                raise KeyboardInterrupt
            return {"loss": module(batch).square().sum()}

        step = loop.TrainingStep(lambda rng: torch.tensor(rng.random(3)).float(), [compute_losses])
        schedule = Schedule(steps=10, learning_rate=0.1, averaging=0.5)
        loop.fit_module(module, step, schedule, Path(checkpoint_name), "run")
        return module.weight

    with pytest.raises(KeyboardInterrupt):
        train_weights("interrupted", interrupt_at=0.5)
    assert torch.equal(train_weights("interrupted"), train_weights("uninterrupted"))


def test_a_recipe_for_methods_that_the_data_lacks_is_rejected(labels):
    with pytest.raises(DataError, match="trains on FaceShifter"):
        forensictool.train("hasher", labels, recipe="hasher-method-faceshifter")


def get_fast_overrides(name):
    """Return TOML settings that make the recipe `name` fast, and keep what distinguishes it."""
    if name.startswith("hasher"):
        network = "network = {image_size = 32, depths = [1, 1, 1, 1]}"
        return f"runs_per_video = 1\ngroups_per_step = 2\ndata.methods = false\n{network}"
    overrides = "pairs_per_step = 1\nfaces_per_video = 1\n"
    if name == "detector-fine-tune":
        return overrides
    overrides += "network = {image_size = 64, branch_width = 8, mask_widths = [4]"
    overrides += "}\n" if "encoder" in name or "baseline" in name else ', encoder = "test_vit"}\n'
    if name == "detector-faces":
        overrides += "data = false\n"
    if name in ("detector", "detector-low-rank", "detector-staged", "detector-faces"):
        return overrides + "pretrained = false\nsynthesiser.redrawing = false"
    if "baseline" in name:
        return overrides + "pretrained = false" * ("sbi" in name)
    return (
        overrides
        + "pretraining.faces_per_step = 2\n"
        + "synthesiser.style_decoder = [8]" * (name[-3:] not in ("co5", "co6"))
    )


def test_the_masks_recipe_changes_only_the_mask_decoder(labels):
    Path("small.toml").write_text('extends = "detector-masks"\npairs_per_step = 1\nfaces_per_video = 1')

    model = forensictool.train("detector", labels, recipe="small.toml", steps=2)

    before, after = torch_backend.load_module(find_model("detector")).state_dict(), load_file(model.weights)
    changed = {name.split(".")[0] for name in after if after[name].tolist() != before[name].tolist()}
    assert changed - {"discriminator"} == {"mask_decoder"}


def test_only_masks_requires_an_initial_model(labels):
    Path("new.toml").write_text('extends = "detector"\nonly_masks = true')

    with pytest.raises(DataError, match="start_from"):
        forensictool.train("detector", labels, recipe="new.toml")


@pytest.mark.parametrize(
    "name", sorted({*list_shipped_recipes("detector"), *list_shipped_recipes("hasher")} - {"detector-masks"})
)
def test_every_recipe_trains(name, labels, monkeypatch):
    monkeypatch.setattr(hasher, "_VALIDATION_BATCH_COUNT", 1)
    Path("small.toml").write_text(f'extends = "{name}"\n{get_fast_overrides(name)}')

    model = forensictool.train(name.partition("-")[0], labels, recipe="small.toml", steps=2)

    stage_count = {"detector-staged": 4, "detector-faces": 2}.get(name, 1)
    assert f" {2 * stage_count} steps" in model.card.read_text()
    assert all(map(math.isfinite, model.validation.values()))


def test_a_detector_trains_on_vae_reconstructions(labels, monkeypatch):
    from diffusers import AutoencoderKL

    monkeypatch.setattr(
        vae_reconstruction,
        "_load_vae",
        lambda _hub_file: AutoencoderKL(
            block_out_channels=[4], norm_num_groups=2, mid_block_add_attention=False
        ),
    )
    settings = '{faces = 2, share = 1, sides = [64], autoencoder = {repo = "a/b", file = "c", sha256 = "d"}}'
    Path("small.toml").write_text(f"{SMALL_DETECTOR}synthetic_share = 1\nsynthesiser.redrawing = {settings}")

    forensictool.train("detector", labels, recipe="small.toml")

    faces = [load_faces(entry)[0] for entry in labels.parent.glob("cache/training/reconstructions-*/*.npz")]
    assert [(len(face.image), len(face.paired_real)) for face in faces] == [(64, 64)] * 2
    assert all(abs(face.landmarks.mean(0) - face.box.center).max() < 8 for face in faces)


def test_distributed_training_averages_gradients_and_resumes_in_one_process(labels):
    Path("small.toml").write_text(f'extends = "hasher"\n{get_fast_overrides("hasher")}')
    launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    command = (
        "-m",
        "forensictool",
        "train",
        "hasher",
        labels,
        "--recipe",
        "small.toml",
        "--steps",
        "3",
        "--device",
        "cpu",
    )
    subprocess.run([*launcher, *command], check=True, capture_output=True)
    distributed = load_file("ftool-models/hasher.safetensors")

    resumed, single_process = (
        load_file(
            forensictool.train(
                "hasher", labels, recipe="small.toml", steps=3, out=directory, device="cpu"
            ).weights
        )
        for directory in ("ftool-models", "single_process")
    )

    assert all(
        torch.equal(value, resumed[name]) for name, value in distributed.items() if value.is_floating_point()
    )
    assert not torch.equal(distributed["head.0.weight"], single_process["head.0.weight"])


def test_the_localizer_reads_masks_in_the_davis_layout(original_frames):
    forged, mask = original_frames[:6].copy(), np.zeros(original_frames.shape[1:3], np.uint8)
    forged[:, 10:60, 20:90], mask[10:60, 20:90] = 0, 255
    write_video(Path("set/real/a.mp4"), original_frames[:6])
    write_video(Path("set/fake/a_rechanged.mp4"), forged)
    Path("set/Annotations/a_rechanged").mkdir(parents=True)
    for index in range(6):
        Image.fromarray(mask * (index > 1)).save(f"set/Annotations/a_rechanged/{index:05}.png")
    [fake] = [example for example in load_examples([Path("set")]) if example.fake]

    assert extract_frame_pairs(fake, 1, 4)["mask0"].sum((1, 2)).tolist() == [0, 0, 3500, 3500]
