"""Atomic changes to a store, with optimistic concurrency control.

The file lock only avoids conflicts, because some network file systems do not enforce it between machines.
Correctness rests on exclusive create, unlink and rename, which are atomic on those too. A transaction:

1. creates an empty pending manifest with a unique name, and then reads the manifest;
2. writes its shards under new names, and fills its pending manifest;
3. lists the shard files that its manifest omits;
4. fences all other transactions by deleting their pending manifests;
5. checks that the manifest is unchanged, and renames its pending manifest over it;
6. deletes the files of step 3.

A transaction that began before step 4 has either committed, which step 5 detects, or has nothing left to
rename. One that begins later fences this one before it commits. So no update is lost, and no file of step 3
can be committed afterwards. A killed process blocks nobody, and there is no timeout.
"""

import errno
import random
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from forensictool import files
from forensictool.errors import StoreError
from forensictool.media.inputs import OUTPUT_MARKER
from forensictool.retrieval.store.integrity import find_unlisted_shards
from forensictool.retrieval.store.manifest import (
    MANIFEST_NAME,
    SHARD_PATTERN,
    Manifest,
    build_corrupt_manifest_error,
    build_unwritable_error,
    parse_manifest,
    read_manifest_bytes,
)

_PENDING_MANIFEST_PATTERN = ".*.draft.json"
_MIN_BACKOFF_S = 0.02
_MAX_BACKOFF_S = 2.0


class _ConflictError(Exception):
    """Another writer committed first, or fenced this transaction."""


class Transaction:
    """One attempt to change a store. Edit `manifest`, and add shards with `create_shard`."""

    manifest: Manifest

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._pending_path = directory / _PENDING_MANIFEST_PATTERN.replace("*", uuid.uuid4().hex)
        self._uncommitted_paths: list[Path] = []
        self._base_data: bytes | None = None

    def allocate_shard_name(self) -> str:
        return SHARD_PATTERN.replace("*", uuid.uuid4().hex)

    def create_shard(self, write_file: Callable[[Path], object]) -> str:
        """List a new shard, which `write_file` writes to the path that it is given. Returns its name."""
        path = self.directory / self.allocate_shard_name()
        self._uncommitted_paths.append(path)
        with files.write_atomically(path) as temporary_path:
            write_file(temporary_path)
        self.manifest.shards[path.name] = files.compute_sha256(path)
        return path.name

    def apply_and_commit[R](self, apply_change: Callable[[Transaction], R]) -> R:
        """Return the result of `apply_change`, or raise `_ConflictError` if another writer interfered."""
        self._pending_path.touch(exist_ok=False)
        try:
            self._base_data = self._read_current_data()
            try:
                self.manifest = self._load_manifest()
                result = apply_change(self)
                unlisted_paths = find_unlisted_shards(self.directory, self.manifest)
                data = self.manifest.to_bytes()
                self._check_conflict()
                if data == self._base_data and not unlisted_paths:
                    return result
                with self._pending_path.open("r+b") as file:  # this mode cannot recreate a deleted file
                    file.write(data)
            except OSError, StoreError:
                self._check_conflict()  # a concurrent commit deletes files that this transaction uses
                raise
            self._replace_manifest()
        finally:
            for path in (self._pending_path, *self._uncommitted_paths):
                with suppress(OSError):
                    path.unlink()
        for path in unlisted_paths:
            delete_file(path)
        return result

    def _read_current_data(self) -> bytes | None:
        return read_manifest_bytes(self.directory) if (self.directory / MANIFEST_NAME).exists() else None

    def _load_manifest(self) -> Manifest:
        if self._base_data is not None:
            return parse_manifest(self._base_data, self.directory)
        if any(self.directory.glob(SHARD_PATTERN)):
            raise build_corrupt_manifest_error(self.directory)
        if any(not path.name.startswith(".") for path in self.directory.iterdir()):
            raise StoreError(
                "bad-store", f"{self.directory}: it holds other files. Give --store a new or empty directory."
            )
        (self.directory / OUTPUT_MARKER).touch()
        return Manifest()

    def _check_conflict(self) -> None:
        if not self._pending_path.exists() or self._read_current_data() != self._base_data:
            raise _ConflictError

    def _replace_manifest(self) -> None:
        for path in self.directory.glob(_PENDING_MANIFEST_PATTERN):
            if path != self._pending_path:
                path.unlink(missing_ok=True)
        self._check_conflict()
        # An error may now follow a successful rename, so only a later commit may delete the new shards.
        self._uncommitted_paths.clear()
        try:
            files.rename_durably(self._pending_path, self.directory / MANIFEST_NAME)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                raise _ConflictError from error
            raise


def run_transaction[R](directory: Path, apply_change: Callable[[Transaction], R]) -> R:
    """Call `apply_change` and commit, retrying after each conflict. Creates the store if there is none.

    `apply_change` may run several times, so it must have no effect outside its transaction.
    """
    backoff_s = _MIN_BACKOFF_S
    try:
        directory.mkdir(parents=True, exist_ok=True)
        while True:
            with FileLock(directory / ".lock"), suppress(_ConflictError):
                return Transaction(directory).apply_and_commit(apply_change)
            time.sleep(random.uniform(0, backoff_s))
            backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
    except OSError as error:
        raise build_unwritable_error(directory, error) from error


def delete_file(path: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):  # Windows cannot delete a file that is open
        path.unlink()
