"""Synthetic edits of a video patch, with exact masks."""

from dataclasses import dataclass

import cv2
import numpy as np

from forensictool.training import augmentation, graphics, text_synthesis

EDIT_PROBABILITIES = {
    "splice": 0.11,
    "removal": 0.25,
    "swap": 0.11,
    "reenactment": 0.08,
    "recolor": 0.03,
    "small-patch": 0.13,
    "text-change": 0.14,
    "caption": 0.05,
    "caption-bar": 0.04,
    "watermark": 0.06,
}
# Mean 8-bit difference inside a mask. Weaker edits would train the network to flag noise.
_MIN_DIFFERENCE, _MIN_SMALL_PATCH_DIFFERENCE = 2.5, 14
_MAX_INPAINTED_AREA = 1500  # pixels; a larger region is downscaled to it


@dataclass(frozen=True)
class PatchPair:
    suspect: np.ndarray  # T×S×S×3 uint8 RGB
    original: np.ndarray
    masks: np.ndarray  # T×S×S float32: 1 where `suspect` was changed, else 0


def synthesize_edit(
    kind: str, frames: np.ndarray, donor: np.ndarray, rng: np.random.Generator
) -> PatchPair | None:
    """Return `frames` with and without an edit of `kind`, or None if the edit is too faint to label.

    `kind` is a key of `EDIT_PROBABILITIES`. `frames` and `donor` are T×S×S×3 RGB. `donor` is the pasted
    content: for a reenactment the same scene at another time, and otherwise other footage.
    """
    original = frames
    match kind:
        case "text-change":
            suspect, original, masks = text_synthesis.change_text(frames, rng)
        case "caption" | "caption-bar" | "watermark":
            if kind == "watermark":
                suspect, masks = text_synthesis.add_watermark(frames, rng)
            else:
                suspect, masks = text_synthesis.add_caption(frames, rng, has_bar=kind == "caption-bar")
            if rng.random() < 0.2:  # only the original carries the overlay
                suspect, original = original, suspect
        case "reenactment":
            suspect, masks = _simulate_reenactment(frames, donor, rng)
        case _:
            suspect, original, masks = _edit_region(kind, frames, donor, rng)
    masks = np.broadcast_to(masks, frames.shape[:3])
    min_difference = _MIN_SMALL_PATCH_DIFFERENCE if kind == "small-patch" else _MIN_DIFFERENCE
    is_edited = masks > 0
    if not is_edited.any() or cv2.absdiff(suspect[is_edited], original[is_edited]).mean() < min_difference:
        return None
    return PatchPair(suspect, original, masks)


def restrict_edit(pair: PatchPair, start: int, stop: int) -> PatchPair:
    """Return `pair` with its edit only in the frames from index `start` up to, but excluding, `stop`."""
    suspect, masks = pair.original.copy(), np.zeros_like(pair.masks)
    suspect[start:stop], masks[start:stop] = pair.suspect[start:stop], pair.masks[start:stop]
    return PatchPair(suspect, pair.original, masks)


def _edit_region(
    kind: str, frames: np.ndarray, donor: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Replace the content of a random static or moving shape. Returns the suspect, original and masks."""
    size = frames.shape[1]
    radius_range = (2, 10) if kind == "small-patch" else (9, 0.55 * size)  # pixels
    shape_mask = graphics.render_random_shape(size, rng, np.exp(rng.uniform(*np.log(radius_range))))
    velocity = rng.normal(0, 1.5, 2) * (rng.random() < 0.6)  # pixels per frame
    masks = np.stack([_translate_image(shape_mask, velocity * index) for index in range(len(frames))])
    is_feathered = kind == "swap" or (kind != "small-patch" and rng.random() < 0.25)
    alpha = _blur_masks(masks, rng.uniform(1, 4)) if is_feathered else masks
    if kind == "swap":
        content = _simulate_swap(frames, rng)
    elif kind == "recolor":
        content = augmentation.jitter_color(frames[..., rng.permutation(3)], rng, 2)
    elif kind == "removal" or (kind == "small-patch" and rng.random() < 0.3):
        if rng.random() < 0.25:  # an object on the background, removed with a margin around it
            kernel = np.ones((rng.integers(3, 12),) * 2)
            object_masks = np.stack([cv2.erode(mask, kernel) for mask in masks])
            frames = graphics.blend_images(frames, donor, object_masks)
        content = _simulate_removal(frames, masks, rng)
    else:
        content = rng.integers(0, 256, 3) if rng.random() < 0.15 else donor
    return graphics.blend_images(frames, content, alpha), frames, masks


def _blur_masks(masks: np.ndarray, sigma: float) -> np.ndarray:
    return np.stack([cv2.GaussianBlur(mask, (0, 0), sigma) for mask in masks])


def _translate_image(image: np.ndarray, offset: np.ndarray) -> np.ndarray:
    matrix = np.column_stack([np.eye(2), offset])
    return cv2.warpAffine(
        image, matrix, image.shape[1::-1], flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT
    )


def _simulate_removal(frames: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return fill content for `masks`, made by cloning, blurring, pixelation or inpainting."""
    if (selector := rng.random()) < 0.22:
        offset = rng.uniform(6, 40, 2) * rng.choice([-1, 1], 2)
        return np.stack([_translate_image(frame, offset) for frame in frames])
    if selector < 0.34:
        factor = rng.uniform(4, 20)
        return np.stack([augmentation.reduce_resolution(frame, factor) for frame in frames])
    if selector < 0.4:
        block_count = round(frames.shape[1] / rng.uniform(4, 16))
        blocks = (cv2.resize(frame, (block_count,) * 2, interpolation=cv2.INTER_AREA) for frame in frames)
        return np.stack([cv2.resize(x, frames.shape[1:3], interpolation=cv2.INTER_NEAREST) for x in blocks])
    method = cv2.INPAINT_TELEA if rng.random() < 0.7 else cv2.INPAINT_NS
    return np.stack([_inpaint_frame(frame, mask, method) for frame, mask in zip(frames, masks, strict=True)])


def _inpaint_frame(frame: np.ndarray, mask: np.ndarray, method: int) -> np.ndarray:
    """Inpaint S×S `mask` with OpenCV's `method`, at a resolution that bounds the cost of a large mask."""
    scale = min(1.0, np.sqrt(_MAX_INPAINTED_AREA / (mask.sum() + 1)))
    size = (round(len(frame) * scale),) * 2
    scaled_mask = (cv2.resize(mask, size, interpolation=cv2.INTER_AREA) > 0).astype(np.uint8)
    inpainted = cv2.inpaint(cv2.resize(frame, size, interpolation=cv2.INTER_AREA), scaled_mask, 2, method)
    return cv2.resize(inpainted, mask.shape)


def _simulate_reenactment(
    frames: np.ndarray, donor: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Blend in an ellipse of `donor` where it differs most, as lip-sync replaces a mouth.

    Returns the edited frames and the S×S mask.
    """
    difference = cv2.absdiff(frames[0], donor[0]).mean(2, np.float32)
    center = cv2.minMaxLoc(cv2.blur(difference, (25, 25), borderType=cv2.BORDER_CONSTANT))[3]
    axes = (rng.uniform(8, 36) * np.array([1, rng.uniform(0.5, 1.1)])).astype(int).tolist()
    mask = cv2.ellipse(np.zeros_like(difference), center, axes, 0, 0, 360, 1, -1)
    factor = rng.uniform(1, 2.5)
    content = np.stack([augmentation.reduce_resolution(frame, factor) for frame in donor])
    return graphics.blend_images(frames, content, cv2.GaussianBlur(mask, (0, 0), rng.uniform(1, 4))), mask


def _simulate_swap(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `frames` with the slight warp, blur and color shift of a face swap."""
    size = frames.shape[1]
    displacement = cv2.resize(
        rng.normal(0, rng.uniform(1, 4), (8, 8, 2)), (size, size), interpolation=cv2.INTER_CUBIC
    )
    grid = (np.mgrid[:size, :size].T + displacement).astype(np.float32)
    factor = rng.uniform(1, 2.5)
    warped = [
        cv2.remap(frame, grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT) for frame in frames
    ]
    blurred = np.stack([augmentation.reduce_resolution(frame, factor) for frame in warped])
    return augmentation.jitter_color(blurred, rng, rng.uniform(0.1, 0.6))
