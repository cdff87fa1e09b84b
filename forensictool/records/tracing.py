"""The results of `index` and `trace`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from forensictool.records.common import Edit, Result, Segment, Span, View


@dataclass(frozen=True, kw_only=True)
class Indexed(Result):
    action: Literal["added", "unchanged", "updated", "duplicate"] | None = None


@dataclass(frozen=True)
class Match:
    original: Path
    sha256: str
    score: float
    distance_bits: int
    identical: bool
    confirmed_by: Literal["bytes", "motion", "appearance", "audio"]
    segments: tuple[Segment, ...]
    edits: tuple[Edit, ...]
    original_duration_s: float
    view: View | None = None


@dataclass(frozen=True)
class Rejected:
    """An original whose hash codes were close, but which failed verification."""

    original: Path
    sha256: str
    distance_bits: int
    reason: str
    reason_code: str | None = None
    original_s: float | None = None  # where the part of the original that came closest starts


@dataclass(frozen=True)
class AudioSegment:
    """An interval of the suspect's audio, and the interval of the original's that it repeats."""

    suspect_s: Span
    original_s: Span
    speech: bool  # false for music and other sound, which unrelated videos can share


@dataclass(frozen=True)
class AudioMatch:
    """An original whose audio the suspect has, under other video or under none."""

    original: Path
    sha256: str
    segments: tuple[AudioSegment, ...]


@dataclass(frozen=True, kw_only=True)
class Trace(Result):
    outcome: Literal["matched", "no-match"] | None = None
    matches: tuple[Match, ...] = ()
    nearest: tuple[Rejected, ...] = ()
    audio_matches: tuple[AudioMatch, ...] = ()
