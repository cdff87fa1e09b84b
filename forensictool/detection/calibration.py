"""Mapping the detector's logits to scores and decision thresholds, fitted on validation files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forensictool.detection.thresholds import THRESHOLDS

WINDOW_SIZE = THRESHOLDS.window_size
TARGET_FPR = 0.01
TARGET_FNR = 0.05
_TARGET_FPR_Z_SCORE = 2.33  # the standard normal quantile at 1 - TARGET_FPR
_MIN_MARGIN_STDS = 0.75  # allows for sources of footage that the validation set lacks
# Four standard errors of the normal quantile estimate, in standard deviations, for a sample of one file.
_QUANTILE_ERROR_STDS = 4 * math.sqrt(1 + _TARGET_FPR_Z_SCORE**2 / 2)
_MAX_VALIDATION_FPR = 0.001  # holds whatever the margin
_MIN_SHARPNESS_QUANTILE = 0.005  # too few validation faces are blurrier for error rates to be known
_MIN_TEMPERATURE = 0.5


@dataclass(frozen=True)
class Calibration:
    """A detector's score mapping and thresholds. The field names are keys of the model file's header."""

    centre: float  # logit offset: the logit that maps to a score of 0.5
    spread: float  # temperature, in logits
    manipulated_above: float  # upper threshold on the mean logit of a full window
    manipulated_above_one_frame: float  # upper threshold on a single logit
    no_signs_below: float  # lower threshold on the mean logit
    least_detail: float = 0.0  # minimum sharpness of an assessable face

    @classmethod
    def from_validation_logits(
        cls,
        genuine_logits: Sequence[np.ndarray],
        forged_logits: Sequence[np.ndarray],
        sharpness_values: Sequence[float],
    ) -> Calibration:
        """Fit the calibration to a validation set.

        `genuine_logits` and `forged_logits` hold one (face_count,) array per file.
        `sharpness_values` holds the `compute_sharpness` of the validation faces.
        """
        genuine_means, forged_means = (
            np.array([file_logits[:WINDOW_SIZE].mean() for file_logits in class_logits])
            for class_logits in (genuine_logits, forged_logits)
        )
        upper_threshold = _estimate_upper_threshold(genuine_means)
        single_frame_threshold = _estimate_upper_threshold(np.concatenate(genuine_logits))
        return cls(
            centre=float(genuine_means.mean() + forged_means.mean()) / 2,
            spread=max(float(genuine_means.std() + forged_means.std()) / 2, _MIN_TEMPERATURE),
            manipulated_above=upper_threshold,
            manipulated_above_one_frame=max(upper_threshold, single_frame_threshold),
            no_signs_below=min(upper_threshold, float(np.quantile(forged_means, TARGET_FNR))),
            least_detail=float(np.quantile(sharpness_values, _MIN_SHARPNESS_QUANTILE)),
        )

    def compute_score(self, logit: float) -> float:
        """Return sigmoid((`logit` - offset) / temperature). It ranks faces and is not a probability."""
        return (1 + math.tanh((logit - self.centre) / self.spread / 2)) / 2

    def get_decision_threshold(self, sample_count: int, person_count: int, interval_count: int) -> float:
        """Return the mean logit above which a face is `manipulated`.

        The threshold rises when `sample_count` is below the window size, because the mean is noisier.
        It also rises with `person_count` × `interval_count`, the number of tests made on the clip.
        """
        single_frame_weight = (WINDOW_SIZE / min(sample_count, WINDOW_SIZE) - 1) / (WINDOW_SIZE - 1)
        threshold = self.manipulated_above + single_frame_weight * (
            self.manipulated_above_one_frame - self.manipulated_above
        )
        test_count = person_count * interval_count
        return threshold + THRESHOLDS.multiple_test_penalty * self.spread * math.log(test_count)


def _estimate_upper_threshold(genuine_logits: np.ndarray) -> float:
    # A small sample underestimates its own tail, so the normal quantile is used where it is higher.
    std = genuine_logits.std()
    tail = max(np.quantile(genuine_logits, 1 - TARGET_FPR), genuine_logits.mean() + _TARGET_FPR_Z_SCORE * std)
    margin_stds = max(_MIN_MARGIN_STDS, _QUANTILE_ERROR_STDS / math.sqrt(len(genuine_logits)))
    return float(max(tail + margin_stds * std, np.quantile(genuine_logits, 1 - _MAX_VALIDATION_FPR), 0))
