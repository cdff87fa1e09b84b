"""Alignment to the sample, by generalized cross-correlation of short blocks."""

import numpy as np

from forensictool.audio.decoding import SAMPLE_RATE
from forensictool.audio.spectra import (
    EPSILON,
    HOP_SAMPLES,
    WINDOW_SAMPLES,
    apply_mean_filter,
    change_speed,
    choose_fft_length,
    compute_stft,
    extract_frames,
    select_band,
)
from forensictool.audio.thresholds import THRESHOLDS
from forensictool.audio.time_map import Passage, TimeMap

_BLOCK_SAMPLES = 3072
_MAX_LAG_ERROR_SAMPLES = 3  # an equalizer's group delay moves a peak by this much
_MAX_SPEED_ERROR = 0.004
_MAX_ITERATIONS = 3
_MAX_CANDIDATE_COUNT = 12


def align_waveforms(passage: Passage, speed: float) -> tuple[TimeMap, float] | None:
    """Return the candidate time maps near `speed`, and the fraction of blocks that support them.

    The suspect must be a resampled copy, so that its pitch follows its speed. None means no match.
    """
    suspect = _whiten_samples(passage.suspect_mono, speed)
    for iteration in range(_MAX_ITERATIONS):
        original = _whiten_samples(change_speed(passage.original_mono, speed), speed)
        centers, lags, scores = _correlate_blocks(suspect, original, passage, speed)
        is_peak = scores > THRESHOLDS.min_correlation_peak
        if not is_peak.any():
            return None
        centers, lags, weights = centers[is_peak], lags[is_peak], scores[is_peak] ** 2
        slope, clusters = _fit_parallel_lines(centers, lags, weights)
        drift_samples = abs(slope) * len(suspect)
        if drift_samples < 0.5 or (speed == 1 and drift_samples < 1.5):
            slope = 0.0
        if abs(slope) * _BLOCK_SAMPLES < 0.5 or iteration == _MAX_ITERATIONS - 1:
            break
        speed *= 1 + slope
    # A single block can match by chance, unless its peak is far above the threshold.
    clusters = [
        cluster
        for cluster in clusters
        if len(cluster) > 1 or weights[cluster[0]] > THRESHOLDS.min_single_correlation_peak**2
    ][:_MAX_CANDIDATE_COUNT]
    # A lone click, such as the onset of a tone, matches any other.
    if max(map(len, clusters), default=0) < (2 if len(scores) > 3 else 1):
        return None
    intercepts = [
        speed * float(np.average((lags - slope * centers)[cluster], weights=weights[cluster]))
        for cluster in clusters
    ]
    speed *= 1 + slope
    # A phase vocoder that barely changes the tempo keeps a weak trace of the waveform.
    is_weak = np.median(weights[np.concatenate(clusters)]) < THRESHOLDS.min_single_correlation_peak**2
    if is_weak and abs(speed - 1) > 0.002:
        return None
    return TimeMap(speed, speed, tuple(intercepts), True), sum(map(len, clusters)) / len(scores)


def _whiten_samples(samples: np.ndarray, pitch_ratio: float) -> np.ndarray:
    """Flatten each frame's spectral envelope, so that every instant and frequency has equal weight."""
    overlap = WINDOW_SAMPLES // HOP_SAMPLES
    stft = compute_stft(samples, np.arange(-HOP_SAMPLES // 2, len(samples) + WINDOW_SAMPLES, HOP_SAMPLES))
    magnitude = np.abs(stft)
    band = select_band(pitch_ratio)
    gain = np.zeros_like(magnitude)
    # The floor keeps bands that a codec or a filter emptied from being amplified.
    floor = 0.003 * magnitude.max(1, keepdims=True) + 1e-4 * magnitude.max() + EPSILON
    gain[:, band] = 1 / (apply_mean_filter(magnitude, 1, 1) + floor)[:, band]
    frames = np.fft.irfft(stft * gain) * np.hanning(WINDOW_SAMPLES).astype(np.float32)
    parts = frames.reshape(len(frames), overlap, HOP_SAMPLES)
    whitened = sum(parts[overlap - 1 - index : len(parts) - index, index] for index in range(overlap))
    return np.ravel(whitened)[: len(samples)]


def _correlate_blocks(
    suspect: np.ndarray, original: np.ndarray, passage: Passage, speed: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each non-silent block's center, its best lag in samples, and the normalized peak there."""
    starts = np.linspace(0, max(0, len(suspect) - _BLOCK_SAMPLES), -(-len(suspect) // _BLOCK_SAMPLES)).astype(
        int
    )
    blocks = extract_frames(suspect, starts, _BLOCK_SAMPLES)
    energies = np.square(blocks).sum(1)
    is_audible = energies >= 0.05 * energies.max()
    starts, blocks, energies = starts[is_audible], blocks[is_audible], energies[is_audible]
    radius = round(THRESHOLDS.search_radius_s * SAMPLE_RATE)
    length = choose_fft_length(2 * radius + _BLOCK_SAMPLES)
    origins = np.round(passage.predict_position(starts) / speed).astype(int) - radius
    # A slight preference for small offsets chooses between the repeats of a loop.
    prior = 1 - 0.1 * np.abs(np.linspace(-1, 1, 2 * radius, dtype=np.float32))
    lags, scores = np.zeros(len(starts)), np.zeros(len(starts))
    for index, window in enumerate(extract_frames(original, origins, length)):
        cross_spectrum = np.fft.rfft(window) * np.fft.rfft(blocks[index], length).conj()
        # The analytic signal's envelope ignores polarity and constant phase shifts.
        envelope = 2 * np.abs(np.fft.ifft(cross_spectrum, length)[: 2 * radius])
        peak = int((envelope * prior)[1:-1].argmax()) + 1
        before, height, after = envelope[peak - 1 : peak + 2].tolist()
        fraction = np.clip((after - before) / (2 * (2 * height - before - after) + EPSILON), -0.5, 0.5)
        lags[index] = origins[index] + peak + fraction - starts[index]
        energy = max(np.square(window[peak : peak + _BLOCK_SAMPLES]).sum(), energies[index])
        # A steady tone correlates at every lag, and says nothing about the timing.
        if height > THRESHOLDS.min_peak_prominence * np.sqrt(np.square(envelope).mean()):
            scores[index] = height / (np.sqrt(energy * energies[index]) + EPSILON)
    return starts + _BLOCK_SAMPLES / 2, lags, scores


def _fit_parallel_lines(
    centers: np.ndarray, lags: np.ndarray, weights: np.ndarray
) -> tuple[float, list[np.ndarray]]:
    """Return the slope that the lines share, and the block indices on each line, heaviest line first."""
    first, second = np.triu_indices(len(centers), 1)
    slopes = (lags[second] - lags[first]) / (centers[second] - centers[first] + EPSILON)
    is_local = (np.abs(slopes) < _MAX_SPEED_ERROR) & (second - first <= 4)
    slope = float(np.median(slopes[is_local])) if is_local.any() else 0.0
    for tolerance in (3 * _MAX_LAG_ERROR_SAMPLES, _MAX_LAG_ERROR_SAMPLES):
        covariance = variance = 0.0
        for cluster in _cluster_values(lags - slope * centers, weights, tolerance):
            distances = centers[cluster] - np.average(centers[cluster], weights=weights[cluster])
            covariance += float(weights[cluster] @ (distances * lags[cluster]))
            variance += float(weights[cluster] @ distances**2)
        slope = covariance / variance if variance > 1 else slope
    return slope, _cluster_values(lags - slope * centers, weights, _MAX_LAG_ERROR_SAMPLES)


def _cluster_values(values: np.ndarray, weights: np.ndarray, tolerance: float) -> list[np.ndarray]:
    is_near = np.abs(values[:, None] - values) <= tolerance
    is_unassigned = np.ones(len(values), bool)
    clusters = []
    while is_unassigned.any():
        seed = (is_near @ (weights * is_unassigned) * is_unassigned).argmax()
        clusters.append(np.flatnonzero(is_near[seed] & is_unassigned))
        is_unassigned[clusters[-1]] = False
    return clusters
