"""Style perturbation for the paper's forgery synthesizer, and the losses that train its decoder."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from forensictool.models.detector import Detector, apply_channel_statistics, compute_channel_statistics
from forensictool.models.style_decoder import StyleDecoder

_MIN_STD = 1e-4


def perturb_style(style: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """Return the B×C×1×1 mean and std of B×C×h×w `style`, each interpolated by `beta` to Gaussian noise."""
    mean, std = (
        beta * torch.randn_like(moment) + (1 - beta) * moment for moment in compute_channel_statistics(style)
    )
    return mean, std.clamp(min=_MIN_STD)


@contextmanager
def freeze_module(module: nn.Module) -> Iterator[None]:
    """Let gradients flow through `module` without updating its weights or running statistics."""
    trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
    was_training = module.training
    module.requires_grad_(False).eval()
    try:
        yield
    finally:
        module.train(was_training)
        for parameter in trainable:
            parameter.requires_grad = True


class StylePerturber(nn.Module):
    """Decodes the detector's content features with style statistics perturbed by up to `max_beta`."""

    def __init__(self, detector: Detector, widths: tuple[int, ...], max_beta: float) -> None:
        super().__init__()
        self.detector, self._max_beta = detector, max_beta
        self.decoder = StyleDecoder((detector.config.branch_width, *widths), detector.config.image_size)

    def perturb_image(self, image: np.ndarray) -> np.ndarray:
        """Return the S×S×3 RGB `image` with a perturbed style."""
        face = cv2.resize(image, (self.detector.config.image_size,) * 2, interpolation=cv2.INTER_AREA)
        with torch.no_grad(), freeze_module(self.detector):
            decoded = self._decode_faces(torch.tensor(face[None], device=self.detector.mean.device))[0]
        return cv2.resize(decoded[0].round().byte().cpu().numpy(), image.shape[:2])

    def compute_losses(self, faces: Tensor) -> dict[str, Tensor]:
        """Return the content, style and pixel losses of B×S×S×3 `faces`. Only the decoder gets gradients."""
        with freeze_module(self.detector):
            decoded, content, mean, std = self._decode_faces(faces)
            decoded_content, decoded_style, _ = self.detector.extract_features(decoded)
        decoded_mean, decoded_std = compute_channel_statistics(decoded_style)
        return {
            "content": _compute_rms_distance(decoded_content, content),
            "style": _compute_rms_distance(decoded_mean, mean) + _compute_rms_distance(decoded_std, std),
            "pixel": functional.l1_loss(decoded / 255, faces / 255),
        }

    def _decode_faces(self, faces: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        content, style, _ = self.detector.extract_features(faces)
        beta = self._max_beta * torch.rand(len(faces), 1, 1, 1, device=faces.device)
        mean, std = perturb_style(style, beta)
        return self.decoder(apply_channel_statistics(content, mean, std)), content, mean, std


def _compute_rms_distance(first: Tensor, second: Tensor) -> Tensor:
    # An unnormalized L2 norm would dominate the pixel loss.
    difference = (first - second).flatten(1).float()
    return difference.norm(dim=1).mean() / difference.shape[1] ** 0.5
