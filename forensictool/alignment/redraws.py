"""Tying a whole-frame redraw to its source by optical flow, which survives a change of every texture."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.segments import AlignedSegment, build_linear_segment
from forensictool.alignment.spatial import register_frames
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.alignment.title_cards import is_only_title_card
from forensictool.media.proxy import INDEX_FPS, ProxyVideo

_FLOW_SIZE, _GRID_SIZE = (64, 64), (12, 12)
_MAX_STEP_COUNT = 96  # of the suspect, in one comparison
_SEARCH_RADIUS_S = 2.0
_MIN_CONTROL_STEPS, _MAX_CONTROL_STEPS = 3, 8  # from the matched offset
_FLOW_FLOOR = 0.1  # pixels a step at `_FLOW_SIZE`; weaker flow is noise


class Redraw(NamedTuple):
    segments: list[AlignedSegment]
    score: float  # the flow correlation


def find_redraw(suspect: ProxyVideo, original: ProxyVideo, seeds: np.ndarray) -> Redraw | None:
    """Return the segment of `suspect` that moves as `original` does, at equal framing and speed.

    `seeds` is (N, 3), as for `align_proxies`. Offsets near that of the best one are tried.
    """
    thresholds = VERIFICATION_THRESHOLDS
    if min(suspect.duration_s, original.duration_s) < thresholds.min_redraw_s:
        return None
    seed_s, original_seed_s, _ = seeds[seeds[:, 2].argmin()]
    start_s = max(0, seed_s - _MAX_STEP_COUNT / INDEX_FPS / 2)
    offsets_s, correlations = _correlate_offsets(
        suspect,
        original,
        geometry.IDENTITY,
        (start_s, suspect.duration_s),
        original_seed_s - seed_s,
        _SEARCH_RADIUS_S,
    )
    best = int(correlations.argmax())
    if not _is_distinct_peak(correlations, best, thresholds.min_redraw_flow):
        return None
    original_s = float(offsets_s[best]), float(offsets_s[best]) + suspect.duration_s
    segment = build_linear_segment(suspect, original, (0, suspect.duration_s), original_s, None)
    return confirm_redraw([segment], thresholds.min_redraw_flow) if segment else None


def confirm_redraw(segments: Sequence[AlignedSegment], min_correlation: float) -> Redraw | None:
    """Return those of `segments` whose flow correlates at their offset and speed 1, and not beside it."""
    confirmed: dict[AlignedSegment, float] = {}
    for segment in segments:
        (start_s, end_s), transform = segment.suspect_s, segment.subsegments[0].transform
        scores = []
        window_count = int(np.ceil(segment.duration_s * INDEX_FPS / _MAX_STEP_COUNT))
        bounds_s = np.linspace(start_s, end_s, window_count + 1)
        for index in sorted({0, window_count // 2, window_count - 1}):
            _, correlations = _correlate_offsets(
                segment.suspect,
                segment.original,
                transform,
                (bounds_s[index], bounds_s[index + 1]),
                segment.to_original_time(start_s) - start_s,
                _MAX_CONTROL_STEPS / INDEX_FPS,
            )
            middle = len(correlations) // 2
            best = middle - 1 + int(correlations[middle - 1 : middle + 2].argmax())
            scores.append(correlations[best] * _is_distinct_peak(correlations, best, min_correlation))
        if min(scores) > 0:
            confirmed[segment] = float(np.mean(scores))
    if not confirmed or is_only_title_card(list(confirmed), has_motion=True):
        return None
    return Redraw(list(confirmed), float(np.mean(list(confirmed.values()))))


def is_unregistrable(segment: AlignedSegment) -> bool:
    """Return whether no sampled frame of `segment` fits the original's under any transform or polarity.

    A crop or a filter that alignment missed moves as the original does too, but is no redraw.
    """
    subsegment = segment.subsegments[0]
    for position in (np.array([1, 3, 5]) * len(subsegment.frames) // 6).tolist():
        frame = segment.suspect.read_gray_frame(subsegment.frames[position])
        reference = segment.original.read_gray_frame(int(subsegment.matched_indices[position]))
        ncc = max(register_frames(image, reference)[1] for image in (frame, 255 - frame))
        if ncc > VERIFICATION_THRESHOLDS.max_redraw_ncc:
            return False
    return True


def _is_distinct_peak(correlations: np.ndarray, index: int, min_correlation: float) -> bool:
    """The same action performed twice correlates too, but over a wide range of offsets."""
    distances = np.abs(np.arange(len(correlations)) - index)
    control = correlations[(distances >= _MIN_CONTROL_STEPS) & (distances <= _MAX_CONTROL_STEPS)].max(
        initial=0
    )
    min_margin = VERIFICATION_THRESHOLDS.min_redraw_flow_margin
    return bool(correlations[index] >= max(min_correlation, control + min_margin))


def _correlate_offsets(
    suspect: ProxyVideo,
    original: ProxyVideo,
    transform: np.ndarray,
    span_s: tuple[float, float],
    offset_s: float,
    radius_s: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets within `radius_s` of `offset_s`, and the flow correlation of `span_s` at each.

    It is 0 at an offset where the clips overlap for less than `min_redraw_s`.
    """
    radius = round(radius_s * INDEX_FPS)
    step_count = int(np.clip((span_s[1] - span_s[0]) * INDEX_FPS - 0.5, 1, _MAX_STEP_COUNT))
    # The steps lie on the original's frames, because a store has no others.
    first_s = original.times_s[original.find_nearest_indices(max(0, span_s[0] + offset_s))]
    start_s = span_s[0] + (first_s - offset_s - span_s[0]) % (1 / INDEX_FPS)
    times_s = start_s + np.arange(-radius, step_count + radius + 1) / INDEX_FPS
    suspect_flows = _compute_flows(suspect, times_s[radius : len(times_s) - radius], geometry.IDENTITY)
    original_flows = _compute_flows(original, times_s + offset_s, transform)
    correlations = np.zeros(2 * radius + 1)
    for shift in range(len(correlations)):
        flows = np.stack([suspect_flows, original_flows[shift : shift + step_count]])
        flows = flows[:, ~np.isnan(flows).any((0, 2))]
        if (flows.shape[1] + 1) / INDEX_FPS >= VERIFICATION_THRESHOLDS.min_redraw_s:
            # Steady motion is removed, and the steps count alike, so that no pan or cut decides.
            flows -= np.median(flows, 1, keepdims=True)
            flows /= np.sqrt((flows**2).mean(2, keepdims=True) + _FLOW_FLOOR**2)
            correlations[shift] = np.mean(flows[0] * flows[1])
    return offset_s + np.arange(-radius, radius + 1) / INDEX_FPS, correlations


def _compute_flows(proxy: ProxyVideo, times_s: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Return (steps, cells × 2): the flow between consecutive `times_s`, or NaN outside the clip."""
    estimator = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(0)
    flows = np.full((max(0, len(times_s) - 1), 2 * _GRID_SIZE[0] * _GRID_SIZE[1]), np.nan, np.float32)
    previous = None
    for position in np.flatnonzero((times_s > -proxy.step_s / 2) & (times_s < proxy.duration_s)):
        index = int(proxy.find_nearest_indices(times_s[position]))
        frame = geometry.warp_image(proxy.read_gray_frame(index), transform, _FLOW_SIZE)
        if previous is not None:
            flow = estimator.calc(previous, frame, None)
            flows[position - 1] = cv2.resize(flow, _GRID_SIZE, interpolation=cv2.INTER_AREA).ravel()
        previous = frame
    return flows
