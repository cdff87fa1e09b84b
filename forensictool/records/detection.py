"""The result of `detect`."""

from dataclasses import dataclass
from typing import Literal

from forensictool.records.common import Box, Result, Span

type DetectOutcome = Literal["manipulated", "generated", "no-signs", "inconclusive", "not-assessable"]
type GeneratedOutcome = Literal["generated", "no-signs", "inconclusive"]


@dataclass(frozen=True)
class FaceSample:
    time_s: float
    box: Box
    score: float
    frame: int
    quarter_turns: int = 0  # counter-clockwise rotation that makes the face upright


@dataclass(frozen=True)
class Face:
    """One person's face, followed through the clip."""

    score: float
    outcome: DetectOutcome
    reason: str | None
    samples: tuple[FaceSample, ...]
    suspect_s: Span  # the highest-scoring interval, which gives the score and outcome
    detail: float  # sharpness in that interval
    quantiser: float | None  # H.264's quantization parameter (QP) in that interval, or its equivalent
    reason_code: str | None = None


@dataclass(frozen=True)
class FrameAssessment:
    """Whether whole frames look generated."""

    outcome: GeneratedOutcome
    score: float | None  # 0 to 1, higher is more like generated video; None if no frame was scored
    reason: str | None = None
    reason_code: str | None = None
    frames: tuple[int, ...] = ()  # those that were scored


@dataclass(frozen=True, kw_only=True)
class Detection(Result):
    outcome: DetectOutcome | None = None
    score: float | None = None  # of the faces: 0 to 1, higher is more suspect; not a probability
    reason: str | None = None
    reason_code: str | None = None
    faces: tuple[Face, ...] = ()
    sampled_frames: tuple[int, ...] = ()  # those searched for faces
    sampled_every_s: float | None = None
    generated: FrameAssessment | None = None  # None in the reports of releases before 0.8.0
