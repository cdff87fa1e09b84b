"""Runs one job for each of many files, in parallel, and keeps their order."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from forensictool import progress
from forensictool.concurrency import count_usable_cores, map_in_threads
from forensictool.errors import InputError
from forensictool.execution.gpus import plan_workers
from forensictool.execution.protocol import Executable, Executor
from forensictool.execution.worker_pool import WorkerPool
from forensictool.files import Paths, to_paths
from forensictool.media.inputs import expand_inputs
from forensictool.options import require_device, require_positive
from forensictool.records import Device, Result, build_failed_result

type OnResult[R] = Callable[[R], None] | None

_PREFETCH_FACTOR = 16  # files that each worker may finish while an earlier one is still running


@dataclass(frozen=True)
class Batch:
    inputs: list[Path]
    worker_count: int
    executor: Executor
    non_inputs: list[Path]  # files in an input directory that are not media

    def map_inputs[T](self, function: Callable[[Path], T]) -> Iterator[T]:
        """Yield `function(path)` for each input, in order, calling it from `worker_count` threads."""
        with (
            progress.start_task("Files", len(self.inputs)) as advance,
            closing(map_in_threads(function, self.inputs, self.worker_count, _PREFETCH_FACTOR)) as results,
        ):
            for result in results:
                advance(1)
                yield result


@dataclass(frozen=True)
class _IsMediaJob:
    path: Path

    def execute_job(self, thread_count: int) -> bool:
        from forensictool.media.opening import is_media

        return is_media(self.path)


def open_serial_pool(jobs: int | None) -> WorkerPool:
    """Return a pool for one job at a time, which gets `jobs` threads (None: one for each core)."""
    require_positive("jobs", jobs)
    return WorkerPool(jobs or count_usable_cores())


@contextmanager
def open_batch(
    paths: Paths,
    device: Device,
    jobs: int | None,
    ray: str | None = None,
    exclude: Iterable[str] = (),
    is_known_media: Callable[[Path], bool] = lambda _: False,
) -> Iterator[Batch]:
    """Expand `paths` to files, and divide `jobs` cores among them, or connect to the cluster at `ray`.

    `exclude` holds shell patterns. `is_known_media` avoids probing a file whose suffix does not identify it.
    """
    require_positive("jobs", jobs)
    require_device(device)
    non_inputs: list[Path] = []
    with WorkerPool() as probe_pool:

        def is_media_file(path: Path) -> bool:
            try:
                return is_known_media(path) or probe_pool.submit_job(_IsMediaJob(path))
            except InputError:
                return True  # so that it gets an error record

        inputs = list(expand_inputs(to_paths(paths), is_media_file, exclude, on_skipped=non_inputs.append))
    if ray:
        from forensictool.execution.ray_executor import connect_to_cluster

        with connect_to_cluster(ray) as cluster:
            yield Batch(inputs, jobs or cluster.cpu_count, cluster, non_inputs)
        return
    core_count = jobs or count_usable_cores()
    worker_count, gpu_indices = plan_workers(max(1, min(core_count, len(inputs))), device)
    # With a second thread, the last files of a batch use the cores that finished workers leave idle.
    with WorkerPool(max(core_count // worker_count, min(core_count, 2)), gpu_indices) as pool:
        yield Batch(inputs, worker_count, pool, non_inputs)


def submit_or_fail[R: Result](executor: Executor, job: Executable[R], result_type: type[R]) -> R:
    """Return the job's result, or a `result_type` with `error` set if the job raised `InputError`."""
    try:
        return replace(executor.submit_job(job), file=job.path)  # a cluster was given the absolute path
    except InputError as error:
        return build_failed_result(result_type, job.path, error)


def run_batch[R: Result](
    result_type: type[R],
    create_job: Callable[[Path], Executable[R]],
    paths: Paths,
    *,
    on_result: OnResult[R],
    jobs: int | None,
    device: Device = "auto",
    ray: str | None = None,
    skip_input: Callable[[Path], R | None] = lambda _: None,
    record_non_input: Callable[[Path], R] | None = None,
) -> list[R]:
    """Return one result for each file of `paths`, in order. Errors other than `InputError` are raised.

    A result from `skip_input` stands in for the file's job. `record_non_input` gives each file in a directory
    that is not media a result too, after the others.
    """
    results = []
    with open_batch(paths, device, jobs, ray) as batch:
        analysed = batch.map_inputs(
            lambda path: skip_input(path) or submit_or_fail(batch.executor, create_job(path), result_type)
        )
        for result in chain(analysed, map(record_non_input, batch.non_inputs) if record_non_input else ()):
            results.append(result)
            if on_result:
                on_result(result)
    return results
