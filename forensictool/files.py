"""Paths, checksums and atomic writes."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

type StrPath = str | os.PathLike[str]
type Paths = StrPath | Iterable[StrPath]


def to_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def to_optional_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def to_model_argument(name_or_file: StrPath | None) -> StrPath | None:
    """Return a file as a `Path`, which a cluster's node receives as absolute, and a name as it is."""
    return Path(name_or_file) if name_or_file and Path(name_or_file).is_file() else name_or_file


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write. On success it is synced to disk and renamed to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.draft{path.suffix}")
    try:
        yield temporary_path
        rename_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def rename_durably(temporary_path: Path, path: Path) -> None:
    with temporary_path.open("rb+") as file:
        os.fsync(file.fileno())
    temporary_path.replace(path)
    if os.name == "posix":
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def get_store_directory(argument: StrPath | None) -> Path:
    return Path(argument or os.environ.get("FTOOL_STORE") or "ftool-index").expanduser()


def get_bundled_directory(name: str) -> Path:
    """Return the directory `weights` or `train`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name
