"""Searching the hash codes of a store, a shard at a time."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from forensictool import progress
from forensictool.errors import StoreError
from forensictool.inference.backends import Network
from forensictool.retrieval.hashing import hash_original
from forensictool.retrieval.search import Candidate, find_candidates
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.records import CodeBlock, HashCodes
from forensictool.retrieval.tracer_thresholds import THRESHOLDS

_MAX_NAMED_ORIGINALS = 20  # in one message; `store check` names all of them
_rehashed_codes: dict[tuple[str, str, str], HashCodes] = {}  # keyed by shard name, original and hasher


class StoreSearch:
    """The searches for one suspect in `store`, with the first `bit_count` bits of the codes of `hasher`."""

    def __init__(self, store: Store, hasher: Network, bit_count: int) -> None:
        self._store, self._hasher, self._bit_count = store, hasher, bit_count
        self._originals = store.manifest.originals
        self.unsearched: set[str] = set()  # SHA-256 of the originals that could not be read

    def find_candidates(self, query: HashCodes, per_window: int) -> list[Candidate]:
        """In a large store, code prefixes select the originals that are searched with full codes."""
        shortlist, prefix_bit_count = None, THRESHOLDS.shortlist_bit_count
        duration_s = math.fsum(original.duration_s for original in self._originals.values())
        if self._bit_count > prefix_bit_count and duration_s > THRESHOLDS.max_exact_search_duration_s:
            prefix_candidates = find_candidates(
                _subsample_codes(query),
                partial(self._read_blocks, prefix_bit_count),
                self._originals,
                prefix_bit_count,
                THRESHOLDS.shortlist_max_distance,
                max(per_window, THRESHOLDS.shortlist_candidates_per_window),
            )
            shortlist = {candidate.sha256 for candidate in prefix_candidates}
        read_blocks = partial(self._read_blocks, self._bit_count, shortlist)
        return find_candidates(query, read_blocks, self._originals, self._bit_count, per_window=per_window)

    def _read_blocks(self, bit_count: int, shortlist: set[str] | None = None) -> Iterator[CodeBlock]:
        """Yield the listed originals' codes, one shard at a time and in SHA-256 order within each."""
        for shard_name, originals in self._store.manifest.group_by_shard().items():
            sha256s = sorted(originals if shortlist is None else shortlist.intersection(originals))
            if codes := self._read_shard_codes(shard_name, sha256s, bit_count, shortlist is None):
                yield CodeBlock.from_codes(codes)

    def _read_shard_codes(
        self, shard_name: str, sha256s: Collection[str], bit_count: int, is_whole_shard: bool
    ) -> dict[str, HashCodes]:
        """Return the codes of those of `sha256s` that are readable, and record the others as unsearched."""
        codes: dict[str, HashCodes] = {}
        with suppress(StoreError):
            shard = self._store.get_shard(shard_name)
            is_current = shard.hasher_sha256 == self._hasher.model.sha256
            stored_codes = {}
            if is_current and is_whole_shard:
                with suppress(StoreError):  # one bulk read is faster, but one corrupt chunk fails it
                    stored_codes = shard.read_codes(bit_count).split_by_original()
            for sha256 in sha256s:
                with suppress(StoreError):
                    if is_current:
                        codes[sha256] = stored_codes.get(sha256) or shard.read_original_codes(
                            sha256, bit_count
                        )
                    else:
                        codes[sha256] = self._rehash_original(sha256)
        self.unsearched.update(sha256 for sha256 in sha256s if sha256 not in codes)
        return codes

    def _rehash_original(self, sha256: str) -> HashCodes:
        if (key := (self._originals[sha256].shard, sha256, self._hasher.model.sha256)) not in _rehashed_codes:
            progress.emit_notice(
                f"{self._store.directory}: another model made its codes, so they are recomputed for this "
                "run. Run `ftool index` on it to keep them."
            )
            _rehashed_codes[key] = hash_original(self._store.read_proxy(sha256), self._hasher)
        return _rehashed_codes[key]

    def describe_unsearched(self) -> str:
        paths = sorted(str(self._originals[sha256].path) for sha256 in self.unsearched)
        names = ", ".join(paths[:_MAX_NAMED_ORIGINALS])
        if len(paths) > _MAX_NAMED_ORIGINALS:
            names += f" and {len(paths) - _MAX_NAMED_ORIGINALS} more"
        return (
            f"A shard of {self._store.directory} is missing or corrupt, so these originals were not "
            f"searched: {names}. Run `ftool store check`, and `ftool index` on the files that it names."
        )


def _subsample_codes(query: HashCodes) -> HashCodes:
    """Keep the codes of every second timestamp, unless `query` has few timestamps."""
    timestamps_s, indices = np.unique(query.times_s, return_inverse=True)
    is_kept = (indices % 2 == 0) | (len(timestamps_s) < THRESHOLDS.min_timestamps_to_subsample)
    return HashCodes(query.times_s[is_kept], query.bits[is_kept])
