"""The file that lists a store's shards and originals. Replacing it commits a change."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from forensictool.errors import StoreError
from forensictool.retrieval.store.records import Location

FORMAT_VERSION = 2  # adds audio fingerprints, which an older writer would drop from a shard
MANIFEST_NAME = "manifest.json"
SHARD_PATTERN = "shard-*.h5"


@dataclass
class Original:
    """One indexed video. The field names are manifest keys."""

    shard: str
    duration_s: float
    locations: list[Location]

    @property
    def path(self) -> Path:
        """The alphabetically first location that exists, else the most recently indexed one."""
        paths = [location.path for location in self.locations]
        return Path(next(filter(os.path.isfile, sorted(paths)), paths[-1]))


@dataclass
class Manifest:
    """The field names are manifest keys."""

    shards: dict[str, str] = field(default_factory=dict)  # file name to the file's SHA-256
    originals: dict[str, Original] = field(default_factory=dict)  # keyed by the video's SHA-256

    def to_bytes(self) -> bytes:
        return json.dumps({"format": FORMAT_VERSION} | vars(self), default=vars).encode()

    def group_by_shard(self) -> dict[str, dict[str, Original]]:
        """Return the originals of each listed shard, keyed by shard name and then by SHA-256."""
        groups: dict[str, dict[str, Original]] = {shard_name: {} for shard_name in self.shards}
        for sha256, original in self.originals.items():
            groups[original.shard][sha256] = original
        return groups

    def remove_unreferenced(self) -> None:
        """Remove the originals that have no location, and then the shards that have no original."""
        self.originals = {
            sha256: original for sha256, original in self.originals.items() if original.locations
        }
        used_names = {original.shard for original in self.originals.values()}
        self.shards = {name: checksum for name, checksum in self.shards.items() if name in used_names}


def read_manifest(directory: Path) -> Manifest:
    return parse_manifest(read_manifest_bytes(directory), directory)


def read_manifest_bytes(directory: Path) -> bytes:
    try:
        return (directory / MANIFEST_NAME).read_bytes()
    except FileNotFoundError, NotADirectoryError:
        if any(directory.glob(SHARD_PATTERN)):
            raise build_corrupt_manifest_error(directory) from None
        raise StoreError(
            "no-store",
            f"{directory}: there is no store here. Run `ftool index ORIGINALS` first, or give --store.",
        ) from None
    except OSError as error:
        raise StoreError(
            "bad-store", f"{directory}: {error.strerror}. Check that you can read it."
        ) from error


def parse_manifest(data: bytes, directory: Path) -> Manifest:
    """Validate the JSON `data`. `directory` names the store in a `StoreError`."""
    try:
        document = json.loads(data)
        if document["format"] > FORMAT_VERSION:
            raise StoreError("bad-store", f"{directory}: a newer ftool wrote this store. Upgrade ftool.")
        shards = document["shards"]
        originals = {
            sha256: Original(
                row["shard"], row["duration_s"], [Location(**location) for location in row["locations"]]
            )
            for sha256, row in document["originals"].items()
        }
        if any(Path(name).name != name for name in shards):
            raise ValueError("a shard path is outside the store directory")
        if any(original.shard not in shards or not original.locations for original in originals.values()):
            raise ValueError("an original has no shard or no location")
        return Manifest(shards, originals)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise build_corrupt_manifest_error(directory) from error


def build_corrupt_manifest_error(directory: Path) -> StoreError:
    return StoreError(
        "bad-store",
        f"{directory / MANIFEST_NAME}: missing or corrupt. "
        "Restore it from a backup, or index into a new store.",
    )


def build_unwritable_error(directory: Path, error: OSError) -> StoreError:
    return StoreError(
        "unwritable",
        f"{directory}: cannot write the store ({error.strerror}). Make room, or give another --store.",
    )
