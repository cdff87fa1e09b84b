"""Deciding whether decoding errors explain an edit. They explain only the footage that they cover."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forensictool.alignment.segments import AlignedSegment
from forensictool.alignment.timing.thresholds import THRESHOLDS
from forensictool.media.clip import Clip
from forensictool.records import Edit, Span


@dataclass(frozen=True)
class CorruptSpans:
    """The intervals of each clip that could not be decoded, each in its own clip's time."""

    suspect_s: Sequence[Span] = ()
    original_s: Sequence[Span] = ()

    @classmethod
    def from_clips(cls, suspect: Clip, original: Clip) -> CorruptSpans:
        """Collect what both decoders have met so far. A truncated original is corrupt past its end."""
        truncated_spans_s = [(original.duration_s, np.inf)] * original.is_truncated
        return cls(suspect.corrupt_spans_s, original.corrupt_spans_s + truncated_spans_s)


def is_caused_by_corruption(edit: Edit, corrupt: CorruptSpans, segments: Sequence[AlignedSegment]) -> bool:
    """Return whether the `corrupt` spans account for all of the footage that `edit` adds or removes."""
    if not edit.suspect_s or not (corrupt.suspect_s or corrupt.original_s):
        return False
    start_s, end_s = edit.suspect_s
    if edit.kind == "cut" and edit.original_s:
        # Where timestamps are regenerated, undecodable frames shorten the clip by their own duration.
        missing_s = edit.original_s[1] - edit.original_s[0]
        margin_s = THRESHOLDS.corrupt_margin_s
        return _is_covered(edit.original_s, corrupt.original_s) or any(
            first_s - margin_s <= end_s
            and start_s <= last_s + margin_s
            and missing_s <= last_s - first_s + margin_s
            for first_s, last_s in _merge_spans(corrupt.suspect_s)
        )
    if _is_covered(edit.suspect_s, corrupt.suspect_s):
        return True
    # The original's side is where the playing segments on either side lead, not the frames that were matched.
    playing = [segment for segment in segments if segment.speed]
    neighbors = [segment for segment in playing if segment.suspect_s[0] < start_s][-1:]
    neighbors += [segment for segment in playing if segment.suspect_s[1] > end_s][:1]
    return any(
        _is_covered((segment.to_original_time(start_s), segment.to_original_time(end_s)), corrupt.original_s)
        for segment in neighbors
    )


def _is_covered(span_s: Span, corrupt_spans_s: Sequence[Span]) -> bool:
    margin_s = THRESHOLDS.corrupt_margin_s
    return any(
        start_s - margin_s <= min(span_s) and max(span_s) <= end_s + margin_s
        for start_s, end_s in _merge_spans(corrupt_spans_s)
    )


def _merge_spans(spans_s: Sequence[Span]) -> list[Span]:
    """Return the union of `spans_s`, closing gaps shorter than `corrupt_margin_s`."""
    merged: list[Span] = []
    for start_s, end_s in sorted(spans_s):
        if merged and start_s <= merged[-1][1] + THRESHOLDS.corrupt_margin_s:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_s)
        else:
            merged.append((start_s, end_s))
    return merged
