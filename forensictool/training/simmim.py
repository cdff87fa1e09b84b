"""SimMIM: self-supervised pre-training of the encoder, which predicts the pixels of masked patches."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from forensictool.models.detector import Detector
from forensictool.training.style_perturbation import freeze_module


class SimMIM(nn.Module):
    """Masks a fraction `mask_ratio` of the `patch_size`-pixel patches of B×S×S×3 faces."""

    def __init__(self, detector: Detector, patch_size: int, mask_ratio: float) -> None:
        super().__init__()
        self.encoder, self._encode = detector.encoder, detector.encode_faces
        self._patch_size, self._mask_ratio = patch_size, mask_ratio
        self._image_size = image_size = detector.config.image_size
        with torch.no_grad(), freeze_module(detector):
            dummy_input = torch.zeros(1, image_size, image_size, 3).to(detector.mean)
            _, channel_count, feature_size, _ = detector.encode_faces(dummy_input)[0].shape
        stride = math.ceil(image_size / feature_size)
        # The mask token is in pixel space, so that encoders with no patch embedding work too.
        self.mask_token = nn.Parameter(torch.zeros(patch_size, patch_size, 3))
        self.decoder = nn.Sequential(nn.Conv2d(channel_count, 3 * stride**2, 1), nn.PixelShuffle(stride))

    def forward(self, faces: Tensor) -> dict[str, Tensor]:
        size, patch_size = self._image_size, self._patch_size
        grid_size = math.ceil(size / patch_size)
        permutations = torch.rand(len(faces), grid_size**2, device=faces.device).argsort(1)
        patch_mask = (permutations < math.ceil(self._mask_ratio * grid_size**2)).view(
            -1, grid_size, grid_size
        )
        mask = patch_mask.repeat_interleave(patch_size, 1).repeat_interleave(patch_size, 2)
        mask = mask[:, :size, :size, None]
        tokens = 127.5 * (1 + self.mask_token.tile(grid_size, grid_size, 1)[:size, :size])
        prediction = self.decoder(self._encode(torch.where(mask, tokens, faces))[0])[..., :size, :size]
        return {
            "masked pixels": compute_masked_pixel_loss(
                prediction.permute(0, 2, 3, 1), faces / 127.5 - 1, mask
            )
        }


def compute_masked_pixel_loss(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the mean L1 error of B×S×S×3 `prediction` where the B×S×S×1 `mask` is true."""
    return (functional.l1_loss(prediction, target, reduction="none") * mask).sum() / (3 * mask.sum())
