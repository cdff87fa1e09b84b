"""Benign transformations of uint8 RGB images: color jitter, resampling and compression."""

from collections.abc import Sequence

import cv2
import numpy as np

from forensictool.media import h264


def jitter_color(images: np.ndarray, rng: np.random.Generator, strength: float = 1.0) -> np.ndarray:
    """Apply one random white balance, saturation, contrast, brightness and gamma to …×W×3 `images`."""
    saturation = 1 + strength * rng.uniform(-0.3, 0.3)
    color_matrix = saturation * np.eye(3) + (1 - saturation) * np.array([[0.299, 0.587, 0.114]])
    tone_curve = (np.arange(256)[:, None] / 255) ** np.exp(strength * rng.uniform(-0.25, 0.25))
    tone_curve = (tone_curve - 0.5) * (1 + strength * rng.uniform(-0.2, 0.2)) + 0.5
    tone_curve = tone_curve + strength * (rng.uniform(-0.08, 0.08) + rng.uniform(-0.03, 0.03, 3))
    lookup_table = (255 * tone_curve).round().clip(0, 255).astype(np.uint8)[None]
    rows = np.ascontiguousarray(images).reshape(-1, images.shape[-2], 3)
    return cv2.LUT(cv2.transform(rows, color_matrix), lookup_table).reshape(images.shape)


def reduce_resolution(image: np.ndarray, factor: float) -> np.ndarray:
    """Downsample `image` by `factor`, then upsample it to its original size."""
    height, width = image.shape[:2]
    size = max(2, round(width / factor)), max(2, round(height / factor))
    return cv2.resize(cv2.resize(image, size, interpolation=cv2.INTER_AREA), (width, height))


def rotate_image(image: np.ndarray, center: tuple[float, float], degrees: float) -> np.ndarray:
    """Rotate `image` counter-clockwise about `center` (x, y), and fill its corners by reflection."""
    transform = cv2.getRotationMatrix2D(center, degrees, 1)
    return cv2.warpAffine(image, transform, image.shape[1::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)


def blur_chroma(image: np.ndarray, sigma: float) -> np.ndarray:
    """Blur chroma by `sigma` pixels and keep luma, as repeated chroma subsampling does."""
    planes = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
    planes[..., 1:] = cv2.GaussianBlur(planes[..., 1:], (0, 0), sigma)
    return cv2.cvtColor(planes, cv2.COLOR_YCrCb2RGB)


def sharpen_image(image: np.ndarray, amount: float, sigma: float = 1.0) -> np.ndarray:
    """Apply an unsharp mask with gain `amount` and a Gaussian of `sigma` pixels."""
    return cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), sigma), -amount, 0)


def compress_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    """Return `image` after a JPEG round trip at `quality`, 0 to 100."""
    encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


def compress_as_inter_frame(image: np.ndarray, shift: np.ndarray, crf: float) -> np.ndarray:
    """Compress `image` as predicted from a copy displaced by `shift` (x, y) pixels.

    Most video frames are inter-coded, and they decode smoother than keyframes.
    """
    reference_frame = cv2.warpAffine(
        image, np.c_[np.eye(2), shift], image.shape[1::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT
    )
    return compress_h264([reference_frame, image], crf)[1]


def compress_at_low_contrast(image: np.ndarray, contrast: float, crf: float) -> np.ndarray:
    """Scale by `contrast`, compress and rescale: in HDR and log footage a face spans few code values."""
    scaled = cv2.convertScaleAbs(image, alpha=contrast)
    return cv2.convertScaleAbs(compress_h264([scaled], crf)[0], alpha=1 / contrast)


def compress_h264(frames: Sequence[np.ndarray], crf: float) -> np.ndarray:
    """Return T×H×W×3 `frames` after an x264 round trip at `crf`. H and W must be even."""
    return h264.decode_frames(h264.encode_frames(frames, 25, crf=f"{crf:.1f}", preset="veryfast"))
