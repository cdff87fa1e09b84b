"""The domain-generalised detector: an encoder, content and style branches, and three heads."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from forensictool.models import low_rank

# Unscaled, the unit-length embedding would need large weights, and so many steps, to give confident logits.
_EMBEDDING_SCALE = 10.0


@dataclass(frozen=True)
class DetectorConfig:
    encoder: str = "swin_small_patch4_window7_224"  # any timm model
    image_size: int = 224
    # "norms": train only the encoder's norms and biases. "low-rank": also a LoRA of `rank` on each matrix.
    # "effort": only the `rank` smallest singular components of each attention matrix.
    tune: Literal["all", "norms", "low-rank", "effort"] = "all"
    rank: int = 8
    branches: bool = True  # without them the classifier reads the encoder alone, as the baselines do
    branch_width: int = 768
    branch_depth: int = 3
    mask_widths: tuple[int, ...] = (512, 256, 128, 64)
    domains: int = 5


class Features(NamedTuple):
    content: Tensor  # B×C×h×w
    style: Tensor  # B×C×h×w
    pooled_embedding: Tensor  # B×D: the encoder's pooled output, L2-normalised


def compute_channel_statistics(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the spatial mean and standard deviation of B×C×h×w `features`, each B×C×1×1."""
    variance = features.var((2, 3), correction=0, keepdim=True)
    return features.mean((2, 3), keepdim=True), (variance + 1e-5).sqrt()


def apply_channel_statistics(content: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Renormalise each channel of B×C×h×w `content` to the B×C×1×1 `mean` and `std`."""
    content_mean, content_std = compute_channel_statistics(content)
    return std * (content - content_mean) / content_std + mean


def apply_adain(content: Tensor, style: Tensor) -> Tensor:
    """Adaptive instance normalisation: give `content` the channel statistics of `style`. Both are B×C×h×w."""
    return apply_channel_statistics(content, *compute_channel_statistics(style))


class _ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return values.view_as(values)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return -ctx.strength * gradients[0], None


def reverse_gradient(values: Tensor, strength: float) -> Tensor:
    """Return `values` unchanged, and multiply their gradient by `-strength`."""
    return _ReverseGradient.apply(values, strength)


def _build_branch(width: int, depth: int, norm: type[nn.BatchNorm2d | nn.InstanceNorm2d]) -> nn.Sequential:
    return nn.Sequential(
        *(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1, bias=False), norm(width, affine=True), nn.ReLU()
            )
            for _ in range(depth)
        )
    )


def _build_pooling(width: int) -> nn.Sequential:
    # Pooling an AdaIN output directly would return the style's mean and nothing of the content.
    return nn.Sequential(nn.Conv2d(width, width, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _build_mask_decoder(widths: tuple[int, ...]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(widths):
        convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        layers += [nn.Upsample(scale_factor=2), convolution, nn.BatchNorm2d(out_channels), nn.ReLU()]
    return nn.Sequential(*layers, nn.Upsample(scale_factor=2), nn.Conv2d(widths[-1], 2, 3, padding=1))


class Detector(nn.Module):
    """Classifies face crops as real or fake. `encoder_file` holds pre-trained encoder weights, if any."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: DetectorConfig, encoder_file: Path | None = None) -> None:
        super().__init__()
        self.config = config
        options: dict[str, Any] = {"num_classes": 0}
        if encoder_file:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(encoder_file)}}
        if config.encoder.startswith(("vit_", "swin", "test_vit")):
            options["img_size"] = config.image_size
        self.encoder = cast(Any, timm.create_model(config.encoder, **options))
        if config.tune != "all":
            for name, parameter in self.encoder.named_parameters():
                is_norm = parameter.ndim == 1 and not name.endswith("gamma")
                parameter.requires_grad = is_norm and config.tune != "effort"
        if config.tune in ("low-rank", "effort"):
            low_rank.attach_adapters(self.encoder, config.rank, attention_only=config.tune == "effort")
        for name in ("mean", "std"):
            values = 255 * torch.tensor(self.encoder.pretrained_cfg[name]).view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)

        width = config.branch_width
        self.project = nn.Conv2d(self.encoder.num_features, width, 1)
        self.content_branch = _build_branch(width, config.branch_depth, nn.BatchNorm2d)
        self.style_branch = _build_branch(width, config.branch_depth, nn.InstanceNorm2d)
        self.class_pooling = _build_pooling(width)
        self.classifier = nn.Linear(width * config.branches + self.encoder.head_hidden_size, 2)
        nn.init.zeros_(self.classifier.weight)
        self.mask_decoder = _build_mask_decoder((width, *config.mask_widths))
        self.discriminator = nn.Sequential(
            _build_pooling(width),
            nn.Linear(width, 256),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(256, config.domains),
        )

    def encode_faces(self, faces: Tensor) -> tuple[Tensor, Tensor]:
        """Return the B×C×h×w feature map and B×D pooled embedding of `faces`: B×S×S×3 RGB, 0 to 255."""
        encoded = self.encoder.forward_features((faces.permute(0, 3, 1, 2).float() - self.mean) / self.std)
        pooled_embedding = functional.normalize(self.encoder.forward_head(encoded, pre_logits=True))
        return self.to_feature_map(encoded), pooled_embedding

    def to_feature_map(self, encoded: Tensor) -> Tensor:
        """Reshape an encoder layer's output (B×N×C tokens, B×h×w×C or B×C×h×w) to B×C×h×w."""
        if encoded.ndim == 3:
            tokens = encoded[:, self.encoder.num_prefix_tokens :]
            return tokens.transpose(1, 2).unflatten(2, self.encoder.patch_embed.grid_size)
        channels_last = getattr(self.encoder, "output_fmt", "NCHW") == "NHWC"
        return encoded.permute(0, 3, 1, 2) if channels_last else encoded

    def get_last_spatial_layer(self) -> nn.Module:
        """Return the last encoder layer whose every position affects the logits: the Grad-CAM target."""
        if hasattr(self.encoder, "num_prefix_tokens"):
            return self.encoder.blocks[-1].norm1
        return self.encoder.get_submodule(self.encoder.feature_info[-1]["module"])

    def extract_features(self, faces: Tensor) -> Features:
        """Run the encoder and both branches on `faces`: B×S×S×3 RGB, 0 to 255."""
        encoded, pooled_embedding = self.encode_faces(faces)
        feature_map = self.project(encoded)
        # InstanceNorm erases the statistics that AdaIN reads; the skip connection keeps them.
        return Features(
            self.content_branch(feature_map), self.style_branch(feature_map) + feature_map, pooled_embedding
        )

    def compute_class_logits(self, stylized: Tensor, pooled_embedding: Tensor) -> Tensor:
        """Return B×2 logits (real, fake) from the B×C×h×w AdaIN output and the B×D embedding."""
        pooled = [self.class_pooling(stylized)] if self.config.branches else []
        return self.classifier(torch.cat([*pooled, _EMBEDDING_SCALE * pooled_embedding], 1))

    def compute_mask_logits(self, stylized: Tensor) -> Tensor:
        """Return B×2×S×S per-pixel logits (unmodified, forged) from the B×C×h×w AdaIN output."""
        return functional.interpolate(self.mask_decoder(stylized), self.config.image_size, mode="bilinear")

    def compute_domain_logits(self, stylized: Tensor, strength: float) -> Tensor:
        """Return B×domains logits from the B×C×h×w AdaIN output, through gradient reversal of `strength`."""
        return self.discriminator(reverse_gradient(stylized, strength))

    def forward(self, faces: Tensor) -> Tensor:
        """Return the B log-odds that `faces` (B×S×S×3 RGB, 0 to 255) are forged."""
        content, style, pooled_embedding = self.extract_features(faces)
        logits = self.compute_class_logits(apply_adain(content, style), pooled_embedding)
        return logits[:, 1] - logits[:, 0]

    def build_example_input(self) -> tuple[Tensor, dict[int, str]]:
        """Return an example input for ONNX export, and the names of its dynamic axes by index."""
        image_size = self.config.image_size
        return torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8), {0: "batch"}
