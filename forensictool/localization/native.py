"""Rendering the explanation of a suspect frame at any size, up to the full compared resolution."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import Interpolation

from forensictool.alignment import geometry
from forensictool.alignment.segments import AlignedSegment, get_longest_subsegment
from forensictool.localization.color_model import ColorModel
from forensictool.localization.fields import match_interpolated_field
from forensictool.localization.frame_mixing import FrameMix, fit_comb
from forensictool.localization.padding import Padding, get_valid_mask
from forensictool.localization.reference_thresholds import THRESHOLDS
from forensictool.localization.sharpness import match_sharpness
from forensictool.localization.warping import Warp
from forensictool.media.clip import Frame, Size, limit_size

MAX_COMPARED_SIDE = 3840  # pixels
_MIN_UPSCALING = 1.1  # of the original, from which the suspect is compared at less than its own size
_VALID_MARGIN_PIXELS = 2  # at the working size


class NativePair(NamedTuple):
    """A suspect frame and its reference at one size: uint8, (H, W) luma or (H, W, 3) RGB."""

    suspect: np.ndarray
    reference: np.ndarray  # registered and photometrically matched; equal to `suspect` outside `valid_mask`
    valid_mask: np.ndarray | None  # (H, W) bool: the pixels that both frames show; None if all are


class FrameSizes(NamedTuple):
    suspect: Size
    original: Size
    working: Size
    compared: Size


@dataclass(frozen=True)
class OriginalFrame:
    """A decoded frame of the original, with the small images that successive suspect frames share."""

    frame: Frame
    _images: dict[Size, np.ndarray] = field(default_factory=dict)

    def get_rgb(self, size: Size) -> np.ndarray:
        """Return the cached frame at `size`, which must not be modified."""
        if size not in self._images:
            self._images[size] = self.frame.render(size)
        return self._images[size]


@dataclass(frozen=True)
class Explanation:
    """How benign conversions produce the frame `suspect` from `originals`, which is keyed by frame index."""

    suspect: Frame
    originals: Mapping[int, OriginalFrame]
    sizes: FrameSizes
    source_size: Size  # at which an original frame is warped to the working size
    mix: FrameMix
    warp: Warp
    colors: ColorModel
    padding: Padding
    is_graded_before_mixing: bool = False  # the order matters under tone curves and clipping

    def get_valid_mask(self, size: Size) -> np.ndarray | None:
        """Return the read-only (H, W) bool mask of the pixels that both frames show, or None if all."""
        margin = round(_VALID_MARGIN_PIXELS * max(1, max(size) / max(self.sizes.working)))
        return get_valid_mask(self.warp, self.padding, size, margin)

    def render_registered(self) -> np.ndarray:
        """Return the mixed and warped original at the working size, as RGB in its own colors."""
        return self._render_mix(self.sizes.working, self._get_working_rgb)

    def render_converted(self, suspect: np.ndarray, registered: np.ndarray | None = None) -> np.ndarray:
        """Return `render_registered()`, given as `registered` if known, in the colors of `suspect`."""
        if self.is_graded_before_mixing:
            return self._render_mix(self.sizes.working, self._get_working_rgb, self.colors.convert_colors)
        return self.colors.match_colors(
            self.render_registered() if registered is None else registered, suspect
        )

    def complete_pair(self, suspect: np.ndarray, converted: np.ndarray) -> NativePair:
        """Match the sharpness of `converted`, a registered original in the colors of `suspect`."""
        valid_mask = self.get_valid_mask(geometry.get_image_size(suspect))
        reference = filtered = match_sharpness(converted, suspect, valid_mask)
        if filtered is not converted:
            # An encoder blurs texture but keeps strong edges, so a pixel may be filtered in part.
            lower, upper = cv2.min(converted, filtered), cv2.max(converted, filtered)
            reference = cv2.min(cv2.max(suspect, lower), upper)
        if valid_mask is not None:
            reference = cv2.copyTo(reference, valid_mask.view(np.uint8), suspect.copy())
        if len(suspect) == self.sizes.suspect[1] > 1:
            reference = match_interpolated_field(suspect, reference)
        return NativePair(suspect, reference, valid_mask)

    def render_native(self, in_color: bool) -> NativePair:
        """Return the pair at the compared size, as RGB if `in_color` and otherwise as luma."""
        size = self.sizes.compared
        frames = self.suspect, *(self.originals[index].frame for index in self.mix.indices)
        has_same_luma = self.colors.luma_adjustment and all(
            frame.render_luma and frame.luma_matrix == self.suspect.luma_matrix for frame in frames
        )
        if has_same_luma and not in_color:
            gain, offset = self.colors.luma_adjustment or (1, 0)
            luma = self._render_mix(size, self._render_original_luma)
            return self.complete_pair(
                _render_luma(self.suspect, size), cv2.addWeighted(luma, gain, luma, 0, offset)
            )
        suspect = self.suspect.render(size)
        if self.is_graded_before_mixing:
            converted = self._render_mix(size, self._render_original_rgb, self.colors.convert_colors)
        else:
            converted = self.colors.match_colors(self._render_mix(size, self._render_original_rgb), suspect)
        if not in_color:
            suspect, converted = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (suspect, converted))
        return self.complete_pair(suspect, converted)

    def fit_fields(self) -> Explanation:
        """Return this explanation with its two frames woven as fields, if the suspect shows their comb."""
        size, best, best_evidence = self.sizes.suspect, self, THRESHOLDS.min_comb_correlation
        render = cache(self._render_original_luma)
        suspect, blended = _render_luma(self.suspect, size), self._render_mix(size, render)
        has_same_rows = self.warp.is_rigid and size == self.sizes.original and self.warp.transform[0, 0]
        for is_woven_after_scaling in (True,) if has_same_rows else (True, False):
            mix = replace(self.mix, comb=0.5, is_woven_after_scaling=is_woven_after_scaling)
            multiple, evidence = fit_comb(suspect, blended, replace(self, mix=mix)._render_mix(size, render))
            if evidence > best_evidence:
                comb = float(np.clip(multiple, -1, 1)) / 2
                best, best_evidence = replace(self, mix=replace(mix, comb=comb)), evidence
        return best

    def _get_working_rgb(self, index: int, size: Size) -> np.ndarray:
        original = self.originals[index]
        return original.frame.render(size) if self.mix.comb else original.get_rgb(self.source_size)

    def _render_original_rgb(self, index: int, size: Size) -> np.ndarray:
        return self.originals[index].frame.render(size)

    def _render_original_luma(self, index: int, size: Size) -> np.ndarray:
        return _render_luma(self.originals[index].frame, size)

    def _render_mix(
        self,
        size: Size,
        render: Callable[[int, Size], np.ndarray],
        convert: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Return the warped mix at `size`, of the frames that `render` gives for an index and a source size.

        `convert` is applied to each warped frame before mixing, or to their weave if that precedes the warp.
        """
        # A comb aliases when it is scaled, so it goes through the suspect's size, as the suspect did.
        warped_size = self.sizes.suspect if self.mix.comb else size
        source_size = self.warp.compute_source_size(self.sizes.original, warped_size)

        def warp_source(source: np.ndarray) -> np.ndarray:
            warped = self.warp.warp_image(source, warped_size)
            return convert(warped) if convert else warped

        if self.mix.is_woven_after_scaling:
            mixed = self.mix.weave_fields(lambda index: warp_source(render(index, source_size)))
        elif self.mix.comb:
            woven = self.mix.weave_fields(lambda index: render(index, self.sizes.original))
            mixed = warp_source(_scale_image(woven, source_size, Interpolation.BICUBIC))
        elif convert:
            mixed = self.mix.blend_frames(lambda index: warp_source(render(index, source_size)))
        else:
            mixed = warp_source(self.mix.blend_frames(lambda index: render(index, source_size)))
        return _scale_image(mixed, size, Interpolation.AREA if mixed.ndim == 3 else Interpolation.BICUBIC)


def compute_compared_size(
    suspect_size: Size, original_size: Size, min_size: Size, segments: Sequence[AlignedSegment]
) -> Size:
    """Return `suspect_size`, reduced to the original's pixel density, but not below `min_size`."""
    transform = get_longest_subsegment(part for segment in segments for part in segment.subsegments).transform
    scale = geometry.decompose_transform(transform, suspect_size, original_size).scale
    side = max(suspect_size) if scale < _MIN_UPSCALING else round(max(suspect_size) / scale)
    return limit_size(suspect_size, min(max(side, *min_size), MAX_COMPARED_SIDE))


def _render_luma(frame: Frame, size: Size) -> np.ndarray:
    return (
        frame.render_luma(size) if frame.render_luma else cv2.cvtColor(frame.render(size), cv2.COLOR_RGB2GRAY)
    )


def _scale_image(image: np.ndarray, size: Size, interpolation: Interpolation) -> np.ndarray:
    """Scale with swscale, whose filters alias as those of the decoded frames do."""
    if geometry.get_image_size(image) == size:
        return image
    frame = av.VideoFrame.from_ndarray(image, "rgb24" if image.ndim == 3 else "gray")
    return np.ascontiguousarray(frame.reformat(*size, interpolation=interpolation, threads=1).to_ndarray())
