"""Finding padding around a cropped picture, where the warp alone would expect the rest of the original."""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment.spatial import compute_gradient
from forensictool.localization.reference_thresholds import THRESHOLDS
from forensictool.localization.warping import Warp
from forensictool.media.clip import Size
from forensictool.metrics import compute_correlation

_MIN_WIDTH_PIXELS = 3
_MAX_WIDTH_FRACTION = 0.42
_MIN_EDGE_STEP = 6  # intensity, beyond twice the original's step at that pixel
_MAX_SMOOTH_CURVATURE = 4  # intensity; second difference along the bar
_MAX_NOISE = 3  # mean intensity difference of an area that shows the original
_BORDER_ROWS = 4  # at each side of a bar, which may hold the edge of the picture
_MIN_SMOOTH_FRACTION = 0.8  # of a bar, which may carry a caption


class Padding(NamedTuple):
    """The size of each of two equal bars, as a fraction of the frame's side."""

    width: float = 0.0  # left and right
    height: float = 0.0  # top and bottom


@lru_cache(8)
def get_valid_mask(warp: Warp, padding: Padding, size: Size, margin: int) -> np.ndarray | None:
    """Return the read-only (H, W) bool mask of the pixels that show the original, or None if all do.

    The mask is eroded by `margin` pixels.
    """
    is_inside = warp.compute_valid_mask(size, margin)
    if not any(padding):
        return is_inside
    x, y = (
        round(fraction * side) + margin if fraction else 0
        for fraction, side in zip(padding, size, strict=True)
    )
    is_picture = np.zeros(size[::-1], bool)
    is_picture[y : size[1] - y, x : size[0] - x] = True
    return is_picture if is_inside is None else is_picture & is_inside


def find_padding(suspect: np.ndarray, registered: np.ndarray, previous: Padding) -> Padding:
    """Return the solid or blurred bars of `suspect` that end in a straight edge which `registered` lacks.

    Both are (H, W, 3) RGB. A dark scene hides the edge, so the bars of `previous` are kept while they
    are smooth and differ from `registered`.
    """
    frames = [cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (suspect, registered)]
    return Padding(
        _find_bar_height(cv2.transpose(frames[0]), cv2.transpose(frames[1]), previous.width),
        _find_bar_height(frames[0], frames[1], previous.height),
    )


def _find_bar_height(suspect: np.ndarray, registered: np.ndarray, previous: float) -> float:
    """Return the height of equal bars at the top and bottom of the grayscale `suspect`, as a fraction."""
    height = len(suspect)
    max_rows = int(_MAX_WIDTH_FRACTION * height)
    if max_rows <= _MIN_WIDTH_PIXELS:
        return 0.0
    steps = [cv2.absdiff(frame[2:], frame[:-2]) for frame in (suspect, registered)]
    is_new_edge = cv2.addWeighted(steps[0], 1, steps[1], -2, 0) > _MIN_EDGE_STEP
    edge_fractions = np.pad(is_new_edge.mean(1), 1)
    # The bars may differ by two rows, because subsampled chroma needs even offsets.
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(edge_fractions, 2), 5).max(1)
    scores = np.minimum(nearby, nearby[::-1])[:max_rows]
    edge_rows = np.flatnonzero(scores > THRESHOLDS.min_padding_edge_fraction)
    candidates = edge_rows[::-1].tolist()
    if rows := round(previous * height):
        difference = cv2.absdiff(suspect, registered)
        candidates += [rows] if max(difference[:rows].mean(), difference[-rows:].mean()) > _MAX_NOISE else []
    for rows in candidates:
        bars = np.s_[:rows], np.s_[-rows:]
        is_smooth = rows > _MIN_WIDTH_PIXELS and all(_is_smooth(suspect[bar]) for bar in bars)
        if (
            is_smooth
            and not all(_shows_original(suspect[bar], registered[bar]) for bar in bars)
            and not any(repeats_graphics(suspect[bar], registered[bar]) for bar in bars)
        ):
            return rows / height
    return 0.0


def _shows_original(bar: np.ndarray, registered_bar: np.ndarray) -> bool:
    """Heavy compression also leaves smooth areas with straight edges, but keeps their shading."""
    shading = [cv2.blur(image, (9, 9)).astype(np.float32) for image in (bar, registered_bar)]
    return compute_correlation(*shading) > THRESHOLDS.max_padding_correlation


def repeats_graphics(bar: np.ndarray, original_bar: np.ndarray) -> bool:
    """Return whether the grayscale `bar` has text at full contrast just where the original has text too."""
    own, original = (compute_gradient(image)[_BORDER_ROWS:-_BORDER_ROWS] for image in (bar, original_bar))
    is_edge = own > THRESHOLDS.min_graphic_gradient
    is_shared = is_edge & (original > THRESHOLDS.min_graphic_gradient)
    is_shared &= own > THRESHOLDS.min_repeated_contrast_ratio * original
    min_count = THRESHOLDS.min_repeated_edge_fraction * np.count_nonzero(is_edge)
    return bool(np.count_nonzero(is_shared) > max(THRESHOLDS.min_repeated_edge_pixels, min_count))


def _is_smooth(bar: np.ndarray) -> bool:
    curvature = np.abs(np.diff(bar.astype(np.int16), 2, axis=1))
    return bool((curvature <= _MAX_SMOOTH_CURVATURE).mean() > _MIN_SMOOTH_FRACTION)
