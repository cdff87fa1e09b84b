"""Approximate nearest-neighbor search among the inputs, in O(N log N)."""

import faiss
import numpy as np

from forensictool.clustering.copies import Copy
from forensictool.clustering.thresholds import THRESHOLDS
from forensictool.retrieval.thresholds import THRESHOLDS as RETRIEVAL_THRESHOLDS

_GRAPH_DEGREE = 16
_RANKED_CODE_COUNT = 3  # the nearest query codes, whose mean distance ranks a candidate
_RECENT_CODE_COUNT = 8  # with which a code is compared for being a duplicate


def find_neighbors(copies: list[Copy]) -> list[list[tuple[float, int]]]:
    """Return each copy's candidates, nearest first, as a Hamming distance and an index into `copies`."""
    blocks = [_drop_duplicate_codes(copy.codes.bits) for copy in copies]
    owners = np.repeat(np.arange(len(copies)), [len(block) for block in blocks])
    if not len(owners):
        return [[] for _ in copies]
    faiss.omp_set_num_threads(1)  # a graph that is built in parallel varies from run to run
    bit_count = 8 * blocks[0].shape[1]
    index = faiss.IndexBinaryHNSW(bit_count, _GRAPH_DEGREE)
    index.hnsw.efSearch = 2 * THRESHOLDS.neighbor_count
    index.add(np.concatenate(blocks))
    max_distance = RETRIEVAL_THRESHOLDS.max_distance_fraction * bit_count
    neighbors = []
    for copy_index, copy in enumerate(copies):
        distances, rows = index.search(
            _drop_duplicate_codes(copy.query_codes.bits), THRESHOLDS.neighbor_count
        )
        is_near = (rows >= 0) & (distances <= max_distance) & (owners[rows] != copy_index)
        near_owners, near_distances = owners[rows[is_near]], distances[is_near]
        ranked = sorted(
            (float(np.sort(near_distances[near_owners == owner])[:_RANKED_CODE_COUNT].mean()), owner)
            for owner in np.unique(near_owners).tolist()
        )
        neighbors.append(ranked[: THRESHOLDS.candidates_per_file])
    return neighbors


def _drop_duplicate_codes(codes: np.ndarray) -> np.ndarray:
    """The equal codes of a static clip would fill every list of neighbors."""
    max_distance = THRESHOLDS.duplicate_code_fraction * 8 * codes.shape[1]
    kept: list[int] = []
    for row, code in enumerate(codes):
        if (np.bitwise_count(codes[kept[-_RECENT_CODE_COUNT:]] ^ code).sum(1) > max_distance).all():
            kept.append(row)
    return codes[kept]
