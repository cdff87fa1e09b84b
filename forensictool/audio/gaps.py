"""Moves a suspect's timestamp gaps to where the original has them.

MPEG-TS gives several audio frames one timestamp, so remuxing can move a gap to the next timestamp, and the
samples in between with it. Moving a gap changes no sample and no order, so it cannot hide an edit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forensictool.audio.decoding import SAMPLE_RATE, AudioTrack
from forensictool.records import Segment

_MAX_DISPLACEMENT_S = 0.7  # the longest interval between timestamps that MPEG-TS allows
_MAX_LENGTH_ERROR_S = 0.003


@dataclass(frozen=True, eq=False)
class _TrackWithMovedGaps(AudioTrack):
    rotations: tuple[tuple[int, int, int], ...]  # start, stop and shift of `np.roll`, in samples

    def read_samples(self, start: int, stop: int) -> np.ndarray:
        samples = super().read_samples(start, stop)
        for first, last, shift in self.rotations:
            if (low := max(first, start)) < (high := min(last, stop)):
                rotated = np.roll(super().read_samples(first, last), shift, 1)
                samples[:, low - start : high - start] = rotated[:, low - first : high - first]
        return samples


def move_gaps(suspect: AudioTrack, original: AudioTrack, segments: Sequence[Segment]) -> AudioTrack | None:
    """Return `suspect` with each gap at the nearby gap of equal length in `original`; None if none moves."""
    rotations = []
    original_gaps_s = np.reshape([event.span_s for event in original.events if event.kind == "gap"], (-1, 2))
    for start_s, end_s in (event.span_s for event in suspect.events if event.kind == "gap"):
        segment = next((item for item in segments if item.suspect_s[0] <= start_s < item.suspect_s[1]), None)
        if not segment:
            continue
        shifts_s = original_gaps_s - (segment.original_s[0] - segment.suspect_s[0]) - (start_s, end_s)
        is_same_gap = np.ptp(shifts_s, axis=1) < _MAX_LENGTH_ERROR_S
        shift_s = min(shifts_s[is_same_gap, 0].tolist(), key=abs, default=0.0)
        if _MAX_LENGTH_ERROR_S < abs(shift_s) < _MAX_DISPLACEMENT_S:
            start, stop, shift = (round(time_s * SAMPLE_RATE) for time_s in (start_s, end_s, shift_s))
            length = stop - start
            rotations.append((start + shift, stop, length) if shift < 0 else (start, stop + shift, -length))
    return _TrackWithMovedGaps(**vars(suspect), rotations=tuple(rotations)) if rotations else None
