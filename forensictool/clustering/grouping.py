"""Building a spanning forest of verified links in rounds, as in Borůvka's algorithm.

A link merges two groups, and a group stops after a fixed number of rejections. So the number of
verifications is linear in the number of copies.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from forensictool.clustering.copies import Link
from forensictool.clustering.thresholds import THRESHOLDS

type Pair = tuple[int, int]  # the indices of the suspect and of the original
type NeighborSearch = Callable[[list[int]], list[list[tuple[float, int]]]]  # as `find_neighbors`
type PairVerifier = Callable[[dict[Pair, bool]], Iterable[Link | None]]  # True: the pair is likely to match


@dataclass(eq=False)
class Group:
    members: list[int]
    links: dict[Pair, Link] = field(default_factory=dict)  # a spanning tree of `members`
    rejected: list[int] = field(default_factory=list)  # the candidates that failed since it last grew


def group_copies(
    durations_s: Sequence[float], search_neighbors: NeighborSearch, verify_pairs: PairVerifier
) -> list[Group]:
    """Return the groups of the copies with `durations_s`. The callbacks identify a copy by its index."""
    groups = [Group([index]) for index in range(len(durations_s))]  # each copy's current group
    tried: set[Pair] = set()
    searched = list(range(len(durations_s)))
    while len(searched) > 1:
        candidates = sorted(
            (distance, (suspect, searched[position]))
            for suspect, neighbors in zip(searched, search_neighbors(searched), strict=True)
            for distance, position in neighbors
        )
        while pairs := _select_pairs((pair for _, pair in candidates if pair not in tried), groups):
            tried.update(pairs)
            likelihoods = {pair: not (groups[pair[0]].links and groups[pair[0]].rejected) for pair in pairs}
            for pair, link in zip(pairs, verify_pairs(likelihoods), strict=True):
                _apply_result(groups, pair, link)
        # The copies of a large group fill each other's lists, and can hide the rest of it.
        representatives = [
            index
            for group in dict.fromkeys(groups)
            for index in sorted(group.members, key=lambda index: (-durations_s[index], index))[
                : THRESHOLDS.representatives_per_group
            ]
        ]
        searched = sorted(representatives) if len(representatives) < len(searched) else []
    return list(dict.fromkeys(groups))


def _select_pairs(candidates: Iterable[Pair], groups: list[Group]) -> list[Pair]:
    """Return the first of `candidates` for each group, and at most one between any two groups."""
    selected: dict[Group, Pair] = {}
    failure_counts = {
        group: Counter(groups[index] for index in group.rejected) for group in dict.fromkeys(groups)
    }
    waiting: set[Group] = set()
    for pair in candidates:
        source, target = groups[pair[0]], groups[pair[1]]
        if (
            source is target
            or source in selected
            or source in waiting
            or len(source.rejected) >= THRESHOLDS.max_failures_per_group
            or failure_counts[source][target] >= THRESHOLDS.max_failures_per_target
        ):
            continue
        if target in selected and groups[selected[target][1]] is source:
            waiting.add(source)
        else:
            selected[source] = pair
    return list(selected.values())


def _apply_result(groups: list[Group], pair: Pair, link: Link | None) -> None:
    source, target = groups[pair[0]], groups[pair[1]]
    if source is target:
        return
    if link is None:
        source.rejected.append(pair[1])
        return
    smaller, larger = sorted((source, target), key=lambda group: len(group.members))
    larger.members += smaller.members
    larger.links |= smaller.links | {pair: link}
    larger.rejected.clear()
    for index in smaller.members:
        groups[index] = larger
