"""Fitting the verifier to samples, with cross-validation by group."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold
from sklearn.neural_network import MLPClassifier

from forensictool.alignment.verifier import MAX_STANDARD_SCORE, Perceptron
from forensictool.training.verifier.samples import Sample

_FOLD_COUNT = 5
_SEEDS_PER_FOLD = 2
_UNIT_COUNT = 16
_L2_PENALTY = 6.0
_MAX_ITERATIONS = 100
_REJECTED_LOGIT = -100.0  # of a pair with no evidence


def fit_perceptron(samples: Sequence[Sample]) -> tuple[Perceptron, np.ndarray]:
    """Return the mean of all folds' networks, and each sample's logit by the networks that did not see it."""
    names = list(next(features for sample in samples for features in sample.features))
    rows = [
        (index, is_trainable, [features[name] for name in names])
        for index, sample in enumerate(samples)
        for features, is_trainable in zip(sample.features, sample.is_trainable, strict=True)
    ]
    sample_indices, is_trainable, values = map(np.array, zip(*rows, strict=True))
    labels = np.array([sample.is_copy for sample in samples])[sample_indices]
    groups = np.array([sample.group for sample in samples])[sample_indices]
    means, scales = values.mean(0), values.std(0) + 1e-3
    scores = ((values - means) / scales).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)

    def average_networks(networks: Sequence[MLPClassifier]) -> Perceptron:
        return Perceptron(
            np.array(names),
            means,
            scales,
            np.hstack([network.coefs_[0] for network in networks]),
            np.hstack([network.intercepts_[0] for network in networks]),
            np.hstack([network.coefs_[1][:, 0] for network in networks]) / len(networks),
            np.mean([network.intercepts_[1] for network in networks], 0),
            np.zeros(0),
        )

    networks: list[MLPClassifier] = []
    logits = np.full(len(samples), _REJECTED_LOGIT)
    for train_rows, test_rows in GroupKFold(min(_FOLD_COUNT, len(set(groups)))).split(scores, groups=groups):
        train_rows = train_rows[is_trainable[train_rows]]
        for _ in range(_SEEDS_PER_FOLD):
            networks.append(_fit_network(scores[train_rows], labels[train_rows], seed=len(networks)))
        fold_perceptron = average_networks(networks[-_SEEDS_PER_FOLD:])
        for index in np.unique(sample_indices[test_rows]):
            logits[index] = max(map(fold_perceptron.compute_logit, samples[index].features))
    negative_logits = np.sort(logits[[not sample.is_copy for sample in samples]])[::-1]
    return replace(average_networks(networks), negative_logits=negative_logits), logits


def summarize_validation(samples: Sequence[Sample], logits: np.ndarray, threshold: float) -> dict[str, float]:
    """Return the fraction of `logits` above `threshold`, by the kind and count of their pairs."""
    outcomes = defaultdict(list)
    for sample, logit in zip(samples, logits, strict=True):
        outcomes["copies" if sample.is_copy else "hard negatives", sample.kind].append(logit > threshold)
    return {
        f"{kind}: {len(matched)} {label} matched": float(np.mean(matched))
        for (label, kind), matched in sorted(outcomes.items())
    }


def _fit_network(scores: np.ndarray, labels: np.ndarray, seed: int) -> MLPClassifier:
    network = MLPClassifier(
        (_UNIT_COUNT,), "tanh", solver="lbfgs", alpha=_L2_PENALTY, max_iter=_MAX_ITERATIONS, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return network.fit(scores, labels)
