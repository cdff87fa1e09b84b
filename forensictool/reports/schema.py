"""Loads report.json, of any released format, into typed records."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from forensictool.analyses import load_analyses
from forensictool.errors import ReportError
from forensictool.records import Result
from forensictool.reports.write import FORMAT, JSON_NAME

# Required fields that release 0.1.0 did not write, by the list whose items lack them. Never compared.
_FORMAT_1_DEFAULTS: dict[str, dict[str, Any]] = {
    "faces": {"reason": None, "suspect_s": [0, 0], "detail": 0, "quantiser": None},
    "samples": {"frame": 0},
    "matches": {"original_duration_s": 0},
    "segments": {"suspect_frames": [0, 0], "original_frames": [0, 0]},
    "regions": {"suspect_frames": [0, 0], "view": {"frame": 0, "original_frame": 0, "placement": []}},
}


@dataclass(frozen=True)
class Header:
    format: int
    ftool: str  # the release that wrote the report
    working_folder: Path = Path()
    environment: dict[str, str] = field(default_factory=dict)
    thresholds: dict[str, dict[str, Any]] = field(default_factory=dict)
    seal: str | None = None
    page_sha256: str | None = None


@dataclass(frozen=True)
class Report:
    document: dict[str, Any]  # as stored, for the seal
    header: Header
    results: list[Result]
    stored_fields: frozenset[str]  # every member name that the stored results use


def load_report(directory: Path) -> Report:
    """Raises `ReportError`."""
    path = directory / JSON_NAME
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_build_unique_object)
        if document["format"] > FORMAT:
            raise ReportError("bad-report", f"{path}: a newer ftool wrote this report. Upgrade ftool.")
        header = TypeAdapter(Header).validate_python(document)
        stored = document["results"]
        items = stored if header.format > 1 else [_migrate_format_1(item) for item in stored]
        adapters = {name: TypeAdapter(analysis.result_type) for name, analysis in load_analyses().items()}
        results = [adapters[item["analysis"]].validate_python(item) for item in items]
        return Report(document, header, results, frozenset(_list_member_names(stored)))
    except OSError as error:
        raise ReportError(
            "no-report", f"{path}: {error.strerror}. Give a directory that --report wrote."
        ) from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ReportError(
            "bad-report", f"{path}: it is corrupt or was edited. Obtain the report as it was written."
        ) from error


def _build_unique_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Parsers disagree on which of two equal names counts, and the seal would cover only one."""
    if len(unique := dict(members)) < len(members):
        raise ValueError("duplicate member name")
    return unique


def _migrate_format_1(result: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not name a result's analysis. It is the one whose record has the most of its members."""
    analysis = max(
        load_analyses().values(),
        key=lambda analysis: sum(member.name in result for member in fields(analysis.result_type)),
    )
    return _add_defaults(result) | {"analysis": analysis.name}


def _add_defaults(value: Any, parent_name: str = "") -> Any:
    match value:
        case dict():
            members = {name: _add_defaults(item, name) for name, item in value.items()}
            return _FORMAT_1_DEFAULTS.get(parent_name, {}) | members
        case list():
            return [_add_defaults(item, parent_name) for item in value]
    return value


def _list_member_names(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _list_member_names(item)
