"""Renders the images of a report, as data URLs. Runs in a worker, since it decodes the evidence.

A file that is missing or has changed since it was analysed gives no images.
"""

import base64
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.analyses.base import AlignmentImages, PairImages, ReportImage
from forensictool.analyses.context import JobContext
from forensictool.detection.faces.crop import crop_face
from forensictool.detection.saliency_maps import get_saliency_mapper
from forensictool.inference.model_file import ModelFile, find_used_detector
from forensictool.localization.frame_pairs import MAX_WORKING_SIDE, warp_original
from forensictool.localization.photometric import match_photometry
from forensictool.localization.side_by_side import overlay_mask
from forensictool.media.clip import limit_size
from forensictool.records import (
    Detection,
    Face,
    Fingerprint,
    KeyFrames,
    Localization,
    Match,
    Result,
    Segment,
    View,
)

QUESTIONED_LABEL = "Questioned video (not enhanced)"
REFERENCE_LABEL = "Reference video (not enhanced)"

_MAX_FACE_COUNT = 12  # of one file that get images
_KEY_FRAME_COUNT = 4
_MAX_CROP_COUNT = 3
_CROP_SIDE = 224
_MAX_FRAME_SIDE = 800
_CONTEXT_OFFSETS_S = (0.5, 2.0)  # before and after an excerpt


class DecodedFrame(NamedTuple):
    rgb: np.ndarray
    time_s: float
    frame_index: int

    def to_image(self, label: str, processed: np.ndarray | None = None) -> ReportImage:
        """Encode the frame, or the (H, W, 3) RGB image `processed` that was derived from it."""
        rgb = self.rgb if processed is None else processed
        resized = cv2.resize(
            rgb, limit_size(geometry.get_image_size(rgb), _MAX_FRAME_SIDE), interpolation=cv2.INTER_AREA
        )
        jpeg = cv2.imencode(".jpg", resized[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
        data_url = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        return ReportImage(data_url, label, self.time_s, self.frame_index, rgb.shape[1] / rgb.shape[0])


def render_key_frames(context: JobContext, result: KeyFrames) -> list[ReportImage]:
    frames = decode_frames(context, result.file, result.sha256, [saved.frame for saved in result.frames])
    return [frame.to_image("Key frame") for frame in frames.values()]


def render_sampled_frames(context: JobContext, result: Result) -> list[ReportImage]:
    """Return frames that are evenly spaced over `result.file`."""
    if not context.has_sha256(result.file, result.sha256):
        return []
    with context.open_decoder(result.file) as clip:
        frame_indices = clip.sample_uniformly(_KEY_FRAME_COUNT).tolist()
    frames = decode_frames(context, result.file, result.sha256, frame_indices)
    return [frame.to_image(QUESTIONED_LABEL) for frame in frames.values()]


def render_face_images(
    context: JobContext, result: Detection, with_saliency: bool = True
) -> list[list[ReportImage]]:
    """Return, for each face, crops of its highest-scoring samples, and the saliency maps of the first.

    The maps need torch, which takes seconds to import.
    """
    detector = find_used_detector([result.method]) if with_saliency else None
    return [_render_face(context, result, face, detector) for face in result.faces[:_MAX_FACE_COUNT]]


def render_alignment_images(
    context: JobContext,
    result: Result,
    original: Fingerprint,
    alignment: Localization | Match,
) -> AlignmentImages:
    return AlignmentImages(
        _render_pair(context, result, original, alignment.view) if alignment.view else None,
        _render_surroundings(context, original, alignment.segments),
    )


def _render_face(
    context: JobContext, result: Detection, face: Face, detector: ModelFile | None
) -> list[ReportImage]:
    start_s, end_s = face.suspect_s
    samples = [sample for sample in face.samples if start_s <= sample.time_s <= end_s]
    samples = sorted(samples, key=lambda sample: -sample.score)[:_MAX_CROP_COUNT]
    frames = decode_frames(context, result.file, result.sha256, [sample.frame for sample in samples])
    if len(frames) < len(samples):
        return []
    crops = [crop_face(frames[sample.frame].rgb, sample.box, _CROP_SIDE) for sample in samples]
    images = [
        frames[sample.frame].to_image(f"Face (not enhanced), score {sample.score:.2f}", crop)
        for sample, crop in zip(samples, crops, strict=True)
    ]
    if not detector:
        return images
    frame, crop = frames[samples[0].frame], crops[0]
    saliency = get_saliency_mapper(detector).compute_saliency(frame.rgb, face, samples[0])
    grad_cam, mask = (
        cv2.convertScaleAbs(crop_face(values, samples[0].box, _CROP_SIDE).clip(0), alpha=255)
        for values in (saliency.grad_cam, saliency.mask)
    )
    heatmap = cv2.applyColorMap(grad_cam, cv2.COLORMAP_INFERNO)[..., ::-1]
    # Red on a face reads as an accusation, and the mask also covers some genuine faces.
    if face.outcome == "manipulated":
        mask_image = frame.to_image("Processed: estimated mask", overlay_mask(crop, mask))
    else:
        mask_image = frame.to_image("Processed: estimated mask alone; not a finding", np.dstack([mask] * 3))
    return [
        images[0],
        frame.to_image("Processed: Grad-CAM", crop // 2 + heatmap // 2),
        mask_image,
        *images[1:],
    ]


def _render_pair(context: JobContext, result: Result, original: Fingerprint, view: View) -> PairImages | None:
    suspect = decode_frames(context, result.file, result.sha256, [view.frame]).get(view.frame)
    sources = decode_frames(context, original.path, original.sha256, [view.original_frame])
    if not suspect or not (source := sources.get(view.original_frame)):
        return None
    size, transform = (
        limit_size(geometry.get_image_size(suspect.rgb), MAX_WORKING_SIDE),
        np.reshape(view.placement, (3, 3)),
    )
    resized = cv2.resize(suspect.rgb, size, interpolation=cv2.INTER_AREA)
    is_valid = geometry.compute_valid_mask(transform, size, 2)
    [aligned] = match_photometry(warp_original(source.rgb, transform, size)[None], resized[None], is_valid)
    crop_outline = None
    is_kept = geometry.compute_valid_mask(np.linalg.inv(transform), geometry.get_image_size(source.rgb))
    if is_kept.mean() < 0.97:
        contours = cv2.findContours(is_kept.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        outlined = cv2.drawContours(
            source.rgb.copy(), contours, -1, (255, 220, 0), max(2, len(is_kept) // 150)
        )
        label = "Reference video: everything outside the yellow line was cropped away"
        crop_outline = source.to_image(label, outlined)
    label = "Reference video (aligned, colours matched)"
    return PairImages(
        suspect.to_image(QUESTIONED_LABEL),
        source.to_image(REFERENCE_LABEL),
        source.to_image(label, aligned * is_valid[..., None]),
        crop_outline,
    )


def _render_surroundings(
    context: JobContext, original: Fingerprint, segments: Sequence[Segment]
) -> list[ReportImage]:
    """Return frames of the original from just before and after `segments`, and from inside each cut."""
    if not context.has_sha256(original.path, original.sha256):
        return []
    spans_s = sorted(sorted(segment.original_s) for segment in segments)
    start_s, end_s = spans_s[0][0], max(end_s for _, end_s in spans_s)
    cuts_s = [
        (before[1] + after[0]) / 2 for before, after in pairwise(spans_s) if after[0] - before[1] > 0.25
    ]
    labels_by_time = {start_s - offset_s: "Before the excerpt" for offset_s in reversed(_CONTEXT_OFFSETS_S)}
    labels_by_time |= dict.fromkeys(cuts_s[:4], "Left out of the middle")
    labels_by_time |= {end_s + offset_s: "After the excerpt" for offset_s in _CONTEXT_OFFSETS_S}
    with context.open_decoder(original.path) as clip:
        frame_indices = clip.find_frame_indices(list(labels_by_time)).tolist()
        labels = {
            frame_index: label
            for frame_index, label in zip(frame_indices, labels_by_time.values(), strict=True)
            if not any(
                first_s - 0.1 <= clip.times_s[frame_index] < last_s + 0.1 for first_s, last_s in spans_s
            )
        }
    frames = decode_frames(context, original.path, original.sha256, labels)
    return [frame.to_image(labels[frame_index]) for frame_index, frame in frames.items()]


def decode_frames(
    context: JobContext, path: Path, sha256: str | None, frame_indices: Iterable[int]
) -> dict[int, DecodedFrame]:
    if not context.has_sha256(path, sha256):
        return {}
    with context.open_decoder(path) as clip:
        return {
            frame.index: DecodedFrame(frame.render(clip.size), frame.time_s, frame.index)
            for frame in clip.read_frames(frame_indices)
        }
