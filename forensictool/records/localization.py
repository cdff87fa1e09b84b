"""The result of `localize`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from forensictool.records.common import (
    Box,
    Edit,
    FrameSpan,
    Media,
    Result,
    Segment,
    Span,
    View,
)

type LocalizeOutcome = Literal["altered", "overlaid", "no-difference", "inconclusive", "not-comparable"]


@dataclass(frozen=True)
class Region:
    kind: Literal["face", "overlay", "original-overlay", "other"]
    suspect_s: Span
    box: Box
    suspect_frames: FrameSpan
    view: View  # its representative frame


@dataclass(frozen=True)
class Audio:
    outcome: Literal["same", "differs", "added", "absent", "not-compared"] = "not-compared"
    suspect_s: tuple[Span, ...] = ()  # where it differs
    added_s: tuple[Span, ...] = ()  # where the original's audio is intact, and more is mixed in
    compared_fraction: float = 0.0  # of the segments' duration
    offset_s: float | None = None  # by which the audio lags the video, relative to the original
    pitch_ratio: float | None = None  # of the suspect's frequencies to the original's


@dataclass(frozen=True)
class UncomparedInterval:
    stream: Literal["video", "audio", "subtitle"]
    suspect_s: Span
    cause: str


@dataclass(frozen=True)
class Speech:
    """A machine transcript of one interval. A text is empty where no speech was recognized."""

    kind: Literal["removed", "inserted", "replaced", "added", "before", "after"]
    suspect_s: Span
    original_s: Span
    original_text: str = ""
    suspect_text: str = ""  # for `added`, only the words that are mixed in
    is_truncated: bool = False  # whether only the start of a long interval was transcribed
    preceding_text: str = ""  # the original's words around `original_text`
    following_text: str = ""


@dataclass(frozen=True)
class FrameMap:
    """Per-frame alignment and masks for a report's player, as `localization/frame_map.py` packs them."""

    matched_indices: bytes
    transforms: bytes
    outlines: bytes


@dataclass(frozen=True, kw_only=True)
class Localization(Result):
    original: Path | None = None
    original_sha256: str | None = None
    outcome: LocalizeOutcome | None = None
    reason: str | None = None
    reason_code: str | None = None
    regions: tuple[Region, ...] = ()
    audio: Audio = field(default_factory=Audio)
    compared_fraction: float = 0.0  # of the suspect's duration
    compared_size: tuple[int, int] | None = None  # the resolution at which frames were compared
    not_compared: tuple[UncomparedInterval, ...] = ()
    segments: tuple[Segment, ...] = ()
    edits: tuple[Edit, ...] = ()
    original_media: Media | None = None
    view: View | None = None  # of the middle of what was compared
    transcription: Literal["done", "no-model"] | None = None  # None if it was not requested
    speech: tuple[Speech, ...] = ()  # never decides the outcome
    frame_map: FrameMap | None = field(default=None, repr=False)  # left out of JSON
