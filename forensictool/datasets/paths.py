"""Path queries that the layout readers share."""

import json
from collections.abc import Container
from pathlib import Path
from typing import Any

from forensictool.errors import DataError
from forensictool.media.inputs import expand_inputs
from forensictool.media.opening import is_media

_FRAME_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"}


def list_media_files(directory: Path) -> list[Path]:
    """Return the media files at any depth of `directory`. Raise `DataError` for an inaccessible entry."""
    paths = [path for path in expand_inputs([directory], is_media) if path != directory]
    for path in paths:
        if not path.is_file():
            raise DataError(
                "bad-labels", f"{path}: it is an unreadable directory or a broken link. Repair or remove it."
            )
    return paths


def find_ancestor(path: Path, names: Container[str]) -> Path | None:
    """Return the nearest ancestor of `path` whose lower-case name is in `names`."""
    return next((parent for parent in path.parents if parent.name.lower() in names), None)


def find_existing_file(*candidates: Path) -> Path | None:
    return next((path for path in candidates if path.is_file()), None)


def is_still_image(path: Path) -> bool:
    return path.suffix.lower() in _FRAME_SUFFIXES


def read_metadata_text(path: Path) -> str:
    """Return the text of a data set's own metadata file, or raise `DataError`."""
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(
            "bad-labels", f"{path}: it cannot be read as UTF-8 text ({error}). Download it again."
        ) from error


def read_metadata_json(path: Path) -> Any:
    try:
        return json.loads(read_metadata_text(path))
    except ValueError as error:
        raise DataError(
            "bad-labels", f"{path}: it is not valid JSON ({error}). Download it again."
        ) from error
