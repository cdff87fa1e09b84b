"""Face detection with dlib's models: the HOG detector first, and the MMOD CNN to confirm or as a fallback.

Every `rgb` is a (height, width, 3) uint8 frame, and every box is a square in its pixels.
"""

import threading
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import cv2
import dlib
import numpy as np

from forensictool import files
from forensictool.detection.faces.crop import (
    OrientedBox,
    compute_crop_window,
    crop_face,
    crop_upright_face,
    make_square_box,
    rotate_image,
    unrotate_box,
)
from forensictool.detection.faces.mmod import MmodDetector
from forensictool.detection.thresholds import THRESHOLDS
from forensictool.inference.directories import get_cache_root
from forensictool.records import Box

DEFAULT_SEARCH_SIDE = 960  # HOG's 80 px window then detects faces from 1/12 of the frame's long side
_MAX_UPSCALE = 1.6  # sufficient to detect the smallest assessable face
_MAX_CLOSE_UP_SIDE = 280  # an image this small is treated as a face crop
_CLOSE_UP_SEARCH_SIDE = 224
_MMOD_PIXEL_COUNT, _MMOD_CLOSE_UP_PIXEL_COUNT = 320 * 180, 160 * 160
_MMOD_CONFIRMATION_SIDE = 104
_ROI_MARGIN, _ROI_FACE_SIDE, _ROI_MMOD_SCALE = 2.2, 100, 0.6
_MIN_PEAK_INTENSITY, _MAX_GAIN = 150, 10
_PADDING = 24

_thread_state = threading.local()  # dlib's detectors crash when threads share an instance


def get_dlib_model_path(file_name: str) -> str:
    """Return the path of the model `file_name` in the face-recognition-models distribution."""
    # Importing face_recognition_models would require pkg_resources, which no longer exists.
    package = distribution("face-recognition-models")
    return str(package.locate_file(f"face_recognition_models/models/{file_name}"))


def detect_faces(rgb: np.ndarray, search_side: int = DEFAULT_SEARCH_SIDE) -> list[Box]:
    """Return the faces that HOG detects, largest first, at a long side of at most `search_side` pixels."""
    boxes = [
        box
        for box, score in _run_hog(rgb, search_side, THRESHOLDS.min_hog_candidate_score)
        if score >= THRESHOLDS.min_hog_score or _is_confirmed_by_mmod(rgb, OrientedBox(box))
    ]
    return sorted(boxes, key=lambda box: -box.area)


def detect_rotated_faces(rgb: np.ndarray, search_side: int, known_boxes: list[Box]) -> list[OrientedBox]:
    """Return the sideways and upside-down faces outside `known_boxes`, highest HOG score first.

    Such faces are rarer than false detections, so MMOD must confirm each one.
    """
    candidates = [
        (score, OrientedBox(box, quarter_turns))
        for quarter_turns in (1, 2, 3)
        for box, score in _run_hog(rgb, search_side, THRESHOLDS.min_rotated_hog_score, quarter_turns)
    ]
    return [
        face
        for _, face in sorted(candidates, reverse=True)
        if not any(is_duplicate(face.box, box) for box in known_boxes) and _is_confirmed_by_mmod(rgb, face)
    ]


def detect_faces_mmod(rgb: np.ndarray, magnification: float = 1) -> list[Box]:
    """Return the faces that MMOD detects, largest first. It is slow, but finds dark and non-frontal ones.

    It finds faces `magnification` times as small, at the square of that in cost.
    """
    height, width = rgb.shape[:2]
    is_close_up = max(height, width) < 1.3 * min(height, width)
    pixel_count = _MMOD_CLOSE_UP_PIXEL_COUNT if is_close_up else _MMOD_PIXEL_COUNT
    scale = magnification * (pixel_count / (height * width)) ** 0.5
    return sorted(_run_mmod(rgb, scale), key=lambda box: -box.area)


def detect_face_in_roi(rgb: np.ndarray, previous: OrientedBox) -> list[OrientedBox]:
    """Search the region around `previous`. Return the face that overlaps it most, or an empty list."""
    previous_box, quarter_turns = previous
    x, y, side = compute_crop_window(rgb, previous_box, _ROI_MARGIN)
    roi_side = max(1, round(_ROI_FACE_SIDE * side / previous_box.width))
    roi = rotate_image(crop_face(rgb, previous_box, roi_side, _ROI_MARGIN), quarter_turns)
    roi_boxes = detect_faces(roi, roi_side) or _run_mmod(roi, _ROI_MMOD_SCALE)
    scaled_boxes = (
        unrotate_box(box, roi, quarter_turns).scale_coordinates(side / roi_side) for box in roi_boxes
    )
    boxes = [Box(box.x + x, box.y + y, box.width, box.height) for box in scaled_boxes]
    overlapping_boxes = (box for box in boxes if box.compute_iou(previous_box) > THRESHOLDS.min_roi_iou)
    best_boxes = sorted(overlapping_boxes, key=lambda box: -box.compute_iou(previous_box))[:1]
    return [OrientedBox(box, quarter_turns) for box in best_boxes]


def is_duplicate(first: Box, second: Box) -> bool:
    """Return whether two boxes overlap enough to be one face."""
    smaller_area = min(first.area, second.area)
    return first.compute_intersection_area(second) > THRESHOLDS.duplicate_overlap * smaller_area


def _run_hog(
    rgb: np.ndarray, search_side: int, min_score: float, quarter_turns: int = 0
) -> list[tuple[Box, float]]:
    """Return the box and SVM margin of each face that is upright after a rotation by `quarter_turns`."""
    if not hasattr(_thread_state, "hog_detector"):
        _thread_state.hog_detector = _load_hog_detector()
    long_side = max(rgb.shape[:2])
    max_scale = _MAX_UPSCALE if long_side > _MAX_CLOSE_UP_SIDE else _CLOSE_UP_SEARCH_SIDE / long_side
    scale = min(search_side / long_side, max_scale)
    gray = rotate_image(cv2.cvtColor(_preprocess_image(rgb, scale), cv2.COLOR_RGB2GRAY), quarter_turns)
    rectangles, scores, _ = _thread_state.hog_detector.run(gray, 0, min_score)
    boxes = (unrotate_box(_to_square(rectangle), gray, quarter_turns) for rectangle in rectangles)
    return [(_to_frame_box(box, scale), score) for box, score in zip(boxes, scores, strict=True)]


def _load_hog_detector() -> dlib.fhog_object_detector:
    """dlib takes 0.5 s to decompress its built-in detector, so a decompressed copy is cached on disk."""
    cache_path = get_cache_root() / f"hog-{dlib.__version__}.svm"
    checksum_path = cache_path.with_suffix(".sha256")
    with suppress(OSError, RuntimeError, ValueError):
        if files.compute_sha256(cache_path) == checksum_path.read_text():
            return dlib.fhog_object_detector(str(cache_path))
    detector = dlib.get_frontal_face_detector()
    with suppress(OSError, RuntimeError):
        with files.write_atomically(cache_path) as temporary_path:
            detector.save(str(temporary_path))
        checksum_path.write_text(files.compute_sha256(cache_path))
    return detector


@cache
def _load_mmod_detector() -> MmodDetector:
    return MmodDetector(Path(get_dlib_model_path("mmod_human_face_detector.dat")))


def _is_confirmed_by_mmod(rgb: np.ndarray, face: OrientedBox) -> bool:
    return bool(_run_mmod(crop_upright_face(rgb, face, _MMOD_CONFIRMATION_SIDE), 1))


def _run_mmod(rgb: np.ndarray, scale: float) -> list[Box]:
    detections = _load_mmod_detector().detect_faces(_preprocess_image(rgb, scale), THRESHOLDS.min_mmod_score)
    return [_to_frame_box(box, scale) for box, _ in detections]


def _preprocess_image(rgb: np.ndarray, scale: float) -> np.ndarray:
    """Resize `rgb` by `scale`, brighten it if dark, and pad it so that a frame-filling face is detected."""
    height, width = (max(1, round(side * scale)) for side in rgb.shape[:2])
    image = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    # Both detectors miss underexposed faces.
    if (peak_intensity := np.quantile(image[::4, ::4], 0.99)) < _MIN_PEAK_INTENSITY:
        gain = _MIN_PEAK_INTENSITY / max(peak_intensity, _MIN_PEAK_INTENSITY / _MAX_GAIN)
        image = cv2.convertScaleAbs(image, alpha=gain)
    return cv2.copyMakeBorder(image, *[_PADDING] * 4, cv2.BORDER_REPLICATE)


def _to_square(rectangle: dlib.rectangle) -> Box:
    center = rectangle.dcenter()
    return make_square_box((center.x, center.y), (rectangle.width() + rectangle.height()) / 2)


def _to_frame_box(box: Box, scale: float) -> Box:
    """Map a detection in a preprocessed image back to the frame's pixels."""
    return Box(box.x - _PADDING, box.y - _PADDING, box.width, box.height).scale_coordinates(1 / scale)
