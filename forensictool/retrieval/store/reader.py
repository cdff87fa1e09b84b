"""Reading a store. A reader takes no lock and writes nothing, so read-only media work."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from forensictool.errors import StoreError
from forensictool.records import Fingerprint
from forensictool.retrieval.store.manifest import MANIFEST_NAME, Manifest, parse_manifest, read_manifest_bytes
from forensictool.retrieval.store.records import AudioFingerprint
from forensictool.retrieval.store.shard import Shard

if TYPE_CHECKING:
    from forensictool.media.proxy import ProxyVideo

_parse_manifest_cached = lru_cache(1)(parse_manifest)  # each file of a batch reopens the store


class Store:
    """A snapshot of the store in `directory`, which later commits do not change.

    `shards` holds the shards that could be opened; `manifest.shards` lists the others too.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        while True:
            data = read_manifest_bytes(directory)
            self.manifest: Manifest = _parse_manifest_cached(data, directory)
            self.shards: dict[str, Shard] = {}
            for shard_name in self.manifest.shards:
                with suppress(StoreError):
                    self.shards[shard_name] = Shard(directory / shard_name)
            if len(self.shards) == len(self.manifest.shards) or read_manifest_bytes(directory) == data:
                break
            self.close()  # a writer replaced shards after the manifest was read
        # The manifest holds each shard's checksum, so its own checksum covers the whole store.
        self.fingerprint = Fingerprint(directory.absolute() / MANIFEST_NAME, hashlib.sha256(data).hexdigest())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for shard in self.shards.values():
            shard.close()

    def get_shard(self, shard_name: str) -> Shard:
        """Return an open shard, or raise `StoreError` if it is missing or corrupt."""
        if shard_name not in self.shards:
            self.shards[shard_name] = Shard(self.directory / shard_name)
        return self.shards[shard_name]

    def read_proxy(self, sha256: str) -> ProxyVideo:
        """Return the proxy video of the original with this checksum."""
        return self.get_shard(self.manifest.originals[sha256].shard).read_proxy(sha256)

    def read_audio_fingerprint(self, sha256: str) -> AudioFingerprint | None:
        """Return the audio fingerprint of the original with this checksum, or None if it has none yet."""
        return self.get_shard(self.manifest.originals[sha256].shard).read_audio_fingerprint(sha256)
