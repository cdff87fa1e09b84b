"""Checks across frames that reject an explanation which one frame alone would accept."""

from collections import deque

import cv2
import numpy as np

from forensictool.localization.native import Explanation
from forensictool.localization.reference_thresholds import THRESHOLDS

_PEAK_HISTORY_FRAMES = 12
_PEAK_WINDOW = (9, 9)  # working pixels, over which a residual is averaged


class FadeValidator:
    """Tells the blank frames of a fade from blanked footage: a gain of zero fits both."""

    def __init__(self) -> None:
        self._contrast = 0.0  # of the latest frame that was not blank; a clip may start with a fade-in
        self._blank_start_s: float | None = None

    def validate_frame(self, explanation: Explanation, converted: np.ndarray) -> bool:
        """Return False if `converted`, the original in the explanation's colors, shows a blanking.

        That is a blank frame outside a fade, or the frame that ends a run of blank ones abruptly.
        """
        contrast = 1.0
        if not explanation.colors.luma_adjustment:
            original = explanation.originals[explanation.mix.dominant_index].get_rgb(explanation.source_size)
            converted_std, original_std = (cv2.meanStdDev(rgb)[1].max() for rgb in (converted, original))
            contrast = converted_std / original_std if original_std > THRESHOLDS.max_blank_std else 1.0
        if contrast > THRESHOLDS.max_blank_contrast:
            # The blank frames before this one passed as a fade, so the picture must return gradually.
            was_fading = self._blank_start_s is not None and self._contrast < THRESHOLDS.max_fade_contrast
            self._contrast, self._blank_start_s = contrast, None
            return not was_fading or contrast < THRESHOLDS.max_fade_contrast
        time_s = explanation.suspect.time_s
        if self._blank_start_s is None:
            self._blank_start_s = time_s
        is_brief = time_s - self._blank_start_s < THRESHOLDS.max_blank_s
        return is_brief and self._contrast < THRESHOLDS.max_fade_contrast


class InterpolationDetector:
    """Finds the frames that motion interpolation synthesized, which no blend reproduces.

    Their residual lies where the original moves, and vanishes in the frames that coincide with one of the
    original's. The residual of an edit persists in those frames too.
    """

    def __init__(self) -> None:
        self._peaks: deque[float] = deque(maxlen=_PEAK_HISTORY_FRAMES)
        self._detected_s = -np.inf

    def is_interpolated(
        self, explanation: Explanation, suspect: np.ndarray, reference: np.ndarray, motion_mask: np.ndarray
    ) -> bool:
        """Return whether the next frame was interpolated.

        `suspect` and `reference` are (H, W, 3) RGB. `motion_mask` is bool, of any size.
        """
        residual = cv2.blur(cv2.absdiff(suspect, reference), _PEAK_WINDOW)
        residual = cv2.resize(residual, motion_mask.shape[::-1], interpolation=cv2.INTER_NEAREST)
        peak = float(cv2.copyTo(residual, motion_mask.view(np.uint8)).max())
        # Still frames have no peak in moving areas, but the rest of the frame shows the noise level.
        self._peaks.append(float(residual.max()))
        baseline = sorted(self._peaks)[len(self._peaks) // 4]
        is_outlier = peak > THRESHOLDS.max_blend_peak_ratio * baseline + THRESHOLDS.blend_peak_margin
        is_blend, time_s = len(explanation.mix.weights) > 1, explanation.suspect.time_s
        if is_blend and is_outlier and not explanation.mix.comb:
            self._detected_s = time_s
        return (is_blend or is_outlier) and time_s - self._detected_s < THRESHOLDS.interpolation_hold_s
