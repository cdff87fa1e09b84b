"""The `index` analysis: adds originals to a store."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, ClassVar

from forensictool import progress
from forensictool.analyses.base import Analysis, Job, Option, RerunInputs, Summary
from forensictool.analyses.differences import RecordComparer
from forensictool.errors import InputError
from forensictool.execution.batch import OnResult, open_batch
from forensictool.execution.protocol import Executor
from forensictool.files import Paths, StrPath, get_store_directory, to_model_argument
from forensictool.formatting import format_count
from forensictool.media.inputs import check_file, compute_checksum
from forensictool.options import require_device
from forensictool.records import Device, Indexed, build_failed_result

if TYPE_CHECKING:
    from forensictool.analyses.context import JobContext
    from forensictool.retrieval.store.manifest import Original
    from forensictool.retrieval.store.records import AudioFingerprint, Location
    from forensictool.retrieval.store.staging import Addition, StagedShard
    from forensictool.retrieval.store.writer import StoreWriter

# The interval between commits, as a multiple of the last one's duration. A commit rewrites the manifest, so
# in a large store several files share one.
_COMMIT_INTERVAL_FACTOR = 10


def index(
    paths: Paths,
    *,
    store: StrPath | None = None,
    exclude: Iterable[str] = (),
    rehash: bool = False,
    model: StrPath | None = None,
    device: Device = "auto",
    jobs: int | None = None,
    ray: str | None = None,
    on_result: OnResult[Indexed] = None,
) -> list[Indexed]:
    """Add originals to `store`, which is created if it does not exist. Returns one result for each file.

    A file whose size and modification time are unchanged is not read again, unless `rehash` is set or its
    shard is corrupt. `exclude` holds glob patterns for names to skip in directories. `ray` is a cluster's
    address. Every reachable original of the store that lacks an audio fingerprint gets one.
    Raises `StoreError` or `ModelError`.
    """
    from forensictool.inference.model_file import find_model
    from forensictool.retrieval.store.records import Location
    from forensictool.retrieval.store.writer import StoreWriter

    require_device(device)
    hasher, model = find_model("hasher", model), to_model_argument(model)
    writer = StoreWriter(directory := get_store_directory(store))
    if writer.find_outdated_shards(hasher.sha256):
        _rehash_store(writer, model, device)
    results: list[Indexed] = []
    pending: list[Indexed | Addition] = []

    def run_index_job(path: Path, sha256: str) -> StagedShard:
        job = IndexJob(path, sha256, directory, model, device)
        return _stage_remotely(batch.executor, job) if ray else batch.executor.submit_job(job)

    def commit_pending() -> None:
        items, pending[:] = pending.copy(), []
        for result in writer.commit_batch(
            items, lambda path: _stage_file(path, writer, run_index_job, rehash=True)
        ):
            results.append(result)
            if on_result:
                on_result(result)

    def is_unchanged(path: Path) -> bool:
        with suppress(OSError):
            return bool(writer.get_indexed_sha256(Location.from_path(path)))
        return False

    with open_batch(paths, device, jobs, ray, exclude, is_unchanged) as batch:
        next_commit_s = 0.0
        try:
            for item in batch.map_inputs(lambda path: _stage_file(path, writer, run_index_job, rehash)):
                pending.append(item)
                if (start_s := time.monotonic()) >= next_commit_s:
                    commit_pending()
                    next_commit_s = start_s + _COMMIT_INTERVAL_FACTOR * (time.monotonic() - start_s)
        finally:
            commit_pending()
    _add_missing_fingerprints(writer, directory, jobs, ray)
    return results


@dataclass(frozen=True)
class IndexJob(Job["StagedShard"]):
    """Hashes one original, and stages its shard in `store`."""

    sha256: str
    store: Path
    model: StrPath | None = None
    device: Device = "auto"

    def compute_result(self, context: JobContext) -> StagedShard:
        from forensictool.audio.fingerprint import compute_fingerprint
        from forensictool.media.proxy import build_index_proxy
        from forensictool.retrieval.hashing import hash_original
        from forensictool.retrieval.store.records import ShardEntry
        from forensictool.retrieval.store.shard import write_shard
        from forensictool.retrieval.store.staging import StagedShard, stage_shard

        hasher = context.load_model("hasher", self.model, self.device)
        hasher.preload_model()
        with context.open_decoder(self.path) as clip:
            proxy = build_index_proxy(clip)
        audio = compute_fingerprint(context.get_audio(clip))
        entry = ShardEntry(self.sha256, proxy, hash_original(proxy, hasher), audio)
        with stage_shard(self.store) as staged_path:
            write_shard(staged_path, hasher.model.sha256, [entry])
        return StagedShard(staged_path, clip.duration_s, clip.warnings, clip.media)


@dataclass(frozen=True)
class _RemoteIndexJob(Job[tuple["StagedShard", bytes]]):
    """A cluster node may not see the store, so the shard's bytes are returned with its record."""

    sha256: str
    model: StrPath | None
    device: Device

    def compute_result(self, context: JobContext) -> tuple[StagedShard, bytes]:
        with TemporaryDirectory() as directory:
            staged = IndexJob(
                self.path, self.sha256, Path(directory), self.model, self.device
            ).compute_result(context)
            return staged, staged.path.read_bytes()


@dataclass(frozen=True)
class _FingerprintJob(Job["AudioFingerprint"]):
    """Computes the audio fingerprint of an indexed original, without decoding its video."""

    def compute_result(self, context: JobContext) -> AudioFingerprint:
        from forensictool.audio.fingerprint import compute_fingerprint

        with context.open_decoder(self.path) as clip:
            return compute_fingerprint(context.get_audio(clip))


def _add_missing_fingerprints(
    writer: StoreWriter, directory: Path, jobs: int | None, ray: str | None
) -> None:
    """Fingerprint the reachable originals that were indexed in format 1, with one commit for each shard."""
    missing_count = 0
    for originals in writer.find_unfingerprinted():
        sources = {
            location.path: (sha256, location)
            for sha256, original in originals.items()
            if (location := _find_original_file(sha256, original))
        }
        audio_by_sha256: dict[str, AudioFingerprint] = {}
        if sources:
            progress.emit_notice(
                f"{directory}: adding the audio of {format_count(len(sources), 'original')}."
            )
            with open_batch(list(sources), "cpu", jobs, ray) as batch:
                computed = batch.map_inputs(partial(_fingerprint_file, batch.executor))
                for (sha256, location), result in zip(sources.values(), computed, strict=True):
                    if result and result[0] == location:
                        audio_by_sha256[sha256] = result[1]
            writer.add_audio_fingerprints(audio_by_sha256)
        missing_count += len(originals) - len(audio_by_sha256)
    if missing_count:
        progress.emit_notice(
            f"{directory}: the audio of {format_count(missing_count, 'original')} is not indexed, because "
            "the files are absent, changed or unreadable. Restore them and run `ftool index` again."
        )


def _find_original_file(sha256: str, original: Original) -> Location | None:
    """Return the current state of an indexed file that still has the content `sha256`, if there is one."""
    from forensictool.retrieval.store.records import Location

    for indexed in original.locations:
        with suppress(OSError, InputError):
            current = Location.from_path(path := Path(indexed.path))
            if current == indexed or (current.size == indexed.size and compute_checksum(path) == sha256):
                return current
    return None


def _fingerprint_file(executor: Executor, path: Path) -> tuple[Location, AudioFingerprint] | None:
    """Return the state of `path` after it was read and its fingerprint, or None if it is unreadable."""
    from forensictool.retrieval.store.records import Location

    try:
        audio = executor.submit_job(_FingerprintJob(path))
        return Location.from_path(path), audio
    except OSError, InputError:
        return None


def _stage_remotely(executor: Executor, job: IndexJob) -> StagedShard:
    from forensictool.retrieval.store.staging import stage_shard

    staged, data = executor.submit_job(_RemoteIndexJob(job.path, job.sha256, job.model, job.device))
    with stage_shard(job.store) as staged_path:
        staged_path.write_bytes(data)
    return replace(staged, path=staged_path)


def _stage_file(
    path: Path, writer: StoreWriter, run_index_job: Callable[[Path, str], StagedShard], rehash: bool
) -> Indexed | Addition:
    """Return the addition to commit for `path`, or its final result if there is nothing to commit."""
    from forensictool.retrieval.store.records import Location
    from forensictool.retrieval.store.staging import Addition

    try:
        check_file(path)
        location = Location.from_path(path)
        if (
            not rehash
            and (sha256 := writer.get_indexed_sha256(location))
            and writer.has_intact_original(sha256)
        ):
            return Indexed(file=path, sha256=sha256, action="unchanged")
        sha256, staged_shard = compute_checksum(path), None
        if not writer.has_intact_original(sha256):
            staged_shard = run_index_job(path, sha256)
        check_file(path)
        if Location.from_path(path) != location:
            raise InputError(
                "changing", f"{path}: it changed while it was read. Index it once it is complete."
            )
        return Addition(path, sha256, location, staged_shard)
    except InputError as error:
        return build_failed_result(Indexed, path, error)


def _rehash_store(writer: StoreWriter, model: StrPath | None, device: Device) -> None:
    from forensictool.concurrency import count_usable_cores
    from forensictool.inference.backends import load_network
    from forensictool.retrieval.hashing import hash_original
    from forensictool.retrieval.store.compaction import Rehasher

    hasher = load_network("hasher", model, device, count_usable_cores())
    writer.rehash_store(Rehasher(hasher.model.sha256, lambda proxy: hash_original(proxy, hasher)))


class IndexAnalysis(Analysis[Indexed]):
    name = "index"
    result_type = Indexed
    help = "Add originals to the store that trace searches.\n\nExample: ftool index originals/"
    options: ClassVar = {
        "exclude": Option(
            list[str], "Skip names that match this in directories. May be repeated.", "PATTERN"
        ),
        "rehash": Option(bool, "Also read files whose size and modification time are unchanged."),
    }

    def summarize_result(self, result: Indexed) -> Summary:
        return Summary(outcome=result.action, text=f"In the store: {result.action}.", is_detailed=False)

    def reproduce_result(self, recorded: Indexed, inputs: RerunInputs) -> Indexed:
        return index(
            inputs.suspect, store=inputs.temporary_directory, device=inputs.device, jobs=inputs.jobs
        )[0]

    def compare_results(self, recorded: Indexed, actual: Indexed, comparer: RecordComparer) -> Iterator[str]:
        # The action depends on what the store held, and a file that it held already was not decoded.
        if recorded.media:
            yield from comparer.compare_values(recorded, replace(actual, action=recorded.action))


ANALYSIS = IndexAnalysis(index)
