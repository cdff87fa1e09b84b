"""Whole frames to the square crops that the model reads. Training and detection share these functions."""

from collections.abc import Sequence

import cv2
import numpy as np

from forensictool.media.clip import Frame, Size

CROP_SIDE = 224  # pixels

_RENDERED_SHORT_SIDE = 360  # pixels
_CROP_FRACTION = 0.8  # of the short side; logos and subtitles are mostly outside it
_MAX_BAR_INTENSITY = 12  # 8-bit mean of a row or column of a black bar
_MAX_BAR_FRACTION = 0.36  # of a side, for each bar; 9:16 in 16:9 leaves 0.34


def render_frame(frame: Frame, size: Size) -> np.ndarray:
    """Return `frame`, of a clip of `size`, as (H, W, 3) RGB with a short side of at most 360 pixels."""
    scale = min(1.0, _RENDERED_SHORT_SIDE / min(size))
    return frame.render((round(size[0] * scale), round(size[1] * scale)))


def crop_frames(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Return the centre of the picture in each of `frames`, as (T, CROP_SIDE, CROP_SIDE, 3) uint8 RGB.

    `frames` come from `render_frame`. Black bars that all of them have are not part of the picture.
    """
    gray = np.max([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames], 0)
    height, width = gray.shape
    side = max(1, round(_CROP_FRACTION * min(_measure_picture(gray.mean(axis)) for axis in (0, 1))))
    top, left = (height - side) // 2, (width - side) // 2
    return resize_crops([frame[top : top + side, left : left + side] for frame in frames], CROP_SIDE)


def resize_crops(crops: Sequence[np.ndarray] | np.ndarray, side: int) -> np.ndarray:
    """Return the square RGB `crops`, all of one size, as (T, side, side, 3)."""
    interpolation = cv2.INTER_AREA if len(crops[0]) > side else cv2.INTER_CUBIC
    return np.stack([cv2.resize(crop, (side, side), interpolation=interpolation) for crop in crops])


def _measure_picture(profile: np.ndarray) -> int:
    """Return the length of `profile`, the mean intensity of each row or column, without two equal bars."""
    is_picture = np.maximum(profile, profile[::-1]) > _MAX_BAR_INTENSITY
    bar_length = int(is_picture.argmax())
    return len(profile) - 2 * bar_length * (bar_length <= _MAX_BAR_FRACTION * len(profile))
