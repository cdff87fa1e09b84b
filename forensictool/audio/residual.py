"""Fitting a model of benign conversion to an aligned passage, and measuring what it leaves unexplained.

The model is suspect(t, f) = gain(t) × response(f) × original(t, f) + stationary noise + coding noise. It
covers equalizers, band limits, downmixes, compressors, gates and fades, and cannot turn one word into
another. Spectrograms are (frame_count, bin_count).
"""

from dataclasses import dataclass

import numpy as np

from forensictool.audio.alignment import Alignment
from forensictool.audio.cancellation import measure_added_harmonics
from forensictool.audio.excess import estimate_noise_floor, measure_excess
from forensictool.audio.spectra import (
    EPSILON,
    HOP_SAMPLES,
    apply_max_filter,
    apply_mean_filter,
    average_bins,
    compute_stft,
    from_decibels,
    mix_to_mono,
    select_band,
    to_decibels,
)
from forensictool.audio.spectral_alignment import compute_features
from forensictool.audio.thresholds import THRESHOLDS
from forensictool.audio.time_map import Passage

_SILENT_CHANNEL_DB = -35
_DUPLICATE_CHANNEL_DB = -35
_JITTER_FRAMES = np.arange(-2.5, 3, 0.5)  # by which a time stretcher displaces a frame
_DEFICIT_DB = -5
_CROSSTALK_DB = -15
_NOISE_PEAK_FRACTION = 0.1  # of pure noise's power, which lies in random peaks that pass for content


@dataclass(frozen=True, eq=False)
class Residual:
    """Measurements of one channel of the suspect, each (frame_count,). Levels are relative to loud speech."""

    original_level_db: np.ndarray
    suspect_level_db: np.ndarray
    content_level_db: np.ndarray  # of the original's bins that are above its noise floor
    all_channels_level_db: np.ndarray  # of the original's loudest channel, whether or not this one holds it
    gain_db: np.ndarray  # on the original's strong bins, relative to the passage's gain
    coherence: np.ndarray | None  # phase agreement; None if the waveform is not preserved
    similarity: np.ndarray  # spectrogram correlation
    deficit: np.ndarray  # fraction of the original's spectral peaks that the suspect lacks
    excess_db: np.ndarray  # level of the bins that the model does not explain
    possible_excess_db: np.ndarray  # the same, with smaller margins

    @property
    def is_active(self) -> np.ndarray:
        return self.content_level_db > THRESHOLDS.min_active_level_db


def measure_residuals(passage: Passage, alignment: Alignment) -> list[Residual]:
    """Return one residual for each channel of the suspect that is neither silent nor a duplicate."""
    time_map = alignment.time_map
    band = select_band(time_map.pitch_ratio)
    sources = _select_distinct_channels(alignment.original / np.float32(np.sqrt(passage.original_power)))
    source_stfts = compute_stft(sources, alignment.centers)[..., band]
    source_powers = np.square(np.abs(source_stfts))
    is_stretched = abs(time_map.speed / time_map.pitch_ratio - 1) > 1e-4
    residuals = []
    for channel in _select_distinct_channels(passage.suspect / np.float32(np.sqrt(passage.suspect_power))):
        suspect = compute_stft(channel, passage.frame_centers)[:, band]
        original, envelope = None if is_stretched else _fit_waveform(suspect, source_stfts), None
        if original is None:
            original, envelope = _fit_spectrogram(np.abs(suspect), sources, alignment, band)
        residuals.append(_measure_channel(suspect, original, envelope, source_powers))
    return residuals


def _select_distinct_channels(samples: np.ndarray) -> np.ndarray:
    powers = samples.var(1)
    loudest, *others = np.argsort(-powers).tolist()
    selected = [loudest]

    def compute_peak_power(channel: np.ndarray) -> float:
        return float(np.square(channel[: len(channel) // 800 * 800]).reshape(-1, 800).mean(1).max(initial=0))

    for index in others:
        channel, reference = samples[index], samples[loudest]
        scale = channel @ reference / (reference @ reference + EPSILON)
        is_audible = compute_peak_power(channel) > from_decibels(_SILENT_CHANNEL_DB)
        if is_audible and compute_peak_power(channel - scale * reference) > from_decibels(
            _DUPLICATE_CHANNEL_DB
        ):
            selected.append(index)
    return samples[selected]


def _fit_waveform(suspect: np.ndarray, sources: np.ndarray) -> np.ndarray | None:
    """Fit a complex gain for each frequency and channel of `sources` (channel_count, frames, bins).

    Returns that mix of the channels, with gains of unit norm. None means that the phases agree nowhere.
    """
    suspect_norms = np.linalg.norm(suspect, axis=1)
    source_norms = np.sqrt(np.square(np.abs(sources)).sum((0, 2)))
    suspect = suspect / (suspect_norms + 0.05 * suspect_norms.max() + EPSILON)[:, None]
    scaled = sources / (source_norms + 0.05 * source_norms.max() + EPSILON)[:, None]
    weights = np.ones(len(suspect), np.float32)
    for _ in range(2):
        weighted = (scaled.conj() * weights[:, None]).transpose(2, 0, 1)
        covariance = apply_mean_filter(weighted @ scaled.transpose(2, 1, 0), 2)
        trace = np.trace(covariance, axis1=1, axis2=2).real[:, None, None]
        covariance += (1e-3 * trace + 1e-12) * np.eye(len(sources), dtype=np.float32)
        mixing = np.linalg.solve(covariance, apply_mean_filter(weighted @ suspect.T[..., None], 2))[..., 0].T
        mixing /= np.linalg.norm(mixing, axis=0) + EPSILON
        mix = (sources * mixing[:, None]).sum(0)
        cross_spectrum = suspect * mix.conj()
        strength = np.abs(cross_spectrum)
        cosines = cross_spectrum.real / (strength + EPSILON)
        coherence = apply_mean_filter(average_bins(cosines, np.sqrt(strength)), 6)
        weights = np.square(coherence.clip(0.05))
    return mix if coherence.max() > THRESHOLDS.min_waveform_coherence else None


def _fit_spectrogram(
    suspect: np.ndarray, sources: np.ndarray, alignment: Alignment, band: slice
) -> tuple[np.ndarray, np.ndarray]:
    """Return the original's magnitude at each frame's best displacement, and its maximum over them all."""
    features = compute_features(suspect)
    source = sources[0]
    if len(sources) > 1:

        def compute_similarity(mix: np.ndarray) -> float:
            spectra = compute_stft(mix, alignment.centers)[:, band]
            return float(np.sum(features * compute_features(np.abs(spectra))))

        source = max([mix_to_mono(sources), *sources], key=compute_similarity)
    step = HOP_SAMPLES // 2
    reach = (
        _JITTER_FRAMES[:, None]
        * HOP_SAMPLES
        * max(1, alignment.time_map.speed / alignment.time_map.pitch_ratio)
    )
    indices = np.round((alignment.centers + reach) / step).astype(int)
    magnitude = np.abs(compute_stft(source, np.arange(indices.min(), indices.max() + 1) * step)[:, band])
    indices -= indices.min()
    source_features = compute_features(magnitude)
    scores = np.stack([(features * source_features[row]).sum(1) for row in indices])
    best_indices = indices[apply_mean_filter(scores, 1, 1).argmax(0), np.arange(len(suspect))]
    return magnitude[best_indices], magnitude[indices].max(0)


def _measure_channel(
    suspect_stft: np.ndarray,
    original_stft: np.ndarray,
    envelope: np.ndarray | None,
    source_powers: np.ndarray,
) -> Residual:
    """Without an `envelope`, `original_stft` is in phase with the suspect. With one, it is a magnitude."""
    suspect, original = np.abs(suspect_stft), np.abs(original_stft)
    original_power = np.square(original)
    is_content = original_power > estimate_noise_floor(original_power) * from_decibels(
        THRESHOLDS.min_content_snr_db
    )
    content_power = (original_power * is_content).sum(1) - _NOISE_PEAK_FRACTION * original_power.sum(1)
    content_level_db = to_decibels(content_power.clip(0))
    is_active = content_level_db > THRESHOLDS.min_active_level_db

    cosines = (suspect_stft * original_stft.conj()).real / (suspect * original + EPSILON)
    match = average_bins(cosines, original) if envelope is None else _correlate_frames(suspect, original)
    frame_weights = apply_mean_filter(match, 3).clip(0) ** 4 * (is_active + np.float32(0.01))
    response = _fit_response(suspect, original, frame_weights)
    predicted = original * response
    gain = (suspect * predicted).sum(1) / (np.square(predicted).sum(1) + EPSILON)

    peak_weights = predicted * (is_content + np.float32(0.05))
    is_lacking = suspect < predicted * np.minimum(gain, 1)[:, None] * from_decibels(_DEFICIT_DB / 2)
    similarity = _correlate_frames(suspect, predicted)
    coherence, coherent_gain = None, gain * similarity
    if envelope is None:
        coherent_gain = (suspect * cosines * predicted).sum(1) / (np.square(predicted).sum(1) + EPSILON)
        # Bins in which something louder masks the original say nothing about whether it is there.
        visibility = np.square(np.minimum(1, predicted / (suspect + 1e-9)))
        # Nor do those that a codec has emptied, whose phase is arbitrary.
        visibility *= np.square(np.minimum(1, 2 * suspect / (predicted * gain[:, None] + 1e-9)))
        coherence = average_bins(cosines, peak_weights * visibility)
    max_power = apply_max_filter(original_power, 1) if envelope is None else np.square(envelope)
    if len(source_powers) > 1:  # joint stereo coding leaks one channel into the other
        max_power += source_powers.mean(0) * from_decibels(_CROSSTALK_DB)
    # Noise reduction lowers the mean response, but passes the strongest bins of each frequency unchanged.
    prominence = np.square(original_power / (original_power.max(0) + EPSILON))
    peak_response = (frame_weights @ (prominence * suspect * original)) / (
        frame_weights @ (prominence * original_power) + 1e-6
    )
    max_power *= np.square(apply_max_filter(np.maximum(response, apply_mean_filter(peak_response, 2)), 2))
    excess_db, possible_excess_db = measure_excess(
        suspect, predicted, max_power, coherent_gain, envelope is not None
    )
    if envelope is None:
        harmonics_db = measure_added_harmonics(suspect_stft, original_stft * response, gain, source_powers)
        excess_db, possible_excess_db = np.maximum(
            (excess_db, possible_excess_db), np.add(harmonics_db, THRESHOLDS.harmonic_weight_db)
        )
    return Residual(
        original_level_db=to_decibels(original_power.sum(1)),
        suspect_level_db=to_decibels(np.square(suspect).sum(1)),
        content_level_db=content_level_db,
        all_channels_level_db=to_decibels(source_powers.sum(2).max(0)),
        gain_db=to_decibels(np.square(gain)),
        coherence=coherence,
        similarity=similarity,
        deficit=average_bins(is_lacking, peak_weights),
        excess_db=excess_db,
        possible_excess_db=possible_excess_db,
    )


def _fit_response(suspect: np.ndarray, original: np.ndarray, frame_weights: np.ndarray) -> np.ndarray:
    """Return the magnitude response (bin_count,), by least squares on the frames that match."""
    weights = frame_weights / (np.linalg.norm(original, axis=1) + 0.03)
    numerator = apply_mean_filter(weights @ (suspect * original), 2)
    denominator = apply_mean_filter(weights @ np.square(original), 2)
    # Both tracks are at unit level, so the response is 1 where nothing matches or the original is empty.
    prior = 1e-4 + 1e-6 * denominator.max()
    response = (numerator + prior * min(1, 30 * numerator.sum() / (denominator.sum() + EPSILON) + 0.3)) / (
        denominator + prior
    )
    return response.astype(np.float32)


def _correlate_frames(suspect: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return (compute_features(suspect) * compute_features(predicted)).sum(1)
