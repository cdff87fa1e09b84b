"""Changing a store. Each change is atomic, and erases the data of the originals that it unlists."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from forensictool import progress
from forensictool.errors import StoreError
from forensictool.records import Indexed
from forensictool.retrieval.store.compaction import Rehasher, compact_shards, rewrite_shards
from forensictool.retrieval.store.integrity import ShardInspector
from forensictool.retrieval.store.manifest import Manifest, Original, build_unwritable_error, read_manifest
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.records import AudioFingerprint, Location, ShardEntry
from forensictool.retrieval.store.shard import Shard, write_shard
from forensictool.retrieval.store.staging import STAGED_SHARD_PATTERN, Addition, IndexAction
from forensictool.retrieval.store.transaction import Transaction, delete_file, run_transaction

_MAX_RESTAGE_COUNT = 10


class StoreWriter:
    """Opening a writer creates the store in `directory` if there is none, and deletes its orphans."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._inspector = ShardInspector(directory)
        self._manifest = Manifest()
        self.commit_change(lambda transaction: None)
        try:
            # A killed run's staged shards look like a live run's. A live run stages a deleted one again.
            for path in directory.glob(STAGED_SHARD_PATTERN):
                delete_file(path)
        except OSError as error:
            raise build_unwritable_error(directory, error) from error
        self._sha256_by_location = {
            location: sha256
            for sha256, original in self._manifest.originals.items()
            for location in original.locations
        }

    def get_indexed_sha256(self, location: Location) -> str | None:
        """Return the SHA-256 that was indexed for a file with this path, size and modification time."""
        return self._sha256_by_location.get(location)

    def has_intact_original(self, sha256: str) -> bool:
        """Return False if the original needs indexing. The first call for each shard reads all of it."""
        manifest = self._manifest
        while sha256 in manifest.originals:
            if self._inspector.is_original_intact(manifest, sha256):
                return True
            shard_name, manifest = manifest.originals[sha256].shard, read_manifest(self._directory)
            if shard_name in manifest.shards:  # otherwise a commit has replaced the shard
                break
        return False

    def commit_batch(
        self, items: Sequence[Indexed | Addition], stage_file: Callable[[Path], Indexed | Addition]
    ) -> Iterator[Indexed]:
        """Commit the additions among `items`, and yield a result for each item.

        `stage_file` is called for a file whose data was deleted before its commit, as when two files swap
        names or another writer opens the store.
        """
        actions = iter(self.add_files([item for item in items if isinstance(item, Addition)]))
        for item in items:
            action = next(actions) if isinstance(item, Addition) else None
            for _ in range(_MAX_RESTAGE_COUNT):
                if isinstance(item, Addition) and not action:
                    item = stage_file(item.file)
                    [action] = self.add_files([item]) if isinstance(item, Addition) else [None]
            yield item.build_result(action) if isinstance(item, Addition) else item

    def add_files(self, additions: Sequence[Addition]) -> list[IndexAction | None]:
        """Commit `additions`, delete their staged shards, and return the action taken for each.

        The action is None if a commit deleted the staged shard or the stored copy that the addition needs.
        """

        def apply_additions(transaction: Transaction) -> list[IndexAction | None]:
            sha256_by_path = _map_paths_to_sha256(transaction.manifest)
            actions = [self._add_file(transaction, sha256_by_path, addition) for addition in additions]
            compact_shards(transaction, self._inspector)
            return actions

        try:
            return self.commit_change(apply_additions) if additions else []
        finally:
            for addition in additions:
                if addition.staged_shard:
                    with suppress(OSError):
                        addition.staged_shard.path.unlink()

    def remove_files(self, is_selected: Callable[[Path], bool]) -> list[Path]:
        """Unlist and return the paths for which `is_selected` is true."""

        def apply_removal(transaction: Transaction) -> list[Path]:
            manifest = transaction.manifest
            paths = {path: None for path in _map_paths_to_sha256(manifest) if is_selected(Path(path))}
            for original in manifest.originals.values():
                original.locations = [
                    location for location in original.locations if location.path not in paths
                ]
            return list(map(Path, paths))

        return self.commit_change(apply_removal)

    def relocate_files(self, old_directory: Path, new_directory: Path) -> list[Path]:
        """Update the files of `old_directory` that are in `new_directory`, and return their new paths."""

        def apply_relocation(transaction: Transaction) -> list[Path]:
            new_paths, sha256_by_path = [], _map_paths_to_sha256(transaction.manifest)
            for sha256, original in transaction.manifest.originals.items():
                for location in original.locations.copy():
                    if not Path(location.path).is_relative_to(old_directory):
                        continue
                    path = new_directory / Path(location.path).relative_to(old_directory)
                    is_available = sha256_by_path.get(str(path), sha256) == sha256
                    if is_available and path.is_file() and path.stat().st_size == location.size:
                        _remove_location(original, location.path)
                        _remove_location(original, str(path))
                        # The old modification time stays, so that `index` reads a file that was modified.
                        original.locations.append(replace(location, path=str(path)))
                        new_paths.append(path)
            return new_paths

        return self.commit_change(apply_relocation)

    def merge_store(self, source: Store) -> int:
        """Copy the originals of `source`. Returns the number that were absent or corrupt here."""
        groups = source.manifest.group_by_shard().items()
        added_count = sum(
            self.commit_change(partial(self._merge_shard, source.get_shard(shard_name), originals))
            for shard_name, originals in progress.track_items(groups, "Merging")
        )
        for originals in self.find_unfingerprinted():
            self.add_audio_fingerprints(
                {
                    sha256: audio
                    for sha256 in originals.keys() & source.manifest.originals.keys()
                    if (audio := source.read_audio_fingerprint(sha256)) is not None
                }
            )
        return added_count

    def find_unfingerprinted(self) -> list[dict[str, Original]]:
        """Return the originals that have no audio fingerprint, by SHA-256, for each shard that has any."""
        groups = []
        with Store(self._directory) as store:
            for shard_name, originals in store.manifest.group_by_shard().items():
                with suppress(StoreError):  # rebuilding a corrupt shard's originals fingerprints them
                    rows = store.get_shard(shard_name).audio_rows
                    groups.append({sha256: originals[sha256] for sha256 in originals if sha256 not in rows})
        return [group for group in groups if group]

    def add_audio_fingerprints(self, audio_by_sha256: Mapping[str, AudioFingerprint]) -> None:
        """Rewrite the shards of those originals in `audio_by_sha256` that are still listed."""

        def apply_fingerprints(transaction: Transaction) -> None:
            originals = transaction.manifest.originals
            for shard_name in {originals[sha256].shard for sha256 in audio_by_sha256 if sha256 in originals}:
                rewrite_shards(transaction, [shard_name], new_audio=audio_by_sha256)

        if audio_by_sha256:
            self.commit_change(apply_fingerprints)

    def find_outdated_shards(self, hasher_sha256: str) -> list[str]:
        """Return the names of the shards whose codes come from a model other than `hasher_sha256`."""
        with Store(self._directory) as store:
            return [name for name, shard in store.shards.items() if shard.hasher_sha256 != hasher_sha256]

    def rehash_store(self, rehasher: Rehasher) -> None:
        """Recompute the codes of each outdated shard from its proxy videos."""
        for shard_name in progress.track_items(
            self.find_outdated_shards(rehasher.sha256), "Rehashing the store"
        ):
            self.commit_change(partial(rewrite_shards, shard_names=[shard_name], rehasher=rehasher))

    def commit_change[R](self, apply_change: Callable[[Transaction], R]) -> R:
        """Run `apply_change` as `run_transaction` does, and erase all data that is then unlisted."""

        def apply_and_erase(transaction: Transaction) -> tuple[R, Manifest]:
            manifest = transaction.manifest
            previous_groups = manifest.group_by_shard()
            result = apply_change(transaction)
            manifest.remove_unreferenced()
            for shard_name, originals in manifest.group_by_shard().items():
                # An unreadable shard is assumed to contain what the manifest listed in it.
                previous_originals = previous_groups.get(shard_name, {})
                contents = self._inspector.list_contents(shard_name) or frozenset(previous_originals)
                if not contents.issubset(originals):
                    rewrite_shards(transaction, [shard_name])
            return result, manifest

        result, self._manifest = run_transaction(self._directory, apply_and_erase)
        return result

    def _add_file(
        self, transaction: Transaction, sha256_by_path: dict[str, str], addition: Addition
    ) -> IndexAction | None:
        manifest, staged_shard = transaction.manifest, addition.staged_shard
        sha256, path = addition.sha256, addition.location.path
        is_listed, is_written = sha256 in manifest.originals, False
        if staged_shard and not self._inspector.is_original_intact(manifest, sha256):
            try:
                # The staged shard is copied, because a retry needs it again.
                shard_name = transaction.create_shard(partial(shutil.copyfile, staged_shard.path))
            except OSError:
                if staged_shard.path.exists():
                    raise
                return None
            _assign_shard(manifest, sha256, shard_name, staged_shard.duration_s)
            is_written = True
        elif not is_listed:
            return None
        if previous_sha256 := sha256_by_path.get(path):
            _remove_location(manifest.originals[previous_sha256], path)
        sha256_by_path[path] = sha256
        original = manifest.originals[sha256]
        _remove_location(original, path)
        has_other_copy = any(Path(location.path).is_file() for location in original.locations)
        original.locations.append(addition.location)
        if is_written:
            return "updated" if previous_sha256 or is_listed else "added"
        if previous_sha256 == sha256:
            return "unchanged"
        return "duplicate" if has_other_copy and not previous_sha256 else "updated"

    def _merge_shard(self, shard: Shard, originals: dict[str, Original], transaction: Transaction) -> int:
        manifest = transaction.manifest
        sha256s = [sha256 for sha256 in originals if not self._inspector.is_original_intact(manifest, sha256)]
        if sha256s:
            codes = shard.read_codes().split_by_original()
            entries = (
                ShardEntry(
                    sha256, shard.read_proxy(sha256), codes[sha256], shard.read_audio_fingerprint(sha256)
                )
                for sha256 in sha256s
            )
            shard_name = transaction.create_shard(
                lambda path: write_shard(path, shard.hasher_sha256, entries)
            )
            for sha256 in sha256s:
                _assign_shard(manifest, sha256, shard_name, originals[sha256].duration_s)
        # Two machines may have different videos at one path, so a merged path replaces nothing.
        for sha256, original in originals.items():
            locations = manifest.originals[sha256].locations
            listed_paths = {location.path for location in locations}
            locations += [location for location in original.locations if location.path not in listed_paths]
        compact_shards(transaction, self._inspector)
        return len(sha256s)


def _map_paths_to_sha256(manifest: Manifest) -> dict[str, str]:
    return {
        location.path: sha256
        for sha256, original in manifest.originals.items()
        for location in original.locations
    }


def _assign_shard(manifest: Manifest, sha256: str, shard_name: str, duration_s: float) -> None:
    locations = manifest.originals[sha256].locations if sha256 in manifest.originals else []
    manifest.originals[sha256] = Original(shard_name, duration_s, locations)


def _remove_location(original: Original, path: str) -> None:
    original.locations = [location for location in original.locations if location.path != path]
