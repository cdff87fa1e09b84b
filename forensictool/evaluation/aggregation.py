"""Grouping examples, and aggregating per-file values into figures with confidence intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from forensictool.datasets.example import Example
from forensictool.evaluation.statistics import compute_bootstrap_interval, compute_wilson_interval
from forensictool.records import Figure


def summarize_proportion(subset: str, name: str, outcomes: Iterable[bool]) -> Iterator[Figure]:
    """Yield the fraction of true `outcomes` as the figure `name` of `subset`, or nothing if it is empty."""
    if values := list(outcomes):
        success_count = sum(values)
        interval = compute_wilson_interval(success_count, len(values))
        yield Figure(subset, name, success_count / len(values), len(values), interval)


def summarize_mean(subset: str, name: str, values: Sequence[float]) -> Iterator[Figure]:
    """Yield the mean of `values` as the figure `name` of `subset`, or nothing if there are none."""
    if values:
        interval = compute_bootstrap_interval(lambda resample: float(np.mean(resample)), values)
        yield Figure(subset, name, float(np.mean(values)), len(values), interval)


def group_examples(
    examples: Iterable[Example], key: Callable[[Example], str]
) -> list[tuple[str, list[Example]]]:
    """Return (key, examples) pairs, sorted by key."""
    groups = defaultdict(list)
    for example in examples:
        groups[key(example)].append(example)
    return sorted(groups.items())


def group_by_source(examples: Iterable[Example]) -> list[tuple[str, list[Example]]]:
    return group_examples(examples, lambda example: example.source)
