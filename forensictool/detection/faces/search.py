"""Face detection over a frame sequence: a low-resolution scan of each frame, and a periodic full scan."""

from collections.abc import Iterable

import cv2
import numpy as np

from forensictool.detection.faces.crop import OrientedBox
from forensictool.detection.faces.detectors import (
    DEFAULT_SEARCH_SIDE,
    detect_face_in_roi,
    detect_faces,
    detect_faces_mmod,
    detect_rotated_faces,
    is_duplicate,
)
from forensictool.detection.thresholds import THRESHOLDS
from forensictool.metrics import compute_correlation

_FAST_SCAN_SIDE = 480
_FULL_SCAN_SIDE = 1920
# Sampled frames between full scans. Scanning at every shot change would make a trailer very slow.
_FULL_SCAN_INTERVAL_AFTER_CUT = 3
_FULL_SCAN_INTERVAL_WITHOUT_FACES = 8
_FULL_SCAN_INTERVAL_WITH_FACES = 24
# A full scan that finds no face is followed by an exhaustive one, at most this often.
_EXHAUSTIVE_SCAN_INTERVAL = 40
_EXHAUSTIVE_SCAN_SIDE = 3840
_EXHAUSTIVE_MMOD_MAGNIFICATION = 1.5
_SHADOW_LOOKUP_TABLE = (255 * np.linspace(0, 1, 256) ** 0.5).round().astype(np.uint8)
_HISTORY_LENGTH = 2  # sampled frames for which a lost face is still searched for at its last position


class SequentialFaceDetector:
    """A stateful face detector for the sampled frames of one clip, which must be given in order."""

    def __init__(self) -> None:
        self._face_history: list[list[OrientedBox]] = []
        self._frames_since_exhaustive_scan = _EXHAUSTIVE_SCAN_INTERVAL
        self._frames_since_full_scan = _FULL_SCAN_INTERVAL_WITHOUT_FACES
        self._full_scan_thumbnail = np.zeros((9, 16), np.float32)

    def detect_next_frame(self, rgb: np.ndarray) -> list[OrientedBox]:
        """Return the faces in the (height, width, 3) uint8 frame `rgb`, largest first."""
        thumbnail = cv2.resize(rgb[::4, ::4, 1], (16, 9), interpolation=cv2.INTER_AREA).astype(np.float32)
        self._frames_since_full_scan += 1
        self._frames_since_exhaustive_scan += 1
        is_full_scan = self._frames_since_full_scan >= self._get_full_scan_interval(thumbnail)
        faces = list(
            map(OrientedBox, detect_faces(rgb, _FULL_SCAN_SIDE if is_full_scan else _FAST_SCAN_SIDE))
        )
        previous_faces = (face for frame_faces in reversed(self._face_history) for face in frame_faces)
        for previous in _remove_duplicates(previous_faces):
            if not any(is_duplicate(previous.box, face.box) for face in faces):
                faces += detect_face_in_roi(rgb, previous)
        if is_full_scan:
            self._frames_since_full_scan, self._full_scan_thumbnail = 0, thumbnail
            # MMOD can report a rotated face as upright, and the earlier of two duplicates is kept.
            search_side = _FAST_SCAN_SIDE if faces else DEFAULT_SEARCH_SIDE
            faces += detect_rotated_faces(rgb, search_side, [face.box for face in faces])
            faces += map(OrientedBox, detect_faces_mmod(rgb))
            if not faces and self._frames_since_exhaustive_scan >= _EXHAUSTIVE_SCAN_INTERVAL:
                self._frames_since_exhaustive_scan = 0
                faces = _scan_exhaustively(rgb)
        faces = sorted(_remove_duplicates(faces), key=lambda face: -face.box.area)
        self._face_history = [*self._face_history, faces][-_HISTORY_LENGTH:]
        return faces

    def _get_full_scan_interval(self, thumbnail: np.ndarray) -> int:
        if compute_correlation(thumbnail, self._full_scan_thumbnail) > THRESHOLDS.same_shot_correlation:
            has_faces = bool(self._face_history and self._face_history[-1])
            return _FULL_SCAN_INTERVAL_WITH_FACES if has_faces else _FULL_SCAN_INTERVAL_WITHOUT_FACES
        return _FULL_SCAN_INTERVAL_AFTER_CUT


def _scan_exhaustively(rgb: np.ndarray) -> list[OrientedBox]:
    """Search `rgb` for faces that a full scan misses: backlit, small and in profile, or small in 4K."""
    brightened = cv2.LUT(rgb, _SHADOW_LOOKUP_TABLE)
    boxes = detect_faces(brightened, _EXHAUSTIVE_SCAN_SIDE) or detect_faces_mmod(
        brightened, _EXHAUSTIVE_MMOD_MAGNIFICATION
    )
    return list(map(OrientedBox, boxes))


def _remove_duplicates(faces: Iterable[OrientedBox]) -> list[OrientedBox]:
    unique_faces: list[OrientedBox] = []
    for face in faces:
        if not any(is_duplicate(face.box, unique_face.box) for unique_face in unique_faces):
            unique_faces.append(face)
    return unique_faces
