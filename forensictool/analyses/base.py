"""The interface between an analysis and the command line, reports and `verify`.

The parent process imports every analysis module, so each keeps heavy imports inside its job.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from forensictool.records import Device, Edit, Fingerprint, Kind, Localization, Region, Result, Span, Speech

if TYPE_CHECKING:
    from forensictool.analyses.context import JobContext
    from forensictool.analyses.differences import RecordComparer


@dataclass(frozen=True)
class Job[R](ABC):
    """Work on the file `path`. A subclass adds only its own options."""

    path: Path

    @abstractmethod
    def compute_result(self, context: JobContext) -> R: ...

    def execute_job(self, thread_count: int) -> R:
        from forensictool.analyses.context import JobContext

        return self.compute_result(JobContext(thread_count))


@dataclass(frozen=True)
class Option:
    """How the command line presents one parameter of an API function, which supplies its default."""

    value_type: Any
    help: str
    metavar: str | None = None
    minimum: int | None = None
    default_text: str | None = None
    is_positional: bool = False


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]  # a cell that is a list has one line for each item


@dataclass(frozen=True)
class Occurrence:
    """One change. An audio change has neither `region` nor `edit`."""

    suspect_s: Span
    region: Region | None = None
    edit: Edit | None = None
    speech: Speech | None = None


@dataclass(frozen=True)
class Finding:
    """All the changes of one kind, and the sentences that state them."""

    kind: str
    title: str
    text: str
    is_alteration: bool = False
    occurrences: tuple[Occurrence, ...] = ()  # the most prominent first
    comparison: Localization | None = None  # set if it has occurrences


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What the terminal, a CSV row and a report's overview show of a result."""

    outcome: str | None
    text: str  # the conclusion
    findings: Sequence[Finding] = ()  # the most serious first; `text` may state some of them
    observations: Sequence[str] = ()  # facts that do not bear on the outcome
    caveats: Sequence[str] = ()
    score: float | None = None
    original: Path | None = None
    table: Table | None = None
    is_detailed: bool = True  # whether `text` says more than `outcome`

    def list_details(self) -> list[str]:
        """Return the findings and observations that the conclusion does not state."""
        texts = (*(finding.text for finding in self.findings), *self.observations)
        return [text for text in dict.fromkeys(texts) if text not in self.text]


class ReportImage(NamedTuple):
    data_url: str
    label: str
    time_s: float
    frame: int
    aspect_ratio: float  # width over height


class PairImages(NamedTuple):
    suspect: ReportImage
    original: ReportImage
    aligned: ReportImage
    crop_outline: ReportImage | None


class AlignmentImages(NamedTuple):
    overview: PairImages | None
    surroundings: list[ReportImage]  # frames of the original that the suspect leaves out


class Waveform(NamedTuple):
    label: str
    span_s: Span
    marked_s: Span
    peaks: list[float]  # of equal intervals of `span_s`, from 0 to 1
    end_s: float  # of `span_s`, or of the file if that ends first


class Illustration(NamedTuple):
    occurrence: Occurrence
    images: list[ReportImage]
    waveforms: list[Waveform]


class ComparisonImages(NamedTuple):
    alignment: AlignmentImages
    illustrations: dict[str, list[Illustration]]  # by `Finding.kind`


class Player(NamedTuple):
    original_sha256: str | None
    data_url: str
    frame_table: str  # JSON, for page/player.js
    panel_size: tuple[int, int]
    windows_s: list[Span]  # the intervals of the suspect that it holds
    removed_clips: dict[Span, tuple[str, Span]]  # by an edit's `original_s`: a data URL and its interval


class Section(NamedTuple):
    """What a report shows of one result."""

    result: Result
    images: Any = None  # from `Analysis.render_images`
    key_frames: Sequence[ReportImage] = ()  # if the conclusion has no images of its own
    player: Player | None = None


@dataclass(frozen=True, kw_only=True)
class RerunInputs:
    """Where the files that a recorded result depends on are now."""

    suspect: Path
    originals: list[Path]  # in the order of `Analysis.list_originals`
    models: Mapping[Kind, Path]  # without those that were not found
    options: Mapping[str, int]
    store: Path | None  # the recorded store, if it is unchanged
    temporary_directory: Path
    device: Device
    jobs: int | None


class Analysis[R: Result](ABC):
    name: ClassVar[str]
    help: ClassVar[str]
    options: ClassVar[Mapping[str, Option]] = {}  # for parameters that other commands do not share
    outcomes: ClassVar[Sequence[str]] = ()  # the values that --fail-on accepts
    result_type: type[R]

    def __init__(self, function: Callable[..., Any]) -> None:
        """`function` takes `paths` and `on_result`, or else returns one result."""
        self.function = function

    @abstractmethod
    def summarize_result(self, result: R) -> Summary: ...

    def list_parts(self, result: R) -> list[Result]:
        """Return the results of the analyses that `result` combines."""
        return [result]

    def list_originals(self, result: R) -> list[Fingerprint]:
        """Return the originals that the findings depend on."""
        return []

    def collect_thresholds(self) -> dict[str, Any]:
        """Return the frozen thresholds record of each stage that this analysis runs, by stage name."""
        return {}

    def render_images(self, result: R, context: JobContext) -> Any:
        """Return the `images` of this analysis's report template. Runs in a worker."""
        return None

    def select_played_comparison(self, result: R) -> Localization | None:
        """Return the comparison that a report's player shows."""
        return None

    @abstractmethod
    def reproduce_result(self, recorded: R, inputs: RerunInputs) -> R | None:
        """Run the analysis again with the recorded options. Return None if that needs a missing store."""

    def compare_results(self, recorded: R, actual: R, comparer: RecordComparer) -> Iterator[str]:
        """Yield a description of each finding that differs."""
        return comparer.compare_values(recorded, actual)
