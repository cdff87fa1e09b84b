"""The records that the alignment stages share. Positions are sample indices into a passage's arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from forensictool.audio.spectra import HOP_SAMPLES, mix_to_mono
from forensictool.audio.thresholds import THRESHOLDS


@dataclass(frozen=True, eq=False)
class Passage:
    """A few seconds of the suspect, and the part of the original in which to search for them."""

    suspect: np.ndarray  # (channel_count, sample_count)
    original: np.ndarray  # (channel_count, sample_count)
    suspect_power: float  # `AudioTrack.power` of the whole tracks
    original_power: float
    video_speed: float
    video_intercept: float  # the original position that the video alignment gives suspect position 0

    @cached_property
    def suspect_mono(self) -> np.ndarray:
        return mix_to_mono(self.suspect)

    @cached_property
    def original_mono(self) -> np.ndarray:
        return mix_to_mono(self.original)

    @property
    def frame_centers(self) -> np.ndarray:
        return np.arange(0, self.suspect.shape[1], HOP_SAMPLES)

    def predict_position(self, suspect_position: np.ndarray) -> np.ndarray:
        return self.video_intercept + self.video_speed * suspect_position


@dataclass(frozen=True)
class TimeMap:
    """Parallel candidate lines: original position = intercept + speed × suspect position."""

    speed: float
    pitch_ratio: float  # suspect frequency / original frequency
    intercepts: tuple[float, ...]  # best supported first; empty if nothing matched
    is_sample_accurate: bool

    @property
    def min_step_s(self) -> float:
        """The least difference between two lines that is a step rather than jitter."""
        return THRESHOLDS.min_step_s if self.is_sample_accurate else THRESHOLDS.min_stretched_step_s
