"""Training the detector."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from forensictool import progress
from forensictool.errors import DataError
from forensictool.inference import hub
from forensictool.inference.model_file import find_model
from forensictool.inference.torch_backend import TorchBackend, load_merged_module
from forensictool.models import low_rank
from forensictool.models.detector import Detector
from forensictool.records import TrainedModel
from forensictool.training.cache import CacheEntries, populate_cache
from forensictool.training.detector_losses import (
    compute_detector_losses,
    compute_distillation_losses,
    compute_mask_decoder_losses,
)
from forensictool.training.detector_validation import calibrate_detector
from forensictool.training.face_batches import FaceBatch, FaceSampler
from forensictool.training.face_crops import extract_face_crops
from forensictool.training.loop import LossHistory, TrainingStep
from forensictool.training.recipe import PRETRAINING_STAGE, DetectorRecipe, DetectorStage
from forensictool.training.run import TrainingRun, load_initial_weights, select_split
from forensictool.training.simmim import SimMIM
from forensictool.training.style_perturbation import StylePerturber
from forensictool.training.vae_reconstruction import cache_reconstructions, require_diffusers


def train_detector(run: TrainingRun, recipe: DetectorRecipe) -> TrainedModel:
    """Train each stage on the train split, calibrate the thresholds on the val split, and save the model."""
    stages = recipe.list_stages()
    if stages[0].only_masks and not recipe.start_from:
        raise DataError(
            "bad-recipe",
            "`only_masks` needs a trained detector. Set `start_from` in the recipe, or add an earlier stage.",
        )
    if any(stage.losses.distillation for stage in stages):
        if not recipe.teacher:
            raise DataError("bad-recipe", "`losses.distillation` needs a model. Set `teacher` in the recipe.")
        find_model("detector", recipe.teacher)  # raises before the slow extraction of faces
    if any(stage.synthesiser.redrawing for stage in stages):
        require_diffusers()
    entries = populate_cache(
        run.examples,
        "face-crops",
        extract_face_crops,
        frame_count=recipe.faces_per_video,
        max_duration_s=recipe.seconds_per_video,
    )
    real_entries = {example: entry for example, entry in entries.items() if not example.fake}
    select_split(real_entries, "train", "genuine faces")
    select_split(real_entries, "val", "genuine faces")
    detector, history = _train_stages(run, recipe, entries)
    calibration, validation, outcomes = calibrate_detector(
        TorchBackend(detector, run.device), select_split(entries, "val", "faces"), detector.config.image_size
    )
    return run.save_model(
        detector, recipe, history, asdict(calibration), validation, recipe.pretrained, outcomes
    )


def _train_stages(
    run: TrainingRun, recipe: DetectorRecipe, entries: CacheEntries
) -> tuple[Detector, LossHistory]:
    """Return the result of the last stage and the losses of all. A finished stage loads its checkpoint."""
    stages = recipe.list_stages()
    averaged_names = {name for stage in stages for name in stage.average_with}
    states_by_stage: dict[str, dict[str, Tensor]] = {}
    detector, history = None, []
    for stage in stages:
        if stage.name:
            progress.emit_notice(f"Stage: {stage.name}.")
        sampler = FaceSampler(select_split(entries, "train", "faces"), stage)
        if settings := stage.synthesiser.redrawing:
            sampler.reconstruction_entries = cache_reconstructions(
                sampler.real_entries, sampler.real_probabilities, settings, run.device
            )
        detector = _create_detector(recipe, stage, sampler.domain_count, detector).to(run.device)
        if stage is stages[0]:
            _pretrain_encoder(run, recipe, detector, sampler, entries)
        with _freeze_first_blocks(detector, stage.fixed_blocks):
            history += _fit_detector(run, recipe, stage, detector, sampler, entries)
        if stage.average_with:
            states = [_copy_tuned_state(detector), *(states_by_stage[name] for name in stage.average_with)]
            mean_state = {name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]}
            detector.load_state_dict(mean_state, strict=False)
        if stage.name in averaged_names:
            states_by_stage[stage.name] = _copy_tuned_state(detector)
    assert detector is not None
    return detector, history


def _create_detector(
    recipe: DetectorRecipe, stage: DetectorStage, domain_count: int, previous: Detector | None
) -> Detector:
    """Return the initial model of `stage`. `previous` is the result of the stage before it, if any."""
    config = replace(stage.network, domains=domain_count)
    torch.manual_seed(stage.schedule.seed)
    if previous and previous.config == config:
        return previous
    detector = Detector(config, hub.fetch_file(recipe.pretrained) if recipe.pretrained else None)
    if previous:
        # New adapters have no saved tensors. Their initial update is zero, so the logits do not change.
        detector.load_state_dict(detector.state_dict() | previous.state_dict())
    elif recipe.start_from:
        load_initial_weights(detector, find_model("detector", recipe.start_from))
    elif config.tune == "effort":
        low_rank.initialize_from_minor_components(detector.encoder)
    return detector


def _copy_tuned_state(detector: Detector) -> dict[str, Tensor]:
    """Return CPU copies of the trainable parameters and the floating-point buffers."""
    frozen_names = {name for name, parameter in detector.named_parameters() if not parameter.requires_grad}
    return {
        name: tensor.to("cpu", copy=True)
        for name, tensor in detector.state_dict().items()
        if name not in frozen_names and tensor.is_floating_point()
    }


@contextmanager
def _freeze_first_blocks(detector: Detector, block_count: int) -> Iterator[None]:
    """Unfreezes them on exit, because a model file omits the frozen tensors of a pretrained encoder."""
    frozen_parameters = []
    if block_count:
        encoder = detector.encoder
        if not hasattr(encoder, "norm_pre"):
            raise DataError("bad-recipe", "`fixed_blocks` needs a ViT encoder. Remove it from the recipe.")
        early_layers = nn.ModuleList([encoder.patch_embed, encoder.norm_pre, *encoder.blocks[:block_count]])
        parameters = *encoder.parameters(recurse=False), *early_layers.parameters()
        frozen_parameters = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in frozen_parameters:
        parameter.requires_grad = False
    yield
    for parameter in frozen_parameters:
        parameter.requires_grad = True


def _pretrain_encoder(
    run: TrainingRun, recipe: DetectorRecipe, detector: Detector, sampler: FaceSampler, entries: CacheEntries
) -> None:
    if settings := recipe.pretraining:
        simmim = SimMIM(detector, settings.patch, settings.hidden_share)
        step = TrainingStep[FaceBatch](
            partial(sampler.sample_batch, settings.faces_per_step // 2),
            [lambda batch, _progress: simmim(batch.faces.to(run.device))],
        )
        run.fit_module(simmim, step, recipe, entries, PRETRAINING_STAGE, settings.schedule)


def _fit_detector(
    run: TrainingRun,
    recipe: DetectorRecipe,
    stage: DetectorStage,
    detector: Detector,
    sampler: FaceSampler,
    entries: CacheEntries,
) -> LossHistory:
    def fit_module(module: nn.Module, step: TrainingStep[FaceBatch]) -> LossHistory:
        return run.fit_module(module, step, recipe, entries, stage.name, stage.schedule)

    sample_batch = partial(sampler.sample_batch, stage.pairs_per_step)
    if stage.only_masks:
        mask_phase = partial(compute_mask_decoder_losses, detector.eval(), stage.losses)
        return fit_module(detector.mask_decoder, TrainingStep(sample_batch, [mask_phase]))
    detector_phase = partial(compute_detector_losses, detector, stage.losses)
    if stage.losses.distillation:
        teacher = load_merged_module(find_model("detector", recipe.teacher)).to(run.device)
        assert isinstance(teacher, Detector)
        detector_phase = partial(compute_distillation_losses, detector, stage.losses, teacher=teacher)
    if not stage.synthesiser.style_decoder:
        return fit_module(detector, TrainingStep(sample_batch, [detector_phase]))
    perturber = StylePerturber(detector, stage.synthesiser.style_decoder, stage.synthesiser.beta)

    def sample_perturbed_batch(rng: np.random.Generator) -> FaceBatch:
        return sample_batch(rng, perturber.perturb_image)

    def compute_decoder_losses(batch: FaceBatch, _progress: float) -> dict[str, Tensor]:
        return perturber.compute_losses(batch.faces[batch.labels == 0].to(run.device))

    step = TrainingStep(
        sample_perturbed_batch, [detector_phase, compute_decoder_losses], allow_prefetch=False
    )
    return fit_module(perturber, step)
