"""How many workers a batch runs, and on which GPUs."""

from dataclasses import dataclass
from pathlib import Path

from forensictool.errors import InputError
from forensictool.execution.worker_pool import WorkerPool
from forensictool.inference import devices
from forensictool.records import Device

MAX_WORKERS_PER_GPU = 4  # each holds its own copy of the networks in GPU memory


@dataclass(frozen=True)
class _ListGpusJob:
    """Runs in a worker, which needs torch anyway, so that the parent does not import it."""

    max_count: int
    path: Path = Path()

    def execute_job(self, thread_count: int) -> list[int]:
        return devices.list_usable_gpus(self.max_count)


def plan_workers(max_worker_count: int, device: Device) -> tuple[int, list[int]]:
    """Return the number of workers, and the indices of the GPUs that they share, if that is known."""
    if max_worker_count == 1 or device == "cpu" or not devices.has_nvidia_driver():
        return max_worker_count, []
    try:
        with WorkerPool() as pool:
            gpu_indices = pool.submit_job(_ListGpusJob(max_worker_count))
    except InputError:  # the worker crashed, so each file must report its own failure
        gpu_indices = [0]
    return min(max_worker_count, MAX_WORKERS_PER_GPU * len(gpu_indices)) or max_worker_count, gpu_indices
