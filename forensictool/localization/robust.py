"""Robust statistics that keep a whole-frame model from fitting a local edit."""

import numpy as np

from forensictool.localization.reference_thresholds import THRESHOLDS
from forensictool.media.clip import Size

_TILES_PER_SIDE = 8


def compute_inlier_weights(errors: np.ndarray, min_scale: float | np.ndarray) -> np.ndarray:
    """Return the Geman-McClure weights of the squared residuals `errors`, (N,).

    A weight is 1/4 where the error is `min_scale` plus four times the median error.
    """
    median = np.partition(errors, len(errors) // 2)[len(errors) // 2]  # np.median has a large overhead
    return 1 / np.square(1 + errors / (4 * median + min_scale))


def find_tile_indices(x: np.ndarray, y: np.ndarray, size: Size) -> np.ndarray:
    """Return the index of the tile that contains each integer pixel `x`, `y` of a frame of `size`."""
    return y * _TILES_PER_SIDE // size[1] * _TILES_PER_SIDE + x * _TILES_PER_SIDE // size[0]


def compute_global_gain(gains: np.ndarray, tile_indices: np.ndarray) -> float:
    """Return the mean of the per-sample `gains`, (N,), without the tiles that gain most.

    A conversion of the whole frame gains everywhere. A model that imitates an edit gains in a few tiles.
    """
    counts = np.bincount(tile_indices)
    totals = np.sort(np.bincount(tile_indices, gains)[counts > 0])
    kept_count = len(totals) - round(THRESHOLDS.local_area_fraction * len(totals))
    return float(totals[:kept_count].sum() / len(gains) * len(totals) / kept_count)
