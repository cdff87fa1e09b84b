"""How a batch divides its cores when there are GPUs."""

from forensictool.execution import gpus
from forensictool.execution.batch import open_batch
from forensictool.execution.worker_pool import WorkerPool


def test_jobs_does_not_lift_the_cap_on_gpu_workers(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus.devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(WorkerPool, "submit_job", lambda _pool, _job: [0, 1])

    with open_batch([f"{index}.mp4" for index in range(40)], "auto", jobs=32) as batch:
        assert batch.worker_count == 2 * gpus.MAX_WORKERS_PER_GPU
        assert batch.executor._gpu_choices[1:] == ["1"]
