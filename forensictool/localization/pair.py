"""Comparing a suspect with one aligned original, frame by frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from forensictool import progress
from forensictool.alignment.audio_steps import apply_audio_steps
from forensictool.alignment.damage import CorruptSpans
from forensictool.alignment.edits import list_edits
from forensictool.alignment.verification import VerifiedAlignment
from forensictool.audio.decoding import AudioTrack
from forensictool.inference.backends import Network
from forensictool.localization.audio_findings import find_audio_changes
from forensictool.localization.coverage import FrameCoverage, FrameStatus
from forensictool.localization.faint_steps import split_faint_steps
from forensictool.localization.findings import find_regions
from forensictool.localization.frame_map import pack_frame_map
from forensictool.localization.frame_pairs import FramePair, FramePairReader
from forensictool.localization.masks import MaskRenderer
from forensictool.localization.outcome import apply_outcome
from forensictool.localization.side_by_side import write_side_by_side
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.media.clip import Clip
from forensictool.records import (
    Localization,
    Reason,
    Span,
    UncomparedInterval,
)


def localize_pair(
    suspect: Clip,
    original: Clip,
    alignment: VerifiedAlignment,
    localizer: Network,
    get_audio: Callable[[Clip], AudioTrack | None],
    mask_directory: Path | None = None,
    video_path: Path | None = None,
    is_identical: bool = False,
) -> Localization:
    """Return the regions, edits and audio differences of `suspect`, and the outcome.

    `alignment` is exact to the frame. `get_audio` returns a clip's
    audio. If given, `mask_directory` receives one PNG mask per frame, and `video_path` a
    side-by-side video. `is_identical` says that the files have the same bytes, so nothing can be hidden.
    """
    segments = alignment.segments
    nccs = np.zeros(len(suspect), np.float32)
    matched_indices = np.full(len(suspect), -1, np.int32)
    coverage = FrameCoverage(suspect, [segment.record for segment in segments])
    reader = FramePairReader(suspect, original, segments)
    transforms = np.zeros((len(suspect), 3, 3), np.float32)

    def read_aligned_pairs() -> Iterator[FramePair]:
        with progress.start_task(f"Comparing {suspect.path.name}", len(segments[0].suspect)) as advance:
            for pair in reader.read_pairs():
                advance(1)
                coverage.statuses[pair.frame_index] = FrameStatus.POOR_FIT
                if pair.is_explained:
                    coverage.statuses[pair.frame_index] = FrameStatus.COMPARED
                    nccs[pair.frame_index], matched_indices[pair.frame_index] = pair.ncc, pair.matched_index
                    transforms[pair.frame_index] = pair.transform
                    yield pair

    findings = find_regions(suspect, read_aligned_pairs(), reader.rematch_pair, localizer)
    edits = list_edits(segments, CorruptSpans.from_clips(suspect, original))
    audio_findings = find_audio_changes(suspect, original, get_audio(suspect), get_audio(original), segments)
    certain_edits, faint_spans = split_faint_steps(edits, alignment, audio_findings)
    alignment = replace(alignment, uncertain_spans=(*alignment.uncertain_spans, *faint_spans))
    edits = apply_audio_steps(certain_edits, audio_findings.steps, alignment)
    masks = MaskRenderer(suspect, reader.compared_size, findings.components, edits)
    if mask_directory:
        masks.write_masks(mask_directory, localizer.threads)
    if video_path:
        write_side_by_side(video_path, suspect, original, matched_indices, transforms, masks)

    coverage.record_edits(edits)
    whole_s = 0.0, suspect.duration_s
    not_compared = (
        *coverage.list_uncompared_intervals(),
        *(
            UncomparedInterval(stream, whole_s, "unsupported")
            for stream in suspect.probe.unread_played_streams
        ),
        *audio_findings.not_compared,
    )
    result = Localization(
        file=suspect.path,
        regions=findings.regions,
        audio=audio_findings.audio,
        compared_fraction=coverage.compared_fraction,
        compared_size=reader.compared_size,
        not_compared=() if is_identical else not_compared,
        segments=tuple(segment.record for segment in segments),
        edits=edits,
        view=max(segments, key=lambda segment: segment.duration_s).view,
        frame_map=pack_frame_map(matched_indices, transforms, findings.components, reader.compared_size),
    )
    uncertainty = _describe_uncertainty(
        suspect, alignment, nccs[matched_indices >= 0], findings.low_confidence_spans_s
    )
    return apply_outcome(result, None if is_identical else uncertainty)


def _describe_uncertainty(
    suspect: Clip, alignment: VerifiedAlignment, nccs: np.ndarray, low_confidence_spans_s: Sequence[Span]
) -> Reason | None:
    """Return why the compared frames, whose correlations are `nccs`, may still hide a change."""
    for start_s, _ in low_confidence_spans_s:
        message = (
            f"An area may differ from {start_s:.1f} s on, but compression or misalignment could explain it."
        )
        return Reason("faint-difference", message)
    for cause, (start_s, _) in alignment.uncertain_spans:
        if cause == "faint-step":
            message = f"Frames may be missing or repeated from {start_s:.1f} s on, but the evidence is weak."
            return Reason("faint-step", message)
    if max(suspect.size) < THRESHOLDS.min_long_side_pixels or (
        nccs.size and np.median(nccs) < THRESHOLDS.min_median_ncc
    ):
        return Reason(
            "low-quality",
            "The clips are aligned, but the suspect is so small or so compressed "
            "that a change could be hidden.",
        )
    return None
