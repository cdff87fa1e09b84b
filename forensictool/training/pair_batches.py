"""Batches for the localizer: aligned patches of a suspect and its original, with benign conversions."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch

from forensictool.datasets.example import Example
from forensictool.datasets.masks import read_masks
from forensictool.detection.faces.crop import compute_crop_window
from forensictool.detection.faces.detectors import detect_faces
from forensictool.localization.frame_pairs import MAX_WORKING_SIDE
from forensictool.localization.photometric import match_photometry
from forensictool.media.clip import limit_size
from forensictool.training import augmentation, conversions, text_synthesis
from forensictool.training.cache import Arrays, CacheEntries
from forensictool.training.edit_synthesis import EDIT_PROBABILITIES, PatchPair, restrict_edit, synthesize_edit
from forensictool.training.face_crops import compute_difference_mask
from forensictool.training.frame_stacks import count_stacks, extract_frame_stacks

UNEDITED, DATASET_FAKE = "unedited", "dataset-fake"  # the kinds of sample besides `EDIT_PROBABILITIES`

_UNEDITED_PROBABILITY = 0.33  # of the samples that are not the data set's fakes
_MAX_NATIVE_SIDE = 1920  # pixels
_NATIVE_TILE_SIDE = 384  # pixels; whole frames would make loading a stack slower than synthesis
_MARGIN = 16  # pixels, cropped at a random offset so that codec blocks are not aligned with the patch
_MAX_EDIT_ATTEMPTS = 4
_MAX_METHOD_WEIGHT = 15  # files; a method with more fakes is not sampled more often
# The probability of photometric matching after each conversion. Matching costs as much as the rest of a
# sample, so it is skipped where the conversion may also serve, unmatched, as the residue of a poor fit.
_MATCHING_PROBABILITIES = {
    **dict.fromkeys(("recoloring", "strong-recoloring", "fade"), 1.0),
    **dict.fromkeys(("vignette", "denoising", "sharpening", "rescaling", "low-bitrate"), 0.35),
}


def extract_frame_pairs(example: Example, stack_count: int, frame_count: int) -> Arrays:
    """Return stacks named as by `extract_frame_stacks`, plus a T×H×W `mask{i}` for frame-aligned fakes.

    Each stack is returned at the working size and, if the file is larger, again as a native-resolution
    tile. The mask is read from `example.masks` or, without those, estimated from the most changed face.
    """
    native_arrays = extract_frame_stacks(example, stack_count, frame_count, 1 / 25, _MAX_NATIVE_SIDE)
    stack_count = count_stacks(native_arrays)
    arrays: Arrays = {}
    for index in range(stack_count):
        native = {name: native_arrays.get(f"{name}{index}") for name in ("frames", "real")}
        stacks = {name: stack for name, stack in native.items() if stack is not None}
        native_size = stacks["frames"].shape[2:0:-1]
        size = limit_size(native_size, MAX_WORKING_SIDE, multiple=2)
        working = {name: conversions.resize_frames(stack, size) for name, stack in stacks.items()}
        if "real" in working:
            masks = _find_masks(example, working, native_arrays[f"indices{index}"])
            if masks is not None:
                working["mask"] = masks
                stacks["mask"] = conversions.resize_frames(masks.astype(np.float32), native_size) > 0.5
        arrays |= {f"{name}{index}": stack for name, stack in working.items()}
        if size != native_size:
            shape = np.array(native_size[::-1])
            center = np.random.default_rng(index).uniform(0.2, 0.8, 2) * shape
            if "mask" in stacks:
                center = _compute_centroid(stacks["mask"])
            window = _compute_window(shape, center, min(_NATIVE_TILE_SIDE, *shape))
            arrays |= {f"{name}{stack_count + index}": stack[window].copy() for name, stack in stacks.items()}
    return arrays


def _find_masks(example: Example, stacks: Arrays, frame_indices: np.ndarray) -> np.ndarray | None:
    """Return the T×H×W boolean masks of `stacks["frames"]`, or None if no changed pixel is known."""
    fake = stacks["frames"]
    if example.masks:
        masks = read_masks(example.masks, frame_indices, fake.shape[2:0:-1])
        return masks if masks.any() else None
    mask = _estimate_face_mask(fake, stacks["real"])
    return None if mask is None else np.stack([mask] * len(fake))


def _estimate_face_mask(fake: np.ndarray, real: np.ndarray) -> np.ndarray | None:
    """Return the H×W mask of the face that differs most, or None if none differs more than its background."""
    difference = np.abs(fake.astype(np.float32) - real).mean((0, 3))
    windows = [compute_crop_window(fake[0], box, 1.8) for box in detect_faces(fake[0])]
    regions = [np.s_[y : y + size, x : x + size] for x, y, size in windows]
    if not regions:
        return None
    face = max(reversed(regions), key=lambda region: difference[region].mean())
    frame_masks = [
        compute_difference_mask(fake_frame[face], real_frame[face])
        for fake_frame, real_frame in zip(fake, real, strict=True)
    ]
    mask = np.zeros(difference.shape, bool)
    mask[face] = np.mean(frame_masks, 0) >= 0.25
    return mask if mask.any() and difference[mask].mean() > 1.5 * difference[~mask].mean() else None


def _compute_centroid(masks: np.ndarray) -> np.ndarray:
    """Return the (y, x) centroid of the union of T×H×W `masks`, in pixels."""
    return np.argwhere(masks.any(0)).mean(0)


def _compute_window(shape: np.ndarray, center: np.ndarray, side: int) -> tuple[slice, slice, slice]:
    """Return the slices of a stack for the square at `center` (y, x), moved inside `shape` (H, W)."""
    top, left = np.clip(center - side / 2, 0, shape - side).astype(int)
    return np.s_[:, top : top + side, left : left + side]


class PairSampler:
    """Samples `patch_size`-pixel patches: cached fakes with `dataset_fake_probability`, else synthetic."""

    def __init__(self, entries: CacheEntries, patch_size: int, dataset_fake_probability: float) -> None:
        self._patch_size = patch_size
        stacks: dict[Example, list[tuple[Path, int]]] = {}  # entry and stack index
        self._fakes: list[tuple[Path, int]] = []
        methods = []
        for example, entry in entries.items():
            with np.load(entry) as arrays:
                stacks[example] = [(entry, index) for index in range(count_stacks(arrays))]
                fakes = [(entry, index) for _, index in stacks[example] if f"mask{index}" in arrays]
            self._fakes += fakes
            methods += [example.method] * len(fakes)
        genuine_examples = [example for example in entries if not example.fake]
        self._stacks = [stack for example in genuine_examples or entries for stack in stacks[example]]
        file_counts, stack_counts = Counter(example.method for example in entries), Counter(methods)
        weights = np.array([min(file_counts[x], _MAX_METHOD_WEIGHT) / stack_counts[x] for x in methods])
        self._fake_probabilities = weights / weights.sum()
        self._dataset_fake_probability = dataset_fake_probability if self._fakes else 0.0

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Return B×T×6×S×S pairs, with the suspect's RGB channels first, and their B×T×S×S masks."""
        samples = [
            self.sample_pair(self._sample_kind(rng), conversions.sample_conversions(rng), rng)
            for _ in range(batch_size)
        ]
        pairs, masks = (torch.from_numpy(np.stack(arrays)) for arrays in zip(*samples, strict=True))
        return pairs, masks

    def sample_pair(
        self, kind: str, conversion_names: Collection[str], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one T×6×S×S uint8 pair and its T×S×S boolean masks, which are empty if no edit was visible.

        `kind` is `UNEDITED`, `DATASET_FAKE` or a key of `EDIT_PROBABILITIES`. `conversion_names` are keys
        of `conversions.CONVERSIONS`, and are applied to the suspect.
        """
        pair = self._sample_dataset_fake(rng) if kind == DATASET_FAKE else self._synthesize_pair(kind, rng)
        frame_count = len(pair.masks)
        if (selector := rng.random()) < 0.2:  # an edit may start or end inside a stack, or last one frame
            start = int(rng.integers(frame_count))
            stop = start + 1 if selector < 0.12 else int(rng.integers(start, frame_count)) + 1
            if kind != DATASET_FAKE:  # its unedited frames would lack the fake's compression noise
                pair = restrict_edit(pair, start, stop)
        suspect = conversions.apply_conversions(pair.suspect, conversion_names, rng)
        original = conversions.degrade_original(pair.original, rng)
        top, left = rng.integers(_MARGIN + 1, size=2)
        window = np.s_[:, top : top + self._patch_size, left : left + self._patch_size]
        suspect, original = np.ascontiguousarray(suspect[window]), np.ascontiguousarray(original[window])
        masks = pair.masks[window] > 0.5
        reference = original
        if rng.random() < max((_MATCHING_PROBABILITIES.get(name, 0) for name in conversion_names), default=0):
            reference = match_photometry(original, suspect, ~masks | (rng.random(masks.shape[1:]) < 0.1))
        if rng.random() < 0.3:  # at inference the filter is fitted to whole frames, so it fits a patch worse
            reference = augmentation.jitter_color(reference, rng, rng.uniform(0.03, 0.25))
        return np.concatenate([suspect.transpose(0, 3, 1, 2), reference.transpose(0, 3, 1, 2)], 1), masks

    def _sample_kind(self, rng: np.random.Generator) -> str:
        if rng.random() < self._dataset_fake_probability:
            return DATASET_FAKE
        if rng.random() < _UNEDITED_PROBABILITY:
            return UNEDITED
        return str(rng.choice(list(EDIT_PROBABILITIES), p=list(EDIT_PROBABILITIES.values())))

    def _synthesize_pair(self, kind: str, rng: np.random.Generator) -> PatchPair:
        for _ in range(_MAX_EDIT_ATTEMPTS):
            frames, donor = self._sample_patches(rng, is_same_scene=kind == "reenactment")
            if kind != "reenactment" and rng.random() < (0.35 if kind == UNEDITED else 0.12):
                frames = text_synthesis.add_caption(frames, rng, rng.random() < 0.5)[0]  # both frames show it
            if kind == UNEDITED:
                break
            if kind in ("splice", "removal", "small-patch"):
                donor = self._sample_patches(rng)[0]
            if pair := synthesize_edit(kind, frames, donor, rng):
                return pair
        return PatchPair(frames, frames, np.zeros(frames.shape[:3], np.float32))

    def _sample_patches(
        self, rng: np.random.Generator, is_same_scene: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a patch twice or, if `is_same_scene`, with the same window of its file's previous stack."""
        entry, index = self._stacks[rng.integers(len(self._stacks))]
        with np.load(entry) as arrays:
            stacks = [arrays[f"frames{index}"]]
            if is_same_scene and index and (other := arrays[f"frames{index - 1}"]).shape == stacks[0].shape:
                stacks.append(other)
        patches = self._crop_patches(stacks, rng.uniform(0.1, 0.9, 2) * stacks[0].shape[1:3], rng)
        return patches[0], patches[-1]

    def _sample_dataset_fake(self, rng: np.random.Generator) -> PatchPair:
        entry, index = self._fakes[rng.choice(len(self._fakes), p=self._fake_probabilities)]
        with np.load(entry) as arrays:
            fake, real, masks = (arrays[f"{name}{index}"] for name in ("frames", "real", "mask"))
        center = _compute_centroid(masks) + rng.normal(0, self._patch_size / 4, 2)
        return PatchPair(*self._crop_patches([fake, real, masks.astype(np.float32)], center, rng))

    def _crop_patches(
        self, stacks: list[np.ndarray], center: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Crop every stack at `center` (y, x) pixels, with the same random scale, flip and frame order."""
        shape, output_side = np.array(stacks[0].shape[1:3]), self._patch_size + _MARGIN
        scale = 1 if rng.random() < 0.5 else np.exp(rng.uniform(np.log(0.65), np.log(1.9)))
        window = _compute_window(shape, center, min(round(output_side * scale), *shape))
        time_step, x_step = rng.choice([-1, 1], 2)
        return [
            conversions.resize_frames(stack[window][::time_step, :, ::x_step], (output_side, output_side))
            for stack in stacks
        ]
