"""Nearest-neighbor search from a suspect's hash codes to candidate originals."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import faiss
import numpy as np

from forensictool.retrieval.store.records import CodeBlock, HashCodes
from forensictool.retrieval.thresholds import THRESHOLDS

_RANKED_TIMESTAMP_COUNT = 3  # the nearest ones, whose mean distance ranks an original


@dataclass(frozen=True, eq=False)
class Candidate:
    """An original with hash codes near the suspect's."""

    sha256: str
    seed_correspondences: np.ndarray  # (N, 3): suspect time (s), original time (s), distance (bits)
    window_rank: int = 0  # its best rank in any window; 0 is the nearest

    @property
    def distance_bits(self) -> int:
        return int(self.seed_correspondences[:, 2].min())


class _Neighbor(NamedTuple):
    mean_distance: float
    name: str
    seeds: np.ndarray


def find_candidates(
    query: HashCodes,
    read_blocks: Callable[[], Iterable[CodeBlock]],
    allowed_names: Container[str],
    bits: int,
    max_distance_fraction: float = THRESHOLDS.max_distance_fraction,
    per_window: int = THRESHOLDS.candidates_per_window,
) -> list[Candidate]:
    """Return the `per_window` nearest originals in each window of `query`, nearest first.

    Ranking by window finds every source of a compilation. Originals are ranked, and not codes, so that the
    many equal codes of a static one hide no other. The search is exact over the first `bits` bits of each
    code, does not depend on shard layout, and holds one block of `read_blocks()` at a time. It ignores
    originals outside `allowed_names`, and codes that differ in more than `max_distance_fraction` of the bits.
    """
    max_distance = max_distance_fraction * bits
    windows = [
        HashCodes(query.times_s[rows], np.ascontiguousarray(query.bits[rows, : bits // 8]))
        for rows in _group_indices(query.times_s // THRESHOLDS.window_s)
    ]
    is_still = len(np.unique(query.times_s)) == 1
    seed_count = THRESHOLDS.still_seed_count if is_still else THRESHOLDS.seeds_per_timestamp
    rankings: list[list[_Neighbor]] = [[] for _ in windows]
    for block in read_blocks():
        for window, ranking in zip(windows, rankings, strict=True):
            neighbors = _rank_originals(window, block, allowed_names, max_distance, seed_count)
            for neighbor in islice(neighbors, per_window):
                if len(ranking) == per_window and neighbor[:2] > ranking[-1][:2]:
                    break
                ranking[:] = sorted([*ranking, neighbor], key=lambda item: item[:2])[:per_window]

    entries_by_name = defaultdict(list)
    for ranking in rankings:
        for rank, neighbor in enumerate(ranking):
            entries_by_name[neighbor.name].append((rank, neighbor))
    ordered = sorted(entries_by_name.items(), key=lambda item: min(entry[:2] for _, entry in item[1]))
    return [
        Candidate(
            name, np.concatenate([entry.seeds for _, entry in entries]), min(rank for rank, _ in entries)
        )
        for name, entries in ordered
    ]


def _rank_originals(
    window: HashCodes, block: CodeBlock, allowed_names: Container[str], max_distance: float, seed_count: int
) -> Iterator[_Neighbor]:
    """Yield the originals of `block` that have a code within `max_distance` of `window`, nearest first."""
    names, end_rows, (times_s, codes) = block
    start_rows = np.append(0, end_rows[:-1]).astype(int)
    if not len(populated := np.flatnonzero(np.asarray(end_rows) > start_rows)):
        return
    codes = np.ascontiguousarray(codes[:, : window.bits.shape[1]])
    groups = _group_indices(window.times_s)
    distances = np.stack([_compute_distances(window.bits[rows], codes).min(0) for rows in groups])
    timestamps_s = window.times_s[[rows[0] for rows in groups]]
    minima = np.sort(np.minimum.reduceat(distances, start_rows[populated], axis=1), axis=0)
    mean_distances = np.minimum(minima[:_RANKED_TIMESTAMP_COUNT], max_distance).mean(0)
    for position in np.lexsort((np.asarray(names)[populated], mean_distances)):
        index = populated[position]
        if minima[0, position] <= max_distance and names[index] in allowed_names:
            rows = slice(start_rows[index], end_rows[index])
            nearest = distances[:, rows].argsort(axis=1, kind="stable")[:, :seed_count]
            nearest_distances = np.take_along_axis(distances[:, rows], nearest, 1)
            columns = np.broadcast_arrays(timestamps_s[:, None], times_s[rows][nearest], nearest_distances)
            seeds = np.dstack(columns)[nearest_distances <= max_distance]
            yield _Neighbor(float(mean_distances[position]), names[index], seeds)


def _compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Hamming distance of each row of `first` to each of `second`. Both are contiguous uint8."""
    distances = np.empty((len(first), len(second)), np.int32)
    faiss.hammings(  # type: ignore[attr-defined]
        faiss.swig_ptr(first),
        faiss.swig_ptr(second),
        len(first),
        len(second),
        first.shape[1],
        faiss.swig_ptr(distances),
    )
    return distances


def _group_indices(keys: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each distinct value in `keys`, in increasing order of value."""
    order = keys.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
