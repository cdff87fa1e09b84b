"""The API functions of `ftool store`."""

from collections.abc import Callable
from pathlib import Path

from forensictool.errors import StoreError
from forensictool.files import Paths, StrPath, get_store_directory, to_paths
from forensictool.records import StoredOriginal
from forensictool.retrieval.store.integrity import Orphan, check_integrity
from forensictool.retrieval.store.manifest import read_manifest
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.writer import StoreWriter


def list_store(store: StrPath | None = None) -> list[StoredOriginal]:
    """Return every original in `store`, in the order added."""
    return [
        StoredOriginal(
            sha256,
            original.duration_s,
            tuple(Path(location.path) for location in original.locations),
            original.path.is_file(),
        )
        for sha256, original in read_manifest(get_store_directory(store)).originals.items()
    ]


def remove_from_store(paths: Paths, store: StrPath | None = None) -> list[Path]:
    """Remove the indexed files at or under `paths`, erase their stored data, and return their paths.

    The video files are not modified.
    """
    targets = {path.resolve() for path in to_paths(paths)}
    return _open_existing_store(store).remove_files(
        lambda path: not targets.isdisjoint((path, *path.parents))
    )


def merge_into_store(others: Paths, store: StrPath | None = None) -> int:
    """Copy the originals of the stores `others` into `store`, which is created if it does not exist.

    Returns the number of originals copied.
    """
    added_count = 0
    for directory in to_paths(others):
        with Store(directory) as source:
            check_integrity(directory)
            added_count += StoreWriter(get_store_directory(store)).merge_store(source)
    return added_count


def relocate_in_store(old: StrPath, new: StrPath, store: StrPath | None = None) -> list[Path]:
    """Record that the files indexed under `old` are now under `new`, and return their new paths.

    A file that is not under `new`, or has another size there, keeps its old path.
    """
    if new_paths := _open_existing_store(store).relocate_files(Path(old).resolve(), Path(new).resolve()):
        return new_paths
    raise StoreError(
        "not-found", f"{new}: it holds none of the files indexed under {old}. See `ftool store list`."
    )


def check_store(store: StrPath | None = None, *, on_orphan: Callable[[Orphan], None] | None = None) -> int:
    """Verify every checksum of `store`, and return its number of originals.

    `on_orphan` receives each piece of data that the manifest does not list. If a shard is missing or
    corrupt, raises a `StoreError` that names its originals.
    """
    return check_integrity(get_store_directory(store), on_orphan)


def _open_existing_store(store: StrPath | None) -> StoreWriter:
    read_manifest(directory := get_store_directory(store))
    return StoreWriter(directory)
