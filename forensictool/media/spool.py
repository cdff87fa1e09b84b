"""A list of byte strings that spills to a temporary file, which bounds its memory use."""

import threading
import weakref
from array import array
from collections.abc import Sequence
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any

from forensictool.errors import InputError

_MAX_MEMORY_BYTES = 4 * 2**20


class SpooledChunkList(Sequence[bytes]):
    """Append-only and thread-safe. Only non-negative integer indices are supported."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        self._offsets = array("q", [0])
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> None:
        try:
            with self._lock:
                self._file.seek(self._offsets[-1])
                self._offsets.append(self._offsets[-1] + self._file.write(data))
        except OSError as error:
            raise InputError(
                "unwritable", f"{gettempdir()}: {error.strerror}. Set TMPDIR to a directory with free space."
            ) from error

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        start, end = self._offsets[index], self._offsets[index + 1]
        with self._lock:
            self._file.seek(start)
            return self._file.read(end - start)
