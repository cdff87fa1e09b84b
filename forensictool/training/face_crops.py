"""Extracting face crops from a training file, with enough context to augment and blend them."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import cv2
import dlib
import numpy as np

from forensictool.datasets.example import WHOLE_FILE, Example, Panel
from forensictool.datasets.panel_clip import crop_region, open_panel, resize_region
from forensictool.detection.faces.crop import compute_crop_window, crop_face
from forensictool.detection.faces.detectors import detect_faces, detect_faces_mmod, get_dlib_model_path
from forensictool.records import Box
from forensictool.training.cache import Arrays

CONTEXT_MARGIN = 1.7  # crop size as a multiple of the face size
_MAX_CROP_SIZE = 320
_FAST_DETECTION_SIZE = 480
_MAX_MMOD_ATTEMPTS = 2  # per file, because the MMOD detector is slow
_JPEG_QUALITY = 92  # lossless crops of a whole data set would fill a disk


@dataclass(frozen=True)
class _UniformSampling:
    frame_count: int
    max_duration_s: float


type _FrameSelection = _UniformSampling | tuple[int, ...]  # a tuple holds frame indices


@dataclass(frozen=True)
class FaceCrop:
    image: np.ndarray  # H×W×3 RGB
    box: Box
    paired_real: np.ndarray | None = None  # the same region and frame of the fake's original
    landmarks: np.ndarray | None = None  # 68×2 (x, y), for genuine faces

    def crop_square(self, size: int, margin: float) -> FaceCrop:
        """Return a `size`-pixel square, `margin` times the face size, without `paired_real`.

        `box` and `landmarks` are transformed to the new coordinates.
        """
        x, y, window_size = compute_crop_window(self.image, self.box, margin)
        scale = size / window_size
        box = Box(self.box.x - x, self.box.y - y, self.box.width, self.box.height).scale_coordinates(scale)
        points = None if self.landmarks is None else (self.landmarks - np.float32([x, y])) * scale
        return FaceCrop(crop_face(self.image, self.box, size, margin), box, landmarks=points)


def extract_face_crops(example: Example, frame_count: int, max_duration_s: float) -> Arrays:
    """Return the serialized largest face of each of `frame_count` frames, near its native resolution.

    The frames are sampled uniformly from the first `max_duration_s` seconds.
    """
    detections: dict[int, tuple[np.ndarray, Box]] = {}
    remaining_attempts = _MAX_MMOD_ATTEMPTS
    frames = _read_panel(*example.key, _UniformSampling(frame_count, max_duration_s))
    for frame_index, rgb in frames.items():
        boxes = detect_faces(rgb, _FAST_DETECTION_SIZE) or detect_faces(rgb)
        if not boxes and remaining_attempts:
            remaining_attempts -= 1
            boxes = detect_faces_mmod(rgb)
        if boxes:
            detections[frame_index] = rgb, boxes[0]
    originals = _read_panel(*example.original_key, tuple(frames)) if example.original_key else {}
    arrays: Arrays = {}
    for face_index, (frame_index, (rgb, box)) in enumerate(detections.items()):
        *_, window_size = compute_crop_window(rgb, box, CONTEXT_MARGIN)
        size = min(window_size, _MAX_CROP_SIZE) // 2 * 2
        crop = FaceCrop(rgb, box).crop_square(size, CONTEXT_MARGIN)
        if frame_index in originals:
            original = resize_region(originals[frame_index], (rgb.shape[1], rgb.shape[0]))
            paired_real = crop_face(original, box, size, CONTEXT_MARGIN)
            if is_same_frame(crop.image, paired_real):
                crop = replace(crop, paired_real=paired_real)
        if not example.fake:
            crop = replace(crop, landmarks=detect_landmarks(crop.image, crop.box))
        arrays |= serialize_face(face_index, crop)
    return arrays


def serialize_face(index: int, crop: FaceCrop) -> Arrays:
    """Return the cache arrays of `crop`, with JPEG-encoded images and names that end in `index`."""
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    image, real = (
        None if rgb is None else cv2.imencode(".jpg", rgb[..., ::-1], options)[1]
        for rgb in (crop.image, crop.paired_real)
    )
    arrays = {"image": image, "box": np.array(crop.box), "real": real, "landmarks": crop.landmarks}
    return {f"{name}{index}": array for name, array in arrays.items() if array is not None}


def load_faces(entry: Path, rng: np.random.Generator | None = None) -> list[FaceCrop]:
    """Return every face of a cache entry or, given `rng`, one random face."""
    with np.load(entry) as arrays:
        face_count = sum(name.startswith("box") for name in arrays.files)
        return [
            FaceCrop(
                cv2.imdecode(arrays[f"image{i}"], cv2.IMREAD_COLOR_RGB),
                Box(*arrays[f"box{i}"].tolist()),
                cv2.imdecode(arrays[f"real{i}"], cv2.IMREAD_COLOR_RGB) if f"real{i}" in arrays else None,
                arrays.get(f"landmarks{i}"),
            )
            for i in (range(face_count) if rng is None else [int(rng.integers(face_count))])
        ]


def detect_landmarks(image: np.ndarray, box: Box) -> np.ndarray:
    """Return dlib's 68×2 (x, y) landmarks. The model is non-commercial, so only training uses it."""
    x, y, width, height = map(int, box)
    shape = _load_landmark_model()(np.ascontiguousarray(image), dlib.rectangle(x, y, x + width, y + height))
    return np.array([(point.x, point.y) for point in shape.parts()], np.float32)


def compute_difference_mask(fake: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Return the convex H×W mask, 0 or 1, of where two aligned H×W×3 images differ beyond codec noise."""
    difference = cv2.GaussianBlur(cv2.absdiff(fake, real).mean(2, np.float32), (0, 0), len(fake) / 50)
    noise_floor, peak = np.quantile(difference, [0.3, 0.99])
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        (difference > noise_floor + 0.35 * (peak - noise_floor)).astype(np.uint8)
    )
    mask = np.zeros(difference.shape, np.uint8)
    areas = stats[1:, cv2.CC_STAT_AREA]
    if len(areas):
        large_components = np.isin(labels, 1 + np.flatnonzero(areas >= 0.2 * areas.max()))
        cv2.fillConvexPoly(mask, cv2.convexHull(cv2.findNonZero(large_components.astype(np.uint8))), 1)
    return mask.astype(np.float32)


def is_same_frame(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two face crops come from the same frame, comparing only their background borders."""
    difference = cv2.absdiff(cv2.blur(first, (3, 3)), cv2.blur(second, (3, 3)))
    width = max(1, len(first) // 12)
    borders = (difference[:width], difference[-width:], difference[:, :width], difference[:, -width:])
    return bool(np.mean([border.mean() for border in borders]) < 4)


@cache
def _load_landmark_model() -> dlib.shape_predictor:
    return dlib.shape_predictor(get_dlib_model_path("shape_predictor_68_face_landmarks.dat"))


def _read_panel(path: Path, panel: Panel, frames: _FrameSelection) -> dict[int, np.ndarray]:
    """Return the H×W×3 RGB `frames` of `panel`, by their index in it."""
    time_span = panel._replace(region=WHOLE_FILE.region)
    # One file can hold a hundred panels, each of which would decode all of it again.
    decode = _decode_frames.__wrapped__ if panel == time_span else _decode_frames
    images = decode(path, path.stat().st_mtime_ns, time_span, frames)
    return {index: crop_region(rgb, panel.region) for index, rgb in images.items()}


@lru_cache(2)
def _decode_frames(
    path: Path, _mtime_ns: int, time_span: Panel, frames: _FrameSelection
) -> dict[int, np.ndarray]:
    with open_panel(path, time_span) as clip:
        indices = (
            clip.sample_uniformly(frames.frame_count, frames.max_duration_s)
            if isinstance(frames, _UniformSampling)
            else [index for index in frames if index < len(clip)]
        )
        return {frame.index: frame.render(clip.size) for frame in clip.read_frames(indices)}
