"""Reads which files earlier runs of `examine` finished, from their `--json` output or their reports."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from forensictool.errors import ReportError

ALREADY_EXAMINED = "already-examined"


def load_skip_messages(paths: Iterable[Path]) -> dict[str, str]:
    """Return a sentence on the earlier result of each SHA-256 that was examined without error.

    A record of a skip passes its sentence on. Raises `ReportError` if one of `paths` cannot be read or holds
    something else.
    """
    messages = {}
    for path in paths:
        for record in _read_records(path / "report.json" if path.is_dir() else path):
            sha256, skipped = str(record["sha256"]), record.get("skipped")
            if "localize" not in record or record.get("error"):
                continue
            if outcome := record.get("outcome"):
                name = record.get("file")
                messages[sha256] = (
                    f"An earlier run examined the same bytes, as {name}. Its outcome: {outcome}."
                )
            elif isinstance(skipped, dict) and skipped.get("code") == ALREADY_EXAMINED:
                messages.setdefault(sha256, str(skipped.get("message")))
    return messages


def _read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Invalid lines are ignored, since a killed run leaves its last one incomplete."""
    line_count = record_count = 0
    try:
        with path.open("rb") as file:
            lines: Iterable[bytes] = [file.read()] if path.name == "report.json" else file
            for line in filter(bytes.strip, lines):
                line_count += 1
                with suppress(ValueError, TypeError, AttributeError, RecursionError):
                    value = json.loads(line)
                    for record in value.get("results", [value]):
                        if "sha256" in record.keys():  # noqa: SIM118 (rejects anything but an object)
                            record_count += 1
                            yield record
    except OSError as error:
        raise ReportError(
            "no-report", f"{path}: {error.strerror}. Give the --json output or the report of an earlier run."
        ) from error
    if line_count and not record_count:
        raise ReportError(
            "bad-report", f"{path}: it holds no results. Give the --json output or the report of `examine`."
        )
