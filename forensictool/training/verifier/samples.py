"""Labelled feature vectors of the pairs that are generated from each video."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.features import Evidence, collect_evidence
from forensictool.datasets.example import Example
from forensictool.training.verifier import pairs
from forensictool.training.verifier.pairs import AlignedPair

_MAX_TAKES = 2
_MAX_TIME_ERROR_S = 0.25
_MIN_CORRECT_FRACTION = 0.8  # of the frames of positive evidence


class Sample(NamedTuple):
    """One pair, with the features of each piece of its evidence that is long enough to decide."""

    kind: str
    group: str
    is_copy: bool
    features: list[dict[str, float]]
    is_trainable: list[bool]  # false for a part of a copy that does not show its moment

    @property
    def is_image(self) -> bool:
        """Whether the suspect is one frame. A screenshot that was made into a video is not."""
        if self.features:
            return bool(self.features[0]["is_single_frame"])
        return self.kind.endswith("screenshot")


def generate_aligned_pairs(
    example: Example, takes: Sequence[Example], suspect_count: int
) -> Iterator[AlignedPair]:
    """Yield the pairs of `suspect_count` suspects of `example`, seeded by its file name and group."""
    video = pairs.read_video(example.path)
    size = geometry.get_image_size(video[0])
    paths = [example.original] if example.original else [take.path for take in takes[:_MAX_TAKES]]
    others = [pairs.read_video(path, size) for path in paths]
    seed = zlib.crc32(ascii((example.path.name, example.group, example.method)).encode())
    for index in range(suspect_count):
        rng = np.random.default_rng([seed, index])
        if example.original:
            yield pairs.generate_forged_pair(rng, video, others[0])
        else:
            yield from pairs.generate_pairs(rng, video, others)


def generate_samples(example: Example, takes: Sequence[Example], suspect_count: int) -> list[Sample]:
    """Return the samples of `example`. `takes` are other genuine recordings of its scene."""
    samples = []
    for pair in generate_aligned_pairs(example, takes, suspect_count):
        evidence = [item for item in collect_evidence(pair.segments) if item.is_long_enough]
        is_trainable = [_is_trainable(item, pair) for item in evidence]
        is_copy = pair.original_times_s is not None
        samples.append(
            Sample(pair.kind, example.group, is_copy, [item.features for item in evidence], is_trainable)
        )
    return samples


def _is_trainable(evidence: Evidence, pair: AlignedPair) -> bool:
    if pair.original_times_s is None:
        return True
    if pair.kind.startswith("slides"):  # one slide proves no more than a title card, but a sequence can
        return evidence.measurements.cut_count > 0
    errors_s = np.concatenate(
        [
            segment.to_original_time(segment.suspect.times_s[segment.frames])
            - pair.original_times_s[segment.frames]
            for segment in evidence.segments
        ]
    )
    return bool(np.mean(np.abs(errors_s) < _MAX_TIME_ERROR_S) >= _MIN_CORRECT_FRACTION)
