"""Metrics of `detect` on labelled files."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from forensictool.datasets.example import Example
from forensictool.evaluation.aggregation import group_by_source, group_examples, summarize_proportion
from forensictool.evaluation.statistics import compute_auc, compute_bootstrap_interval
from forensictool.records import Detection, Face, Figure
from forensictool.training.detector_metrics import RECALL_NAME, compute_recall_at_target_fpr

# A file with no detected face stays in the AUC, so that missing hard faces cannot raise it.
_NO_FACE_SCORE = 0.5

type _ScoreGetters = dict[str, Callable[[Detection], list[float]]]  # by figure name


def summarize_detections(results: Mapping[Example, Detection]) -> Iterator[Figure]:
    """Yield AUCs and outcome rates by family, source, method, face size and quantization parameter."""
    yield from _summarize_families(results)
    for source, examples in group_by_source(results):
        genuine, fakes = _split_by_label(examples, results)
        yield from _summarize_aucs(source, genuine, fakes, _CLIP_SCORES | _FRAME_SCORES)
        methods = group_examples((example for example in examples if example.fake), lambda fake: fake.method)
        if len(methods) > 1 and genuine:
            fakes_by_method = {method: [results[fake] for fake in members] for method, members in methods}
            for method, method_fakes in fakes_by_method.items():
                yield from _summarize_aucs(f"{source} {method}".strip(), genuine, method_fakes, _CLIP_SCORES)
            yield _summarize_macro_auc(source, genuine, list(fakes_by_method.values()))
        yield from _summarize_outcomes(source, genuine, fakes)
    for get_bin in (_get_face_size_bin, _get_qp_bin):
        bins = {example: get_bin(result) for example, result in results.items()}
        for bin_name, examples in group_examples(results, bins.__getitem__):
            if bin_name:
                genuine, fakes = _split_by_label(examples, results)
                yield from _summarize_aucs(bin_name, genuine, fakes, _CLIP_SCORES)
                yield from _summarize_outcomes(bin_name, genuine, fakes)


def get_main_face(result: Detection) -> Face | None:
    """Return the face with the largest box width summed over its samples."""
    return max(result.faces, key=lambda face: sum(sample.box.width for sample in face.samples), default=None)


def get_clip_score(result: Detection) -> float:
    return _NO_FACE_SCORE if result.score is None else result.score


def _get_frame_scores(result: Detection) -> list[float]:
    face = get_main_face(result)
    return [sample.score for sample in face.samples] if face else [_NO_FACE_SCORE]


_CLIP_SCORES: _ScoreGetters = {"AUC": lambda result: [get_clip_score(result)]}
_FRAME_SCORES: _ScoreGetters = {
    "AUC of the mean over frames": lambda result: [float(np.mean(_get_frame_scores(result)))],
    "frame AUC": _get_frame_scores,
}


def _split_by_label(
    examples: Sequence[Example], results: Mapping[Example, Detection]
) -> tuple[list[Detection], list[Detection]]:
    genuine = [results[example] for example in examples if not example.fake]
    return genuine, [results[example] for example in examples if example.fake]


def _summarize_families(results: Mapping[Example, Detection]) -> Iterator[Figure]:
    """Yield figures of each family of fakes against the genuine files of all sources, at one threshold."""
    genuine, all_fakes = _split_by_label(list(results), results)
    if not genuine or not all_fakes:
        return
    families = group_examples((example for example in results if example.fake), lambda fake: fake.family)
    subsets = {f"all sources, {name}": [results[fake] for fake in fakes] for name, fakes in families if name}
    for subset, fakes in ({"all sources": all_fakes} | subsets).items():
        # No threshold flags a file without a score.
        samples = [
            [-math.inf if result.score is None else result.score for result in class_results]
            for class_results in (genuine, fakes)
        ]
        interval = compute_bootstrap_interval(compute_recall_at_target_fpr, *samples)
        recall = compute_recall_at_target_fpr(*samples)
        yield Figure(subset, RECALL_NAME, recall, len(genuine) + len(fakes), interval)
        yield from _summarize_aucs(subset, genuine, fakes, _CLIP_SCORES)
        yield from _summarize_outcomes(subset, genuine if fakes is all_fakes else [], fakes)


def _summarize_aucs(
    subset: str, genuine: Sequence[Detection], fakes: Sequence[Detection], score_getters: _ScoreGetters
) -> Iterator[Figure]:
    """The bootstrap resamples whole files, because the frames of one file are not independent."""

    def compute_pooled_auc(*classes: Sequence[list[float]]) -> float:
        return compute_auc(*([score for scores in files for score in scores] for files in classes))

    for name, get_scores in score_getters.items() if genuine and fakes else ():
        samples = [list(map(get_scores, results)) for results in (genuine, fakes)]
        interval = compute_bootstrap_interval(compute_pooled_auc, *samples)
        yield Figure(subset, name, compute_pooled_auc(*samples), len(genuine) + len(fakes), interval)


def _summarize_macro_auc(source: str, genuine: list[Detection], methods: list[list[Detection]]) -> Figure:
    def compute_macro_auc(genuine_scores: Sequence[float], *method_scores: Sequence[float]) -> float:
        return float(np.mean([compute_auc(genuine_scores, scores) for scores in method_scores]))

    samples = [list(map(get_clip_score, results)) for results in (genuine, *methods)]
    interval = compute_bootstrap_interval(compute_macro_auc, *samples)
    return Figure(
        source, "AUC, mean over methods", compute_macro_auc(*samples), sum(map(len, samples)), interval
    )


def _summarize_outcomes(
    subset: str, genuine: Sequence[Detection], fakes: Sequence[Detection]
) -> Iterator[Figure]:
    for label, results in (("genuine", genuine), ("fakes", fakes)):
        for outcome in ("manipulated", "no-signs"):
            matches = (result.outcome == outcome for result in results)
            yield from summarize_proportion(subset, f"{label} called {outcome}", matches)


def _get_face_size_bin(result: Detection) -> str:
    face = get_main_face(result)
    names = "faces up to 99 px", "faces of 100 to 199 px", "faces from 200 px"
    return names[min(int(face.samples[0].box.width // 100), 2)] if face else ""


def _get_qp_bin(result: Detection) -> str:
    face = get_main_face(result)
    if not face or face.quantiser is None:
        return ""
    names = "quantiser up to 25", "quantiser of 25 to 32", "quantiser from 32"
    return names[np.searchsorted([25, 32], face.quantiser)]
