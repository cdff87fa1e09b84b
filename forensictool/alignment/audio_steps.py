"""Combining the edit list with steps in the audio's offset, which show cuts that static footage hides."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from forensictool.alignment.edits import add_frame_spans
from forensictool.alignment.timing.thresholds import THRESHOLDS
from forensictool.alignment.verification import VerifiedAlignment
from forensictool.records import Edit


class AudioStep(Protocol):
    """A jump in the original's time, as the audio comparison reports it."""

    @property
    def suspect_s(self) -> float: ...

    @property
    def original_s(self) -> float:
        """Where the original was left."""

    @property
    def length_s(self) -> float:
        """Seconds of the original that were skipped; negative if audio was repeated or inserted."""


def apply_audio_steps(
    edits: Sequence[Edit], steps: Iterable[AudioStep], alignment: VerifiedAlignment
) -> tuple[Edit, ...]:
    """Return `edits` with a `cut` or `insert` for each of `steps` that they do not list already.

    A listed cut whose position is uncertain moves to the step that has its length.
    """
    suspect, original = alignment.segments[0].suspect, alignment.segments[0].original
    tolerance_s = THRESHOLDS.max_jitter_frames * max(suspect.step_s, original.step_s)
    result = list(edits)
    unpaired = set(range(len(edits)))
    for step in steps:
        step_edit = add_frame_spans(_convert_step(step), suspect, original)
        for index in sorted(unpaired):
            edit = edits[index]
            if not edit.suspect_s or abs(_get_length_s(edit) - step.length_s) > tolerance_s:
                continue
            start_s, end_s = edit.suspect_s
            uncertain_times_s = [
                time_s
                for cause, span_s in alignment.uncertain_spans
                if cause == "step-position"
                and span_s[0] <= end_s + tolerance_s
                and start_s <= span_s[1] + tolerance_s
                for time_s in span_s
            ]
            times_s, margin_s = [start_s, end_s, *uncertain_times_s], THRESHOLDS.max_audio_step_offset_s
            if min(times_s) - margin_s <= step.suspect_s <= max(times_s) + margin_s:
                result[index] = step_edit if uncertain_times_s and edit.kind == "cut" else edit
                unpaired.remove(index)
                break
        else:
            result.append(step_edit)
    return tuple(result)


def _convert_step(step: AudioStep) -> Edit:
    if step.length_s < 0:
        return Edit("insert", suspect_s=(step.suspect_s, step.suspect_s - step.length_s))
    original_s = step.original_s, step.original_s + step.length_s
    return Edit("cut", suspect_s=(step.suspect_s, step.suspect_s), original_s=original_s)


def _get_length_s(edit: Edit) -> float:
    """Return the step that `edit` causes, signed as `AudioStep.length_s`; infinite if it causes none."""
    if edit.kind == "cut" and edit.original_s:
        return edit.original_s[1] - edit.original_s[0]
    if edit.kind in ("insert", "repeat", "freeze") and edit.suspect_s:
        return edit.suspect_s[0] - edit.suspect_s[1]
    return float("inf")
