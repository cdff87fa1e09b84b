"""Similarity measures that inference, training and evaluation share."""

import numpy as np


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of two boolean masks of equal shape, or 1 if both are empty."""
    union = np.count_nonzero(first | second)
    return np.count_nonzero(first & second) / union if union else 1.0


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation of two arrays of equal shape, or 0 if either is constant."""
    a, b = first.ravel() - first.mean(), second.ravel() - second.mean()
    scale = float(np.linalg.norm(a) * np.linalg.norm(b))
    return float(a @ b) / scale if scale > 1e-6 else 0.0
