"""Packs a comparison's per-frame alignment and masks compactly, as a batch keeps every result in memory."""

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.localization.components import ConnectedComponent
from forensictool.media.clip import Size
from forensictool.records import FrameMap

type Polygon = list[int]  # x0, y0, x1, y1, ... in pixels of the compared size

_FULL_RATE_OUTLINE_COUNT = 600  # with more masked frames than this, outlines are sampled
_MAX_OUTLINE_STRIDE = 5  # in frames


class UnpackedFrameMap(NamedTuple):
    matched_indices: np.ndarray  # (frame_count,) the original's frame index, or -1 if it was not compared
    transforms: np.ndarray  # (frame_count, 3, 3)
    outlines: dict[int, list[Polygon]]  # by frame index; each entry holds until the next


def pack_frame_map(
    matched_indices: np.ndarray,
    transforms: np.ndarray,
    components: Iterable[ConnectedComponent],
    compared_size: Size,
) -> FrameMap:
    """The arrays are as in `UnpackedFrameMap`. `components` are those of the reported regions."""
    components_by_frame: dict[int, list[ConnectedComponent]] = defaultdict(list)
    for component in components:
        components_by_frame[component.frame_index].append(component)
    stride = min(math.ceil(len(components_by_frame) / _FULL_RATE_OUTLINE_COUNT), _MAX_OUTLINE_STRIDE)
    scratch_mask = np.zeros(compared_size[::-1], np.uint8)
    outlines: dict[int, list[Polygon]] = {}
    for frame_index, current in components_by_frame.items():
        if frame_index % stride == 0 or len(current) != len(components_by_frame.get(frame_index - 1, ())):
            outlines[frame_index] = [
                polygon for component in current for polygon in _trace_outlines(component, scratch_mask)
            ]
        if frame_index + 1 not in components_by_frame:
            outlines[frame_index + 1] = []
    return FrameMap(
        zlib.compress(matched_indices.astype(np.int32).tobytes()),
        zlib.compress(transforms.astype(np.float32).tobytes()),
        zlib.compress(json.dumps(sorted(outlines.items())).encode()),
    )


def unpack_frame_map(frame_map: FrameMap) -> UnpackedFrameMap:
    return UnpackedFrameMap(
        np.frombuffer(zlib.decompress(frame_map.matched_indices), np.int32),
        np.frombuffer(zlib.decompress(frame_map.transforms), np.float32).reshape(-1, 3, 3),
        dict(json.loads(zlib.decompress(frame_map.outlines))),
    )


def _trace_outlines(component: ConnectedComponent, scratch_mask: np.ndarray) -> list[Polygon]:
    """`scratch_mask` is (H, W) uint8 at the compared size. It is all zeros before and after the call."""
    x, y, width, height = map(int, component.box)
    component.draw_mask(scratch_mask)
    crop = scratch_mask[y : y + height, x : x + width]
    contours = cv2.findContours(crop.copy(), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(x, y))[0]
    crop[:] = 0
    tolerance = max(1.0, min(width, height) / 100)
    return [cv2.approxPolyDP(contour, tolerance, True).ravel().tolist() for contour in contours]
