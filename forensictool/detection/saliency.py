"""A face's Grad-CAM map and predicted forgery mask. This module imports torch."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
import torch
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import RawScoresOutputTarget

from forensictool.detection.faces.crop import (
    OrientedBox,
    compute_crop_window,
    crop_upright_face,
    rotate_image,
)
from forensictool.inference.model_file import ModelFile
from forensictool.inference.torch_backend import load_merged_module
from forensictool.models.detector import Detector, apply_adain
from forensictool.records import Face, FaceSample


@dataclass(frozen=True)
class FaceSaliency:
    """The saliency of one face sample. Both maps are (height, width), 0 to 1, and 0 outside the crop."""

    sample: FaceSample
    frame: np.ndarray  # (height, width, 3) uint8 RGB
    grad_cam: np.ndarray  # normalized to a peak of 1, even for a genuine face
    mask: np.ndarray
    content: np.ndarray  # (channel_count,) pooled content features
    style: np.ndarray  # (channel_count,) pooled style features


class SaliencyModel:
    """Computes `FaceSaliency` with the torch version of the detector `model`. Not thread-safe."""

    def __init__(self, model: ModelFile) -> None:
        self._detector = detector = cast(Detector, load_merged_module(model)).requires_grad_(False)
        self._target_layer = detector.get_last_spatial_layer()
        # Autograd then records only from this layer on, not through the whole encoder.
        self._target_layer.register_forward_hook(lambda _layer, _inputs, output: output.requires_grad_())

    def compute_saliency(self, rgb: np.ndarray, face: Face, sample: FaceSample) -> FaceSaliency:
        """Return the saliency of `sample`, whose frame is the (height, width, 3) uint8 image `rgb`."""
        detector = self._detector
        oriented_box = OrientedBox(sample.box, sample.quarter_turns)
        crop = torch.tensor(crop_upright_face(rgb, oriented_box, detector.config.image_size)[None])
        # A GradCAM object that outlives this call prints a traceback at interpreter exit.
        with GradCAM(
            _ChannelsFirstAdapter(detector), [self._target_layer], reshape_transform=detector.to_feature_map
        ) as grad_cam:
            heatmap = grad_cam(crop.permute(0, 3, 1, 2), [RawScoresOutputTarget()])[0]
        with torch.no_grad():
            content, style, _ = detector.extract_features(crop)
            mask = detector.compute_mask_logits(apply_adain(content, style)).softmax(1)[0, 1].numpy()
        # The mask decoder is unreliable on one frame, so the mask is attenuated for face scores below 0.5.
        mask *= min(1, 2 * face.score) ** 2
        frame_maps = (_paste_into_frame(crop_map, rgb, oriented_box) for crop_map in (heatmap, mask))
        pooled_features = (features.mean((2, 3))[0].numpy() for features in (content, style))
        return FaceSaliency(sample, rgb, *frame_maps, *pooled_features)


class _ChannelsFirstAdapter(torch.nn.Module):
    """pytorch-grad-cam takes its map's size from a (B, 3, S, S) input; the detector takes (B, S, S, 3)."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, crops: torch.Tensor) -> torch.Tensor:
        return self.detector(crops.permute(0, 2, 3, 1))


def _paste_into_frame(crop_map: np.ndarray, rgb: np.ndarray, face: OrientedBox) -> np.ndarray:
    x, y, side = compute_crop_window(rgb, face.box)
    frame_map = np.zeros(rgb.shape[:2], np.float32)
    frame_map[y : y + side, x : x + side] = cv2.resize(
        rotate_image(crop_map, -face.quarter_turns), (side, side)
    )
    return frame_map
