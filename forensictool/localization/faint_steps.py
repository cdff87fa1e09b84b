"""Separating the time edits that a conversion may have caused.

In calm footage, a transform that is a pixel off resembles the motion to another frame.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from forensictool.alignment.timing.thresholds import THRESHOLDS as TIMING_THRESHOLDS
from forensictool.alignment.verification import UncertainSpan, VerifiedAlignment
from forensictool.localization.audio_findings import AudioFindings
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.localization.warping import Warp
from forensictool.records import Edit, Span

_TIME_EDIT_KINDS = ("cut", "repeat", "reorder", "freeze", "reverse", "speed")
_STEP_KINDS = ("cut", "repeat", "reorder", "freeze", "insert")


def split_faint_steps(
    edits: Sequence[Edit], alignment: VerifiedAlignment, audio: AudioFindings
) -> tuple[list[Edit], list[UncertainSpan]]:
    """Return the certain `edits`, and a `faint-step` span for each of the others."""
    certain, spans = [], []
    for edit in edits:
        if edit.suspect_s and _is_faint(edit, edit.suspect_s, alignment, audio):
            spans.append(UncertainSpan("faint-step", edit.suspect_s))
        else:
            certain.append(edit)
    return certain, spans


def _is_faint(edit: Edit, suspect_s: Span, alignment: VerifiedAlignment, audio: AudioFindings) -> bool:
    """Return whether a speed change, or an error of the transform, explains `edit` at `suspect_s`."""
    nearby = [
        segment
        for segment in alignment.segments
        if _overlaps_any(suspect_s, [segment.suspect_s], THRESHOLDS.max_resumption_s)
    ]
    if not nearby:
        return False
    before, after = nearby[0], nearby[-1]
    frame_s = max(before.suspect.step_s, before.original.step_s)
    step_s = abs(after.to_original_time(suspect_s[1]) - before.to_original_time(suspect_s[1]))
    duration_s = max(np.ptp(span_s) for span_s in (suspect_s, edit.original_s) if span_s)
    # A speed change of a few percent drops or repeats single frames.
    if (
        audio.is_retimed
        and edit.kind in ("cut", "freeze")
        and duration_s < TIMING_THRESHOLDS.max_jitter_frames * frame_s
    ):
        return True
    # The jitter of a zoom or pan makes a brief departure, after which the time map resumes.
    is_tracked = min(len(before.subsegments), len(after.subsegments)) > 1
    may_be_jitter = is_tracked and duration_s <= THRESHOLDS.max_framing_jitter_s
    if may_be_jitter and edit.kind in _TIME_EDIT_KINDS and step_s < frame_s:
        return True
    # Few edits move the video and leave the audio, so such jitter or weak evidence does not establish one.
    weak_spans_s = [span_s for cause, span_s in alignment.uncertain_spans if cause == "weak-step"]
    return (
        edit.kind in _STEP_KINDS
        and step_s > frame_s / 2
        and not Warp(after.subsegments[0].transform).is_rigid
        and (may_be_jitter or _overlaps_any(suspect_s, weak_spans_s, frame_s))
        and _overlaps_any(suspect_s, audio.continuous_s, frame_s)
    )


def _overlaps_any(span_s: Span, others_s: Iterable[Span], margin_s: float) -> bool:
    return any(
        start_s - margin_s <= span_s[1] and span_s[0] <= end_s + margin_s for start_s, end_s in others_s
    )
