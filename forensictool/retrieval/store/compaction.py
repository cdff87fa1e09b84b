"""Rewriting shards: to merge small ones, erase removed originals, replace codes and add fingerprints."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from forensictool.errors import StoreError
from forensictool.retrieval.store.integrity import ShardInspector, has_valid_checksum
from forensictool.retrieval.store.records import AudioFingerprint, HashCodes, ShardEntry
from forensictool.retrieval.store.shard import Shard, write_shard
from forensictool.retrieval.store.transaction import Transaction

if TYPE_CHECKING:
    from forensictool.media.proxy import ProxyVideo

MERGE_FACTOR = 8  # the number of shards in one size tier that triggers a merge
MAX_SHARD_BYTES = 256 * 2**20


class Rehasher(NamedTuple):
    """The model that replaces a shard's codes."""

    sha256: str
    compute_codes: Callable[[ProxyVideo], HashCodes]


class _Source(NamedTuple):
    """An original to copy. Its proxy video stays in `shard` until it is written."""

    sha256: str
    shard: Shard
    codes: HashCodes
    audio: AudioFingerprint | None


def compact_shards(transaction: Transaction, inspector: ShardInspector) -> None:
    """Size-tiered compaction, which rewrites each byte only a few times. Corrupt shards are skipped."""
    manifest = transaction.manifest
    manifest.remove_unreferenced()
    tiers = defaultdict(list)
    for shard_name in manifest.shards:
        with suppress(FileNotFoundError):
            if (size := (transaction.directory / shard_name).stat().st_size) < MAX_SHARD_BYTES:
                tiers[int(math.log(size + 1, MERGE_FACTOR))].append((shard_name, size))
    for tier in tiers.values():
        if len(tier) < MERGE_FACTOR:
            continue
        shards = [(name, size) for name, size in tier if inspector.is_shard_intact(manifest, name)]
        while len(shards) >= MERGE_FACTOR:
            # A merge holds its codes in memory, so it stops at the shard that reaches MAX_SHARD_BYTES.
            cumulative_sizes = list(accumulate(size for _, size in shards[: MERGE_FACTOR**2]))
            shard_count = min(bisect_left(cumulative_sizes, MAX_SHARD_BYTES) + 1, len(cumulative_sizes))
            rewrite_shards(transaction, [name for name, _ in shards[:shard_count]])
            del shards[:shard_count]


def rewrite_shards(
    transaction: Transaction,
    shard_names: Iterable[str],
    rehasher: Rehasher | None = None,
    new_audio: Mapping[str, AudioFingerprint] | None = None,
) -> None:
    """Replace `shard_names` by one shard for each hasher, which holds only the listed originals.

    `new_audio` holds audio fingerprints to store, by SHA-256. An original that cannot be read stays listed,
    under a shard name that has no file, until it is rebuilt.
    """
    manifest = transaction.manifest
    originals_by_shard = manifest.group_by_shard()
    sources_by_hasher: dict[str, list[_Source]] = defaultdict(list)
    with ExitStack() as stack:
        for shard_name in filter(originals_by_shard.__contains__, shard_names):
            path, originals = transaction.directory / shard_name, originals_by_shard[shard_name]
            if not path.exists():
                continue
            is_intact = has_valid_checksum(path, manifest.shards[shard_name])
            with nullcontext() if is_intact else suppress(StoreError):
                shard = stack.enter_context(closing(Shard(path)))
                sources = (_read_sources if is_intact else _salvage_sources)(shard, originals)
                sources_by_hasher[rehasher.sha256 if rehasher else shard.hasher_sha256] += [
                    source._replace(audio=(new_audio or {}).get(source.sha256, source.audio))
                    for source in sources
                ]
            # Unlisting the old name deletes its file. The originals that were read move again below.
            placeholder_name = transaction.allocate_shard_name()
            manifest.shards[placeholder_name] = manifest.shards[shard_name]
            for original in originals.values():
                original.shard = placeholder_name
        for hasher_sha256, sources in sources_by_hasher.items():
            if sources:
                new_name = transaction.create_shard(partial(_write_sources, hasher_sha256, sources, rehasher))
                for source in sources:
                    manifest.originals[source.sha256].shard = new_name
    manifest.remove_unreferenced()


def _read_sources(shard: Shard, sha256s: Iterable[str]) -> list[_Source]:
    codes = shard.read_codes().split_by_original()
    return [
        _Source(sha256, shard, codes[sha256], shard.read_audio_fingerprint(sha256))
        for sha256 in sha256s
        if sha256 in codes
    ]


def _salvage_sources(shard: Shard, sha256s: Iterable[str]) -> list[_Source]:
    """Return the originals of a corrupt shard whose proxy and codes pass their chunk checksums.

    A corrupt audio fingerprint is dropped, so that `index` computes it again.
    """
    sources = []
    for sha256 in sha256s:
        audio = None
        with suppress(StoreError):
            audio = shard.read_audio_fingerprint(sha256)
        with suppress(StoreError):
            list(shard.read_proxy(sha256).chunks)
            sources.append(_Source(sha256, shard, shard.read_original_codes(sha256), audio))
    return sources


def _write_sources(hasher_sha256: str, sources: list[_Source], rehasher: Rehasher | None, path: Path) -> None:
    def read_entry(source: _Source) -> ShardEntry:
        proxy = source.shard.read_proxy(source.sha256)
        codes = rehasher.compute_codes(proxy) if rehasher else source.codes
        return ShardEntry(source.sha256, proxy, codes, source.audio)

    write_shard(path, hasher_sha256, map(read_entry, sources))
