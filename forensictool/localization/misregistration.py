"""Recognizing a region that is only an error of the estimated warp."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.localization.frame_mixing import FrameMix
from forensictool.localization.frame_pairs import FramePair
from forensictool.localization.masks import resize_mask
from forensictool.localization.registration import Registrar
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.localization.warping import Warp

_MARGIN_PIXELS = 32  # of context around the region, at the working size
_HALO_PIXELS = 8  # around the region, where its own residual fades out
_SIGMAS = (4, 2, 1)


def is_misregistered(pair: FramePair, mask: np.ndarray) -> bool:
    """Return whether one affine correction of the surroundings of `mask` removes most of its residual.

    `mask` is (H, W) uint8 at the compared size. Replaced content has no such correction, and an object
    that was moved has one that its surroundings contradict. The adjacent original frames are tried too,
    because a warp that absorbs the camera's motion pairs the wrong one, and whatever else moves then differs.
    """
    if pair.explanation.warp.is_rigid:
        return False
    mask = resize_mask(mask, pair.explanation.sizes.working) * pair.valid_mask
    x, y, width, height = cv2.boundingRect(mask)
    if not width:
        return False
    top, left = max(0, y - _MARGIN_PIXELS), max(0, x - _MARGIN_PIXELS)
    window = np.s_[top : y + height + _MARGIN_PIXELS, left : x + width + _MARGIN_PIXELS]
    suspect, *references = (
        cv2.cvtColor(rgb[window], cv2.COLOR_RGB2GRAY)
        for rgb in (pair.suspect, pair.original, *_render_adjacent_frames(pair))
    )
    registrar, is_inside = Registrar(suspect), mask[window] > 0
    is_outside = cv2.dilate(mask[window], None, iterations=_HALO_PIXELS) == 0

    def sum_errors(reference: np.ndarray) -> tuple[float, float]:
        """Return the squared residual inside and outside the region."""
        errors = np.square(cv2.GaussianBlur(cv2.subtract(suspect, reference, dtype=cv2.CV_32F), (5, 5), 1))
        return errors[is_inside].sum(), errors[is_outside].sum()

    inside_error, outside_error = sum_errors(references[0])
    for reference in references:
        correction = registrar.refine_warp(reference, Warp(np.eye(3)), _SIGMAS)
        inside, outside = sum_errors(correction.warp_image(reference, geometry.get_image_size(suspect)))
        # Plain surroundings contradict no correction, so a large one needs their support.
        displacement = geometry.compute_max_displacement(correction.transform, np.eye(3)) * max(suspect.shape)
        if displacement > THRESHOLDS.max_unsupported_correction_pixels and outside >= outside_error / 2:
            continue
        if inside + max(0, outside - outside_error) < THRESHOLDS.max_misregistered_error_ratio * inside_error:
            return True
    return False


def _render_adjacent_frames(pair: FramePair) -> Iterator[np.ndarray]:
    """Yield the references that the frames next to the matched one give, in the suspect's colors."""
    for index in (pair.matched_index - 1, pair.matched_index + 1):
        if index in pair.explanation.originals:
            other = replace(pair.explanation, mix=FrameMix((index,)))
            yield other.complete_pair(pair.suspect, other.render_converted(pair.suspect)).reference
