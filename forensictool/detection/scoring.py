"""Cropping the faces in selected frames and running the forgery detector on them."""

from collections.abc import Callable, Iterator
from itertools import batched

import numpy as np

from forensictool import progress
from forensictool.concurrency import map_in_threads
from forensictool.detection.faces.crop import OrientedBox, crop_upright_face
from forensictool.detection.faces.sharpness import compute_sharpness
from forensictool.detection.faces.tracking import FaceObservation
from forensictool.detection.thresholds import THRESHOLDS
from forensictool.inference.backends import Network
from forensictool.media.clip import Clip, Frame

_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 2, 16


def score_faces(
    clip: Clip,
    frame_indices: np.ndarray,
    detect_boxes: Callable[[np.ndarray], list[OrientedBox]],
    detector: Network,
    advance_progress: progress.Advance = lambda _: None,
) -> list[FaceObservation]:
    """Return one observation per face in the frames `frame_indices` of `clip`, in frame order.

    `detect_boxes` maps a (height, width, 3) RGB frame to face boxes, largest first. Corrupt frames are
    skipped. `advance_progress` is called with 1 per frame. Inference overlaps with decoding.
    """

    def extract_crops() -> Iterator[tuple[Frame, OrientedBox, np.ndarray]]:
        for frame in clip.read_frames(frame_indices):
            if not frame.is_corrupt:
                rgb = frame.render(clip.size)
                for face in detect_boxes(rgb)[: THRESHOLDS.max_faces_per_frame]:
                    yield frame, face, crop_upright_face(rgb, face, detector.model.network["image_size"])
            advance_progress(1)

    def score_batch(batch: tuple[tuple[Frame, OrientedBox, np.ndarray], ...]) -> list[FaceObservation]:
        logits = detector(np.stack([crop for *_, crop in batch])).tolist()
        return [
            FaceObservation(
                frame.index, frame.time_s, box, crop, logit, compute_sharpness(crop), frame.qp, quarter_turns
            )
            for (frame, (box, quarter_turns), crop), logit in zip(batch, logits, strict=True)
        ]

    batch_size = _GPU_BATCH_SIZE if detector.backend == "cuda" else _CPU_BATCH_SIZE
    batches = batched(extract_crops(), batch_size, strict=False)
    return [
        observation
        for batch in map_in_threads(score_batch, batches, 1, prefetch_factor=4)
        for observation in batch
    ]
