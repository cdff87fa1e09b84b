"""Placing a group's copies on one timeline and one canvas, and finding what was added around the footage."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.clustering.copies import Copy, Link
from forensictool.clustering.thresholds import THRESHOLDS
from forensictool.media.proxy import INDEX_FPS, ProxyVideo
from forensictool.records import Box, compute_union_s

_THUMBNAIL_SIZE = 16, 16
_EDGE_FRAME_COUNT = 5
_BORDER_RADIUS = 2  # proxy pixels by which a border's position may be wrong
_STRIP_WIDTH = 6  # proxy pixels outside a border that show whether it is padding


class _Margin(NamedTuple):
    width: int  # proxy pixels
    has_edge: bool
    is_doubtful: bool  # it is featureless, and most copies lack it


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a copy lies in its group. The common time and canvas are those of one member."""

    times_s: np.ndarray  # of its proxy frames, without an added intro or end card
    common_times_s: np.ndarray  # for each of `times_s`
    speed: float  # common seconds per second
    transform: np.ndarray  # to the common canvas, as in `alignment.geometry`
    footage_s: float = 0.0  # in common seconds, without cards and repeats
    has_card: bool = False
    is_padded: bool = False
    picture: Box = Box(0, 0, 1, 1)  # noqa: RUF009 (immutable); the frame without padding, from 0 to 1

    @property
    def picture_corners(self) -> np.ndarray:
        """(4, 2), on the common canvas."""
        return geometry.transform_points(
            self.transform @ geometry.make_crop_transform(*self.picture), geometry.CORNERS
        )

    def to_common_times(self, times_s: np.ndarray) -> np.ndarray:
        nearest = np.searchsorted((self.times_s[1:] + self.times_s[:-1]) / 2, times_s)
        return self.common_times_s[nearest] + self.speed * (times_s - self.times_s[nearest])


def place_copies(copies: dict[int, Copy], links: dict[tuple[int, int], Link]) -> dict[int, Placement]:
    """Return the placement of each of `copies`, which `links` connect as a tree."""
    times_s, cut_distances = {}, {}
    for index, copy in copies.items():
        with copy.open_proxy() as proxy:
            times_s[index], cut_distances[index] = proxy.times_s, _compute_cut_distances(proxy)
    placements = _traverse_tree(times_s, links)
    continuous_s, boundaries_s = _list_uncut_times(placements, cut_distances)
    repeated_s: dict[int, float] = defaultdict(float)
    for (index, _), link in links.items():
        spans_s = np.array(link.original_spans_s) - np.min(link.original_spans_s)
        excess_s = (np.ptp(spans_s, axis=1).sum() - compute_union_s(spans_s.tolist())) / link.speed
        repeated_s[index] = max(repeated_s[index], excess_s)
    outlines = np.concatenate([placement.picture_corners for placement in placements.values()])
    for index, copy in copies.items():
        placement = placements[index]
        frames = _find_footage_frames(placement, cut_distances[index], continuous_s, boundaries_s)
        bounds_s = np.append(placement.times_s, copy.media.duration_s)
        with copy.open_proxy() as proxy:
            picture, is_padded = _find_picture(proxy, frames, np.linalg.inv(placement.transform), outlines)
        placements[index] = replace(
            placement,
            times_s=placement.times_s[frames],
            common_times_s=placement.common_times_s[frames],
            footage_s=float(bounds_s[frames.stop] - bounds_s[frames.start] - repeated_s[index])
            * placement.speed,
            has_card=len(frames) < len(placement.times_s),
            is_padded=is_padded,
            picture=picture,
        )
    return placements


def _traverse_tree(
    times_s: dict[int, np.ndarray], links: dict[tuple[int, int], Link]
) -> dict[int, Placement]:
    children = defaultdict(list)
    for (suspect, original), link in links.items():
        children[original].append((suspect, link))
        children[suspect].append((original, link.invert_roles()))
    root = max(sorted(times_s), key=lambda index: len(times_s[index]))
    placements = {root: Placement(times_s[root], times_s[root], 1.0, geometry.IDENTITY)}
    pending = [root]
    while pending:
        parent = placements[index := pending.pop()]
        for child, link in children[index]:
            if child not in placements:
                placements[child] = Placement(
                    times_s[child],
                    parent.to_common_times(link.to_original_times(times_s[child])),
                    parent.speed * link.speed,
                    parent.transform @ link.transform,
                )
                pending.append(child)
    return placements


def _compute_cut_distances(proxy: ProxyVideo) -> np.ndarray:
    """Return how much each frame differs from the one before: about 0 within a shot, and 1 at a cut."""
    distances, previous = np.zeros(len(proxy)), None
    for index in range(len(proxy)):
        thumbnail = cv2.resize(proxy.read_gray_frame(index), _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        if previous is not None:
            difference = thumbnail.astype(float) - previous
            distances[index] = np.mean(difference**2) / (thumbnail.var() + previous.var() + 50)
        previous = thumbnail
    return distances


def _list_uncut_times(
    placements: dict[int, Placement], cut_distances: dict[int, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the common times around which some copy has no cut, and those at which one starts or ends."""
    window = np.ones(2 * round(THRESHOLDS.cut_tolerance_s * INDEX_FPS) + 3)
    continuous_s, boundaries_s = [], []
    for index, placement in placements.items():
        is_changing = cut_distances[index] > THRESHOLDS.max_continuous_distance
        change_counts = np.convolve(is_changing, window)[len(window) // 2 :][: len(is_changing)]
        continuous_s.append(placement.common_times_s[change_counts == 0])
        boundaries_s += [placement.common_times_s[0], placement.common_times_s[-1] + 1 / INDEX_FPS]
    return np.concatenate(continuous_s), np.array(boundaries_s)


def _find_footage_frames(
    placement: Placement, cut_distances: np.ndarray, continuous_s: np.ndarray, boundaries_s: np.ndarray
) -> range:
    """A short first or last part is an added card if, at its cut, another copy ends or has no cut."""
    times_s = placement.times_s
    start, stop = 0, len(times_s)
    padded = np.pad(cut_distances, 1)
    motion = np.maximum(padded[:-2], padded[2:])
    for frame in np.flatnonzero(cut_distances - motion > THRESHOLDS.min_cut_distance).tolist():
        before_s, after_s = times_s[frame] - times_s[0], times_s[-1] - times_s[frame]
        if not 2 * THRESHOLDS.cut_tolerance_s < min(before_s, after_s) <= THRESHOLDS.max_card_s:
            continue
        time_s = placement.common_times_s[frame]
        if (np.abs(boundaries_s - time_s) <= THRESHOLDS.cut_tolerance_s).any() or (
            np.abs(continuous_s - time_s) <= 1 / INDEX_FPS
        ).any():
            start, stop = (frame, stop) if before_s < after_s else (start, min(stop, frame))
    return range(start, stop)


def _find_picture(
    proxy: ProxyVideo, frames: range, to_frame: np.ndarray, outlines: np.ndarray
) -> tuple[Box, bool]:
    """Return the frame without its margins, and whether one is padding.

    `to_frame` maps `outlines`, the (4 N, 2) corners of every copy, into the frame.
    """
    indices = np.linspace(frames.start, frames.stop - 1, _EDGE_FRAME_COUNT).round().astype(int)
    stack = np.array([proxy.read_gray_frame(index) for index in indices.tolist()], np.float32)
    corners = geometry.transform_points(to_frame, outlines).reshape(-1, 4, 2)
    lows, highs = corners.min(1), corners.max(1)
    margins, is_padded = [], False
    for axis, frames_by_row in enumerate((stack, stack.transpose(0, 2, 1))):
        gradient = np.median(np.abs(np.diff(frames_by_row, axis=2)), axis=0)
        extents = lows[:, 1 - axis], highs[:, 1 - axis]
        sides = [
            _list_margins(gradient, np.column_stack([lows[:, axis], *extents])),
            _list_margins(gradient[:, ::-1], np.column_stack([1 - highs[:, axis], *extents])),
        ]
        for side, opposite in (sides, sides[::-1]):
            # Padding is usually symmetric, so an edge on one side stands for a faint one on the other.
            padding = [margin.width for margin in side if margin.has_edge] or [
                margin.width
                for margin in side
                for other in opposite
                if other.has_edge and abs(margin.width - other.width) <= _BORDER_RADIUS
            ]
            # A doubtful margin may be padding or a wall, so it counts neither for nor against the copy.
            widths = padding or [margin.width for margin in side if margin.is_doubtful] or [0]
            margins.append(widths[0] / frames_by_row.shape[2])
            is_padded |= bool(padding)
    left, right, top, bottom = margins
    return Box(left, top, 1 - left - right, 1 - top - bottom), is_padded


def _list_margins(gradient: np.ndarray, borders: np.ndarray) -> list[_Margin]:
    """Describe the area to the left of each border, narrowest first.

    `gradient` is the (H, W - 1) horizontal differences. `borders` is (N, 3): the x, top and bottom of the
    other copies' left borders, as fractions of this frame.
    """
    height, width = gradient.shape[0], gradient.shape[1] + 1
    is_inside = (borders[:, 0] > THRESHOLDS.min_padding_fraction) & (borders[:, 0] < 0.45)
    pixels = (borders[is_inside].clip(0, 1) * [width, height, height]).round().astype(int)
    margins = []
    for x, top, bottom in np.unique(pixels, axis=0).tolist():
        first = max(2, x - 1 - _BORDER_RADIUS)
        if bottom - top < height / 4 or first >= x + _BORDER_RADIUS:
            continue
        rows = gradient[top:bottom].clip(0, 4 * THRESHOLDS.min_border_gradient)
        profile = rows.mean(0)
        column = first + int(profile[first : x + _BORDER_RADIUS].argmax())
        outside = profile[max(0, column - 1 - _STRIP_WIDTH) : column - 1].max() + THRESHOLDS.gradient_floor
        edge_fraction = np.mean(rows[:, column] > THRESHOLDS.min_border_gradient)
        is_unbroken = edge_fraction > THRESHOLDS.min_border_fraction
        min_ratio = THRESHOLDS.min_unbroken_border_ratio if is_unbroken else THRESHOLDS.min_border_ratio
        has_edge = bool(profile[column] > min_ratio * outside)
        is_featureless = bool(profile[: column - 1].mean() < THRESHOLDS.max_featureless_gradient)
        is_rare = bool(np.mean(borders[:, 0] * width >= x - _BORDER_RADIUS) > 0.5)
        margins.append(_Margin(column + 1 if has_edge else x, has_edge, is_featureless and is_rare))
    return margins
