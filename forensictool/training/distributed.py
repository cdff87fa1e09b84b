"""Data-parallel training under torchrun: each process samples its own batch, and gradients are averaged."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from forensictool.errors import DataError

# Large odd numbers, so that the steps of different seeds and ranks get different torch seeds.
_SEED_STRIDE = 0x9E3779B1
_RANK_STRIDE = 0x85EBCA6B


@contextmanager
def join_process_group(device: str) -> Iterator[None]:
    """Initialize torchrun's process group, unless there is one process or it is initialized already."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def get_rank() -> int:
    """Return the global rank of this process. Only rank 0 writes results."""
    return dist.get_rank() if dist.is_initialized() else 0


def get_local_world_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def derive_step_seed(seed: int, step_index: int, rank: int) -> int:
    """Return the torch seed of one step on one rank. torch's CPU generator keeps only 32 bits of a seed."""
    return (seed * _SEED_STRIDE + rank * _RANK_STRIDE + step_index) % 2**32


def order_own_shard_first[T](items: Sequence[T]) -> list[T]:
    """Return all `items`, starting with this process's share among the processes on its machine.

    Processes that fill one cache in this order divide the work, and need no barrier that could time out.
    """
    local_rank, process_count = int(os.environ.get("LOCAL_RANK", 0)), get_local_world_size()
    shard_indices = ((local_rank + offset) % process_count for offset in range(process_count))
    return [item for shard_index in shard_indices for item in items[shard_index::process_count]]


def require_same_identity(identity: str) -> None:
    """Raise `DataError` on every rank unless all have the same digest of recipe, data and initial model."""
    if not dist.is_initialized():
        return
    identities: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(identities, identity)
    if ranks := [rank for rank, other in enumerate(identities) if other != identities[0]]:
        raise DataError(
            "other-run",
            f"Rank {ranks[0]} has another recipe, data set, initial model or ftool release than rank 0. "
            "Give every machine the same files.",
        )


def load_checkpoint(path: Path) -> dict[str, Any] | None:
    """Return rank 0's checkpoint at `path` on every rank, or None. Other machines may not have the file."""
    payload = [path.read_bytes() if get_rank() == 0 and path.exists() else None]
    if dist.is_initialized():
        dist.broadcast_object_list(payload)
    if payload[0] is None:
        return None
    return torch.load(io.BytesIO(payload[0]), weights_only=True, map_location="cpu")


def average_gradients(parameters: Iterable[nn.Parameter]) -> None:
    """Replace each gradient with its mean over all processes, in a single all-reduce."""
    if not dist.is_initialized():
        return
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    bucket = torch.cat([gradient.flatten() for gradient in gradients]) / dist.get_world_size()
    dist.all_reduce(bucket)
    chunks = bucket.split([gradient.numel() for gradient in gradients])
    for gradient, chunk in zip(gradients, chunks, strict=True):
        gradient.copy_(chunk.view(gradient.shape))
