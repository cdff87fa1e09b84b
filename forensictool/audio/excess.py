"""Measuring the sound that the original does not account for, beyond the noise of the conversion.

Spectrograms are (frame_count, bin_count), scaled so that loud speech has unit power.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from forensictool.audio.spectra import (
    EPSILON,
    apply_max_filter,
    apply_mean_filter,
    average_bins,
    from_decibels,
    to_decibels,
)
from forensictool.audio.thresholds import THRESHOLDS

_PRE_ECHO_FRAMES = 5
_CRITICAL_BAND_BINS = 10
_REVERBERATION_DECAY = 0.72  # power per frame, which is 60 dB in 0.7 s
_CLIPPING_DISTORTION = 0.25  # distortion power per unit of lost amplitude gain
_MIN_VALLEY_BIN_COUNT = 20


def estimate_noise_floor(power: np.ndarray) -> np.ndarray:
    """Return the power (bin_count,) of stationary broadband noise. Sustained tones do not count."""
    smoothed = apply_mean_filter(power, 2)[::2]
    totals = smoothed.sum(1)
    smoothed = smoothed[totals >= 1e-8 * totals.max()]  # digital silence says nothing about the noise
    floor = 2.5 * np.quantile(smoothed, 0.1, axis=0)
    return np.median(sliding_window_view(np.pad(floor, 7, "edge"), 15), 1)


def measure_excess(
    suspect: np.ndarray,
    predicted: np.ndarray,
    envelope: np.ndarray,
    coherent_gain: np.ndarray,
    is_stretched: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's level, in dB, in the bins that certainly exceed the model, and that possibly do.

    `suspect` and `predicted` are magnitudes. `envelope` is the most power that a bin may inherit from the
    original. `coherent_gain` is each frame's gain, counting only the part that correlates with the original.
    Phase is otherwise ignored, because codecs replace noise-like bands with other noise of equal power.
    """
    power, predicted_power = np.square(suspect), np.square(predicted)
    # A compressor lowers added hiss under speech, so the floor is measured in the pauses as well.
    levels = apply_max_filter(predicted_power.sum(1), 2)
    floor = np.maximum(
        estimate_noise_floor(power), estimate_noise_floor(power[levels <= np.quantile(levels, 0.1)])
    )
    max_noise_power = (
        from_decibels(THRESHOLDS.max_noise_level_db) + 2 * estimate_noise_floor(predicted_power).sum()
    )
    floor *= min(1, max_noise_power / (floor.sum() + EPSILON))
    # A geometric mean follows a compressor's gain, but not a few added harmonics.
    gain = np.exp(average_bins(np.log((suspect + 1e-6) / (predicted + 1e-6)), predicted))
    gain = np.maximum(
        gain.clip(0.5, from_decibels(THRESHOLDS.max_boost_db / 2)),
        np.minimum(coherent_gain, from_decibels(THRESHOLDS.max_coherent_boost_db / 2)),
    )
    power_gain = np.square(apply_max_filter(gain, 1))[:, None]
    expected = predicted_power * power_gain

    # Averaging over three frames keeps the random peaks of noise under the margins.
    smoothed, spread = apply_mean_filter(power, 1), apply_mean_filter(_spread_power(expected), 1)
    noise_ratio = _measure_noise_ratio(smoothed, apply_mean_filter(expected, 1), spread, floor)
    margin_db = THRESHOLDS.stretched_noise_margin_db if is_stretched else THRESHOLDS.coding_noise_margin_db
    noise = noise_ratio * spread + apply_mean_filter(_predict_distortion(expected, suspect, predicted), 1)
    allowed = (
        from_decibels(THRESHOLDS.envelope_margin_db)
        * apply_mean_filter(apply_max_filter(envelope, 1, 1) * power_gain, 1)
        + from_decibels(margin_db) * noise
        + from_decibels(THRESHOLDS.min_coding_noise_db) * spread
        + from_decibels(THRESHOLDS.noise_floor_margin_db) * floor
    )
    is_certain = smoothed > allowed
    is_possible = smoothed > allowed * from_decibels(-THRESHOLDS.ambiguous_margin_db)
    return to_decibels((power * is_certain).sum(1)), to_decibels((power * is_possible).sum(1))


def _measure_noise_ratio(
    power: np.ndarray, expected: np.ndarray, spread: np.ndarray, floor: np.ndarray
) -> float:
    """Return the conversion's noise relative to `spread`, so that a clean copy gets a stricter bound.

    It is measured between the harmonics of loud frames, where added sound weighs least.
    """
    is_valley = (spread > 2 * expected) & (
        spread > np.maximum(np.quantile(spread, 0.7, axis=0), 3 * floor + 1e-5)
    )
    if is_valley.sum() < _MIN_VALLEY_BIN_COUNT:
        return 0.1
    return float(np.quantile((power - expected - floor)[is_valley] / spread[is_valley], 0.9).clip(0, 0.5))


def _spread_power(power: np.ndarray) -> np.ndarray:
    """Return the shape of signal-dependent noise: masking bands, pre-echo and a reverberant tail."""
    banded = apply_mean_filter(power, _CRITICAL_BAND_BINS, 1)
    tail = power + 0.3 * banded
    for index in range(1, len(tail)):
        tail[index] += _REVERBERATION_DECAY * tail[index - 1]
    pre_echo = apply_mean_filter(banded, _PRE_ECHO_FRAMES)
    return 0.5 * banded + 0.3 * pre_echo + 0.1 * tail + 0.05 * power.mean(1, keepdims=True)


def _predict_distortion(expected: np.ndarray, suspect: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Clipping turns the gain that loud frames lose into broadband power."""
    levels = np.square(predicted).sum(1)
    gain = (suspect * predicted).sum(1) / (levels + EPSILON)
    is_unclipped = (levels > 0.003 * levels.max()) & (levels <= 0.1 * levels.max())
    if not is_unclipped.any():
        return np.zeros_like(expected)
    loss = (1 - gain / (np.median(gain[is_unclipped]) + EPSILON)).clip(0, 0.4) * (
        levels > 0.03 * levels.max()
    )
    shape = apply_mean_filter(expected, 2 * _CRITICAL_BAND_BINS, 1) + expected.mean(1, keepdims=True)
    return _CLIPPING_DISTORTION * apply_max_filter(loss, 1)[:, None] * shape
