"""The sharpness of a face crop."""

import cv2
import numpy as np

_ANALYSIS_SIZE = 112, 112


def compute_sharpness(crop: np.ndarray) -> float:
    """Return the ratio of high-band to mid-band amplitude in the (side, side, 3) uint8 RGB `crop`.

    The bands are differences of Gaussians. Their ratio hardly depends on brightness and contrast.
    """
    gray = cv2.resize(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), _ANALYSIS_SIZE, interpolation=cv2.INTER_AREA)
    fine, medium, coarse = (
        cv2.GaussianBlur(gray.astype(np.float32), (0, 0), sigma) for sigma in (0.7, 1.4, 5.6)
    )
    return float((fine - medium).std() / ((medium - coarse).std() + 0.5))
