"""What is kept of each input between the stages of clustering."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from forensictool.media.proxy import ProxyVideo
from forensictool.records import Media, Span
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store.records import HashCodes


@dataclass(frozen=True, eq=False)
class Copy:
    """One distinct file."""

    path: Path
    sha256: str
    media: Media
    byte_count: int
    store_directory: Path  # a temporary store that has only this file
    codes: HashCodes  # of the file as an original
    query_codes: HashCodes  # of every view of it as a suspect

    @contextmanager
    def open_proxy(self) -> Iterator[ProxyVideo]:
        with Store(self.store_directory) as store:
            yield store.read_proxy(self.sha256)


@dataclass(frozen=True, eq=False)
class Link:
    """Verified shared footage of two copies, one in the role of the suspect and one of the original."""

    transform: np.ndarray  # as in `alignment.geometry`
    suspect_spans_s: list[Span]
    original_spans_s: list[Span]  # one for each of `suspect_spans_s`; a reversed one decreases
    speed: float  # positive; the original's seconds per second of the suspect

    def invert_roles(self) -> Link:
        return Link(
            np.linalg.inv(self.transform), self.original_spans_s, self.suspect_spans_s, 1 / self.speed
        )

    def to_original_times(self, times_s: np.ndarray) -> np.ndarray:
        """Map the suspect's `times_s`, each by the nearest span."""
        spans_s, original_spans_s = np.array(self.suspect_spans_s), np.array(self.original_spans_s)
        distances_s = np.abs(times_s[:, None] - spans_s.mean(1)) - np.ptp(spans_s, axis=1) / 2
        nearest = distances_s.argmin(1)
        is_reversed = np.diff(spans_s).ravel() * np.diff(original_spans_s).ravel() < 0
        speeds = np.where(is_reversed, -self.speed, self.speed)
        return original_spans_s.mean(1)[nearest] + speeds[nearest] * (times_s - spans_s.mean(1)[nearest])
