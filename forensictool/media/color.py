"""Converting decoded frames to 8-bit SDR RGB.

swscale converts the common YCbCr matrices. It rejects YCgCo, ICtCp and constant luminance, and its tone
mapping spends seconds on tables for each frame size, so those are implemented here. Matrices and transfer
characteristics are numbered as in ITU-T H.273.
"""

from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from forensictool.errors import InputError

PQ, HLG = 16, 18
UNSPECIFIED, YCGCO, BT2020_CONSTANT_LUMINANCE, ICTCP = 2, 8, 10, 14
_SWSCALE_MATRICES = {0, 1, UNSPECIFIED, 4, 5, 6, 7, 9}
_BT601 = 6  # the same coefficients as 5, and swscale's default
_PLANAR_FORMATS = {f"{prefix}{layout}p" for prefix in ("yuv", "yuvj") for layout in (420, 422, 444)}
_CUSTOM_MATRICES = {YCGCO, BT2020_CONSTANT_LUMINANCE, ICTCP}
_UNSUPPORTED_MATRIX_NAMES = {
    11: "SMPTE ST 2085",
    12: "chroma-derived non-constant luminance",
    13: "chroma-derived constant luminance",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}

_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_TONE_CURVE_KNEE = 0.75
_DISPLAY_GAMMA = 2.4  # ITU-R BT.1886
_HLG_SYSTEM_GAMMA = 1.2
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_YCGCO_TO_RGB = np.array([[1.0, -1, 1], [1, 1, 0], [1, -1, -1]])
# ITU-R BT.2100 gives these three in the forward direction.
_LMS_TO_RGB = np.linalg.inv(np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096)
_PQ_ICTCP_TO_LMS = np.linalg.inv(
    np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
)
_HLG_ICTCP_TO_LMS = np.linalg.inv(
    np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096
)


def check_color_matrix(path: Path, frame: av.VideoFrame) -> None:
    """Raise `InputError` if the matrix coefficients of `frame` cannot be converted to RGB."""
    if name := _UNSUPPORTED_MATRIX_NAMES.get(frame.colorspace):
        raise InputError(
            "unsupported",
            f"{path}: its colour matrix, {name} (H.273 value {frame.colorspace}), is not supported. "
            "Analyse a copy converted to BT.709.",
        )


def detach_custom_matrix(frame: av.VideoFrame) -> int | None:
    """Clear a matrix tag that swscale rejects from `frame`, and return it if `convert_to_rgb` implements it.

    Reserved values are treated as unspecified, as players treat them.
    """
    if (matrix := frame.colorspace) in _SWSCALE_MATRICES:
        return None
    frame.colorspace = UNSPECIFIED
    return matrix if matrix in _CUSTOM_MATRICES and not frame.format.is_rgb else None


def convert_to_rgb(
    frame: av.VideoFrame, size: tuple[int, int], scaler: VideoReformatter, custom_matrix: int | None
) -> np.ndarray:
    """Return `frame` scaled to `size` (width, height), as (height, width, 3) uint8 RGB.

    `custom_matrix` is the result of `detach_custom_matrix(frame)`.
    """
    interpolation = Interpolation.AREA if size[0] < frame.width else Interpolation.BICUBIC
    is_hdr = frame.color_trc in (PQ, HLG)
    pixel_format = "yuv444p16le" if custom_matrix else "rgb48le" if is_hdr else "rgb24"
    scaled = scaler.reformat(frame, *size, pixel_format, interpolation=interpolation, threads=1)
    if not custom_matrix:
        return _tone_map_hdr(scaled.to_ndarray(), frame.color_trc) if is_hdr else scaled.to_ndarray()
    rgb = _invert_matrix(_normalize_planes(scaled), custom_matrix, frame.color_trc)
    if is_hdr:
        return _tone_map_hdr(_quantize_to_uint16(rgb), frame.color_trc)
    return cv2.convertScaleAbs(rgb.clip(0, 1), alpha=255)


def get_luma_matrix(frame: av.VideoFrame) -> int | None:
    """Return the matrix that defines the luma plane of `frame`, or None unless it is 8-bit SDR YCbCr."""
    if frame.format.name not in _PLANAR_FORMATS or frame.color_trc in (PQ, HLG) or not frame.colorspace:
        return None
    return _BT601 if frame.colorspace in (UNSPECIFIED, 5) else frame.colorspace


def convert_to_luma(frame: av.VideoFrame, size: tuple[int, int], scaler: VideoReformatter) -> np.ndarray:
    """Return the luma plane of `frame` scaled to `size` (width, height), as full-range uint8.

    `frame` must have a `get_luma_matrix`.
    """
    if size != (frame.width, frame.height):
        frame = scaler.reformat(frame, *size, interpolation=Interpolation.BICUBIC, threads=1)
    plane = frame.planes[0]
    luma = np.ndarray((frame.height, frame.width), np.uint8, plane, strides=(plane.line_size, 1))
    if frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj"):
        return luma.copy()
    return cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219)


def _normalize_planes(frame: av.VideoFrame) -> np.ndarray:
    """Return a yuv444p16le frame as (height, width, 3) float32: luma from 0 to 1, chroma within ±0.5."""
    planes = [
        np.frombuffer(plane, "<u2").reshape(frame.height, -1)[:, : frame.width] for plane in frame.planes
    ]
    is_full_range = frame.color_range == ColorRange.JPEG
    offsets = np.array([0 if is_full_range else 16, 128, 128], np.float32)
    ranges = np.array([255, 255, 255] if is_full_range else [219, 224, 224], np.float32)
    return (np.dstack(planes).astype(np.float32) / 256 - offsets) / ranges


def _invert_matrix(components: np.ndarray, matrix: int, transfer: int) -> np.ndarray:
    """Return nonlinear RGB, nominally from 0 to 1, for the output of `_normalize_planes`."""
    if matrix == YCGCO:
        return cv2.transform(components, _YCGCO_TO_RGB)
    linear_table = _build_linear_table(transfer)
    if matrix == ICTCP:
        lms = cv2.transform(components, _HLG_ICTCP_TO_LMS if transfer == HLG else _PQ_ICTCP_TO_LMS)
        linear_rgb = cv2.transform(linear_table[_quantize_to_uint16(lms)], _LMS_TO_RGB)
    else:  # ITU-R BT.2020, table 4
        luma, cb, cr = np.moveaxis(components, -1, 0)
        signals = (
            luma,
            luma + cb * np.where(cb <= 0, 1.9404, 1.5816),
            luma + cr * np.where(cr <= 0, 1.7184, 0.9936),
        )
        luminance, blue, red = (linear_table[_quantize_to_uint16(signal)] for signal in signals)
        linear_rgb = np.dstack([red, (luminance - 0.2627 * red - 0.0593 * blue) / 0.6780, blue])
    return np.searchsorted(linear_table, linear_rgb).astype(np.float32) / 65535


def _quantize_to_uint16(signal: np.ndarray) -> np.ndarray:
    return np.rint(signal.clip(0, 1) * 65535).astype(np.uint16)


def _tone_map_hdr(rgb48: np.ndarray, transfer: int) -> np.ndarray:
    linear = cv2.transform(_build_display_table(transfer)[rgb48], _BT2020_TO_BT709).clip(0)
    # Highlights above the knee are compressed rather than clipped.
    knee = _TONE_CURVE_KNEE
    compressed = np.minimum(linear, knee) + (1 - knee) * np.tanh((linear - knee).clip(0) / (1 - knee))
    return cv2.convertScaleAbs(cv2.pow(compressed, 1 / _DISPLAY_GAMMA), alpha=255)


@cache
def _build_display_table(transfer: int) -> np.ndarray:
    """Return the display luminance of each 16-bit PQ or HLG code value, with 1 for reference white."""
    linear = _linearize_signal(transfer)
    nits = 10_000 * linear if transfer == PQ else 1000 * linear**_HLG_SYSTEM_GAMMA
    return (nits / _REFERENCE_WHITE_NITS).astype(np.float32)


@cache
def _build_linear_table(transfer: int) -> np.ndarray:
    return _linearize_signal(transfer).astype(np.float32)


def _linearize_signal(transfer: int) -> np.ndarray:
    """Return linear light, from 0 to 1, for each 16-bit code value (ITU-R BT.2100, or BT.2020 for SDR)."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        return ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    if transfer == HLG:
        return np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
    return np.where(signal < 0.08145, signal / 4.5, ((signal + 0.0993) / 1.0993) ** (1 / 0.45))
