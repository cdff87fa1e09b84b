"""Genuine faces reconstructed by a diffusion model's VAE, which imitates recent face swaps and lip-sync."""

from collections import defaultdict
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from forensictool import progress
from forensictool.errors import ModelError
from forensictool.inference import hub
from forensictool.inference.model_file import HubFile
from forensictool.training.cache import compute_key, get_entry_directory, save_entry
from forensictool.training.face_crops import FaceCrop, load_faces, serialize_face
from forensictool.training.recipe import VaeReconstruction

_CROP_MARGIN = 1.35  # cost is proportional to area, so the crop is little larger than the detector's
_BATCH_SIZE = 16
_CHUNK_SIZE = 512
# The checkpoints of Stable Diffusion 1's VAEs use deprecated names for their attention layers.
_LEGACY_NAMES = {".query.": ".to_q.", ".key.": ".to_k.", ".value.": ".to_v.", ".proj_attn.": ".to_out.0."}


def require_diffusers() -> None:
    """Raise `ModelError` if the optional dependency `diffusers` is not installed."""
    if find_spec("diffusers") is None:
        raise ModelError(
            "no-diffusers",
            "The recipe's `synthesiser.redrawing` needs the package diffusers. "
            "Install ftool with its extra `train`: ftool[train].",
        )


def cache_reconstructions(
    entries: list[Path], probabilities: np.ndarray, settings: VaeReconstruction, device: str
) -> list[Path]:
    """Reconstruct `settings.faces` faces, sampled from `entries` with `probabilities`.

    Returns one cache entry per face: `image` is the reconstruction and `paired_real` is the VAE's input.
    """
    # `device` selects the precision. A file name has the key of its source entry and its seed.
    key = compute_key(settings.autoencoder.sha256, settings.sides, device)
    directory = get_entry_directory(f"reconstructions-{key}")
    entry_indices = np.random.default_rng(0).choice(len(entries), settings.faces, p=probabilities)
    paths = [directory / f"{entries[index].stem}-{seed}.npz" for seed, index in enumerate(entry_indices)]
    missing_seeds = [seed for seed, path in enumerate(paths) if not path.exists()]
    if not missing_seeds:
        return paths
    vae = _load_vae(settings.autoencoder).to(device)
    chunks = list(batched(missing_seeds, _CHUNK_SIZE, strict=False))
    for chunk in progress.track_items(chunks, "Reconstructing faces"):
        seeds_by_size, crops = defaultdict(list), {}
        for seed in chunk:
            rng = np.random.default_rng(seed)
            size = int(rng.choice(settings.sides))
            [crop] = load_faces(entries[entry_indices[seed]], rng)
            # The genuine face is downsampled too; otherwise blur alone would separate the classes.
            crops[seed] = crop.crop_square(size, _CROP_MARGIN)
            seeds_by_size[size].append(seed)
        for same_size_seeds in seeds_by_size.values():
            for seeds in batched(same_size_seeds, _BATCH_SIZE, strict=False):
                images = _reconstruct_images(vae, [crops[seed].image for seed in seeds], seeds, device)
                for seed, image in zip(seeds, images, strict=True):
                    real = crops[seed]
                    fake = FaceCrop(image, real.box, real.image, real.landmarks)
                    save_entry(paths[seed], serialize_face(0, fake))
    return paths


def _load_vae(hub_file: HubFile) -> torch.nn.Module:
    from diffusers import AutoencoderKL

    vae = cast(Any, AutoencoderKL)(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    )
    state = load_file(hub.fetch_file(hub_file))
    for legacy_name, current_name in _LEGACY_NAMES.items():
        state = {name.replace(legacy_name, current_name): tensor for name, tensor in state.items()}
    vae.load_state_dict(state)
    return vae.eval().to(memory_format=torch.channels_last)


@torch.inference_mode()
def _reconstruct_images(
    vae: Any, images: list[np.ndarray], seeds: tuple[int, ...], device: str
) -> np.ndarray:
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        inputs = torch.tensor(np.stack(images), device=device).permute(0, 3, 1, 2) / 127.5 - 1
        latents = vae.encode(inputs).latent_dist.mode()
        # Latent noise, because a generative model never reproduces the genuine latent exactly.
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        noise = torch.stack([torch.randn(latents.shape[1:], generator=generator) for generator in generators])
        scales = torch.stack([torch.rand(1, 1, 1, generator=generator) for generator in generators])
        smoothed_noise = functional.avg_pool2d(noise.to(latents), 2, 1, 1)[..., 1:, 1:]
        strengths = 0.35 * scales.to(device) * latents.std((1, 2, 3), keepdim=True)
        outputs = vae.decode(latents + strengths * smoothed_noise).sample
    return (127.5 * (outputs.float() + 1)).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
