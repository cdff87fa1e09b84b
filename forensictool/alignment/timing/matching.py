"""Deciding which suspect frames show the original, and which original frame each one shows."""

from itertools import groupby

import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.thresholds import THRESHOLDS as ALIGNMENT_THRESHOLDS
from forensictool.alignment.timing.costs import CostVolume
from forensictool.alignment.timing.decoding import Run
from forensictool.alignment.timing.pruning import compute_step_s, get_jitter_s
from forensictool.alignment.timing.thresholds import THRESHOLDS
from forensictool.metrics import compute_correlation

_THUMBNAIL_SIZE = 24, 24
_INLIER_QUANTILE = 0.8
_TIE_BREAK_COST = 0.02  # per frame of distance from the time map


def compute_min_percentages(volume: CostVolume, is_verified: np.ndarray) -> np.ndarray:
    """Return the match percentage that each suspect frame needs. `is_verified` is a mask of those frames."""
    median = float(np.median(get_best_percentages(volume)[is_verified]))
    minimum = min(100 * THRESHOLDS.min_match_fraction, THRESHOLDS.min_relative_match_fraction * median)
    unverified = max(100 * THRESHOLDS.min_match_fraction, THRESHOLDS.min_unverified_match_fraction * median)
    return np.where(is_verified, minimum, unverified)


def get_best_percentages(volume: CostVolume) -> np.ndarray:
    """Return each suspect frame's highest match percentage with any original frame."""
    return np.concatenate([block.match_percentages.max(1) for block in volume.read_blocks()])


def match_frames(volume: CostVolume, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each frame's column near the time map of `run`, its cost and the best percentage nearby.

    The column is the time map's, unless another fits clearly better, as after a dropped frame.
    """
    mapped = volume.original.find_nearest_indices(
        run.time_map.to_original_time(volume.suspect.times_s[run.rows])
    )
    displayed = volume.map_rows(run.rows, run.time_map)
    columns = np.where(displayed < 0, mapped, displayed)
    costs, percentages = np.full(len(columns), THRESHOLDS.max_cost), np.zeros(len(columns))
    radius = max(1, round((THRESHOLDS.max_hold_s + THRESHOLDS.max_edge_s) / volume.original.step_s))
    for block, part in volume.split_rows(run.rows):
        positions = run.rows[part] - block.frames.start
        distances = np.abs(block.columns - columns[part, None])
        is_near = distances <= radius
        block_costs = np.where(is_near, block.costs[positions], np.inf)
        penalties = THRESHOLDS.rematch_cost * (distances > 0) + _TIE_BREAK_COST * distances
        best_columns = block.columns[(block_costs + penalties).argmin(1)]
        columns[part] = np.where(is_near.any(1), best_columns, columns[part])
        costs[part] = np.minimum(block_costs.min(1), THRESHOLDS.max_cost)
        percentages[part] = (block.match_percentages[positions] * is_near).max(1)
    return columns, costs, percentages


def remove_look_alikes(volume: CostVolume, runs: list[Run], is_verified: np.ndarray) -> list[Run]:
    """Drop the frames that have no counterpart, and the unverified runs that share only the background.

    Footage of the same scene that the original lacks, for example past its end, always resembles some frame.
    """
    residuals = np.concatenate([block.motion_residuals for block in volume.read_blocks()])
    max_residual = THRESHOLDS.max_unverified_residual_ratio * np.median(residuals[is_verified])
    result = []
    for run in runs:
        is_padding = (volume.map_rows(run.rows, run.time_map) >= 0) & (residuals[run.rows] <= max_residual)
        rows = run.rows[is_padding | (volume.map_rows(run.rows, run.time_map, volume.original.step_s) >= 0)]
        if len(rows) and (
            is_verified[rows].mean() >= THRESHOLDS.min_verified_run_fraction
            or np.median(residuals[rows]) <= max_residual
        ):
            result.append(Run(rows, run.time_map))
    return result


def remove_outliers(volume: CostVolume, runs: list[Run], min_percentages: np.ndarray) -> list[Run]:
    """Drop the frames that match nothing near their run's time map, unless they clearly match elsewhere.

    Those get a run of their own. `min_percentages` is that of `compute_min_percentages`.
    """
    best_percentages = get_best_percentages(volume)
    result = []
    for run in runs:
        _, costs, percentages = match_frames(volume, run)
        is_displaced = (costs >= THRESHOLDS.min_displaced_cost) & (
            best_percentages[run.rows] >= np.median(best_percentages[run.rows]) * 0.8
        )
        is_kept = is_displaced | (percentages >= min_percentages[run.rows])
        for is_group_displaced, group in groupby(np.flatnonzero(is_kept), is_displaced.__getitem__):
            rows = run.rows[list(group)]
            time_map = _fit_displaced_map(volume, rows) if is_group_displaced else run.time_map
            result.append(Run(rows, time_map))
    return result


def _fit_displaced_map(volume: CostVolume, rows: np.ndarray) -> LinearTimeMap:
    """Return the time map at speed 1 through the best match of the first of `rows`."""
    [(block, _)] = volume.split_rows(rows[:1])
    column = block.columns[block.costs[rows[0] - block.frames.start].argmin()]
    return LinearTimeMap(float(volume.original.times_s[column] - volume.suspect.times_s[rows[0]]), 1.0, 0)


def absorb_degraded_frames(volume: CostVolume, runs: list[Run], transforms: np.ndarray) -> list[Run]:
    """Add the unmatched frames that are faded, blurred or blank copies of the frame expected there.

    `runs` have no gaps, and neither has the result. `transforms` is (suspect frames, 3, 3).
    """
    runs = list(runs)
    for index in range(len(runs) + 1):
        before, after = runs[index - 1] if index else None, runs[index] if index < len(runs) else None
        gap = np.arange(before.rows[-1] + 1 if before else 0, after.rows[0] if after else len(volume.suspect))
        if not len(gap):
            continue
        stop_count = len(gap)
        if before and after:
            # Frames that pause the time map are inserted, whatever they look like.
            step_s, gap_s = compute_step_s(volume, before, after), len(gap) * volume.suspect.step_s
            if step_s < 0 and abs(step_s + gap_s) < min(get_jitter_s(volume), gap_s / 2):
                continue
        max_blank_s = THRESHOLDS.max_fade_blank_s if before and after else np.inf
        if before:
            count = _count_degraded_frames(volume, before, before.rows[-1], gap, transforms, max_blank_s)
            runs[index - 1] = Run(np.concatenate([before.rows, gap[:count]]), before.time_map)
            stop_count -= count
        if after:
            rows = gap[::-1][:stop_count]
            count = _count_degraded_frames(volume, after, after.rows[0], rows, transforms, max_blank_s)
            runs[index] = Run(np.concatenate([rows[:count][::-1], after.rows]), after.time_map)
    return runs


def _count_degraded_frames(
    volume: CostVolume, run: Run, edge_row: int, rows: np.ndarray, transforms: np.ndarray, max_blank_s: float
) -> int:
    """Return how many of `rows`, which lead away from `edge_row` of `run`, continue its time map."""
    max_blank_std = ALIGNMENT_THRESHOLDS.max_blank_std
    rows = np.append(edge_row, rows)
    is_fading, blank_count = False, 0
    columns = volume.map_rows(rows, run.time_map, volume.original.step_s)
    for position, (row, column) in enumerate(zip(rows, columns, strict=True)):
        if column < 0:
            return max(0, position - 1)
        ncc, suspect_std, original_std = _compare_thumbnails(
            volume.suspect.read_gray_frame(row), volume.original.read_gray_frame(column), transforms[row]
        )
        if not position or ncc >= THRESHOLDS.min_thumbnail_ncc:
            is_fading, blank_count = suspect_std < THRESHOLDS.max_fade_gain * original_std, 0
        elif suspect_std < max_blank_std and original_std < max_blank_std:
            is_fading = True
        elif suspect_std < max_blank_std and is_fading:
            blank_count += 1
            if blank_count * volume.suspect.step_s > max_blank_s:
                return position - blank_count
        else:
            return position - 1
    return len(rows) - 1


def _compare_thumbnails(
    suspect: np.ndarray, original: np.ndarray, transform: np.ndarray
) -> tuple[float, float, float]:
    """Return the NCC of two gray frames' thumbnails, and the standard deviation of each.

    A caption may keep its brightness during a fade, so the suspect's brightest pixels are left out of its
    standard deviation, and of the NCC if that raises it.
    """
    is_valid = geometry.compute_valid_mask(transform, _THUMBNAIL_SIZE)
    suspect = geometry.warp_image(suspect, geometry.IDENTITY, _THUMBNAIL_SIZE)[is_valid].astype(float)
    original = geometry.warp_image(original, transform, _THUMBNAIL_SIZE)[is_valid].astype(float)
    is_inlier = suspect <= np.quantile(suspect, _INLIER_QUANTILE)
    ncc = max(
        compute_correlation(suspect, original), compute_correlation(suspect[is_inlier], original[is_inlier])
    )
    return ncc, float(suspect[is_inlier].std()), float(original.std())
