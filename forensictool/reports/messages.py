"""Text about any result, whichever analysis produced it. Nothing is ever called authentic."""

from collections.abc import Sequence
from dataclasses import replace

from forensictool.analyses import get_analysis
from forensictool.analyses.base import Summary
from forensictool.formatting import format_count, format_span
from forensictool.records import Detection, Examination, Localization, Result, Trace

_MAX_LISTED_INTERVALS = 10
_SEVERITY_ORDER = (  # least severe first; any other outcome ranks with the first
    "skipped",
    "no-signs",
    "no-difference",
    "no-match",
    "not-assessable",
    "not-comparable",
    "error",
    "untrusted",
    "invalid",
    "inconclusive",
    "matched",
    "overlaid",
    "generated",
    "manipulated",
    "altered",
)


def is_skipped(result: Result) -> bool:
    """Return whether `result` only records that its file was skipped, and so claims nothing."""
    if not isinstance(result, Examination) or not result.skipped:
        return False
    return result == Examination(file=result.file, sha256=result.sha256, skipped=result.skipped)


def summarize_result(result: Result) -> Summary:
    """A result that has an error and no outcome is summarized by the error."""
    summary = get_analysis(result).summarize_result(result)
    if result.error and not summary.outcome:
        return replace(summary, outcome="error", text=result.error.message, table=None)
    return summary


def get_severity_key(result: Result) -> tuple[int, float]:
    summary = summarize_result(result)
    rank = _SEVERITY_ORDER.index(summary.outcome) if summary.outcome in _SEVERITY_ORDER else 0
    return rank, summary.score or 0


def list_coverage_gaps(result: Result) -> list[str]:
    """Return a sentence for each part of the file that no analysis examined."""
    parts = [part for part in get_analysis(result).list_parts(result) if not part.error]
    if not result.media or not any(isinstance(part, Detection | Trace | Localization) for part in parts):
        return []
    detections = [part for part in parts if isinstance(part, Detection)]
    comparisons = [part for part in parts if isinstance(part, Localization) and part.segments]
    gaps = [] if detections else ["The faces were not given to the detector."]
    for detection in detections:
        if (sample_count := len(detection.sampled_frames)) < result.media.frames:
            gaps.append(
                f"The detector searched {sample_count} of {format_count(result.media.frames, 'frame')}, one "
                f"every {detection.sampled_every_s:.1f} s, and may sample more near the highest score."
            )
    for comparison in comparisons:
        intervals = comparison.not_compared
        gaps += [
            f"The {interval.stream} stream at {format_span(interval.suspect_s)} was not compared with "
            f"{comparison.original and comparison.original.name} ({interval.cause.replace('-', ' ')})."
            for interval in intervals[:_MAX_LISTED_INTERVALS]
        ]
        if len(intervals) > _MAX_LISTED_INTERVALS:
            gaps.append(f"report.json lists all {len(intervals)} intervals that were not compared.")
    if not comparisons:
        gaps.append("The frames were not compared, pixel by pixel, with any original.")
    if result.media.has_sound and not any(part.audio.compared_fraction for part in comparisons):
        gaps.append("The audio was not examined.")
    if scored := [part.generated.frames for part in detections if part.generated and part.generated.frames]:
        return [
            *gaps,
            f"The test for generated video averaged {format_count(len(scored[0]), 'frame')}, so it can miss "
            "a generated part. No test was made of whether a voice was generated.",
        ]
    return [*gaps, "No test was made of whether the video as a whole, or a voice in it, was generated."]


def list_digests(results: Sequence[Result]) -> list[tuple[str, str]]:
    """Return the name and SHA-256 of each distinct model and store that `results` used."""
    methods = [result.method for result in results if result.method]
    digests = [item for method in methods for item in (*method.models.items(), ("store", method.store))]
    return list(dict.fromkeys((name, digest.sha256) for name, digest in digests if digest))
