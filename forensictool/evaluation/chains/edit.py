"""The record of one drawn edit."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Literal

from forensictool.evaluation.audio_pairs import AudioEdit
from forensictool.evaluation.chains.excerpts import Excerpt
from forensictool.records import Box, Span


class UnsuitableExcerptError(Exception):
    """The edit would not change this excerpt, or needs content that it lacks, such as a face."""


@dataclass(frozen=True)
class DrawnEdit:
    """An edit's filters, and what a chain of conversions must keep of it.

    Times are on the clock of the edited clip, before any conversion.
    """

    span_s: Span
    required_s: Span  # must not be trimmed or faded
    expected_outcome: Literal["altered", "overlaid"] = "altered"
    video_graph: str = "[original]null"  # from [original] and [donor], with one unlabelled output
    audio: AudioEdit | None = None
    original_filters: str = ""  # applied to the original instead of the suspect
    box: Box | None = None  # in pixels of the original; must stay visible
    min_scale: float = 0  # the lowest factor of resolution at which the edit is still visible
    frame_count: int | None = None  # None if no frame rate is too low for the edit
    added_s: float = 0  # the change in the clip's duration
    excluded_kinds: tuple[str, ...] = ()  # conversions that would undo the edit or conflict with it


# The arguments are the random generator, the original and the donor.
type EditFactory = Callable[[Random, Excerpt, Excerpt], DrawnEdit]


def build_middle_span(span_s: Span) -> Span:
    """Return the middle half second of `span_s`, or all of it if it is shorter."""
    middle_s = sum(span_s) / 2
    return max(span_s[0], middle_s - 0.25), min(span_s[1], middle_s + 0.25)
