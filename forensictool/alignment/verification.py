"""Verifying or rejecting one candidate original."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from forensictool.alignment.aligner import align_proxies
from forensictool.alignment.features import Evidence, collect_evidence, is_still_image
from forensictool.alignment.panning import is_pan_candidate, track_pan
from forensictool.alignment.segments import (
    AlignedSegment,
    count_frames,
    get_longest_subsegment,
    merge_subsegments,
)
from forensictool.alignment.thresholds import THRESHOLDS, VERIFICATION_THRESHOLDS
from forensictool.alignment.title_cards import ONLY_TITLE_CARD, is_only_title_card
from forensictool.alignment.verifier import get_verifier_path, load_verifier
from forensictool.media.proxy import ProxyVideo
from forensictool.records import Reason, Span

type Confirmation = Literal["motion", "appearance", "audio"]

NOT_ESTABLISHED = Reason(
    "moment-not-established", "The frames look alike, but another moment of the scene could look the same."
)


class UncertainSpan(NamedTuple):
    """An interval of the suspect that is too static to fix its timing.

    `step-position`: a listed edit lies somewhere in it. `weak-step`: one lies there, on evidence that an
    error of the transform could give. `faint-step`: the frames suggest a step, too weakly to list it.
    `still`: nothing suggests a step, but a short one would not show.
    """

    cause: Literal["step-position", "weak-step", "faint-step", "still"]
    suspect_s: Span


@dataclass(frozen=True)
class VerifiedAlignment:
    """The segments of a suspect that are confirmed to show the original, in suspect order."""

    segments: list[AlignedSegment]
    confirmed_by: Confirmation
    score: float
    uncertain_spans: tuple[UncertainSpan, ...] = ()  # set by `refine_alignment`


@dataclass(frozen=True)
class Assessment:
    """How well a suspect agrees with one original.

    A `plausible` alignment is one whose frames agree. It is a match if `reason` is None: if the frames also
    rule out another moment of the same scene.
    """

    reason: Reason | None
    plausible: VerifiedAlignment | None = None
    closest: AlignedSegment | None = None  # the segment that agrees best, if any aligned
    logit: float = -math.inf  # the verifier's highest

    @property
    def match(self) -> VerifiedAlignment | None:
        return None if self.reason else self.plausible


def verify_candidate(
    suspect: ProxyVideo, original: ProxyVideo, seeds: np.ndarray, is_likely: bool = True
) -> VerifiedAlignment | Reason:
    """Return the plausible alignment of a pair that the user names, or the reason for rejection.

    The arguments are those of `assess_candidate`.
    """
    assessment = assess_candidate(suspect, original, seeds, is_likely)
    return assessment.plausible or assessment.reason or NOT_ESTABLISHED


def assess_candidate(
    suspect: ProxyVideo, original: ProxyVideo, seeds: np.ndarray, is_likely: bool = True
) -> Assessment:
    """Align two proxies, and assess the alignment.

    `seeds` is (N, 3), as for `align_proxies`. Unless `is_likely`, one failed registration ends a window.
    """
    max_failures = THRESHOLDS.max_registration_failures if is_likely else 1
    subsegments = align_proxies(suspect, original, seeds, max_failures)
    assessment = assess_segments(merge_subsegments(suspect, original, subsegments))
    crops = [subsegment for subsegment in subsegments if is_pan_candidate(suspect, original, subsegment)]
    is_complete = assessment.plausible and count_frames(assessment.plausible.segments) == len(suspect)
    if not crops or (is_complete and len({crop.time_map.transform_index for crop in crops}) == 1):
        return assessment
    if pan := track_pan(suspect, original, get_longest_subsegment(crops)):
        segment, has_motion, score = pan
        if not is_only_title_card([segment], has_motion):
            is_match = has_motion or assessment.match or is_still_image(original)
            alignment = VerifiedAlignment([segment], "motion" if has_motion else "appearance", score)
            return Assessment(None if is_match else NOT_ESTABLISHED, alignment, segment, assessment.logit)
    return assessment


def assess_segments(segments: Sequence[AlignedSegment]) -> Assessment:
    """Assess `segments`, which are in suspect order. One of them or all together must pass the verifier."""
    if not segments:
        return Assessment(Reason("alignment-failed", "The frames could not be aligned."))
    if not (evidence := collect_evidence(segments)):
        return Assessment(Reason("blank-frames", "They share only blank frames."))
    thresholds, verifier = VERIFICATION_THRESHOLDS, load_verifier(get_verifier_path())
    is_image = is_still_image(segments[0].suspect)
    perceptron = verifier.image if is_image else verifier.video
    rate = thresholds.image_false_match_rate if is_image else thresholds.false_match_rate
    logits = {item: perceptron.compute_logit(item.features) for item in evidence}
    best = max(evidence, key=lambda item: (item.is_long_enough, logits[item]))
    logit = logits[best] if best.is_long_enough else -math.inf
    closest = max(best.segments, key=lambda segment: segment.duration_s)
    still_segments = {segment for item in evidence if _is_equal_still(item) for segment in item.segments}
    is_still = count_frames(still_segments) >= thresholds.min_still_fraction * best.aligned_frame_count
    if not is_still and logit <= perceptron.get_threshold(max(rate, thresholds.plausible_false_match_rate)):
        return Assessment(_explain_rejection(best, logits), None, closest, logit)

    confirmed = [item for item in evidence if logits[item] > 0 or _is_equal_still(item)]
    alignment = _build_alignment(evidence, confirmed)
    if is_only_title_card(alignment.segments, alignment.confirmed_by == "motion"):
        return Assessment(ONLY_TITLE_CARD, None, closest, logit)
    # An original that is one image has no other moment.
    is_match = logit > perceptron.get_threshold(rate) or is_still_image(segments[0].original)
    return Assessment(None if is_match else NOT_ESTABLISHED, alignment, closest, logit)


def _is_equal_still(evidence: Evidence) -> bool:
    """Return whether the frames are equal, but may have too little motion to tell one moment from another."""
    thresholds = VERIFICATION_THRESHOLDS
    appearance, detail = evidence.appearance_correlation, evidence.detail_correlation
    return min(appearance, detail) >= thresholds.min_duplicate_correlation or (
        evidence.motion_magnitude < thresholds.max_still_magnitude
        and appearance >= thresholds.min_still_appearance
        and detail >= thresholds.min_still_detail
    )


def _build_alignment(evidence: Sequence[Evidence], confirmed: Sequence[Evidence]) -> VerifiedAlignment:
    """Once a pair is accepted, a short, static or edited segment of similar appearance belongs to it too."""
    thresholds = VERIFICATION_THRESHOLDS
    min_appearance = min(item.appearance_correlation for item in confirmed)
    retained = [
        item.segments[0]
        for item in evidence
        if len(item.segments) == 1
        and item.appearance_correlation >= min_appearance - thresholds.max_appearance_shortfall
    ]
    has_motion = any(
        item.motion_correlation >= thresholds.min_confirming_motion
        and item.measurements.frame_count >= thresholds.min_motion_frames
        for item in confirmed
    )
    score = np.average(
        [(max(item.motion_correlation, 0) + item.appearance_correlation) / 2 for item in confirmed],
        weights=[item.measurements.frame_count for item in confirmed],
    )
    return VerifiedAlignment(retained, "motion" if has_motion else "appearance", float(score))


def _explain_rejection(best: Evidence, logits: dict[Evidence, float]) -> Reason:
    thresholds = VERIFICATION_THRESHOLDS
    if any(logit > 0 and not item.is_long_enough for item, logit in logits.items()):
        return Reason("overlap-too-short", "The scenes look alike, but they agree only for a moment.")
    if (
        best.motion_magnitude < thresholds.max_still_magnitude
        or best.measurements.frame_count < thresholds.min_motion_frames
    ):
        return Reason(
            "too-little-motion", "There is too little motion to compare, and the frames differ in detail."
        )
    return Reason("motion-differs", "The scenes look alike, but the motion in them differs.")
