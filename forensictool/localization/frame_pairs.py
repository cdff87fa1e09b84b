"""Pairing each suspect frame with its best benign explanation from the original."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.segments import AlignedSegment
from forensictool.alignment.spatial import normalize_local_contrast
from forensictool.localization.color_model import IDENTITY_COLORS
from forensictool.localization.explanation_checks import FadeValidator, InterpolationDetector
from forensictool.localization.frame_mixing import FrameMix
from forensictool.localization.native import (
    Explanation,
    FrameSizes,
    NativePair,
    OriginalFrame,
    compute_compared_size,
)
from forensictool.localization.padding import get_valid_mask
from forensictool.localization.reference_thresholds import THRESHOLDS
from forensictool.localization.tracking import ModelTracker
from forensictool.media.clip import Clip, Size, limit_size
from forensictool.media.frame_reader import BufferedFrameReader
from forensictool.records import Span

MAX_WORKING_SIDE = 512  # pixels; the longest side at which the localizer compares frames
_NCC_SIDE = 256
_NCC_NOISE_VARIANCE = 0.01  # in normalized contrast; it gives two blank frames an NCC of 1
_MAX_SEED_STEP = 0.02  # of the original's side; a larger jump in the alignment's transform is a new framing
_MAX_FRAME_STEP_ERROR = 0.01  # from a whole number of original frames per suspect frame


@dataclass(frozen=True)
class FramePair:
    """A suspect frame and its best benign explanation, both (H, W, 3) RGB at the working size."""

    suspect: np.ndarray
    original: np.ndarray  # mixed, warped and photometrically matched; equal to `suspect` outside `valid_mask`
    valid_mask: np.ndarray  # (H, W) bool, read-only: the pixels that both frames show
    ncc: float
    is_explained: bool  # False if no benign model fits the frame as a whole
    explanation: Explanation

    @property
    def frame_index(self) -> int:
        """The frame index in the suspect."""
        return self.explanation.suspect.index

    @property
    def matched_index(self) -> int:
        """The frame index in the original; of a blend, that of the frame with the most weight."""
        return self.explanation.mix.dominant_index

    @property
    def transform(self) -> np.ndarray:
        """The homography from suspect to original coordinates, without any lens distortion."""
        return self.explanation.warp.transform

    def render_native(self, *, in_color: bool = False) -> NativePair:
        """Return the pair at the reader's `compared_size`: luma, or RGB if `in_color`, which is slower.

        It may be called from any thread, and decodes nothing. The result is not cached.
        """
        return self.explanation.render_native(in_color)


def get_working_size(suspect: Clip) -> Size:
    return limit_size(suspect.size, MAX_WORKING_SIDE)


def warp_original(frame: np.ndarray, transform: np.ndarray, size: Size) -> np.ndarray:
    """Warp an original `frame` onto a suspect frame of `size`, with bicubic interpolation."""
    return geometry.warp_image(frame, transform, size, cv2.INTER_CUBIC)


class FramePairReader:
    """Decodes the frame pairs of `segments`, except those near a corrupt span of either clip."""

    def __init__(self, suspect: Clip, original: Clip, segments: Sequence[AlignedSegment]) -> None:
        self._suspect, self._original = suspect, original
        working_size = get_working_size(suspect)
        self.compared_size = compute_compared_size(suspect.size, original.size, working_size, segments)
        self._sizes = FrameSizes(suspect.size, original.size, working_size, self.compared_size)
        self._subsegments = [subsegment for segment in segments for subsegment in segment.subsegments]
        suspect_indices, original_indices = (
            segments[0].suspect.frame_indices,
            segments[0].original.frame_indices,
        )
        # For each suspect frame, its subsegment index and matched frame index; -1 if it is not compared.
        self._matches = np.full((len(suspect), 2), -1, np.int32)
        corrupt_spans_s = original.corrupt_spans_s
        for subsegment_index, subsegment in enumerate(self._subsegments):
            rows = suspect_indices[subsegment.frames]
            self._matches[rows, 0] = subsegment_index
            self._matches[rows, 1] = original_indices[subsegment.matched_indices]
            original_times_s = subsegment.time_map.to_original_time(suspect.times_s[rows])
            self._matches[rows[_is_near_corruption(original_times_s, corrupt_spans_s)]] = -1
        self._matches[_is_near_corruption(suspect.times_s, suspect.corrupt_spans_s)] = -1
        self._reader = BufferedFrameReader(original)
        self._originals: dict[int, OriginalFrame] = {}

    def read_pairs(self) -> Iterator[FramePair]:
        """Yield the pairs in suspect order, tracking the benign models from frame to frame."""
        tracker, fades, interpolation = ModelTracker(self._sizes), FadeValidator(), InterpolationDetector()
        seed = None
        for frame in self._suspect.read_frames(np.flatnonzero(self._matches[:, 0] >= 0)):
            subsegment_index, matched_index = self._matches[frame.index].tolist()
            if frame.is_corrupt or not (originals := self._read_neighbors(matched_index)):
                continue
            subsegment = self._subsegments[subsegment_index]
            is_discontinuous = seed is None or bool(
                np.abs(seed - subsegment.transform).max() > _MAX_SEED_STEP
            )
            seed, suspect = subsegment.transform, frame.render(self._sizes.working)
            explanation, converted = tracker.explain_frame(
                frame, suspect, originals, matched_index, seed, is_discontinuous
            )
            if not (is_fade_valid := fades.validate_frame(explanation, converted)):
                explanation = replace(explanation, colors=IDENTITY_COLORS, is_graded_before_mixing=False)
                converted = explanation.render_registered()
            pair = _build_pair(explanation, suspect, converted)
            is_interpolated = self._is_resampled(subsegment.time_map.speed) and interpolation.is_interpolated(
                explanation, suspect, pair.original, tracker.compute_motion_mask()
            )
            yield pair if is_fade_valid and not is_interpolated else replace(pair, is_explained=False)

    def rematch_pair(self, pair: FramePair, mask: np.ndarray) -> FramePair | None:
        """Return `pair` with a neighboring original frame, if one fits much better in `mask`, (H, W) bool."""
        if not mask.any() or not pair.is_explained:
            return None
        x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
        roi = np.s_[max(0, y - 8) : y + height + 8, max(0, x - 8) : x + width + 8]

        def compute_descriptor(rgb: np.ndarray) -> np.ndarray:
            return normalize_local_contrast(cv2.cvtColor(rgb[roi], cv2.COLOR_RGB2GRAY))[mask[roi]]

        current, descriptor = pair.explanation, compute_descriptor(pair.suspect)
        mixes = dict.fromkeys([current.mix, *(FrameMix((index,)) for index in current.originals)])
        alternatives = [replace(current, mix=mix, is_graded_before_mixing=False) for mix in mixes]
        images = [alternative.render_registered() for alternative in alternatives]
        residuals = [np.square(compute_descriptor(image) - descriptor).mean() for image in images]
        best = int(np.argmin(residuals))
        if residuals[best] >= THRESHOLDS.max_rematch_residual_ratio * residuals[0]:
            return None
        return _build_pair(
            alternatives[best], pair.suspect, current.colors.match_colors(images[best], pair.suspect)
        )

    def _read_neighbors(self, matched_index: int) -> dict[int, OriginalFrame]:
        """Return the run of intact original frames around `matched_index`; empty if that frame is corrupt."""
        radius = THRESHOLDS.rematch_radius_frames
        previous, self._originals = self._originals, {}
        for index in range(
            max(0, matched_index - radius), min(len(self._original), matched_index + radius + 1)
        ):
            if index in previous:
                self._originals[index] = previous[index]
            elif frame := self._reader.read_frame(index):
                self._originals[index] = OriginalFrame(frame)
            elif index > matched_index:
                break
            else:
                self._originals.clear()
        return self._originals if matched_index in self._originals else {}

    def _is_resampled(self, speed: float) -> bool:
        """Return whether suspect frames fall between the original's, when it is played at `speed`."""
        step = abs(speed) * self._suspect.frame_duration_s / (self._original.frame_duration_s or 1)
        return abs(step - round(step)) > _MAX_FRAME_STEP_ERROR


def _build_pair(explanation: Explanation, suspect: np.ndarray, converted: np.ndarray) -> FramePair:
    """`converted` is the registered original in the suspect's colors, at the working size."""
    _, reference, valid_mask = explanation.complete_pair(suspect, converted)
    ncc = _compute_ncc(suspect, converted, explanation)
    valid_mask = np.ones(suspect.shape[:2], bool) if valid_mask is None else valid_mask
    return FramePair(suspect, reference, valid_mask, ncc, ncc > THRESHOLDS.min_aligned_ncc, explanation)


def _compute_ncc(suspect: np.ndarray, converted: np.ndarray, explanation: Explanation) -> float:
    """Return the NCC of the two contrast-normalized RGB frames, inside the area that both show."""
    size = limit_size(geometry.get_image_size(suspect), _NCC_SIDE)
    first, second = (
        normalize_local_contrast(cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size))
        for rgb in (suspect, converted)
    )
    valid_mask = get_valid_mask(explanation.warp, explanation.padding, size, 3)
    pixels = np.stack(
        [first.ravel(), second.ravel()] if valid_mask is None else [first[valid_mask], second[valid_mask]]
    )
    if not pixels.size:
        return 0.0
    covariance = pixels @ pixels.T / pixels.shape[1] + _NCC_NOISE_VARIANCE
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))


def _is_near_corruption(times_s: np.ndarray, corrupt_spans_s: list[Span]) -> np.ndarray:
    """The margin is needed because a decoder may report corruption a frame or two late."""
    starts_s, ends_s = np.reshape(corrupt_spans_s, (-1, 2)).T
    margin_s = THRESHOLDS.corrupt_frame_margin_s
    return starts_s.searchsorted(times_s + margin_s) > ends_s.searchsorted(times_s - margin_s)
