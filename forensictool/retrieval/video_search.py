"""Proposing, verifying and ranking the originals whose footage one suspect shows."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from forensictool.alignment.edits import list_edits
from forensictool.alignment.moment_search import find_moment
from forensictool.alignment.redraws import find_redraw
from forensictool.alignment.shared_titles import ONLY_SHARED_TITLES, is_only_shared_titles
from forensictool.alignment.verification import Assessment, VerifiedAlignment, assess_candidate
from forensictool.errors import StoreError
from forensictool.inference.backends import Network
from forensictool.media.clip import Clip
from forensictool.media.proxy import ProxyVideo
from forensictool.records import Match, Reason, Rejected, Segment
from forensictool.retrieval import thresholds as retrieval
from forensictool.retrieval.audio_evidence import AudioEvidence, build_audio_seeds
from forensictool.retrieval.framing import FramedPicture
from forensictool.retrieval.hashing import hash_augmented_views, hash_suspect
from forensictool.retrieval.image_confirmation import confirm_image, find_unchanged_file
from forensictool.retrieval.search import Candidate
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.records import HashCodes
from forensictool.retrieval.store_search import StoreSearch
from forensictool.retrieval.tracer_thresholds import THRESHOLDS


class VideoSearch:
    """Proposes and verifies the candidates for one `suspect`."""

    def __init__(
        self,
        store: Store,
        hasher: Network,
        bit_count: int,
        search: StoreSearch,
        audio: AudioEvidence,
        suspect: ProxyVideo,
        image: Clip | None,
        top: int,
    ) -> None:
        """`image` is the open clip of a `suspect` that is a single frame."""
        self._image = image
        self._store, self._hasher, self._bit_count = store, hasher, bit_count
        self._search, self._audio, self._suspect, self._top = search, audio, suspect, top
        self._originals = store.manifest.originals
        self._matches: dict[str, Match] = {}
        self._rejected: dict[str, tuple[float, Rejected]] = {}  # with the verifier's logit
        self._distances: dict[tuple[str, ProxyVideo], int] = {}  # the least at which each pair was verified

    def find_matches(
        self, suspect_sha256: str, pictures: Iterable[FramedPicture]
    ) -> tuple[list[Match], list[Rejected]]:
        """Return the matches, best first, and the rejected candidates, nearest first."""
        if suspect_sha256 in self._originals:
            self._matches[suspect_sha256] = self._build_identical_match(suspect_sha256)
        # A screenshot's picture costs little to read, and is too small in the whole frame to fix its moment.
        candidates = self._search_view(hash_suspect, None) if len(self._suspect) > 1 else []
        if not self._matches:
            for picture in pictures:
                self._search_view(hash_suspect, picture)
        if len(self._suspect) == 1:
            self._search_view(hash_suspect, None)
        self._search_view(hash_augmented_views, None)
        for sha256, shared in self._audio.list_shared_speech()[: self._top]:
            if sha256 not in self._matches:
                self._verify_candidate(
                    Candidate(sha256, build_audio_seeds(shared)), None, True, is_from_audio=True
                )
        if not self._matches:
            self._search_redraws(candidates[: THRESHOLDS.redraw_candidate_count])
        self._reject_shared_titles()
        rejected = [item for sha256, (_, item) in self._rejected.items() if sha256 not in self._matches]
        return (
            sorted(self._matches.values(), key=_get_rank_key, reverse=True),
            sorted(rejected, key=lambda item: (item.original_s is None, item.distance_bits)),
        )

    def _search_view(
        self, compute_codes: Callable[[ProxyVideo, Network], HashCodes], picture: FramedPicture | None
    ) -> list[Candidate]:
        """Verify and return the candidates for `picture`, or for the whole suspect if it is None."""
        proxy = picture.proxy if picture else self._suspect
        base_count = retrieval.THRESHOLDS.candidates_per_window
        candidates = self._search.find_candidates(compute_codes(proxy, self._hasher), base_count + self._top)
        for rank, candidate in enumerate(candidates):
            # Each view of a video costs an alignment, so another is tried only if its codes are nearer.
            key = candidate.sha256, proxy if len(proxy) == 1 else self._suspect
            # Each match extends the list, so that copies of one clip do not use up the candidates.
            if (
                candidate.window_rank >= max(self._top, base_count + len(self._matches))
                or candidate.sha256 in self._matches
                or self._distances.get(key, math.inf) <= candidate.distance_bits
                or any(self._is_dominated_by(candidate, match) for match in self._matches.values())
            ):
                continue
            self._distances[key] = candidate.distance_bits
            self._verify_candidate(
                candidate, picture, rank < THRESHOLDS.likely_candidate_count + len(self._matches)
            )
        return candidates

    def _search_redraws(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            try:
                original = self._store.read_proxy(candidate.sha256)
                if redraw := find_redraw(self._suspect, original, candidate.seed_correspondences):
                    alignment = VerifiedAlignment(redraw.segments, "motion", redraw.score)
                    self._matches[candidate.sha256] = self._build_match(
                        candidate.sha256, candidate.distance_bits, alignment
                    )
            except StoreError:
                self._search.unsearched.add(candidate.sha256)

    def _verify_candidate(
        self,
        candidate: Candidate,
        picture: FramedPicture | None,
        is_likely: bool,
        is_from_audio: bool = False,
    ) -> None:
        sha256, proxy = candidate.sha256, picture.proxy if picture else self._suspect
        try:
            original = self._store.read_proxy(sha256)
            assessment = assess_candidate(proxy, original, candidate.seed_correspondences, is_likely)
            if len(proxy) == 1:
                assessment = find_moment(assessment, candidate.seed_correspondences)
            if picture and assessment.closest and picture.is_part_of_scene(assessment.closest, self._suspect):
                return
            if (
                self._image
                and assessment.closest
                and (path := find_unchanged_file(self._originals[sha256], sha256))
            ):
                if sha256 in self._rejected and self._rejected[sha256][0] >= assessment.logit > -math.inf:
                    return  # a better view has been compared with the file already
                image = picture.clip if picture else self._image
                assessment = confirm_image(assessment, image, path, candidate.seed_correspondences)
            alignment = assessment.match
            if not alignment or alignment.confirmed_by == "appearance":
                alignment = self._audio.confirm_alignment(sha256, proxy, original, assessment) or alignment
        except StoreError:
            self._search.unsearched.add(sha256)
            return
        distance_bits = candidate.distance_bits
        if is_from_audio:  # no hash code proposed it, so it has the distance of unrelated codes
            distance_bits = self._distances.get((sha256, self._suspect), self._bit_count // 2)
        if alignment:
            if picture:
                segments = [picture.restore_frame(segment, self._suspect) for segment in alignment.segments]
                alignment = replace(alignment, segments=segments)
            self._matches[sha256] = self._build_match(sha256, distance_bits, alignment)
        elif assessment.reason and (assessment.closest or not is_from_audio):
            self._record_rejection(sha256, distance_bits, assessment.reason, assessment)

    def _record_rejection(
        self, sha256: str, distance_bits: int, reason: Reason, assessment: Assessment
    ) -> None:
        """Keep the reason and the time of each original's best assessment, and its least distance."""
        original_s = _get_start_s([assessment.closest.record]) if assessment.closest else None
        logit, path = assessment.logit, self._originals[sha256].path
        rejected = Rejected(path, sha256, distance_bits, reason.message, reason.code, original_s)
        if sha256 in self._rejected:
            previous_logit, previous = self._rejected[sha256]
            if (previous_logit, previous.original_s is not None) >= (logit, original_s is not None):
                logit, rejected = previous_logit, previous
            distance_bits = min(distance_bits, previous.distance_bits)
        self._rejected[sha256] = logit, replace(rejected, distance_bits=distance_bits)

    def _reject_shared_titles(self) -> None:
        matches = list(self._matches.values())
        for match in matches:
            try:
                if not is_only_shared_titles(match, matches, self._suspect, self._store.read_proxy):
                    continue
                code, message = ONLY_SHARED_TITLES
                original_s = _get_start_s(match.segments)
                rejected = Rejected(
                    match.original, match.sha256, match.distance_bits, message, code, original_s
                )
                self._rejected[match.sha256] = math.inf, rejected
            except StoreError:
                self._search.unsearched.add(match.sha256)  # its verification is incomplete
            del self._matches[match.sha256]

    def _build_identical_match(self, sha256: str) -> Match:
        duration_s = self._suspect.duration_s
        span_s, frames = (0.0, duration_s), self._suspect.to_frame_span((0.0, duration_s))
        segment = Segment(span_s, span_s, frames, frames)
        return Match(self._originals[sha256].path, sha256, 1.0, 0, True, "bytes", (segment,), (), duration_s)

    def _build_match(self, sha256: str, distance_bits: int, alignment: VerifiedAlignment) -> Match:
        original, aligned_segments = self._originals[sha256], alignment.segments
        return Match(
            original.path,
            sha256,
            alignment.score,
            distance_bits,
            identical=False,
            confirmed_by=alignment.confirmed_by,
            segments=tuple(aligned.record for aligned in aligned_segments),
            edits=list_edits(aligned_segments),
            original_duration_s=original.duration_s,
            view=max(aligned_segments, key=lambda aligned: aligned.duration_s).view,
        )

    def _is_dominated_by(self, candidate: Candidate, match: Match) -> bool:
        """Return whether `match` covers all times of a distant `candidate`, with much nearer codes."""
        times_s = candidate.seed_correspondences[:, 0]
        is_covered = [
            (segment.suspect_s[0] <= times_s) & (times_s <= segment.suspect_s[1])
            for segment in match.segments
        ]
        min_distance_bits = max(
            match.distance_bits + self._bit_count * THRESHOLDS.dominance_margin,
            self._bit_count * THRESHOLDS.min_dominated_distance,
        )
        return candidate.distance_bits > min_distance_bits and bool(np.any(is_covered, 0).all())


def _get_start_s(segments: Sequence[Segment]) -> float:
    return segments[0].original_s[0]


def _get_rank_key(match: Match) -> tuple[bool, bool, float]:
    matched_s = sum(segment.suspect_s[1] - segment.suspect_s[0] for segment in match.segments)
    # Of two indexed copies of one video, the one that needs no crop is more likely the source.
    weight = THRESHOLDS.crop_rank_weight if any(edit.kind == "crop" for edit in match.edits) else 1
    return match.identical, match.confirmed_by != "appearance", match.score * weight * max(matched_s, 1e-3)
