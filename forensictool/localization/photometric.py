"""Fitting a color model, so that grading, fades and vignettes are not differences.

Every term applies to the whole frame, is fitted with outliers down-weighted, and is used only if it lowers
the residual across the frame. Intensities are scaled to [0, 1] in the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from forensictool.alignment.geometry import get_image_size
from forensictool.localization.color_model import (
    CHANNEL_CURVE,
    COLUMN_COUNT,
    CURVES,
    DEFAULT_PIVOT,
    IDENTITY_COLORS,
    LUMA_CURVE,
    LUMA_WEIGHTS,
    MATRIX,
    OFFSET,
    VIGNETTE_TERM_COUNT,
    ColorModel,
    compute_curve_basis,
    compute_vignette_basis,
)
from forensictool.localization.reference_thresholds import THRESHOLDS
from forensictool.localization.robust import compute_global_gain, compute_inlier_weights, find_tile_indices
from forensictool.localization.sharpness import match_sharpness

_SAMPLE_COUNT = 2500
_MIN_SAMPLE_COUNT = 100
_NOISE_FLOOR = (1.5 / 255) ** 2  # squared intensity, below which a fit is no better
# Squared residuals that still count as inliers. A wide start fits colors that few pixels have, such as text.
_ANNEALED_SCALES = ((40 / 255) ** 2, (12 / 255) ** 2, (4 / 255) ** 2, _NOISE_FLOOR)
_FINAL_SCALES = (_NOISE_FLOOR,) * 2


class ColorFitter:
    """Fits color models that map `original` to `suspect`, from a sample of the pixels in `valid_mask`.

    The frames are (T, H, W, 3) uint8 and registered. `valid_mask` broadcasts to (T, H, W); None is all.
    """

    def __init__(self, original: np.ndarray, suspect: np.ndarray, valid_mask: np.ndarray | None) -> None:
        shape, size = original.shape[:3], get_image_size(original[0])
        indices = _sample_indices(int(np.prod(shape)))
        if valid_mask is not None:
            valid_indices = np.flatnonzero(np.broadcast_to(valid_mask, shape))
            indices = valid_indices[_sample_indices(len(valid_indices))]
        _, y, x = np.unravel_index(indices, shape)
        blurred = np.stack([cv2.blur(frame, (5, 5)) for frame in original])
        rgb, self._target, low_pass = (
            np.ascontiguousarray(frames.reshape(-1, 3).take(indices, 0).T, np.float32) / 255
            for frames in (original, suspect, blurred)
        )
        luma = LUMA_WEIGHTS.astype(np.float32) @ rgb
        self._features = features = np.empty((3, COLUMN_COUNT, len(indices)), np.float32)
        features[:, MATRIX], features[:, OFFSET], features[:, -1] = rgb, 1, rgb - low_pass
        features[:, CHANNEL_CURVE] = compute_curve_basis(rgb).swapaxes(0, 1)
        features[:, LUMA_CURVE] = compute_curve_basis(luma)
        self._vignette_basis = compute_vignette_basis(np.column_stack([x, y]).astype(np.float32), size)
        self._tile_indices = find_tile_indices(x, y, size)

    def select_model(self, previous: ColorModel = IDENTITY_COLORS) -> ColorModel:
        """Return the simplest model that no richer one improves on across the frame."""
        if len(self._tile_indices) < _MIN_SAMPLE_COUNT:
            return previous
        best, best_costs = IDENTITY_COLORS, self._compute_costs(IDENTITY_COLORS)
        for model in self._fit_models(previous):
            costs = self._compute_costs(model)
            gain = compute_global_gain(best_costs - costs, self._tile_indices)
            if gain > THRESHOLDS.min_color_gain:
                best, best_costs = model, costs
            elif best is IDENTITY_COLORS and not model.is_diagonal and gain < THRESHOLDS.min_color_gain / 2:
                break  # a matrix explains part of any curve or vignette
            if best_costs.mean() < np.log(_NOISE_FLOOR) + THRESHOLDS.min_color_gain:
                break
        return best if best.is_diagonal else self._refine_model(best)

    def update_model(self, previous: ColorModel, has_cost_risen: bool) -> ColorModel:
        """Return `previous` refined, or the result of `select_model` if the colors have changed."""
        if len(self._tile_indices) < _MIN_SAMPLE_COUNT:
            return previous
        is_trial = has_cost_risen or previous.is_diagonal or previous.luma_adjustment
        refined = self._refine_model(previous, _ANNEALED_SCALES if is_trial else _FINAL_SCALES)
        gains = self._compute_costs(previous) - self._compute_costs(refined)
        if compute_global_gain(gains, self._tile_indices) > THRESHOLDS.min_color_gain:
            return self.select_model(refined)
        return previous if is_trial else refined

    def _fit_models(self, previous: ColorModel) -> Iterator[ColorModel]:
        """Yield a model of each kind, simplest first."""
        # Medians alone set the first two, so they keep the contrast of a lone object on a flat background.
        rgb = self._features[0, MATRIX]
        offset, gain = IDENTITY_COLORS.coefficients.copy(), IDENTITY_COLORS.coefficients.copy()
        offset[:, OFFSET] = np.median(self._target - rgb, 1)
        gain[:, MATRIX] = np.diag(np.median((self._target + 0.01) / (rgb + 0.01), 1))
        yield (model := min(ColorModel(offset), ColorModel(gain), key=self._compute_mean_cost))
        matrix_model = model
        for has_curves, has_vignette in ((False, False), (True, False), (False, True), (True, True)):
            model = replace(model if has_curves else matrix_model, has_curves=has_curves)
            if has_vignette and model.vignette is None:
                model = replace(model, vignette=np.zeros(VIGNETTE_TERM_COUNT))
            if (previous.has_curves, previous.vignette is not None) == (has_curves, has_vignette):
                model = min(model, previous, key=self._compute_mean_cost)
            yield (model := self._refine_model(model, _ANNEALED_SCALES))
            matrix_model = matrix_model if has_curves or has_vignette else model

    def _refine_model(self, model: ColorModel, min_scales: Sequence[float] = _FINAL_SCALES) -> ColorModel:
        """Return `model` after one reweighted Gauss-Newton step on its terms for each of `min_scales`."""
        for min_scale in min_scales:
            model = self._take_step(model, min_scale)
        return model

    def _compute_mean_cost(self, model: ColorModel) -> float:
        return float(self._compute_costs(model).mean())

    def _compute_residual(self, model: ColorModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the residual and the prediction before the vignette, both (3, N), and its gain, (N,)."""
        graded = (model.coefficients.astype(np.float32)[:, None] @ self._features)[:, 0]
        if model.vignette is None:
            predicted, gain = graded, np.ones_like(graded[0])
        else:
            gain = 1 + model.vignette.astype(np.float32) @ self._vignette_basis
            predicted = gain * (graded - model.pivot) + model.pivot
        return self._target - predicted.clip(0, 1), graded, gain

    def _compute_costs(self, model: ColorModel) -> np.ndarray:
        coefficients = model.coefficients.copy()
        coefficients[:, -1] = 0
        residual = self._compute_residual(replace(model, coefficients=coefficients))[0]
        return np.log(np.square(residual).mean(0) + _NOISE_FLOOR)

    def _take_step(self, model: ColorModel, min_scale: float) -> ColorModel:
        residual, graded, gain = self._compute_residual(model)
        predicted = gain * (graded - model.pivot) + model.pivot
        # A clipped value is only a bound on the true one, so a prediction beyond it is no error.
        is_bound = ((self._target > 0.99) & (predicted > self._target)) | (
            (self._target < 0.01) & (predicted < self._target)
        )
        weights = compute_inlier_weights(np.square(residual).mean(0), min_scale) * ~is_bound
        jacobian = self._features
        if model.vignette is not None:
            vignette_rows = self._vignette_basis * (graded - model.pivot)[:, None]
            pivot_row = np.broadcast_to(1 - gain, (3, 1, len(gain)))
            jacobian = np.concatenate([jacobian * gain, vignette_rows, pivot_row], 1)
        weighted = jacobian * weights[:, None]
        blocks = weighted @ jacobian.swapaxes(1, 2)
        right_sides = weighted @ (self._target - predicted)[..., None]

        # The parameters are each channel's coefficients, then the vignette and pivot that they share.
        shared = np.zeros(0) if model.vignette is None else np.append(model.vignette, model.pivot)
        parameters = np.concatenate([model.coefficients.ravel(), shared])
        count, own_count = len(parameters), model.coefficients.size
        normal_matrix = _build_prior(model.has_curves)[:count, :count] * (float(weights.sum()) / 3 + 1)
        right_side = normal_matrix @ (_PRIOR_MEAN[:count] - parameters)
        for channel in range(3):
            rows = np.r_[channel * COLUMN_COUNT : (channel + 1) * COLUMN_COUNT, own_count:count]
            normal_matrix[rows[:, None], rows] += blocks[channel]
            right_side[rows] += right_sides[channel, :, 0]
        parameters = parameters + np.linalg.solve(normal_matrix, right_side)
        model = replace(model, coefficients=parameters[:own_count].reshape(3, -1))
        if model.vignette is None:
            return model
        return replace(model, vignette=parameters[own_count:-1], pivot=float(parameters[-1]))


def match_photometry(original: np.ndarray, suspect: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return `original` in the colors and sharpness of `suspect`, fitted inside `valid_mask`.

    The frames are (T, H, W, 3) uint8 and registered, and `valid_mask` broadcasts to (T, H, W).
    """
    model = ColorFitter(original, suspect, valid_mask).select_model()
    masks = np.broadcast_to(valid_mask, original.shape[:3])
    return np.stack(
        [
            match_sharpness(model.match_colors(original_frame, suspect_frame), suspect_frame, mask)
            for original_frame, suspect_frame, mask in zip(original, suspect, masks, strict=True)
        ]
    )


_PRIOR_MEAN = np.concatenate(
    [IDENTITY_COLORS.coefficients.ravel(), np.zeros(VIGNETTE_TERM_COUNT), [DEFAULT_PIVOT]]
)


@lru_cache(2)
def _build_prior(has_curves: bool) -> np.ndarray:
    """Return the precision matrix of all parameters about `_PRIOR_MEAN`, per unit of sample weight.

    Gain, saturation and hue are nearly free, so that they extrapolate to colors that few samples have.
    """
    ridge = np.full((3, COLUMN_COUNT), 1e-6)
    ridge[:, CURVES] = 3e-6 if has_curves else 1e6
    prior = np.diag(np.concatenate([ridge.ravel(), np.full(VIGNETTE_TERM_COUNT + 1, 1e-7)]))
    to_yuv = np.array([LUMA_WEIGHTS, ([0, 0, 1] - LUMA_WEIGHTS) / 1.772, ([1, 0, 0] - LUMA_WEIGHTS) / 1.402])
    in_yuv = [np.diag([1, 0, 0]), np.diag([0, 1, 1]), np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]])]
    directions = np.array([(np.linalg.inv(to_yuv) @ matrix @ to_yuv).ravel() for matrix in in_yuv])
    rows = np.arange(ridge.size).reshape(3, -1)[:, MATRIX].ravel()
    prior[rows[:, None], rows] += 3e-5 * (np.eye(9) - np.linalg.pinv(directions) @ directions)
    return prior


@lru_cache(8)
def _sample_indices(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).integers(max(count, 1), size=min(count, _SAMPLE_COUNT)))
