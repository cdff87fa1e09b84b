"""Writing examples as a label file from which `load_examples` reads the same examples."""

import csv
import functools
import os
from collections.abc import Iterable
from pathlib import Path

from forensictool import files
from forensictool.datasets.example import Example
from forensictool.datasets.label_file import COLUMNS
from forensictool.datasets.panel_columns import format_region, format_time_span


def write_label_file(examples: Iterable[Example], path: Path) -> None:
    """Write one row per example to `path`, with the SHA-256 of each file outside the test split.

    A file from a repository is named by repository, commit and path, and any other relative to `path`.
    Files of the test split are not opened.
    """
    directory, compute_sha256 = path.parent.resolve(), functools.cache(files.compute_sha256)
    with (
        files.write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        for example in examples:
            sha256 = "" if example.split == "test" else compute_sha256(example.path)
            writer.writerow(_format_row(example, directory) | {"sha256": sha256})


def _format_row(example: Example, list_directory: Path) -> dict[str, str]:
    checkout = example.checkout

    def format_path(path: Path | None) -> str:
        if not path:
            return ""
        try:
            return Path(os.path.relpath(path, checkout.directory if checkout else list_directory)).as_posix()
        except ValueError:  # on Windows, `path` is on another drive
            return path.as_posix()

    return format_time_span(example.panel) | {
        "repo": checkout.repository if checkout else "",
        "commit": checkout.commit if checkout else "",
        "path": format_path(example.path),
        "region": format_region(example.panel.region),
        "label": "fake" if example.fake else "real",
        "split": example.split or "",
        "family": example.family,
        "method": example.method,
        "source": example.source,
        "group": example.group,
        "original": format_path(example.original),
        "original_region": format_region(example.original_panel.region),
        "masks": format_path(example.masks),
    }
