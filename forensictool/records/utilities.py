"""The results of `frames`, `verify`, `train`, `models`, `store` and `evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from forensictool.records.common import Result
from forensictool.records.serialization import Record


@dataclass(frozen=True)
class KeyFrame:
    path: Path
    time_s: float
    frame: int


@dataclass(frozen=True, kw_only=True)
class KeyFrames(Result):
    frames: tuple[KeyFrame, ...] = ()


@dataclass(frozen=True)
class Check:
    """One answer of `verify`. `holds` is None when it could not be checked."""

    holds: bool | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verification(Record):
    report: Check  # its two files are as they were written
    evidence: Check  # every file that it examined was found with the same bytes
    environment: Check  # the software and models are the same
    findings: Check  # they were reproduced, within the tolerances


@dataclass(frozen=True)
class TrainedModel(Record):
    weights: Path
    card: Path
    validation: dict[str, float]


@dataclass(frozen=True)
class ModelInfo(Record):
    name: str
    path: Path
    sha256: str
    encoder: Path | None  # where the downloaded encoder that it needs is kept
    ready: bool  # whether it can run with no network


@dataclass(frozen=True)
class StoredOriginal(Record):
    sha256: str
    duration_s: float
    paths: tuple[Path, ...]
    present: bool  # whether any of them is a file now


@dataclass(frozen=True)
class Figure(Record):
    data: str
    name: str
    value: float
    files: int
    interval: tuple[float, float] | None = None  # 95%


@dataclass(frozen=True)
class Evaluation(Record):
    figures: tuple[Figure, ...]
    results: tuple[Result, ...]  # what the figures were computed from
