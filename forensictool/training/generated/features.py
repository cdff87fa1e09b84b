"""Features of the excerpts from a frozen encoder, cached so that fitting a head again needs no inference."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from forensictool import progress
from forensictool.detection.generated.crop import resize_crops
from forensictool.inference.model_file import HubFile
from forensictool.media import h264
from forensictool.models.frame_classifier import FrameClassifier
from forensictool.training.cache import CacheEntries, compute_key, get_entry_directory, save_entry
from forensictool.training.generated.excerpts import CRFS

_BATCH_SIZE = 6  # excerpts


def load_features(
    excerpts: CacheEntries, module: FrameClassifier, pretrained: HubFile | None, device: str
) -> np.ndarray:
    """Return float16 features of shape (excerpt_count, len(CRFS), depth, 2, C), for each block that is run.

    The lossless copy gives its first frame and the compressed copy its last, so that the two differ most.
    """
    config, blocks = module.config, list(range(max(module.config.blocks) + 1))
    settings = pretrained and pretrained.sha256, config.encoder, config.image_size, len(blocks)
    entries = {
        excerpt: get_entry_directory("frame-features") / f"{compute_key(excerpt.stem, settings)}.npz"
        for excerpt in excerpts.values()
    }
    if missing := [excerpt for excerpt, entry in entries.items() if not entry.exists()]:
        # Emulated bfloat16 is slower than float32. Autocast would convert frozen weights in every call.
        has_native_bf16 = device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
        encoder = deepcopy(module).to(device, torch.bfloat16 if has_native_bf16 else torch.float32).eval()
        batches = list(batched(missing, _BATCH_SIZE, strict=False))
        for batch in progress.track_items(batches, "Extracting features"):
            crops = resize_crops([crop for path in batch for crop in _decode_crops(path)], config.image_size)
            with torch.inference_mode():
                features = encoder.extract_features(torch.tensor(crops, device=device), blocks).half().cpu()
            for excerpt, clip_features in zip(batch, features.split(len(CRFS)), strict=True):
                save_entry(entries[excerpt], {"features": clip_features.numpy()})
    return np.stack([_read_array(entries[excerpt], "features") for excerpt in excerpts.values()])


def _decode_crops(excerpt: Path) -> Iterator[np.ndarray]:
    for crf, frame_index in zip(CRFS, (0, -1), strict=True):
        yield h264.decode_frames(_read_array(excerpt, f"crf{crf}").tobytes())[frame_index]


def _read_array(entry: Path, name: str) -> np.ndarray:
    with np.load(entry) as arrays:
        return arrays[name]
