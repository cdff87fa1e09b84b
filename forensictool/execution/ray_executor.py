"""Runs jobs on a Ray cluster. Each node must have ftool, and see the files at the same paths."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from forensictool.errors import ClusterError, FtoolError, InputError
from forensictool.execution.gpus import MAX_WORKERS_PER_GPU
from forensictool.execution.protocol import Executable
from forensictool.execution.worker_pool import WorkerPool

_MAX_RETRIES = 3
_CONNECT_TIMEOUT_S = 10


class RayExecutor:
    def __init__(self) -> None:
        import ray

        resources = ray.cluster_resources()
        self.cpu_count = max(1, int(resources.get("CPU", 1)))
        self._gpu_count = int(resources.get("GPU", 0))
        self._gpu_slots = threading.Semaphore(MAX_WORKERS_PER_GPU * self._gpu_count)
        self._task = ray.remote(max_retries=_MAX_RETRIES, scheduling_strategy="SPREAD")(_run_on_node)

    def submit_job[R](self, job: Executable[R]) -> R:
        """A job whose `device` is `auto` gets a share of a GPU while one is free, and otherwise a CPU."""
        device = getattr(job, "device", "cpu")
        if device == "auto" and self._gpu_slots.acquire(blocking=False):
            try:
                return self._run_task(job, use_gpu=True)
            finally:
                self._gpu_slots.release()
        if device == "auto":
            job = replace(cast(Any, job), device="cpu")  # a task with no share would still see every GPU
        return self._run_task(job, use_gpu=device == "cuda" and self._gpu_count > 0)

    def _run_task[R](self, job: Executable[R], use_gpu: bool) -> R:
        import ray

        # Ray sets CUDA_VISIBLE_DEVICES to the GPU that it assigns, and the node's worker inherits that.
        task = self._task.options(num_gpus=1 / MAX_WORKERS_PER_GPU) if use_gpu else self._task
        try:
            result = ray.get(task.remote(_make_paths_absolute(job)))
        except ray.exceptions.RayError as error:
            raise InputError(
                "crashed", f"{job.path}: the cluster failed on it ({type(error).__name__}). Run it again."
            ) from error
        if isinstance(result, FtoolError):
            raise result
        return result


@contextmanager
def connect_to_cluster(address: str) -> Iterator[RayExecutor]:
    """Use the caller's Ray session if there is one. Raises `ClusterError`."""
    try:
        import ray
    except ImportError:
        raise ClusterError("no-ray", "--ray needs Ray. Install ftool with its extra: ftool[ray].") from None
    if address == "local":
        # Ray would start a head node, which queries cloud metadata hosts even with usage statistics off.
        raise ClusterError(
            "no-cluster", "--ray local: ftool does not start a cluster. Omit --ray to use this machine."
        )
    if ray.is_initialized():
        yield RayExecutor()
        return
    try:
        if (url := urlsplit(address if "://" in address else f"//{address}")).port:
            # Ray would retry a closed port for minutes.
            socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_S).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ClusterError(
            "no-cluster", f"{address}: no Ray cluster answers there. Check the address with `ray status`."
        ) from error
    try:
        yield RayExecutor()
    finally:
        ray.shutdown()


def _make_paths_absolute(job: Any) -> Any:
    """A node has another working directory."""
    paths = {name: value for name, value in vars(job).items() if isinstance(value, Path)}
    return replace(job, **{name: path.absolute() for name, path in paths.items()})


def _run_on_node[R](job: Executable[R]) -> R | FtoolError:
    try:
        return WorkerPool().submit_job(job)
    except FtoolError as error:
        return error
