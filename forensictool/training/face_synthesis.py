"""Synthetic fakes from one genuine face: self-blends (SBI), warping artifacts (FWA) and VAE reconstructions.

`face` is an S×S×3 RGB image and `landmarks` its 68×2 points. Each function returns the real image, the fake
image and an S×S alpha mask; the two images differ only where the mask is above zero.
"""

from collections.abc import Callable

import cv2
import numpy as np

from forensictool.training import augmentation, graphics

type StyleTransform = Callable[[np.ndarray], np.ndarray] | None  # applied to the source image of a blend
type Forgery = tuple[np.ndarray, np.ndarray, np.ndarray]

_BLEND_RATIOS = (0.25, 0.5, 0.75, 1, 1, 1)
_FULL_RECONSTRUCTION_PROBABILITY = 0.15  # reenactment generates the whole image, with no blending boundary
_BROWS, _LOWER_LIP, _LOWER_FACE = np.arange(17, 27), np.arange(54, 60), np.r_[3:14, 30]


def synthesize_self_blend(
    face: np.ndarray, landmarks: np.ndarray, rng: np.random.Generator, restyle: StyleTransform = None
) -> Forgery:
    """Blend the face with a slightly displaced copy that differs in color and sharpness."""
    source, target = _jitter_appearance(face, rng), face
    if rng.random() < 0.5:
        source, target = target, source
    source = restyle(source) if restyle else source
    points = _sample_region(landmarks, rng, (0.55, 0.25, 0.2))
    size = len(face)
    scale = rng.uniform(0.95, 1 / 0.95)
    transform = cv2.getRotationMatrix2D((size / 2, size / 2), 0, scale)
    transform[:, 2] += rng.uniform(-1, 1, 2) * (0.03, 0.015) * size
    source = cv2.warpAffine(source, transform, (size, size), borderMode=cv2.BORDER_REFLECT)
    mask = cv2.warpAffine(_fill_convex_hull(points, size), transform, (size, size))
    mask = _feather_mask(_deform_mask(mask, rng), rng) * rng.choice(_BLEND_RATIOS)
    return target, graphics.blend_images(target, source, mask), mask


def synthesize_warp_blend(
    face: np.ndarray, landmarks: np.ndarray, rng: np.random.Generator, restyle: StyleTransform = None
) -> Forgery:
    """Blend in a copy of the face that was downsampled to a width of 64 to 128 pixels and blurred."""
    size = len(face)
    face_width = max(float(np.ptp(landmarks[:, 0])), 1)
    reduced_size = max(8, round(size * min(rng.uniform(64, 128) / face_width, 1)))
    source = restyle(face) if restyle else face
    downsampled = cv2.resize(source, (reduced_size, reduced_size), interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(downsampled, (5, 5), 0)
    source = augmentation.jitter_color(cv2.resize(blurred, (size, size)), rng, 0.3)
    points = landmarks[np.r_[_BROWS, _LOWER_LIP]] if rng.random() < 0.5 else landmarks
    mask = cv2.GaussianBlur(_fill_convex_hull(points, size), (0, 0), size * rng.uniform(0.003, 0.02))
    return face, graphics.blend_images(face, source, mask), mask


def blend_reconstruction(
    face: np.ndarray, reconstruction: np.ndarray, landmarks: np.ndarray, rng: np.random.Generator
) -> Forgery:
    """Replace the whole image, the face, or only its mouth and jaw, with its VAE `reconstruction`."""
    size = len(face)
    if rng.random() < _FULL_RECONSTRUCTION_PROBABILITY:
        return face, reconstruction, np.ones((size, size), np.float32)
    if rng.random() < 0.4:  # face-swap services apply restoration, so the face is sharper than its frame
        reconstruction = augmentation.sharpen_image(reconstruction, rng.uniform(0.2, 1), size / 200)
    points = _sample_region(landmarks, rng, (0.4, 0.25, 0.35))
    mask = cv2.GaussianBlur(_fill_convex_hull(points, size), (0, 0), size * rng.uniform(0.008, 0.03))
    return face, graphics.blend_images(face, reconstruction, mask), mask


def _jitter_appearance(face: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.3:
        face = (face + rng.uniform(-20, 20, 3)).clip(0, 255).astype(np.uint8)
    face = augmentation.jitter_color(face, rng, 0.5)
    if rng.random() < 0.5:
        return augmentation.reduce_resolution(face, rng.choice((2, 4)))
    return augmentation.sharpen_image(face, rng.uniform(0.5, 2))


def _sample_region(
    landmarks: np.ndarray, rng: np.random.Generator, probabilities: tuple[float, float, float]
) -> np.ndarray:
    """Return the points of the face and forehead, the face, or the lower face, with `probabilities`."""
    forehead = landmarks[_BROWS] + 0.3 * (landmarks[27] - landmarks[8])
    regions = np.vstack([landmarks, forehead]), landmarks, landmarks[_LOWER_FACE]
    return regions[rng.choice(3, p=probabilities)]


def _fill_convex_hull(points: np.ndarray, size: int) -> np.ndarray:
    mask = np.zeros((size, size), np.float32)
    return cv2.fillConvexPoly(mask, cv2.convexHull(points.astype(np.int32)), 1)


def _deform_mask(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = len(mask)
    displacement = 50 * cv2.GaussianBlur(rng.uniform(-1, 1, (size, size, 2)).astype(np.float32), (0, 0), 7)
    grid = np.indices((size, size), np.float32)[::-1].transpose(1, 2, 0)
    return cv2.remap(mask, np.ascontiguousarray(grid + displacement), None, cv2.INTER_LINEAR)


def _feather_mask(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = len(mask)
    erosion_kernel, blur_kernel = (2 * int(radius) + 1 for radius in rng.integers(2, 13, 2))
    working_size = int(rng.integers(192, 257))
    resized = cv2.resize(mask, (working_size, working_size))
    blurred = cv2.GaussianBlur(resized, (erosion_kernel, erosion_kernel), 0)
    eroded = (blurred >= blurred.max() * 0.999).astype(np.float32)
    feathered = cv2.GaussianBlur(eroded, (blur_kernel, blur_kernel), rng.uniform(5, 45))
    return cv2.resize(feathered / feathered.max(), (size, size))
