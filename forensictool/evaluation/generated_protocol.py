"""`ftool evaluate generated`: the test for generated video, on excerpts of one size, rate and codec."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from forensictool import progress
from forensictool.concurrency import count_usable_cores
from forensictool.datasets.example import Example
from forensictool.detection.generated.decision import looks_generated
from forensictool.detection.generated.scoring import assess_crops
from forensictool.errors import DataError
from forensictool.evaluation.aggregation import group_by_source, group_examples, summarize_proportion
from forensictool.evaluation.statistics import compute_auc, compute_bootstrap_interval
from forensictool.files import StrPath
from forensictool.inference.backends import Network, load_network
from forensictool.media import h264
from forensictool.records import Device, Evaluation, Figure, FrameAssessment
from forensictool.training.generated.excerpts import CRFS, GRAPHICS_FAMILIES, cache_excerpts

_SCORED_FRAMES = (0, 2, 3, 5)  # of an excerpt: as many as `detect` scores in a short clip
_MIN_SOURCE_CLIPS = 20  # for a genuine source to be compared with the others

type Assessments = dict[Example, FrameAssessment]


def evaluate_generated(
    examples: Sequence[Example], model: StrPath | None, device: Device, jobs: int | None
) -> Evaluation:
    """Score the compressed excerpt of each of `examples`. Raises `DataError` if none is a readable video."""
    network = load_network("generated", model, device, jobs or count_usable_cores())
    if not (excerpts := cache_excerpts(examples)):
        raise DataError("no-data", f"{examples[0].path}: none of the files is a readable video. Add videos.")
    assessments = {
        example: _assess_excerpt(entry, network)
        for example, entry in progress.track_items(list(excerpts.items()), "Scoring the excerpts")
    }
    return Evaluation(tuple(summarize_assessments(assessments)), ())


def _assess_excerpt(entry: Path, network: Network) -> FrameAssessment:
    with np.load(entry) as copies:
        crops = h264.decode_frames(copies[f"crf{CRFS[-1]}"].tobytes())
    return assess_crops({index: crops[index] for index in _SCORED_FRAMES}, network)


def summarize_assessments(assessments: Assessments) -> Iterator[Figure]:
    """Yield the totals, then the figures of each family of generators, each generator and each source."""
    genuine = [example for example in assessments if not example.fake]
    generated = [example for example in assessments if example.fake]
    graphics = [example for example in genuine if example.family in GRAPHICS_FAMILIES]
    genuine_scores = _list_scores(genuine, assessments)
    yield from _summarize_outcomes("genuine", genuine, assessments)
    yield from _summarize_outcomes("genuine: graphics", graphics, assessments)
    families = group_examples((item for item in generated if item.family), lambda item: item.family)
    for subset, members in [
        ("generated", generated),
        *((f"generated: {name}", rows) for name, rows in families),
    ]:
        if genuine_scores and (scores := _list_scores(members, assessments)):
            interval = compute_bootstrap_interval(compute_auc, genuine_scores, scores)
            yield Figure(subset, "AUC", compute_auc(genuine_scores, scores), len(scores), interval)
        yield from _summarize_outcomes(subset, members, assessments)
    for name, members in group_examples(generated, lambda example: example.method or example.source):
        if genuine_scores and (scores := _list_scores(members, assessments)):
            yield Figure(f"generator: {name}", "AUC", compute_auc(genuine_scores, scores), len(scores))
        yield from _summarize_outcomes(f"generator: {name}", members, assessments)
    source_scores = []
    for name, members in group_by_source(genuine):
        yield from _summarize_outcomes(f"genuine source: {name}", members, assessments)
        if len(scores := _list_scores(members, assessments)) >= _MIN_SOURCE_CLIPS:
            source_scores.append(scores)
    # A score that reads only signs of generation would give 0.5.
    if aucs := [0.5 + abs(compute_auc(*pair) - 0.5) for pair in combinations(source_scores, 2)]:
        for name, value in ("median AUC", np.median(aucs)), ("highest AUC", max(aucs)):
            yield Figure("pairs of genuine sources", name, float(value), sum(map(len, source_scores)))


def _list_scores(examples: Sequence[Example], assessments: Assessments) -> list[float]:
    return [score for example in examples if (score := assessments[example].score) is not None]


def _summarize_outcomes(
    subset: str, examples: Sequence[Example], assessments: Assessments
) -> Iterator[Figure]:
    results = [assessments[example] for example in examples]
    yield from summarize_proportion(subset, "look generated", map(looks_generated, results))
    yield from summarize_proportion(
        subset, "taken for graphics", (result.reason_code == "computer-graphics" for result in results)
    )
    yield from summarize_proportion(subset, "no-signs", (result.outcome == "no-signs" for result in results))
