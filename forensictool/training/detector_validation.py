"""Calibrating the detector's thresholds on the validation files and on degraded copies of them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from forensictool import progress
from forensictool.detection.calibration import WINDOW_SIZE, Calibration
from forensictool.detection.faces.crop import crop_face
from forensictool.detection.faces.sharpness import compute_sharpness
from forensictool.training import augmentation, face_synthesis
from forensictool.training.cache import CacheEntries
from forensictool.training.detector_metrics import RECALL_NAME, compute_recall_at_target_fpr
from forensictool.training.face_crops import FaceCrop, load_faces


def calibrate_detector(
    network: Callable[[np.ndarray], np.ndarray], entries: CacheEntries, image_size: int
) -> tuple[Calibration, dict[str, float], dict[str, Any]]:
    """Return the calibration, the video-level metrics of each family of fakes, and the outcome counts.

    `network` maps B×S×S×3 faces, with S = `image_size`, to B logits. If `entries` has no fakes,
    self-blended copies of its genuine faces are the positives.
    """
    sharpness_values = []

    def compute_logits(crops: list[FaceCrop]) -> np.ndarray:
        faces = np.stack([crop_face(crop.image, crop.box, image_size) for crop in crops])
        sharpness_values.append(float(np.median([compute_sharpness(face) for face in faces])))
        return network(faces)

    # Each list has one array of per-face logits for each file.
    real_logits, degraded_logits = [], []
    logits_by_category = defaultdict(list)
    has_fakes = any(example.fake for example in entries)
    rng = np.random.default_rng(0)
    for example, entry in progress.track_items(entries.items(), "Calibrating"):
        crops = load_faces(entry)[:WINDOW_SIZE]
        if example.fake:
            logits_by_category[example.category].append(compute_logits(crops))
            continue
        real_logits.append(compute_logits(crops))
        downscale = len(real_logits) % 2 == 0
        degraded_logits.append(compute_logits([degrade_crop(crop, downscale) for crop in crops]))
        if not has_fakes:
            logits_by_category["self-blends"].append(
                compute_logits([_forge_crop(crop, rng) for crop in crops])
            )
    validation = _compute_metrics(real_logits, logits_by_category)
    fake_logits = [logits for category_logits in logits_by_category.values() for logits in category_logits]
    calibration = Calibration.from_validation_logits(
        real_logits + degraded_logits, fake_logits, sharpness_values
    )
    counts = {
        name: _count_outcomes(file_logits, calibration)
        for name, file_logits in {"Genuine": real_logits, **logits_by_category}.items()
    }
    description = (
        "Counted on the validation files that also set its thresholds, so these rates are optimistic."
    )
    return calibration, validation, {"method": description, "counts": counts}


def _compute_metrics(
    real_logits: list[np.ndarray], logits_by_category: dict[str, list[np.ndarray]]
) -> dict[str, float]:
    """Return the recall and the AUC of each category against all genuine files, and the mean recall."""
    real_means = [float(logits.mean()) for logits in real_logits]
    recalls, aucs = {}, {}
    for category, fake_logits in sorted(logits_by_category.items()):
        fake_means = [float(logits.mean()) for logits in fake_logits]
        recalls[f"{RECALL_NAME}, {category}"] = compute_recall_at_target_fpr(real_means, fake_means)
        aucs[f"AUC, {category}"] = _compute_video_auc(real_logits, fake_logits)
    mean_recall = {f"{RECALL_NAME}, mean": float(np.mean([*recalls.values()]))} if len(recalls) > 1 else {}
    return mean_recall | recalls | aucs


def _compute_video_auc(real_logits: list[np.ndarray], fake_logits: list[np.ndarray]) -> float:
    labels = [0] * len(real_logits) + [1] * len(fake_logits)
    return float(roc_auc_score(labels, [logits.mean() for logits in real_logits + fake_logits]))


def _count_outcomes(file_logits: list[np.ndarray], calibration: Calibration) -> list[int]:
    """Return the numbers of `manipulated`, `inconclusive` and `no-signs` files."""
    positive_count = sum(
        bool(logits.mean() > calibration.get_decision_threshold(len(logits), 1, 1)) for logits in file_logits
    )
    negative_count = sum(bool(logits.mean() < calibration.no_signs_below) for logits in file_logits)
    return [positive_count, len(file_logits) - positive_count - negative_count, negative_count]


def degrade_crop(crop: FaceCrop, downscale: bool) -> FaceCrop:
    """Return `crop` at half size and CRF 20 if `downscale`, otherwise at full size and CRF 28."""
    size = len(crop.image) // 4 * 2 if downscale else len(crop.image)
    resized = cv2.resize(crop.image, (size, size), interpolation=cv2.INTER_AREA)
    image = augmentation.compress_h264([resized], 20 if downscale else 28)[0]
    return FaceCrop(image, crop.box.scale_coordinates(size / len(crop.image)))


def _forge_crop(crop: FaceCrop, rng: np.random.Generator) -> FaceCrop:
    assert crop.landmarks is not None
    return replace(crop, image=face_synthesis.synthesize_self_blend(crop.image, crop.landmarks, rng)[1])
