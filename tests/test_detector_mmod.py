"""The NumPy implementation of the MMOD face detector, against dlib's own."""

from pathlib import Path

import cv2
import dlib
import numpy as np
import pytest
from synthetic_case import load_sample_image

from forensictool.detection.faces.detectors import get_dlib_model_path
from forensictool.detection.faces.mmod import MmodDetector
from forensictool.records import Box

MODEL_PATH = get_dlib_model_path("mmod_human_face_detector.dat")


@pytest.mark.parametrize(("name", "scale"), [("admiral", 0.45), ("admiral", 0.7), ("astronaut", 0.9)])
def test_a_face_has_the_box_and_confidence_that_dlib_gives(name, scale):
    image = cv2.resize(load_sample_image(name)[:300, 100:400], None, fx=scale, fy=scale)
    [expected] = dlib.cnn_face_detection_model_v1(MODEL_PATH)(image, 0)
    rectangle = expected.rect

    [(box, confidence)] = MmodDetector(Path(MODEL_PATH)).detect_faces(image, 0.5)

    assert (
        box.compute_iou(Box(rectangle.left(), rectangle.top(), rectangle.width(), rectangle.height())) > 0.6
    )
    assert confidence == pytest.approx(expected.confidence, abs=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (40, 40), (41, 300), (200, 203)])
def test_noise_of_any_size_has_no_face(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)

    assert MmodDetector(Path(MODEL_PATH)).detect_faces(noise, 0.5) == []
