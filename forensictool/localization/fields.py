"""Deinterlacing: one field is kept, and the rows of the other are interpolated."""

import cv2
import numpy as np

from forensictool.localization.reference_thresholds import THRESHOLDS

_SUPPORT_KERNEL = np.ones((7, 3), np.uint8)  # the pixels that yadif and bwdif interpolate from
_MAX_OVERSHOOT = 0.2  # of their range, since cubic interpolation has negative taps


def match_interpolated_field(suspect: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return `reference`, with one field as close to `suspect` as interpolation allows if it fits far worse.

    Both are uint8, (H, W) or (H, W, 3), with the suspect's own rows. Encoders and edits treat both fields
    alike, and the kept field still shows any edit.
    """
    row_count = len(suspect) // 2 * 2
    even, odd = (
        cv2.norm(suspect[parity:row_count:2], reference[parity:row_count:2], cv2.NORM_L2SQR)
        for parity in (0, 1)
    )
    if max(even, odd) <= THRESHOLDS.min_field_error_ratio * min(even, odd):
        return reference
    rows = np.s_[int(odd > even) :: 2]
    low, high = (operation(reference, _SUPPORT_KERNEL)[rows] for operation in (cv2.erode, cv2.dilate))
    lower, upper = (
        cv2.addWeighted(near, 1 + _MAX_OVERSHOOT, far, -_MAX_OVERSHOOT, 0)
        for near, far in ((low, high), (high, low))
    )
    matched = reference.copy()
    matched[rows] = cv2.min(cv2.max(suspect[rows], lower), upper)
    return matched
