"""Search results do not depend on indexing order or shard layout."""

from itertools import batched

import numpy as np
import pytest

from forensictool.retrieval.search import find_candidates
from forensictool.retrieval.store.records import CodeBlock, HashCodes


@pytest.mark.parametrize("originals_per_shard", [1, 5, 12])
def test_tied_neighbors_give_the_same_candidates_in_any_shard_layout(originals_per_shard):
    rng = np.random.default_rng(0)
    pool = np.zeros((4, 16), np.uint8)
    pool[:, 0] = 0, 1, 2, 3  # few distinct codes, so that most distances are tied
    stored = {f"{index:064}": HashCodes(np.arange(60) / 2, rng.choice(pool, 60)) for index in range(12)}
    query = HashCodes(np.arange(20) / 2, rng.choice(pool, 20))

    def search_shards(shards):
        blocks = [
            CodeBlock.from_codes({sha256: stored[sha256] for sha256 in sorted(shard)}) for shard in shards
        ]
        results = find_candidates(query, lambda: blocks, stored, 128)
        return [(candidate.sha256, candidate.seed_correspondences.tolist()) for candidate in results]

    shuffled_shards = batched(rng.permutation(list(stored)).tolist(), originals_per_shard, strict=False)

    assert search_shards(shuffled_shards) == search_shards([stored]) != []
