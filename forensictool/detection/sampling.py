"""Choosing the frames to analyse: a uniform pass, then dense sampling around logit peaks."""

import math
from itertools import groupby

import numpy as np

from forensictool import progress
from forensictool.detection.calibration import Calibration
from forensictool.detection.faces.crop import OrientedBox
from forensictool.detection.faces.detectors import detect_face_in_roi
from forensictool.detection.faces.search import SequentialFaceDetector
from forensictool.detection.faces.tracking import FaceObservation, FaceTrack, associate_detections
from forensictool.detection.scoring import score_faces
from forensictool.detection.thresholds import THRESHOLDS
from forensictool.inference.backends import Network
from forensictool.media.clip import Clip

_MIN_KEY_FRAME_SNAP_GAP = 100  # frames between samples from which a seek saves decoding time


def select_frame_indices(clip: Clip, frame_count: int | None) -> np.ndarray:
    """Return the sorted indices of up to `frame_count` frames, spaced uniformly over `clip`.

    By default there is one per `sample_interval_s`, at least `window_size` and at most `max_sampled_frames`.
    """
    frame_indices = clip.sample_uniformly(min(_resolve_frame_count(clip, frame_count), 4 * len(clip)))
    if len(clip) < _MIN_KEY_FRAME_SNAP_GAP * len(frame_indices):
        return frame_indices
    # Any other frame requires decoding from the previous key frame, so a nearby key frame replaces it.
    midpoints = (clip.keyframe_indices[1:] + clip.keyframe_indices[:-1]) / 2
    nearest_key_frames = clip.keyframe_indices[np.searchsorted(midpoints, frame_indices)]
    is_nearby = np.abs(nearest_key_frames - frame_indices) < len(clip) / len(frame_indices) / 2
    return np.unique(np.where(is_nearby, nearest_key_frames, frame_indices))


def is_sampling_sparse(clip: Clip, frame_count: int | None) -> bool:
    """Return whether `select_frame_indices` skips frames, at an interval above `sample_interval_s`."""
    return _resolve_frame_count(clip, frame_count) < _count_sample_intervals(clip) and len(
        select_frame_indices(clip, frame_count)
    ) < len(clip)


def _count_sample_intervals(clip: Clip) -> int:
    return math.ceil(clip.duration_s / THRESHOLDS.sample_interval_s)


def _resolve_frame_count(clip: Clip, frame_count: int | None) -> int:
    default_count = max(THRESHOLDS.window_size, _count_sample_intervals(clip))
    return frame_count or min(default_count, THRESHOLDS.max_sampled_frames)


def build_face_tracks(clip: Clip, detector: Network, frame_indices: np.ndarray) -> list[FaceTrack]:
    """Return one scored track per person, from the frames `frame_indices` and those around logit peaks."""
    with progress.start_task(f"Faces in {clip.path.name}", len(frame_indices)) as advance_progress:
        detect_boxes = SequentialFaceDetector().detect_next_frame
        observations = score_faces(clip, frame_indices, detect_boxes, detector, advance_progress)
        by_frame = groupby(observations, lambda observation: observation.frame_index)
        tracks = associate_detections([list(group) for _, group in by_frame])
    if clip.duration_s > 2 * THRESHOLDS.peak_sample_interval_s * len(frame_indices):
        for track, peak in _select_peaks(tracks, Calibration(**detector.model.calibration)):
            track += _sample_around_peak(clip, detector, track, peak)
            track.sort(key=lambda observation: observation.frame_index)
    return tracks


def _select_peaks(
    tracks: list[FaceTrack], calibration: Calibration
) -> list[tuple[FaceTrack, FaceObservation]]:
    """Return the observations that may belong to a short forgery, after non-maximum suppression in time."""
    candidates = [
        (track, observation)
        for track in tracks
        for median_logit in [np.median([observation.logit for observation in track])]
        for observation in track
        if observation.logit > calibration.centre
        and (len(track) < THRESHOLDS.window_size or observation.logit > median_logit + calibration.spread)
    ]
    peaks: list[tuple[FaceTrack, FaceObservation]] = []
    for track, observation in sorted(candidates, key=lambda candidate: -candidate[1].logit):
        if not any(
            peak_track is track and abs(peak.time_s - observation.time_s) < THRESHOLDS.peak_radius_s
            for peak_track, peak in peaks
        ):
            peaks.append((track, observation))
    return peaks[: THRESHOLDS.max_resampled_peaks]


def _sample_around_peak(
    clip: Clip, detector: Network, track: FaceTrack, peak: FaceObservation
) -> list[FaceObservation]:
    radius_s = THRESHOLDS.peak_radius_s
    times_s = peak.time_s + np.arange(-radius_s, radius_s + 1e-6, THRESHOLDS.peak_sample_interval_s)
    frame_indices = np.setdiff1d(
        clip.find_frame_indices(times_s), [observation.frame_index for observation in track]
    )
    face = OrientedBox(peak.box, peak.quarter_turns)
    observations = score_faces(clip, frame_indices, lambda rgb: detect_face_in_roi(rgb, face), detector)
    # After a shot change, another person may occupy the same region.
    return [
        observation for observation in observations if len(associate_detections([[peak], [observation]])) == 1
    ]
