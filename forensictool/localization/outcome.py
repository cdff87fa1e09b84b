"""Derives the outcome of a comparison from its findings and from what was not compared."""

from dataclasses import replace

from forensictool.alignment.edits import is_content_edit
from forensictool.formatting import format_span
from forensictool.records import Localization, LocalizeOutcome, Reason

_OVERLAY_REGION_KINDS = ("overlay", "original-overlay")
_CARD_EDIT_KINDS = ("intro-card", "end-card")
_STREAM_REASON_CODES = {
    "video": "frames-not-compared",
    "audio": "audio-not-compared",
    "subtitle": "subtitles-not-compared",
}
_CAUSE_PHRASES = {
    "unaligned": "could not be aligned with the original",
    "corrupt": "has decoding errors in one of the files",
    "poor-fit": "fits the original too poorly to compare",
    "unsupported": "cannot be read",
}


def apply_outcome(result: Localization, uncertainty: Reason | None) -> Localization:
    """Return `result` with its outcome and reason. `uncertainty` is why compared frames may hide a change."""
    is_altered = (
        any(region.kind not in _OVERLAY_REGION_KINDS for region in result.regions)
        or any(is_content_edit(edit) and edit.kind not in _CARD_EDIT_KINDS for edit in result.edits)
        or result.audio.outcome == "differs"
    )
    if is_altered:
        return replace(result, outcome="altered")
    has_overlay = (
        bool(result.regions)
        or any(edit.kind in _CARD_EDIT_KINDS for edit in result.edits)
        or result.audio.outcome == "added"
    )
    reason = uncertainty or _describe_uncompared(result)
    outcome: LocalizeOutcome = "overlaid" if has_overlay else "inconclusive" if reason else "no-difference"
    return replace(
        result, outcome=outcome, reason=reason and reason.message, reason_code=reason and reason.code
    )


def _describe_uncompared(result: Localization) -> Reason | None:
    if not result.not_compared:
        return None
    first, *others = result.not_compared
    phrase = _CAUSE_PHRASES.get(first.cause, f"was not compared ({first.cause.replace('-', ' ')})")
    remainder = f", and {len(others)} more intervals were not compared" * bool(others)
    subject = "subtitle stream" if first.stream == "subtitle" else first.stream
    return Reason(
        _STREAM_REASON_CODES[first.stream],
        f"The {subject} at {format_span(first.suspect_s)} {phrase}{remainder}, "
        "so a change cannot be ruled out.",
    )
