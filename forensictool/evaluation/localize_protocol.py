"""The labelled-pair and mask IoU protocols of `evaluate localize`."""

import random
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from forensictool import progress
from forensictool.analyses.localize import localize
from forensictool.concurrency import count_usable_cores, map_in_threads
from forensictool.datasets.example import Example
from forensictool.datasets.masks import read_masks
from forensictool.errors import InputError
from forensictool.evaluation import forgeries
from forensictool.evaluation.baseline import BaselineJob
from forensictool.evaluation.localization import ForgeryIous, summarize_ious, summarize_localizations
from forensictool.evaluation.mask_iou import DIFFERENCE_THRESHOLDS, compute_clip_iou
from forensictool.execution.worker_pool import WorkerPool
from forensictool.media.clip import limit_size
from forensictool.media.opening import open_clip
from forensictool.records import Evaluation

_MASK_SIDE = 1280


def evaluate_localize(
    examples: Sequence[Example], copies: int, has_chains: bool, directory: Path, options: dict[str, Any]
) -> Evaluation:
    """Measure labelled pairs, and mask IoU on `copies` seeded forgeries of each kind, made in `directory`.

    With no forgeries and not `has_chains`, each genuine clip is compared with itself.
    """
    thread_count = options["jobs"] or count_usable_cores()
    single_thread_options: dict[str, Any] = options | {"jobs": 1}

    labelled = [item for item in examples if item.original or not (item.fake or copies or has_chains)]
    results = list(
        map_in_threads(
            lambda item: localize(item.path, item.original or item.path, **single_thread_options),
            progress.track_items(labelled, "Labelled pairs"),
            thread_count,
            4,
        )
    )
    by_example = dict(zip(labelled, results, strict=True))
    figures = [*summarize_localizations(by_example)]
    videos = [item.path for item in examples if copies and not item.fake and _is_video(item.path)]

    def score_seeded_forgery(job: tuple[Path, Path, str]) -> list[ForgeryIous]:
        try:
            generated = forgeries.create_forgeries(*job, directory)
        except InputError as error:
            progress.emit_notice(f"Left out: {error}")
            return []
        names = "seeded forgeries", "seeded forgeries, reposted"
        return [
            ForgeryIous(
                names[item.reposted],
                item.kind,
                *_compute_ious(item.path, item.original, item.masks, single_thread_options),
            )
            for item in generated
        ]

    def score_annotated_fake(example: Example) -> ForgeryIous:
        assert example.masks
        assert example.original
        with open_clip(example.path) as clip:
            true_masks = read_masks(example.masks, range(len(clip)), limit_size(clip.size, _MASK_SIDE))
        return ForgeryIous(
            example.source,
            example.method,
            *_compute_ious(example.path, example.original, true_masks, single_thread_options),
        )

    shuffled_paths = random.Random(0).sample(videos, len(videos))
    count = min(copies * len(forgeries.KINDS), len(shuffled_paths)) * (len(shuffled_paths) > 1)
    plan = [
        (shuffled_paths[index], shuffled_paths[index - 1], forgeries.KINDS[index % len(forgeries.KINDS)])
        for index in range(count)
    ]
    ious = [
        row
        for rows in map_in_threads(
            score_seeded_forgery, progress.track_items(plan, "Forgeries"), thread_count
        )
        for row in rows
    ]
    ious += map_in_threads(
        score_annotated_fake,
        [item for item in labelled if item.masks and item.original and not by_example[item].error],
        thread_count,
    )
    return Evaluation((*figures, *summarize_ious(ious)), tuple(results))


def _compute_ious(
    path: Path, original: Path, true_masks: np.ndarray, options: dict[str, Any]
) -> tuple[float, list[float]]:
    with TemporaryDirectory() as name, WorkerPool() as pool:
        result = localize(path, original, masks=(directory := Path(name)), **options)
        if not result.segments or not result.media:
            return 0.0, [0.0] * len(DIFFERENCE_THRESHOLDS)
        iou = compute_clip_iou(
            read_masks(directory, range(len(true_masks)), limit_size(result.media.size, _MASK_SIDE)),
            true_masks,
        )
        np.save(directory / "truth.npy", true_masks)
        return iou, pool.submit_job(BaselineJob(path, original, directory / "truth.npy", options["device"]))


def _is_video(path: Path) -> bool:
    try:
        with open_clip(path) as clip:
            return len(clip) > 1
    except InputError as error:
        progress.emit_notice(f"Left out: {error}")
        return False
