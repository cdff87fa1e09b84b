"""Associating face detections across sampled frames and shot changes, into one track per person."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from forensictool.detection.faces.embedding import compute_face_embedding
from forensictool.detection.thresholds import THRESHOLDS
from forensictool.records import Box


@dataclass(frozen=True, eq=False)
class FaceObservation:
    """One scored face in one frame."""

    frame_index: int
    time_s: float
    box: Box
    crop: np.ndarray  # (side, side, 3) uint8 RGB
    logit: float
    sharpness: float
    qp: float | None = None  # the frame's H.264 quantization parameter, or its equivalent in another codec
    quarter_turns: int = 0  # counter-clockwise rotation from the frame to `crop`

    @cached_property
    def color_histogram(self) -> np.ndarray:
        return cv2.calcHist([self.crop], [0, 1, 2], None, [6] * 3, [0, 256] * 3).ravel()

    @cached_property
    def embedding(self) -> np.ndarray:
        return compute_face_embedding(self.crop)


type FaceTrack = list[FaceObservation]


def associate_detections(observations_by_frame: list[list[FaceObservation]]) -> list[FaceTrack]:
    """Return one track per person. `observations_by_frame` has one list per sampled frame, in time order.

    Observations are assigned greedily by box distance, if their colour histograms agree. Embeddings are
    slow to compute, so they are used only for the observations that remain.
    """
    tracks: list[FaceTrack] = []
    last_steps: list[int] = []  # for each track, the step at which it was last extended
    for step, observations in enumerate(observations_by_frame):
        candidates = sorted(
            (_compute_box_distance(track[-1].box, observation.box), track_index, observation_index)
            for track_index, track in enumerate(tracks)
            if step - last_steps[track_index] <= THRESHOLDS.max_missed_frames + 1
            for observation_index, observation in enumerate(observations)
        )
        unassigned = dict(enumerate(observations))
        for box_distance, track_index, observation_index in candidates:
            if (
                box_distance < THRESHOLDS.max_box_distance
                and last_steps[track_index] < step
                and observation_index in unassigned
                and _has_similar_colors(tracks[track_index][-1], observations[observation_index])
            ):
                tracks[track_index].append(unassigned.pop(observation_index))
                last_steps[track_index] = step
        for observation in unassigned.values():
            embedding_distance, track_index = min(
                (
                    (float(np.linalg.norm(track[0].embedding - observation.embedding)), track_index)
                    for track_index, track in enumerate(tracks)
                    if last_steps[track_index] < step
                ),
                default=(math.inf, 0),
            )
            if embedding_distance < THRESHOLDS.max_embedding_distance:
                tracks[track_index].append(observation)
                last_steps[track_index] = step
            else:
                tracks.append([observation])
                last_steps.append(step)
    return tracks


def _compute_box_distance(previous: Box, current: Box) -> float:
    displacement = math.dist(previous.center, current.center) / max(previous.width, current.width)
    return displacement + abs(math.log(current.width / previous.width))


def _has_similar_colors(first: FaceObservation, second: FaceObservation) -> bool:
    distance = cv2.compareHist(first.color_histogram, second.color_histogram, cv2.HISTCMP_BHATTACHARYYA)
    return bool(distance < THRESHOLDS.max_histogram_distance)
