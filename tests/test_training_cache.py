"""Cache keys and checkpoint identities change with every input that they depend on."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from synthetic_case import write_video

from forensictool.datasets.example import Example
from forensictool.errors import DataError, ModelError
from forensictool.inference import torch_backend
from forensictool.models.localizer import Localizer, LocalizerConfig
from forensictool.training import cache
from forensictool.training.cache import populate_cache
from forensictool.training.detector import train_detector
from forensictool.training.loop import TrainingStep
from forensictool.training.pair_batches import extract_frame_pairs
from forensictool.training.recipe import DetectorRecipe, LocalizerRecipe, read_recipe
from forensictool.training.run import TrainingRun


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.setenv("FTOOL_CACHE", str(tmp_path / "cache"))
    Path("data/masks").mkdir(parents=True)
    for name in ("fake", "real", "other", "masks/0.png", "masks/1.png"):
        Path("data", name).write_text(name)
    return Example(
        Path("data/fake"), True, "group", original=Path("data/real"), split="train", masks=Path("data/masks")
    )


def overwrite_content(name):
    """Change the content of a data file, but neither its size nor its modification time."""
    path = Path("data", name)
    status = path.stat()
    path.write_text(path.read_text().upper())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cache_example(example, count=1):
    return populate_cache([example], "test", lambda _example, count: {"values": np.zeros(count)}, count=count)


def fit_linear_model(example, recipe_name="localizer"):
    module = torch.nn.Linear(1, 1)
    step = TrainingStep(lambda _rng: torch.ones(1), [lambda batch, _progress: {"loss": module(batch).sum()}])
    recipe = read_recipe(LocalizerRecipe, "localizer", recipe_name, 1)
    TrainingRun("localizer", [example], Path("models"), "cpu").fit_module(
        module, step, recipe, cache_example(example)
    )
    return module.weight.item()


EXTRACTION_FIELDS = [{"fake": False}, {"original": None}, {"original": Path("data/other")}, {"masks": None}]


@pytest.mark.parametrize("change", EXTRACTION_FIELDS, ids=str)
def test_cache_key_depends_on_the_label_original_and_masks(example, change):
    changed = replace(example, **change)

    assert cache_example(changed)[changed] != cache_example(example)[example]


@pytest.mark.parametrize("name", ["fake", "real", "masks/1.png"])
def test_changed_content_invalidates_the_cache_entry_and_the_checkpoint(example, name):
    entries = cache_example(example)
    fit_linear_model(example)

    overwrite_content(name)

    assert cache_example(example) != entries
    with pytest.raises(DataError, match=r"localizer\.checkpoint"):
        fit_linear_model(example)


def test_cache_key_depends_on_the_settings_the_mask_order_and_the_release(example, monkeypatch):
    entries = [cache_example(example)[example], cache_example(example, count=2)[example]]
    Path("data/masks/0.png").rename("data/masks/2.png")
    entries.append(cache_example(example)[example])
    monkeypatch.setattr(cache, "version", lambda _name: "another")
    entries.append(cache_example(example)[example])

    assert len(set(entries)) == 4


def test_an_unchanged_example_is_extracted_once(example):
    entries = cache_example(example)

    assert populate_cache([example], "test", lambda *_, **__: pytest.fail("cache miss"), count=1) == entries


def test_a_missing_file_is_skipped(example):
    example.path.unlink()

    assert cache_example(example) == {}


def test_corrected_masks_replace_the_cached_masks(example, original_frames):
    example = replace(example, path=Path("a.mp4"), original=Path("a.mp4"))
    write_video(example.path, original_frames[:2])
    mask = np.zeros(original_frames.shape[1:3], np.uint8)
    areas = []
    for side in (10, 20):
        mask[:side, :side] = 255
        for index in range(2):
            Image.fromarray(mask).save(f"data/masks/{index}.png")
        with np.load(
            populate_cache([example], "pairs", extract_frame_pairs, stack_count=1, frame_count=2)[example]
        ) as arrays:
            areas.append(arrays["mask0"][0].sum())

    assert areas == [100, 400]


@pytest.mark.parametrize(
    "change",
    [*EXTRACTION_FIELDS, {"method": "a"}, {"group": "a"}, {"source": "a"}, {"split": "val"}],
    ids=str,
)
def test_a_checkpoint_is_rejected_after_a_label_field_changes(example, change):
    fit_linear_model(example)

    with pytest.raises(DataError, match=r"localizer\.checkpoint"):
        fit_linear_model(replace(example, **change))


def test_a_checkpoint_is_rejected_after_the_initial_model_changes(example):
    def save_initial_model():
        module = Localizer(LocalizerConfig(widths=(24, 48, 96, 128), depths=(1, 1, 1, 1)))
        torch_backend.save_module(module, "localizer", Path("initial.safetensors"), None, {}, {"steps": 1})

    Path("tune.toml").write_text('extends = "localizer"\nstart_from = "initial.safetensors"')
    save_initial_model()
    fit_linear_model(example, "tune.toml")
    save_initial_model()

    with pytest.raises(DataError, match=r"localizer\.checkpoint"):
        fit_linear_model(example, "tune.toml")


def test_a_checkpoint_resumes_after_the_data_is_moved(example):
    weight = fit_linear_model(example)
    shutil.move("data", "moved")
    moved = replace(example, path=Path("moved/fake"), original=Path("moved/real"), masks=Path("moved/masks"))

    assert fit_linear_model(moved) == weight


def test_missing_diffusers_is_reported_before_any_file_is_cached(example, monkeypatch):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    recipe = read_recipe(DetectorRecipe, "detector", "detector-low-rank", None)

    with pytest.raises(ModelError, match=r"ftool\[train\]"):
        train_detector(TrainingRun("detector", [example], Path("models"), "cpu"), recipe)
    assert not Path("cache").exists()
