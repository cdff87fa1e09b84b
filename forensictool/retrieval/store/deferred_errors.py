"""A file for HDF5 to write through. HDF5 can crash when a write fails, so it never sees one fail."""

import io
from collections.abc import Buffer
from contextlib import suppress
from typing import Any, BinaryIO


class DeferredErrorFile:
    """Wraps the unbuffered `file`. After the first failed write it continues on a copy in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, data: Buffer) -> None:
        remaining = memoryview(data).cast("B")
        while remaining:
            try:
                remaining = remaining[self._file.write(remaining) :]
            except OSError as error:
                self._continue_in_memory(error)

    def truncate(self, size: int) -> None:
        try:
            self._file.truncate(size)
        except OSError as error:
            self._continue_in_memory(error)

    def raise_deferred_error(self) -> None:
        if self._error:
            raise self._error

    def _continue_in_memory(self, error: OSError) -> None:
        file, position = self._file, self._file.tell()
        self._error, self._file = error, io.BytesIO()
        with suppress(OSError):  # `error` is the one to report
            file.seek(0)
            self._file = io.BytesIO(file.read())
        self._file.seek(position)
