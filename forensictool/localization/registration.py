"""Fitting a `Warp` to a few hundredths of a working pixel, independently of colors."""

from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.spatial import normalize_local_contrast
from forensictool.localization.robust import compute_inlier_weights
from forensictool.localization.warping import (
    LENS_PARAMETER_COUNT,
    Warp,
    center_points,
    compute_lens_basis,
    make_point_grid,
)

_GRID_SIDE = 128  # sample points along the longer side
_MAX_ITERATIONS = 6
_MAX_LENS_ITERATIONS = 12
_MIN_STEP_PIXELS = 0.02  # at a scale of one pixel
_MIN_GRADIENT = 0.08  # of a textured point, in normalized contrast per pixel
_MIN_TEXTURED_POINTS = 60
_NOISE_FLOOR = 0.002  # squared residual in normalized contrast, below which a fit is no better
_MAX_DRIFT = 0.25  # of the original's side, that one refinement may move a point


class _Level(NamedTuple):
    values: np.ndarray  # (grid_height, grid_width): the suspect's normalized contrast at the sample points
    gradient: np.ndarray  # (grid_height, grid_width, 2), per pixel


class Registrar:
    """Registers original frames to one `suspect` frame. All frames are (H, W) uint8 grayscale."""

    def __init__(self, suspect: np.ndarray) -> None:
        self._suspect, self._size = suspect, geometry.get_image_size(suspect)
        self._stride = max(2, max(self._size) // _GRID_SIDE)
        self._points = make_point_grid(self._size, self._stride)
        self._levels: dict[float, _Level] = {}
        self._sources: dict[tuple[int, float], tuple[np.ndarray, np.ndarray]] = {}

    def compute_cost(self, source: np.ndarray, warp: Warp) -> float:
        """Return the mean log residual of `source` under `warp`, where the suspect has texture."""
        errors, is_valid, _ = self._compute_residual(source, warp, 1)
        is_textured = is_valid & self._find_texture(1)
        if np.count_nonzero(is_textured) < _MIN_TEXTURED_POINTS:
            return np.inf
        return float(np.log(errors[is_textured] + _NOISE_FLOOR).mean())

    def refine_warp(
        self, source: np.ndarray, warp: Warp, sigmas: tuple[float, ...] = (1,), *, with_lens: bool = False
    ) -> Warp:
        """Refine `warp` by robust Gauss-Newton steps, at each scale of `sigmas` (pixels).

        The correction is affine. `with_lens` adds perspective and lens distortion.
        """
        initial = warp
        for sigma in sigmas:
            is_textured = self._find_texture(sigma)
            jacobian = self._compute_jacobian(sigma, is_textured, with_lens)
            for _ in range(_MAX_LENS_ITERATIONS if with_lens else _MAX_ITERATIONS):
                errors, is_valid, residual = self._compute_residual(source, warp, sigma)
                errors, is_valid = errors[is_textured], is_valid[is_textured]
                if np.count_nonzero(is_valid) < _MIN_TEXTURED_POINTS:
                    return initial
                weights = np.zeros_like(errors)
                weights[is_valid] = compute_inlier_weights(errors[is_valid] / 2, _NOISE_FLOOR / 10)
                weighted = jacobian * weights
                normal_matrix = (weighted @ jacobian.T).astype(float) + 1e-4 * np.eye(len(jacobian))
                step = np.linalg.solve(normal_matrix, weighted @ residual[is_textured])
                warp = self._apply_step(warp, step)
                if np.abs(step).max() < _MIN_STEP_PIXELS * sigma**2:
                    break
        corners = [geometry.transform_points(each.transform, geometry.CORNERS) for each in (initial, warp)]
        extent = np.ptp(corners[0], axis=0).max()
        return warp if np.abs(corners[1] - corners[0]).max() < _MAX_DRIFT * extent else initial

    def _get_level(self, sigma: float) -> _Level:
        if sigma not in self._levels:
            grid = np.s_[:: self._stride, :: self._stride]
            normalized = normalize_local_contrast(self._suspect, sigma)
            gradients = [
                cv2.Sobel(normalized, -1, *order, ksize=1, scale=0.5)[grid] for order in ((1, 0), (0, 1))
            ]
            self._levels[sigma] = _Level(normalized[grid].copy(), np.dstack(gradients))
        return self._levels[sigma]

    def _find_texture(self, sigma: float) -> np.ndarray:
        gradient = self._get_level(sigma).gradient
        is_textured = np.hypot(gradient[..., 0], gradient[..., 1]) > _MIN_GRADIENT / sigma
        border = int(4 * sigma) // self._stride + 1  # where the filters reach beyond the frame
        is_textured[:border] = is_textured[-border:] = False
        is_textured[:, :border] = is_textured[:, -border:] = False
        return is_textured

    def _compute_residual(
        self, source: np.ndarray, warp: Warp, sigma: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the local mean squared residual, the validity and the residual of each sample point."""
        if (key := (id(source), sigma)) not in self._sources:
            self._sources[key] = source, normalize_local_contrast(source, sigma)  # keeps the id in use
        width, height = source_size = geometry.get_image_size(source)
        points = warp.map_points(self._points, self._size, source_size)
        margin = 3.0 * sigma
        is_valid = cv2.inRange(points, (margin, margin), (width - 1 - margin, height - 1 - margin)) > 0
        values = cv2.remap(self._sources[key][1], points, None, cv2.INTER_LINEAR)
        residual = (self._get_level(sigma).values - values) * is_valid
        return cv2.blur(residual * residual, (3, 3)), is_valid, residual

    def _compute_jacobian(self, sigma: float, is_textured: np.ndarray, with_lens: bool) -> np.ndarray:
        """Return (parameter_count, N). A unit of a parameter moves a corner by about one pixel."""
        points, gradient = self._points[is_textured], self._get_level(sigma).gradient[is_textured]
        (x, y), (dx, dy) = center_points(points, self._size), gradient.T
        rows = [dx * x, dx * y, dx, dy * x, dy * y, dy]
        if with_lens:
            radial = dx * x + dy * y
            lens_rows = np.einsum("nc,ncp->pn", gradient, compute_lens_basis(points, self._size))
            rows += [-radial * x, -radial * y, *lens_rows / (float(np.hypot(*self._size)) / 2)]
        return np.stack(rows)

    def _apply_step(self, warp: Warp, step: np.ndarray) -> Warp:
        radius = float(np.hypot(*self._size)) / 2
        width, height = np.divide(self._size, radius)
        to_centered = geometry.make_crop_transform(-width / 2, -height / 2, width, height)
        correction = np.eye(3)
        correction.flat[: min(len(step), 8)] += step[:8] / radius
        lens = warp.lens
        if len(step) > 8:
            lens = step[8:] / radius + (np.zeros(LENS_PARAMETER_COUNT) if lens is None else lens)
        transform = warp.transform @ np.linalg.inv(to_centered) @ correction @ to_centered
        return Warp(transform / transform[2, 2], lens)
