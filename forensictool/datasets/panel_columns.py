"""Parsing and formatting the label file columns that select a panel."""

import math
import re
from collections.abc import Mapping

from forensictool.datasets.example import WHOLE_FILE, Panel, Region
from forensictool.errors import DataError

_MAX_ROUNDING_ERROR = 0.011  # of an offset plus a length, each rounded to two decimals


def parse_panel(row: Mapping[str, str], region_column: str, location: str) -> Panel:
    """Return the panel in the cells `region_column`, `start_s` and `end_s`. `location` starts any error."""
    start_s = _parse_seconds(row, "start_s", WHOLE_FILE.start_s, location)
    end_s = _parse_seconds(row, "end_s", WHOLE_FILE.end_s, location)
    if start_s >= end_s:
        raise DataError(
            "bad-labels", f"{location}: end_s ({end_s:g}) is not after start_s ({start_s:g}). Correct them."
        )
    return Panel(_parse_region(row, region_column, location), start_s, end_s)


def format_region(region: Region) -> str:
    return "" if region == WHOLE_FILE.region else " ".join(map(str, region))


def format_time_span(panel: Panel) -> dict[str, str]:
    """Return the cells `start_s` and `end_s` of `panel`, blank where they have their defaults."""
    return {
        "start_s": "" if panel.start_s == WHOLE_FILE.start_s else str(panel.start_s),
        "end_s": "" if panel.end_s == WHOLE_FILE.end_s else str(panel.end_s),
    }


def _parse_region(row: Mapping[str, str], column: str, location: str) -> Region:
    if not (cell := row[column]):
        return WHOLE_FILE.region
    # A comma is a decimal separator only if it has no space after it, and spaces separate the numbers.
    tokens = re.split(r",?\s+", cell) if len(cell.split()) > 1 else cell.split(",")
    if len(tokens) == 4:
        x, y, width, height = map(_parse_number, tokens)
        if all(
            0 <= offset < 1 and length > 0 and offset + length <= 1 + _MAX_ROUNDING_ERROR
            for offset, length in ((x, width), (y, height))
        ):
            return x, y, width, height
    raise DataError(
        "bad-labels",
        f"{location}: {column} is {cell!r}. Write x, y, width and height as fractions of the frame, such as "
        "0.5 0 0.5 1 for its right half.",
    )


def _parse_seconds(row: Mapping[str, str], column: str, default: float, location: str) -> float:
    if not (cell := row[column]):
        return default
    is_comma_ambiguous = re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell)  # decimal or thousands separator
    if is_comma_ambiguous or not 0 <= (seconds := _parse_number(cell)) < math.inf:
        raise DataError(
            "bad-labels",
            f"{location}: {column} is {cell!r}. Write seconds with a decimal point, such as 75.5.",
        )
    return seconds


def _parse_number(text: str) -> float:
    """Return NaN, which fails every range check, if `text` is not a number."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan
