"""Verifying that two copies share footage."""

from collections.abc import Callable

import numpy as np

from forensictool.alignment.segments import AlignedSegment, get_longest_subsegment
from forensictool.alignment.verification import assess_candidate
from forensictool.clustering.copies import Copy, Link
from forensictool.clustering.thresholds import THRESHOLDS
from forensictool.media.proxy import ProxyVideo
from forensictool.retrieval.audio_evidence import AudioEvidence
from forensictool.retrieval.audio_matching import AudioQuery
from forensictool.retrieval.search import find_candidates
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.records import CodeBlock


def link_copies(
    suspect: Copy,
    suspect_proxy: ProxyVideo,
    load_audio: Callable[[], AudioQuery | None],
    original: Copy,
    is_likely: bool,
) -> Link | None:
    """Return the footage that two copies share, by the rules of `trace`, or None.

    `suspect_proxy` is an analysis proxy. `load_audio` is called if the frames alone establish no match.
    """
    block = CodeBlock.from_codes({original.sha256: original.codes})
    bit_count = 8 * original.codes.bits.shape[1]
    candidates = find_candidates(suspect.query_codes, lambda: [block], block.sha256s, bit_count)
    if not candidates:
        return None
    with Store(original.store_directory) as store:
        proxy = store.read_proxy(original.sha256)
        assessment = assess_candidate(suspect_proxy, proxy, candidates[0].seed_correspondences, is_likely)
        alignment = assessment.match
        if not alignment and assessment.closest and original.media.has_sound:
            audio = AudioEvidence(load_audio(), store)
            alignment = audio.confirm_alignment(original.sha256, suspect_proxy, proxy, assessment)
        return (
            _build_link(alignment.segments) if alignment and not _is_only_titles(alignment.segments) else None
        )


def _is_only_titles(segments: list[AlignedSegment]) -> bool:
    """Return whether two clips share only an intro or an outro, as the posts of one platform do."""
    durations_s = np.array([segments[0].suspect.duration_s, segments[0].original.duration_s])
    shared_s = sum(segment.duration_s for segment in segments)
    if shared_s >= THRESHOLDS.min_shared_fraction * durations_s.min():
        return False

    def is_intro_or_outro(segment: AlignedSegment) -> bool:
        starts_s, ends_s = np.array([segment.suspect_s, segment.original_s]).T
        offset_s = min(starts_s.max(), (durations_s - ends_s).max())
        return segment.duration_s <= THRESHOLDS.max_titles_s and offset_s < THRESHOLDS.max_titles_offset_s

    return all(map(is_intro_or_outro, segments))


def _build_link(segments: list[AlignedSegment]) -> Link:
    longest = max(segments, key=lambda segment: segment.duration_s)
    return Link(
        get_longest_subsegment(longest.subsegments).transform,
        [segment.suspect_s for segment in segments],
        [
            (segment.to_original_time(segment.suspect_s[0]), segment.to_original_time(segment.suspect_s[1]))
            for segment in segments
        ],
        abs(longest.speed) or 1.0,  # a frozen segment has speed 0
    )
