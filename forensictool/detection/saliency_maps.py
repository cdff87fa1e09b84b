"""Computing each face's saliency maps on demand, and writing them as PNG files of the frame's size."""

import threading
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from forensictool.inference.model_file import ModelFile
from forensictool.media.clip import Clip
from forensictool.media.outputs import build_output_stem, prepare_output_directory
from forensictool.records import Detection, Face, FaceSample

if TYPE_CHECKING:
    from forensictool.detection.saliency import FaceSaliency, SaliencyModel


def get_peak_sample(face: Face) -> FaceSample:
    """Return the highest-scoring sample within `face.suspect_s`."""
    start_s, end_s = face.suspect_s
    return max(
        (sample for sample in face.samples if start_s <= sample.time_s <= end_s),
        key=lambda sample: sample.score,
    )


class SaliencyMapper:
    """A thread-safe `SaliencyModel` that imports torch only when the first face needs it."""

    def __init__(self, model: ModelFile) -> None:
        self._model = model
        self._lock = threading.Lock()

    def compute_saliency(self, rgb: np.ndarray, face: Face, sample: FaceSample) -> FaceSaliency:
        with self._lock:
            return self._saliency_model.compute_saliency(rgb, face, sample)

    def write_maps(self, detection: Detection, clip: Clip, output_directory: Path) -> None:
        """Write two 8-bit PNGs per face into the input's own subdirectory of `output_directory`."""
        for face_number, face in enumerate(detection.faces, 1):
            sample = get_peak_sample(face)
            for frame in clip.read_frames([sample.frame]):
                saliency = self.compute_saliency(frame.render(clip.size), face, sample)
                subdirectory = output_directory / build_output_stem(detection.file, detection.sha256 or "")
                prefix = f"face{face_number}-{saliency.sample.frame:06d}"
                with prepare_output_directory(output_directory), prepare_output_directory(subdirectory):
                    for map_name, values in (("grad-cam", saliency.grad_cam), ("mask", saliency.mask)):
                        png = cv2.imencode(".png", cv2.convertScaleAbs(values, alpha=255))[1]
                        (subdirectory / f"{prefix}-{map_name}.png").write_bytes(png)

    @cached_property
    def _saliency_model(self) -> SaliencyModel:
        from forensictool.detection.saliency import SaliencyModel

        return SaliencyModel(self._model)


@lru_cache(1)
def get_saliency_mapper(model: ModelFile) -> SaliencyMapper:
    """Return a mapper for the detector `model`. The latest is cached, because loading takes seconds."""
    return SaliencyMapper(model)
