"""Refining verified segments into segments whose boundaries and matched frames are exact."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.aligner import align_proxies
from forensictool.alignment.segments import AlignedSegment, LinearSubsegment, merge_subsegments
from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.timing import matching
from forensictool.alignment.timing.confirmation import has_distinct_time_map
from forensictool.alignment.timing.costs import CostVolume
from forensictool.alignment.timing.decoding import Run, decode_runs
from forensictool.alignment.timing.pruning import center_time_map, is_decisive_step, prune_runs
from forensictool.alignment.timing.steps import find_step_span, find_still_spans, measure_steps, split_freeze
from forensictool.alignment.timing.transforms import track_transforms
from forensictool.alignment.verification import UncertainSpan, VerifiedAlignment
from forensictool.media.proxy import ProxyVideo

_MAX_MAP_ERROR_FRAMES = 0.75  # of a run's time map over a whole segment, before another speed is fitted


class _Refinement(NamedTuple):
    segments: list[AlignedSegment]
    uncertain_spans: tuple[UncertainSpan, ...]
    volume: CostVolume


def refine_alignment(alignment: VerifiedAlignment) -> VerifiedAlignment:
    """Return `alignment` with frame-exact segments and its uncertain spans. It needs full-rate proxies."""
    refinement = _refine_segments(alignment.segments)
    if not refinement:
        return alignment
    return replace(alignment, segments=refinement.segments, uncertain_spans=refinement.uncertain_spans)


def confirm_pair(suspect: ProxyVideo, original: ProxyVideo, seeds: np.ndarray) -> VerifiedAlignment | None:
    """Return the frame-exact alignment of a pair that verification rejected, if its timing confirms it.

    `seeds` is (N, 3), as for `align_proxies`.
    """
    coarse = merge_subsegments(suspect, original, align_proxies(suspect, original, seeds))
    refinement = _refine_segments(coarse) if coarse else None
    if not refinement or not has_distinct_time_map(refinement.volume, refinement.segments):
        return None
    score = float(matching.get_best_percentages(refinement.volume).mean()) / 100
    return VerifiedAlignment(refinement.segments, "motion", score, refinement.uncertain_spans)


def _refine_segments(coarse: list[AlignedSegment]) -> _Refinement | None:
    """Return None if a clip is a single frame, or if no frame matches."""
    refinement = _refine_once(coarse)
    segments = refinement.segments if refinement else []
    # A zoom or pan is tracked along the approximate time map, and an error in that can look like a step.
    if len(segments) > 1 and any(len(segment.subsegments) > 1 for segment in segments):
        return _refine_once(segments) or refinement
    return refinement


def _refine_once(coarse: list[AlignedSegment]) -> _Refinement | None:
    suspect, original = coarse[0].suspect, coarse[0].original
    if min(len(suspect), len(original)) < 2:
        return None
    tracks = track_transforms(suspect, original, [part for segment in coarse for part in segment.subsegments])
    transforms = np.concatenate([track.transforms for track in tracks])
    volume = CostVolume(coarse, tracks)
    is_verified = np.zeros(len(suspect), bool)
    is_verified[np.concatenate([segment.frames for segment in coarse])] = True
    min_percentages = matching.compute_min_percentages(volume, is_verified)
    rows = np.flatnonzero(matching.get_best_percentages(volume) >= min_percentages)
    runs, faint_rows = prune_runs(volume, decode_runs(volume, coarse, rows))
    runs = matching.remove_look_alikes(volume, runs, is_verified)
    if not (runs := matching.remove_outliers(volume, runs, min_percentages)):
        return None

    steps_s = measure_steps(volume, runs)
    uncertain_spans = [
        UncertainSpan("faint-step", (float(suspect.times_s[part[0]]), suspect.get_end_s(part[-1])))
        for part in faint_rows
    ]
    uncertain_spans += _find_uncertain_spans(volume, runs, steps_s)
    runs, steps_s = _split_at_gaps(*_split_freezes(volume, runs, steps_s))
    runs = matching.absorb_degraded_frames(volume, runs, transforms)
    segments = list(_build_segments(volume, runs, steps_s, transforms))
    return _Refinement(segments, tuple(sorted(uncertain_spans, key=lambda span: span.suspect_s)), volume)


def _find_uncertain_spans(
    volume: CostVolume, runs: list[Run], steps_s: list[float]
) -> Iterator[UncertainSpan]:
    for (before, after), step_s in zip(pairwise(runs), steps_s[1:], strict=True):
        if step_s and np.ptp(span_s := find_step_span(volume, before, after)) > 1.5 * volume.suspect.step_s:
            yield UncertainSpan("step-position", span_s)
        if step_s and not is_decisive_step(volume, before, after):
            start_s, end_s = volume.suspect.times_s[[before.rows[-1], after.rows[0]]].tolist()
            yield UncertainSpan("weak-step", (start_s, end_s))
    for run in runs:
        if run.time_map.speed:
            yield from (UncertainSpan("still", span_s) for span_s in find_still_spans(volume, run))


def _split_freezes(
    volume: CostVolume, runs: list[Run], steps_s: list[float]
) -> tuple[list[Run], list[float]]:
    """Give the held frames at each short backward step a run of their own."""
    new_runs, new_steps_s = runs[:1], steps_s[:1]
    for run, step_s in zip(runs[1:], steps_s[1:], strict=True):
        is_playing = min(new_runs[-1].time_map.speed, run.time_map.speed) > 0
        if is_playing and (parts := split_freeze(volume, new_runs[-1], run, step_s)):
            new_runs[-1:] = parts
            new_steps_s += [0.0, 0.0]
        else:
            new_runs.append(run)
            new_steps_s.append(step_s)
    return new_runs, new_steps_s


def _split_at_gaps(runs: list[Run], steps_s: list[float]) -> tuple[list[Run], list[float]]:
    new_runs, new_steps_s = [], []
    for run, step_s in zip(runs, steps_s, strict=True):
        parts = np.split(run.rows, np.flatnonzero(np.diff(run.rows) > 1) + 1)
        new_runs += [Run(rows, run.time_map) for rows in parts]
        new_steps_s += [step_s, *[0.0] * (len(parts) - 1)]
    return new_runs, new_steps_s


def _build_segments(
    volume: CostVolume, runs: list[Run], steps_s: list[float], transforms: np.ndarray
) -> Iterator[AlignedSegment]:
    """Merge the `runs` that no step, gap or freeze separates. `transforms` is (suspect frames, 3, 3)."""
    starts = [
        index
        for index, (before, after) in enumerate(pairwise(runs), 1)
        if steps_s[index]
        or after.rows[0] > before.rows[-1] + 1
        or not (before.time_map.speed and after.time_map.speed)
    ]
    for start, stop in pairwise([0, *starts, len(runs)]):
        parts = [
            LinearSubsegment(
                range(run.rows[0], run.rows[-1] + 1),
                center_time_map(volume, run.rows, run.time_map),
                geometry.IDENTITY,
                matching.match_frames(volume, run)[0],
            )
            for run in runs[start:stop]
        ]
        for index, merged in enumerate(merge_subsegments(volume.suspect, volume.original, parts)):
            subsegments = tuple(_split_by_transform(merged, _fit_time_map(merged), transforms))
            yield replace(merged, subsegments=subsegments, step_s=0.0 if index else steps_s[start])


def _fit_time_map(segment: AlignedSegment) -> LinearTimeMap:
    """Return the time map of `segment`, or a least-squares fit if its subsegments drift from it."""
    times_s = segment.suspect.times_s
    mapped_times_s = np.concatenate(
        [part.time_map.to_original_time(times_s[part.frames]) for part in segment.subsegments]
    )
    times_s = times_s[segment.frames]
    errors_s = mapped_times_s - segment.to_original_time(times_s)
    speed, offset_s = np.polyfit(times_s, mapped_times_s, 1) if len(times_s) > 1 else (0, 0)
    drift_s = abs(speed - segment.speed) * np.ptp(times_s)
    if drift_s > _MAX_MAP_ERROR_FRAMES * segment.original.step_s:
        return LinearTimeMap(float(offset_s), float(speed), 0)
    return LinearTimeMap(segment.to_original_time(0.0) + float(errors_s.mean()), segment.speed, 0)


def _split_by_transform(
    segment: AlignedSegment, time_map: LinearTimeMap, transforms: np.ndarray
) -> Iterator[LinearSubsegment]:
    frames = segment.frames
    matched_indices = np.concatenate([part.matched_indices for part in segment.subsegments])
    changes = np.flatnonzero(np.diff(transforms[frames.start : frames.stop], axis=0).any((1, 2))) + 1
    for start, stop in pairwise([0, *changes.tolist(), len(frames)]):
        yield LinearSubsegment(
            frames[start:stop], time_map, transforms[frames[start]].copy(), matched_indices[start:stop]
        )
