"""Types and records that every result shares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from forensictool.errors import InputError
from forensictool.records.serialization import Record

type Span = tuple[float, float]
type FrameSpan = tuple[int, int]  # the first frame and the last, counted from 0
type Device = Literal["auto", "cpu", "cuda"]
type Kind = Literal["detector", "generated", "hasher", "localizer"]
type Bits = Literal[64, 128, 256, 512, 1024]


def compute_union_s(spans_s: Iterable[Sequence[float]]) -> float:
    """Return the total duration of `spans_s`, counting overlaps once. A span may run backwards."""
    total_s, latest_end_s = 0.0, 0.0
    for start_s, end_s in sorted(map(sorted, spans_s)):
        total_s += max(0, end_s - max(start_s, latest_end_s))
        latest_end_s = max(latest_end_s, end_s)
    return total_s


class Box(NamedTuple):
    """A rectangle in pixels of the frame as a player shows it."""

    x: float
    y: float
    width: float
    height: float

    @property
    def center(self) -> tuple[float, float]:
        return self.x + self.width / 2, self.y + self.height / 2

    @property
    def area(self) -> float:
        return self.width * self.height

    def compute_intersection_area(self, other: Box) -> float:
        width = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        height = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        return max(width, 0) * max(height, 0)

    def compute_iou(self, other: Box) -> float:
        intersection = self.compute_intersection_area(other)
        return intersection / (self.area + other.area - intersection)

    def compute_union(self, other: Box) -> Box:
        x, y = min(self.x, other.x), min(self.y, other.y)
        right = max(self.x + self.width, other.x + other.width)
        bottom = max(self.y + self.height, other.y + other.height)
        return Box(x, y, right - x, bottom - y)

    def scale_coordinates(self, factor: float) -> Box:
        """Return the same rectangle in an image `factor` times as large."""
        return Box(*(value * factor for value in self))

    def round_coordinates(self) -> Box:
        return Box(*(round(value) for value in self))


@dataclass(frozen=True)
class Failure:
    code: str
    message: str


class Reason(NamedTuple):
    """Why a stage reached no finding. A record stores it as `reason_code` and `reason`."""

    code: str  # stable, and listed in docs/output.md
    message: str


@dataclass(frozen=True)
class Media:
    """A file's format and metadata. Tags are easily forged."""

    container: str
    codec: str
    size: tuple[int, int]
    duration_s: float
    frames: int
    has_sound: bool
    tags: dict[str, str]
    content_credentials: bool  # whether a C2PA manifest is present; its signature is not checked


@dataclass(frozen=True)
class Method:
    """The provenance of a result, from which `verify` reproduces it."""

    command: str
    options: dict[str, int]  # those that can change a finding
    models: dict[Kind, Fingerprint]
    device: Literal["cpu", "cuda"]
    store: Fingerprint | None = None


@dataclass(frozen=True)
class Fingerprint:
    path: Path
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Result(Record):
    """The findings for one input. When `error` is set, they are null or empty."""

    schema: int = 1
    file: Path
    sha256: str | None = None
    error: Failure | None = None
    warnings: tuple[str, ...] = ()
    media: Media | None = None
    method: Method | None = None


def build_failed_result[R: Result](result_type: type[R], path: Path, error: InputError) -> R:
    return result_type(file=path, error=Failure(error.code, error.message))


@dataclass(frozen=True)
class Segment:
    """An interval of the suspect and the interval of the original that it shows."""

    suspect_s: Span
    original_s: Span
    suspect_frames: FrameSpan
    original_frames: FrameSpan


@dataclass(frozen=True)
class Edit(Record):
    omits_null_fields = True

    kind: str
    factor: float | None = None
    degrees: float | None = None
    suspect_s: Span | None = None  # set when the edit covers only part of the clip
    original_s: Span | None = None
    suspect_frames: FrameSpan | None = None
    original_frames: FrameSpan | None = None


@dataclass(frozen=True)
class View:
    """A frame of the suspect and its matched frame, for a report to show."""

    frame: int
    original_frame: int
    placement: tuple[float, ...]  # 3×3 by rows: from suspect to original coordinates, each 0 to 1
    mask_png: bytes = field(default=b"", repr=False)  # left out of JSON
