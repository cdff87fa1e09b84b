"""Model files to and from torch modules, and running those modules."""

import json
import threading
from collections.abc import Set
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save

from forensictool import files
from forensictool.errors import ModelError
from forensictool.inference import hub
from forensictool.inference.model_file import FORMAT, HEADER_KEY, HubFile, ModelFile
from forensictool.models import low_rank
from forensictool.models.detector import Detector, DetectorConfig
from forensictool.models.frame_classifier import FrameClassifier, FrameClassifierConfig
from forensictool.models.localizer import Localizer, LocalizerConfig
from forensictool.models.vithash import ViTHash, ViTHashConfig
from forensictool.records import Kind

type Module = Detector | FrameClassifier | ViTHash | Localizer

_OUT_OF_MEMORY_MESSAGE = "The GPU's memory is full. Lower --jobs, or use --device cpu."


def _build_module(kind: Kind, network: dict[str, Any], pretrained: HubFile | None) -> Module:
    encoder_file = hub.fetch_file(pretrained) if pretrained else None
    match kind:
        case "detector":
            return Detector(DetectorConfig(**network), encoder_file)
        case "generated":
            return FrameClassifier(FrameClassifierConfig(**network), encoder_file)
        case "hasher":
            return ViTHash(ViTHashConfig(**network))
        case "localizer":
            return Localizer(LocalizerConfig(**network))


def _get_learned_state(module: Module, pretrained: HubFile | None) -> dict[str, torch.Tensor]:
    """Return the tensors that a model file holds: all but the frozen ones of a pre-trained encoder."""
    frozen = {name for name, value in module.named_parameters() if pretrained and not value.requires_grad}
    return {name: value for name, value in module.state_dict().items() if name not in frozen}


def load_module(model: ModelFile) -> Module:
    """Return `model` as it was trained, in evaluation mode. Raises `ModelError` if its tensors do not fit."""
    try:
        module = _build_module(model.kind, model.network, model.pretrained)
        state = load_file(model.path)
        _check_tensor_names(model, state.keys(), _get_learned_state(module, model.pretrained).keys())
        module.load_state_dict(state, strict=False)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ModelError(
            "bad-model",
            f"{model.path}: its tensors do not fit the network in its header. Train or copy it again.",
        ) from error
    return module.eval()


def _check_tensor_names(model: ModelFile, actual: Set[str], expected: Set[str]) -> None:
    for names, problem in ((expected - actual, "missing"), (actual - expected, "unexpected")):
        if names:
            raise ModelError(
                "bad-model",
                f"{model.path}: {problem} tensors: {len(names)}, such as {min(names)}. Use a complete model "
                f"file from `ftool train {model.kind}`, or the shipped {model.kind}.",
            )


def save_module(
    module: Module,
    kind: Kind,
    path: Path,
    pretrained: HubFile | None,
    calibration: dict[str, float],
    training: dict[str, Any],
) -> None:
    """Write `module` to `path` atomically, with the other arguments in its JSON header."""
    header = {
        "format": FORMAT,
        "kind": kind,
        "network": asdict(module.config),
        "pretrained": asdict(pretrained) if pretrained else None,
        "calibration": calibration,
        "training": training,
    }
    state = {name: value.cpu().contiguous() for name, value in _get_learned_state(module, pretrained).items()}
    with files.write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(state, {HEADER_KEY: json.dumps(header)}))


def load_merged_module(model: ModelFile) -> Module:
    """Return `model` for inference: the same function, with its low-rank updates merged into its weights."""
    module = load_module(model)
    low_rank.merge_adapters(module)
    return module


class TorchBackend:
    """Runs a module on the CPU in full precision, or on CUDA in mixed precision."""

    def __init__(self, module: Module, device: str) -> None:
        """Raises `ModelError` if `module` does not fit in the GPU's memory."""
        try:
            self._module, self._device = module.to(device).eval(), device
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
            raise ModelError("out-of-memory", _OUT_OF_MEMORY_MESSAGE) from error
        self._lock = threading.Lock()

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        try:
            on_gpu = self._device == "cuda"
            with self._lock, torch.inference_mode(), torch.autocast(self._device, enabled=on_gpu):
                return self._module(torch.tensor(batch, device=self._device)).float().cpu().numpy()
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise ModelError("out-of-memory", _OUT_OF_MEMORY_MESSAGE) from error
        return np.concatenate([self(half) for half in np.array_split(batch, 2)])


def _is_out_of_memory(error: RuntimeError) -> bool:
    """Only torch's allocator raises `OutOfMemoryError`; the driver and cuBLAS allocate for themselves."""
    messages = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(message in str(error) for message in messages)
