"""Finds the files that a report names, by checksum, wherever they have moved."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from forensictool.errors import InputError
from forensictool.media.inputs import compute_checksum
from forensictool.records import Fingerprint


class EvidenceFinder:
    """Hashes each file at most once, and searches `search_paths` only as far as it must."""

    def __init__(self, working_directory: Path, search_paths: Sequence[Path]) -> None:
        self._working_directory = working_directory
        self._paths_by_sha256: dict[str | None, Path] = {}
        self._unhashed_paths = _list_files(search_paths)
        self._get_sha256 = cache(_try_sha256)

    def get_recorded_path(self, digest: Fingerprint) -> Path:
        return self._working_directory / digest.path

    def is_at_recorded_path(self, digest: Fingerprint) -> bool:
        path = self.get_recorded_path(digest)
        self._paths_by_sha256.setdefault(sha256 := self._get_sha256(path), path)
        return sha256 == digest.sha256

    def find_file(self, digest: Fingerprint) -> Path | None:
        if self.is_at_recorded_path(digest):
            return self.get_recorded_path(digest)
        while digest.sha256 not in self._paths_by_sha256 and (path := next(self._unhashed_paths, None)):
            self._paths_by_sha256.setdefault(self._get_sha256(path), path)
        return self._paths_by_sha256.get(digest.sha256)


def _try_sha256(path: Path) -> str | None:
    """Return None for a file that is missing, empty or unreadable."""
    with suppress(InputError):
        return compute_checksum(path)
    return None


def _list_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_file():
            yield path
        for directory, _, names in os.walk(path):
            yield from (Path(directory, name) for name in names)
