"""A clip's logits to the outcome of its frames, and that outcome's effect on the result of `detect`."""

from dataclasses import replace

import numpy as np

from forensictool.detection.generated.thresholds import THRESHOLDS, GeneratedCalibration
from forensictool.records import Detection, FrameAssessment, GeneratedOutcome, Reason

STILL_IMAGE = Reason("still-image", "A still image is not tested for signs of generation.")
FRAMES_TOO_SMALL = Reason(
    "frames-too-small",
    f"The frames have a side under {THRESHOLDS.min_frame_side} pixels, too small to test for generation.",
)
BLANK_FRAMES = Reason(
    "blank-frames", "The sampled frames are blank or corrupt, so generation was not tested."
)
_COMPUTER_GRAPHICS = Reason(
    "computer-graphics",
    "The frames look like a cartoon, a game or a screen, which cannot be told from generated video.",
)
_LOOKS_GENERATED = Reason(
    "looks-generated",
    "The frames resemble generated video, but so does some genuine footage, so this is not a finding.",
)
_AMBIGUOUS_FRAMES = Reason(
    "ambiguous-frames", "The frames score in the range where genuine and generated video overlap."
)


def build_unscored_assessment(reason: Reason) -> FrameAssessment:
    return FrameAssessment("inconclusive", None, reason.message, reason.code)


def classify_logits(logits: np.ndarray, calibration: GeneratedCalibration) -> FrameAssessment:
    """Classify a clip by the mean of its frames' `logits`: (frame_count, 2), generated and graphics."""
    generated_logit, graphics_logit = logits.mean(0).tolist()
    outcome: GeneratedOutcome = "inconclusive"
    reason = None
    if graphics_logit > calibration.graphics_threshold:
        reason = _COMPUTER_GRAPHICS
    elif generated_logit < calibration.lower_threshold:
        outcome = "no-signs"
    elif generated_logit <= calibration.upper_threshold:
        reason = _AMBIGUOUS_FRAMES
    elif calibration.is_conclusive:
        outcome = "generated"
    else:
        reason = _LOOKS_GENERATED
    # The logistic function, in a form that cannot overflow.
    score = (1 + np.tanh((generated_logit - calibration.logit_offset) / calibration.temperature / 2)) / 2
    return FrameAssessment(
        outcome, float(score), reason.message if reason else None, reason.code if reason else None
    )


def looks_generated(assessment: FrameAssessment) -> bool:
    """Return whether the frames score above the upper threshold, be that conclusive or not."""
    return assessment.outcome == "generated" or assessment.reason_code == _LOOKS_GENERATED.code


def attach_assessment(result: Detection, assessment: FrameAssessment) -> Detection:
    """Return `result`, which was decided from faces alone, with `assessment` and the combined outcome."""
    result = replace(result, generated=assessment)
    if assessment.outcome == "generated" and result.outcome != "manipulated":
        return replace(result, outcome="generated", reason=None, reason_code=None)
    if result.outcome == "no-signs" and assessment.outcome == "inconclusive" and assessment.score is not None:
        return replace(
            result, outcome="inconclusive", reason=assessment.reason, reason_code=assessment.reason_code
        )
    return result
