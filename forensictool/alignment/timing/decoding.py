"""Viterbi decoding of a cost volume into runs of frames that each follow one linear time map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forensictool.alignment.segments import AlignedSegment
from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.timing.costs import CostBlock, CostVolume, get_nearby_segments
from forensictool.alignment.timing.thresholds import THRESHOLDS

# A row's states, whether each was entered there (packed bits), and the state that was left for them.
type _Decision = tuple[np.ndarray, np.ndarray, complex]

_DECISION_DELAY_FRAMES = 2048  # after which a row's state is final, so that memory does not grow
_PHASE_COUNT = 6  # offsets per frame interval, enough for the cadence of 24, 25 and 30 fps
_GRID_ORIGIN = 0.13  # in offset steps, so that no time map passes exactly between two frames
_TIE_BREAK_COST = 1e-3  # per frame and second of deviation from the approximate time map
_SPEED_LAG_S = 1.0
_MIN_SPEED_PAIR_COUNT = 8
_MIN_SPEED_CHANGE = 5e-4


@dataclass(frozen=True, eq=False)
class Run:
    """Suspect frames with one time map. Unmatched frames between them are omitted."""

    rows: np.ndarray  # increasing indices into the suspect's proxy
    time_map: LinearTimeMap


def decode_runs(volume: CostVolume, segments: Sequence[AlignedSegment], rows: np.ndarray) -> list[Run]:
    """Return the minimum-cost partition of the increasing `rows`. `segments` propose the speeds."""
    speeds = {segment: _estimate_speed(volume, segment, rows) for segment in segments}
    resolution_s = min(volume.original.step_s / _PHASE_COUNT, volume.suspect.step_s / 2)
    # A state is a time map, held as the complex number `speed + 1j * offset_s`, which NumPy can sort.
    states, totals = np.zeros(1, complex), np.full(1, np.inf)
    min_total, best_state = 0.0, 0j
    history: list[_Decision] = []
    path: list[np.ndarray] = []  # the states of the rows before those in `history`
    # A step is most likely where unmatched frames were inserted.
    discounts = THRESHOLDS.transition_cost / 2 * (np.diff(rows, prepend=rows[0]) > 1)
    for block, part in volume.split_rows(rows):
        nearby = get_nearby_segments(segments, block.frames)
        times_s = volume.suspect.times_s[rows[part]]
        block_speeds = {-1.0, 0.0, 1.0, *(speeds[segment] for segment in nearby)}
        new_states = np.concatenate(
            [_list_states(volume, block, times_s, speed, resolution_s) for speed in sorted(block_speeds)]
        )
        positions = states.searchsorted(new_states).clip(max=len(states) - 1)
        states, totals = new_states, np.where(states[positions] == new_states, totals[positions], np.inf)

        mapped_times_s = states.imag + states.real * times_s[:, None]
        emission_costs = block.get_costs(rows[part, None], volume.find_columns(mapped_times_s))
        is_retimed = np.abs(states.real - 1) > THRESHOLDS.max_drift_speed_change
        emission_costs += np.where(
            states.real, THRESHOLDS.retimed_frame_cost * is_retimed, THRESHOLDS.frozen_frame_cost
        )
        longest = max(nearby, key=lambda segment: len(segment.frames))
        deviations_s = np.abs(mapped_times_s[0] - longest.to_original_time(float(times_s[0])))
        emission_costs += _TIE_BREAK_COST * np.minimum(deviations_s, 2)
        transition_costs = THRESHOLDS.transition_cost + np.select(
            [states.real == 1, states.real <= 0], [0, THRESHOLDS.reversal_cost], THRESHOLDS.speed_change_cost
        )
        for frame_costs, discount in zip(emission_costs, discounts[part], strict=True):
            entry_totals = min_total - discount + transition_costs
            history.append((states, np.packbits(entry_totals < totals), best_state))
            totals = np.minimum(totals, entry_totals) + frame_costs
            best = totals.argmin()
            min_total, best_state = totals[best], states[best]
        if len(history) > 2 * _DECISION_DELAY_FRAMES:
            path.append(_backtrack_states(history, best_state)[:-_DECISION_DELAY_FRAMES])
            del history[:-_DECISION_DELAY_FRAMES]
    row_states = np.concatenate([*path, _backtrack_states(history, best_state)])
    starts = [0, *(np.flatnonzero(np.diff(row_states)) + 1).tolist()]
    return [
        Run(run_rows, LinearTimeMap(float(state.imag), float(state.real), 0))
        for run_rows, state in zip(np.split(rows, starts[1:]), row_states[starts], strict=True)
    ]


def _list_states(
    volume: CostVolume, block: CostBlock, times_s: np.ndarray, speed: float, resolution_s: float
) -> np.ndarray:
    """Return the sorted states at `speed` that pass through a column of `block` during `times_s`."""
    column_times_s = volume.original.times_s[block.columns]
    if not speed:
        return 1j * column_times_s
    # The time map of a run can leave the original near the block's ends, or pass through a long frame.
    elapsed_s = speed * times_s[[0, len(times_s) // 2, -1], None, None]
    phase_count = int(np.ceil(volume.original.step_s / resolution_s))
    bins = ((column_times_s[:, None] - elapsed_s) / resolution_s).round() + np.arange(
        -phase_count, phase_count + 1
    )
    return speed + 1j * resolution_s * (np.unique(bins) + _GRID_ORIGIN)


def _backtrack_states(history: list[_Decision], state: complex) -> np.ndarray:
    """Return the state of each row of `history`, on the best path that ends in `state`."""
    path = np.empty(len(history), complex)
    for position in reversed(range(len(history))):
        states, entry_bits, previous_state = history[position]
        path[position], index = state, int(states.searchsorted(state))
        if entry_bits[index // 8] & (128 >> index % 8):
            state = previous_state
    return path


def _estimate_speed(volume: CostVolume, segment: AlignedSegment, rows: np.ndarray) -> float:
    """Return the speed of `segment` from its frames' best matches, unaffected by the steps between them."""
    rows = rows[slice(*rows.searchsorted([segment.frames.start, segment.frames.stop]))]
    lag = min(len(rows) // 3, round(_SPEED_LAG_S / volume.suspect.step_s))
    if not segment.speed or not lag:
        return float(segment.speed)
    matched_times_s = np.full(len(rows), np.nan)
    for block, part in volume.split_rows(rows):
        costs = block.costs[rows[part] - block.frames.start]
        is_distinct = (costs < THRESHOLDS.rematch_cost).sum(1) <= 2
        best_times_s = volume.original.times_s[block.columns[costs.argmin(1)]]
        matched_times_s[part] = np.where(is_distinct, best_times_s, np.nan)
    times_s = volume.suspect.times_s[rows]
    advances_s, intervals_s = matched_times_s[lag:] - matched_times_s[:-lag], times_s[lag:] - times_s[:-lag]
    if np.isfinite(advances_s).sum() < _MIN_SPEED_PAIR_COUNT:
        return float(segment.speed)
    errors_s = advances_s - np.nanquantile(advances_s / intervals_s, 0.5, method="nearest") * intervals_s
    is_inlier = np.abs(errors_s) < THRESHOLDS.max_jitter_frames * volume.original.step_s
    speed = float(advances_s[is_inlier].sum() / intervals_s[is_inlier].sum())
    return speed if abs(speed - 1) > _MIN_SPEED_CHANGE else 1.0
