"""Deriving the edit list from the aligned segments."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.damage import CorruptSpans, is_caused_by_corruption
from forensictool.alignment.segments import AlignedSegment, LinearSubsegment
from forensictool.alignment.spatial import compute_gradient, register_frames
from forensictool.alignment.thresholds import THRESHOLDS
from forensictool.alignment.timing.thresholds import THRESHOLDS as TIMING_THRESHOLDS
from forensictool.media.proxy import ProxyVideo
from forensictool.records import Edit, Span

CARD_KINDS = ("intro-card", "end-card")

_CARD_SAMPLE_COUNT = 8
_BENIGN_KINDS = ("trim", "mirror", "rotate", "crop", "scale", "border", "colour")


def list_edits(segments: Sequence[AlignedSegment], corrupt: CorruptSpans | None = None) -> tuple[Edit, ...]:
    """Return the edits that produce the suspect from the original, except those that `corrupt` explains.

    `segments` is non-empty and in order.
    """
    suspect, original = segments[0].suspect, segments[0].original
    return tuple(
        add_frame_spans(edit, suspect, original)
        for detect in (_detect_trim, _detect_discontinuities, _detect_speed_changes, _detect_spatial_edits)
        for edit in detect(segments)
        if not (corrupt and is_caused_by_corruption(edit, corrupt, segments))
    )


def add_frame_spans(edit: Edit, suspect: ProxyVideo, original: ProxyVideo) -> Edit:
    """Return `edit` with the frame indices of its time spans."""
    return replace(
        edit,
        suspect_frames=edit.suspect_s and suspect.to_frame_span(edit.suspect_s),
        original_frames=edit.original_s and original.to_frame_span(edit.original_s),
    )


def is_content_edit(edit: Edit) -> bool:
    """Return whether `edit` is anything but a card or a benign transformation of the whole clip."""
    return edit.kind not in CARD_KINDS and (edit.kind not in _BENIGN_KINDS or edit.suspect_s is not None)


def is_blank(proxy: ProxyVideo, indices: Sequence[int]) -> bool:
    """Return whether the median frame of `proxy` at `indices` has a nearly uniform intensity."""
    return bool(
        np.median([proxy.read_gray_frame(index).std() for index in indices]) < THRESHOLDS.max_blank_std
    )


def _detect_trim(segments: Sequence[AlignedSegment]) -> Iterator[Edit]:
    suspect, original = segments[0].suspect, segments[0].original
    times_s = [time_s for segment in segments for time_s in segment.original_s]
    trimmed_s = max(min(times_s), original.duration_s - max(times_s))
    if trimmed_s > THRESHOLDS.min_trim_frames * max(original.step_s, suspect.step_s):
        yield Edit("trim", original_s=(min(times_s), max(times_s)))


def _detect_discontinuities(segments: Sequence[AlignedSegment]) -> Iterator[Edit]:
    """Yield the `insert`, `replace`, `repeat`, `reorder` and `cut` edits, and the cards."""
    first, last = segments[0], segments[-1]
    suspect = first.suspect
    is_exact = first.step_s is not None
    for neighbor, frames, card_kind in (
        (first, range(first.frames.start), "intro-card"),
        (last, range(last.frames.stop, len(suspect)), "end-card"),
    ):
        if not _is_inserted_footage(frames, neighbor):
            continue
        if is_exact and _is_card(suspect, frames):
            yield Edit(card_kind, suspect_s=_get_span(suspect, frames))
        elif not is_blank(suspect, frames):
            yield Edit("insert", suspect_s=_get_span(suspect, frames))

    for index, (before, after) in enumerate(pairwise(segments), 1):
        out_point_s, in_point_s = before.original_s[1], after.original_s[0]
        gap_s = before.suspect_s[1], after.suspect_s[0]
        gap = range(before.frames.stop, after.frames.start)
        is_inserted = _is_inserted_footage(gap, before, after)
        min_replaced_s, tolerance_s = THRESHOLDS.min_gap_s, before.tolerance_s
        if after.step_s is not None and min(before.speed, after.speed) > 0:
            # A segment's time map is a fit to all its frames, whereas the step was measured at the boundary.
            in_point_s = before.to_original_time(gap_s[1]) + after.step_s
            is_inserted |= bool(gap) and after.step_s < 0
            min_replaced_s = min(min_replaced_s, (gap_s[1] - gap_s[0]) / 2)
            tolerance_s = 1.5 * max(suspect.step_s, first.original.step_s) if is_inserted else 1e-6
        if is_inserted:
            if in_point_s - out_point_s > min_replaced_s:
                yield Edit("replace", suspect_s=gap_s, original_s=(out_point_s, in_point_s))
            else:
                yield Edit("insert", suspect_s=gap_s)
            expected_s = min(in_point_s, out_point_s)
        else:
            expected_s = before.to_original_time(gap_s[1])
        if min(before.speed, after.speed) <= 0 or abs(in_point_s - expected_s) <= tolerance_s:
            continue
        if in_point_s < expected_s:
            earlier_s = in_point_s, min(out_point_s, after.original_s[1])
            is_repeat = _compute_used_fraction(earlier_s, segments[:index]) > THRESHOLDS.min_repeat_fraction
            end_s = gap_s[1] + (earlier_s[1] - earlier_s[0]) / after.speed
            yield Edit(
                "repeat" if is_repeat else "reorder", suspect_s=(gap_s[1], end_s), original_s=earlier_s
            )
        elif (
            in_point_s > out_point_s
            and not is_inserted
            and _compute_used_fraction((out_point_s, in_point_s), segments) < THRESHOLDS.min_repeat_fraction
        ):
            yield Edit("cut", suspect_s=gap_s, original_s=(out_point_s, in_point_s))


def _detect_speed_changes(segments: Sequence[AlignedSegment]) -> Iterator[Edit]:
    """Yield the `freeze`, `reverse` and `speed` edits."""
    for segment in segments:
        span_s = None if len(segments) == 1 else segment.suspect_s
        speed = abs(segment.speed)
        if speed < THRESHOLDS.max_freeze_speed:
            yield Edit("freeze", suspect_s=segment.suspect_s, original_s=segment.original_s)
            continue
        if segment.speed < 0:
            yield Edit("reverse", suspect_s=span_s)
        change = abs(speed - 1) if segment.step_s is None else round(abs(speed - 1), 2)
        if change > THRESHOLDS.min_speed_change and change * segment.duration_s > segment.tolerance_s:
            yield Edit("speed", factor=round(speed, 2), suspect_s=span_s)


def _detect_spatial_edits(segments: Sequence[AlignedSegment]) -> Iterator[Edit]:
    """Yield the whole clip's geometric and color edits, then mirrors and rotations of parts of it."""
    suspect, original = segments[0].suspect, segments[0].original
    parameters = {
        subsegment: geometry.decompose_transform(subsegment.transform, suspect.size, original.size)
        for segment in segments
        for subsegment in segment.subsegments
    }
    orientations = {
        subsegment: (values.mirrored, round(values.degrees / 90) % 4)
        for subsegment, values in parameters.items()
    }
    frame_counts = Counter[tuple[bool, int]]()
    for subsegment, orientation in orientations.items():
        frame_counts[orientation] += len(subsegment.frames)
    reference = max(parameters, key=lambda item: (frame_counts[orientations[item]], len(item.frames)))
    dominant: geometry.TransformParameters = parameters[reference]
    if dominant.mirrored:
        yield Edit("mirror")
    if abs(dominant.degrees) > THRESHOLDS.min_rotation_degrees:
        yield Edit("rotate", degrees=round(dominant.degrees, 1))
    if dominant.original_coverage < THRESHOLDS.min_full_coverage:
        yield Edit("crop", factor=round(dominant.original_coverage, 2))
    if dominant.suspect_coverage < THRESHOLDS.min_full_coverage:
        yield Edit("border", factor=round(dominant.suspect_coverage, 2))
    if abs(dominant.scale - 1) > THRESHOLDS.min_scale_change:
        yield Edit("scale", factor=round(dominant.scale, 2))
    if _measure_color_change(suspect, original, reference) > THRESHOLDS.min_color_change:
        yield Edit("colour")

    def get_relative_orientation(subsegment: LinearSubsegment) -> tuple[bool, int]:
        degrees = (parameters[subsegment].degrees - dominant.degrees + 180) % 360 - 180
        is_rotated = abs(degrees) > THRESHOLDS.min_partial_rotation_degrees
        return parameters[subsegment].mirrored != dominant.mirrored, round(degrees) if is_rotated else 0

    for (is_mirrored, degrees), group in groupby(parameters, get_relative_orientation):
        subsegments = list(group)
        span_s = _get_span(suspect, range(subsegments[0].frames.start, subsegments[-1].frames.stop))
        if is_mirrored:
            yield Edit("mirror", suspect_s=span_s)
        elif degrees:
            yield Edit("rotate", degrees=degrees, suspect_s=span_s)


def _measure_color_change(suspect: ProxyVideo, original: ProxyVideo, subsegment: LinearSubsegment) -> float:
    """Return the median of the largest 8-bit channel difference, in the middle frame pair."""
    middle = len(subsegment.frames) // 2
    size = 96, 96
    suspect_frame = next(suspect.read_rgb_frames(np.array([subsegment.frames[middle]])))
    original_frame = next(original.read_rgb_frames(subsegment.matched_indices[[middle]]))
    difference = cv2.absdiff(
        cv2.blur(geometry.warp_image(suspect_frame, geometry.IDENTITY, size), (7, 7)),
        cv2.blur(geometry.warp_image(original_frame, subsegment.transform, size), (7, 7)),
    )
    return float(np.median(difference.max(2)[geometry.compute_valid_mask(subsegment.transform, size, 3)]))


def _is_inserted_footage(frames: range, *neighbors: AlignedSegment) -> bool:
    """Return whether unmatched `frames` are other footage, not the original under an undetected transform."""
    suspect, original = neighbors[0].suspect, neighbors[0].original
    min_gap_s = THRESHOLDS.min_gap_s if neighbors[0].step_s is None else 0
    if not frames or np.ptp(_get_span(suspect, frames)) < min_gap_s:
        return False
    for index in {frames[len(frames) * quartile // 4] for quartile in (1, 2, 3)}:
        time_s = float(suspect.times_s[index])
        for expected_index in {
            int(original.find_nearest_indices(segment.to_original_time(time_s))) for segment in neighbors
        }:
            _, ncc = register_frames(suspect.read_gray_frame(index), original.read_gray_frame(expected_index))
            if ncc > THRESHOLDS.max_inserted_ncc:
                return False
    return True


def _is_card(proxy: ProxyVideo, frames: range) -> bool:
    """Return whether `frames` show text or a logo on a background that is free of texture."""
    indices = frames[:: max(1, len(frames) // _CARD_SAMPLE_COUNT)]
    has_graphics, is_flat = False, []
    for index in indices:
        frame = proxy.read_gray_frame(index)
        edge_gradient = cv2.dilate(compute_gradient(frame), np.ones((7, 7)))
        is_background = edge_gradient < TIMING_THRESHOLDS.min_card_edge_gradient
        gradient = compute_gradient(cv2.medianBlur(frame, 5))  # without grain
        flat_fraction = (is_background & (gradient <= TIMING_THRESHOLDS.max_card_gradient)).mean()
        min_fraction = TIMING_THRESHOLDS.min_card_flat_fraction * is_background.mean()
        is_flat.append(flat_fraction >= max(min_fraction, TIMING_THRESHOLDS.min_card_background_fraction))
        has_graphics |= not is_background.all()
    return has_graphics and bool(np.mean(is_flat) >= TIMING_THRESHOLDS.min_card_frame_fraction)


def _get_span(proxy: ProxyVideo, frames: range) -> Span:
    return float(proxy.times_s[frames[0]]), proxy.get_end_s(frames[-1])


def _compute_used_fraction(original_s: Span, segments: Sequence[AlignedSegment]) -> float:
    """Return the fraction of the span `original_s` that `segments` show."""
    start_s, end_s = original_s
    spans_s = [sorted(segment.original_s) for segment in segments]
    used_s = sum(max(0, min(end_s, last_s) - max(start_s, first_s)) for first_s, last_s in spans_s)
    return used_s / max(end_s - start_s, 1e-6)
