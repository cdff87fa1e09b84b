"""Batches for the detector: pairs of a real and a fake face with identical augmentation."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from forensictool.detection.faces.crop import crop_face, make_square_box
from forensictool.training import augmentation, face_synthesis
from forensictool.training.cache import CacheEntries
from forensictool.training.face_crops import FaceCrop, compute_difference_mask, load_faces
from forensictool.training.face_synthesis import StyleTransform
from forensictool.training.recipe import DetectorSettings

NO_DOMAIN = -1  # the domain label of real faces, which belong to every domain
SYNTHETIC_DOMAIN = 0
_SAME_SOURCE_HALF_COUNT = 15  # real files in a source at which half of its unpaired fakes get one of them
_ROTATION_PROBABILITY, _MAX_ROTATION_DEGREES = 0.3, 15

type FacePair = tuple[FaceCrop, FaceCrop, np.ndarray | None]  # real, fake, and the fake's mask if known


class FaceBatch(NamedTuple):
    """Real faces are at even indices, each followed by its fake."""

    faces: Tensor  # B×S×S×3
    labels: Tensor  # B: 1 is fake
    masks: Tensor  # B×S×S: true where forged
    has_mask: Tensor  # B
    domains: Tensor  # B


class FaceSampler:
    """Samples cached and synthetic fakes. Each forgery method in `entries` is one domain, from 1 upwards."""

    def __init__(self, entries: CacheEntries, recipe: DetectorSettings) -> None:
        self._entries, self._recipe, self._image_size = entries, recipe, recipe.network.image_size
        self._real_entry_by_key = {
            example.key: entry for example, entry in entries.items() if not example.fake
        }
        fakes_by_method, reals_by_source = defaultdict(list), defaultdict(list)
        for example in entries:
            if example.fake:
                fakes_by_method[example.method].append(example)
            else:
                reals_by_source[example.source].append(example)
        self._fake_groups = [fakes_by_method[method] for method in sorted(fakes_by_method)]
        # Square-root sampling gives a small set exposure without overfitting it.
        self._method_probabilities = _normalize_weights(
            [recipe.method_weights.get(fakes[0].method, 1) * len(fakes) ** 0.5 for fakes in self._fake_groups]
        )
        self._reals_by_source = dict(reals_by_source)
        self.real_entries = [entries[real] for reals in reals_by_source.values() for real in reals]
        self.real_probabilities = _normalize_weights(
            [len(reals) ** -0.5 for reals in reals_by_source.values() for _ in reals]
        )
        self.reconstruction_entries: list[Path] = []

    @property
    def domain_count(self) -> int:
        return 1 + len(self._fake_groups)

    def sample_batch(
        self, pair_count: int, rng: np.random.Generator, restyle: StyleTransform = None
    ) -> FaceBatch:
        """Return 2 × `pair_count` faces. `restyle` is applied to the source image of synthetic blends."""
        rows = []
        for _ in range(pair_count):
            domain = SYNTHETIC_DOMAIN
            if self._fake_groups and rng.random() >= self._recipe.synthetic_share:
                domain += 1 + int(rng.choice(len(self._fake_groups), p=self._method_probabilities))
            rows += self._sample_rows(domain, rng, restyle)
        return FaceBatch(*(torch.from_numpy(np.array(column)) for column in zip(*rows, strict=True)))

    def _sample_rows(self, domain: int, rng: np.random.Generator, restyle: StyleTransform) -> list[tuple]:
        real, fake, mask = self._load_pair(domain, rng) if domain else self._synthesize_pair(rng, restyle)
        seed = int(rng.integers(2**31))
        real_face, empty_mask = self._augment_face(real, None, seed)
        fake_face, fake_mask = self._augment_face(fake, mask, seed)
        return [
            (real_face, 0, empty_mask, True, NO_DOMAIN),
            (fake_face, 1, fake_mask, mask is not None, domain),
        ]

    def _sample_real_face(self, rng: np.random.Generator) -> FaceCrop:
        index = rng.choice(len(self.real_entries), p=self.real_probabilities)
        return load_faces(self.real_entries[index], rng)[0]

    def _synthesize_pair(self, rng: np.random.Generator, restyle: StyleTransform) -> FacePair:
        settings = self._recipe.synthesiser
        if settings.redrawing and rng.random() < settings.redrawing.share:
            index = rng.integers(len(self.reconstruction_entries))
            crop = load_faces(self.reconstruction_entries[index], rng)[0]
            assert crop.paired_real is not None
            assert crop.landmarks is not None
            real, fake, mask = face_synthesis.blend_reconstruction(
                crop.paired_real, crop.image, crop.landmarks, rng
            )
        else:
            crop = self._sample_real_face(rng)
            assert crop.landmarks is not None
            use_warp = rng.random() < settings.warp_share
            synthesize = (
                face_synthesis.synthesize_warp_blend if use_warp else face_synthesis.synthesize_self_blend
            )
            real, fake, mask = synthesize(crop.image, crop.landmarks, rng, restyle)
        binary_mask = (mask > 0.3 * mask.max()).astype(np.float32)
        return replace(crop, image=real), replace(crop, image=fake), binary_mask

    def _load_pair(self, domain: int, rng: np.random.Generator) -> FacePair:
        fakes = self._fake_groups[domain - 1]
        example = fakes[rng.integers(len(fakes))]
        fake = load_faces(self._entries[example], rng)[0]
        if fake.paired_real is not None:
            return (
                replace(fake, image=fake.paired_real),
                fake,
                compute_difference_mask(fake.image, fake.paired_real),
            )
        if example.original_key in self._real_entry_by_key:
            return load_faces(self._real_entry_by_key[example.original_key], rng)[0], fake, None
        # A real face of the same source shares the fake's encoding and framing, which then predict no label.
        reals = self._reals_by_source.get(example.source, [])
        if rng.random() < len(reals) / (len(reals) + _SAME_SOURCE_HALF_COUNT):
            return load_faces(self._entries[reals[rng.integers(len(reals))]], rng)[0], fake, None
        return self._sample_real_face(rng), fake, None

    def _augment_face(
        self, crop: FaceCrop, mask: np.ndarray | None, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        x, y = np.array(crop.box.center) + rng.uniform(-0.06, 0.06, 2) * crop.box.width
        box = make_square_box((x, y), crop.box.width * rng.uniform(0.88, 1.15))
        is_flipped = rng.random() < 0.5
        image = crop.image
        if rng.random() < _ROTATION_PROBABILITY:
            degrees = rng.uniform(-_MAX_ROTATION_DEGREES, _MAX_ROTATION_DEGREES)
            image = augmentation.rotate_image(image, crop.box.center, degrees)
            mask = None if mask is None else augmentation.rotate_image(mask, crop.box.center, degrees)
        image = _degrade_image(image, rng)
        face = crop_face(image, box.scale_coordinates(len(image) / len(crop.image)), self._image_size)
        if mask is None:
            face_mask = np.zeros(face.shape[:2], bool)
        else:
            face_mask = crop_face(mask, box, self._image_size) > 0.5
        return (face[:, ::-1], face_mask[:, ::-1]) if is_flipped else (face, face_mask)


def _degrade_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply random benign transformations. Generators in the same state select the same ones."""
    selectors, strengths = rng.random(7), rng.random(6)
    if selectors[0] < 0.5:
        image = augmentation.jitter_color(image, rng)
    if selectors[1] < 0.12:
        image = augmentation.sharpen_image(image, 0.3 + strengths[0])
    elif selectors[1] < 0.2:
        image = augmentation.reduce_resolution(image, 1.3 + 1.2 * strengths[0])
    if selectors[2] < 0.08:  # a phone's denoiser smooths skin
        image = cv2.bilateralFilter(image, 5, 10 + 30 * strengths[1], 3)
    if selectors[6] < 0.25:
        image = augmentation.blur_chroma(image, 0.6 + 1.6 * strengths[5])
    if selectors[3] < 0.35:
        size = max(round(len(image) * (0.4 + 0.5 * strengths[2]) / 2) * 2, min(len(image), 96))
        image = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    if selectors[4] < 0.08:
        noise = rng.standard_normal((*image.shape[:2], 1), np.float32) * (1 + 5 * strengths[3])
        image = (image + noise).clip(0, 255).astype(np.uint8)
    crf = 14 + 17 * strengths[4]
    if selectors[5] < 0.08:
        return augmentation.compress_at_low_contrast(image, rng.uniform(0.45, 0.7), crf - 5)
    if selectors[5] < 0.3:
        return augmentation.compress_as_inter_frame(image, rng.uniform(-2, 2, 2), crf)
    if selectors[5] < 0.55:
        return augmentation.compress_h264([image], crf)[0]
    return augmentation.compress_jpeg(image, int(40 + 55 * strengths[4])) if selectors[5] < 0.7 else image


def _normalize_weights(weights: list[float]) -> np.ndarray:
    return np.divide(weights, sum(weights))
