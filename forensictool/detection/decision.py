"""Classifying each scored face track, and the clip from its faces."""

from pathlib import Path

import numpy as np

from forensictool.detection.calibration import Calibration
from forensictool.detection.faces.tracking import FaceTrack
from forensictool.detection.thresholds import THRESHOLDS
from forensictool.records import Detection, DetectOutcome, Face, FaceSample, Reason

SEVERITY_ORDER: tuple[DetectOutcome, ...] = ("no-signs", "inconclusive", "manipulated")

_NO_FACE = Reason("no-face", "No face was detected in the sampled frames.")
_FACE_TOO_SMALL = Reason(
    "face-too-small", f"A face is under {THRESHOLDS.smallest_face} pixels wide, too small to assess."
)
_HEAVY_COMPRESSION = Reason("heavy-compression", "The video is too heavily compressed to assess a face.")
_FACE_BLURRED = Reason("face-blurred", "A face is too blurred to assess.")
_SPARSE_SAMPLING = Reason(
    "sparse-sampling",
    "The sampled frames show no signs, but are too far apart to exclude a few forged seconds. "
    f"Raise --frames to one for every {THRESHOLDS.sample_interval_s:g} s.",
)
_AMBIGUOUS_SCORE = Reason(
    "ambiguous-score", "A face scores in the range where genuine and forged faces overlap."
)


def classify_clip(
    path: Path, tracks: list[FaceTrack], calibration: Calibration, is_sparse: bool = False
) -> Detection:
    """Return the detection result for the file `path`, given one scored track per person.

    The outcome and reason are those of the most severe face, which is listed first. If `is_sparse`, the
    samples may have missed a short forgery, so no face is `no-signs`.
    """
    if not tracks:
        return Detection(
            file=path, outcome="not-assessable", reason=_NO_FACE.message, reason_code=_NO_FACE.code
        )
    # A short track or a small background face is too noisy to set the clip's score.
    reference_length = min(max(len(track) for track in tracks), THRESHOLDS.window_size)
    reliable_flags = [2 * len(track) >= reference_length and not _is_too_small(track) for track in tracks]
    person_count = max(1, sum(not _is_too_small(track) for track in tracks))
    faces = [_classify_face(track, person_count, calibration, is_sparse) for track in tracks]
    clip_score = max(
        face.score
        for face, is_reliable in zip(faces, reliable_flags, strict=True)
        if is_reliable or face.outcome == "manipulated" or not any(reliable_flags)
    )
    faces.sort(key=lambda face: (SEVERITY_ORDER.index(face.outcome), face.score), reverse=True)
    return Detection(
        file=path,
        outcome=faces[0].outcome,
        score=clip_score,
        reason=faces[0].reason,
        reason_code=faces[0].reason_code,
        faces=tuple(faces),
    )


def _classify_face(track: FaceTrack, person_count: int, calibration: Calibration, is_sparse: bool) -> Face:
    """Classify `track` by the sliding window with the highest mean logit."""
    window_size = min(THRESHOLDS.window_size, len(track))
    logits = [observation.logit for observation in track]
    window_means = np.convolve(logits, np.ones(window_size) / window_size, "valid")
    mean_logit, window = float(window_means.max()), track[int(window_means.argmax()) :][:window_size]
    sharpness = float(np.median([observation.sharpness for observation in window]))
    qp_values = [observation.qp for observation in window if observation.qp is not None]
    qp = float(np.median(qp_values)) if qp_values else None

    outcome: DetectOutcome = "inconclusive"
    reason = None
    if _is_too_small(window):
        reason = _FACE_TOO_SMALL
    elif qp is not None and qp > THRESHOLDS.coarsest_quantiser:
        reason = _HEAVY_COMPRESSION
    elif sharpness < calibration.least_detail:
        reason = _FACE_BLURRED
    elif mean_logit > calibration.get_decision_threshold(window_size, person_count, _count_intervals(track)):
        outcome = "manipulated"
    elif mean_logit >= calibration.no_signs_below:
        reason = _AMBIGUOUS_SCORE
    elif is_sparse:
        reason = _SPARSE_SAMPLING
    else:
        outcome = "no-signs"
    samples = tuple(
        FaceSample(
            time_s=observation.time_s,
            box=observation.box.round_coordinates(),
            score=calibration.compute_score(observation.logit),
            frame=observation.frame_index,
            quarter_turns=observation.quarter_turns,
        )
        for observation in track
    )
    return Face(
        score=calibration.compute_score(mean_logit),
        outcome=outcome,
        reason=reason.message if reason else None,
        reason_code=reason.code if reason else None,
        samples=samples,
        suspect_s=(window[0].time_s, window[-1].time_s),
        detail=sharpness,
        quantiser=qp,
    )


def _count_intervals(track: FaceTrack) -> int:
    """Return the number of separate tests that sliding the window over `track` amounts to."""
    if len(track) <= THRESHOLDS.window_size:
        return 1
    return len({observation.time_s // THRESHOLDS.independent_interval_s for observation in track})


def _is_too_small(track: FaceTrack) -> bool:
    return bool(np.median([observation.box.width for observation in track]) < THRESHOLDS.smallest_face)
