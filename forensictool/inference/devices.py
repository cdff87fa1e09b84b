"""Choosing between the CPU and a GPU, without importing torch where there is none."""

import ctypes
import os
from functools import cache
from typing import Literal, get_args

from forensictool import progress
from forensictool.errors import ModelError
from forensictool.records import Device

_used_gpu_indices: set[int] = set()


def resolve_device(device: Device) -> Literal["cpu", "cuda"]:
    """Resolve `auto` for this process's GPU: the first visible one, or under torchrun that of its rank.

    Raises `ModelError` if that GPU is not usable and `device` is `cuda`, or other ranks may be using theirs.
    """
    if device not in get_args(Device.__value__):
        raise ValueError(f"device must be auto, cpu or cuda, not {device!r}")
    if device == "cpu":
        return "cpu"
    if not _count_gpus():
        if device == "cuda":
            raise ModelError("no-gpu", "No NVIDIA GPU that PyTorch can use was found. Use --device cpu.")
        return "cpu"
    gpu_index = int(os.environ.get("LOCAL_RANK", 0))
    if not (cause := _probe_gpu(gpu_index)):
        _used_gpu_indices.add(gpu_index)
        return "cuda"
    if device == "cuda" or "LOCAL_RANK" in os.environ:
        raise ModelError("no-gpu", f"PyTorch cannot use GPU {gpu_index} ({cause}). Use --device cpu.")
    progress.emit_notice(f"PyTorch cannot use the GPU ({cause}), so the CPU is used.")
    return "cpu"


def list_usable_gpus(max_count: int) -> list[int]:
    """Return the indices of the first `max_count` visible GPUs that can run a kernel."""
    gpu_indices: list[int] = []
    for gpu_index in range(_count_gpus()):
        if len(gpu_indices) < max_count and not _probe_gpu(gpu_index):
            gpu_indices.append(gpu_index)
    return gpu_indices


def has_cuda_fault() -> bool:
    """Return whether this process's CUDA context is corrupt, which makes every later CUDA call fail."""
    if not _used_gpu_indices:
        return False
    import torch

    try:
        for gpu_index in _used_gpu_indices:
            torch.cuda.synchronize(gpu_index)
    except RuntimeError:
        return True
    return False


@cache
def has_nvidia_driver() -> bool:
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _count_gpus() -> int:
    if not has_nvidia_driver():
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _probe_gpu(gpu_index: int) -> str | None:
    """Return why a kernel fails on the GPU, or None. `is_available` also passes one that has no kernels."""
    import torch

    try:
        torch.ones(1, device=f"cuda:{gpu_index}").add(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0] or type(error).__name__
    return None
