"""Compares a recorded result with a rerun, field by field. A field is compared unless it is listed here."""

import math
import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from forensictool.formatting import split_words
from forensictool.records import Box

_SCORE_TOLERANCE = 0.05
_TIME_TOLERANCE_S = 0.25
_MIN_BOX_IOU = 0.7
_MIN_TRANSCRIPT_SIMILARITY = 0.8  # int8 arithmetic differs between processors
TOLERANCE_NOTE = (
    f"Tolerances: scores within {_SCORE_TOLERANCE}; times within {_TIME_TOLERANCE_S} s; "
    f"boxes overlapping by {_MIN_BOX_IOU} IoU; "
    f"transcripts sharing {_MIN_TRANSCRIPT_SIMILARITY:.0%} of their words."
)
_FIELD_TOLERANCES = {"distance_bits": 24, "degrees": 0.5, "quantiser": 0.5}
_FRAME_SPAN_FIELDS = ("suspect_frames", "original_frames")
# `method` describes the run. `view` selects a frame to show, among near ties that vary between processors.
# `frame_map` is not stored.
_IGNORED_FIELDS = ("method", "view", "frame_map")
_MESSAGE_FIELDS = ("reason", "warnings")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


@dataclass(frozen=True)
class RecordComparer:
    fps: float  # of the suspect, to convert the time tolerance to frames
    stored_fields: Container[str] | None = None  # the field names that an earlier release wrote; None: all
    has_recorded_store: bool = False  # whether the rerun searched the store that the report names

    def compare_values(self, recorded: Any, actual: Any, location: str = "", name: str = "") -> Iterator[str]:
        """Yield each difference. `location` is the values' JSON path, and `name` their field's name."""
        if isinstance(recorded, Path):
            return  # files may move; they are identified by checksum
        if isinstance(recorded, Box):
            if recorded != actual and not recorded.compute_iou(actual) >= _MIN_BOX_IOU:
                yield describe_difference(location, recorded, actual)
        elif is_dataclass(recorded) and is_dataclass(actual):
            for field in fields(recorded):
                if field.name not in _IGNORED_FIELDS and self._is_stored(field.name):
                    values = getattr(recorded, field.name), getattr(actual, field.name)
                    yield from self.compare_values(
                        *values, f"{location}.{field.name}".lstrip("."), field.name
                    )
        elif isinstance(recorded, tuple) and any(map(is_dataclass, (*recorded, *actual))):
            yield from compare_items(recorded, actual, location, self.compare_values)
        elif not self._is_close(recorded, actual, name):
            yield describe_difference(location, recorded, actual)

    def _is_stored(self, name: str) -> bool:
        return self.stored_fields is None or name in self.stored_fields

    def _is_close(self, recorded: Any, actual: Any, name: str) -> bool:
        match recorded, actual:
            case tuple(), tuple():
                return len(recorded) == len(actual) and all(
                    self._is_close(*pair, name) for pair in zip(recorded, actual, strict=True)
                )
            case str(), str() if name in _MESSAGE_FIELDS:  # a message may quote a time
                times_s = [tuple(map(float, _NUMBER.findall(text))) for text in (recorded, actual)]
                return _NUMBER.split(recorded) == _NUMBER.split(actual) and self._is_close(
                    times_s[0], times_s[1], "time_s"
                )
            case str(), str() if name.endswith("_text"):
                matcher = SequenceMatcher(None, split_words(recorded), split_words(actual), autojunk=False)
                return matcher.ratio() >= _MIN_TRANSCRIPT_SIMILARITY
            case int() | float(), int() | float():
                return abs(recorded - actual) <= self._get_tolerance(name, actual)
        return recorded == actual

    def _get_tolerance(self, name: str, actual: float) -> float:
        if name.endswith("_s"):
            return _TIME_TOLERANCE_S
        if name in _FRAME_SPAN_FIELDS:
            return math.ceil(_TIME_TOLERANCE_S * self.fps)
        return _FIELD_TOLERANCES.get(name, _SCORE_TOLERANCE if isinstance(actual, float) else 0)


def compare_items[T](
    recorded: Sequence[T], actual: Sequence[T], location: str, compare: Callable[[T, T, str], Iterator[str]]
) -> Iterator[str]:
    """Compare two lists of records in any order, since near ties can swap two of them."""
    unpaired = dict(enumerate(actual))
    changed_indices = []
    for index, item in enumerate(recorded):
        equal = next((key for key, other in unpaired.items() if not any(compare(item, other, ""))), None)
        if equal is None:
            changed_indices.append(index)
        else:
            del unpaired[equal]
    for index, other in zip(changed_indices, unpaired.values(), strict=False):
        yield from compare(recorded[index], other, f"{location}[{index}]")
    if len(recorded) != len(actual):
        yield describe_difference(f"the length of {location}", len(recorded), len(actual))


def describe_difference(location: str, recorded: object, actual: object) -> str:
    return f"{location} is {_format_value(recorded)} in the report, and {_format_value(actual)} in the rerun"


def _format_value(value: object) -> str:
    match value:
        case None:
            return "null"
        case float():
            return f"{value:.6g}"
        case tuple():
            return f"[{', '.join(map(_format_value, value))}]"
        case _ if is_dataclass(value):
            return getattr(value, "message", "present")
    return repr(value)
