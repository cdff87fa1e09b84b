"""Audio as evidence: confirming frames that cannot fix their own moment, and listing borrowed audio."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from forensictool.alignment.redraws import confirm_redraw
from forensictool.alignment.segments import AlignedSegment, build_linear_segment, get_longest_subsegment
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.alignment.verification import Assessment, VerifiedAlignment, assess_segments
from forensictool.media.proxy import ProxyVideo
from forensictool.records import AudioMatch, AudioSegment, Match, compute_union_s
from forensictool.retrieval.audio_search import (
    AudioQuery,
    AudioSearchResult,
    SharedAudio,
    find_shared_audio,
    match_audio_at,
)
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.tracer_thresholds import THRESHOLDS


class AudioEvidence:
    """The audio that `query` shares with the originals in `store`. A `query` of None shares nothing."""

    def __init__(self, query: AudioQuery | None, store: Store) -> None:
        self._query, self._store = query, store
        result = find_shared_audio(query, store) if query else AudioSearchResult({}, set(), set())
        self._shared, self.unsearched = result.segments, result.unsearched
        self.warnings = (
            f"The audio of {len(result.unfingerprinted)} originals was not searched, because an earlier "
            f"release indexed them. Run `ftool index` on {store.directory} to add it.",
        ) * bool(result.unfingerprinted)

    def list_shared_speech(self) -> list[tuple[str, list[SharedAudio]]]:
        """Return the SHA-256 and the shared speech of each original that has some, strongest first."""
        return [(sha256, speech) for sha256 in self._shared if (speech := self._get_speech(sha256))]

    def confirm_alignment(
        self, sha256: str, suspect: ProxyVideo, original: ProxyVideo, assessment: Assessment
    ) -> VerifiedAlignment | None:
        """Return the segments in which both the frames and the speech agree, if there are any.

        Music confirms nothing, because unrelated videos share it. May raise `StoreError`.
        """
        closest, plausible = assessment.closest, assessment.plausible
        transform = get_longest_subsegment(closest.subsegments).transform if closest else None
        candidates = (
            build_linear_segment(suspect, original, shared.suspect_s, shared.original_s, transform)
            for shared in self._get_speech(sha256)
        )
        segments = [segment for segment in candidates if segment]
        # Static frames fit any offset, so they are compared again at that of the speech.
        if not assessment.match and (alignment := assess_segments(segments).plausible):
            return replace(alignment, confirmed_by="audio")
        if plausible and (selected := self._select_by_speech(sha256, plausible.segments)):
            return replace(
                plausible, segments=plausible.segments if assessment.match else selected, confirmed_by="audio"
            )
        if assessment.match:
            return None
        if redraw := confirm_redraw(segments, VERIFICATION_THRESHOLDS.min_audio_redraw_flow):
            return VerifiedAlignment(redraw.segments, "audio", redraw.score)
        return None

    def list_audio_matches(self, matches: Sequence[Match]) -> list[AudioMatch]:
        """Return the shared audio that does not belong to the footage of `matches`."""
        matches_by_sha256 = {match.sha256: match for match in matches}
        audio_matches = []
        for sha256, shared in self._shared.items():
            if match := matches_by_sha256.get(sha256):  # music repeats, so it also matches at other offsets
                shared = [item for item in self._get_speech(sha256) if not _is_part_of(item, match)]
            if shared:
                segments = (
                    AudioSegment(item.suspect_s, item.original_s, item.is_distinctive) for item in shared
                )
                audio_matches.append(
                    AudioMatch(self._store.manifest.originals[sha256].path, sha256, tuple(segments))
                )
        return audio_matches

    def _get_speech(self, sha256: str) -> list[SharedAudio]:
        return [item for item in self._shared.get(sha256, ()) if item.is_distinctive]

    def _select_by_speech(self, sha256: str, segments: Sequence[AlignedSegment]) -> list[AlignedSegment]:
        """Return those of `segments` along whose time map the speech agrees."""
        if not self._query or not (fingerprint := self._store.read_audio_fingerprint(sha256)):
            return []
        selected = []
        for segment in segments:
            if segment.speed > 0:
                shared = match_audio_at(self._query, fingerprint, segment.suspect_s, segment.original_s)
                speech_s = compute_union_s(item.suspect_s for item in shared if item.is_distinctive)
                if speech_s >= THRESHOLDS.min_audio_coverage * segment.duration_s:
                    selected.append(segment)
        return selected


def build_audio_seeds(shared: Sequence[SharedAudio]) -> np.ndarray:
    """Return (N, 3) seed correspondences along `shared`, about one a second."""
    endpoints = [np.array([item.suspect_s, item.original_s, (0, 0)]).T for item in shared]
    return np.concatenate(
        [np.linspace(first, last, 2 + int(last[0] - first[0])) for first, last in endpoints]
    )


def _is_part_of(shared: SharedAudio, match: Match) -> bool:
    """Return whether a segment of `match` overlaps `shared`, and has the same offset there."""
    for segment in match.segments:
        start_s, end_s = (
            max(shared.suspect_s[0], segment.suspect_s[0]),
            min(shared.suspect_s[1], segment.suspect_s[1]),
        )
        video_s, audio_s = (
            np.interp((start_s + end_s) / 2, item.suspect_s, item.original_s) for item in (segment, shared)
        )
        if start_s < end_s and abs(video_s - audio_s) < THRESHOLDS.max_audio_offset_s:
            return True
    return False
