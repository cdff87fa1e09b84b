"""Rejecting an alignment that covers only a logo, a title card or a still image."""

from collections.abc import Sequence

import numpy as np

from forensictool.alignment.edits import is_blank
from forensictool.alignment.segments import AlignedSegment
from forensictool.alignment.spatial import compute_gradient
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.media.proxy import ProxyVideo
from forensictool.records import Reason

ONLY_TITLE_CARD = Reason("only-title-card", "They share only a logo, a title card or a still image.")

_SAMPLE_COUNT = 9


def is_only_title_card(segments: Sequence[AlignedSegment], has_motion: bool) -> bool:
    """Return whether `segments` show only content that unrelated videos can have in common.

    `has_motion` is whether any of them is confirmed by motion.
    """
    thresholds = VERIFICATION_THRESHOLDS
    suspect, original = segments[0].suspect, segments[0].original
    matched_s = sum(segment.duration_s for segment in segments)
    matched_indices = np.concatenate(
        [subsegment.matched_indices for segment in segments for subsegment in segment.subsegments]
    )
    is_graphic = _compute_graphic_fraction(original, matched_indices) > thresholds.min_card_graphic_fraction
    if has_motion and not (is_graphic and matched_s < thresholds.max_logo_s):
        return False
    is_unmatched = np.ones(len(suspect), bool)
    for segment in segments:
        is_unmatched[segment.frames] = False
    unmatched = np.flatnonzero(is_unmatched)
    content_fraction = float(
        np.mean([not is_blank(suspect, [index]) for index in _sample_indices(unmatched)] or 0)
    )
    unmatched_s = len(unmatched) * suspect.step_s * content_fraction
    if is_graphic:
        return (
            unmatched_s > thresholds.min_unmatched_s
            or _compute_graphic_fraction(original, np.arange(len(original)))
            < thresholds.min_animation_graphic_fraction
        )
    return (
        unmatched_s > max(thresholds.min_unmatched_s, thresholds.min_still_unmatched_ratio * matched_s)
        and matched_s < thresholds.max_still_original_fraction * original.duration_s
    )


def _compute_graphic_fraction(proxy: ProxyVideo, indices: np.ndarray) -> float:
    return float(np.mean([_is_graphic(proxy.read_gray_frame(index)) for index in _sample_indices(indices)]))


def _is_graphic(frame: np.ndarray) -> bool:
    """Text and logos have sharp edges on a noise-free background. Dark footage has no such edges."""
    thresholds = VERIFICATION_THRESHOLDS
    gradient = compute_gradient(frame)
    bins = [0, thresholds.max_flat_gradient, thresholds.max_noise_gradient, thresholds.min_edge_gradient, 256]
    flat_fraction, noise_fraction, _, edge_fraction = np.histogram(gradient, bins)[0] / gradient.size
    return bool(
        flat_fraction > thresholds.min_graphic_flat_fraction * (1 - edge_fraction)
        and edge_fraction > max(thresholds.min_graphic_edge_fraction, noise_fraction)
    )


def _sample_indices(indices: np.ndarray) -> list[int]:
    return indices[:: max(1, len(indices) // _SAMPLE_COUNT)].tolist()
