"""The geometric model: a homography after radial lens distortion."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.media.clip import Size

LENS_PARAMETER_COUNT = 4
_MAX_RESCALE = 1.1  # a source this much larger than necessary is warped without downscaling it first
_MAX_LINEAR_OFFSET_PIXELS = 0.1  # from pixel centers, up to which bilinear interpolation does not blur
_RIGID_TRANSFORMS = [
    (mirror @ np.linalg.matrix_power(geometry.QUARTER_TURN, turn_count)).ravel().tolist()
    for mirror in (geometry.IDENTITY, geometry.MIRROR)
    for turn_count in range(4)
]


@dataclass(frozen=True, eq=False)
class Warp:
    """Maps suspect coordinates to original coordinates. Instances are compared and hashed by identity."""

    transform: np.ndarray  # as in `geometry`; applied after the lens distortion
    lens: np.ndarray | None = None  # (LENS_PARAMETER_COUNT,) coefficients of `compute_lens_basis`

    @cached_property
    def is_rigid(self) -> bool:
        """Whether it is an identity, a mirror or a 90° rotation, which need no interpolation."""
        return self.lens is None and self.transform.ravel().tolist() in _RIGID_TRANSFORMS

    def map_points(self, points: np.ndarray, size: Size, source_size: Size) -> np.ndarray:
        """Map `points`, (H, W, 2) float32 pixels of a suspect of `size`, to pixels of `source_size`."""
        if self.lens is not None:
            points = points + compute_lens_basis(points, size) @ self.lens.astype(np.float32)
        return cv2.perspectiveTransform(points, self._compute_pixel_matrix(size, source_size))

    def compute_source_size(self, original_size: Size, size: Size) -> Size:
        """Return the size at which to render an original of `original_size`, to warp it to `size`."""
        if self.is_rigid:
            return size if self.transform[0, 0] else size[::-1]
        source_size = geometry.compute_source_size(original_size, self.transform, size)
        return original_size if (np.divide(original_size, source_size) < _MAX_RESCALE).all() else source_size

    def warp_image(self, image: np.ndarray, size: Size, interpolation: int = cv2.INTER_CUBIC) -> np.ndarray:
        """Resample `image`, an original at about `compute_source_size`, onto a suspect of `size`."""
        source_size = geometry.get_image_size(image)
        if self.lens is not None:
            source_points = _compute_dense_map(self, size, source_size)
            return cv2.remap(image, source_points, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
        if source_size == size and np.array_equal(self.transform, geometry.IDENTITY):
            return image
        matrix = self._compute_pixel_matrix(size, source_size)
        corners = geometry.CORNERS * size
        offsets = geometry.transform_points(matrix, corners) - geometry.transform_points(
            np.vstack([matrix[:2].round(), [0, 0, 1]]), corners
        )
        is_on_grid = np.abs(offsets).max() < _MAX_LINEAR_OFFSET_PIXELS
        flags = (cv2.INTER_LINEAR if is_on_grid else interpolation) | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def compute_valid_mask(self, size: Size, margin: int) -> np.ndarray | None:
        """Return the (H, W) bool mask of the pixels that map into the original, or None if all do.

        The mask is eroded by `margin` pixels.
        """
        if self.lens is not None:
            is_inside = cv2.inRange(_compute_dense_map(self, size, (1, 1)), (-0.5, -0.5), (0.5, 0.5))
            return cv2.erode(is_inside, np.ones((2 * margin + 1,) * 2, np.uint8)) > 0
        corners = geometry.transform_points(self.transform, geometry.CORNERS)
        if np.abs(corners - 0.5).max() < 0.5 + 0.25 / max(size):
            return None
        return geometry.compute_valid_mask(self.transform, size, margin)

    def _compute_pixel_matrix(self, size: Size, source_size: Size) -> np.ndarray:
        to_normalized = np.linalg.inv(geometry.make_pixel_transform(size))
        return geometry.make_pixel_transform(source_size) @ self.transform @ to_normalized


def make_point_grid(size: Size, stride: int = 1) -> np.ndarray:
    """Return every `stride`-th pixel of `size` as (H, W, 2) float32 x and y."""
    return np.dstack(np.meshgrid(*(np.arange(0, side, stride, dtype=np.float32) for side in size)))


def center_points(points: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y of `points`, (..., 2), from the center of `size` and in units of its half diagonal."""
    radius = float(np.hypot(*size)) / 2
    return (points[..., 0] - (size[0] - 1) / 2) / radius, (points[..., 1] - (size[1] - 1) / 2) / radius


def compute_lens_basis(points: np.ndarray, size: Size) -> np.ndarray:
    """Return the pixel displacement of `points`, (..., 2), per lens parameter: (..., 2, parameter_count).

    The parameters are the radial terms of order 3 and 5, and two that move the center of the distortion.
    """
    x, y = center_points(points, size)
    r2, zero = x * x + y * y, np.zeros_like(x)
    rows = [[x * r2, x * r2 * r2, r2, zero], [y * r2, y * r2 * r2, zero, r2]]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1)) * (float(np.hypot(*size)) / 2)


@lru_cache(4)
def _compute_dense_map(warp: Warp, size: Size, source_size: Size) -> np.ndarray:
    return warp.map_points(make_point_grid(size), size, source_size)
