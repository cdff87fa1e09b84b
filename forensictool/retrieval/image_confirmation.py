"""Confirming a single image on the file of a candidate original, where that file can be reached."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from forensictool.alignment.exact_frame import find_exact_frame
from forensictool.alignment.features import collect_evidence, is_still_image
from forensictool.alignment.segments import AlignedSegment, LinearSubsegment
from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.alignment.title_cards import is_only_title_card
from forensictool.alignment.verification import NOT_ESTABLISHED, Assessment, VerifiedAlignment
from forensictool.alignment.verifier import get_verifier_path, load_verifier
from forensictool.errors import InputError
from forensictool.files import compute_sha256
from forensictool.media.clip import Clip
from forensictool.media.opening import open_clip
from forensictool.retrieval.store.manifest import Original
from forensictool.retrieval.store.records import Location


def confirm_image(assessment: Assessment, image: Clip, path: Path, seeds: np.ndarray) -> Assessment:
    """Return `assessment` of `image` as a match if a frame of the original at `path` equals it.

    If no frame does, the image was edited or shows another moment, so a match needs a higher logit. If the
    file cannot be decoded, `assessment` stands. `seeds` is as for `align_proxies`.
    """
    closest, thresholds = assessment.closest, VERIFICATION_THRESHOLDS
    if not closest or is_still_image(closest.original):
        return assessment
    times_s = [closest.original_s[0], *seeds[seeds[:, 2].argsort(kind="stable"), 1].tolist()]
    try:
        with open_clip(path, 1) as clip:
            view = find_exact_frame(image, clip, closest.subsegments[0].transform, times_s)
            segment = view and _build_segment(
                closest, float(clip.times_s[view.original_frame]), view.placement
            )
    except InputError:
        return assessment
    if segment and not is_only_title_card([segment], has_motion=False):
        score = max((item.appearance_correlation / 2 for item in collect_evidence([segment])), default=0)
        return Assessment(None, VerifiedAlignment([segment], "appearance", score), segment, assessment.logit)
    min_logit = load_verifier(get_verifier_path()).image.get_threshold(thresholds.inexact_false_match_rate)
    is_withdrawn = assessment.match and assessment.logit <= min_logit
    return replace(assessment, reason=NOT_ESTABLISHED) if is_withdrawn else assessment


def find_unchanged_file(original: Original, sha256: str) -> Path | None:
    """Return a location of `original` that still has the content `sha256`, or None."""
    for location in original.locations:
        path = Path(location.path)
        with suppress(OSError):
            if Location.from_path(path) == location or compute_sha256(path) == sha256:
                return path
    return None


def _build_segment(closest: AlignedSegment, time_s: float, transform: tuple[float, ...]) -> AlignedSegment:
    """Return the one-frame segment `closest`, moved to `time_s` of the original."""
    time_map = LinearTimeMap(time_s - float(closest.suspect.times_s[0]), 1, 0)
    matched_indices = closest.original.find_nearest_indices(np.array([time_s]))
    subsegment = LinearSubsegment(range(1), time_map, np.reshape(transform, (3, 3)), matched_indices)
    return AlignedSegment(closest.suspect, closest.original, (subsegment,))
