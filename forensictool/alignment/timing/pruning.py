"""Removing the runs that noise, dropped frames or padding explain, so that each remaining step is real."""

from functools import cache, partial, reduce
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.timing.costs import CostVolume
from forensictool.alignment.timing.decoding import Run
from forensictool.alignment.timing.thresholds import THRESHOLDS

_PEAK_FRAME_COUNT = 5
_DRIFT_GRID_SIZE = 9


class _Evidence(NamedTuple):
    """How much better some frames fit one time map than another."""

    total: float  # the sum of the frames' cost savings
    consistency: float  # `total` as a fraction of the summed absolute savings
    peak: float  # the mean of the largest savings

    @classmethod
    def from_savings(cls, savings: np.ndarray) -> _Evidence:
        total = float(savings.sum())
        peak = float(np.sort(savings)[-_PEAK_FRAME_COUNT:].mean())
        return cls(total, total / (float(np.abs(savings).sum()) + 1e-6), peak)

    def is_significant(self, min_peak: float = THRESHOLDS.min_peak_evidence) -> bool:
        return (
            self.total >= THRESHOLDS.min_step_evidence
            and self.consistency >= THRESHOLDS.min_step_consistency
            and self.peak >= min_peak
        )


def prune_runs(volume: CostVolume, runs: list[Run]) -> tuple[list[Run], list[np.ndarray]]:
    """Return the runs that remain, and the rows of each removed run that may follow or precede a step."""
    runs, faint_rows = _remove_insignificant_runs(volume, _remove_holds(volume, runs))
    runs = _remove_edge_runs(volume, _remove_excursions(volume, runs))
    for index in reversed(range(len(runs) - 1)):
        if drifting := _fit_drift(volume, *runs[index : index + 2]):
            faint_rows.append(drifting.rows)
            runs[index : index + 2] = [drifting]
    return runs, faint_rows


def is_decisive_step(volume: CostVolume, before: Run, after: Run) -> bool:
    """Return whether nearly every frame of each run clearly prefers its own time map to the other's."""
    evidence = (
        _measure_evidence(volume, before, after.time_map),
        _measure_evidence(volume, after, before.time_map),
    )
    return all(
        item.consistency >= THRESHOLDS.min_decisive_consistency and item.peak >= THRESHOLDS.min_decisive_peak
        for item in evidence
    )


def _measure_evidence(volume: CostVolume, run: Run, other_map: LinearTimeMap) -> _Evidence:
    costs = volume.get_map_costs(run.rows, run.time_map)
    return _Evidence.from_savings(volume.get_map_costs(run.rows, other_map) - costs)


def compute_step_s(volume: CostVolume, before: Run, after: Run) -> float:
    """Return how far the original's time jumps from `before` to `after`; it is positive at a cut."""
    time_s = float(volume.suspect.times_s[after.rows[0]])
    row_count = max(1, round(1 / volume.suspect.step_s))
    before_map = center_time_map(volume, before.rows[-row_count:], before.time_map)
    after_map = center_time_map(volume, after.rows[:row_count], after.time_map)
    return after_map.to_original_time(time_s) - before_map.to_original_time(time_s)


def center_time_map(volume: CostVolume, rows: np.ndarray, time_map: LinearTimeMap) -> LinearTimeMap:
    """Shift `time_map` through the times of the frames that it selects; many offsets select the same."""
    mapped_times_s = time_map.to_original_time(volume.suspect.times_s[rows])
    errors_s = volume.original.times_s[volume.find_columns(mapped_times_s)] - mapped_times_s
    errors_s = errors_s[np.abs(errors_s) < 0.6 * volume.original.step_s]
    shift_s = float(errors_s.mean()) if len(errors_s) else 0
    return LinearTimeMap(time_map.offset_s + shift_s, time_map.speed, 0)


def get_min_step_s(volume: CostVolume) -> float:
    """Return the smallest step that is not the rounding of a time to a frame."""
    return THRESHOLDS.min_step_frames * min(volume.suspect.step_s, volume.original.step_s)


def get_jitter_s(volume: CostVolume) -> float:
    """Return the largest step that one dropped or duplicated frame of either clip causes."""
    return THRESHOLDS.max_jitter_frames * max(volume.suspect.step_s, volume.original.step_s)


def _get_max_hold_s(volume: CostVolume) -> float:
    step_s = max(volume.suspect.step_s, volume.original.step_s)
    return min(THRESHOLDS.max_hold_s, THRESHOLDS.max_hold_frames * step_s)


def _get_duration_s(volume: CostVolume, first: Run, last: Run) -> float:
    return float(np.ptp(volume.suspect.times_s[[first.rows[0], last.rows[-1]]])) + volume.suspect.step_s


def _join_runs(runs: list[Run], time_maps: list[LinearTimeMap]) -> list[Run]:
    """Give each of `runs` its entry of `time_maps`, and concatenate neighbors whose maps are then equal."""
    joined = []
    for time_map, group in groupby(zip(runs, time_maps, strict=True), lambda item: item[1]):
        members = [run for run, _ in group]
        is_unchanged = len(members) == 1 and members[0].time_map == time_map
        joined.append(
            members[0] if is_unchanged else Run(np.concatenate([run.rows for run in members]), time_map)
        )
    return joined


def _remove_holds(volume: CostVolume, runs: list[Run]) -> list[Run]:
    """Give short runs at speed 0 a neighbor's time map. They are edits only if the time map steps there."""
    time_maps = [run.time_map for run in runs]
    for index, run in enumerate(runs):
        is_short = _get_duration_s(volume, run, run) <= _get_max_hold_s(volume)
        neighbors = time_maps[max(0, index - 1) : index + 2]
        if not run.time_map.speed and is_short:
            time_maps[index] = next((time_map for time_map in neighbors if time_map.speed), run.time_map)
    return _join_runs(runs, time_maps)


def _remove_insignificant_runs(volume: CostVolume, runs: list[Run]) -> tuple[list[Run], list[np.ndarray]]:
    measure_evidence = cache(partial(_measure_evidence, volume))
    faint_rows = []
    while candidates := [
        (evidence, index, other_index)
        for pair in pairwise(range(len(runs)))
        for index, other_index in (pair, pair[::-1])
        if not (evidence := measure_evidence(runs[index], runs[other_index].time_map)).is_significant()
    ]:
        evidence, index, other_index = min(candidates)
        step_s = compute_step_s(volume, *(runs[position] for position in sorted((index, other_index))))
        if evidence.is_significant(THRESHOLDS.min_faint_peak_evidence) and abs(step_s) >= get_min_step_s(
            volume
        ):
            faint_rows.append(runs[index].rows)
        time_maps = [run.time_map for run in runs]
        time_maps[index] = time_maps[other_index]
        runs = _join_runs(runs, time_maps)
    return runs, faint_rows


def _remove_excursions(volume: CostVolume, runs: list[Run]) -> list[Run]:
    """Remove brief departures from a time map during which the original's frames stay in order."""
    time_maps = [run.time_map for run in runs]
    for first, before in enumerate(runs):
        for last in range(first + 2, len(runs)):
            if _get_duration_s(volume, runs[first + 1], runs[last - 1]) > _get_max_hold_s(volume):
                break
            after, inner = runs[last], runs[first + 1 : last]
            is_resumed = abs(compute_step_s(volume, before, after)) <= get_jitter_s(volume)
            if is_resumed and _is_in_order(volume, before, inner, after):
                time_maps[first + 1 : last] = [time_maps[first]] * len(inner)
                break
    return _join_runs(runs, time_maps)


def _is_in_order(volume: CostVolume, before: Run, inner: list[Run], after: Run) -> bool:
    """Return whether `inner` fits a non-decreasing sequence of the frames from `before` to `after`."""
    [first], [last] = (
        volume.map_rows(before.rows[-1:], before.time_map),
        volume.map_rows(after.rows[:1], after.time_map),
    )
    rows = np.concatenate([run.rows for run in inner])
    # Dropped frames at either boundary are assigned to the outer runs, hence the margin of two frames.
    columns = range(min(first, last) - 2, max(first, last) + 3)
    costs = np.column_stack([volume.get_costs(rows, np.full(len(rows), column)) for column in columns])
    totals = reduce(lambda totals, row_costs: np.minimum.accumulate(totals) + row_costs, costs)
    own_total = sum(volume.get_map_costs(run.rows, run.time_map).sum() for run in inner)
    return bool(totals.min() - own_total < THRESHOLDS.min_step_evidence)


def _remove_edge_runs(volume: CostVolume, runs: list[Run]) -> list[Run]:
    """Converters drop and duplicate frames at the ends of a clip, to line it up with its audio."""
    for index, other_index, edge_row in ((0, 1, 0), (-1, -2, len(volume.suspect) - 1)):
        if len(runs) < 2:
            break
        edge_s = np.abs(volume.suspect.times_s[runs[index].rows] - volume.suspect.times_s[edge_row]).max()
        step_s = compute_step_s(volume, *(runs[-2:] if index else runs[:2]))
        if max(edge_s, abs(step_s)) <= THRESHOLDS.max_edge_s:
            time_maps = [run.time_map for run in runs]
            time_maps[index] = time_maps[other_index]
            runs = _join_runs(runs, time_maps)
    return runs


def _fit_drift(volume: CostVolume, before: Run, after: Run) -> Run | None:
    """Return one run at a slightly different speed, if it fits as well as the step between two runs.

    That happens where footage is static between two brief movements.
    """
    step_s = compute_step_s(volume, before, after)
    if before.time_map.speed != 1 or after.time_map.speed != 1 or abs(step_s) <= get_jitter_s(volume):
        return None
    if abs(step_s) > THRESHOLDS.max_drift_speed_change * _get_duration_s(volume, before, after):
        return None
    rows = np.concatenate([before.rows, after.rows])
    own_costs = np.concatenate([volume.get_map_costs(run.rows, run.time_map) for run in (before, after)])
    # Each candidate crosses the first run's map at one of its frames, and the second's at one of its own.
    ends_s = [volume.suspect.times_s[run.rows[[0, -1]]].tolist() for run in (before, after)]
    before_times_s, after_times_s = (
        np.linspace(float(first_s), float(last_s), _DRIFT_GRID_SIZE) for first_s, last_s in ends_s
    )
    candidates = [
        LinearTimeMap(before.time_map.offset_s - change * start_s, 1 + change, 0)
        for start_s in before_times_s.tolist()
        for end_s in after_times_s.tolist()
        if abs(change := step_s / (end_s - start_s)) <= THRESHOLDS.max_drift_speed_change
    ]
    totals = [volume.get_map_costs(rows, time_map).sum() for time_map in candidates]
    if not totals or min(totals) - own_costs.sum() >= THRESHOLDS.min_step_evidence:
        return None
    return Run(rows, candidates[np.argmin(totals)])
