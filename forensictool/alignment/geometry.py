"""Transforms: 3×3 homographies from suspect to original coordinates, both normalized to [0, 1].

Sizes are (width, height) in pixels.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.media.clip import Size

IDENTITY = np.eye(3)
MIRROR = np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]])
QUARTER_TURN = np.array([[0.0, 1, 0], [-1, 0, 1], [0, 0, 1]])
CORNERS = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])


class TransformParameters(NamedTuple):
    """The geometric operations that produce the suspect from the original."""

    mirrored: bool
    degrees: float  # clockwise, after any mirroring
    scale: float
    original_coverage: float  # fraction of the original's area that the suspect shows
    suspect_coverage: float  # fraction of the suspect's area that the original fills


def get_image_size(image: np.ndarray) -> Size:
    return image.shape[1], image.shape[0]


def make_crop_transform(left: float, top: float, width: float, height: float) -> np.ndarray:
    """Return the transform that maps the unit square onto the given rectangle."""
    return np.array([[width, 0, left], [0, height, top], [0, 0, 1]])


def make_pixel_transform(size: Size) -> np.ndarray:
    """Return the transform from normalized coordinates to the pixel centers of an image of `size`."""
    return make_crop_transform(-0.5, -0.5, *size)


def transform_points(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map `points`, (N, 2) as x and y, through `transform`."""
    return cv2.perspectiveTransform(points[None].astype(np.float64), transform)[0]


def compute_overlap_polygon(transform: np.ndarray) -> np.ndarray:
    """Return the (N, 2) vertices, in suspect coordinates, of the area that both frames show."""
    corners = transform_points(np.linalg.inv(transform), CORNERS).astype(np.float32)
    area, polygon = cv2.intersectConvexConvex(cv2.convexHull(corners), CORNERS.astype(np.float32))
    return polygon.reshape(-1, 2) if area > 0 else np.zeros((3, 2), np.float32)


def compute_max_displacement(first: np.ndarray, second: np.ndarray) -> float:
    """Return the largest difference between two transforms, as a fraction of the original's side."""
    points = compute_overlap_polygon(first)
    return float(np.abs(transform_points(first, points) - transform_points(second, points)).max())


def decompose_transform(
    transform: np.ndarray, suspect_size: Size, original_size: Size
) -> TransformParameters:
    """Decompose `transform`, linearized at the center of the overlap."""
    polygon = compute_overlap_polygon(transform)
    center = transform_points(transform, polygon.mean(0, keepdims=True))
    unit_steps = center + np.array([[0, 0], [1, 0], [0, 1]]) / original_size
    points = transform_points(np.linalg.inv(transform), unit_steps) * suspect_size
    x_axis, y_axis = points[1:] - points[0]
    determinant = x_axis[0] * y_axis[1] - x_axis[1] * y_axis[0]
    return TransformParameters(
        bool(determinant < 0),
        math.degrees(math.atan2(-y_axis[0], y_axis[1])),
        math.sqrt(abs(determinant)),
        cv2.contourArea(transform_points(transform, polygon).astype(np.float32)),
        cv2.contourArea(polygon),
    )


def compute_source_size(max_size: Size, transform: np.ndarray, output_size: Size) -> Size:
    """Return the size, at most `max_size`, at which a source image warps to `output_size` at unit scale.

    Warping has no anti-aliasing filter, so the source is first downscaled to this size.
    """
    (a, b, _), (c, d, _), (_, _, w) = transform
    width = abs(w) / math.hypot(a / output_size[0], b / output_size[1])
    height = abs(w) / math.hypot(c / output_size[0], d / output_size[1])
    return max(1, min(max_size[0], round(width))), max(1, min(max_size[1], round(height)))


def warp_image(
    image: np.ndarray, transform: np.ndarray, size: Size, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Resample `image` to `size`. `transform` maps output coordinates to those of `image`."""
    source_size = compute_source_size(get_image_size(image), transform, size)
    if source_size != get_image_size(image):
        image = cv2.resize(image, source_size, interpolation=cv2.INTER_AREA)
    if source_size == size and np.array_equal(transform, IDENTITY):
        return image
    matrix = (
        make_pixel_transform(get_image_size(image)) @ transform @ np.linalg.inv(make_pixel_transform(size))
    )
    return cv2.warpPerspective(
        image, matrix, size, flags=interpolation | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REPLICATE
    )


def compute_valid_mask(transform: np.ndarray, size: Size, margin: int = 0) -> np.ndarray:
    """Return the boolean mask of the pixels of `size` that map into the original, eroded by `margin` px."""
    matrix = make_pixel_transform((512, 512)) @ transform @ np.linalg.inv(make_pixel_transform(size))
    mask = cv2.warpPerspective(
        np.ones((512, 512), np.uint8), matrix, size, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    )
    return cv2.erode(mask, np.ones((2 * margin + 1,) * 2, np.uint8)) > 0
