"""Rejecting a match that covers only opening or closing titles, which other originals have too."""

from collections.abc import Callable, Sequence

import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.spatial import compute_ncc
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.media.proxy import ProxyVideo
from forensictool.records import Match, Reason, Segment

ONLY_SHARED_TITLES = Reason(
    "only-shared-titles", "They share only opening or closing titles, which other indexed videos have too."
)

_SAMPLE_COUNT = 9


def is_only_shared_titles(
    match: Match, all_matches: Sequence[Match], suspect: ProxyVideo, load_proxy: Callable[[str], ProxyVideo]
) -> bool:
    """Return whether `match` is only an intro or outro that a different video in `all_matches` also has.

    `load_proxy` returns an original's proxy, given its SHA-256.
    """
    thresholds = VERIFICATION_THRESHOLDS

    def is_intro_or_outro(segment: Segment) -> bool:
        (start_s, end_s), (original_start_s, original_end_s) = segment.suspect_s, segment.original_s
        remaining_s = max(suspect.duration_s - end_s, match.original_duration_s - original_end_s)
        is_intro = max(start_s, original_start_s) < thresholds.max_titles_offset_s
        is_outro = remaining_s < thresholds.max_titles_offset_s
        max_duration_s = min(
            thresholds.max_titles_s, thresholds.max_titles_fraction * match.original_duration_s
        )
        return end_s - start_s < max_duration_s and is_intro != is_outro

    if match.identical or not all(map(is_intro_or_outro, match.segments)):
        return False
    matched_s = sum(np.ptp(segment.suspect_s) for segment in match.segments)
    if matched_s > suspect.duration_s - thresholds.min_unmatched_s:
        return False
    midpoints_s = [sum(segment.suspect_s) / 2 for segment in match.segments]
    return any(
        all(
            any(segment.suspect_s[0] <= time_s <= segment.suspect_s[1] for segment in other.segments)
            for time_s in midpoints_s
        )
        and _has_other_footage(match, other, load_proxy)
        for other in all_matches
        if other is not match
    )


def _has_other_footage(match: Match, other: Match, load_proxy: Callable[[str], ProxyVideo]) -> bool:
    """Return whether two originals differ outside the part of `match` that the suspect shows.

    They are aligned through the suspect, so a trimmed, cropped or mirrored copy has no other footage.
    """
    thresholds = VERIFICATION_THRESHOLDS
    first, second = load_proxy(match.sha256), load_proxy(other.sha256)
    first_transform, second_transform = (
        np.reshape(item.view.placement, (3, 3)) if item.view else geometry.IDENTITY for item in (match, other)
    )
    transform = second_transform @ np.linalg.inv(first_transform)
    segment = match.segments[0]
    other_segment = min(other.segments, key=lambda item: abs(sum(item.suspect_s) - sum(segment.suspect_s)))
    first_speed, first_offset_s = np.polyfit(segment.suspect_s, segment.original_s, 1)
    second_map = np.polyfit(other_segment.suspect_s, other_segment.original_s, 1)
    times_s = np.polyval(second_map, (first.times_s - first_offset_s) / (first_speed or 1))
    is_compared = (times_s >= 0) & (times_s < second.duration_s)
    for item in match.segments:
        is_compared &= (first.times_s < min(item.original_s)) | (first.times_s > max(item.original_s))
    rows = np.flatnonzero(is_compared)
    if len(rows) * first.step_s < thresholds.min_unmatched_s:
        return False
    nccs = [
        max(
            compute_ncc(first.read_gray_frame(row), second.read_gray_frame(column), transform, 2)
            for column in second.find_nearest_indices(
                times_s[row] + second.step_s * np.arange(-1, 2)
            ).tolist()
        )
        for row in rows[:: max(1, len(rows) // _SAMPLE_COUNT)].tolist()
    ]
    return bool(np.quantile(nccs, thresholds.same_video_quantile) <= thresholds.min_same_video_ncc)
