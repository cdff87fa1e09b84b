"""Fitting the linear heads, and their thresholds by cross-validation with whole sources left out."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold

from forensictool.detection.generated.thresholds import GeneratedCalibration
from forensictool.training.recipe import GeneratedRecipe


class ClipLabels(NamedTuple):
    """Arrays with one item for each clip."""

    is_generated: np.ndarray
    is_graphics: np.ndarray  # a genuine cartoon, game or screen recording
    sources: np.ndarray

    def select_clips(self, mask: np.ndarray) -> ClipLabels:
        return ClipLabels(*(values[mask] for values in self))


def fit_heads(features: np.ndarray, labels: ClipLabels, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights (2, D) and biases (2,) of two ridge classifiers.

    `features` is (clip_count, copy_count, D). The first separates generated clips from genuine ones,
    and the second graphics from camera footage.
    """
    is_genuine = ~labels.is_generated
    heads = (
        _fit_ridge(features, labels.is_generated, labels.sources, penalty),
        _fit_ridge(features[is_genuine], labels.is_graphics[is_genuine], labels.sources[is_genuine], penalty),
    )
    return np.stack([weight for weight, _ in heads]), np.array([bias for _, bias in heads])


def _fit_ridge(
    features: np.ndarray, is_positive: np.ndarray, sources: np.ndarray, penalty: float
) -> tuple[np.ndarray, float]:
    """Both classes have equal weight, and a source's weight grows with the square root of its size."""
    clip_counts = Counter(sources.tolist())
    clip_weights = np.array([clip_counts[source] ** -0.5 for source in sources.tolist()])
    clip_weights /= 2 * np.bincount(is_positive, clip_weights)[is_positive.astype(int)]
    copy_count = features.shape[1]
    rows = features.reshape(-1, features.shape[2]).astype(np.float32)
    scale = rows.std(0) + 1e-3
    ridge = Ridge(penalty).fit(
        rows / scale,
        np.where(is_positive, 1, -1).repeat(copy_count),
        clip_weights.repeat(copy_count) / copy_count,
    )
    return ridge.coef_ / scale, float(ridge.intercept_)


def assign_folds(labels: ClipLabels, fold_count: int) -> np.ndarray:
    """Return each clip's fold index. A source of one kind is in one fold, and each kind is spread evenly."""
    folds = np.zeros(len(labels.sources), int)
    for mask in (labels.is_generated, labels.is_graphics, ~labels.is_generated & ~labels.is_graphics):
        if (source_count := len(set(labels.sources[mask]))) > 1:
            indices = np.flatnonzero(mask)
            splits = GroupKFold(min(fold_count, source_count)).split(indices, groups=labels.sources[mask])
            for fold_index, (_, held_out) in enumerate(splits):
                folds[indices[held_out]] = fold_index
    return folds


def predict_held_out(
    features: np.ndarray, labels: ClipLabels, folds: np.ndarray, penalty: float
) -> np.ndarray:
    """Return (clip_count, copy_count, 2) logits, each from heads that were fitted without the clip's fold."""
    logits = np.zeros((*features.shape[:2], 2))
    for fold_index in np.unique(folds):
        is_held_out = folds == fold_index
        weights, biases = fit_heads(features[~is_held_out], labels.select_clips(~is_held_out), penalty)
        logits[is_held_out] = features[is_held_out] @ weights.T + biases
    return logits


def calibrate_thresholds(
    logits: np.ndarray, labels: ClipLabels, folds: np.ndarray, recipe: GeneratedRecipe
) -> GeneratedCalibration:
    """Return thresholds for the held-out `logits` of `predict_held_out`."""
    generated, genuine = logits[labels.is_generated, :, 0], logits[~labels.is_generated, :, 0]
    camera = logits[~labels.is_generated & ~labels.is_graphics, :, 1]
    graphics_threshold = float(np.quantile(camera, 1 - recipe.graphics_rate))
    # A genuine clip is a false positive if either of its copies is. Graphics are never called generated.
    worst = np.where(logits[..., 1] > graphics_threshold, genuine.min(), logits[..., 0]).max(1)
    worst, genuine_folds = worst[~labels.is_generated], folds[~labels.is_generated]

    def compute_threshold(values: Sequence[float] | np.ndarray) -> float:
        return float(np.quantile(values, 1 - recipe.false_positive_rate / 2, method="higher"))

    # The rate holds if each fold's sources stay within it at the threshold that the other folds give.
    false_positive_count = sum(
        int((worst[genuine_folds == index] > compute_threshold(worst[genuine_folds != index])).sum())
        for index in np.unique(genuine_folds)
    )
    upper_threshold = compute_threshold(worst)
    return GeneratedCalibration(
        logit_offset=float(generated.mean() + genuine.mean()) / 2,
        temperature=float(genuine.std()),
        upper_threshold=upper_threshold,
        lower_threshold=min(upper_threshold, float(np.quantile(generated, recipe.false_negative_rate))),
        graphics_threshold=graphics_threshold,
        is_conclusive=len(worst) >= recipe.min_genuine_clips
        and false_positive_count <= recipe.false_positive_rate * len(worst),
    )
