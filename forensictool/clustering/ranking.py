"""Ranking a group's copies by what each has lost or gained, relative to the best of them in each respect."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.clustering.comparison import Comparison
from forensictool.clustering.copies import Copy
from forensictool.clustering.detail import count_resolved_bands
from forensictool.clustering.layout import Placement
from forensictool.clustering.thresholds import THRESHOLDS

_MIDDLE_BANDS = slice(1, 4)  # which re-encoding lowers little, and sharpening raises


class Observation(NamedTuple):
    """One respect in which a copy is compared with the others."""

    reason: str  # empty if it is too slight to mention
    penalty: float = 0.0


type Observations = dict[int, list[Observation]]  # by the index of the copy


def select_reference(copies: dict[int, Copy], placements: dict[int, Placement]) -> int:
    """Return the copy that has most in common with the others, in footage, framing and then resolution."""
    observations = _observe_layout(placements)
    densities = {index: np.log(_compute_density(copies[index], placements[index])) for index in copies}
    usual_density = np.median(list(densities.values()))
    return min(
        sorted(copies),
        key=lambda index: (
            round(_sum_penalties(observations[index]), 1),
            round(abs(densities[index] - usual_density), 1),
        ),
    )


def rank_copies(
    copies: dict[int, Copy],
    placements: dict[int, Placement],
    comparisons: dict[int, Comparison],
    reference: int,
) -> dict[int, tuple[str, ...]]:
    """Return each copy's reasons, in rank order. `comparisons` has those compared with `reference`."""
    observations = _observe_layout(placements)
    for index, observation in (
        *_observe_overlays(comparisons),
        *_observe_detail(copies, placements, comparisons, reference),
        *_observe_bit_rates(copies, placements),
        *_observe_conversions(copies, placements, comparisons),
    ):
        observations[index].append(observation)
    for index in copies.keys() - comparisons.keys():
        observations[index].append(
            Observation("overlays and detail not compared", THRESHOLDS.overlay_penalty)
        )
    return {
        index: tuple(observation.reason for observation in observations[index] if observation.reason)
        for index in sorted(copies, key=lambda index: (_sum_penalties(observations[index]), index))
    }


def _sum_penalties(observations: list[Observation]) -> float:
    return sum(observation.penalty for observation in observations)


def _compute_picture_area(placement: Placement) -> float:
    return float(cv2.contourArea(placement.picture_corners.astype(np.float32)))


def _compute_density(copy: Copy, placement: Placement) -> float:
    """Return the copy's pixels per unit of length on the common canvas."""
    return float(
        np.sqrt(np.prod(copy.media.size) * placement.picture.area / _compute_picture_area(placement))
    )


def _observe_layout(placements: dict[int, Placement]) -> Observations:
    max_footage_s = max(placement.footage_s for placement in placements.values())
    max_area = max(map(_compute_picture_area, placements.values()))
    observations: Observations = {}
    for index, placement in placements.items():
        footage, framing = Observation("most complete"), Observation("widest framing")
        if max_footage_s - placement.footage_s >= THRESHOLDS.min_missing_s:
            fraction = placement.footage_s / max_footage_s
            penalty = THRESHOLDS.incomplete_penalty + THRESHOLDS.loss_weight * (1 - fraction)
            footage = Observation(f"has {min(fraction, 0.99):.0%} of the footage", penalty)
        if (fraction := _compute_picture_area(placement) / max_area) <= 1 - THRESHOLDS.min_cropped_fraction:
            penalty = THRESHOLDS.cropped_penalty + THRESHOLDS.loss_weight * (1 - fraction)
            framing = Observation(f"cropped to {fraction:.0%}", penalty)
        observations[index] = [footage, framing]
        if placement.has_card:
            observations[index].append(Observation("added intro or end card", THRESHOLDS.card_penalty))
        if placement.is_padded:
            observations[index].append(Observation("padded", THRESHOLDS.padding_penalty))
    return observations


def _observe_overlays(comparisons: dict[int, Comparison]) -> Iterator[tuple[int, Observation]]:
    def compute_penalty(fraction: float) -> float:
        return THRESHOLDS.overlay_penalty * (fraction > 0) + THRESHOLDS.loss_weight * fraction

    penalties = {
        index: compute_penalty(comparison.overlay_fraction)
        - compute_penalty(comparison.reference_overlay_fraction)
        for index, comparison in comparisons.items()
    }
    min_penalty = min(penalties.values())
    for index, penalty in penalties.items():
        has_overlay = penalty - min_penalty >= THRESHOLDS.overlay_penalty / 2
        yield (
            index,
            Observation(
                "watermark, caption or banner" if has_overlay else "no watermark", penalty - min_penalty
            ),
        )


def _observe_detail(
    copies: dict[int, Copy],
    placements: dict[int, Placement],
    comparisons: dict[int, Comparison],
    reference: int,
) -> Iterator[tuple[int, Observation]]:
    indices = list(comparisons)
    bands_db = np.array([comparisons[index].detail_db for index in indices])
    details_db, middle_db = bands_db.sum(1), bands_db[:, _MIDDLE_BANDS].mean(1)
    densities = np.array([_compute_density(copies[index], placements[index]) for index in indices])
    sides = densities / densities[indices.index(reference)] * min(copies[reference].media.size)
    is_upscaled = np.zeros(len(indices), bool)
    for row in sides.argsort(kind="stable").tolist():
        is_upscale = (sides >= THRESHOLDS.min_upscale_ratio * sides[row]) & _find_upscales(
            bands_db - bands_db[row], count_resolved_bands(sides[row])
        )
        details_db[is_upscale] = np.minimum(details_db[is_upscale], details_db[row])
        is_upscaled |= is_upscale
    if len(rows := np.flatnonzero(~is_upscaled)) > 2:
        second, first = rows[middle_db[rows].argsort()[-2:]]
        excess_db, others_db = middle_db[first] - middle_db[second], np.delete(details_db, first).max()
        max_gain_db = THRESHOLDS.max_sharpened_detail_ratio * excess_db
        if excess_db >= THRESHOLDS.min_sharpening_db and details_db[first] - others_db < max_gain_db:
            details_db[first] = min(details_db[first], others_db)
            yield indices[first], Observation("sharpened", THRESHOLDS.sharpening_penalty)
    losses_db = details_db.max() - details_db
    for index, loss_db, has_source in zip(indices, losses_db.tolist(), is_upscaled, strict=True):
        penalty = THRESHOLDS.detail_penalty_per_db * loss_db
        if has_source:
            yield (
                index,
                Observation("no more detail than a smaller copy", penalty + THRESHOLDS.upscale_penalty),
            )
        else:
            is_less = loss_db >= THRESHOLDS.min_reported_detail_db
            yield index, Observation("less detail" if is_less else "most detail", penalty)


def _find_upscales(gains_db: np.ndarray, band_count: int) -> np.ndarray:
    """Return which rows of `gains_db`, the levels above a smaller copy's, could come from enlarging it.

    The smaller copy resolves `band_count` bands. Real detail makes the gain rise across that cutoff. An
    upscale's gain is level there, and is resampling and coding noise if it jumps further on.
    """
    resolved, unresolved = np.split(np.pad(gains_db, ((0, 0), (0, 2))), [max(1, band_count)], axis=1)
    is_level = unresolved[:, 0] - resolved[:, -1] <= THRESHOLDS.max_level_rise_db
    has_jump = unresolved[:, 1:].max(1) - unresolved[:, 0] >= THRESHOLDS.min_jump_db
    # A large level gain with no jump is that of a source over a heavily compressed copy.
    has_no_gain = resolved.sum(1) <= THRESHOLDS.resolved_tolerance_db
    return (resolved.sum(1) < -THRESHOLDS.resolved_tolerance_db) | (is_level & (has_no_gain | has_jump))


def _observe_bit_rates(
    copies: dict[int, Copy], placements: dict[int, Placement]
) -> Iterator[tuple[int, Observation]]:
    """A re-encode keeps about the power of its source, as noise, so the bit rate decides near ties."""
    densities = np.array([_compute_density(copy, placements[index]) for index, copy in copies.items()])
    rates = np.array(
        [
            copy.byte_count / (np.prod(copy.media.size) * placements[index].picture.area * copy.media.frames)
            for index, copy in copies.items()
        ]
    )
    for index, density, rate in zip(copies, densities, rates, strict=True):
        is_similar = np.abs(np.log(densities / density)) < np.log(THRESHOLDS.min_upscale_ratio)
        halving_count = min(float(np.log2(rates[is_similar].max() / rate)), THRESHOLDS.max_halving_count)
        yield index, Observation("", THRESHOLDS.bit_rate_penalty * halving_count)


def _observe_conversions(
    copies: dict[int, Copy], placements: dict[int, Placement], comparisons: dict[int, Comparison]
) -> Iterator[tuple[int, Observation]]:
    max_chroma_ratio = max(comparison.chroma_ratio for comparison in comparisons.values())
    is_mirrored = {index: np.linalg.det(placement.transform) < 0 for index, placement in placements.items()}
    mirrored_fraction = np.mean(list(is_mirrored.values()))
    usual_speed = np.median([placement.speed for placement in placements.values()])
    frame_rates = {
        index: copy.media.frames / (copy.media.duration_s * placements[index].speed)
        for index, copy in copies.items()
        if copy.media.frames > 1 and copy.media.duration_s
    }
    usual_frame_rate = np.median(list(frame_rates.values()) or [0])
    has_audio = any(copy.media.has_sound for copy in copies.values())
    for index, copy in copies.items():
        if (
            index in comparisons
            and comparisons[index].chroma_ratio < THRESHOLDS.max_gray_chroma_ratio * max_chroma_ratio
        ):
            yield index, Observation("no colour", THRESHOLDS.gray_penalty)
        conversions = {
            "mirrored relative to most copies": abs(is_mirrored[index] - mirrored_fraction) > 0.5,
            "another speed than most copies": len(copies) > 2
            and abs(placements[index].speed / usual_speed - 1) >= THRESHOLDS.min_speed_change,
            "lower frame rate": frame_rates.get(index, np.inf)
            < THRESHOLDS.max_frame_rate_ratio * usual_frame_rate,
            "no audio": has_audio and not copy.media.has_sound,
        }
        for reason in filter(conversions.get, conversions):
            yield index, Observation(reason, THRESHOLDS.minor_penalty)
