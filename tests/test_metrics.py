import numpy as np
import pytest

from forensictool.evaluation.statistics import (
    compute_auc,
    compute_bootstrap_interval,
    compute_wilson_interval,
)


def test_auc_counts_ties_as_half_and_is_complemented_by_negation():
    genuine_scores, fake_scores = np.array([0.1, 0.4, 0.6]), np.array([0.5, 0.9])

    assert compute_auc([1, 1], [1, 1, 1]) == 0.5
    assert compute_auc(genuine_scores, fake_scores) == pytest.approx(5 / 6)
    assert compute_auc(-genuine_scores, -fake_scores) == pytest.approx(1 / 6)


def test_bootstrap_interval_narrows_with_sample_size():
    rng = np.random.default_rng(0)
    small_sample_interval, large_sample_interval = (
        compute_bootstrap_interval(compute_auc, rng.normal(0, 1, size), rng.normal(1, 1, size))
        for size in (10, 400)
    )

    assert large_sample_interval[0] < 0.76 < large_sample_interval[1]
    assert np.ptp(large_sample_interval) < np.ptp(small_sample_interval) / 3


def test_bootstrap_holds_single_item_samples_fixed():
    assert compute_bootstrap_interval(np.mean, [0.25]) == (0.25, 0.25)
    assert compute_bootstrap_interval(lambda first, second: first[0] + np.mean(second), [10], [0, 1]) == (
        10,
        11,
    )


def test_wilson_interval_of_zero_successes_has_a_positive_upper_bound():
    assert compute_wilson_interval(0, 10) == pytest.approx((0, 0.278), abs=0.001)
