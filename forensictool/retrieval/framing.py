"""Finding the picture inside a screenshot or a framed video, and cropping it before it is downscaled."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.segments import AlignedSegment, get_longest_subsegment
from forensictool.alignment.spatial import compute_gradient, normalize_local_contrast
from forensictool.media.clip import Clip, Frame, Size, limit_size
from forensictool.media.proxy import ProxyVideo, build_analysis_proxy
from forensictool.metrics import compute_correlation
from forensictool.records import Box
from forensictool.retrieval.picture_in_picture import detect_insets
from forensictool.retrieval.thresholds import THRESHOLDS

_DETECTION_SIDE = 512  # pixels
_EDGE_WIDTH = 2  # pixels at that size
_SURROUNDINGS_MARGIN = 3  # pixels of a proxy
_SAMPLED_FRAME_COUNT = 3
_BACKGROUND_COUNT = 2  # the page, and the bars of a player or a header


class FramedPicture(NamedTuple):
    proxy: ProxyVideo  # of the picture alone, with the frames of the whole suspect's proxy
    clip: Clip  # of the picture alone
    box: Box  # in fractions of the suspect's frame

    def restore_frame(self, segment: AlignedSegment, suspect: ProxyVideo) -> AlignedSegment:
        """Return `segment` of this picture as a segment of the whole `suspect`."""
        to_picture = np.linalg.inv(geometry.make_crop_transform(*self.box))
        subsegments = (replace(part, transform=part.transform @ to_picture) for part in segment.subsegments)
        return AlignedSegment(suspect, segment.original, tuple(subsegments))

    def is_part_of_scene(self, segment: AlignedSegment, suspect: ProxyVideo) -> bool:
        """Return whether the original of this picture's `segment` continues around it in `suspect`.

        The box is then a window or a wall, which may be equal while the rest of the scene differs.
        """
        subsegment = get_longest_subsegment(self.restore_frame(segment, suspect).subsegments)
        middle = len(subsegment.frames) // 2
        frame = suspect.read_gray_frame(subsegment.frames[middle])
        size, margin = geometry.get_image_size(frame), _SURROUNDINGS_MARGIN
        is_outside = geometry.compute_valid_mask(subsegment.transform, size, margin)
        x, y, width, height = np.multiply(self.box, size * 2).round().astype(int).tolist()
        is_outside[max(0, y - margin) : y + height + margin, max(0, x - margin) : x + width + margin] = False
        if is_outside.sum() < THRESHOLDS.min_surroundings_ratio * max(1, width * height):
            return False
        reference = segment.original.read_gray_frame(int(subsegment.matched_indices[middle]))
        images = frame, geometry.warp_image(reference, subsegment.transform, size)
        ncc = compute_correlation(*(normalize_local_contrast(image)[is_outside] for image in images))
        return ncc > THRESHOLDS.min_surroundings_ncc


def read_framed_pictures(clip: Clip, suspect: ProxyVideo, fps: float) -> Iterator[FramedPicture]:
    """Yield each picture that `clip` frames, most likely first. `suspect` is its proxy at `fps`."""
    size = limit_size(clip.size, _DETECTION_SIDE)
    positions = (2 * np.arange(_SAMPLED_FRAME_COUNT) + 1) * len(suspect) // (2 * _SAMPLED_FRAME_COUNT)
    frames = [frame.render(size) for frame in clip.read_frames(suspect.frame_indices[positions].tolist())]
    for box in detect_picture_boxes(np.stack(frames)) if frames else ():
        proxy = build_analysis_proxy(cropped := _CroppedClip(clip, box), fps)
        if np.array_equal(proxy.frame_indices, suspect.frame_indices):
            yield FramedPicture(proxy, cropped, box)


def detect_picture_boxes(stack: np.ndarray) -> list[Box]:
    """Return the boxes of the pictures in `stack`, (T, H, W, 3) RGB, in fractions of the frame."""
    height, width = stack.shape[1:3]
    solid_boxes = [
        box for color in _list_background_colors(stack[0]) for box in _find_solid_boxes(stack, color)
    ]
    outlined_boxes = [
        Box(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)
        for rows, columns in detect_insets(stack)[:1]
    ]
    boxes: list[Box] = []
    for box in solid_boxes + outlined_boxes:
        x, y, box_width, box_height = map(int, box)
        area_fraction = box.area / (width * height)
        if (
            THRESHOLDS.min_picture_area_fraction < area_fraction < THRESHOLDS.max_picture_area_fraction
            and min(box_width, box_height) >= THRESHOLDS.min_content_pixels
            and max(box_width, box_height) < THRESHOLDS.max_inset_aspect * min(box_width, box_height)
            and stack[:, y : y + box_height, x : x + box_width].std((1, 2)).max() > THRESHOLDS.min_picture_std
            and all(box.compute_iou(other) <= THRESHOLDS.max_picture_iou for other in boxes)
        ):
            boxes.append(box)
    return [_normalize_box(box, width, height) for box in boxes[: THRESHOLDS.max_pictures]]


def _normalize_box(box: Box, width: int, height: int) -> Box:
    """Convert `box` from pixels to fractions, less its edge, which blends with the interface."""
    left, top = (edge + _EDGE_WIDTH * (edge > 0) for edge in (box.x, box.y))
    right, bottom = (
        edge - _EDGE_WIDTH * (edge < side)
        for edge, side in ((box.x + box.width, width), (box.y + box.height, height))
    )
    return Box(left / width, top / height, (right - left) / width, (bottom - top) / height)


def _list_background_colors(frame: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the most frequent RGB colors of the perfectly flat areas of `frame`, as an interface has."""
    pixels = frame[compute_gradient(frame).max(2) <= 1].astype(np.int32)
    for _ in range(_BACKGROUND_COUNT):
        if not len(pixels):
            return
        _, indices, counts = np.unique(pixels @ (1 << 16, 1 << 8, 1), return_index=True, return_counts=True)
        color = pixels[indices[counts.argmax()]]
        is_background = np.abs(pixels - color).max(1) <= THRESHOLDS.max_interface_difference
        if is_background.sum() < THRESHOLDS.min_interface_fraction * frame[..., 0].size:
            return
        yield color
        pixels = pixels[~is_background]


def _find_solid_boxes(stack: np.ndarray, background: np.ndarray) -> list[Box]:
    """Return the bounding boxes, in pixels, of the areas that are not `background` or text; largest first."""
    is_foreground = np.abs(stack - background).max((0, 3)) > THRESHOLDS.max_interface_difference
    side = 2 * round(THRESHOLDS.min_picture_thickness * min(is_foreground.shape) / 2) + 1
    opened = cv2.morphologyEx(is_foreground.astype(np.uint8), cv2.MORPH_OPEN, np.ones((side, side)))
    components = cv2.connectedComponentsWithStats(opened, connectivity=4)[2][1:].tolist()
    boxes = [
        Box(x, y, width, height)
        for x, y, width, height, area in components
        if area > THRESHOLDS.min_picture_fill * width * height
    ]
    return sorted(boxes, key=lambda box: box.area, reverse=True)


class _CroppedClip(Clip):
    """The part `box` of `clip`, which stays open."""

    def __init__(self, clip: Clip, box: Box) -> None:
        super().__init__(clip.probe)
        self._clip, self._box = clip, box
        self.size = max(1, round(clip.size[0] * box.width)), max(1, round(clip.size[1] * box.height))

    def close(self) -> None:
        pass

    def read_frames(self, frame_indices: Iterable[int], *, skip_loop_filter: bool = False) -> Iterator[Frame]:
        for frame in self._clip.read_frames(frame_indices, skip_loop_filter=skip_loop_filter):
            yield Frame(frame.index, frame.time_s, frame.is_corrupt, partial(self._render_crop, frame.render))

    def _render_crop(self, render: Callable[[Size], np.ndarray], size: Size) -> np.ndarray:
        width, height = size
        full_width, full_height = round(width / self._box.width), round(height / self._box.height)
        left = min(round(self._box.x * full_width), full_width - width)
        top = min(round(self._box.y * full_height), full_height - height)
        return np.ascontiguousarray(
            render((full_width, full_height))[top : top + height, left : left + width]
        )
