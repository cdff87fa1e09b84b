"""The detector metric that validation and `ftool evaluate detect` share."""

import math
from collections.abc import Sequence

import numpy as np

from forensictool.detection.calibration import TARGET_FPR

RECALL_NAME = f"fakes caught at {TARGET_FPR:.0%} false positives"


def compute_recall_at_target_fpr(genuine_scores: Sequence[float], fake_scores: Sequence[float]) -> float:
    """Return the fraction of `fake_scores` above the lowest threshold that meets `TARGET_FPR`.

    At most that fraction of `genuine_scores` exceeds the threshold, so none does if there are under 100.
    """
    allowed_false_positives = math.floor(TARGET_FPR * len(genuine_scores))
    threshold = np.sort(genuine_scores)[-1 - allowed_false_positives]
    return float(np.mean(np.greater(fake_scores, threshold)))
