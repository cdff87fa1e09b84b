"""The jobs of `cluster`, one for each stage."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from forensictool.analyses.base import Job
from forensictool.errors import InputError
from forensictool.files import StrPath
from forensictool.media.inputs import check_file
from forensictool.records import Clustered, Device

if TYPE_CHECKING:
    from forensictool.analyses.context import JobContext
    from forensictool.clustering.comparison import Comparison
    from forensictool.clustering.copies import Copy, Link
    from forensictool.clustering.layout import Placement
    from forensictool.retrieval.audio_matching import AudioQuery

_SUSPECT_FPS = 30
_SHARD_NAME = "shard-0.h5"


@dataclass(frozen=True)
class DescribeJob(Job[tuple[Clustered, "Copy"]]):
    """Hashes one input, and writes its proxy and audio fingerprint to a new store."""

    store_directory: Path
    model: StrPath | None
    device: Device

    def compute_result(self, context: JobContext) -> tuple[Clustered, Copy]:
        import numpy as np

        from forensictool.analyses.context import build_method
        from forensictool.audio.fingerprint import compute_fingerprint
        from forensictool.clustering.copies import Copy
        from forensictool.clustering.thresholds import THRESHOLDS
        from forensictool.media.proxy import build_index_proxy
        from forensictool.retrieval.hashing import hash_augmented_views, hash_original, hash_suspect
        from forensictool.retrieval.store.manifest import MANIFEST_NAME, Manifest, Original
        from forensictool.retrieval.store.records import HashCodes, Location, ShardEntry
        from forensictool.retrieval.store.shard import write_shard

        def join_codes(*parts: HashCodes) -> HashCodes:
            times_s, bits = map(np.concatenate, zip(*parts, strict=True))
            return HashCodes(times_s, bits[:, : THRESHOLDS.bit_count // 8].copy())

        hasher = context.load_model("hasher", self.model, self.device)
        hasher.preload_model()
        with context.open_decoder(self.path) as clip:
            proxy = build_index_proxy(clip)
        codes = join_codes(hash_original(proxy, hasher))
        query_codes = join_codes(hash_suspect(proxy, hasher), hash_augmented_views(proxy, hasher))
        sha256 = context.get_sha256(self.path)
        entry = ShardEntry(sha256, proxy, codes, compute_fingerprint(context.get_audio(clip)))
        check_file(self.path)
        location = Location.from_path(self.path)
        original = Original(_SHARD_NAME, clip.duration_s, [location])
        try:  # nobody else uses this store, so it needs no transaction
            self.store_directory.mkdir()
            write_shard(self.store_directory / _SHARD_NAME, hasher.model.sha256, [entry])
            manifest = Manifest({_SHARD_NAME: ""}, {sha256: original})
            (self.store_directory / MANIFEST_NAME).write_bytes(manifest.to_bytes())
        except OSError as error:
            raise InputError(
                "unwritable",
                f"{self.store_directory.parent}: {error.strerror}. Set TMPDIR to a directory with room.",
            ) from error
        result = context.attach_metadata(
            Clustered(file=self.path, method=build_method("cluster", hasher)), clip
        )
        return result, Copy(
            self.path, sha256, clip.media, location.size, self.store_directory, codes, query_codes
        )


@dataclass(frozen=True)
class SearchJob(Job[list[list[tuple[float, int]]]]):
    copies: list[Copy]

    def compute_result(self, context: JobContext) -> list[list[tuple[float, int]]]:
        from forensictool.clustering.candidates import find_neighbors

        return find_neighbors(self.copies)


@dataclass(frozen=True)
class LinkJob(Job["Link | None"]):
    suspect: Copy
    original: Copy
    is_likely: bool

    def compute_result(self, context: JobContext) -> Link | None:
        from forensictool.audio.fingerprint import build_audio_query
        from forensictool.clustering.linking import link_copies

        def load_audio() -> AudioQuery | None:
            track = context.get_audio(clip)
            return build_audio_query(track) if track else None

        with context.open_decoder(self.path) as clip:
            proxy = context.get_proxy(clip, _SUSPECT_FPS)
        return link_copies(self.suspect, proxy, load_audio, self.original, self.is_likely)


@dataclass(frozen=True)
class LayoutJob(Job[dict[int, "Placement"]]):
    copies: dict[int, Copy]
    links: dict[tuple[int, int], Link]

    def compute_result(self, context: JobContext) -> dict[int, Placement]:
        from forensictool.clustering.layout import place_copies

        return place_copies(self.copies, self.links)


@dataclass(frozen=True)
class CompareJob(Job["Comparison | None"]):
    placement: Placement
    reference_path: Path
    reference: Placement

    def compute_result(self, context: JobContext) -> Comparison | None:
        from forensictool.clustering.comparison import compare_copies

        with (
            context.open_decoder(self.path) as clip,
            context.open_decoder(self.reference_path) as reference_clip,
        ):
            return compare_copies(clip, self.placement, reference_clip, self.reference)
