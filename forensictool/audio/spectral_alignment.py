"""Alignment by spectrogram, which survives time stretching, pitch shifts and an inexact speed."""

import numpy as np

from forensictool.audio.decoding import SAMPLE_RATE
from forensictool.audio.spectra import (
    EPSILON,
    FREQUENCIES_HZ,
    HOP_S,
    HOP_SAMPLES,
    apply_max_filter,
    apply_mean_filter,
    compute_stft,
    decode_viterbi,
    select_band,
)
from forensictool.audio.thresholds import THRESHOLDS
from forensictool.audio.time_map import Passage, TimeMap

_BLOCK_FRAMES = 12
_SWITCH_PENALTY = 0.8  # in units of one block's correlation
_MIN_LINE_BLOCKS = 3
_PITCH_RATIOS = 2 ** np.linspace(-1.05, 1.05, 421)
_LOG_FREQUENCIES_HZ = 120 * 2 ** np.arange(0, 4.8, 0.005)  # the same step as _PITCH_RATIOS
_PITCH_TOLERANCE = 0.008
_MIN_FEATURE_VARIANCE = 0.02  # speech has about 1


def compute_features(magnitude: np.ndarray) -> np.ndarray:
    """Return rows for `magnitude` (frame_count, bin_count) whose dot products ignore gain and equalization.

    A row has unit norm, or less if its frame is nearly silent or steady, which would match anywhere.
    """
    power = np.square(magnitude)
    average = apply_mean_filter(power.mean(0), 6)
    whitened = power / (average + 1e-4 * average.max() + EPSILON) ** 0.7
    levels = whitened.mean(1, keepdims=True)
    logarithm = np.log(whitened / (levels + 1e-3 * levels.mean() + EPSILON) + 0.1)
    frame_powers = power.sum(1)
    weights = frame_powers / (frame_powers + 0.003 * frame_powers.mean() + EPSILON)
    deviations = logarithm - weights @ logarithm / (weights.sum() + EPSILON)
    deviations -= deviations.mean(1, keepdims=True)
    variances = np.square(deviations).mean(1) + _MIN_FEATURE_VARIANCE
    return deviations * (weights / np.sqrt(variances * deviations.shape[1]))[:, None]


def align_spectrograms(passage: Passage) -> TimeMap:
    """Search the speeds near the video's, and any pitch ratio. The result has no intercepts if none fits."""
    speed = passage.video_speed
    suspect = np.abs(compute_stft(passage.suspect_mono, passage.frame_centers))
    radius = round(THRESHOLDS.search_radius_s / HOP_S)
    centers = passage.predict_position(np.arange(-radius, len(suspect) + radius) * HOP_SAMPLES)
    original = np.abs(compute_stft(passage.original_mono, centers))

    def search_at_pitch(pitch_ratio: float) -> tuple[float, float, np.ndarray, float]:
        band = select_band(pitch_ratio)
        shifted = _interpolate_bins(original, FREQUENCIES_HZ[band] / pitch_ratio)
        return *_search_lines(compute_features(suspect[:, band]), compute_features(shifted)), pitch_ratio

    results = [search_at_pitch(ratio) for ratio in ([1.0] if abs(speed - 1) < 0.005 else [1.0, speed])]
    score, slope, lags, pitch_ratio = max(results, key=lambda result: result[0])
    line = slope, lags
    if score < THRESHOLDS.certain_alignment_score:
        line = _search_lines(_compute_onsets(suspect), _compute_onsets(original))[1:]
    indices = np.round(np.arange(len(suspect)) * (1 + line[0]) + line[1][0]).astype(int)
    measured_ratio = _measure_pitch_ratio(suspect, original.take(indices, 0, mode="clip"))
    if abs(measured_ratio / pitch_ratio - 1) > _PITCH_TOLERANCE:
        results.append(search_at_pitch(measured_ratio))
        score, slope, lags, pitch_ratio = max(results, key=lambda result: result[0])
    if score < THRESHOLDS.min_alignment_score:
        return TimeMap(speed, _choose_pitch_ratio(suspect, original, speed), (), False)
    intercepts = passage.predict_position((lags - radius) * HOP_SAMPLES)
    return TimeMap(speed * (1 + slope), pitch_ratio, tuple(intercepts.tolist()), False)


def _interpolate_bins(magnitude: np.ndarray, frequencies_hz: np.ndarray) -> np.ndarray:
    positions = (frequencies_hz * len(FREQUENCIES_HZ[1:]) * 2 / SAMPLE_RATE).astype(np.float32)
    indices = positions.astype(int).clip(0, len(FREQUENCIES_HZ) - 2)
    fractions = (positions - indices).astype(np.float32)
    return magnitude[:, indices] * (1 - fractions) + magnitude[:, indices + 1] * fractions


def _compute_onsets(magnitude: np.ndarray) -> np.ndarray:
    """Return the level changes in three wide bands, which a pitch shift leaves nearly unchanged."""
    power = np.add.reduceat(np.square(magnitude), [5, 40, 90, 170], 1)[:, :-1]
    levels = np.log(power + 1e-3 * power.mean(0) + EPSILON)
    onsets = np.tanh(levels - apply_mean_filter(levels, 8))
    return onsets / np.sqrt(3 * np.square(onsets).mean() + EPSILON)


def _choose_pitch_ratio(suspect: np.ndarray, original: np.ndarray, speed: float) -> float:
    """Choose between 1 and `speed` by the mean spectra, for steady sound that has no timing to align."""

    def correlate_spectra(pitch_ratio: float) -> float:
        spectrum = _interpolate_bins(original.mean(0, keepdims=True), FREQUENCIES_HZ / pitch_ratio)[0]
        return float(suspect.mean(0) @ spectrum / (np.linalg.norm(spectrum) + EPSILON))

    return max(1.0, speed, key=correlate_spectra)


def _measure_pitch_ratio(suspect: np.ndarray, original: np.ndarray) -> float:
    """Correlate the harmonics of two time-aligned magnitude spectrograms along log frequency."""
    length = 2048
    spectra = []
    for magnitude in (suspect[::2], original[::2]):
        harmonics = np.sqrt(magnitude) - apply_mean_filter(np.sqrt(magnitude), 4, 1)
        spectra.append(
            np.fft.rfft(_interpolate_bins(harmonics - harmonics.mean(0), _LOG_FREQUENCIES_HZ), length)
        )
    correlation = np.fft.irfft((spectra[0] * spectra[1].conj()).sum(0))
    return float(_PITCH_RATIOS[np.roll(correlation, len(_PITCH_RATIOS) // 2)[: len(_PITCH_RATIOS)].argmax()])


def _search_lines(suspect: np.ndarray, original: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Find the parallel lines, original frame = lag + (1 + slope) × suspect frame, that correlate best.

    Returns the mean correlation along them, their slope, and their lags with the longest line's first.
    """
    frame_count, lag_count = len(suspect), len(original) - len(suspect) + 1
    starts = range(0, frame_count, _BLOCK_FRAMES)
    scores = np.zeros((len(starts), lag_count), np.float32)
    for index, start in enumerate(starts):
        products = (
            suspect[start : start + _BLOCK_FRAMES] @ original[start : start + _BLOCK_FRAMES + lag_count].T
        )
        scores[index] = (
            sum(row[shift : shift + lag_count] for shift, row in enumerate(products)) / _BLOCK_FRAMES
        )
    centers = np.array(starts) + (_BLOCK_FRAMES - 1) / 2 - frame_count / 2
    max_slope = min(0.2, THRESHOLDS.max_speed_error + 2 * THRESHOLDS.boundary_error_s / HOP_S / frame_count)
    step_count = int(max_slope * frame_count)
    slopes = np.arange(-step_count, step_count + 1) / frame_count

    def shear_block(index: int, slope: np.ndarray | float) -> np.ndarray:
        return scores[index].take(
            np.round(slope * centers[index]).astype(int) + np.arange(lag_count), mode="clip"
        )

    totals = np.zeros((len(slopes), lag_count), np.float32)
    for index in range(len(starts)):
        totals = shear_block(index, slopes[:, None]) + np.maximum(
            totals, totals.max(1, keepdims=True) - _SWITCH_PENALTY
        )
    slope = float(slopes[(totals.max(1) - 0.1 * np.abs(slopes)).argmax()])
    sheared = np.stack([shear_block(index, slope) for index in range(len(starts))])
    path = decode_viterbi(sheared - 1e-4 * np.abs(np.arange(lag_count) - lag_count // 2), _SWITCH_PENALTY)
    path_scores = apply_max_filter(sheared, 1, 1)[np.arange(len(path)), path]
    lags = sorted(set(path.tolist()), key=lambda lag: -path_scores[path == lag].sum())
    min_score = max(THRESHOLDS.certain_alignment_score, 0.7 * path_scores[path == lags[0]].mean())
    # Repetitive sound fits many lines, so another line counts only where the longest one fails.
    advantages = path_scores - apply_max_filter(sheared, 1, 1)[:, lags[0]]
    lags[1:] = [
        lag
        for lag in lags[1:]
        if (path == lag).sum() >= _MIN_LINE_BLOCKS
        and path_scores[path == lag].mean() > min_score
        and advantages[path == lag].mean() > THRESHOLDS.min_line_advantage
    ]
    is_on_line = np.isin(path, lags)
    # The better half of the blocks is scored, so that a partly replaced passage still aligns.
    energies = np.add.reduceat(np.square(suspect).sum(1), starts)
    audible_scores = np.where(is_on_line, path_scores, 0)[energies >= 0.5 * energies.max()]
    best_scores = np.sort(audible_scores)[len(audible_scores) // 2 :]
    peaks = path + np.round(slope * centers).astype(int)
    slope, offsets = _refine_lines(scores, centers, peaks, [path == lag for lag in lags], slope)
    return float(best_scores.mean()), slope, offsets - slope * frame_count / 2


def _refine_lines(
    scores: np.ndarray, centers: np.ndarray, peaks: np.ndarray, masks: list[np.ndarray], slope: float
) -> tuple[float, np.ndarray]:
    """Regress the blocks' interpolated peaks on `centers`. Returns the slope and each line's lag at 0."""
    rows = np.arange(len(scores))[:, None]
    peaks = peaks.clip(3, scores.shape[1] - 4)
    peaks = peaks + scores[rows, peaks[:, None] + np.arange(-2, 3)].argmax(1) - 2
    before, height, after = scores[rows, peaks[:, None] + np.arange(-1, 2)].T
    curvature = np.maximum(2 * height - before - after, 1e-6)
    lags = peaks + ((after - before) / (2 * curvature)).clip(-0.5, 0.5)
    base_weights = curvature * height.clip(1e-3) ** 2
    design = np.column_stack([centers, *masks])
    weights = base_weights * np.any(masks, 0)
    for _ in range(4):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(design * root[:, None], (lags - slope * centers) * root)[0]
        errors = lags - slope * centers - design @ solution
        weights = base_weights * np.any(masks, 0) / (1 + (errors / 0.2) ** 2)
    return slope + float(solution[0]) * (len(centers) > 2), solution[1:]
