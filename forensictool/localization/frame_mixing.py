"""The temporal model: a suspect frame as one original frame, or a blend of neighboring frames or fields."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from forensictool.localization.reference_thresholds import THRESHOLDS
from forensictool.localization.robust import compute_inlier_weights
from forensictool.metrics import compute_correlation

# Offsets of the frames in a mix, simplest first. Telecine after a dropped frame weaves two that are 2 apart.
_MIX_OFFSETS = ((0,), (0, 1), (0, 2), (0, 1, 2))
_MIN_WEIGHT = 0.03
_MIN_MOTION = 3.0  # intensity range over the candidates, of a pixel that tells them apart
_MIN_MOVING_PIXELS = 12
_MAX_FITTED_PIXELS = 4000
_MIN_OUTLIER_ERROR = 5.0**2  # squared intensity
_NOISE_FLOOR = 0.5  # squared intensity, below which a fit is no better


@dataclass(frozen=True)
class FrameMix:
    """A weighted mean of neighboring original frames."""

    indices: tuple[int, ...]
    weights: tuple[float, ...] = (1.0,)  # they sum to 1
    # Of two frames, the first has `comb` more weight on even rows and as much less on odd ones: ±0.5 weaves.
    comb: float = 0.0
    is_woven_after_scaling: bool = False  # the rows are the suspect's, and not the original's

    @property
    def dominant_index(self) -> int:
        return self.indices[self.weights.index(max(self.weights))]

    def blend_frames(self, render_frame: Callable[[int], np.ndarray]) -> np.ndarray:
        """Return the weighted mean of the uint8 images that `render_frame` gives for `indices`."""
        blended, total = render_frame(self.indices[0]), self.weights[0]
        for index, weight in zip(self.indices[1:], self.weights[1:], strict=True):
            total += weight
            blended = cv2.addWeighted(blended, 1 - weight / total, render_frame(index), weight / total, 0)
        return blended

    def weave_fields(self, render_frame: Callable[[int], np.ndarray]) -> np.ndarray:
        """Like `blend_frames` for two frames, but with `comb` applied to their rows."""
        first, second = map(render_frame, self.indices)
        woven = np.empty_like(first)
        for parity, weight in enumerate((self.weights[0] + self.comb, self.weights[0] - self.comb)):
            woven[parity::2] = cv2.addWeighted(first[parity::2], weight, second[parity::2], 1 - weight, 0)
        return woven


def fit_frame_mix(
    suspect: np.ndarray,
    candidates: Mapping[int, np.ndarray],
    matched_index: int,
    valid_mask: np.ndarray | None,
) -> FrameMix:
    """Return the simplest mix of `candidates` that predicts `suspect`, preferring `matched_index` alone.

    `candidates` maps consecutive frame indices to registered and color-matched frames. All frames are
    (H, W) uint8. One weight serves a whole frame, so a mix cannot imitate a local edit.
    """
    best = FrameMix((matched_index,))
    pixels = _find_moving_pixels(candidates.values(), valid_mask)
    if len(pixels) < _MIN_MOVING_PIXELS:
        return best
    first_index = min(candidates)
    gram = _compute_residual_gram(suspect, candidates, matched_index, pixels)
    best_error, best_rank = gram[matched_index - first_index, matched_index - first_index], 0
    for rank, offsets in enumerate(_MIX_OFFSETS):
        max_error = best_error * THRESHOLDS.max_mix_residual_ratio ** max(1, rank - best_rank)
        rows = np.arange(len(gram) - offsets[-1])[:, None] + offsets
        if max_error < _NOISE_FLOOR or not len(rows):
            break
        solutions = np.linalg.inv(gram[rows[..., None], rows[:, None]] + 1e-3 * np.eye(len(offsets))).sum(2)
        weights = solutions / solutions.sum(1, keepdims=True)
        errors = np.where((weights > _MIN_WEIGHT).all(1), 1 / solutions.sum(1), np.inf)
        if errors[row := errors.argmin()] < max_error:
            best = FrameMix(tuple((first_index + rows[row]).tolist()), tuple(weights[row].tolist()))
            best_error, best_rank = errors[row], rank
    return best


def fit_comb(suspect: np.ndarray, blended: np.ndarray, woven: np.ndarray) -> tuple[float, float]:
    """Return the multiple of `woven - blended` that `suspect` contains, and the strength of the evidence.

    The frames are (H, W) uint8. The evidence is the absolute correlation of their alternation between rows.
    """
    kernel = np.array([[-1], [2], [-1]], np.float32)
    observed, expected = (
        cv2.filter2D(cv2.subtract(frame, blended, dtype=cv2.CV_32F), -1, kernel) for frame in (suspect, woven)
    )
    is_combed = np.abs(expected) > 4 * _MIN_MOTION
    if np.count_nonzero(is_combed) < _MIN_MOVING_PIXELS:
        return 0.0, 0.0
    observed, expected = observed[is_combed], expected[is_combed]
    return float(observed @ expected / (expected @ expected)), abs(compute_correlation(observed, expected))


def find_motion(frames: Iterable[np.ndarray]) -> np.ndarray:
    """Return the bool mask of the pixels that vary between `frames`, each (H, W) uint8."""
    return np.ptp(list(frames), axis=0) > _MIN_MOTION


def _compute_residual_gram(
    suspect: np.ndarray, candidates: Mapping[int, np.ndarray], matched_index: int, pixels: np.ndarray
) -> np.ndarray:
    """Return G, such that a mix of the sorted `candidates` with the weights w has the error w @ G @ w.

    The error is the mean square at `pixels`, without what a gain, an offset or a blur explains: a blend of
    frames in motion would otherwise stand in for a blur.
    """
    samples = np.stack([candidates[index].take(pixels) for index in sorted(candidates)]).astype(np.float32)
    residuals = samples - suspect.take(pixels)
    # A pixel far outside the range of the candidates is an edit or an overlay, whichever mix is right.
    excess = np.square(np.maximum(residuals.min(0), 0) + np.minimum(residuals.max(0), 0))
    weights = compute_inlier_weights(excess, _MIN_OUTLIER_ERROR)
    matched = candidates[matched_index]
    scales = [matched, *(cv2.blur(matched, (side, side)) for side in (3, 7))]
    nuisances = np.stack([np.ones(len(pixels)), *(image.take(pixels) - 128.0 for image in scales)])
    rows = np.vstack([residuals, nuisances])
    moments, count = (rows * weights) @ rows.T / weights.sum(), len(residuals)
    cross = moments[count:, :count]
    explained = cross.T @ np.linalg.solve(moments[count:, count:] + 1e-2 * np.eye(len(nuisances)), cross)
    return moments[:count, :count] - explained + _NOISE_FLOOR


def _find_moving_pixels(frames: Iterable[np.ndarray], valid_mask: np.ndarray | None) -> np.ndarray:
    """Return the flat indices of up to `_MAX_FITTED_PIXELS` valid pixels that vary between `frames`."""
    is_moving = find_motion(frames)
    pixels = np.flatnonzero(is_moving if valid_mask is None else is_moving & valid_mask)
    return pixels[:: len(pixels) // _MAX_FITTED_PIXELS + 1]
