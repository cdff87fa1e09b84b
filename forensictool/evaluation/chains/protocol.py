"""The random-chain protocol of `evaluate localize`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forensictool import progress
from forensictool.concurrency import count_usable_cores, map_in_threads
from forensictool.datasets.example import Example
from forensictool.errors import InputError
from forensictool.evaluation.chains.corpus import Corpus, list_pair_keys
from forensictool.evaluation.chains.excerpts import MIN_DURATION_S, select_footage
from forensictool.evaluation.chains.scoring import (
    ScoredPair,
    compute_method_sha256,
    localize_pair,
    summarize_chains,
)
from forensictool.execution.worker_pool import WorkerPool
from forensictool.media.outputs import prepare_output_directory
from forensictool.records import Evaluation


def evaluate_chains(
    examples: Sequence[Example],
    pair_count: int,
    seed: int,
    directory: Path,
    options: dict[str, Any],
    first_index: int = 0,
) -> Evaluation:
    """Run `localize` on `pair_count` benign and `pair_count` edited pairs of the genuine `examples`.

    The pairs and their results are written to `directory`, and reused from it. A `first_index` above 0
    skips pairs whose results have already been seen.
    """
    footage = select_footage([example for example in examples if pair_count and not example.fake])
    if len(footage) < 2:
        if pair_count:
            progress.emit_notice(
                "The random pairs are left out, because they need "
                f"two genuine videos of at least {MIN_DURATION_S} s."
            )
        return Evaluation((), ())
    method_sha256 = compute_method_sha256(options)
    with prepare_output_directory(directory):
        corpus = Corpus(footage, seed, directory)

    def score_pair(key: tuple[int, bool]) -> ScoredPair | None:
        try:
            pair_directory, truth = corpus.prepare_pair(*key)
        except InputError as error:
            progress.emit_notice(f"Left out: {error}")
            return None
        return ScoredPair(truth, localize_pair(pool, pair_directory, method_sha256, options))

    keys = progress.track_items(list_pair_keys(pair_count, first_index), "Random pairs")
    thread_count = options["jobs"] or count_usable_cores()
    with WorkerPool(1) as pool:
        pairs = [pair for pair in map_in_threads(score_pair, keys, thread_count, 8) if pair]
    return Evaluation(tuple(summarize_chains(pairs)), tuple(pair.result for pair in pairs))
