"""The immutable result of scanning a media file once."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from forensictool.records import Media

MAX_TAG_COUNT = 40
MAX_TAG_NAME_LENGTH = 80
MAX_TAG_VALUE_LENGTH = 300


@dataclass(frozen=True, eq=False, kw_only=True)
class Probe:
    """What is known of a file before its frames are read. It holds no open file; threads may share it."""

    path: Path
    media: Media
    times_s: np.ndarray  # (frame_count,) presentation times, counted from the first frame
    keyframe_indices: np.ndarray  # frames that decoding can start from, ascending
    unexamined_streams: tuple[str, ...] = ()  # describes each stream or embedded image that is not read
    unread_played_streams: tuple[Literal["audio", "subtitle"], ...] = ()  # those of them that a player plays
    first_frame_time_s: float = 0.0  # on the container's clock, which the audio shares
    audio_stream_index: int | None = None  # in the container; None if there is no decodable audio
    declared_duration_s: float = 0.0  # according to the header; 0 if it declares none

    def __post_init__(self) -> None:
        self.times_s.setflags(write=False)
        self.keyframe_indices.setflags(write=False)


def truncate_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Limit the count and length of metadata `tags`, which the file's author controls."""
    return {
        name[:MAX_TAG_NAME_LENGTH]: value[:MAX_TAG_VALUE_LENGTH]
        for name, value in islice(tags.items(), MAX_TAG_COUNT)
    }
