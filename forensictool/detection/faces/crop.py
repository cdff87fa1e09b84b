"""Face cropping. The crop geometry is part of the model, so training and inference share this code."""

from typing import NamedTuple

import cv2
import numpy as np

from forensictool.records import Box

CROP_MARGIN = 1.3  # crop side, as a multiple of the face box's width


class OrientedBox(NamedTuple):
    """A face's square `box` in the frame, and the counter-clockwise rotation that makes the face upright."""

    box: Box
    quarter_turns: int = 0


def make_square_box(center: tuple[float, float], side: float) -> Box:
    return Box(center[0] - side / 2, center[1] - side / 2, side, side)


def compute_crop_window(image: np.ndarray, box: Box, margin: float = CROP_MARGIN) -> tuple[int, int, int]:
    """Return (left, top, side), in pixels, of the square `margin` times as wide as `box`.

    The square is shifted, and shrunk if necessary, to lie inside `image`.
    """
    height, width = image.shape[:2]
    side = max(1, min(round(box.width * margin), width, height))
    window = make_square_box(box.center, side)
    return min(max(round(window.x), 0), width - side), min(max(round(window.y), 0), height - side), side


def crop_face(image: np.ndarray, box: Box, size: int, margin: float = CROP_MARGIN) -> np.ndarray:
    """Return the crop window of `box`, resized to (`size`, `size`), with `image`'s channels and dtype."""
    x, y, side = compute_crop_window(image, box, margin)
    interpolation = cv2.INTER_AREA if side > size else cv2.INTER_CUBIC
    return cv2.resize(image[y : y + side, x : x + side], (size, size), interpolation=interpolation)


def rotate_image(image: np.ndarray, quarter_turns: int) -> np.ndarray:
    """Return `image` rotated counter-clockwise by `quarter_turns`, as a contiguous array."""
    return np.ascontiguousarray(np.rot90(image, quarter_turns))


def unrotate_box(box: Box, rotated_image: np.ndarray, quarter_turns: int) -> Box:
    """Map the square `box` in `rotated_image` to the image that `rotate_image` was given."""
    (x, y), (height, width) = box.center, rotated_image.shape[:2]
    for _ in range(quarter_turns):
        x, y, height, width = height - y, x, width, height
    return make_square_box((x, y), box.width) if quarter_turns else box


def crop_upright_face(image: np.ndarray, face: OrientedBox, size: int) -> np.ndarray:
    """Return the `crop_face` of `face`, rotated so that the face is upright."""
    return rotate_image(crop_face(image, face.box, size), face.quarter_turns)
