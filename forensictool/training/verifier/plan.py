"""How many suspects are generated from each labelled video."""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from forensictool import progress
from forensictool.datasets.example import Example
from forensictool.errors import InputError
from forensictool.media.opening import open_clip

_MIN_DURATION_S, _MAX_DURATION_S = 1.0, 30.0


class Source(NamedTuple):
    example: Example
    takes: list[Example]  # the other genuine videos of its group
    suspect_count: int


def plan_sources(examples: Sequence[Example], suspect_count: int) -> list[Source]:
    """Give each fake with an original one suspect, and share `suspect_count` among the genuine videos.

    A video's share grows with the square root of its duration. The order is pseudorandom.
    """
    weights: dict[Example, float] = {}
    groups: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        try:
            if not example.fake:
                with open_clip(example.path, 1) as clip:
                    if clip.duration_s >= _MIN_DURATION_S:
                        weights[example] = math.sqrt(min(clip.duration_s, _MAX_DURATION_S) - 0.9)
                        groups[example.group].append(example)
        except InputError as error:
            progress.emit_notice(f"Left out: {error}")
    scale = suspect_count / (sum(weights.values()) or 1)
    sources = [Source(example, [], 1) for example in examples if example.fake and example.original]
    for example, weight in weights.items():
        takes = [other for other in groups[example.group] if other != example]
        sources.append(Source(example, takes, max(1, round(scale * weight))))
    return sorted(sources, key=lambda source: zlib.crc32(ascii(source.example.path.name).encode()))
