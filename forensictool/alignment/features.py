"""The verifier's input: named features of the measurements of one segment, or of several pooled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import SupportsFloat

import numpy as np

from forensictool.alignment.overlap import Overlap
from forensictool.alignment.segments import AlignedSegment, count_frames
from forensictool.alignment.similarity import Measurements, Table, measure_segment, pool_measurements
from forensictool.alignment.thresholds import VERIFICATION_THRESHOLDS
from forensictool.media.proxy import ProxyVideo

_NOISE_VARIANCE = 1e-3  # of normalized contrast; added to denominators and before logarithms
_MIN_ACTIVE_VARIANCE = 4e-3  # of a tile that moves
_MIN_TEXTURE_VARIANCE = 0.03
_BOUNDARY_OFFSET_S = 0.15


@dataclass(frozen=True, eq=False)
class Evidence:
    """`segments` with their pooled `measurements`. All segments of the pair have `aligned_frame_count`."""

    segments: Sequence[AlignedSegment]
    measurements: Measurements
    aligned_frame_count: int

    @property
    def appearance_correlation(self) -> float:
        """The correlation of whole frames."""
        return _correlate_moments(self.measurements.coarse, "frame")

    @property
    def detail_correlation(self) -> float:
        """The correlation of whole frames at the higher resolution."""
        return _correlate_moments(self.measurements.fine, "frame")

    @property
    def motion_correlation(self) -> float:
        """The correlation after each shot's mean frame is subtracted."""
        return _correlate_moments(self.measurements.coarse, "centered")

    @property
    def motion_magnitude(self) -> float:
        """The larger of the clips' standard deviations about each shot's mean frame."""
        return float(np.sqrt(_average_moments(self.measurements.coarse, "centered")[:2].max()))

    @property
    def is_long_enough(self) -> bool:
        """Whether the segments can establish a match. A seated speaker repeats any shorter movement."""
        thresholds, suspect = VERIFICATION_THRESHOLDS, self.segments[0].suspect
        return max(
            segment.duration_s for segment in self.segments
        ) >= thresholds.min_excerpt_s or count_frames(self.segments) >= thresholds.min_suspect_fraction * len(
            suspect
        )

    @cached_property
    def features(self) -> dict[str, float]:
        segments, (coarse, fine, frame_count, cut_count, overlay_fraction) = self.segments, self.measurements
        speeds = np.array([segment.speed for segment in segments])
        durations = [len(segment.frames) for segment in segments]
        features: dict[str, SupportsFloat] = {
            "frame_count": np.log(min(frame_count, 48)),
            "frames_per_segment": np.log(min(frame_count / len(segments), 48)),
            "cut_count": min(cut_count, 3),
            "overlay_fraction": np.sqrt(overlay_fraction),
            "is_single_frame": frame_count == 1,
            "is_original_still": is_still_image(segments[0].original),
            "aligned_fraction": count_frames(segments) / self.aligned_frame_count,
            "retimed_fraction": np.average(np.abs(speeds - 1) > 0.05, weights=durations),
            "frozen_fraction": np.average(speeds == 0, weights=durations),
            "boundary_continuity": np.average(list(map(_measure_continuity, segments)), weights=durations),
        }
        for scale, table in ("coarse", coarse), ("fine", fine):
            scale_features = _compute_motion_features(table) | _compute_probe_features(table)
            features |= {f"{scale}_{name}": value for name, value in scale_features.items()}
        return {name: float(value) for name, value in features.items()}


def collect_evidence(segments: Sequence[AlignedSegment]) -> list[Evidence]:
    """Return the evidence of each of `segments` that is not blank, then that of all of them if several."""
    measured = {segment: result for segment in segments if (result := measure_segment(segment))}
    frame_count = count_frames(measured)
    evidence = [Evidence([segment], measurements, frame_count) for segment, measurements in measured.items()]
    if len(measured) > 1:
        evidence.append(Evidence(list(measured), pool_measurements(list(measured.values())), frame_count))
    return evidence


def is_still_image(proxy: ProxyVideo) -> bool:
    """Return whether `proxy` is too short to have more than one moment."""
    return len(proxy) == 1 or proxy.duration_s < VERIFICATION_THRESHOLDS.max_still_image_s


def _measure_continuity(segment: AlignedSegment) -> float:
    """Return the suspect's similarity across the ends of `segment`, or 0 where either clip ends.

    An excerpt ends at a cut, whereas a chance match ends in the middle of a shot.
    """
    suspect, similarities = segment.suspect, [0.0]
    for row, offset_s in (segment.frames[0], -_BOUNDARY_OFFSET_S), (segment.frames[-1], _BOUNDARY_OFFSET_S):
        time_s = float(suspect.times_s[row]) + offset_s
        if (
            0 <= time_s < suspect.duration_s
            and 0 <= segment.to_original_time(time_s) < segment.original.duration_s
        ):
            overlap = Overlap(suspect, suspect, np.eye(3))
            distance = overlap.compute_distances([row], [int(suspect.find_nearest_indices(time_s))])
            similarities.append(1 - distance.item())
    return max(similarities)


def _get_moments(table: Table, name: str) -> np.ndarray:
    """Return (3, tiles): the suspect's variance, the original's and their covariance."""
    return np.array([table[f"motion_{name}_{moment}"] for moment in ("suspect", "original", "cross")])


def _average_moments(table: Table, name: str) -> np.ndarray:
    return np.average(_get_moments(table, name), 1, table["motion_weight"])


def _correlate_moments(table: Table, name: str) -> float:
    suspect, original, cross = _average_moments(table, name)
    return float(cross / np.sqrt(suspect * original + 1e-10))


def _expand_correlation(correlation: float) -> float:
    """Spread out the values near 1, where copies and hard negatives differ."""
    return float(-np.log(1.01 - np.clip(correlation, 0, 1)))


def _compute_quantiles(
    name: str, values: np.ndarray, weights: np.ndarray, percents: Sequence[int]
) -> dict[str, float]:
    """Return the weighted percentiles of `values` by name, or zeros if there are no values."""
    quantiles = (
        np.percentile(values, percents, weights=weights + 1e-12, method="inverted_cdf")
        if len(values)
        else np.zeros(len(percents))
    )
    return {f"{name}_p{percent}": value for percent, value in zip(percents, quantiles, strict=True)}


def _compute_motion_features(table: Table) -> dict[str, float]:
    """Quantiles over tiles ignore an overlay or a swapped face, and those over steps a brief event."""
    weights = table["motion_weight"]
    features = {"appearance": _expand_correlation(_correlate_moments(table, "frame"))}
    for name in "centered", "detrended":
        suspect, original, cross = _get_moments(table, name)
        floor = _NOISE_VARIANCE / 4
        correlations = cross / np.sqrt((suspect + floor) * (original + floor))
        quantiles = _compute_quantiles(name, correlations, weights * original, (20, 50, 80))
        features |= {key: _expand_correlation(value) for key, value in quantiles.items()}
        features[name] = _expand_correlation(_correlate_moments(table, name))
        is_active = np.maximum(suspect, original) > _MIN_ACTIVE_VARIANCE
        for label, is_selected in ("agreeing", correlations > 0.7), ("differing", correlations < 0.3):
            features[f"{name}_{label}_area"] = np.sqrt(np.average(is_active & is_selected, weights=weights))
    variances = np.log(_average_moments(table, "centered")[:2] + _NOISE_VARIANCE)
    features |= {"suspect_motion": variances[0], "original_motion": variances[1]}
    suspect, original, cross = (table[f"step_{moment}"] for moment in ("suspect", "original", "cross"))
    correlations = cross / np.sqrt(suspect * original + 1e-8)
    quantiles = _compute_quantiles("step", correlations, np.sqrt(original), (20, 50, 80))
    return features | {key: _expand_correlation(value) for key, value in quantiles.items()}


def _compute_probe_features(table: Table) -> dict[str, float]:
    """In a copy, the residual is no larger where the original moves than where it is static."""
    weights, residual, activity = table["probe_weight"], table["probe_residual"], table["probe_activity"]
    texture = table["probe_suspect"] + table["probe_original"]
    log_residual, log_activity = np.log(residual + _NOISE_VARIANCE), np.log(activity + _NOISE_VARIANCE)
    log_distance = log_residual - np.log(texture + _MIN_TEXTURE_VARIANCE)
    active_weights, textured_weights = weights * activity, weights * table["probe_original"]
    static_weights = textured_weights * table["probe_original"] / (activity + 10 * _NOISE_VARIANCE)
    log_speed = np.log(table["probe_speed"] + _NOISE_VARIANCE)
    return {
        **_compute_quantiles("distance", log_distance, textured_weights, (20, 50, 80, 95)),
        **_compute_quantiles("static_distance", log_distance, static_weights, (50,)),
        **_compute_quantiles("active_distance", log_distance, active_weights, (20, 50, 80)),
        **_compute_quantiles(
            "residual_to_activity", log_residual - log_activity, active_weights, (20, 50, 80)
        ),
        **_compute_quantiles("residual_to_speed", log_residual - log_speed, active_weights, (20, 50, 80)),
        **_compute_quantiles("margin", table["probe_margin"].clip(-1, 1), active_weights, (10, 30, 60)),
        **_compute_quantiles("activity", log_activity, weights, (50, 85, 97)),
        "peak_residual": np.log(table["peak_residual"].max() + _NOISE_VARIANCE),
        "peak_missing": np.log(max(table["peak_missing"].max(), 0) + 10 * _NOISE_VARIANCE),
        "flat_area": np.average(table["probe_original"] < _MIN_TEXTURE_VARIANCE, weights=weights),
        "texture_ratio": np.log(
            np.average(table["probe_suspect"], weights=weights)
            / np.average(table["probe_original"], weights=weights)
        ),
    }
