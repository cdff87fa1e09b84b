"""The values that a store holds."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from forensictool.media.proxy import ProxyVideo


class HashCodes(NamedTuple):
    """The hash codes of one video."""

    times_s: np.ndarray  # (code_count,)
    bits: np.ndarray  # (code_count, byte_count) uint8, packed; a shorter code is a prefix of a row


class CodeBlock(NamedTuple):
    """The concatenated hash codes of several originals."""

    sha256s: list[str]  # the SHA-256 of each original
    end_rows: np.ndarray  # (original_count,), the exclusive end row of each original
    codes: HashCodes

    @classmethod
    def from_codes(cls, codes_by_sha256: dict[str, HashCodes]) -> CodeBlock:
        parts = codes_by_sha256.values()
        concatenated = HashCodes(*(np.concatenate(column) for column in zip(*parts, strict=True)))
        return cls(list(codes_by_sha256), np.cumsum([len(part.times_s) for part in parts]), concatenated)

    def split_by_original(self) -> dict[str, HashCodes]:
        """Return each original's codes, keyed by SHA-256."""
        times_s, bits = (np.split(column, self.end_rows[:-1]) for column in self.codes)
        return dict(zip(self.sha256s, map(HashCodes, times_s, bits, strict=True), strict=True))


class AudioFingerprint(NamedTuple):
    """The audio of one video, in frames of 32 ms. The field names are shard keys.

    Each array is (frame_count,), and empty if the video has no audio.
    """

    words: np.ndarray  # uint32; 0 for a silent or steady frame
    levels_db: np.ndarray  # uint8
    speech_percent: np.ndarray  # uint8, the probability of speech

    @classmethod
    def from_parts(cls, parts: Iterable[AudioFingerprint]) -> AudioFingerprint:
        """Concatenate `parts`, of which there may be none."""
        empty = np.zeros(0, np.uint32), np.zeros(0, np.uint8), np.zeros(0, np.uint8)
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


@dataclass(frozen=True)
class Location:
    """The path, size and modification time of a file when it was indexed. The fields are manifest keys."""

    path: str
    size: int  # bytes
    modified_ns: int

    @classmethod
    def from_path(cls, path: Path) -> Location:
        status = path.stat()
        return cls(str(path.resolve()), status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class ShardEntry:
    """What a shard stores for one original."""

    sha256: str
    proxy: ProxyVideo
    codes: HashCodes
    audio: AudioFingerprint | None = None  # None if it was indexed in format 1
