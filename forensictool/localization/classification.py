"""Naming a changed region: a face, an overlay on either clip, or other."""

from collections.abc import Sequence
from statistics import mode
from typing import Literal

import cv2
import numpy as np

from forensictool.alignment.spatial import compute_gradient
from forensictool.detection.faces.crop import compute_crop_window, make_square_box
from forensictool.detection.faces.detectors import detect_faces, detect_faces_mmod
from forensictool.localization.frame_pairs import FramePair
from forensictool.localization.graphics import Strokes, extract_strokes
from forensictool.localization.native import NativePair
from forensictool.localization.padding import repeats_graphics
from forensictool.localization.thresholds import THRESHOLDS
from forensictool.records import Box

type GraphicKind = Literal["overlay", "original-overlay", "other"]

_MAX_REGION_HEIGHT = (
    96  # pixels; a taller region is downscaled, so that its edges are as sharp as small text's
)


def classify_region(samples: Sequence[tuple[FramePair, np.ndarray]]) -> GraphicKind | Literal["face"]:
    """Return the kind that most `samples` of a region have; the first sample breaks a tie.

    Each is a frame pair and the region's mask in it, (H, W) uint8 at the compared size.
    """
    if kind := mode(_classify_sample(pair, mask) for pair, mask in samples):
        return kind
    pair, mask = samples[0]
    box = Box(*cv2.boundingRect(mask)).scale_coordinates(max(pair.valid_mask.shape) / max(mask.shape))
    return "face" if _overlaps_face(pair, box) else "other"


def _classify_sample(pair: FramePair, mask: np.ndarray) -> GraphicKind | None:
    images = pair.render_native(in_color=True)
    kind = classify_graphic(images, mask)
    is_quarter_turn = abs(pair.transform[0, 1]) > abs(pair.transform[0, 0])
    if kind or not is_quarter_turn:
        return kind
    # Lines of text that were horizontal in the original run down the suspect.
    valid_mask = None if images.valid_mask is None else images.valid_mask.T.copy()
    transposed = NativePair(cv2.transpose(images.suspect), cv2.transpose(images.reference), valid_mask)
    return classify_graphic(transposed, cv2.transpose(mask))


def classify_graphic(images: NativePair, mask: np.ndarray) -> GraphicKind | None:
    """Return the kind of the region `mask` of the RGB `images`, or None unless it is text or a logo."""
    if images.valid_mask is not None:
        if images.valid_mask[mask > 0].mean() < THRESHOLDS.min_valid_fraction:
            return "overlay"
        mask = mask * images.valid_mask
    x, y, width, height = cv2.boundingRect(mask)
    is_bar = _is_bar(images, Box(x, y, width, height))
    bars = (cv2.cvtColor(rgb[y : y + height, x : x + width], cv2.COLOR_RGB2GRAY) for rgb in images[:2])
    if is_bar and repeats_graphics(*bars):
        return "other"  # the original's caption was covered and written again
    margin = 3 * min(width, height)
    window = np.s_[max(0, y - margin) : y + height + margin, max(0, x - margin) : x + width + margin]
    scale = min(1, _MAX_REGION_HEIGHT / min(width, height))
    suspect, reference, cropped_mask = (
        cv2.resize(image[window], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for image in (images.suspect, images.reference, mask)
    )
    added = extract_strokes(suspect, reference, cropped_mask > 0)
    removed = extract_strokes(reference, suspect, cropped_mask > 0)
    center = np.divide(Box(x, y, width, height).center, mask.shape[::-1])
    is_at_side, is_at_top_or_bottom = (np.abs(center - 0.5) > 0.5 - THRESHOLDS.watermark_margin).tolist()
    is_in_corner = is_at_side and is_at_top_or_bottom
    fits_logo = min(width, height) > THRESHOLDS.min_logo_side * min(mask.shape)
    new, old = (
        next(
            (
                strokes
                for strokes in found
                if strokes.is_text or (fits_logo and strokes.is_logo(is_in_corner))
            ),
            None,
        )
        for found in (added, removed)
    )
    if _is_shared_text(added, removed) or (new and old and _is_replacement(new, old)):
        return "other"
    # Where text covers texture, the texture passes for faint text of the other clip.
    if new and (not old or new.salience > old.salience or (new.has_plate and new.is_opaque)):
        return "other" if _continues_text(new) or _continues_text(added[0]) else "overlay"
    if old and (not added or old.salience > added[0].salience):
        is_watermark = (
            _is_watermark(old, images.suspect, is_at_top_or_bottom) if old.is_text else is_in_corner
        )
        return (
            "original-overlay"
            if is_watermark and not (_continues_text(old) or _is_retouched(old))
            else "other"
        )
    return "overlay" if is_bar else None


def _is_bar(images: NativePair, box: Box) -> bool:
    """Return whether `box` holds a thin bar across the picture, with no texture behind any text on it."""
    x, y, width, height = map(int, box)
    picture_size = images.suspect.shape[1::-1]
    if images.valid_mask is not None:
        picture_size = cv2.boundingRect(images.valid_mask.view(np.uint8))[2:]
    gray = cv2.cvtColor(images.suspect[y : y + height, x : x + width], cv2.COLOR_RGB2GRAY)
    if width < height:
        gray, picture_size = cv2.transpose(gray), picture_size[::-1]
    thickness, length = gray.shape
    if (
        length < THRESHOLDS.min_bar_length * picture_size[0]
        or thickness > THRESHOLDS.max_bar_thickness * picture_size[1]
    ):
        return False
    # A vignette shades the bar along its length, so each column is compared with its own median.
    gray = cv2.medianBlur(gray, 3)
    is_backing = np.abs(gray - np.median(gray, 0)) < THRESHOLDS.max_plate_error
    return bool(is_backing.mean() > THRESHOLDS.min_bar_backing_fraction)


def _is_shared_text(added: list[Strokes], removed: list[Strokes]) -> bool:
    """Return whether each clip lacks some sharp strokes of an ink that both have on this line."""
    return all(
        any(
            strokes.is_opaque
            and strokes.sharpness > THRESHOLDS.min_shared_text_sharpness
            and strokes.measure_shared_fraction() > min_fraction
            for strokes in found
        )
        for found, min_fraction in (
            (added, THRESHOLDS.min_shared_ink_fraction),
            (removed, THRESHOLDS.min_long_shared_ink_fraction),
        )
    )


def _is_replacement(new: Strokes, old: Strokes) -> bool:
    """Return whether the suspect shows the text `new` in place of the original's text `old`."""
    return (
        old.is_text
        and min(new.contrast, old.contrast)
        > max(THRESHOLDS.min_opaque_contrast, THRESHOLDS.min_replacement_contrast_ratio * new.contrast)
        and new.box.compute_iou(old.box) > THRESHOLDS.min_replacement_iou
        and old.sharpness > THRESHOLDS.min_graphic_sharpness
        and old.is_opaque
    )


def _continues_text(strokes: Strokes) -> bool:
    """Return whether `strokes` belong to a line of text that their base image also has."""
    # A long line crosses more of the scene's own strokes, so it must share more.
    is_long = strokes.count_per_row >= THRESHOLDS.min_long_text_strokes
    min_fraction = THRESHOLDS.min_long_shared_ink_fraction if is_long else THRESHOLDS.min_shared_ink_fraction
    return strokes.is_opaque and (
        strokes.measure_base_contrast_ratio() > THRESHOLDS.max_base_contrast_ratio
        or (not strokes.has_plate and strokes.measure_shared_fraction() > min_fraction)
    )


def _is_retouched(strokes: Strokes) -> bool:
    """Return whether the base is much smoother under `strokes` than around them, as after inpainting."""
    gray = cv2.cvtColor(strokes.base, cv2.COLOR_RGB2GRAY)
    gradient = compute_gradient(gray)
    is_around = cv2.dilate(strokes.region_mask.view(np.uint8), None, iterations=6) > strokes.region_mask
    x, y, width, height = map(int, strokes.box)
    inside = gradient[y : y + height, x : x + width].mean() + THRESHOLDS.min_luma_noise
    return bool(is_around.any() and inside < THRESHOLDS.max_retouched_detail * np.median(gradient[is_around]))


def _is_watermark(text: Strokes, suspect: np.ndarray, is_at_top_or_bottom: bool) -> bool:
    """Return whether the original's `text` lies over the frame `suspect`, not on a sign or a slide."""
    is_dimmed = is_at_top_or_bottom and text.color.max() < THRESHOLDS.max_translucent_intensity
    if text.sign > 0 and (is_dimmed or not text.is_opaque):
        return True
    x, y, width, height = map(int, text.box)
    backing = cv2.blur(text.base, (3, 3))
    color = np.median(backing[text.mask], 0)
    is_backing = np.abs(backing - color).max(2) < THRESHOLDS.max_sign_error
    plain_fraction = is_backing[y : y + height, x : x + width].mean()
    if not is_at_top_or_bottom:
        return plain_fraction < THRESHOLDS.max_textured_fraction
    if plain_fraction < THRESHOLDS.min_plain_fraction:
        return True
    is_background = np.abs(suspect[::8, ::8] - color).max(2) < THRESHOLDS.max_plate_error / 2
    return is_background.mean() < THRESHOLDS.min_slide_fraction and not _is_on_panel(text, color)


def _is_on_panel(text: Strokes, color: np.ndarray) -> bool:
    """Return whether the base's `color` ends just above and below `text`, at a step or the frame's edge."""
    x, y, width, height = map(int, text.box)
    errors = np.median(np.abs(text.base[:, x : x + width] - color).max(2), 1)
    middle, step_count = y + height // 2, 0
    for outward in (errors[middle::-1], errors[middle:]):
        extent = int(np.argmax(np.append(outward, 255) > THRESHOLDS.max_sign_error))
        boundary = outward[max(0, extent - 2) : extent + 2]
        is_inside_frame = extent < len(outward)
        if extent > 2 * height or (is_inside_frame and np.ptp(boundary) < THRESHOLDS.max_sign_error):
            return False
        step_count += is_inside_frame
    return step_count > 0


def _overlaps_face(pair: FramePair, box: Box) -> bool:
    searches = [
        (detect_faces, pair.suspect, 2.0),
        (detect_faces, pair.original, 2.0),
        (detect_faces, pair.original, 4.0),
        (detect_faces_mmod, pair.original, 2.0),
    ]
    for detect, image, margin in searches:
        x, y, side = compute_crop_window(
            image, make_square_box(box.center, max(box.width, box.height)), margin
        )
        box_in_crop = Box(box.x - x, box.y - y, box.width, box.height)
        for face in detect(np.ascontiguousarray(image[y : y + side, x : x + side])):
            face_box = make_square_box(face.center, THRESHOLDS.face_box_scale * face.width)
            if (
                face_box.compute_intersection_area(box_in_crop)
                > THRESHOLDS.min_face_overlap * box_in_crop.area
            ):
                return True
    return False
