"""The localizer's synthetic edits, benign conversions, cached stacks and peak loss."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from synthetic_case import animate_image, load_sample_image, write_video

from forensictool.datasets.example import Example
from forensictool.training import conversions
from forensictool.training.edit_synthesis import EDIT_PROBABILITIES, restrict_edit, synthesize_edit
from forensictool.training.localizer import _compute_peak_loss
from forensictool.training.pair_batches import extract_frame_pairs


@pytest.fixture(scope="module")
def patches():
    """Two 4×128×128×3 stacks of different scenes."""
    return [
        animate_image(load_sample_image(name), 0.16)[:, 120:248, 180:308].copy() for name in ("cat", "coffee")
    ]


def synthesize_pairs(kind, patches):
    pairs = [synthesize_edit(kind, *patches, np.random.default_rng(seed)) for seed in range(8)]
    assert sum(pair is not None for pair in pairs) >= 4
    return [pair for pair in pairs if pair]


@pytest.mark.parametrize("kind", EDIT_PROBABILITIES)
def test_an_edit_changes_pixels_only_near_its_mask(kind, patches):
    for pair in synthesize_pairs(kind, patches):
        is_changed = cv2.absdiff(pair.suspect, pair.original).max(3) > 20
        is_near_mask = np.stack([cv2.dilate(mask.copy(), np.ones((21, 21))) > 0 for mask in pair.masks])

        assert not (is_changed & ~is_near_mask).any()


def test_a_text_change_draws_text_on_both_stacks(patches):
    for pair in synthesize_pairs("text-change", patches):
        assert not np.array_equal(pair.original, patches[0])
        assert not np.array_equal(pair.suspect, patches[0])


def test_a_restricted_edit_leaves_the_other_frames_unchanged(patches):
    pair = restrict_edit(synthesize_pairs("splice", patches)[0], 2, 3)

    assert pair.masks.any((1, 2)).tolist() == [False, False, True, False]
    assert (pair.suspect != pair.original).any((1, 2, 3)).tolist() == [False, False, True, False]


@pytest.mark.parametrize("name", conversions.CONVERSIONS)
def test_a_conversion_is_seeded_and_keeps_each_frames_content(name, patches):
    frames = patches[0]
    for seed in range(12):
        first, second = (
            conversions.apply_conversions(frames, [name], np.random.default_rng(seed)) for _ in range(2)
        )

        assert (first.shape, first.dtype) == (frames.shape, np.uint8)
        assert np.array_equal(first, second)
        assert np.corrcoef(first.mean(3).ravel(), frames.mean(3).ravel())[0, 1] > 0.8


def test_a_large_fake_is_also_cached_as_a_native_tile_around_its_mask():
    real = np.stack([cv2.resize(load_sample_image("cat"), (1024, 576))] * 4)
    fake, mask = real.copy(), np.zeros((576, 1024), np.uint8)
    fake[:, 400:440, 900:960], mask[400:440, 900:960] = 0, 255
    Path("masks").mkdir()
    for index in range(4):
        Image.fromarray(mask).save(f"masks/{index}.png")
    fake_path, real_path = write_video(Path("fake.mp4"), fake), write_video(Path("real.mp4"), real)

    arrays = extract_frame_pairs(Example(fake_path, True, "", original=real_path, masks=Path("masks")), 1, 4)

    assert (arrays["frames0"].shape, arrays["frames1"].shape) == ((4, 288, 512, 3), (4, 384, 384, 3))
    assert arrays["mask1"][0].sum() == pytest.approx(40 * 60, rel=0.02)
    assert arrays["frames1"][arrays["mask1"]].mean() < 5 < arrays["real1"][arrays["mask1"]].mean()


def test_peak_loss_penalizes_a_missed_edit_and_a_distant_false_positive_only():
    masks = torch.zeros(1, 1, 96, 96)
    masks[..., :8, :8] = 1
    correct_logits = 40 * masks - 20
    adjacent_logits, distant_logits = correct_logits.clone(), correct_logits.clone()
    adjacent_logits[..., :8, 8:16] = distant_logits[..., 80:88, 80:88] = 20

    losses = [
        _compute_peak_loss(logits, masks).item()
        for logits in (correct_logits, adjacent_logits, distant_logits, torch.full_like(masks, -20))
    ]

    assert losses == pytest.approx([0, 0, 20, 20], abs=1e-3)
