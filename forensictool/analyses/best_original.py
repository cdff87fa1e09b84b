"""Selects, among a suspect's comparisons, those with the originals that explain it best."""

from collections.abc import Sequence

from forensictool.records import Localization, compute_union_s

_DURATION_TOLERANCE_S = 0.25


def select_deciding_comparisons(comparisons: Sequence[Localization]) -> list[Localization]:
    """Return the comparisons whose findings decide the outcome, best first.

    An original that explains the whole suspect conclusively decides alone. Otherwise each part is judged
    against the originals that cover most of the suspect, so a splice of two originals is still altered.
    """
    for outcome in ("no-difference", "overlaid"):
        for comparison in comparisons:
            if comparison.outcome == outcome and not comparison.reason:
                return [comparison]
    ranked = sorted(
        (item for item in comparisons if item.segments), key=_get_aligned_duration_s, reverse=True
    )
    deciding: list[Localization] = []
    for comparison in ranked:
        is_tied = (
            _get_aligned_duration_s(ranked[0]) - _get_aligned_duration_s(comparison) < _DURATION_TOLERANCE_S
        )
        gain_s = _get_aligned_duration_s(*deciding, comparison) - _get_aligned_duration_s(*deciding)
        if is_tied or gain_s > _DURATION_TOLERANCE_S:
            deciding.append(comparison)
    return deciding


def _get_aligned_duration_s(*comparisons: Localization) -> float:
    """Return the duration of the suspect that is in a segment of any of `comparisons`."""
    return compute_union_s([segment.suspect_s for item in comparisons for segment in item.segments])
