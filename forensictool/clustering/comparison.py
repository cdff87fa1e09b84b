"""Comparing a few frames of one copy with its group's reference copy."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.spatial import compute_ncc, refine_transform
from forensictool.clustering.detail import BAND_COUNT, compare_detail
from forensictool.clustering.layout import Placement
from forensictool.clustering.overlays import measure_overlays
from forensictool.clustering.thresholds import THRESHOLDS
from forensictool.media.clip import Clip, Frame, Size, limit_size
from forensictool.media.proxy import INDEX_FPS

_SAMPLE_COUNT = 4
_MATCHING_SIDE, _OVERLAY_SIDE, _MAX_DETAIL_SIDE = 160, 320, 3840  # pixels
_SEARCH_RADIUS_S = 0.13
_MARGIN = 3  # pixels at `_OVERLAY_SIDE`


@dataclass(frozen=True, eq=False)
class Comparison:
    """A copy relative to the reference, in the area that both show. The defaults describe the reference."""

    overlay_fraction: float = 0.0  # covered in the copy and not in the reference
    reference_overlay_fraction: float = 0.0  # the reverse
    detail_db: np.ndarray = field(default_factory=lambda: np.zeros(BAND_COUNT))  # from coarse to fine
    chroma_ratio: float = 1.0


def compare_copies(
    clip: Clip, placement: Placement, reference_clip: Clip, reference: Placement
) -> Comparison | None:
    """Return how `clip` differs from `reference_clip`, or None if they have no frame in common."""
    transform = np.linalg.inv(reference.transform) @ placement.transform
    overlay_fractions, chroma_ratios = [], []
    details_db: list[np.ndarray] = []
    reference_times_s = _select_samples(clip, placement, reference)
    for frame in clip.read_frames(reference_times_s):
        window = reference_clip.find_frame_indices(
            reference_times_s[frame.index] + np.array([-_SEARCH_RADIUS_S, _SEARCH_RADIUS_S])
        )
        candidates = [
            candidate
            for candidate in reference_clip.read_frames(range(window[0], window[1] + 1))
            if not candidate.is_corrupt
        ]
        if frame.is_corrupt or not candidates:
            continue
        small = _render_gray(frame, clip.size, _MATCHING_SIDE)
        matched = max(
            candidates,
            key=lambda other: compute_ncc(
                small, _render_gray(other, reference_clip.size, _MATCHING_SIDE), transform
            ),
        )
        rgb = frame.render(size := limit_size(clip.size, _OVERLAY_SIDE))
        gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        reference_rgb = matched.render(limit_size(reference_clip.size, 2 * _OVERLAY_SIDE))
        reference_gray = cv2.cvtColor(reference_rgb, cv2.COLOR_RGB2GRAY)
        refined = refine_transform(gray, reference_gray, transform, (1.5,) if details_db else (3, 1.5))
        is_valid = _compute_picture_mask(placement, geometry.IDENTITY, size) & _compute_picture_mask(
            reference, refined, size
        )
        if is_valid.mean() < 0.02 or compute_ncc(gray, reference_gray, refined, 2) < THRESHOLDS.min_frame_ncc:
            continue
        transform = refined
        warped = geometry.warp_image(reference_rgb, transform, size)
        fractions, is_overlay = measure_overlays(gray, cv2.cvtColor(warped, cv2.COLOR_RGB2GRAY), is_valid)
        overlay_fractions.append(fractions)
        chroma, reference_chroma = (
            np.median(np.ptp(image[is_valid][::7], axis=1)) + 1 for image in (rgb, warped)
        )
        chroma_ratios.append(chroma / reference_chroma)
        native, native_reference = (
            _render_gray(item, source.size, _MAX_DETAIL_SIDE)
            for item, source in ((frame, clip), (matched, reference_clip))
        )
        details_db.append(compare_detail(native, native_reference, transform, is_valid & ~is_overlay))
    if not sum(map(len, details_db)):
        return None
    # An overlay must show in two frames, since one frame's motion can differ.
    own, others = np.sort(overlay_fractions, axis=0)[-2:][0].tolist()
    return Comparison(
        own, others, np.median(np.concatenate(details_db), axis=0), float(np.median(chroma_ratios))
    )


def _select_samples(clip: Clip, placement: Placement, reference: Placement) -> dict[int, float]:
    """Return the reference's time (s) for each of a few frame indices of `clip`."""
    order = reference.common_times_s.argsort()
    sorted_s = reference.common_times_s[order]
    nearest = order[np.searchsorted((sorted_s[1:] + sorted_s[:-1]) / 2, placement.common_times_s)]
    errors_s = placement.common_times_s - reference.common_times_s[nearest]
    shared = np.flatnonzero(np.abs(errors_s) <= max(1, reference.speed) / INDEX_FPS)
    if len(shared):
        shared = shared[((np.arange(_SAMPLE_COUNT) + 0.5) * len(shared) / _SAMPLE_COUNT).astype(int)]
    times_s = reference.times_s[nearest[shared]] + errors_s[shared] / reference.speed
    return dict(
        zip(clip.find_frame_indices(placement.times_s[shared]).tolist(), times_s.tolist(), strict=True)
    )


def _render_gray(frame: Frame, size: Size, max_side: int) -> np.ndarray:
    return cv2.cvtColor(frame.render(limit_size(size, max_side)), cv2.COLOR_RGB2GRAY)


def _compute_picture_mask(placement: Placement, transform: np.ndarray, size: Size) -> np.ndarray:
    """Return the pixels of `size` that `transform` maps into the picture of `placement`."""
    to_picture = np.linalg.inv(geometry.make_crop_transform(*placement.picture)) @ transform
    return geometry.compute_valid_mask(to_picture, size, _MARGIN)
