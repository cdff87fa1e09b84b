"""Face recognition embeddings, used only to link tracks within one clip and never stored or reported."""

import threading
from functools import cache

import dlib
import numpy as np

from forensictool.detection.faces.crop import CROP_MARGIN
from forensictool.detection.faces.detectors import get_dlib_model_path

_model_lock = threading.Lock()


def compute_face_embedding(crop: np.ndarray) -> np.ndarray:
    """Return dlib's (128,) face descriptor for `crop`, an RGB output of `crop_face` at the default margin."""
    inset = round(len(crop) * (1 - 1 / CROP_MARGIN) / 2)
    face_rectangle = dlib.rectangle(inset, inset, len(crop) - inset, len(crop) - inset)
    with _model_lock:
        landmark_predictor, recognition_model = _load_models()
        landmarks = landmark_predictor(crop, face_rectangle)
        return np.array(recognition_model.compute_face_descriptor(crop, landmarks))


@cache
def _load_models() -> tuple[dlib.shape_predictor, dlib.face_recognition_model_v1]:
    return (
        dlib.shape_predictor(get_dlib_model_path("shape_predictor_5_face_landmarks.dat")),
        dlib.face_recognition_model_v1(get_dlib_model_path("dlib_face_recognition_resnet_model_v1.dat")),
    )
