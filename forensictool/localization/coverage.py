"""Records, for each frame of a suspect, that it was compared or why it was not."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import groupby

import numpy as np

from forensictool.media.clip import Clip
from forensictool.records import Edit, Segment, UncomparedInterval

# Edits whose frames were searched for in the original, and are not in it.
_UNMATCHED_EDIT_KINDS = ("insert", "replace", "intro-card", "end-card")


class FrameStatus(IntEnum):
    COMPARED = 0
    EDITED = 1
    UNALIGNED = 2  # in no segment and no edit
    CORRUPT = 3  # it or its matched frame has decoding errors, or is next to a frame that has
    POOR_FIT = 4  # no benign conversion of its matched frame explains it as a whole


class FrameCoverage:
    """Every frame starts as not compared, so a frame that any stage drops can never count as unchanged."""

    def __init__(self, suspect: Clip, segments: Sequence[Segment]) -> None:
        self._suspect = suspect
        self.statuses = np.full(len(suspect), FrameStatus.UNALIGNED, np.uint8)
        for segment in segments:
            # The pair reader omits only those frames of a segment that it cannot trust to decode.
            first_index, last_index = segment.suspect_frames
            self.statuses[first_index : last_index + 1] = FrameStatus.CORRUPT

    def record_edits(self, edits: Sequence[Edit]) -> None:
        for edit in edits:
            if edit.kind in _UNMATCHED_EDIT_KINDS and edit.suspect_frames:
                statuses = self.statuses[edit.suspect_frames[0] : edit.suspect_frames[1] + 1]
                statuses[statuses != FrameStatus.COMPARED] = FrameStatus.EDITED
        corrupt_indices = self._suspect.find_frame_indices(
            [start_s for start_s, _ in self._suspect.corrupt_spans_s]
        )
        self.statuses[corrupt_indices] = FrameStatus.CORRUPT

    @property
    def compared_fraction(self) -> float:
        """Of the suspect's duration."""
        durations_s = np.diff(self._suspect.times_s, append=self._suspect.duration_s)
        weights = durations_s if self._suspect.duration_s else None
        return float(np.average(self.statuses == FrameStatus.COMPARED, weights=weights))

    def list_uncompared_intervals(self) -> Iterator[UncomparedInterval]:
        start_index = 0
        for status, group in groupby(self.statuses.tolist()):
            stop_index = start_index + sum(1 for _ in group)
            if status > FrameStatus.EDITED:
                span_s = float(self._suspect.times_s[start_index]), self._suspect.get_end_s(stop_index - 1)
                yield UncomparedInterval("video", span_s, FrameStatus(status).name.lower().replace("_", "-"))
            start_index = stop_index
