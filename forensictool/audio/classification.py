"""Turning one channel's residual into a label for each frame."""

from enum import IntEnum

import numpy as np

from forensictool.audio.residual import Residual
from forensictool.audio.spectra import EPSILON, HOP_S, apply_max_filter, apply_mean_filter, find_runs
from forensictool.audio.thresholds import THRESHOLDS

_SMOOTHING_FRAMES = 3
_DIGITAL_SILENCE_DB = -90
_MIN_RAMP_GAIN_DB = -60
_GATE_RELEASE_FRAMES = 15
_DENSITY_WINDOW_FRAMES = 70
_MAX_PAUSE_FRAMES = 20  # a pause of this length does not end a finding


class Label(IntEnum):
    """Where channels disagree about a frame, the greater label holds."""

    SAME = 0
    AMBIGUOUS = 1
    RESYNTHESIZED = 2
    NO_DISTINCT_CONTENT = 3
    TOO_SHORT = 4
    OFFSET_TOO_LARGE = 5
    OUTSIDE_ORIGINAL = 6
    FROZEN = 7
    REVERSED = 8
    SPEED_OUT_OF_RANGE = 9
    SUSPECT_UNDECODABLE = 10
    ORIGINAL_UNDECODABLE = 11
    ADDED = 12
    DIFFERS = 13


def classify_frames(residual: Residual, is_judged: np.ndarray, edge_distances_s: np.ndarray) -> np.ndarray:
    """Return a `Label` for each frame. Only the frames of the mask `is_judged` count as evidence.

    `edge_distances_s` is each frame's distance from the nearer end of its segment, where fades occur.
    """
    labels = _label_excess(residual, is_judged)
    is_active = residual.is_active & is_judged
    is_attenuated = residual.gain_db < THRESHOLDS.muted_gain_db
    is_audible = is_active & ~is_attenuated

    def smooth_over_audible(values: np.ndarray) -> np.ndarray:
        weights = apply_mean_filter(is_audible, _SMOOTHING_FRAMES)
        return apply_mean_filter(values * is_audible, _SMOOTHING_FRAMES) / (weights + EPSILON)

    is_dissimilar = smooth_over_audible(residual.similarity) < THRESHOLDS.min_similarity
    deficit = smooth_over_audible(residual.deficit)
    is_lacking = deficit > THRESHOLDS.min_deficit
    if residual.coherence is None:
        # Noise reduction leaves only fragments of quiet sound, which no longer resemble it.
        is_denoised = (residual.content_level_db < THRESHOLDS.max_gated_level_db) & (
            residual.suspect_level_db < residual.original_level_db + THRESHOLDS.denoised_gain_db
        )
        is_suspicious = (
            is_audible & ~is_denoised & is_dissimilar & (deficit > THRESHOLDS.min_ambiguous_deficit)
        )
        # Loud added sound lowers the similarity too, but leaves the peaks of the original in place.
        is_replaced = is_suspicious & is_lacking
    else:
        is_suspicious = is_audible & (smooth_over_audible(residual.coherence) < THRESHOLDS.min_coherence)
        is_replaced = is_suspicious & (is_dissimilar | is_lacking)
    is_muted = is_active & is_attenuated & ~_find_gated(residual) & ~_find_faded(residual, edge_distances_s)

    is_changed = is_suspicious | is_muted
    is_masked = _find_masked(residual, labels, is_replaced, is_audible)
    for run in _group_frames(is_changed, is_audible & ~is_changed):
        is_obscured = is_masked[run].any() and not is_muted[run].mean() > 0.5
        min_duration_s = THRESHOLDS.min_masked_differing_s if is_obscured else THRESHOLDS.min_differing_s
        if (is_replaced | is_muted)[run].sum() * HOP_S >= min_duration_s:
            labels[run] = Label.DIFFERS
        elif is_changed[run].sum() * HOP_S >= THRESHOLDS.min_ambiguous_s:
            labels[run] = np.maximum(labels[run], Label.AMBIGUOUS)
    # A replacement also adds sound in the original's pauses. That is one finding, not two.
    for run in find_runs(labels >= Label.ADDED):
        if (labels[run] == Label.DIFFERS).mean() > 0.3:
            labels[run] = Label.DIFFERS
    return labels


def find_dropped_channels(residuals: list[Residual], is_judged: np.ndarray) -> np.ndarray:
    """Return the frames in which a channel of the original is loud, and no channel of the suspect has it."""
    source_db = residuals[0].all_channels_level_db
    retained_db = np.max([np.maximum(part.original_level_db, part.suspect_level_db) for part in residuals], 0)
    is_dropped = (
        is_judged
        & (source_db > THRESHOLDS.max_gated_level_db)
        & (retained_db < source_db + THRESHOLDS.muted_gain_db)
    )
    for run in _group_frames(is_dropped, ~is_judged):
        is_dropped[run] = is_dropped[run].sum() * HOP_S >= THRESHOLDS.min_differing_s
    return is_dropped


def _label_excess(residual: Residual, is_judged: np.ndarray) -> np.ndarray:
    labels = np.full(len(is_judged), Label.SAME, np.int8)
    is_certain = is_judged & (residual.excess_db > THRESHOLDS.added_level_db)
    is_possible = is_judged & (residual.possible_excess_db > THRESHOLDS.ambiguous_level_db)
    for run in _group_frames(is_possible, ~is_judged):
        if _measure_densest_s(is_certain[run]) >= THRESHOLDS.min_added_s:
            labels[run] = Label.ADDED
        elif _measure_densest_s(is_possible[run]) >= THRESHOLDS.min_ambiguous_added_s:
            labels[run] = Label.AMBIGUOUS
    return labels


def _measure_densest_s(mask: np.ndarray) -> float:
    """Return the most seconds that `mask` covers in one window, so that scattered frames do not add up."""
    return float(np.convolve(mask, np.ones(_DENSITY_WINDOW_FRAMES)).max()) * HOP_S


def _find_masked(
    residual: Residual, labels: np.ndarray, is_replaced: np.ndarray, is_audible: np.ndarray
) -> np.ndarray:
    """Return the frames in which added sound or very coarse coding can briefly hide an intact original.

    Coarseness is measured on all of `is_audible`, since the frames that match best would understate it. A
    replacement that lowers the median is long enough to count even in a coarse copy.
    """
    if residual.coherence is not None:
        is_coarse = (
            is_audible.any() and np.median(residual.coherence[is_audible]) < THRESHOLDS.min_clean_coherence
        )
        return np.full(len(labels), is_coarse)
    is_coarse = (
        is_audible.any() and np.median(residual.similarity[is_audible]) < THRESHOLDS.min_clean_similarity
    )
    is_masked = np.full(len(labels), is_coarse)
    for run in find_runs(labels == Label.ADDED):
        is_masked[run] |= is_replaced[run].sum() < 0.5 * residual.is_active[run].sum()
    return is_masked


def _group_frames(is_member: np.ndarray, is_barrier: np.ndarray) -> list[slice]:
    """Join the runs of `is_member` across short pauses that hold at most two frames of `is_barrier`."""
    groups: list[slice] = []
    for run in find_runs(is_member):
        pause = slice(groups[-1].stop if groups else 0, run.start)
        if groups and pause.stop - pause.start <= _MAX_PAUSE_FRAMES and is_barrier[pause].sum() <= 2:
            groups[-1] = slice(groups[-1].start, run.stop)
        else:
            groups.append(run)
    return groups


def _find_gated(residual: Residual) -> np.ndarray:
    """Return the attenuated frames that a noise gate or noise reduction accounts for.

    Both act on level: they leave loud sound, attenuate other pauses too, and keep no quieter sound.
    """
    level_db, gain_db, is_active = residual.content_level_db, residual.gain_db, residual.is_active
    held_level_db = apply_max_filter(level_db, _GATE_RELEASE_FRAMES)
    is_gated = np.zeros(len(level_db), bool)
    for run in find_runs(gain_db < THRESHOLDS.muted_gain_db):
        if not is_active[run].any() or (level_db[run] > THRESHOLDS.max_gated_level_db).sum() > 2:
            continue
        is_pause = (level_db < np.median(level_db[run][is_active[run]])) & (
            residual.original_level_db > _DIGITAL_SILENCE_DB
        )
        is_pause[run] = False
        is_quieter_retained = (
            is_active
            & (held_level_db < level_db[run].max() - THRESHOLDS.gate_knee_db)
            & (gain_db > THRESHOLDS.unattenuated_gain_db)
        )
        is_gated[run] = (
            is_pause.any()
            and np.quantile(gain_db[is_pause], 0.25) < THRESHOLDS.denoised_gain_db
            and is_quieter_retained.sum() * HOP_S < THRESHOLDS.min_differing_s
        )
    return is_gated


def _find_faded(residual: Residual, edge_distances_s: np.ndarray) -> np.ndarray:
    """Return the attenuated frames at the ends of a segment that the gain leaves gradually."""
    match = residual.similarity if residual.coherence is None else residual.coherence
    is_ramp = (
        (apply_mean_filter(match, 1) > THRESHOLDS.min_similarity)
        & (residual.gain_db < THRESHOLDS.unattenuated_gain_db)
        & (residual.gain_db > _MIN_RAMP_GAIN_DB)
    )
    is_faded = np.zeros(len(match), bool)
    for direction in (1, -1):
        distances_s = edge_distances_s[::direction]
        if distances_s[0] > HOP_S * 2:
            continue
        is_open = (residual.is_active & (residual.gain_db >= THRESHOLDS.unattenuated_gain_db))[::direction]
        length = int(is_open.argmax())
        ramp_length = int(is_ramp[::direction][:length].sum())
        if (
            length * HOP_S <= THRESHOLDS.max_fade_s
            and ramp_length >= THRESHOLDS.min_ramp_fraction * residual.is_active[::direction][:length].sum()
        ):
            is_faded[::direction][:length] = True
    return is_faded
