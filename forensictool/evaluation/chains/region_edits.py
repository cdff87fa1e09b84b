"""Edits of a region of the frame. Each is checked to differ from the content that it covers."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random

import cv2
import numpy as np

from forensictool.detection.faces.detectors import detect_faces
from forensictool.evaluation.chains.edit import (
    DrawnEdit,
    EditFactory,
    UnsuitableExcerptError,
    build_middle_span,
)
from forensictool.evaluation.chains.excerpts import Excerpt
from forensictool.evaluation.chains.text import MAX_CHARACTER_WIDTH, draw_label_text, format_text
from forensictool.records import Box

_MIN_DIFFERENCE = 14  # mean absolute difference in 8-bit luma between an edit and what it covers
_MIN_MOUTH_DIFFERENCE = 8
_MIN_FONT_SIZE, _MIN_PATCH_SIDE = 11, 10  # pixels, after all conversions
_MAX_ATTEMPT_COUNT = 60


def _draw_frame_range(random: Random, original: Excerpt) -> range:
    """Draw the whole clip, or a part of at least half a second."""
    if random.random() < 0.5:
        return range(original.frame_count)
    count = random.randint(round(original.frame_rate / 2), original.frame_count // 2)
    first = random.randint(0, original.frame_count - count)
    return range(first, first + count)


def _build_box(x: float, y: float, width: float, height: float) -> Box:
    """Return a box with even coordinates, which 4:2:0 chroma represents exactly."""
    return Box(*(int(value / 2) * 2 for value in (x, y, width, height)))


def _draw_box(random: Random, excerpt: Excerpt, width: float, height: float) -> Box:
    x, y = (
        random.uniform(0.1 * side, max(0.1 * side, 0.9 * side - length))
        for side, length in zip(excerpt.size, (width, height), strict=True)
    )
    return _build_box(x, y, width, height)


def _draw_patch_box(random: Random, excerpt: Excerpt, fractions: tuple[float, float]) -> Box:
    """Draw a box whose side is between `fractions` of the frame's short side."""
    side, aspect = max(16, min(excerpt.size) * random.uniform(*fractions)), random.uniform(0.8, 1.25)
    return _draw_box(random, excerpt, side * aspect, side / aspect)


def _crop_luma(rgb: np.ndarray, box: Box) -> np.ndarray:
    x, y, width, height = map(int, box)
    return cv2.cvtColor(rgb[y : y + height, x : x + width], cv2.COLOR_RGB2GRAY)


def _measure_difference(covered: np.ndarray, patch: np.ndarray) -> float:
    return float(cv2.absdiff(covered, cv2.resize(patch, covered.shape[::-1])).mean())


def _sample_until[T](draw: Callable[[], T], is_accepted: Callable[[T], bool]) -> T:
    for _ in range(_MAX_ATTEMPT_COUNT):
        if is_accepted(candidate := draw()):
            return candidate
    raise UnsuitableExcerptError


def _format_crop(box: Box) -> str:
    return f"crop={box.width}:{box.height}:{box.x}:{box.y}"


def _format_enable(frames: range) -> str:
    return f"enable='between(n,{frames[0]},{frames[-1]})'"


def _build_edit(original: Excerpt, frames: range, box: Box, graph: str) -> DrawnEdit:
    span_s = original.get_time_s(frames.start), original.get_time_s(frames.stop)
    return DrawnEdit(
        span_s,
        build_middle_span(span_s),
        video_graph=graph,
        box=box,
        min_scale=_MIN_PATCH_SIDE / min(box.width, box.height),
        frame_count=len(frames),
    )


def _build_paste(original: Excerpt, frames: range, box: Box, patch: str, is_feathered: bool) -> DrawnEdit:
    """Paste the output of the graph `patch`, which may read [copy] or [donor], into `box`."""
    graph = "[original]split[base][copy]" if "[copy]" in patch else "[original]null[base]"
    graph += f";{patch},scale={box.width}:{box.height},setsar=1"
    if is_feathered:
        graph += (
            f"[opaque];color=s={box.width}x{box.height}:r=1:d=1,format=gray,"
            "geq='255*clip(5*(1-hypot(2*X/W-1,2*Y/H-1)),0,1)'[alpha];[opaque][alpha]alphamerge"
        )
    overlay = f"overlay={box.x}:{box.y}:{_format_enable(frames)},trim=end_frame={original.frame_count}"
    return _build_edit(original, frames, box, f"{graph}[patch];[base][patch]{overlay}")


def _read_donor_frame(original: Excerpt, donor: Excerpt, frame_index: int) -> np.ndarray:
    """Return the frame that the looped `donor` shows at `frame_index` of `original`."""
    return donor.read_frame(round(original.get_time_s(frame_index) * donor.frame_rate) % donor.frame_count)


def _draw_splice(
    random: Random,
    original: Excerpt,
    donor: Excerpt,
    fractions: tuple[float, float],
    frames: range | None = None,
) -> DrawnEdit:
    frames = frames or _draw_frame_range(random, original)
    middle = frames[len(frames) // 2]
    rgb, donor_rgb = original.read_frame(middle), _read_donor_frame(original, donor, middle)
    box, source = _sample_until(
        lambda: (_draw_patch_box(random, original, fractions), _draw_patch_box(random, donor, (0.15, 0.5))),
        lambda boxes: (
            _measure_difference(_crop_luma(rgb, boxes[0]), _crop_luma(donor_rgb, boxes[1])) > _MIN_DIFFERENCE
            and _crop_luma(donor_rgb, boxes[1]).std() > _MIN_DIFFERENCE  # a flat patch is a graphic
        ),
    )
    return _build_paste(original, frames, box, f"[donor]{_format_crop(source)}", random.random() < 0.5)


def _draw_one_frame_change(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    frame_index = random.randrange(original.frame_count)
    return _draw_splice(random, original, donor, (0.08, 0.25), range(frame_index, frame_index + 1))


def _draw_copy_move(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    frames = _draw_frame_range(random, original)
    rgb = original.read_frame(frames[len(frames) // 2])

    def draw_boxes() -> tuple[Box, Box]:
        box = _draw_patch_box(random, original, (0.08, 0.25))
        return box, _draw_box(random, original, box.width, box.height)

    box, source = _sample_until(
        draw_boxes,
        lambda boxes: _measure_difference(*(_crop_luma(rgb, box) for box in boxes)) > _MIN_DIFFERENCE,
    )
    return _build_paste(original, frames, box, f"[copy]{_format_crop(source)}", True)


def _draw_removal(
    random: Random, original: Excerpt, donor: Excerpt, fractions: tuple[float, float]
) -> DrawnEdit:
    frames = _draw_frame_range(random, original)
    rgb = original.read_frame(frames[len(frames) // 2])

    def has_content(box: Box) -> bool:
        """Return whether interpolating `box` from its border changes it."""
        luma = cv2.resize(_crop_luma(rgb, box), (24, 24), interpolation=cv2.INTER_AREA)
        interior = np.pad(np.ones((22, 22), np.uint8), 1)
        return _measure_difference(luma, cv2.inpaint(luma, interior, 3, cv2.INPAINT_NS)) > _MIN_DIFFERENCE

    box = _sample_until(lambda: _draw_patch_box(random, original, fractions), has_content)
    graph = f"[original]delogo={box.x}:{box.y}:{box.width}:{box.height}:{_format_enable(frames)}"
    return _build_edit(original, frames, box, graph)


def _find_face_box(rgb: np.ndarray) -> Box:
    """Return the largest face's box, clipped to the frame."""
    if not (faces := detect_faces(rgb)):
        raise UnsuitableExcerptError
    x, y = max(0, faces[0].x), max(0, faces[0].y)
    return _build_box(x, y, min(faces[0].width, rgb.shape[1] - x), min(faces[0].height, rgb.shape[0] - y))


def _draw_face_swap(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    """Blend the donor's face, shifted to the same mean color, over the original's."""
    frames = _draw_frame_range(random, original)
    middle = frames[len(frames) // 2]
    images = original.read_frame(middle), _read_donor_frame(original, donor, middle)
    box, source = boxes = [_find_face_box(rgb) for rgb in images]
    target_color, source_color = (
        rgb[int(y) : int(y + height), int(x) : int(x + width)].mean((0, 1))
        for rgb, (x, y, width, height) in zip(images, boxes, strict=True)
    )
    shifts = ":".join(
        f"{channel}='clip(val{shift:+.0f},0,255)'"
        for channel, shift in zip("rgb", target_color - source_color, strict=True)
    )
    return _build_paste(original, frames, box, f"[donor]{_format_crop(source)},lutrgb={shifts}", True)


def _draw_mouth_swap(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    """Blend in the speaker's own mouth from a later time, as a lip-sync does."""
    shift = random.randint(6, 20)
    frames = range(original.frame_count - shift)
    middle = frames[len(frames) // 2]
    rgb, later_rgb = original.read_frame(middle), original.read_frame(middle + shift)
    face = _find_face_box(rgb)
    box = _build_box(
        face.x + 0.2 * face.width, face.y + 0.56 * face.height, 0.6 * face.width, 0.42 * face.height
    )
    if _measure_difference(_crop_luma(rgb, box), _crop_luma(later_rgb, box)) < _MIN_MOUTH_DIFFERENCE:
        raise UnsuitableExcerptError
    patch = f"[copy]{_format_crop(box)},trim=start_frame={shift},setpts=PTS-STARTPTS"
    return _build_paste(original, frames, box, patch, True)


def _draw_changed_digit(random: Random, original: Excerpt, donor: Excerpt) -> DrawnEdit:
    """Draw the same small text on both clips, except for one digit."""
    text = draw_label_text(random)
    index = random.choice([index for index, character in enumerate(text) if character.isdigit()])
    changed_text = text[:index] + random.choice("0123456789".replace(text[index], "")) + text[index + 1 :]
    font_size = round(random.uniform(12, 18) * math.sqrt(max(1, min(original.size) / 480)))
    box = _draw_box(random, original, MAX_CHARACTER_WIDTH * font_size * len(text), font_size)
    label = format_text(text, random, font_size, box.x, box.y)
    graph = "[original]" + label.replace(f"'{text}'", f"'{changed_text}'")
    edit = _build_edit(original, range(original.frame_count), box, graph)
    return replace(edit, original_filters=label, min_scale=_MIN_FONT_SIZE / font_size)


REGION_EDITS: dict[str, EditFactory] = {
    "changed-digit": _draw_changed_digit,
    "small-splice": partial(_draw_splice, fractions=(0.03, 0.09)),
    "large-splice": partial(_draw_splice, fractions=(0.15, 0.45)),
    "copy-move": _draw_copy_move,
    "small-removal": partial(_draw_removal, fractions=(0.04, 0.1)),
    "large-removal": partial(_draw_removal, fractions=(0.12, 0.3)),
    "face-swap": _draw_face_swap,
    "mouth-swap": _draw_mouth_swap,
    "one-frame-change": _draw_one_frame_change,
}
