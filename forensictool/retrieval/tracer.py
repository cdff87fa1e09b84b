"""Searching a store for a suspect's originals."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from forensictool.errors import InputError, ModelError, StoreError
from forensictool.inference.backends import Network
from forensictool.media.clip import Clip
from forensictool.media.proxy import ProxyVideo
from forensictool.records import AudioMatch, Match, Rejected
from forensictool.retrieval.audio_evidence import AudioEvidence
from forensictool.retrieval.audio_search import AudioQuery
from forensictool.retrieval.framing import FramedPicture
from forensictool.retrieval.store.reader import Store
from forensictool.retrieval.store_search import StoreSearch
from forensictool.retrieval.video_search import VideoSearch


@dataclass(frozen=True)
class Query:
    """A suspect's file, and what is searched of it."""

    path: Path
    sha256: str
    proxy: ProxyVideo | None  # None for an audio file
    audio: AudioQuery | None
    pictures: Iterable[FramedPicture] = ()  # read only if they are needed
    image: Clip | None = None  # the open suspect, if it is a single frame


class SearchResult(NamedTuple):
    matches: list[Match]  # verified, best first
    rejected: list[Rejected]  # candidates that failed verification, nearest first
    audio_matches: list[AudioMatch]  # strongest first
    warnings: tuple[str, ...]  # about originals that could not be searched


class Tracer:
    """Searches `store` with the first `bit_count` bits of the codes of `hasher`."""

    def __init__(self, store: Store, hasher: Network, bit_count: int) -> None:
        if not store.manifest.originals:
            raise StoreError(
                "empty-store", f"{store.directory}: the store is empty. Run `ftool index ORIGINALS` first."
            )
        if bit_count > (max_bit_count := hasher.model.network["bits"]):
            raise ModelError(
                "bad-model", f"{hasher.model.path}: it makes codes of {max_bit_count} bits. Lower --bits."
            )
        self._store, self._hasher, self._bit_count = store, hasher, bit_count

    def find_originals(self, query: Query, top: int) -> SearchResult:
        """Search for `query`, far enough to list `top` matches.

        Raises `InputError` if nothing matches and a missing or corrupt shard left originals unsearched.
        """
        search = StoreSearch(self._store, self._hasher, self._bit_count)
        audio = AudioEvidence(query.audio, self._store)
        matches: list[Match] = []
        rejected: list[Rejected] = []
        if query.proxy:
            video = VideoSearch(
                self._store, self._hasher, self._bit_count, search, audio, query.proxy, query.image, top
            )
            matches, rejected = video.find_matches(query.sha256, query.pictures)
        audio_matches = audio.list_audio_matches(matches)
        search.unsearched = (search.unsearched | audio.unsearched) - {match.sha256 for match in matches}
        warnings: tuple[str, ...] = (search.describe_unsearched(),) if search.unsearched else ()
        if warnings and not matches and (query.proxy or not audio_matches):
            raise InputError(
                "incomplete-search", f"{query.path}: no readable original matches it. {warnings[0]}"
            )
        if not matches:
            warnings += audio.warnings
        return SearchResult(matches, rejected, audio_matches, warnings)
