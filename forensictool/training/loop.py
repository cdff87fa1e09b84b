"""The training loop of all three networks. A resumed run gives the same weights as an uninterrupted one."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset

from forensictool import files, progress
from forensictool.concurrency import count_usable_cores
from forensictool.errors import DataError
from forensictool.training.distributed import (
    average_gradients,
    derive_step_seed,
    get_local_world_size,
    get_rank,
    load_checkpoint,
    require_same_identity,
)
from forensictool.training.recipe import Schedule

type LossHistory = list[dict[str, float]]  # the named losses of each completed step

_CHECKPOINT_INTERVAL_S = 60
_MAX_GRADIENT_NORM = 5.0


@dataclass(frozen=True)
class TrainingStep[B]:
    """The definition of one training step on a batch of type `B`.

    Each of `phases` maps the batch and the completed fraction of the schedule to named, weighted losses,
    and is followed by an optimizer step of its own.
    """

    sample_batch: Callable[[np.random.Generator], B]
    phases: Sequence[Callable[[B, float], dict[str, Tensor]]]
    allow_prefetch: bool = True  # False when `sample_batch` reads the current weights


def fit_module[B](
    module: nn.Module, step: TrainingStep[B], schedule: Schedule, checkpoint_path: Path, identity: str
) -> LossHistory:
    """Train `module` in place, and leave it in eval mode with the EMA of its weights.

    Training resumes from `checkpoint_path` if it exists. Raises `DataError` if that checkpoint was saved
    with another `identity` (a digest of the recipe and data), or if a loss is not finite.
    """
    trainable = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    state = {name: parameter.detach() for name, parameter in trainable.items()} | dict(module.named_buffers())
    ema_state = {name: tensor.clone() for name, tensor in state.items()}
    optimizer = _create_optimizer(trainable, schedule)
    history: LossHistory = []
    require_same_identity(identity)
    if checkpoint := load_checkpoint(checkpoint_path):
        if checkpoint["identity"] != identity:
            raise DataError(
                "other-run",
                f"{checkpoint_path}: this checkpoint was saved with another recipe, data set, initial model "
                "or ftool release. Choose another --out.",
            )
        for name in state:
            state[name].copy_(checkpoint["state"][name])
            ema_state[name].copy_(checkpoint["average"][name])
        optimizer.load_state_dict(checkpoint["optimizer"])
        history = checkpoint["curve"]
        progress.emit_notice(f"Resuming at step {len(history)} of {schedule.steps}.")
    scheduler = LambdaLR(optimizer, partial(_compute_lr_factor, schedule), last_epoch=len(history) - 1)

    module.train()
    device = next(module.parameters()).device.type
    float_names = [name for name, tensor in state.items() if tensor.is_floating_point()]
    step_indices = range(len(history), schedule.steps)
    last_save_time = time.monotonic()
    with progress.start_task("Training", schedule.steps) as advance:
        advance(len(history))
        batches = _create_loader(step, schedule.seed, step_indices, device)
        for step_index, batch in zip(step_indices, batches, strict=True):
            torch.manual_seed(derive_step_seed(schedule.seed, step_index, get_rank()))
            losses: dict[str, Tensor] = {}
            for compute_losses in step.phases:
                with _create_autocast(device):
                    phase_losses = compute_losses(batch, step_index / schedule.steps)
                losses |= phase_losses
                optimizer.zero_grad()
                torch.stack([loss.float() for loss in phase_losses.values()]).sum().backward()
                average_gradients(trainable.values())
                nn.utils.clip_grad_norm_(trainable.values(), _MAX_GRADIENT_NORM)
                optimizer.step()
            scheduler.step()
            history.append({name: loss.item() for name, loss in losses.items()})
            if not math.isfinite(sum(history[-1].values())):
                raise DataError(
                    "diverged", f"Training diverged at step {step_index}. Lower `schedule.learning_rate`."
                )
            update_ema = get_ema_multi_avg_fn(min(schedule.averaging, step_index / (step_index + 10)))
            update_ema([ema_state[name] for name in float_names], [state[name] for name in float_names], None)
            advance(1)
            is_save_due = time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_S
            if (is_save_due or len(history) == schedule.steps) and get_rank() == 0:
                tensors = {"state": state, "average": ema_state, "optimizer": optimizer.state_dict()}
                with files.write_atomically(checkpoint_path) as temporary_path:
                    torch.save(tensors | {"curve": history, "identity": identity}, temporary_path)
                last_save_time = time.monotonic()
    for name in float_names:
        state[name].copy_(ema_state[name])
    module.eval()
    return history


class _SeededBatches[B](Dataset[B]):
    """Batches as a function of the seed, step index and rank, so that a resumed run samples the same ones."""

    def __init__(self, sample_batch: Callable[[np.random.Generator], B], seed: int) -> None:
        self._sample_batch, self._seed, self._rank = sample_batch, seed, get_rank()

    def __getitem__(self, step_index: int) -> B:
        torch.manual_seed(derive_step_seed(self._seed, step_index, self._rank))
        return self._sample_batch(np.random.default_rng([self._seed, step_index, self._rank]))


def _create_loader[B](step: TrainingStep[B], seed: int, step_indices: range, device: str) -> Iterable[B]:
    # Augmentation on one core would stall a GPU, so worker processes prefetch its batches.
    # They must be forked: any other start method runs the user's main script again in each worker.
    use_workers = step.allow_prefetch and device == "cuda" and sys.platform == "linux"
    worker_count = max(0, count_usable_cores() // get_local_world_size() - 1) if use_workers else 0
    return DataLoader(
        _SeededBatches(step.sample_batch, seed),
        batch_size=None,
        sampler=step_indices,
        num_workers=worker_count,
        worker_init_fn=_limit_threads,
        multiprocessing_context="fork" if worker_count else None,
    )


def _limit_threads(_worker_id: int) -> None:
    cv2.setNumThreads(0)
    threadpool_limits(1)


def _create_optimizer(trainable: dict[str, nn.Parameter], schedule: Schedule) -> torch.optim.AdamW:
    encoder_lr = schedule.encoder_learning_rate or schedule.learning_rate
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in trainable.items():
        lr = encoder_lr if "encoder" in name.split(".") else schedule.learning_rate
        groups.setdefault((lr, schedule.weight_decay if parameter.ndim > 1 else 0), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "lr": lr, "weight_decay": weight_decay}
            for (lr, weight_decay), parameters in groups.items()
        ],
        fused=True,
    )


def _compute_lr_factor(schedule: Schedule, step_index: int) -> float:
    """Return the product of a linear warm-up and a cosine decay that both start at step 0."""
    warm_up = min(1.0, (step_index + 1) / max(1.0, schedule.warm_up_share * schedule.steps))
    return warm_up * (1 + math.cos(math.pi * step_index / schedule.steps)) / 2


def _create_autocast(device: str) -> torch.autocast:
    # Emulated bfloat16 is far slower than float32, so it is used only where the hardware has it.
    if device == "cuda":
        has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_native_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device, torch.bfloat16, enabled=has_native_bf16)
