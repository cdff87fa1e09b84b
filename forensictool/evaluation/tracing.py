"""Metrics of `trace` on labelled files and seeded reposts."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from forensictool.datasets.example import Example
from forensictool.evaluation.aggregation import group_by_source, summarize_proportion
from forensictool.evaluation.reposts import Repost
from forensictool.records import Figure, Span, Trace, compute_union_s

_BOUNDARY_TOLERANCE_S = 0.25


def is_top_match(result: Trace, original: Path | None) -> bool:
    return [match.original for match in result.matches[:1]] == [original]


def summarize_fakes(results: Mapping[Example, Trace], label: str = "") -> Iterator[Figure]:
    """Yield the top-1 accuracy on each source's fakes. `label` is appended to the source's name."""
    for source, examples in group_by_source(results):
        hits = (is_top_match(results[example], example.original) for example in examples)
        yield from summarize_proportion(source + label, "fakes whose original comes first", hits)


def summarize_reposts(family: str, results: Mapping[Repost, Trace], by_edit: bool) -> Iterator[Figure]:
    """Yield the top-1 accuracy and, if `by_edit`, the boundary accuracy and each edit's top-1 accuracy."""

    def summarize_top_matches(data: str, reposts: Sequence[Repost]) -> Iterator[Figure]:
        hits = (is_top_match(results[repost], repost.original) for repost in reposts)
        return summarize_proportion(data, "copies whose original comes first", hits)

    yield from summarize_top_matches(family, list(results))
    if not by_edit:
        return
    boundary_hits = (
        error_s <= _BOUNDARY_TOLERANCE_S
        for repost, result in results.items()
        if is_top_match(result, repost.original)
        for error_s in _compute_boundary_errors_s(repost, result)
    )
    yield from summarize_proportion(family, f"segment ends within {_BOUNDARY_TOLERANCE_S} s", boundary_hits)
    if len(edits := dict.fromkeys(repost.edit for repost in results)) > 1:
        for edit in edits:
            yield from summarize_top_matches(
                f"{family}: {edit}", [repost for repost in results if repost.edit == edit]
            )


def summarize_open_set(data: str, results: Sequence[Trace]) -> Iterator[Figure]:
    """Yield the true negative rate of queries whose original is not indexed."""
    return summarize_proportion(
        data, "left-out clips with no match", (result.outcome == "no-match" for result in results)
    )


def compute_segment_coverage(
    pairs: Sequence[tuple[Span, Span]], others: Sequence[tuple[Span, Span]]
) -> float:
    """Return VCSL's recall if `pairs` are the true (suspect, original) spans and `others` the predicted ones.

    With the arguments swapped it is the precision. Each pair is a box, whose intersections with `others` are
    projected on both time axes; the result is the product of the two covered fractions.
    """
    covered_s, total_s = np.zeros(2), np.zeros(2)
    other_boxes = np.sort(np.reshape(others, (-1, 2, 2)))  # (box, axis, start or end)
    for box in np.sort(np.reshape(pairs, (-1, 2, 2))):
        intersections = other_boxes.clip(box[:, :1], box[:, 1:])
        intersections = intersections[(np.ptp(intersections, axis=2) > 0).all(1)]
        covered_s += [compute_union_s(intersections[:, axis].tolist()) for axis in range(2)]
        total_s += np.ptp(box, axis=1)
    return float(np.prod(covered_s / np.maximum(total_s, 1e-9)))


def _compute_boundary_errors_s(repost: Repost, result: Trace) -> np.ndarray:
    """Return the (start, end) errors in seconds, each the larger of the suspect's and the original's."""
    first, last = result.matches[0].segments[0], result.matches[0].segments[-1]
    boundaries_s = [(first.suspect_s[0], last.suspect_s[1]), (first.original_s[0], last.original_s[1])]
    return np.abs(np.subtract(boundaries_s, [(0, repost.duration_s), repost.original_s])).max(0)
