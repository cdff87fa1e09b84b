"""Training the localizer."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from forensictool.datasets.example import Example
from forensictool.inference.model_file import find_model
from forensictool.inference.torch_backend import TorchBackend
from forensictool.metrics import compute_iou
from forensictool.models.localizer import Localizer
from forensictool.records import TrainedModel
from forensictool.training.cache import CacheEntries, populate_cache
from forensictool.training.loop import TrainingStep
from forensictool.training.pair_batches import PairSampler, extract_frame_pairs
from forensictool.training.recipe import LocalizerRecipe
from forensictool.training.run import TrainingRun, load_initial_weights, select_split

_MAX_VALIDATION_SAMPLES = 400
_PEAK_LOSS_WEIGHT = 0.04
_PEAK_PIXEL_COUNT = 32  # per sample
_PEAK_MARGIN = 20  # pixels around a mask; feathering spreads an edit, and estimated masks are too small


def train_localizer(run: TrainingRun, recipe: LocalizerRecipe) -> TrainedModel:
    """Train on the train split, measure IoU and false positives on the val split, and save the model."""
    entries = cache_frame_pairs(run.examples, recipe)
    train_sampler, val_sampler = (
        PairSampler(select_split(entries, split, "frames"), recipe.patch_size, recipe.real_share)
        for split in ("train", "val")
    )
    torch.manual_seed(recipe.schedule.seed)
    network = Localizer(recipe.network)
    if recipe.start_from:
        load_initial_weights(network, find_model("localizer", recipe.start_from))

    def compute_losses(batch: tuple[Tensor, Tensor], _progress: float) -> dict[str, Tensor]:
        pairs, masks = (tensor.to(run.device).float() for tensor in batch)
        logits = network(pairs).float()
        return {
            "mask": functional.binary_cross_entropy_with_logits(logits, masks),
            "overlap": recipe.overlap_weight * _compute_soft_iou_loss(logits.sigmoid(), masks),
            "peak": _PEAK_LOSS_WEIGHT * _compute_peak_loss(logits, masks),
        }

    step = TrainingStep(partial(train_sampler.sample_batch, recipe.runs_per_step), [compute_losses])
    history = run.fit_module(network, step, recipe, entries)
    sample_count = min(_MAX_VALIDATION_SAMPLES, 20 * len(entries))
    validation = _validate_localizer(TorchBackend(network, run.device), val_sampler, sample_count)
    return run.save_model(network, recipe, history, {}, validation)


def cache_frame_pairs(examples: Sequence[Example], recipe: LocalizerRecipe) -> CacheEntries:
    """Cache the frame stacks and masks that `recipe` samples from each of `examples`."""
    return populate_cache(
        examples,
        "frame-pair-stacks",
        extract_frame_pairs,
        stack_count=recipe.runs_per_video,
        frame_count=recipe.network.frames,
    )


def _compute_peak_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Return the cross-entropy of each sample's highest `logits` inside its edit, and away from it.

    Both inputs are B×T×S×S. A region is reported on its highest log-odds, which a mean over pixels
    barely constrains.
    """
    dilated = masks.amax(1, keepdim=True)
    for padding in ((_PEAK_MARGIN, 0), (0, _PEAK_MARGIN)):
        dilated = functional.max_pool2d(dilated, [2 * length + 1 for length in padding], 1, padding)

    def compute_mean_loss(is_candidate: Tensor, sign: int) -> Tensor:
        peaks = logits.masked_fill(~is_candidate, -torch.inf).flatten(1).topk(_PEAK_PIXEL_COUNT).values
        is_valid = peaks.isfinite()
        return (functional.softplus(sign * peaks.where(is_valid, 0)) * is_valid).mean()

    return compute_mean_loss(masks > 0, -1) + compute_mean_loss(dilated == 0, 1)


def _compute_soft_iou_loss(probabilities: Tensor, masks: Tensor) -> Tensor:
    """Return 1 − soft IoU per edited sample, so that small and large edits have equal weight."""
    intersection, predicted_area, true_area = (
        tensor.flatten(1).sum(1) for tensor in (probabilities * masks, probabilities, masks)
    )
    return ((1 - intersection / (predicted_area + true_area - intersection + 1)) * (true_area > 0)).mean()


def _validate_localizer(network: TorchBackend, sampler: PairSampler, sample_count: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    iou_values, false_positive_rates = [], []
    for _ in range(sample_count):
        pairs, masks = (tensor.numpy() for tensor in sampler.sample_batch(1, rng))
        predicted_masks = network(pairs) > 0
        if masks.any():
            iou_values.append(compute_iou(predicted_masks, masks > 0.5))
        else:
            false_positive_rates.append(predicted_masks.mean())
    return {
        "IoU on edited patches": float(np.mean(iou_values)),
        "share of pixels marked on untouched patches": float(np.mean(false_positive_rates)),
    }
