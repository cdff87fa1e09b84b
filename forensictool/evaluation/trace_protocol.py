"""The protocols of `evaluate trace`."""

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from forensictool.analyses.index import index
from forensictool.analyses.trace import trace
from forensictool.datasets.example import Example
from forensictool.evaluation import reposts, tracing
from forensictool.evaluation.aggregation import group_by_source
from forensictool.records import Bits, Evaluation, Figure, Result, Trace
from forensictool.retrieval.store.api import list_store, merge_into_store, remove_from_store

FAMILIES = {
    "paper's edits": reposts.PAPER_EDITS,
    "reposts": reposts.REPOST_EDITS,
    "filmed screen": reposts.RECAPTURE_EDITS,
}


def evaluate_trace(
    query_examples: Sequence[Example],
    all_examples: Sequence[Example],
    copies: int,
    bits: Sequence[Bits],
    directory: Path,
    options: dict[str, Any],
) -> Evaluation:
    """Queries come from `query_examples`. The originals of every split are indexed."""
    groups = {
        example.original or example.path: example.group
        for example in all_examples
        if example.original or not example.fake
    }
    results: list[Result] = [*index(sorted(groups), store=directory / "store", **options)]
    durations_s = {original.paths[0]: original.duration_s for original in list_store(directory / "store")}
    fakes = [example for example in query_examples if example.fake and example.original]
    genuine = [example for example in query_examples if not example.fake]
    videos = [example.path for example in genuine if durations_s.get(example.path)]
    reposts_by_family = {
        name: list(reposts.make_reposts(videos, edits, copies, directory)) for name, edits in FAMILIES.items()
    }

    def trace_queries[Q: (Example, reposts.Repost)](
        queries: Sequence[Q], store: str, bit_count: Bits
    ) -> dict[Q, Trace]:
        traces = trace([query.path for query in queries], store=directory / store, bits=bit_count, **options)
        results.extend(traces)
        return dict(zip(queries, traces, strict=True))

    figures: list[Figure] = []
    for bit_count in bits:
        label = f", {bit_count} bits" * (bit_count != 512)
        figures += tracing.summarize_fakes(trace_queries(fakes, "store", bit_count), label)
        for name, family in reposts_by_family.items():
            figures += tracing.summarize_reposts(
                name + label, trace_queries(family, "store", bit_count), bit_count == bits[0]
            )

    open_set_traces: dict[Example, Trace] = {}
    traces_by_has_hard_negative: dict[bool, list[Trace]] = {True: [], False: []}
    for fold, left_out in enumerate(
        _split_in_half(
            {
                path: groups[path]
                for path in {example.original or example.path for example in (*fakes, *genuine)}
            }
        )
    ):
        if not left_out or len(left_out) == len(groups):
            continue
        merge_into_store(directory / "store", directory / (store := f"without-{fold}"))
        remove_from_store(left_out, directory / store)
        whole_queries = [
            example for example in (*fakes, *genuine) if (example.original or example.path) in left_out
        ]
        excerpt_queries = [
            repost
            for family in reposts_by_family.values()
            for repost in family
            if repost.original in left_out
        ]
        open_set_traces |= (traces := trace_queries(whole_queries, store, bits[0]))
        still_indexed = {group for path, group in groups.items() if path not in left_out}
        sources = [
            *(example.original or example.path for example in whole_queries),
            *(repost.original for repost in excerpt_queries),
        ]
        for original, result in zip(
            sources, [*traces.values(), *trace_queries(excerpt_queries, store, bits[0]).values()], strict=True
        ):
            traces_by_has_hard_negative[groups[original] in still_indexed].append(result)
    for source, examples in group_by_source(open_set_traces):
        figures += tracing.summarize_open_set(source, [open_set_traces[example] for example in examples])
    figures += tracing.summarize_open_set(
        "all queries, other takes indexed", traces_by_has_hard_negative[True]
    )
    figures += tracing.summarize_open_set("all queries, no other take", traces_by_has_hard_negative[False])
    return Evaluation(tuple(figures), tuple(results))


def _split_in_half(groups: dict[Path, str]) -> Iterable[set[Path]]:
    """Return two sets of paths that each get part of every group, so that hard negatives stay indexed."""
    order = sorted(groups, key=lambda path: (zlib.crc32(ascii(groups[path]).encode()), path))
    return set(order[::2]), set(order[1::2])
