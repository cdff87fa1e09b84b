"""Renders the images and waveforms that illustrate each finding of a comparison. Runs in a worker."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.analyses.base import (
    ComparisonImages,
    Finding,
    Illustration,
    Occurrence,
    ReportImage,
    Waveform,
)
from forensictool.analyses.context import JobContext
from forensictool.analyses.images import (
    QUESTIONED_LABEL,
    REFERENCE_LABEL,
    DecodedFrame,
    decode_frames,
    render_alignment_images,
)
from forensictool.analyses.speech import map_audio_span
from forensictool.audio.excerpts import read_excerpt
from forensictool.localization.masks import resize_mask
from forensictool.media.clip import Size
from forensictool.media.probe import Probe
from forensictool.records import Box, Fingerprint, Localization, Region, Span

_MAX_COUNT_PER_FINDING = 3
_MAX_COUNT = 10
_MAX_CROPPED_FRACTION = 0.6  # a region that spans more of both sides is shown in the whole frame
_MIN_MARGIN_FRACTION = 0.1  # of the frame's longer side, so that a digit is shown in its line of text
_ENLARGED_SIDE = 480
_WAVEFORM_BIN_COUNT = 300
_WAVEFORM_MARGIN_S = 1.5
_MAX_WAVEFORM_S = 60.0
_WAVEFORM_SAMPLE_RATE = 8000


class _Shot(NamedTuple):
    is_suspect: bool
    frame_index: int
    label: str


def render_comparison_images(
    context: JobContext, result: Localization, findings: Sequence[Finding]
) -> ComparisonImages | None:
    """Return None unless both files are unchanged. Only the most prominent occurrences are illustrated."""
    if not (result.original and result.original_sha256 and result.segments):
        return None
    paths, digests = (result.file, result.original), (result.sha256, result.original_sha256)
    if not all(map(context.has_sha256, paths, digests, strict=True)):
        return None
    selected = [
        (finding, finding.occurrences[rank])
        for rank in range(_MAX_COUNT_PER_FINDING)
        for finding in findings
        if rank < len(finding.occurrences)
    ][:_MAX_COUNT]
    shots = [list(_list_shots(result, occurrence)) for _, occurrence in selected]
    frames = {
        is_suspect: decode_frames(
            context,
            path,
            sha256,
            [s.frame_index for group in shots for s in group if s.is_suspect == is_suspect],
        )
        for is_suspect, path, sha256 in zip((True, False), paths, digests, strict=True)
    }
    probes = context.get_probe(result.file), context.get_probe(result.original)
    illustrations: dict[str, list[Illustration]] = {finding.kind: [] for finding in findings}
    for (finding, occurrence), group in zip(selected, shots, strict=True):
        decoded = [
            (frame, shot.label) for shot in group if (frame := frames[shot.is_suspect].get(shot.frame_index))
        ]
        if occurrence.region and len(decoded) == 2:
            images = _render_region(occurrence.region, decoded[0][0], decoded[1][0])
        else:
            images = [frame.to_image(label) for frame, label in decoded]
        waveforms = _render_waveforms(result, occurrence, *probes)
        illustrations[finding.kind].append(Illustration(occurrence, images, waveforms))
    original = Fingerprint(result.original, result.original_sha256)
    return ComparisonImages(render_alignment_images(context, result, original, result), illustrations)


def _list_shots(result: Localization, occurrence: Occurrence) -> Iterator[_Shot]:
    if region := occurrence.region:
        yield _Shot(True, region.view.frame, QUESTIONED_LABEL)
        yield _Shot(False, region.view.original_frame, REFERENCE_LABEL)
    elif (edit := occurrence.edit) and edit.kind == "cut" and edit.suspect_frames and edit.original_frames:
        first, last = edit.suspect_frames
        yield _Shot(True, max(0, first - 1), f"Before the cut. {QUESTIONED_LABEL}")
        yield _Shot(False, sum(edit.original_frames) // 2, f"Removed. {REFERENCE_LABEL}")
        yield _Shot(True, last, f"After the cut. {QUESTIONED_LABEL}")
    elif edit and edit.suspect_frames:
        if edit.kind in ("insert", "end-card") and edit.suspect_frames[0]:
            yield _Shot(True, edit.suspect_frames[0] - 1, f"Just before. {QUESTIONED_LABEL}")
        yield _Shot(True, sum(edit.suspect_frames) // 2, QUESTIONED_LABEL)
        if edit.original_frames:
            yield _Shot(False, sum(edit.original_frames) // 2, REFERENCE_LABEL)
    elif edit and result.view:
        yield _Shot(True, result.view.frame, QUESTIONED_LABEL)
        yield _Shot(False, result.view.original_frame, REFERENCE_LABEL)


def _render_region(region: Region, suspect: DecodedFrame, original: DecodedFrame) -> list[ReportImage]:
    """Return the suspect, the aligned original and the outlined suspect. A small region is enlarged."""
    size, transform = geometry.get_image_size(suspect.rgb), np.reshape(region.view.placement, (3, 3))
    aligned = geometry.warp_image(original.rgb, transform, size, cv2.INTER_CUBIC)
    aligned = aligned * geometry.compute_valid_mask(transform, size)[..., None]
    mask = np.zeros(size[::-1], np.uint8)
    if region.view.mask_png:
        mask = resize_mask(cv2.imdecode(np.frombuffer(region.view.mask_png, np.uint8), 0), size)
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    thickness = max(2, max(size) // 240)
    marked = cv2.drawContours(suspect.rgb.copy(), contours, -1, (255, 40, 40), thickness)
    # The region's box covers its whole track, and the mask only this frame.
    crop = _select_crop(Box(*cv2.boundingRect(mask)) if contours else region.box, size)
    if crop is None:
        return [
            suspect.to_image(QUESTIONED_LABEL),
            original.to_image("Reference video (aligned)", aligned),
            suspect.to_image("Questioned video, the difference outlined in red", marked),
        ]
    x, y, width, height = map(int, crop)
    cv2.rectangle(marked, (x, y), (x + width, y + height), (255, 220, 0), thickness)
    scale = max(1, _ENLARGED_SIDE // max(width, height))
    suspect_crop, original_crop = (
        rgb[y : y + height, x : x + width].repeat(scale, 0).repeat(scale, 1) for rgb in (suspect.rgb, aligned)
    )
    return [
        suspect.to_image("Questioned video (red: difference; yellow: detail)", marked),
        suspect.to_image("Questioned video (detail, not enhanced)", suspect_crop),
        original.to_image("Reference video (detail, aligned)", original_crop),
    ]


def _select_crop(box: Box, size: Size) -> Box | None:
    """Return `box` with a margin, or None if that is most of the frame."""
    margin = max(min(box.width, box.height), _MIN_MARGIN_FRACTION * max(size))
    width = min(size[0], max(box.width + margin, 0.75 * (box.height + margin)))
    height = min(size[1], max(box.height + margin, 0.5 * width))
    if min(width / size[0], height / size[1]) > _MAX_CROPPED_FRACTION:
        return None
    x, y = np.clip(np.subtract(box.center, (width / 2, height / 2)), 0, np.subtract(size, (width, height)))
    return Box(int(x), int(y), int(width), int(height))


def _render_waveforms(
    result: Localization, occurrence: Occurrence, suspect: Probe, original: Probe
) -> list[Waveform]:
    """Return the suspect's and the original's, on one time scale, or none for a visual finding."""
    edit, suspect_s = occurrence.edit, occurrence.suspect_s
    if occurrence.region or (edit and edit.kind not in ("cut", "replace")):
        return []
    if edit and not (suspect.media.has_sound and original.media.has_sound):
        return []
    original_s = edit.original_s if edit and edit.original_s else map_audio_span(result, suspect_s)
    length_s = min(_MAX_WAVEFORM_S, max(end_s - start_s for start_s, end_s in (suspect_s, original_s)))
    before_s = min(_WAVEFORM_MARGIN_S, suspect_s[0], original_s[0])
    pairs = ((suspect, suspect_s), (original, original_s))
    remaining_s = max(probe.media.duration_s - span_s[0] for probe, span_s in pairs)
    after_s = min(length_s + _WAVEFORM_MARGIN_S, remaining_s)
    return [
        _render_waveform(probe, label, (span_s[0] - before_s, span_s[0] + after_s), span_s)
        for label, (probe, span_s) in zip(("Questioned video", "Reference video"), pairs, strict=True)
    ]


def _render_waveform(probe: Probe, label: str, span_s: Span, marked_s: Span) -> Waveform:
    amplitudes = np.abs(read_excerpt(probe, span_s, _WAVEFORM_SAMPLE_RATE))
    peaks = np.array([part.max(initial=0) for part in np.array_split(amplitudes, _WAVEFORM_BIN_COUNT)])
    return Waveform(
        label,
        span_s,
        marked_s,
        (peaks / max(peaks.max(), 0.01)).tolist(),
        min(span_s[1], probe.media.duration_s),
    )
