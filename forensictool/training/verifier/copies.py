"""Turning an excerpt into a suspect at proxy resolution: framing, edits, overlays and compression."""

from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.media import h264
from forensictool.media.clip import Size, limit_size
from forensictool.media.proxy import CHUNK_FRAMES, INDEX_FPS, MAX_PROXY_SIDE, ProxyVideo
from forensictool.training.verifier.scenes import FRAME_RATE, draw_text, sample_words, warp_smoothly


class Copy(NamedTuple):
    proxy: ProxyVideo
    transform: np.ndarray  # from the copy to the excerpt, as in `geometry`
    excerpt_times_s: np.ndarray  # the time in the excerpt that each proxy frame shows


def encode_original(frames: np.ndarray, rng: np.random.Generator, is_indexed: bool) -> ProxyVideo:
    """Return the proxy that a store keeps of `frames` if `is_indexed`, or else the one of `localize`."""
    size = limit_size(geometry.get_image_size(frames[0]), MAX_PROXY_SIDE, multiple=2)
    indices = np.arange(len(frames))
    options = {"preset": "ultrafast", "qp": "14"}
    if is_indexed:
        indices = np.unique(indices * INDEX_FPS // FRAME_RATE, return_index=True)[1]
        # Chroma, which these frames lack, takes part of a store's 46 kbit/s.
        rate = f"{rng.integers(36, 47)}k"
        options = {"preset": "veryfast", "tune": "psnr", "crf": "22", "maxrate": rate, "bufsize": "48k"}
    resized = [cv2.resize(frames[index], size, interpolation=cv2.INTER_AREA) for index in indices]
    return _encode_proxy(resized, indices, len(frames), options)


def make_copy(excerpt: np.ndarray, rng: np.random.Generator) -> Copy:
    """Return a random repost of `excerpt`, (T, H, W) luma. One frame becomes a screenshot."""
    is_screenshot = len(excerpt) == 1
    source_indices, frame_indices = _sample_timeline(len(excerpt), rng)
    transform, size = _sample_framing(geometry.get_image_size(excerpt[0]), rng, is_screenshot)
    frames = np.stack([geometry.warp_image(excerpt[index], transform, size) for index in source_indices])
    frames[:, ~geometry.compute_valid_mask(transform, size)] = rng.choice([0, 0, 255])
    for edit, video_probability, screenshot_probability in _EDITS:
        if rng.random() < (screenshot_probability if is_screenshot else video_probability):
            frames = edit(frames, rng)
    # A CRF at this size loses as much as one that is about 10 higher at 480p.
    crf = rng.uniform(8, 24) if is_screenshot else rng.triangular(12, 18, 34)
    options = {"preset": str(rng.choice(["ultrafast", "superfast"])), "crf": f"{crf - 6:.1f}"}
    proxy = _encode_proxy(list(frames), frame_indices, frame_indices[-1] + 1, options)
    return Copy(proxy, transform, source_indices / FRAME_RATE)


def _encode_proxy(
    frames: list[np.ndarray], frame_indices: np.ndarray, source_frame_count: int, options: dict[str, str]
) -> ProxyVideo:
    chunks = [
        h264.encode_frames([cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB) for frame in chunk], INDEX_FPS, **options)
        for chunk in batched(frames, CHUNK_FRAMES, strict=False)
    ]
    size = geometry.get_image_size(frames[0])
    return ProxyVideo(
        size, source_frame_count / FRAME_RATE, frame_indices / FRAME_RATE, frame_indices, chunks
    )


def _sample_timeline(frame_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return each copied frame's index in the excerpt, and its time in the copy in frame intervals."""
    indices, selector = np.arange(frame_count), rng.random()
    if frame_count == 1 and selector < 0.1:
        indices = np.zeros(FRAME_RATE, int)  # a video of one frame
    elif frame_count < FRAME_RATE:
        pass
    elif selector < 0.1:
        indices = np.arange(0, frame_count, 2 ** rng.uniform(-0.8, 1)).astype(int)
    elif selector < 0.12:
        indices = indices[::-1]
    elif selector < 0.22:
        pieces = np.array_split(indices, rng.integers(3, 6))
        indices = np.concatenate([pieces[index] for index in rng.permutation(len(pieces))])
    elif selector < 0.37:
        kept = np.arange(rng.random(), frame_count, FRAME_RATE / rng.uniform(10, 20)).astype(int)
        return kept, kept - kept[0]
    return indices, np.arange(len(indices))


def _sample_framing(size: Size, rng: np.random.Generator, is_screenshot: bool) -> tuple[np.ndarray, Size]:
    """Return the transform from a copy to a frame of `size`, and the size of the copy's proxy."""
    width = height = 1.0
    selector = rng.random()
    if selector < (0.35 if is_screenshot else 0.12):
        width = min(1, rng.uniform(0.45, 0.6) * size[1] / size[0])
    elif selector < 0.42:
        width, height = rng.uniform(0.6, 1, 2)
    elif selector < 0.52 and not is_screenshot:
        width, height = rng.permutation([rng.uniform(1.2, 2.2), rng.choice([1, 1, 1.5])])
    left, top = rng.uniform(0.2, 0.8, 2) * (1 - width, 1 - height)
    transform = geometry.make_crop_transform(left, top, width, height)
    if rng.random() < 0.05:
        rotation = cv2.getRotationMatrix2D((0.5, 0.5), rng.uniform(-4, 4), 1)
        transform = transform @ np.vstack([rotation, [0, 0, 1]])
    enlarged_size = round(4 * size[0] * width), round(4 * size[1] * height)
    return transform, limit_size(enlarged_size, MAX_PROXY_SIDE, multiple=2)


def _change_tones(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    curve = 255 * np.linspace(0, 1, 256) ** (2 ** rng.uniform(-0.7, 0.7))
    curve = (curve - 128) * rng.uniform(0.6, 1.4) + rng.uniform(108, 148)
    return curve.clip(0, 255).astype(np.uint8)[frames]


def _change_sharpness(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sigma, amount = rng.uniform(0.4, 1.3), rng.choice([-1, -1, 0.8])
    return np.stack(
        [
            cv2.addWeighted(frame, 1 + amount, cv2.GaussianBlur(frame, (0, 0), sigma), -amount, 0)
            for frame in frames
        ]
    )


def _add_grain(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noise = rng.uniform(1, 5) * rng.standard_normal(frames.shape, np.float32)
    return (frames + noise).clip(0, 255).astype(np.uint8)


def _distort_lens(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a constant warp that no homography undoes."""
    height, width = frames.shape[1:]
    offsets = cv2.resize(rng.normal(0, rng.uniform(0.3, 1.2), (4, 4, 2)), (width, height))
    positions = np.ascontiguousarray(np.mgrid[:width, :height].T + offsets, np.float32)
    return np.stack(
        [
            cv2.remap(frame, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
            for frame in frames
        ]
    )


def _redraw_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate video-to-video editing: the motion stays, but outlines and tones change everywhere."""
    curve = np.interp(np.arange(256), np.linspace(0, 255, 7), np.linspace(20, 235, 7) + rng.normal(0, 30, 7))
    frames = np.stack([cv2.medianBlur(frame, 3) for frame in _distort_lens(frames, rng)])
    return curve.clip(0, 255).astype(np.uint8)[warp_smoothly(list(frames), rng, rng.uniform(0.05, 0.3), 9)]


def _replace_region(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace an ellipse with a warped, blurred or foreign version, as a swap, removal or splice does."""
    height, width = frames.shape[1:]
    center = (rng.uniform(0.3, 0.7, 2) * (width, height)).astype(int).tolist()
    axes = (rng.uniform(0.08, 0.26, 2) * (width, height)).astype(int).tolist()
    mask = cv2.ellipse(np.zeros((height, width), np.uint8), center, axes, 0, 0, 360, 1, -1) > 0
    match rng.integers(3):
        case 0:
            replacement = warp_smoothly(list(frames), rng, rng.uniform(0.3, 1.2), 12)
        case 1:
            replacement = np.stack([cv2.blur(frame, (15, 15)) for frame in frames])
        case _:
            replacement = frames[::-1, ::-1, ::-1]
    return np.where(mask, replacement, frames)


def _add_captions(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a banner, or lines of text that may change."""
    height, width = frames.shape[1:]
    text_height, y = (
        min(height, width) * rng.uniform(0.05, 0.11),
        height * rng.choice([0.12, 0.75, 0.85, 0.92]),
    )
    has_banner, intensity = rng.random() < 0.5, int(rng.integers(0, 120))
    for part in np.array_split(frames, rng.choice([1, 1, 3])):
        text = sample_words(rng, int(rng.integers(2, 6)))
        for frame in part:
            if has_banner:
                frame[max(0, int(y - 1.5 * text_height)) : int(y + 0.7 * text_height)] = intensity
            draw_text(frame, text, (0.06 * width, y), text_height, 255)
    return frames


def _add_player_controls(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a central play button, or the button column and text of a full-screen player."""
    height, width = frames.shape[1:]
    side = min(height, width)
    layer = np.zeros((height, width), np.uint8)  # 0 is transparent
    if height < 1.3 * width or rng.random() < 0.2:
        radius, center = side * rng.uniform(0.06, 0.15), np.array([width, height]) // 2
        cv2.circle(layer, center.tolist(), int(radius), int(rng.integers(1, 180)), -1)
        cv2.fillPoly(
            layer, [(center + radius * np.array([[-0.3, -0.5], [-0.3, 0.5], [0.5, 0]])).astype(np.int32)], 255
        )
        layer[int(0.86 * height) : int(0.96 * height), int(0.03 * width) : int(0.15 * width)] = 1
        draw_text(layer, "0:12", (0.04 * width, 0.94 * height), 0.05 * side, 255)
    else:
        for y in (rng.uniform(0.45, 0.6) + 0.09 * np.arange(4)).tolist():
            cv2.circle(layer, (int(0.92 * width), int(y * height)), int(side * 0.045), 255, -1)
        for y in 0.04, 0.09, 0.9, 0.94:
            origin = rng.uniform(0.03, 0.3) * width, y * height
            draw_text(layer, sample_words(rng, int(rng.integers(1, 5))), origin, 0.045 * side, 255)
        return np.maximum(frames, layer)
    return np.where(layer > 0, layer, frames)


# Each edit with its probability in a video and in a screenshot, in the order of application.
_EDITS = (
    (_redraw_frames, 0.04, 0),
    (_replace_region, 0.16, 0.05),
    (_distort_lens, 0.06, 0.02),
    (_change_tones, 0.3, 0.15),
    (_change_sharpness, 0.25, 0.2),
    (_add_grain, 0.06, 0.03),
    (_add_captions, 0.25, 0.25),
    (_add_player_controls, 0.06, 0.65),
)
