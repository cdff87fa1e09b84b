"""Fitting a piecewise linear time map to a matrix of frame distances."""

from dataclasses import dataclass

import numpy as np

from forensictool.alignment.thresholds import THRESHOLDS

_DISTANCE_FLOOR = 0.004
_RANDOM_PAIR_COUNT = 400
_MIN_PAIR_INTERVAL_S = 0.3


@dataclass(frozen=True)
class LinearTimeMap:
    """`original time = offset_s + speed × suspect time`, under the transform at `transform_index`."""

    offset_s: float
    speed: float
    transform_index: int

    def to_original_time[T: (float, np.ndarray)](self, suspect_time_s: T) -> T:
        return self.offset_s + self.speed * suspect_time_s


def fit_time_map(
    distances: np.ndarray,
    suspect_times_s: np.ndarray,
    original_times_s: np.ndarray,
    frame_intervals_s: tuple[float, float],
    previous_map: LinearTimeMap | None,
) -> list[LinearTimeMap | None]:
    """Return the time map of each suspect frame, or None for an unmatched frame.

    `distances` is (transforms, suspect frames, original frames). `frame_intervals_s` holds the suspect's
    and the original's. `previous_map` ended the previous window, and continues at no transition cost.
    """
    suspect_interval_s, original_interval_s = frame_intervals_s
    min_distances = distances.min((0, 2))
    # A ratio of distances scales each frame by its own noise, so static or blurred footage causes no split.
    ratios = (distances + _DISTANCE_FLOOR) / (min_distances[:, None] + _DISTANCE_FLOOR)
    costs = np.minimum(np.log(ratios), THRESHOLDS.max_frame_cost)
    costs[distances > THRESHOLDS.max_match_distance] = THRESHOLDS.max_frame_cost
    padded = np.pad(costs, ((0, 0), (0, 0), (1, 1)), "edge")
    # Frame rate conversion shifts each frame by up to one frame interval.
    costs = 0.4 * costs + 0.6 * np.minimum(np.minimum(padded[..., 2:], padded[..., :-2]), costs)

    time_maps = _propose_time_maps(distances, suspect_times_s, original_times_s, min(frame_intervals_s) / 2)
    if previous_map:
        time_maps.append(previous_map)
    if not time_maps:
        return [None] * len(suspect_times_s)
    offsets_s = np.array([time_map.offset_s for time_map in time_maps])
    speeds = np.array([time_map.speed for time_map in time_maps])
    transform_indices = np.array([time_map.transform_index for time_map in time_maps])
    mapped_times_s = offsets_s + speeds * suspect_times_s[:, None]
    columns = np.searchsorted((original_times_s[1:] + original_times_s[:-1]) / 2, mapped_times_s)
    time_errors_s = np.abs(original_times_s[columns] - mapped_times_s)
    emission_costs = costs[transform_indices, np.arange(len(suspect_times_s))[:, None], columns]
    unmatched_costs = np.where(min_distances < THRESHOLDS.max_match_distance, THRESHOLDS.unmatched_cost, 0)
    # In fast motion, a frame between two of the original's matches neither, and must not split the map.
    is_interframe = time_errors_s > 0.6 * suspect_interval_s
    emission_costs = np.where(
        is_interframe & (min_distances >= THRESHOLDS.min_blurred_distance)[:, None],
        np.minimum(emission_costs, unmatched_costs[:, None] + THRESHOLDS.interframe_cost),
        emission_costs,
    )
    max_errors_s = np.maximum(
        np.gradient(original_times_s) if len(original_times_s) > 1 else np.inf, 1.5 * original_interval_s
    )
    is_out_of_range = time_errors_s > np.broadcast_to(max_errors_s, original_times_s.shape)[columns]
    emission_costs[is_out_of_range] = THRESHOLDS.max_frame_cost
    emission_costs += 1e-3 * transform_indices  # ties go to the earlier transform

    # The last state is "unmatched".
    transition_costs = np.append(
        THRESHOLDS.transition_cost + THRESHOLDS.speed_change_cost * (speeds != 1), THRESHOLDS.transition_cost
    )
    initial_costs = transition_costs.copy()
    if previous_map:
        initial_costs[-2] = 0
    states = _decode_viterbi(
        np.column_stack([emission_costs, unmatched_costs]) * suspect_interval_s,
        initial_costs,
        transition_costs,
    )
    return [time_maps[state] if state < len(time_maps) else None for state in states]


def _propose_time_maps(
    distances: np.ndarray, suspect_times_s: np.ndarray, original_times_s: np.ndarray, resolution_s: float
) -> list[LinearTimeMap]:
    """Return maps through each frame's nearest neighbor at speeds 1, 0 and -1, and through random pairs."""
    rows = np.flatnonzero(distances.min((0, 2)) < THRESHOLDS.max_match_distance)
    if not len(rows):
        return []
    transform_indices = distances.min(2).argmin(0)[rows]
    times_s = suspect_times_s[rows]
    matched_times_s = original_times_s[distances[transform_indices, rows].argmin(1)]
    # The identity map comes first, so that it wins when static footage fits every offset.
    time_maps = [LinearTimeMap(0.0, 1, int(index)) for index in np.unique(transform_indices)]
    for speed in (1.0, 0.0, -1.0):
        offsets_s = matched_times_s - speed * times_s
        _, unique_indices = np.unique(
            np.column_stack([(offsets_s / resolution_s).round(), transform_indices]),
            axis=0,
            return_index=True,
        )
        time_maps += [
            LinearTimeMap(float(offsets_s[index]), speed, int(transform_indices[index]))
            for index in unique_indices
        ]
    for first, second in np.random.default_rng(0).integers(len(rows), size=(2, _RANDOM_PAIR_COUNT)).T:
        if (interval_s := times_s[second] - times_s[first]) > _MIN_PAIR_INTERVAL_S:
            speed = float((matched_times_s[second] - matched_times_s[first]) / interval_s)
            if THRESHOLDS.min_speed < abs(speed) < THRESHOLDS.max_speed:
                offset_s = float(matched_times_s[first] - speed * times_s[first])
                time_maps.append(LinearTimeMap(offset_s, speed, int(transform_indices[first])))
    return time_maps


def _decode_viterbi(
    emission_costs: np.ndarray, initial_costs: np.ndarray, transition_costs: np.ndarray
) -> list[int]:
    """Return the minimum-cost state sequence for `emission_costs`, (frames, states).

    `transition_costs` is (states,): the cost of a transition depends only on the state entered.
    """
    totals = initial_costs + emission_costs[0]
    backpointers = []
    for frame_costs in emission_costs[1:]:
        best_state = int(totals.argmin())
        is_transition = totals[best_state] + transition_costs < totals
        backpointers.append((best_state, is_transition))
        totals = np.where(is_transition, totals[best_state] + transition_costs, totals) + frame_costs
    states = [int(totals.argmin())]
    for best_state, is_transition in reversed(backpointers):
        states.append(best_state if is_transition[states[-1]] else states[-1])
    return states[::-1]
