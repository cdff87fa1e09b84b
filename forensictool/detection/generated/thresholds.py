"""The thresholds of the test for generated video: the fixed ones, and those in a model's header."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GeneratedThresholds:
    max_scored_frames: int = 16  # frames per clip
    min_frame_side: int = 128  # pixels; a smaller frame is not scored
    min_crop_std: float = 4.0  # 8-bit standard deviation of the most varied channel; below it a crop is blank


@dataclass(frozen=True)
class GeneratedCalibration:
    """Thresholds on a clip's mean logits, from cross-validation with whole sources left out."""

    logit_offset: float  # the logit that has a score of 0.5
    temperature: float
    upper_threshold: float  # above it the frames look generated
    lower_threshold: float  # below it they show no signs
    graphics_threshold: float  # on the second logit; above it the clip is a cartoon, a game or a screen
    # Whether `upper_threshold` held its false-positive rate. If not, the outcome is never `generated`.
    is_conclusive: bool


THRESHOLDS = GeneratedThresholds()
