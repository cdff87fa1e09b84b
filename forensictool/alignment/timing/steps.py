"""Deciding which steps between runs are edits, and which come from converting the frame rate or speed."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

import numpy as np

from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.thresholds import THRESHOLDS as ALIGNMENT_THRESHOLDS
from forensictool.alignment.timing.costs import CostVolume
from forensictool.alignment.timing.decoding import Run
from forensictool.alignment.timing.pruning import (
    center_time_map,
    compute_step_s,
    get_jitter_s,
    get_min_step_s,
)
from forensictool.alignment.timing.thresholds import THRESHOLDS
from forensictool.media.proxy import ProxyVideo
from forensictool.records import Span

_MIN_RATE_DRIFT, _MAX_RATE_DRIFT = 4e-4, 0.02  # original frames per suspect frame
_SLOPE_GRID_SIZE = 201
_ROUNDING_TOLERANCE = 1e-3  # of a summed cost; holding and repeating one frame are the same
_LEAD_IN_FRACTION = 0.6  # of the first run: FFmpeg lets two frames of error build up before it drops one


def measure_steps(volume: CostVolume, runs: list[Run]) -> list[float]:
    """Return the step in seconds before each of `runs`, or 0 where it is no edit."""
    steps_s = [0.0, *(_measure_step(volume, before, after) for before, after in pairwise(runs))]
    chain_starts = [
        index for index, (before, after) in enumerate(pairwise(runs), 1) if not _has_same_speed(before, after)
    ]
    for start, stop in pairwise([0, *chain_starts, len(runs)]):
        chain_steps_s = np.array([0, *steps_s[start + 1 : stop]])
        large_steps_s = np.where(np.abs(chain_steps_s) > get_jitter_s(volume), chain_steps_s, 0.0)
        if _is_conversion_jitter(volume, runs[start:stop], chain_steps_s != large_steps_s, large_steps_s):
            steps_s[start + 1 : stop] = large_steps_s[1:].tolist()
    return steps_s


def split_freeze(volume: CostVolume, before: Run, after: Run, step_s: float) -> tuple[Run, Run, Run] | None:
    """Return `before`, a run at speed 0 and `after`, if the backward `step_s` holds one frame.

    Returns None if repeating the earlier frames fits better.
    """
    count = max(1, round(-step_s / volume.suspect.step_s))
    if step_s >= 0 or -step_s > 2 * THRESHOLDS.max_hold_s or after.rows[0] != before.rows[-1] + 1:
        return None
    rows = np.concatenate([before.rows[-2 * count - 2 :], after.rows[: 2 * count + 2]])
    before_costs, after_costs = (volume.get_map_costs(rows, run.time_map) for run in (before, after))
    columns = volume.map_rows(rows, before.time_map)
    totals = [
        before_costs[:start].sum()
        + volume.get_costs(rows[start : start + count], np.full(count, columns[start - 1])).sum()
        + after_costs[start + count :].sum()
        for start in range(1, len(rows) - count)
    ]
    repeat_total = np.where(rows < after.rows[0], before_costs, after_costs).sum()
    if not totals or min(totals) > repeat_total + _ROUNDING_TOLERANCE:
        return None
    start = int(np.argmin(totals)) + 1
    held_rows, all_rows = rows[start : start + count], np.concatenate([before.rows, after.rows])
    return (
        Run(all_rows[all_rows < held_rows[0]], before.time_map),
        Run(held_rows, LinearTimeMap(float(volume.original.times_s[columns[start - 1]]), 0.0, 0)),
        Run(all_rows[all_rows > held_rows[-1]], after.time_map),
    )


def find_step_span(volume: CostVolume, before: Run, after: Run) -> Span:
    """Return the first and last suspect time at which the step from `before` to `after` fits as well."""
    rows = np.concatenate([before.rows, after.rows])
    savings = volume.get_map_costs(rows, before.time_map) - volume.get_map_costs(rows, after.time_map)
    totals = savings.cumsum(dtype=float)[:-1]
    plausible = rows[1:][totals <= totals[len(before.rows) - 1] + THRESHOLDS.max_position_cost]
    return float(volume.suspect.times_s[plausible[0]]), float(volume.suspect.times_s[plausible[-1]])


def find_still_spans(volume: CostVolume, run: Run) -> Iterator[Span]:
    """Yield the start and the end of `run` where its frames fit a map that is two frames off as well.

    Static footage between two movements is not reported, because those fix the time map across it.
    """
    time_map, times_s = run.time_map, volume.suspect.times_s[run.rows]
    shifted_costs = [
        volume.get_map_costs(run.rows, LinearTimeMap(time_map.offset_s + shift_s, time_map.speed, 0))
        for shift_s in (-2 * volume.original.step_s, 2 * volume.original.step_s)
    ]
    savings = np.array(shifted_costs) - volume.get_map_costs(run.rows, time_map)
    leading_count, trailing_count = (
        int((np.maximum.accumulate(directed.cumsum(1), 1).min(0) < THRESHOLDS.transition_cost).sum())
        for directed in (savings, savings[:, ::-1])
    )
    is_all_still = leading_count + trailing_count >= len(times_s)
    parts = [times_s] if is_all_still else [times_s[:leading_count], times_s[len(times_s) - trailing_count :]]
    for part in parts:
        if len(part) and part[-1] - part[0] >= THRESHOLDS.min_still_s:
            yield float(part[0]), float(part[-1] + volume.suspect.step_s)


def _has_same_speed(before: Run, after: Run) -> bool:
    return abs(before.time_map.speed - after.time_map.speed) <= THRESHOLDS.max_drift_speed_change


def _measure_step(volume: CostVolume, before: Run, after: Run) -> float:
    step_s = compute_step_s(volume, before, after)
    if not _has_same_speed(before, after):
        return step_s if abs(step_s) > max(ALIGNMENT_THRESHOLDS.max_jitter_s, get_jitter_s(volume)) else 0.0
    return 0.0 if abs(step_s) < get_min_step_s(volume) or _is_rate_correction(volume, step_s) else step_s


def _is_rate_correction(volume: CostVolume, step_s: float) -> bool:
    """Return whether `step_s` is the frame that a conversion such as 30 to 29.97 fps drops or duplicates."""
    ratio = _compute_mean_interval_s(volume.suspect) / _compute_mean_interval_s(volume.original)
    cadence = Fraction(ratio).limit_denominator(2)
    drift = (ratio - cadence) * np.sign(step_s)
    max_step_s = THRESHOLDS.max_jitter_frames * volume.original.step_s / cadence.denominator
    return _MIN_RATE_DRIFT < drift < _MAX_RATE_DRIFT and abs(step_s) <= max_step_s


def _compute_mean_interval_s(proxy: ProxyVideo) -> float:
    """Unlike the median interval, this is exact where timestamps are rounded to milliseconds."""
    intervals_s = np.diff(proxy.times_s)
    regular_s = intervals_s[np.abs(intervals_s - proxy.step_s) < proxy.step_s / 4]
    return float(regular_s.mean()) if len(regular_s) else proxy.step_s


def _is_conversion_jitter(
    volume: CostVolume, runs: list[Run], has_small_step: np.ndarray, large_steps_s: np.ndarray
) -> bool:
    """Return whether the one-frame steps between `runs` are frequent, or round one constant speed.

    `has_small_step` and `large_steps_s` describe the start of each run.
    """
    times_s = volume.suspect.times_s
    step_times_s = times_s[[run.rows[0] for run in runs]][has_small_step]
    if any(run.time_map.speed != 1 for run in runs):
        return True
    if len(step_times_s) < 2:
        return False
    is_frequent = len(step_times_s) >= THRESHOLDS.min_jitter_step_count
    if is_frequent and np.median(np.diff(step_times_s)) <= THRESHOLDS.max_jitter_spacing_s:
        return True
    endpoints_s = []
    for run, skipped_s in zip(runs, large_steps_s.cumsum(), strict=True):
        time_map = center_time_map(volume, run.rows, run.time_map)
        first_position = int(_LEAD_IN_FRACTION * len(run.rows)) if run is runs[0] else 0
        for time_s in times_s[run.rows[[first_position, -1]]]:
            endpoints_s.append((time_s, time_map.to_original_time(time_s) - skipped_s))
    suspect_s, original_s = np.array(endpoints_s).T
    jitter_s, duration_s = get_jitter_s(volume), max(np.ptp(suspect_s), volume.suspect.step_s)
    advances_s = original_s[-1] - original_s[0] + np.linspace(-jitter_s, jitter_s, _SLOPE_GRID_SIZE)
    return bool(np.ptp(original_s - advances_s[:, None] / duration_s * suspect_s, axis=1).min() <= jitter_s)
