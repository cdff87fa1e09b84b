"""The baseline for mask IoU: a threshold on the aligned difference of one pair."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from forensictool.analyses.base import Job
from forensictool.analyses.context import JobContext
from forensictool.analyses.pair_alignment import align_pair
from forensictool.evaluation.mask_iou import DIFFERENCE_THRESHOLDS, compute_baseline_ious
from forensictool.records import Device, Reason


@dataclass(frozen=True)
class BaselineJob(Job[list[float]]):
    """Returns one IoU for each of `DIFFERENCE_THRESHOLDS`."""

    original: Path
    true_masks_path: Path  # a .npy file of (frame_count, height, width) booleans
    device: Device

    def compute_result(self, context: JobContext) -> list[float]:
        hasher = context.load_model("hasher", None, self.device)
        with context.open_decoder(self.path) as suspect, context.open_decoder(self.original) as original:
            if isinstance(alignment := align_pair(context, suspect, original, hasher), Reason):
                return [0.0] * len(DIFFERENCE_THRESHOLDS)
            return compute_baseline_ious(suspect, original, alignment, np.load(self.true_masks_path))
