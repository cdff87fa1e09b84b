"""Merging one frame's evidence into connected components, each with a confidence."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.spatial import compute_gradient
from forensictool.localization.residual import CELL_SIDE, Residual
from forensictool.localization.segmentation import SegmentedFrame
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.media.clip import Size
from forensictool.records import Box

_KERNEL = np.ones((3, 3), np.uint8)


class Confidence(IntEnum):
    NONE = 0
    LOW = 1  # makes the outcome inconclusive
    HIGH = 2  # is reported as a region


@dataclass(frozen=True, slots=True)
class ConnectedComponent:
    """Changed pixels of one frame that are adjacent, or that lie on one line of text."""

    frame_index: int
    box: Box  # at the compared size
    packed_mask: bytes  # inside `box`, bit-packed by row and compressed
    persistent_confidence: Confidence  # if it recurs for `lasting_s`
    transient_confidence: Confidence  # from this frame alone

    def draw_mask(self, mask: np.ndarray) -> None:
        """Set this component's pixels to 255 in `mask`, (H, W) uint8 at the compared size."""
        x, y, width, height = map(int, self.box)
        rows = np.frombuffer(zlib.decompress(self.packed_mask), np.uint8).reshape(height, -1)
        mask[y : y + height, x : x + width] |= np.unpackbits(rows, axis=1, count=width) * np.uint8(255)


class _Detection(NamedTuple):
    """Pixels that one source of evidence marks, at the compared size."""

    box: Box
    mask: np.ndarray  # inside `box`, uint8 of 0 and 1
    log_odds: float = -np.inf
    noise_ratio: float = 0.0  # of a spot of the residual
    core_noise_ratio: float = 0.0  # of the network's core; 0 if its log-odds or difference are low
    is_speck: bool = False

    def get_slices(self, origin: Box = Box(0, 0, 0, 0)) -> tuple[slice, slice]:  # noqa: B008
        """Return the rows and columns of `box` in an image whose top left corner is that of `origin`."""
        x, y = int(self.box.x - origin.x), int(self.box.y - origin.y)
        return np.s_[y : y + self.mask.shape[0], x : x + self.mask.shape[1]]


def extract_components(frame: SegmentedFrame) -> Iterator[ConnectedComponent]:
    """Yield the components of `frame`. The network's masks are preferred to the residual's."""
    size = frame.luma.size
    segmented = list(_list_network_detections(frame))
    spots = [*_list_spot_detections(frame.luma, size), *_list_spot_detections(frame.chroma, size)]
    # Graphics on padding are certain, and must not lend that confidence to a detection in the picture.
    for group in _group_detections(segmented + spots) + _group_detections(
        list(_list_padding_detections(frame))
    ):
        box = reduce(Box.compute_union, [detection.box for detection in group])
        network_mask = np.zeros((int(box.height), int(box.width)), np.uint8)
        for detection in group:
            if not detection.noise_ratio:
                network_mask[detection.get_slices(box)] |= detection.mask
        # The network's outline of a small change is several times too large.
        working_area = cv2.countNonZero(network_mask) * (frame.chroma.size[0] / size[0]) ** 2
        if working_area < THRESHOLDS.min_network_mask_pixels and any(item.noise_ratio for item in group):
            network_mask[:] = 0
        mask = network_mask.copy()
        for detection in (item for item in group if item.noise_ratio):
            covered_count = cv2.countNonZero(network_mask[detection.get_slices(box)] & detection.mask)
            if covered_count < THRESHOLDS.min_covered_fraction * cv2.countNonZero(detection.mask):
                mask[detection.get_slices(box)] |= detection.mask
        x, y, width, height = cv2.boundingRect(mask)
        yield ConnectedComponent(
            frame.pair.frame_index,
            Box(box.x + x, box.y + y, width, height),
            zlib.compress(np.packbits(mask[y : y + height, x : x + width], axis=1), 1),
            *_rate_confidence(group),
        )


def _rate_confidence(group: list[_Detection]) -> tuple[Confidence, Confidence]:
    """Return the persistent and the transient confidence of `group`."""
    log_odds, ratio = max(item.log_odds for item in group), max(item.noise_ratio for item in group)
    core_ratio = max(item.core_noise_ratio for item in group)
    is_segmented = core_ratio >= THRESHOLDS.min_core_noise_ratio
    persistent = transient = Confidence.NONE
    if is_segmented or ratio > THRESHOLDS.noise_ratio:
        persistent = Confidence.HIGH
    elif log_odds > THRESHOLDS.low_confidence_log_odds or ratio > THRESHOLDS.low_confidence_noise_ratio:
        persistent = Confidence.LOW
    if ratio > (
        THRESHOLDS.segmented_transient_noise_ratio if is_segmented else THRESHOLDS.transient_noise_ratio
    ):
        transient = Confidence.HIGH
    elif ratio > THRESHOLDS.noise_ratio or (
        is_segmented and max(ratio, core_ratio) > THRESHOLDS.low_confidence_noise_ratio
    ):
        transient = Confidence.LOW
    if not is_segmented and all(item.is_speck or not item.noise_ratio for item in group):
        return min(persistent, Confidence.LOW), min(transient, Confidence.LOW)
    return persistent, transient


def _group_detections(detections: list[_Detection]) -> list[list[_Detection]]:
    """Group `detections` that touch or lie on one line, transitively."""
    groups: list[list[_Detection]] = []
    for detection in detections:
        adjacent = [group for group in groups if any(_is_adjacent(detection.box, item.box) for item in group)]
        groups = [group for group in groups if all(group is not other for other in adjacent)]
        groups.append([detection, *(item for group in adjacent for item in group)])
    return groups


def _is_adjacent(first: Box, second: Box) -> bool:
    union = first.compute_union(second)
    gap_x, gap_y = union.width - first.width - second.width, union.height - first.height - second.height
    height = min(first.height, second.height)
    if first.compute_intersection_area(second) > THRESHOLDS.min_association_overlap * min(
        first.area, second.area
    ):
        return True
    # A caption bar is invisible over its own color, which can split it into distant parts on the same rows.
    is_bar = union.height < 1.3 * height and min(first.width, second.width) > height
    max_gap = THRESHOLDS.max_bar_gap if is_bar else THRESHOLDS.max_word_gap
    return union.height < 2 * height and gap_y < 0 and gap_x < max_gap * height


def _list_spot_detections(residual: Residual, size: Size) -> Iterator[_Detection]:
    for spot in residual.spots:
        mask = cv2.morphologyEx(np.pad(spot.mask, 3), cv2.MORPH_CLOSE, _KERNEL, iterations=2)[3:-3, 3:-3]
        if detection := _scale_detection(mask, spot.x, spot.y, residual.size, size):
            yield detection._replace(noise_ratio=spot.noise_ratio, is_speck=spot.is_speck)


def _scale_detection(mask: np.ndarray, x: int, y: int, source_size: Size, size: Size) -> _Detection | None:
    """Resample `mask`, which lies at `x`, `y` in a frame of `source_size`, to a frame of `size`."""
    if source_size != size:
        scales = np.divide(size, source_size)
        start = np.floor(np.multiply((x, y), scales))
        stop = np.minimum(np.ceil(np.add((x, y), mask.shape[::-1]) * scales), size)
        matrix = np.column_stack([np.diag(1 / scales), (start + 0.5) / scales - 0.5 - (x, y)])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        scaled = cv2.warpAffine(mask * np.uint8(255), matrix, (stop - start).astype(int), flags=flags)
        mask, (x, y) = (scaled > 127).view(np.uint8), start.astype(int).tolist()
    left, top, width, height = cv2.boundingRect(mask)
    box = Box(x + left, y + top, width, height)
    return _Detection(box, mask[top : top + height, left : left + width]) if width else None


def _list_network_detections(frame: SegmentedFrame) -> Iterator[_Detection]:
    """Yield the connected areas of `frame.log_odds`. The core of each is its highest-scoring pixels."""
    log_odds = frame.log_odds
    if not frame.pair.valid_mask.all():
        log_odds = np.where(frame.pair.valid_mask, log_odds, -np.inf)
    if not (log_odds > 0).any():
        return
    mask = cv2.erode((log_odds > THRESHOLDS.boundary_log_odds).astype(np.uint8), None) | (log_odds > 0)
    left, top, roi_width, roi_height = cv2.boundingRect(mask)
    roi = np.s_[top : top + roi_height, left : left + roi_width]
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask[roi])
    for label, (x, y, width, height, area) in enumerate(stats.tolist()):
        if not label or area < THRESHOLDS.smallest_pixels:
            continue
        bounds = np.s_[top + y : top + y + height, left + x : left + x + width]
        component_mask = labels[y : y + height, x : x + width] == label
        core_log_odds = float(
            np.sort(log_odds[bounds][component_mask])[-min(THRESHOLDS.core_pixels, area // 3)]
        )
        if core_log_odds <= 0:
            continue
        is_core = component_mask & (log_odds[bounds] >= core_log_odds)
        differences = cv2.absdiff(frame.pair.suspect[bounds], frame.pair.original[bounds])[is_core].mean(1)
        core_ratio = 0.0
        if (
            core_log_odds > THRESHOLDS.log_odds
            and np.quantile(differences, THRESHOLDS.difference_quantile) >= THRESHOLDS.levels
        ):
            core_ratio = _measure_core_ratio(frame, np.argwhere(is_core) + np.array([top + y, left + x]))
        component_mask = _fill_concavities(component_mask, log_odds[bounds])
        working_size = geometry.get_image_size(log_odds)
        if detection := _scale_detection(
            component_mask.view(np.uint8), left + x, top + y, working_size, frame.luma.size
        ):
            yield detection._replace(log_odds=core_log_odds, core_noise_ratio=core_ratio)


def _fill_concavities(mask: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Add the pixels inside the convex hull of `mask` that `log_odds` does not rule out.

    Inpainting leaves the flat parts of a removed area nearly unchanged.
    """
    hull = cv2.convexHull(cv2.findNonZero(mask.view(np.uint8)))
    is_inside = cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), hull, (1,)) > 0
    return mask | (is_inside & (log_odds > THRESHOLDS.concavity_log_odds))


def _measure_core_ratio(frame: SegmentedFrame, positions: np.ndarray) -> float:
    """Return the typical noise ratio at `positions`, (N, 2) rows and columns at the working size."""
    ratios = []
    for residual in (frame.luma, frame.chroma):
        scales = np.divide(residual.size[::-1], frame.log_odds.shape) / CELL_SIDE
        noise_ratios = residual.compute_ratios_without(frame.log_odds > 0)
        ratios.append(noise_ratios[*((positions + 0.5) * scales).astype(int).T])
    return float(np.quantile(np.max(ratios, 0), THRESHOLDS.difference_quantile))


def _list_padding_detections(frame: SegmentedFrame) -> Iterator[_Detection]:
    """Yield clusters of sharp edges outside the picture, which a caption has and padding lacks."""
    pair = frame.pair
    if pair.valid_mask.all():
        return
    gradient = compute_gradient(cv2.cvtColor(pair.suspect, cv2.COLOR_RGB2GRAY))
    is_padding = cv2.dilate(pair.valid_mask.view(np.uint8), _KERNEL, iterations=6) == 0
    is_edge = (gradient > THRESHOLDS.min_graphic_gradient) & is_padding
    if not is_edge.any():
        return
    # An edge that the original has too is picture that was mistaken for padding.
    registered = cv2.cvtColor(pair.explanation.render_registered(), cv2.COLOR_RGB2GRAY)
    original_gradient = cv2.dilate(compute_gradient(registered), _KERNEL)
    is_edge &= gradient > THRESHOLDS.min_border_edge_ratio * original_gradient
    # Without the margin, closing would fill the gap between a line and the frame's edge.
    mask = cv2.morphologyEx(np.pad(is_edge.view(np.uint8), 5), cv2.MORPH_CLOSE, _KERNEL, iterations=4)
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _KERNEL, iterations=2)[5:-5, 5:-5]  # drops a lone line
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    for label, (x, y, width, height, area) in enumerate(stats.tolist()):
        bounds = np.s_[y : y + height, x : x + width]
        if label and area >= THRESHOLDS.smallest_pixels and not _has_parallel_edges(pair.suspect[bounds]):
            component_mask = (labels[bounds] == label).view(np.uint8)
            if detection := _scale_detection(component_mask, x, y, frame.chroma.size, frame.luma.size):
                yield detection._replace(log_odds=np.inf, core_noise_ratio=THRESHOLDS.min_core_noise_ratio)


def _has_parallel_edges(rgb: np.ndarray) -> bool:
    """Return whether the edges of `rgb` all run one way, as those of a tilted picture's black wedge do."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    gradients = np.stack([cv2.Sobel(gray, cv2.CV_32F, *order).ravel() for order in ((1, 0), (0, 1))])
    weakest, strongest = np.linalg.eigvalsh(gradients @ gradients.T)
    return bool(weakest < THRESHOLDS.min_border_edge_isotropy * strongest)
