"""Finding the frame of an original that a single image shows."""

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.segments import AlignedSegment, LinearSubsegment
from forensictool.alignment.spatial import normalize_local_contrast, refine_transform
from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.verification import Assessment, assess_segments
from forensictool.media.proxy import ProxyVideo

_SEED_RADIUS_S = 1.0
_MAX_FRAME_COUNT = 400
_INSET, _SEARCH_MARGIN = 5, 10  # pixels
_PEAK_COUNT, _MATCHED_PEAK_COUNT = 3, 10
_MAX_ROUNDS = 2


def find_moment(assessment: Assessment, seeds: np.ndarray) -> Assessment:
    """Return `assessment` of a single image, or a better one at a frame near any of `seeds`.

    A transform favors the frame that it was fitted to, because it absorbs the camera's drift. So each frame
    gets its own translation, and the best few their own transform. `seeds` is as for `align_proxies`.
    """
    for _ in range(_MAX_ROUNDS):
        previous, assessment = assessment, _select_best(assessment, seeds, _PEAK_COUNT)
        # Scenes repeat, so a match is compared with more frames. A rejected image gets no further chances.
        if assessment.match:
            return _select_best(assessment, seeds, _MATCHED_PEAK_COUNT)
        if assessment is previous:
            break
    return assessment


def _select_best(assessment: Assessment, seeds: np.ndarray, peak_count: int) -> Assessment:
    segments = _propose_segments(assessment.closest, seeds, peak_count) if assessment.closest else []
    assessments = [assessment, *(assess_segments([segment]) for segment in segments)]
    return max(assessments, key=lambda item: (bool(item.match), item.logit))


def _propose_segments(segment: AlignedSegment, seeds: np.ndarray, peak_count: int) -> list[AlignedSegment]:
    suspect, original, transform = segment.suspect, segment.original, segment.subsegments[0].transform
    frame, size = suspect.read_gray_frame(0), geometry.get_image_size(original.read_gray_frame(0))
    inverse = np.linalg.inv(transform)
    x, y, width, height = cv2.boundingRect(geometry.compute_valid_mask(inverse, size).astype(np.uint8))
    if min(width, height) <= 4 * _INSET:
        return []
    warped = normalize_local_contrast(geometry.warp_image(frame, inverse, size))
    template = warped[y + _INSET : y + height - _INSET, x + _INSET : x + width - _INSET]
    left, top = max(0, x - _SEARCH_MARGIN), max(0, y - _SEARCH_MARGIN)
    area = np.s_[top : y + height + _SEARCH_MARGIN, left : x + width + _SEARCH_MARGIN]
    peaks = {}
    for column in _select_frames(original, seeds):
        image = normalize_local_contrast(original.read_gray_frame(column)[area])
        _, ncc, _, corner = cv2.minMaxLoc(cv2.matchTemplate(image, template, cv2.TM_CCORR_NORMED))
        peaks[column] = ncc, (corner[0] + left - x - _INSET, corner[1] + top - y - _INSET)

    candidates: list[AlignedSegment] = []
    columns: list[int] = []
    for column in sorted(peaks, key=lambda column: -peaks[column][0]):
        if len(columns) < peak_count and all(abs(column - other) > 1 for other in columns):
            columns.append(column)
            shift_x, shift_y = np.divide(peaks[column][1], size).tolist()
            initial = geometry.make_crop_transform(shift_x, shift_y, 1, 1) @ transform
            refined = refine_transform(frame, original.read_gray_frame(column), initial, (1.5,))
            time_map = LinearTimeMap(float(original.times_s[column] - suspect.times_s[0]), 1, 0)
            subsegment = LinearSubsegment(range(1), time_map, refined, np.array([column]))
            candidates.append(AlignedSegment(suspect, original, (subsegment,)))
    return candidates


def _select_frames(original: ProxyVideo, seeds: np.ndarray) -> list[int]:
    """Return the sorted frame indices around the nearest `seeds`, up to about `_MAX_FRAME_COUNT`."""
    columns: set[int] = set()
    for time_s in seeds[seeds[:, 2].argsort(kind="stable"), 1]:
        first, last = original.find_nearest_indices(time_s + np.array([-1, 1]) * _SEED_RADIUS_S)
        if len(columns) < _MAX_FRAME_COUNT:
            columns.update(range(first, last + 1))
    return sorted(columns)
