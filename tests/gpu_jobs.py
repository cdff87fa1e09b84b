"""Jobs for workers that have a simulated GPU. A worker imports this module, so it must not import torch."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import MagicMock

from forensictool.inference import devices


@dataclass(frozen=True)
class WorkerInfoJob:
    """Returns its worker's process id and visible GPUs, once `job_count` jobs have started in `path`."""

    path: Path
    job_count: int = 0
    device: str = "auto"

    def execute_job(self, thread_count):
        (self.path / str(os.getpid())).touch()
        deadline = time.monotonic() + 60
        while len(list(self.path.iterdir())) < self.job_count and time.monotonic() < deadline:
            time.sleep(0.05)
        return os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class CudaFaultJob:
    """Corrupts a simulated CUDA context, as an illegal memory access does."""

    path: Path
    is_caught: bool

    def execute_job(self, thread_count):
        error = RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging ...")
        sys.modules["torch"] = torch = MagicMock()
        devices.has_nvidia_driver = lambda: True
        assert devices.resolve_device("auto") == "cuda"
        torch.cuda.synchronize.side_effect = error
        if not self.is_caught:
            raise error
