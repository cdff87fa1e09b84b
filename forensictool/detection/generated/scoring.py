"""Scoring whole frames, on those that the face search decodes anyway."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from forensictool.detection.generated import decision
from forensictool.detection.generated.crop import crop_frames, render_frame, resize_crops
from forensictool.detection.generated.thresholds import THRESHOLDS, GeneratedCalibration
from forensictool.detection.sampling import select_frame_indices
from forensictool.inference.backends import Network
from forensictool.media.clip import Clip, Frame
from forensictool.records import FrameAssessment


class FrameCollector(Clip):
    """A view of `clip` that keeps a small copy of each frame in `frame_indices` when it is read.

    Those are every second frame of the face search's default sample, so they do not depend on `--frames`.
    """

    def __init__(self, clip: Clip) -> None:
        super().__init__(clip.probe)
        self._clip = clip
        self._frames: dict[int, np.ndarray | None] = {}  # None if corrupt
        self.frame_indices: list[int] = []
        if len(clip) > 1 and min(clip.size) >= THRESHOLDS.min_frame_side:
            sampled = select_frame_indices(clip, None)
            step = max(2, -(-len(sampled) // THRESHOLDS.max_scored_frames))
            self.frame_indices = sampled[min(step // 2, len(sampled) - 1) :: step].tolist()

    def close(self) -> None:
        self._clip.close()

    def read_frames(self, frame_indices: Iterable[int], *, skip_loop_filter: bool = False) -> Iterator[Frame]:
        for frame in self._clip.read_frames(frame_indices, skip_loop_filter=skip_loop_filter):
            if frame.index in self.frame_indices and not skip_loop_filter:
                self._frames[frame.index] = None if frame.is_corrupt else render_frame(frame, self.size)
            yield frame

    def collect_frames(self) -> dict[int, np.ndarray]:
        """Return the intact frames of `frame_indices` by index, after decoding those not yet read."""
        for _ in self.read_frames([index for index in self.frame_indices if index not in self._frames]):
            pass
        return {index: rgb for index in self.frame_indices if (rgb := self._frames.get(index)) is not None}


def assess_frames(collector: FrameCollector, network: Network) -> FrameAssessment:
    """Return whether the clip of `collector` looks generated to `network`."""
    if len(collector) == 1:
        return decision.build_unscored_assessment(decision.STILL_IMAGE)
    if not collector.frame_indices:
        return decision.build_unscored_assessment(decision.FRAMES_TOO_SMALL)
    frames = collector.collect_frames()
    crops = crop_frames(list(frames.values())) if frames else []
    return assess_crops(dict(zip(frames, crops, strict=True)), network)


def assess_crops(crops: dict[int, np.ndarray], network: Network) -> FrameAssessment:
    """Classify a clip from its `crops`, each (S, S, 3) RGB, by frame index. Blank ones are left out."""
    crops = {
        index: crop for index, crop in crops.items() if crop.std((0, 1)).max() >= THRESHOLDS.min_crop_std
    }
    if not crops:
        return decision.build_unscored_assessment(decision.BLANK_FRAMES)
    logits = network(resize_crops(list(crops.values()), network.model.network["image_size"]))
    assessment = decision.classify_logits(logits, GeneratedCalibration(**network.model.calibration))
    return replace(assessment, frames=tuple(crops))
