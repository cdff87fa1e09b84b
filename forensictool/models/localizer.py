"""The localizer: a CNN-ViT that segments the changes between aligned suspect and original frames."""

from dataclasses import dataclass

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 32  # height and width must be multiples of this


@dataclass(frozen=True)
class LocalizerConfig:
    frames: int = 4
    widths: tuple[int, int, int, int] = (64, 128, 320, 512)
    depths: tuple[int, int, int, int] = (2, 2, 6, 2)
    decoder_width: int = 32


class _MixerBlock(nn.Module):
    """A PoolFormer block with a learned depthwise filter in place of its average pooling."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, groups=width), nn.BatchNorm2d(width))
        self.mlp = nn.Sequential(nn.Conv2d(width, 2 * width, 1), nn.ReLU(), nn.Conv2d(2 * width, width, 1))

    def forward(self, feature_map: Tensor) -> Tensor:
        return feature_map + self.mlp(self.mix(feature_map))


class _TemporalAttention(nn.Module):
    """Self-attention across the frames of a stack, independently at each spatial position."""

    def __init__(self, width: int, frame_count: int) -> None:
        super().__init__()
        self.frame_count = frame_count
        self.block = Block(width, num_heads=4, mlp_ratio=1)

    def forward(self, feature_map: Tensor) -> Tensor:
        _, channels, height, width = feature_map.shape
        stacks = feature_map.reshape(-1, self.frame_count, channels, height * width).permute(0, 3, 1, 2)
        attended = self.block(stacks.reshape(-1, self.frame_count, channels))
        stacks = attended.reshape(-1, height * width, self.frame_count, channels).permute(0, 2, 3, 1)
        return stacks.reshape(-1, channels, height, width)


class Localizer(nn.Module):
    def __init__(self, config: LocalizerConfig) -> None:
        super().__init__()
        self.config = config
        self.stages = nn.ModuleList()
        channels = 10
        for level, (width, depth) in enumerate(zip(config.widths, config.depths, strict=True)):
            downsample = nn.Conv2d(channels, width, 3, 2, 1) if level else nn.Conv2d(channels, width, 4, 4)
            stage = nn.Sequential(downsample, nn.BatchNorm2d(width), nn.ReLU())
            stage.extend(nn.Sequential(*(_MixerBlock(width) for _ in range(depth))))
            if level >= 2:
                stage.append(_TemporalAttention(width, config.frames))
            self.stages.append(stage)
            channels = width
        decoder_channels = sum(width // 4**level for level, width in enumerate(config.widths))
        width = config.decoder_width
        self.decoder = nn.Sequential(
            nn.Conv2d(decoder_channels, width, 3, padding=1),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.ConvTranspose2d(width, width // 2, 2, 2),
            nn.ReLU(),
            nn.ConvTranspose2d(width // 2, 1, 2, 2),
        )

    def forward(self, pairs: Tensor) -> Tensor:
        """B×T×6×H×W (suspect RGB, then original RGB; 0 to 255) to B×T×H×W log-odds of a change."""
        suspect, original = pairs.flatten(0, 1).float().chunk(2, 1)
        # A swapped face may differ by only 2 or 3 of 255, which is too small to learn from the raw pair.
        difference = suspect - original
        soft_sign = difference / (difference.abs() + 8)
        feature_map = torch.cat(
            [suspect / 255 - 0.5, original / 255 - 0.5, soft_sign, soft_sign.abs().mean(1, True) * 3], 1
        )
        pyramid = []
        for level, stage in enumerate(self.stages):
            feature_map = stage(feature_map)
            pyramid.append(functional.pixel_shuffle(feature_map, 2**level))
        return self.decoder(torch.cat(pyramid, 1)).reshape(-1, self.config.frames, *pairs.shape[3:])

    def build_example_input(self) -> tuple[Tensor, dict[int, str]]:
        """Return an example input for ONNX export, and the names of its dynamic axes by index."""
        pairs = torch.zeros(2, self.config.frames, 6, 3 * STRIDE, 5 * STRIDE, dtype=torch.uint8)
        return pairs, {0: "batch", 3: "height", 4: "width"}
