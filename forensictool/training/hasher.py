"""Training ViTHash."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from forensictool.errors import DataError
from forensictool.inference.torch_backend import TorchBackend
from forensictool.media.proxy import INDEX_FPS, MAX_PROXY_SIDE
from forensictool.models.vithash import ViTHash
from forensictool.records import TrainedModel
from forensictool.training.cache import populate_cache
from forensictool.training.frame_stacks import extract_frame_stacks
from forensictool.training.hash_batches import GroupSampler
from forensictool.training.hash_losses import compute_hash_losses
from forensictool.training.loop import TrainingStep
from forensictool.training.recipe import HasherRecipe
from forensictool.training.run import TrainingRun, select_split

_MAX_VALIDATION_GROUPS = 200
_VALIDATION_BATCH_COUNT = 8


def train_hasher(run: TrainingRun, recipe: HasherRecipe) -> TrainedModel:
    """Train on the train split, measure retrieval accuracy on the val split, and save the model."""
    config = recipe.network
    entries = populate_cache(
        run.examples,
        "frame-stacks",
        extract_frame_stacks,
        stack_count=recipe.runs_per_video,
        frame_count=config.frames,
        step_s=1 / INDEX_FPS,
        max_size=max(MAX_PROXY_SIDE, config.image_size),
    )
    train_sampler = GroupSampler(select_split(entries, "train", "frames"), config.image_size)
    val_sampler = GroupSampler(select_split(entries, "val", "frames"), config.image_size)
    if len(train_sampler) < 2:
        raise DataError(
            "no-data", "The train split has one original, and the hasher needs at least two. Add more."
        )
    torch.manual_seed(recipe.schedule.seed)
    hasher = ViTHash(config)

    def compute_losses(batch: Tensor, _progress: float) -> dict[str, Tensor]:
        logits = hasher(batch.to(run.device).flatten(0, 1))
        return compute_hash_losses(
            hasher.compute_soft_bits(logits).unflatten(0, batch.shape[:2]), recipe.losses
        )

    sample_batch = partial(train_sampler.sample_batch, recipe.groups_per_step, recipe.still_share)
    history = run.fit_module(hasher, TrainingStep(sample_batch, [compute_losses]), recipe, entries)
    validation = _validate_hasher(TorchBackend(hasher, run.device), val_sampler)
    return run.save_model(hasher, recipe, history, {}, validation)


def _validate_hasher(hasher: TorchBackend, sampler: GroupSampler) -> dict[str, float]:
    """Return the top-1 accuracy of retrieving an original from one augmented frame stack."""
    hits_by_length: dict[int, list[np.ndarray]] = {64: [], 512: []}
    for seed in range(_VALIDATION_BATCH_COUNT):
        groups = sampler.sample_batch(_MAX_VALIDATION_GROUPS, 0, np.random.default_rng(seed)).numpy()
        signs = np.where(hasher(groups.reshape(-1, *groups.shape[2:])) >= 0, 1.0, -1.0)
        signs = signs.reshape(*groups.shape[:2], -1)
        for length, hits in hits_by_length.items():
            nearest = (signs[:, 1:, :length] @ signs[:, 0, :length].T).argmax(2)
            hits.append(np.arange(len(groups)) == nearest.T)
    return {"originals": float(len(groups))} | {
        f"top-1 of one run, {min(length, signs.shape[2])} bits": float(np.mean(hits))
        for length, hits in hits_by_length.items()
    }
