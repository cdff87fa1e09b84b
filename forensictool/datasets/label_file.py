"""Label files: a CSV with the columns `path` and `label`, and optionally the rest of `COLUMNS`."""

import csv
import functools
import io
import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from forensictool import files, progress
from forensictool.datasets.example import LABEL_IS_FAKE, SPLIT_NAMES, WHOLE_FILE, Checkout, Example
from forensictool.datasets.panel_columns import parse_panel
from forensictool.errors import DataError

COLUMNS = (
    "repo",
    "commit",
    "path",
    "region",
    "start_s",
    "end_s",
    "label",
    "split",
    "family",
    "method",
    "source",
    "group",
    "original",
    "original_region",
    "masks",
    "sha256",
)
_COLUMN_ALIASES = {"original_path": "original"}
_DELIMITERS = ",;\t|"
_CHECKOUTS_HINT = "Set FTOOL_CHECKOUTS to the directory that holds OWNER/NAME/COMMIT/PATH."


def read_label_file(path: Path) -> list[Example]:
    """Return an example for each row of the CSV at `path`. A `DataError` names the line of an invalid row.

    A row whose repository file is not checked out is counted in a notice, unless it has a `sha256`.
    """
    examples, missing_files = [], []
    compute_sha256 = functools.cache(files.compute_sha256)  # the panels of a file have a row each
    for line_number, row in _read_rows(path):
        location = f"{path}, line {line_number}"
        checkout = _parse_checkout(row, path, location)
        if checkout and not row["sha256"]:
            cells = filter(None, (row["path"], row["original"]))
            if absent := [cell for cell in cells if not _find_path(cell, checkout.directory, Path.is_file)]:
                missing_files.append(f"{checkout.directory / absent[0]} (line {line_number})")
                continue
        examples.append(_parse_row(row, path, checkout, location))
        if row["sha256"]:
            _check_sha256(examples[-1].path, row["sha256"], compute_sha256, location)
    if missing_files and not any(example.checkout for example in examples):
        raise DataError(
            "no-data",
            f"{path}: no repository file is checked out, such as {missing_files[0]}. {_CHECKOUTS_HINT}",
        )
    if missing_files:
        progress.emit_notice(
            f"{path}: rows skipped, because a file is not checked out: {len(missing_files)} of "
            f"{len(missing_files) + len(examples)}, such as {missing_files[0]}."
        )
    return examples


def _parse_checkout(row: dict[str, str], csv_path: Path, location: str) -> Checkout | None:
    """Return None for a local file. Beside a column `repo_path`, `repo` only says where a copy came from."""
    repository, commit = row["repo"], row["commit"].lower()
    if not repository or "repo_path" in row:
        return None
    if not re.fullmatch(r"\w[\w.-]*/(?!\.+$)[\w.-]+", repository):
        raise DataError("bad-labels", f"{location}: the repo is {repository!r}. Write OWNER/NAME.")
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):
        raise DataError("bad-labels", f"{location}: the commit is {row['commit']!r}. Write its hash.")
    root = Path(os.environ.get("FTOOL_CHECKOUTS") or csv_path.parent).expanduser()
    return Checkout(repository, commit, (root / repository / commit).resolve())


def _parse_row(row: dict[str, str], csv_path: Path, checkout: Checkout | None, location: str) -> Example:
    label, split = row["label"].lower(), row["split"].lower()
    if not row["path"]:
        raise DataError("bad-labels", f"{location}: the path is blank. Fill it in or delete the row.")
    # 0 and 1 are rejected, because data sets disagree about which of them means fake.
    if label not in LABEL_IS_FAKE:
        raise DataError("bad-labels", f"{location}: the label is {row['label']!r}. Write real or fake.")
    if split and split not in SPLIT_NAMES:
        raise DataError("bad-labels", f"{location}: the split is {row['split']!r}. Write train, val or test.")
    if row["original_region"] and not row["original"]:
        raise DataError(
            "bad-labels", f"{location}: original_region is set and original is blank. Name the original file."
        )

    def resolve_cell(column: str, exists: Callable[[Path], bool]) -> Path:
        if found := _find_path(row[column], checkout.directory if checkout else csv_path.parent, exists):
            return found
        hint = _CHECKOUTS_HINT if checkout else "Paths are relative to the CSV's directory."
        raise DataError("bad-labels", f"{location}: {row[column]!r} does not exist. {hint}")

    path = resolve_cell("path", Path.is_file)
    original = resolve_cell("original", Path.is_file) if row["original"] else None
    footage_name = PureWindowsPath(row["original"] or row["path"]).with_suffix("").as_posix()
    directory_names = (name for name in PureWindowsPath(row["path"]).parts[:-1] if name.strip("./\\"))
    return Example(
        path,
        LABEL_IS_FAKE[label],
        group=row["group"] or (f"{checkout.repository}/{footage_name}" if checkout else footage_name),
        method=row["method"],
        original=original,
        split=SPLIT_NAMES.get(split),
        source=row["source"] or (checkout.repository if checkout else next(directory_names, csv_path.stem)),
        masks=resolve_cell("masks", Path.is_dir) if row["masks"] else None,
        group_path=None if row["group"] else (original or path).resolve().with_suffix(""),
        family=row["family"].lower(),
        panel=parse_panel(row, "region", location),
        original_panel=parse_panel(row, "original_region", location) if original else WHOLE_FILE,
        checkout=checkout,
    )


def _find_path(cell: str, directory: Path, exists: Callable[[Path], bool]) -> Path | None:
    # macOS tools decompose accented letters, so the CSV and the file system can use different forms.
    for spelling in (cell, unicodedata.normalize("NFC", cell), unicodedata.normalize("NFD", cell)):
        if exists(path := directory / PureWindowsPath(spelling).as_posix()):
            return path
    return None


def _check_sha256(path: Path, expected: str, compute_sha256: Callable[[Path], str], location: str) -> None:
    try:
        actual = compute_sha256(path)
    except OSError as error:
        raise DataError(
            "bad-labels", f"{location}: {path} cannot be read ({error.strerror}). Check its permissions."
        ) from error
    if actual != expected.lower():
        raise DataError(
            "bad-labels",
            f"{location}: the SHA-256 of {path} is {actual}, not {expected}. "
            "Restore the file or clear the cell.",
        )


def _read_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Return the line number and the cells, by column name, of each non-blank row after the header."""
    try:
        text = path.read_text("utf-8-sig")
        # The header is the first row that names both required columns. It also determines the delimiter.
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                names = (re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells)
                header = [_COLUMN_ALIASES.get(name, name) for name in names]
                if {"path", "label"} <= set(header):
                    if repeated := [name for name in COLUMNS if header.count(name) > 1]:
                        raise DataError(
                            "bad-labels", f"{path}: two columns are named {repeated[0]}. Keep one."
                        )
                    defaults = dict.fromkeys([*COLUMNS, *header], "")
                    return [
                        (reader.line_num, defaults | dict(zip(header, map(str.strip, row), strict=False)))
                        for row in reader
                        if any(map(str.strip, row))
                    ]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DataError(
            "bad-labels", f'{path}: it is not CSV text in UTF-8. Save it as "CSV UTF-8".'
        ) from error
    except OSError as error:
        raise DataError(
            "bad-labels", f"{path}: {error.strerror}. Give a directory or a label CSV."
        ) from error
    raise DataError(
        "bad-labels",
        f"{path}: no row names the columns `path` and `label`. Add that header or, for a public data set's "
        "own metadata, give its directory.",
    )
