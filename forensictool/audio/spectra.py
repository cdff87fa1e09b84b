"""Signal-processing primitives, on NumPy alone: importing SciPy costs more than a comparison."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from forensictool.audio.decoding import SAMPLE_RATE

WINDOW_SAMPLES = 384  # 48 ms, which resolves the harmonics of a low voice
HOP_SAMPLES = 128
HOP_S = HOP_SAMPLES / SAMPLE_RATE
FREQUENCIES_HZ = np.fft.rfftfreq(WINDOW_SAMPLES, 1 / SAMPLE_RATE).astype(np.float32)
EPSILON = 1e-18
_MIN_FREQUENCY_HZ, _MAX_FREQUENCY_HZ = 100, 3600
_OVERSAMPLING = 8
_HANN = np.hanning(WINDOW_SAMPLES + 1)[:-1]
# Scaled so that the sum of a frame's squared magnitudes is the signal's mean square.
_WINDOW = (_HANN * np.sqrt(2 / WINDOW_SAMPLES / np.square(_HANN).sum())).astype(np.float32)


def to_decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + EPSILON)


def from_decibels(level_db: float) -> float:
    return 10 ** (level_db / 10)


def select_band(pitch_ratio: float) -> slice:
    """Return the suspect's frequency bins that both tracks hold when it is higher by `pitch_ratio`."""
    limits_hz = _MIN_FREQUENCY_HZ * max(1, pitch_ratio), _MAX_FREQUENCY_HZ * min(1, pitch_ratio)
    return slice(*np.searchsorted(FREQUENCIES_HZ, limits_hz).tolist())


def choose_fft_length(min_length: int) -> int:
    return min(factor << (-(-min_length // factor) - 1).bit_length() for factor in (1, 3, 5, 9, 15))


def extract_frames(samples: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """Return (..., len(starts), length) from `samples` (..., sample_count), with zeros beyond its ends."""
    padded = np.pad(samples, [(0, 0)] * (samples.ndim - 1) + [(length, length)])
    return sliding_window_view(padded, length, -1)[
        ..., (starts + length).clip(0, samples.shape[-1] + length), :
    ]


def compute_stft(samples: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return complex (..., len(centers), bin_count). `centers` are sample indices, and may be fractional."""
    indices = np.round(centers).astype(int)
    stft = np.fft.rfft(extract_frames(samples, indices - WINDOW_SAMPLES // 2, WINDOW_SAMPLES) * _WINDOW)
    fractions, inverse = np.unique(np.round(centers - indices, 2), return_inverse=True)
    if fractions.any():
        stft *= np.exp(2j * np.pi / SAMPLE_RATE * fractions[:, None] * FREQUENCIES_HZ).astype(np.complex64)[
            inverse
        ]
    return stft


def change_speed(samples: np.ndarray, ratio: float) -> np.ndarray:
    """Return `samples` (..., sample_count) played `ratio` times as fast: output n is input n × ratio."""
    if ratio == 1:
        return samples
    length = choose_fft_length(samples.shape[-1] + 1)
    spectrum = np.fft.rfft(samples, length)[..., : int(length / 2 / max(1, ratio))]
    oversampled = np.fft.irfft(spectrum * _OVERSAMPLING, length * _OVERSAMPLING)
    positions = np.arange(int(samples.shape[-1] / ratio)) * ratio * _OVERSAMPLING
    indices = positions.astype(int)
    fractions = (positions - indices).astype(np.float32)
    return oversampled[..., indices] * (1 - fractions) + oversampled[..., indices + 1] * fractions


def mix_to_mono(samples: np.ndarray) -> np.ndarray:
    """Average (channel_count, sample_count), inverting each channel that would cancel the loudest."""
    covariance = samples @ samples.T
    signs = np.where(covariance[covariance.diagonal().argmax()] < 0, -1, 1).astype(np.float32)
    return signs @ samples / len(samples)


def _list_shifts(values: np.ndarray, radius: int, axis: int) -> list[np.ndarray]:
    length = values.shape[axis]
    padded = values.take(np.arange(-radius, length + radius), axis, mode="clip").swapaxes(0, axis)
    return [padded[shift : shift + length].swapaxes(0, axis) for shift in range(2 * radius + 1)]


def apply_mean_filter(values: np.ndarray, radius: int, axis: int = 0) -> np.ndarray:
    first, *others = _list_shifts(values, radius, axis)
    total = first.astype(np.result_type(first, np.float32))
    for shifted in others:
        total += shifted
    return total / (2 * radius + 1)


def apply_max_filter(values: np.ndarray, radius: int, axis: int = 0) -> np.ndarray:
    first, *others = _list_shifts(values, radius, axis)
    maximum = first.copy()
    for shifted in others:
        np.maximum(maximum, shifted, out=maximum)
    return maximum


def average_bins(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each row of `values` (frame_count, bin_count)."""
    return (values * weights).sum(1) / (weights.sum(1) + EPSILON)


def find_runs(mask: np.ndarray) -> list[slice]:
    bounds = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [slice(start, stop) for start, stop in bounds.tolist()]


def decode_viterbi(scores: np.ndarray, switch_penalty: float) -> np.ndarray:
    """Return the state of each step that maximizes `scores` (step_count, state_count) less the penalties."""
    totals = np.empty_like(scores)
    totals[0] = scores[0]
    for step in range(1, len(scores)):
        totals[step] = scores[step] + np.maximum(totals[step - 1], totals[step - 1].max() - switch_penalty)
    path = np.full(len(scores), totals[-1].argmax())
    for step in range(len(scores) - 2, -1, -1):
        state, best_state = path[step + 1], totals[step].argmax()
        path[step] = state if totals[step, state] >= totals[step, best_state] - switch_penalty else best_state
    return path
