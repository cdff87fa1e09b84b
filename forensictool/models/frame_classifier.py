"""The detector of generated video: linear heads on the intermediate tokens of a frozen vision transformer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class FrameClassifierConfig:
    encoder: str  # a timm vision transformer with a class token
    image_size: int
    blocks: tuple[int, ...]  # indices of the blocks that the heads read; later blocks are not run


class FrameClassifier(nn.Module):
    """Classifies whole frames. `encoder_file` holds pre-trained encoder weights, if any."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: FrameClassifierConfig, encoder_file: Path | None = None) -> None:
        super().__init__()
        self.config = config
        options: dict[str, Any] = {"num_classes": 0, "img_size": config.image_size}
        if encoder_file:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(encoder_file)}}
        self.encoder = cast(Any, timm.create_model(config.encoder, **options)).requires_grad_(False)
        for name in ("mean", "std"):
            values = 255 * torch.tensor(self.encoder.pretrained_cfg[name]).view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)
        self.head = nn.Linear(len(config.blocks) * 2 * self.encoder.embed_dim, 2)

    def extract_features(self, crops: Tensor, blocks: list[int] | None = None) -> Tensor:
        """Return B×blocks×2×C features of `crops`: B×S×S×3 RGB, 0 to 255. `blocks` overrides the config's.

        They are each block's class token and its mean patch token, after layer normalisation.
        """
        outputs = self.encoder.forward_intermediates(
            (crops.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) / self.std,
            indices=blocks or list(self.config.blocks),
            return_prefix_tokens=True,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        shape = (self.encoder.embed_dim,)
        pooled = [
            functional.layer_norm(tokens.float(), shape).mean(1)
            for patch_tokens, prefix_tokens in outputs
            for tokens in (prefix_tokens[:, :1], patch_tokens)
        ]
        return torch.stack(pooled, 1).unflatten(1, (-1, 2))

    def forward(self, crops: Tensor) -> Tensor:
        """Return B×2 logits of `crops` (B×S×S×3 RGB, 0 to 255): generated, and computer graphics."""
        return self.head(self.extract_features(crops).flatten(1))

    def build_example_input(self) -> tuple[Tensor, dict[int, str]]:
        """Return an example input for ONNX export, and the names of its dynamic axes by index."""
        image_size = self.config.image_size
        return torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8), {0: "batch"}
