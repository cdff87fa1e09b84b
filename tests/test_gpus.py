"""GPU selection, faults and int8 arithmetic, on simulated devices."""

import os
import platform
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
import torch
from gpu_jobs import CudaFaultJob, WorkerInfoJob

from forensictool.errors import InputError, ModelError
from forensictool.execution import gpus, worker_pool
from forensictool.execution.ray_executor import RayExecutor
from forensictool.execution.worker_pool import WorkerPool
from forensictool.inference import devices
from forensictool.inference.onnx_backend import has_int8_saturation
from forensictool.inference.torch_backend import TorchBackend


@pytest.fixture
def simulate_gpus(monkeypatch):
    """A function that installs one GPU for each of its arguments: whether torch has kernels for it."""

    def install_gpus(*has_kernels):
        def create_tensor(size, device):
            if not has_kernels[torch.device(device).index]:
                raise torch.AcceleratorError("CUDA error: no kernel image is available\nFor debugging ...")
            return torch.zeros(size)

        monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
        monkeypatch.setattr(devices, "_used_gpu_indices", set())
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(has_kernels))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(has_kernels))
        monkeypatch.setattr(torch, "ones", create_tensor)
        monkeypatch.setattr(WorkerPool, "submit_job", lambda _pool, job: job.execute_job(1))

    return install_gpus


@pytest.fixture
def job_directory(tmp_path, monkeypatch):
    """An empty directory, for a test whose workers can import `gpu_jobs`."""
    search_path = filter(None, (str(Path(__file__).parent), os.environ.get("PYTHONPATH")))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(search_path))
    worker_pool.terminate_idle_workers()
    yield tmp_path
    worker_pool.terminate_idle_workers()


def test_a_gpu_without_kernels_falls_back_for_auto_and_is_an_error_for_cuda(simulate_gpus):
    simulate_gpus(False)

    assert devices.resolve_device("auto") == "cpu"
    with pytest.raises(ModelError, match=r"GPU 0 \(CUDA error: no kernel image is available\).*--device cpu"):
        devices.resolve_device("cuda")


def test_a_torchrun_rank_probes_its_own_gpu_and_never_falls_back_alone(simulate_gpus, monkeypatch):
    simulate_gpus(True, False)
    assert devices.resolve_device("auto") == "cuda"
    monkeypatch.setenv("LOCAL_RANK", "1")

    with pytest.raises(ModelError, match="GPU 1"):
        devices.resolve_device("auto")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_model_that_does_not_fit_is_out_of_memory(error):
    class OversizedModule(torch.nn.Module):
        def to(self, device):
            raise error

    with pytest.raises(ModelError) as raised:
        TorchBackend(OversizedModule(), "cuda")

    assert raised.value.code == "out-of-memory"


@pytest.mark.parametrize("is_caught", [False, True])
def test_a_worker_is_replaced_after_a_cuda_fault(job_directory, is_caught):
    pool, error_code = WorkerPool(), None
    first, second = (pool.submit_job(WorkerInfoJob(job_directory))[0] for _ in range(2))

    try:
        pool.submit_job(CudaFaultJob(Path("clip.mp4"), is_caught))
    except InputError as error:
        error_code = error.code

    assert error_code == (None if is_caught else "gpu-fault")
    assert first == second != pool.submit_job(WorkerInfoJob(job_directory))[0]


@pytest.mark.parametrize(
    ("has_kernels", "max_worker_count", "device", "expected"),
    [
        ([True], 16, "auto", (4, [0])),
        ([True], 16, "cpu", (16, [])),
        ([False], 16, "auto", (16, [])),
        ([], 16, "auto", (16, [])),
        ([True, False, True], 16, "cuda", (8, [0, 2])),
        ([True, True, True], 2, "auto", (2, [0, 1])),
    ],
)
def test_workers_are_capped_for_each_usable_gpu(
    simulate_gpus, has_kernels, max_worker_count, device, expected
):
    simulate_gpus(*has_kernels)

    assert gpus.plan_workers(max_worker_count, device) == expected


def test_concurrent_jobs_are_spread_over_the_visible_gpus(job_directory, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3,GPU-abc")

    with WorkerPool(1, [1, 2]) as pool, ThreadPoolExecutor(4) as threads:
        workers = list(threads.map(pool.submit_job, [WorkerInfoJob(job_directory, 4)] * 4))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")  # as Ray does between two tasks in one process

    assert sorted(visible_gpus for _, visible_gpus in workers) == ["3", "3", "GPU-abc", "GPU-abc"]
    assert WorkerPool().submit_job(WorkerInfoJob(job_directory))[1] == "7"


@pytest.mark.parametrize(
    ("gpu_count", "device", "expected"),
    [
        (2, "auto", [(0, "cpu")] * 2 + [(0.25, "auto")] * 8),
        (2, "cuda", [(0.25, "cuda")] * 10),
        (2, "cpu", [(0, "cpu")] * 10),
        (0, "auto", [(0, "cpu")] * 10),
        (0, "cuda", [(0, "cuda")] * 10),  # fails on the node, where a request for a GPU would wait forever
    ],
)
def test_ray_tasks_reserve_a_share_of_a_gpu(monkeypatch, gpu_count, device, expected):
    all_submitted = threading.Barrier(10, timeout=60)

    def create_task(num_gpus=0):
        return SimpleNamespace(options=create_task, remote=lambda job: (num_gpus, job.device))

    def get_result(result):
        all_submitted.wait()
        return result

    simulated_ray = SimpleNamespace(
        cluster_resources=lambda: {"CPU": 10, "GPU": gpu_count},
        remote=lambda **_options: lambda _function: create_task(),
        get=get_result,
    )
    monkeypatch.setitem(sys.modules, "ray", simulated_ray)

    with ThreadPoolExecutor(10) as threads:
        requests = threads.map(RayExecutor().submit_job, [WorkerInfoJob(Path(), device=device)] * 10)

    assert sorted(requests) == expected


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("valgrind"), reason="needs valgrind")
def test_int8_layers_are_exact_on_avx2():
    """Valgrind presents a CPU that has AVX2 and no VNNI."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>
        layer (uint8[4, 4] values) => (float[4, 2] product)
        <int8[4, 2] weight = {100, -100, 100, -100, 100, -100, 100, -100},
         float scale = {1}, uint8 zero = {128}>
        { product = com.microsoft.MatMulIntegerToFloat(values, weight, scale, scale, zero) }
    """)
    onnx.save(model, "layer.onnx")
    script = """
import numpy as np
from forensictool.inference.onnx_backend import _open_session, has_int8_saturation
product = _open_session("layer.onnx", 1).run(None, {"values": np.full((4, 4), 255, np.uint8)})[0]
print(has_int8_saturation(), *np.unique(product).astype(int))
"""

    process = subprocess.run(
        ["valgrind", "-q", "--tool=none", sys.executable, "-c", script], capture_output=True, text=True
    )

    assert process.stdout.split() == ["True", str(-4 * 127 * 100), str(4 * 127 * 100)], process.stderr


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_vnni"), reason="the CPU has no VNNI")
def test_a_cpu_with_vnni_keeps_the_fast_int8_kernels():
    assert not has_int8_saturation()
