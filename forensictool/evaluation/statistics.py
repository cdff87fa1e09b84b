"""ROC AUC and 95% confidence intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

_RESAMPLE_COUNT = 1000


def compute_auc(genuine_scores: Sequence[float], fake_scores: Sequence[float]) -> float:
    """Return the probability that a fake scores above a genuine item. A tie counts half."""
    # This equals scikit-learn's roc_auc_score, which takes five times as long on each bootstrap resample.
    u_statistic = stats.mannwhitneyu(fake_scores, genuine_scores, method="asymptotic").statistic
    return float(u_statistic) / (len(genuine_scores) * len(fake_scores))


def compute_bootstrap_interval(
    statistic: Callable[..., float], *samples: Sequence[Any]
) -> tuple[float, float]:
    """Return a seeded percentile interval of `statistic(*samples)`, resampling each sample independently."""
    # SciPy resamples numeric arrays of two or more items. So it gets indices, and shorter samples stay fixed.
    index_arrays = {
        position: np.arange(len(sample)) for position, sample in enumerate(samples) if len(sample) > 1
    }
    if not index_arrays:
        return (value := statistic(*samples)), value

    def evaluate_resample(*drawn_indices: np.ndarray) -> float:
        resamples = list(samples)
        for position, indices in zip(index_arrays, drawn_indices, strict=True):
            resamples[position] = [samples[position][index] for index in indices.tolist()]
        return statistic(*resamples)

    low, high = stats.bootstrap(
        list(index_arrays.values()),
        evaluate_resample,
        n_resamples=_RESAMPLE_COUNT,
        batch=1,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(low), float(high)


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the Wilson score interval of a proportion. It has a nonzero width at 0 and at 1."""
    low, high = stats.binomtest(success_count, trial_count).proportion_ci(method="wilson")
    return float(low), float(high)
