"""ViTHash: spatial PVTv2 blocks, attention over time, and a tanh hash head."""

from dataclasses import dataclass
from typing import Literal

import torch
from timm.models.pvt_v2 import PyramidVisionTransformerV2
from timm.models.vision_transformer import Block
from torch import Tensor, nn


@dataclass(frozen=True)
class ViTHashConfig:
    image_size: int = 224
    frames: int = 4
    widths: tuple[int, ...] = (64, 128, 192, 256)
    depths: tuple[int, ...] = (3, 4, 8, 3)
    heads: tuple[int, ...] = (1, 2, 6, 8)
    mlp_ratios: tuple[int, ...] = (8, 8, 4, 4)
    reductions: tuple[int, ...] = (8, 4, 2, 1)
    bits: int = 1024
    activation: Literal["tanh", "sigmoid", "relu"] = "tanh"


class ViTHash(nn.Module):
    def __init__(self, config: ViTHashConfig) -> None:
        super().__init__()
        self.config = config
        width = config.widths[-1]
        self.spatial = PyramidVisionTransformerV2(
            num_classes=0,
            embed_dims=config.widths,
            depths=config.depths,
            num_heads=config.heads,
            mlp_ratios=config.mlp_ratios,
            sr_ratios=config.reductions,
        )
        self.frame_embedding = nn.Parameter(0.02 * torch.randn(config.frames, width))
        self.temporal = Block(width, num_heads=4, mlp_ratio=2)
        # The norm centres each output, so that every bit is set about half the time.
        self.head = nn.Sequential(
            nn.Linear(width, config.bits, bias=False), nn.BatchNorm1d(config.bits, affine=False)
        )

    def forward(self, clips: Tensor) -> Tensor:
        """B×T×S×S×3 from 0 to 255, to B×bits; a bit is set where its value is at least 0.

        T is `frames`, or 1 for a still image.
        """
        images = clips.flatten(0, 1).permute(0, 3, 1, 2).float() / 127.5 - 1
        pooled = self.spatial.forward_features(images).relu().mean((2, 3))
        sequence = pooled.unflatten(0, (-1, clips.shape[1])) + self.frame_embedding
        return self.head(self.temporal(sequence).mean(1))

    def compute_soft_bits(self, values: Tensor) -> Tensor:
        """Map the output of `forward` to the range 0 to 1: the differentiable bits that the loss uses."""
        match self.config.activation:
            case "tanh":
                return (values.tanh() + 1) / 2
            case "sigmoid":
                return values.sigmoid()
            case "relu":
                return values.clamp(0, 1)

    def build_example_input(self) -> tuple[Tensor, dict[int, str]]:
        """Return an example input for ONNX export, and the names of its dynamic axes by index."""
        image_size = self.config.image_size
        return torch.zeros(2, self.config.frames, image_size, image_size, 3, dtype=torch.uint8), {0: "batch"}
