"""Worker processes, so that a file which crashes or hangs a decoder fails alone."""

import atexit
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self, cast

from forensictool import progress
from forensictool.errors import InputError
from forensictool.execution import protocol
from forensictool.inference.environment import get_cache_variables

_DEFAULT_STALL_TIMEOUT_S = 60
_GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"
# By default glibc returns each freed frame to the kernel, and the next one then faults its pages in again.
_ALLOCATOR_VARIABLES = {
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
    "MALLOC_TOP_PAD_": str(64 * 2**20),
}


class _Worker:
    def __init__(self, visible_gpus: str | None, *preloaded_modules: str) -> None:
        """`visible_gpus` is the worker's CUDA_VISIBLE_DEVICES, which CUDA reads only once in a process."""
        self.visible_gpus = visible_gpus
        variables = get_cache_variables() | _ALLOCATOR_VARIABLES | {"OPENBLAS_NUM_THREADS": "1"}
        if visible_gpus is not None:
            variables[_GPU_VARIABLE] = visible_gpus
        is_debug = logging.getLogger("forensictool").isEnabledFor(logging.DEBUG)
        # multiprocessing would run the user's own script again in each worker.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "forensictool.execution.worker_process", *preloaded_modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if is_debug else subprocess.DEVNULL,
            env=os.environ | variables,
        )
        self._messages: SimpleQueue[protocol.Message | None] = SimpleQueue()  # None: the process exited
        threading.Thread(target=self._receive_messages, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill_process(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()

    def run_job(self, job: protocol.Executable[object], thread_count: int) -> object:
        """Return what `job` returned or raised, forwarding its progress to this process's listener."""
        prefixes = protocol.FORWARDED_VARIABLE_PREFIXES
        variables = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
        request = pickle.dumps(protocol.Request(job, thread_count, Path.cwd(), variables))
        with suppress(OSError):  # an exited process is reported below
            assert self._process.stdin
            self._process.stdin.write(request)
            self._process.stdin.flush()
        with ExitStack() as stack:
            tasks: dict[int, tuple[ExitStack, progress.Advance]] = {}
            while True:
                match self._wait_for_message(job.path):
                    case protocol.JobEnded(result, is_worker_reusable):
                        if not is_worker_reusable:
                            self.kill_process()
                        return result
                    case protocol.Notice(text):
                        progress.emit_notice(text)
                    case protocol.TaskStarted(task_id, description, total):
                        scope = stack.enter_context(ExitStack())
                        tasks[task_id] = scope, scope.enter_context(progress.start_task(description, total))
                    case protocol.TaskAdvanced(task_id, amount) if task_id in tasks:
                        tasks[task_id][1](amount)
                    case protocol.TaskEnded(task_id) if task_id in tasks:
                        tasks.pop(task_id)[0].close()
                    case None:
                        raise InputError(
                            "crashed",
                            f"{job.path}: reading it crashed the decoder or ran out of memory. "
                            "Obtain another copy, or lower --jobs.",
                        )

    def _wait_for_message(self, path: Path) -> protocol.Message | None:
        # Seconds are counted rather than read from a clock, which advances while a laptop is suspended.
        timeout_s = int(os.environ.get("FTOOL_STALL_S") or _DEFAULT_STALL_TIMEOUT_S)
        for _ in range(timeout_s):
            with suppress(Empty):
                return self._messages.get(timeout=1)
        raise InputError(
            "stalled",
            f"{path}: the decoder made no progress on it for {timeout_s} s. "
            "Obtain another copy, or raise FTOOL_STALL_S for a slow drive.",
        )

    def _receive_messages(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._messages.put(pickle.load(stream))
        self._messages.put(None)


# Shared by all pools, so that a script which calls the API file by file loads each model once.
_idle_workers: list[_Worker] = []
_lock = threading.Lock()


def _get_visible_gpus(gpu_index: int) -> str | None:
    """Return the CUDA_VISIBLE_DEVICES that makes this process's GPU `gpu_index` a worker's first."""
    inherited = os.environ.get(_GPU_VARIABLE)
    if gpu_index == 0:
        return inherited
    return inherited.split(",")[gpu_index].strip() if inherited else str(gpu_index)


def _acquire_worker(visible_gpus: str | None) -> _Worker:
    """Return an idle worker that has `visible_gpus`, or a new one. The caller holds `_lock`."""
    _idle_workers[:] = [worker for worker in _idle_workers if worker.is_alive]
    for worker in reversed(_idle_workers):
        if worker.visible_gpus == visible_gpus:
            _idle_workers.remove(worker)
            return worker
    if _idle_workers:  # it would hold memory on another GPU
        _idle_workers.pop(0).kill_process()
    return _Worker(visible_gpus)


def prestart_worker(*preloaded_modules: str) -> None:
    """Start an idle worker that imports `preloaded_modules` while the caller continues."""
    with _lock:
        _idle_workers.append(_Worker(_get_visible_gpus(0), *preloaded_modules))


class WorkerPool:
    """Gives each concurrent `submit_job` a worker of its own. Leaving the context kills unfinished jobs."""

    def __init__(self, threads_per_job: int = 1, gpu_indices: Sequence[int] = ()) -> None:
        """Each job gets the least busy GPU of `gpu_indices`, by default the first visible one."""
        self._gpu_choices = [_get_visible_gpus(gpu_index) for gpu_index in gpu_indices or [0]]
        self._threads_per_job = threads_per_job
        self._busy_workers: set[_Worker] = set()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            self._is_closed = True
            for worker in self._busy_workers:
                worker.kill_process()

    def submit_job[R](self, job: protocol.Executable[R]) -> R:
        with _lock:
            if self._is_closed:
                raise InterruptedError
            busy_gpus = [worker.visible_gpus for worker in self._busy_workers]
            self._busy_workers.add(worker := _acquire_worker(min(self._gpu_choices, key=busy_gpus.count)))
        try:
            result = worker.run_job(job, self._threads_per_job)
        except BaseException:
            worker.kill_process()
            raise
        finally:
            with _lock:
                self._busy_workers.discard(worker)
        with _lock:
            _idle_workers.append(worker)
        if isinstance(result, Exception):
            raise result
        return cast(R, result)


@atexit.register
def terminate_idle_workers() -> None:
    with _lock:
        while _idle_workers:
            _idle_workers.pop().kill_process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.clear)
