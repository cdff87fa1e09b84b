"""Choosing the time map of a passage, and the original's frame for each frame of the suspect."""

from dataclasses import dataclass

import numpy as np

from forensictool.audio.decoding import SAMPLE_RATE
from forensictool.audio.spectra import (
    EPSILON,
    change_speed,
    compute_stft,
    decode_viterbi,
    mix_to_mono,
    select_band,
)
from forensictool.audio.spectral_alignment import align_spectrograms, compute_features
from forensictool.audio.thresholds import THRESHOLDS
from forensictool.audio.time_map import Passage, TimeMap
from forensictool.audio.waveform_alignment import align_waveforms

_SWITCH_PENALTY = 3.0  # in units of one frame's correlation
_SILENCE_PENALTY = 0.1
_LOUD_POWER, _SILENT_POWER = 0.03, 0.001  # relative to the track's power
_SUFFICIENT_SUPPORT = 0.7  # fraction of blocks


@dataclass(frozen=True, eq=False)
class Alignment:
    time_map: TimeMap
    intercepts: np.ndarray  # (frame_count,): the intercept of the line that each suspect frame is on
    original: np.ndarray  # the passage's original, resampled to the suspect's pitch
    centers: np.ndarray  # (frame_count,): each suspect frame's position in `original`

    @property
    def is_matched(self) -> bool:
        return bool(self.time_map.intercepts)


def align_passage(passage: Passage) -> Alignment:
    """Align `passage`. Where no audio matches, the result follows the video's time map."""
    time_map = _find_time_map(passage)
    original = change_speed(passage.original, time_map.pitch_ratio)
    candidates = np.array(time_map.intercepts or [passage.video_intercept])
    centers = (candidates[:, None] + time_map.speed * passage.frame_centers) / time_map.pitch_ratio
    path = np.zeros(centers.shape[1], int)
    if len(candidates) > 1:
        scores = _score_candidates(passage.suspect_mono, mix_to_mono(original), passage, time_map, centers)
        path = _remove_redundant_lines(
            decode_viterbi(scores, _SWITCH_PENALTY), scores, candidates, time_map.min_step_s
        )
        path = _remove_excursions(path, candidates, time_map.min_step_s)
    return Alignment(time_map, candidates[path], original, centers[path, np.arange(len(path))])


def _find_time_map(passage: Passage) -> TimeMap:
    # A cut that the video alignment missed distorts its speed, so unit speed is tried well away from 1.
    unit_speed = align_waveforms(passage, 1.0) if abs(np.log(passage.video_speed)) < 0.25 else None
    if unit_speed and unit_speed[1] >= _SUFFICIENT_SUPPORT and not _is_time_stretched(unit_speed[0]):
        return unit_speed[0]
    spectral = align_spectrograms(passage)
    if not spectral.intercepts:
        return unit_speed[0] if unit_speed else spectral
    is_unit_speed = abs(spectral.speed - 1) < 0.003
    if unit_speed and is_unit_speed and not _is_time_stretched(unit_speed[0]):
        return unit_speed[0]
    if abs(spectral.pitch_ratio / spectral.speed - 1) < 0.03:
        resampled = align_waveforms(passage, spectral.speed)
        if resampled and resampled[1] >= 0.25 and not _is_time_stretched(resampled[0]):
            return resampled[0]
    return spectral


def _is_time_stretched(time_map: TimeMap) -> bool:
    """Overlap-add stretching copies short pieces of waveform, each at a slightly different lag."""
    gaps_s = np.diff(np.sort(time_map.intercepts)) / SAMPLE_RATE
    return int((gaps_s < 0.05).sum()) >= 2


def _score_candidates(
    suspect: np.ndarray, original: np.ndarray, passage: Passage, time_map: TimeMap, centers: np.ndarray
) -> np.ndarray:
    """Return (frame_count, candidate_count): each frame's correlation on each candidate line."""
    band = select_band(time_map.pitch_ratio)
    suspect_stft = compute_stft(suspect, passage.frame_centers)[:, band]
    is_silent = np.square(np.abs(suspect_stft)).sum(1) < passage.suspect_power * _SILENT_POWER
    scores = []
    for candidate_centers in centers:
        original_stft = compute_stft(original, candidate_centers)[:, band]
        if time_map.is_sample_accurate:
            cross_spectrum = suspect_stft * original_stft.conj()
            weights = np.abs(cross_spectrum) ** 0.25
            phasors = cross_spectrum / (np.abs(cross_spectrum) + EPSILON)
            scores.append(np.abs((phasors * weights).sum(1)) / (weights.sum(1) + EPSILON))
        else:
            scores.append(
                (compute_features(np.abs(suspect_stft)) * compute_features(np.abs(original_stft))).sum(1)
            )
        # Silence correlates with nothing, so a line loses where it predicts speech that is not there.
        is_loud = np.square(np.abs(original_stft)).sum(1) > passage.original_power * _LOUD_POWER
        scores[-1] = scores[-1] - _SILENCE_PENALTY * (is_loud & is_silent)
    return np.transpose(scores)


def _remove_redundant_lines(
    path: np.ndarray, scores: np.ndarray, intercepts: np.ndarray, tolerance_s: float
) -> np.ndarray:
    """Keep to the longest line unless it fails: a hum or a loop fits several lines almost equally."""
    longest = np.bincount(path).argmax()
    for state in set(path.tolist()):
        advantages = (scores[:, state] - scores[:, longest])[path == state]
        is_step = abs(intercepts[state] - intercepts[longest]) >= tolerance_s * SAMPLE_RATE
        if is_step and np.quantile(advantages, 0.75) < THRESHOLDS.min_line_advantage:
            path[path == state] = longest
    return path


def _remove_excursions(path: np.ndarray, intercepts: np.ndarray, tolerance_s: float) -> np.ndarray:
    """Keep to a line that the path leaves and rejoins: the audio between was moved, which is no cut."""
    for state in dict.fromkeys(path.tolist()):
        is_near = np.abs(intercepts[path] - intercepts[state]) < tolerance_s * SAMPLE_RATE
        if len(indices := np.flatnonzero(is_near)):
            between = slice(indices[0], indices[-1])
            path[between][~is_near[between]] = state
    return path
