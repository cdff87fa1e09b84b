"""Staged shards: shards of one original that a worker has written and no writer has committed yet."""

import errno
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from forensictool.records import Failure, Indexed, Media
from forensictool.retrieval.store.manifest import build_unwritable_error
from forensictool.retrieval.store.records import Location

type IndexAction = Literal["added", "unchanged", "updated", "duplicate"]

STAGED_SHARD_PATTERN = ".*.waiting"


@dataclass(frozen=True)
class StagedShard:
    """A staged shard, and what decoding its original showed."""

    path: Path
    duration_s: float
    warnings: tuple[str, ...]
    media: Media


@dataclass(frozen=True)
class Addition:
    """A request to list `file` in the manifest."""

    file: Path
    sha256: str
    location: Location
    staged_shard: StagedShard | None  # None if the store already had an intact copy of this content

    def build_result(self, action: IndexAction | None) -> Indexed:
        """Return the record for the `action` that `StoreWriter.add_files` took."""
        if not action:
            message = f"{self.file}: other writers kept deleting its data from the store. Index it again."
            return Indexed(file=self.file, error=Failure("changing", message))
        staged = self.staged_shard
        warnings, media = (staged.warnings, staged.media) if staged else ((), None)
        return Indexed(file=self.file, sha256=self.sha256, action=action, warnings=warnings, media=media)


@contextmanager
def stage_shard(directory: Path) -> Iterator[Path]:
    """Yield a new path for a staged shard in the store `directory`. A failed write raises `StoreError`."""
    path = directory / STAGED_SHARD_PATTERN.replace("*", uuid.uuid4().hex)
    try:
        yield path
    except OSError as error:
        with suppress(OSError):
            path.unlink()
        # ESTALE: a writer on another NFS client deleted the file, so `index` stages it again.
        if error.errno != errno.ESTALE:
            raise build_unwritable_error(directory, error) from error
