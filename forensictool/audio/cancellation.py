"""Finding quiet added harmonics in what is left when the original's waveform is subtracted.

Spectrograms are (frame_count, bin_count), scaled so that loud speech has unit power.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from forensictool.audio.spectra import (
    EPSILON,
    apply_max_filter,
    apply_mean_filter,
    from_decibels,
    to_decibels,
)
from forensictool.audio.thresholds import THRESHOLDS

_TIME_RADIUS_FRAMES = 4
_FREQUENCY_RADIUS_BINS = 8
_LEAKAGE_RADIUS_BINS = 4
_SUSTAIN_RADIUS_FRAMES = 15
_ECHO_RADIUS_FRAMES = 6  # over which a harmonic of the original may linger or precede itself


def measure_added_harmonics(
    suspect: np.ndarray, filtered: np.ndarray, gain: np.ndarray, source_powers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's level, in dB, of the certain and the possible peaks that `filtered` leaves.

    `suspect` and `filtered`, which is the original with the suspect's phase and response, are complex. `gain`
    is (frame_count,), and `source_powers` has a spectrogram for each of the original's channels. Coding noise
    and hiss leave no peaks. Filters, echoes and crosstalk leave them only at the original's own harmonics,
    so a peak must be more prominent than any channel is there.
    """
    predicted = filtered * gain[:, None]
    predicted_power, error_power = map(_smooth_power, (predicted, suspect - predicted))
    # Each bin gets its own short-time gain too, since codecs and denoisers remove single bands.
    product = suspect * predicted.conj()
    cross_power = sum(
        np.square(apply_mean_filter(part, _TIME_RADIUS_FRAMES)) for part in (product.real, product.imag)
    )
    remainder = (_smooth_power(suspect) - cross_power / (predicted_power + EPSILON)).clip(0)
    channels = [apply_mean_filter(power, _TIME_RADIUS_FRAMES) for power in source_powers]
    prominence = np.maximum.reduce([power / _measure_background(power) for power in channels]).clip(1)
    limit = _measure_background(error_power) * apply_max_filter(prominence, _ECHO_RADIUS_FRAMES)
    limit *= from_decibels(THRESHOLDS.min_harmonic_prominence_db)
    leakage = apply_max_filter(predicted_power, _LEAKAGE_RADIUS_BINS, 1)
    # A sustained tone fixes no exact speed, so it cancels less well.
    sustained = -apply_max_filter(-leakage, _SUSTAIN_RADIUS_FRAMES)
    limit += from_decibels(THRESHOLDS.max_leakage_db) * leakage
    limit += from_decibels(THRESHOLDS.max_sustained_leakage_db) * sustained
    is_linear = ~_find_nonlinear_frames(suspect, filtered)[:, None]
    is_certain = (remainder > limit) & is_linear
    is_possible = remainder > limit * np.where(is_linear, from_decibels(-THRESHOLDS.ambiguous_margin_db), 1)
    return to_decibels((remainder * is_certain).sum(1)), to_decibels((remainder * is_possible).sum(1))


def _find_nonlinear_frames(suspect: np.ndarray, filtered: np.ndarray) -> np.ndarray:
    """Return the frames near a change of gain. Clipping or a denoiser acts there, and both make peaks.

    The gain is coherent and measured on loud frames only, so that added sound does not move it.
    """
    power = apply_mean_filter(np.square(np.abs(filtered)).sum(1), 1)
    gain = apply_mean_filter((suspect * filtered.conj()).real.sum(1), 1) / (power + EPSILON)
    is_loud = power >= power.max() * from_decibels(THRESHOLDS.min_gain_level_db)
    change_db = 2 * to_decibels(np.abs(gain / (np.median(gain[is_loud]) + EPSILON)))
    is_changed = is_loud & (np.abs(change_db) > THRESHOLDS.max_linear_gain_change_db)
    return apply_max_filter(is_changed, _TIME_RADIUS_FRAMES)


def _smooth_power(stft: np.ndarray) -> np.ndarray:
    return apply_mean_filter(np.square(np.abs(stft)), _TIME_RADIUS_FRAMES)


def _measure_background(power: np.ndarray) -> np.ndarray:
    """Return the median of each bin's neighbors, or more on a slope: a peak falls off on both sides."""
    radius = _FREQUENCY_RADIUS_BINS
    windows = sliding_window_view(np.pad(power, ((0, 0), (radius, radius)), "edge"), 2 * radius + 1, 1)
    valley = np.maximum(windows[..., :radius].min(2), windows[..., -radius:].min(2))
    return np.maximum(np.partition(windows, radius)[..., radius], valley) + 1e-9
