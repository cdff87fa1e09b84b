"""Mask IoU against ground truth, for the localizer and for a thresholded-difference baseline."""

import cv2
import numpy as np

from forensictool.localization.frame_pairs import FramePairReader
from forensictool.media.clip import Clip
from forensictool.metrics import compute_iou
from forensictool.retrieval.pair_search import VerifiedAlignment

# Absolute differences in 8-bit intensity. The baseline is reported at the best of them for the data.
DIFFERENCE_THRESHOLDS = (3, 4, 6, 8, 11, 15, 20, 28)


def compute_clip_iou(masks: np.ndarray, true_masks: np.ndarray) -> float:
    """Return the IoU of `masks` and `true_masks`, pooled over all frames.

    Both are boolean, (frame_count, height, width). `true_masks` is resized to the size of `masks`.
    """
    size = masks.shape[:0:-1]
    resized_truth = [
        cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.5 for mask in true_masks
    ]
    return compute_iou(masks, np.stack(resized_truth))


def compute_baseline_ious(
    suspect: Clip, original: Clip, alignment: VerifiedAlignment, true_masks: np.ndarray
) -> list[float]:
    """Return the baseline's IoU with `true_masks` at each of `DIFFERENCE_THRESHOLDS`.

    The baseline uses the localizer's alignment and photometric matching, and blurs the difference.
    """
    differences = None
    for pair in FramePairReader(suspect, original, alignment.segments).read_pairs():
        if differences is None:
            differences = np.zeros((len(true_masks), *pair.suspect.shape[:2]), np.float32)
        differences[pair.frame_index] = cv2.GaussianBlur(
            cv2.absdiff(pair.suspect, pair.original).mean(2, np.float32), (0, 0), 2
        )
    return [
        0.0 if differences is None else compute_clip_iou(differences > threshold, true_masks)
        for threshold in DIFFERENCE_THRESHOLDS
    ]
