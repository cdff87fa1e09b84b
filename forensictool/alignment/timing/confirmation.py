"""Confirming that refined segments show the original, where verification's motion correlation cannot.

A zoom, a pan or heavy compression of nearly static footage lowers that correlation. The same footage is
still recognizable: its frames match the original best on one time map, and clearly worse beside it.
Another recording of the scene has no such time map.
"""

from collections.abc import Sequence

import numpy as np

from forensictool.alignment.segments import AlignedSegment, count_frames
from forensictool.alignment.timing.costs import CostVolume
from forensictool.alignment.timing.thresholds import THRESHOLDS


def has_distinct_time_map(volume: CostVolume, segments: Sequence[AlignedSegment]) -> bool:
    """Return whether `segments` cover much of the suspect, and fit far better than shifted time maps."""
    playing = [
        segment
        for segment in segments
        if segment.speed > 0 and segment.duration_s >= THRESHOLDS.min_confirmed_s
    ]
    min_count = max(
        THRESHOLDS.min_confirmed_fraction * count_frames(segments),
        THRESHOLDS.min_suspect_fraction * len(volume.suspect),
    )
    if count_frames(playing) < min_count:
        return False
    rows = np.concatenate([segment.frames for segment in playing])
    times_s = np.concatenate(
        [segment.to_original_time(volume.suspect.times_s[segment.frames]) for segment in playing]
    )
    shifts_s = THRESHOLDS.control_offset_s * np.array([-1, 1])
    control_columns = volume.find_columns(times_s + shifts_s[:, None])
    control_cost = np.min([volume.get_costs(rows, columns) for columns in control_columns], 0).mean()
    own_cost = volume.get_costs(rows, volume.find_columns(times_s)).mean()
    return bool(control_cost >= THRESHOLDS.min_control_cost + THRESHOLDS.min_control_cost_ratio * own_cost)
