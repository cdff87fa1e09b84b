"""Tracking a crop that pans across the original, which no single transform fits."""

from typing import NamedTuple

import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.pair_refinement import refine_frame_pair
from forensictool.alignment.segments import AlignedSegment, LinearSubsegment
from forensictool.alignment.similarity import sample_frame_pairs
from forensictool.alignment.spatial import compute_ncc, refine_transform
from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.media.proxy import ProxyVideo

_SEARCH_RADIUS_S = 1.0


class _Registration(NamedTuple):
    ncc: float
    transform: np.ndarray


def is_pan_candidate(suspect: ProxyVideo, original: ProxyVideo, subsegment: LinearSubsegment) -> bool:
    """Return whether `subsegment` is a crop of the original that fills the suspect's frame."""
    parameters = geometry.decompose_transform(subsegment.transform, suspect.size, original.size)
    return (
        parameters.original_coverage < VERIFICATION_THRESHOLDS.max_pan_original_coverage
        and parameters.suspect_coverage > VERIFICATION_THRESHOLDS.min_pan_suspect_coverage
    )


def track_pan(
    suspect: ProxyVideo, original: ProxyVideo, seed: LinearSubsegment
) -> tuple[AlignedSegment, bool, float] | None:
    """Track the crop of `seed` through the whole suspect, at speed 1.

    Returns one segment, whether motion confirms it and its median NCC, or None if tracking fails. A pan
    can imitate camera motion, so the test is that control frames at other times in the original fit worse.
    """
    thresholds = VERIFICATION_THRESHOLDS

    def register_pair(
        row: int, column: int, initial: np.ndarray, sigmas: tuple[float, ...] = (3, 1.5)
    ) -> _Registration:
        frames = suspect.read_gray_frame(row), original.read_gray_frame(column)
        transform = refine_transform(*frames, initial, sigmas)
        return _Registration(compute_ncc(*frames, transform), transform)

    middle = len(seed.frames) // 2
    seed_indices = seed.frames[middle], int(seed.matched_indices[middle])
    anchor_row, anchor_column, anchor_transform = refine_frame_pair(
        suspect, original, seed_indices, seed.transform, _SEARCH_RADIUS_S
    )
    time_map = LinearTimeMap(float(original.times_s[anchor_column] - suspect.times_s[anchor_row]), 1.0, 0)
    mapped_times_s = time_map.to_original_time(suspect.times_s)
    if mapped_times_s[0] < -original.step_s or mapped_times_s[-1] > original.duration_s + original.step_s:
        return None
    matched_indices, rows = sample_frame_pairs(suspect.times_s, original, time_map)
    registrations: dict[int, _Registration] = {}
    for directed_rows in (rows[rows >= anchor_row], rows[rows < anchor_row][::-1]):
        previous = current = anchor_transform
        for row in directed_rows.tolist():
            velocity = geometry.make_crop_transform(
                current[0, 2] - previous[0, 2], current[1, 2] - previous[1, 2], 1, 1
            )
            result = register_pair(row, matched_indices[row], velocity @ current)
            if result.ncc < thresholds.pan_retry_ncc:
                retry = register_pair(row, matched_indices[row], current, (6, 3, 1.5))
                result = retry if retry.ncc > result.ncc else result
            if result.ncc < thresholds.min_pan_frame_ncc:
                return None
            registrations[row] = result
            previous, current = current, result.transform

    nccs = [registrations[row].ncc for row in rows]
    score = float(np.median(nccs))
    centers = [
        geometry.transform_points(registrations[row].transform, np.array([[0.5, 0.5]]))[0] for row in rows
    ]
    if np.ptp(centers, axis=0).max() < thresholds.min_pan_displacement:
        return None
    # A temporal edit lowers the NCC of part of the clip, and must not be absorbed into the pan.
    if np.quantile(nccs, thresholds.pan_low_quantile) < score - thresholds.max_pan_ncc_spread:
        return None

    control_offsets_s = np.array([-thresholds.pan_control_offset_s, thresholds.pan_control_offset_s])
    margins = []
    for row in rows[:: max(1, len(rows) // 8)].tolist():
        ncc, transform = registrations[row]
        controls = set(original.find_nearest_indices(mapped_times_s[row] + control_offsets_s).tolist())
        if controls := controls - {matched_indices[row]}:
            margins.append(ncc - max(register_pair(row, column, transform).ncc for column in controls))
    min_margin = max(thresholds.min_pan_control_margin, (1 - score) / 2)
    has_motion = len(margins) >= thresholds.min_pan_control_count and np.median(margins) > min_margin
    if score < (thresholds.min_pan_motion_ncc if has_motion else thresholds.min_pan_appearance_ncc):
        return None

    sampled = np.array([registrations[row].transform.ravel() for row in rows])
    transforms = np.stack([np.interp(np.arange(len(suspect)), rows, entries) for entries in sampled.T], 1)
    subsegments = tuple(
        LinearSubsegment(range(row, row + 1), time_map, entries.reshape(3, 3), matched_indices[row : row + 1])
        for row, entries in enumerate(transforms)
    )
    return AlignedSegment(suspect, original, subsegments), bool(has_motion), score
