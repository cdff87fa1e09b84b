"""Metrics of `localize` on labelled files and seeded edits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from forensictool.datasets.example import Example
from forensictool.evaluation.aggregation import group_by_source, summarize_mean, summarize_proportion
from forensictool.records import Figure, Localization


class ForgeryIous(NamedTuple):
    """The mask IoU of one forgery. `data` names the subset that it is reported in."""

    data: str
    kind: str
    localizer_iou: float
    baseline_ious: list[float]  # one per difference threshold


def summarize_ious(ious: Sequence[ForgeryIous]) -> Iterator[Figure]:
    """Yield each subset's mean IoU, overall and by kind, and the baseline's at its best threshold."""
    for data in dict.fromkeys(row.data for row in ious):
        rows = [row for row in ious if row.data == data]
        yield from summarize_mean(data, "IoU", [row.localizer_iou for row in rows])
        baseline_matrix = np.array([row.baseline_ious for row in rows])
        yield from summarize_mean(
            data,
            "IoU of a threshold on the difference",
            baseline_matrix[:, baseline_matrix.mean(0).argmax()].tolist(),
        )
        if len(kinds := dict.fromkeys(row.kind for row in rows)) > 1:
            for kind in kinds:
                yield from summarize_mean(
                    f"{data}: {kind}", "IoU", [row.localizer_iou for row in rows if row.kind == kind]
                )


def summarize_localizations(results: Mapping[Example, Localization]) -> Iterator[Figure]:
    """Yield outcome rates by source. A fake was compared with its original, a genuine clip with itself."""
    for source, examples in group_by_source(results):
        fakes = [results[example] for example in examples if example.fake]
        genuine = [results[example] for example in examples if not example.fake]
        yield from summarize_proportion(
            source, "fakes called altered", (result.outcome == "altered" for result in fakes)
        )
        yield from summarize_proportion(
            source,
            "fakes with a face region",
            (any(region.kind == "face" for region in result.regions) for result in fakes),
        )
        yield from summarize_proportion(
            source, "fakes called no-difference", (result.outcome == "no-difference" for result in fakes)
        )
        yield from summarize_proportion(
            source,
            "clips with nothing marked against themselves",
            (bool(result.segments) and not result.regions and not result.edits for result in genuine),
        )
