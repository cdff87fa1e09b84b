"""Detecting an inset video: in a letterbox, over a blurred copy of itself, or picture-in-picture."""

from itertools import combinations, product

import numpy as np

from forensictool.retrieval.thresholds import THRESHOLDS

_MAX_EDGES = 5  # per direction, in addition to the frame's two borders


def detect_insets(stack: np.ndarray) -> list[tuple[slice, slice]]:
    """Return the row and column slices of each outlined rectangle in `stack`, (T, H, W, 3), best first."""
    _, height, width, _ = stack.shape
    columns, vertical_lengths = _detect_vertical_edges(stack)
    rows, horizontal_lengths = _detect_vertical_edges(stack.swapaxes(1, 2))
    rectangles = []
    for (top, bottom), (left, right) in product(combinations(rows, 2), combinations(columns, 2)):
        inset_height, inset_width = bottom - top, right - left
        area_fraction = inset_height * inset_width / (height * width)
        if not THRESHOLDS.min_inset_area_fraction < area_fraction < THRESHOLDS.max_inset_area_fraction:
            continue
        if max(inset_height / inset_width, inset_width / inset_height) > THRESHOLDS.max_inset_aspect:
            continue
        # For each side that is not on the frame's border, the fraction of its length that is an edge.
        fractions = [
            (vertical_lengths[bottom, x] - vertical_lengths[top, x]) / inset_height
            for x in (left, right)
            if 0 < x < width
        ] + [
            (horizontal_lengths[right, y] - horizontal_lengths[left, y]) / inset_width
            for y in (top, bottom)
            if 0 < y < height
        ]
        if (
            len(fractions) > 1
            and min(fractions) > THRESHOLDS.min_inset_outline_fraction / 2
            and (mean_fraction := np.mean(fractions)) > THRESHOLDS.min_inset_outline_fraction
        ):
            score = mean_fraction + min(fractions) + 0.15 * len(fractions)
            rectangles.append((score, top, bottom, left, right))
    return [np.s_[top:bottom, left:right] for _, top, bottom, left, right in sorted(rectangles, reverse=True)]


def _detect_vertical_edges(stack: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the columns of the borders and the longest edges, and (H + 1, W) cumulative edge lengths."""
    gradient = np.abs(stack[:, :, 2:].astype(np.int16) - stack[:, :, :-2]).max(3).mean(0)
    padded = np.pad(gradient, ((1, 0), (3, 3)))
    is_edge = (padded[:, 2:-2] > THRESHOLDS.min_inset_edge_gradient) & (
        padded[:, 2:-2] > THRESHOLDS.min_inset_edge_ratio * np.minimum(padded[:, 4:], padded[:, :-4])
    )
    lengths = is_edge.cumsum(0)
    columns = [0, stack.shape[2]]
    for column in np.argsort(-lengths[-1], kind="stable").tolist():
        if len(columns) < _MAX_EDGES + 2 and all(abs(column - other) > 2 for other in columns):
            columns.append(column)
    return sorted(columns), lengths
