"""Benign conversions of T×S×S×3 uint8 RGB stacks, whose residue the localizer must not mark."""

from collections.abc import Callable, Collection
from fractions import Fraction

import av
import cv2
import numpy as np

from forensictool.media.clip import Size
from forensictool.training import augmentation

type Conversion = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def resize_frames(frames: np.ndarray, size: Size, interpolation: int | None = None) -> np.ndarray:
    """Resize each of `frames` to `size` (width, height), by default by area to shrink and else bilinearly."""
    if interpolation is None:
        interpolation = cv2.INTER_AREA if size[0] < frames.shape[2] else cv2.INTER_LINEAR
    return np.stack([cv2.resize(frame, size, interpolation=interpolation) for frame in frames])


def _to_uint8(values: np.ndarray) -> np.ndarray:
    return (values + 0.5).clip(0, 255).astype(np.uint8)


def _blend_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mix in each frame's neighbor, in every row or, as interlacing does, in alternate rows."""
    weights = np.zeros((len(frames), frames.shape[1], 1, 1), np.float32)
    weights[:, :: rng.choice([1, 1, 2])] = rng.uniform(0.05, 0.4, (len(frames), 1, 1, 1))
    neighbors = frames[[*range(1, len(frames)), max(0, len(frames) - 2)]]
    return _to_uint8(frames + weights * (neighbors.astype(np.float32) - frames))


def _recolor_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return augmentation.jitter_color(frames, rng, rng.uniform(0.5, 1.8))


def _grade_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change hue and saturation strongly, or raise contrast until shadows and highlights clip."""
    if rng.random() < 0.45:
        return _to_uint8((frames - np.float32(128)) * rng.uniform(1.1, 1.6) + rng.uniform(100, 156))
    hsv = cv2.cvtColor(np.concatenate(frames).astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + rng.normal(0, 20)) % 360
    hsv[..., 1] = (hsv[..., 1] * max(0, rng.uniform(-0.4, 2))).clip(0, 1)
    graded = _to_uint8(255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).reshape(frames.shape)
    return augmentation.jitter_color(graded, rng, rng.uniform(0, 2.5))


def _add_vignette(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a gain that falls with the distance from a point in or near the patch."""
    y, x = np.mgrid[0 : 1 : frames.shape[1] * 1j, 0 : 1 : frames.shape[2] * 1j]
    center_y, center_x = rng.uniform(-1, 2, 2)
    falloff = ((y - center_y) ** 2 + (x - center_x) ** 2) ** rng.uniform(1, 2)
    gain = 1 - rng.uniform(-0.1, 0.4) * falloff / falloff.max()
    return _to_uint8(frames * gain[..., None].astype(np.float32))


def _fade_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gains = rng.uniform(0.4, 0.9) + rng.uniform(-0.025, 0.025) * np.arange(len(frames))
    return _to_uint8(frames * gains[:, None, None, None].astype(np.float32))


def _sharpen_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    amount, sigma = rng.uniform(0.3, 1.8), rng.uniform(0.6, 2.5)
    return np.stack([augmentation.sharpen_image(frame, amount, sigma) for frame in frames])


def _denoise_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    selector, strength = rng.random(), rng.uniform(0.3, 1)
    if selector < 0.4:
        return np.stack([cv2.bilateralFilter(frame, 5, 40 * strength, 2) for frame in frames])
    if selector < 0.55:
        return np.stack([cv2.medianBlur(frame, 3) for frame in frames])
    return np.stack([cv2.GaussianBlur(frame, (0, 0), 1.8 * strength) for frame in frames])


def _add_grain(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add static or temporal noise, in luma or per channel, of up to 2 pixels in size."""
    side = round(frames.shape[1] / max(1, rng.uniform(0, 2)))
    shape = rng.choice([1, len(frames), len(frames)]), side, side, rng.choice([1, 3])
    noise = resize_frames(rng.standard_normal(shape, np.float32), frames.shape[2:0:-1])
    return _to_uint8(frames + rng.uniform(2, 14) * noise.reshape(len(noise), *frames.shape[1:3], -1))


def _misalign_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a smooth subpixel warp with jitter per frame, as registration and lens correction leave."""
    size, sigma = frames.shape[2:0:-1], rng.choice([0.15, 0.3, 0.6])  # pixels
    knots = rng.normal(0, sigma, 2) + rng.normal(0, sigma / 2, (3, 3, 2))
    grid = (np.mgrid[: size[0], : size[1]].T + cv2.resize(knots, size)).astype(np.float32)
    offsets = rng.normal(0, sigma / 3, (len(frames), 2)).astype(np.float32)
    return np.stack(
        [
            cv2.remap(frame, grid + offset, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
            for frame, offset in zip(frames, offsets, strict=True)
        ]
    )


def _rescale_frames(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Downscale and upscale with random kernels, which alias as fast scalers do."""
    kernels = cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_NEAREST_EXACT
    down_index, up_index = rng.choice(4, 2, p=[0.25, 0.3, 0.35, 0.1])
    side = round(frames.shape[1] * rng.uniform(0.4, 0.95))
    downscaled = resize_frames(frames, (side, side), kernels[down_index])
    return resize_frames(downscaled, frames.shape[2:0:-1], kernels[up_index])


def _compress_h264(frames: np.ndarray, rng: np.random.Generator, crf: float) -> np.ndarray:
    """Compress at a random resolution, because frames are not always compared at their coded size."""
    side = 2 * round(frames.shape[1] / 2 * rng.choice([1, 1, 1, 1, 0.7, 0.5, 1.4]))
    decoded = augmentation.compress_h264(list(resize_frames(frames, (side, side))), crf)
    return resize_frames(decoded, frames.shape[2:0:-1], cv2.INTER_CUBIC if side < frames.shape[1] else None)


def _compress_with_other_codec(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `frames` after a round trip through MPEG-4, MPEG-2, VP9, HEVC or JPEG."""
    strength = rng.random()
    quantizer = str(round(3 + 17 * strength))
    mpeg_options = {"qmin": quantizer, "qmax": quantizer}
    x265_parameters = f"crf={22 + 16 * strength:.0f}:log-level=none:pools=none:frame-threads=1"
    vp9_options = {"crf": str(round(30 + 28 * strength)), "b": "0", "deadline": "realtime", "cpu-used": "8"}
    codecs = [
        ("mpeg4", "mpeg4", mpeg_options),
        ("mpeg2video", "mpeg2video", mpeg_options),
        ("libvpx-vp9", "vp9", vp9_options),
        ("libx265", "hevc", {"preset": "ultrafast", "x265-params": x265_parameters}),
    ]
    if (index := rng.integers(len(codecs) + 1)) == len(codecs):
        return np.stack([augmentation.compress_jpeg(frame, round(85 - 65 * strength)) for frame in frames])
    encoder_name, decoder_name, options = codecs[index]
    encoder, decoder = av.CodecContext.create(encoder_name, "w"), av.CodecContext.create(decoder_name, "r")
    assert isinstance(encoder, av.VideoCodecContext) and isinstance(decoder, av.VideoCodecContext)
    encoder.height, encoder.width = frames.shape[1:3]
    encoder.pix_fmt, encoder.time_base, encoder.framerate = "yuv420p", Fraction(1, 25), Fraction(25)
    encoder.options, encoder.thread_count, decoder.thread_count = dict(options), 1, 1
    packets = []
    for frame_index, rgb in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
        frame.pts = frame_index
        packets += encoder.encode(frame)
    decoded = [
        frame for packet in (*packets, *encoder.encode(None), None) for frame in decoder.decode(packet)
    ]
    return np.stack([frame.to_ndarray(format="rgb24") for frame in decoded])


# Each conversion with its probability, in the order of application.
CONVERSIONS: dict[str, tuple[Conversion, float]] = {
    "blending": (_blend_frames, 0.08),
    "recoloring": (_recolor_frames, 0.1),
    "strong-recoloring": (_grade_frames, 0.12),
    "vignette": (_add_vignette, 0.1),
    "fade": (_fade_frames, 0.03),
    "denoising": (_denoise_frames, 0.08),
    "sharpening": (_sharpen_frames, 0.1),
    "misalignment": (_misalign_frames, 0.35),
    "rescaling": (_rescale_frames, 0.12),
    "grain": (_add_grain, 0.1),
    "other-codec": (_compress_with_other_codec, 0.16),
    "low-bitrate": (lambda frames, rng: _compress_h264(frames, rng, rng.uniform(32, 42)), 0.15),
    "h264": (lambda frames, rng: _compress_h264(frames, rng, rng.uniform(16, 32)), 0.62),
}


def sample_conversions(rng: np.random.Generator) -> list[str]:
    """Return keys of `CONVERSIONS`, each drawn independently with its probability."""
    return [name for name, (_, probability) in CONVERSIONS.items() if rng.random() < probability]


def apply_conversions(frames: np.ndarray, names: Collection[str], rng: np.random.Generator) -> np.ndarray:
    """Return `frames` after the `CONVERSIONS` in `names`, each at a random strength. S must be even."""
    for name, (convert, _) in CONVERSIONS.items():
        if name in names:
            frames = convert(frames, rng)
    return frames


def degrade_original(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `frames`, sometimes with grain or compression: an archived original may be a copy too."""
    if rng.random() < 0.04:
        frames = _add_grain(frames, rng)
    return _compress_h264(frames, rng, rng.uniform(18, 32)) if rng.random() < 0.15 else frames
