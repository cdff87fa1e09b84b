"""Finding corrupt shards, and orphans: data on disk that the manifest does not list."""

import errno
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from forensictool import files
from forensictool.errors import StoreError
from forensictool.retrieval.store.manifest import SHARD_PATTERN, Manifest, read_manifest
from forensictool.retrieval.store.shard import Shard
from forensictool.retrieval.store.staging import STAGED_SHARD_PATTERN

TEMPORARY_SHARD_PATTERN = ".*.draft.h5"


@dataclass(frozen=True)
class Orphan:
    """An unlisted file, or an unlisted original inside a listed shard."""

    path: Path
    sha256: str | None = None  # the original's; None for a whole file

    @property
    def description(self) -> str:
        content = f"data of the unlisted original {self.sha256}" if self.sha256 else "an unlisted file"
        return f"{self.path}: orphan ({content}). The next write to the store deletes it."


class ShardInspector:
    """Inspects the shards in `directory`. Shards are immutable, so each result is cached. Thread-safe."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._checksum_results: dict[str, bool] = {}
        self._contents: dict[str, frozenset[str] | None] = {}

    def is_shard_intact(self, manifest: Manifest, shard_name: str) -> bool:
        with self._lock:
            if shard_name not in self._checksum_results:
                self._checksum_results[shard_name] = has_valid_checksum(
                    self._directory / shard_name, manifest.shards[shard_name]
                )
            return self._checksum_results[shard_name]

    def is_original_intact(self, manifest: Manifest, sha256: str) -> bool:
        """Return whether `manifest` lists this original in a shard that is intact and contains it."""
        original = manifest.originals.get(sha256)
        return (
            original is not None
            and self.is_shard_intact(manifest, original.shard)
            and sha256 in (self.list_contents(original.shard) or ())
        )

    def list_contents(self, shard_name: str) -> frozenset[str] | None:
        """Return the SHA-256 of each original in a shard, or None if the shard is unreadable."""
        if shard_name not in self._contents:
            try:
                with closing(Shard(self._directory / shard_name)) as shard:
                    self._contents[shard_name] = frozenset(shard.code_rows)
            except StoreError:
                self._contents[shard_name] = None
        return self._contents[shard_name]

    def find_orphaned_originals(self, manifest: Manifest) -> list[Orphan]:
        return [
            Orphan(self._directory / shard_name, sha256)
            for shard_name, originals in manifest.group_by_shard().items()
            for sha256 in sorted(self.list_contents(shard_name) or ())
            if sha256 not in originals
        ]


def has_valid_checksum(path: Path, expected_sha256: str) -> bool:
    """Raises `StoreError` for a failure that says nothing about the content, such as denied permission."""
    try:
        return files.compute_sha256(path) == expected_sha256
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE, errno.EIO):
            return False
        raise StoreError("bad-store", f"{path}: {error.strerror}. Check that you can read it.") from error


def find_unlisted_shards(directory: Path, manifest: Manifest) -> list[Path]:
    paths = (*directory.glob(SHARD_PATTERN), *directory.glob(TEMPORARY_SHARD_PATTERN))
    return sorted(path for path in paths if path.name not in manifest.shards)


def check_integrity(directory: Path, on_orphan: Callable[[Orphan], None] | None = None) -> int:
    """Verify every shard's checksum, pass each orphan to `on_orphan`, and return the original count.

    Raises a `StoreError` that names the originals in missing or corrupt shards.
    """
    inspector, manifest = ShardInspector(directory), read_manifest(directory)
    while True:
        corrupt_originals = [
            original
            for sha256, original in manifest.originals.items()
            if not inspector.is_original_intact(manifest, sha256)
        ]
        latest_manifest = read_manifest(directory)
        if all(original.shard in latest_manifest.shards for original in corrupt_originals):
            break
        manifest = latest_manifest  # a writer replaced shards during the check
    if on_orphan:
        paths = (*find_unlisted_shards(directory, latest_manifest), *directory.glob(STAGED_SHARD_PATTERN))
        for orphan in (*inspector.find_orphaned_originals(latest_manifest), *map(Orphan, paths)):
            on_orphan(orphan)
    if corrupt_originals:
        descriptions = sorted(f"{original.path} (in {original.shard})" for original in corrupt_originals)
        raise StoreError(
            "bad-store",
            f"{directory}: the shards of these originals are missing or corrupt: {', '.join(descriptions)}. "
            "Run `ftool index` on the files to rebuild them, or `ftool store remove`.",
        )
    return len(manifest.originals)
