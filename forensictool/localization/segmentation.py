"""Per-pixel evidence of change: the residual at full resolution, and the localizer where it is needed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.concurrency import map_in_threads
from forensictool.inference.backends import Network
from forensictool.localization.frame_pairs import FramePair
from forensictool.localization.residual import CELL_SIDE, ImagePair, Residual, measure_residuals, smooth_pair
from forensictool.localization.thresholds import THRESHOLDS

type Rematcher = Callable[[FramePair, np.ndarray], FramePair | None]

_NETWORK_STRIDE = 32
_CROP_MARGIN = 40  # pixels of context around the area that the network must segment
_UNCHANGED_LOG_ODDS = -10.0  # where the network is not run
_GROUP_STACK_COUNT = 3
_MAX_THREADS = 2  # each holds a group of decoded frames


@dataclass(frozen=True)
class SegmentedFrame:
    """The evidence for one frame pair."""

    pair: FramePair
    luma: Residual  # at the compared size
    chroma: Residual  # at the working size
    log_odds: np.ndarray  # (H, W) at the working size: that each pixel was changed


def segment_frames(
    pairs: Iterable[FramePair], rematch_pair: Rematcher, localizer: Network
) -> Iterator[SegmentedFrame]:
    """Yield the segmentation of each of `pairs`, in order. `rematch_pair` is that of their reader."""
    stack_length = localizer.model.network["frames"]
    segment_group = partial(_segment_group, localizer, stack_length)
    groups = enumerate(batched(pairs, stack_length * _GROUP_STACK_COUNT, strict=False))
    for group in map_in_threads(
        lambda item: segment_group(item[1], is_probed=item[0] % THRESHOLDS.probe_interval_groups == 0),
        groups,
        min(localizer.threads, _MAX_THREADS),
    ):
        for stack in batched(group, stack_length, strict=False):
            # A moving mouth paired one frame off looks forged, so a detection must survive rematching.
            rematched = [rematch_pair(frame.pair, _mark_detections(frame)) for frame in stack]
            if any(rematched):
                retried = segment_group(
                    [pair or frame.pair for pair, frame in zip(rematched, stack, strict=True)], is_probed=True
                )
                yield from retried if _sum_evidence(retried) < _sum_evidence(stack) else stack
            else:
                yield from stack


def _segment_group(
    localizer: Network, stack_length: int, pairs: Sequence[FramePair], *, is_probed: bool
) -> list[SegmentedFrame]:
    """Segment consecutive `pairs`, cropping each stack to what its residual leaves unexplained.

    The network sees fainter changes than the residual. So if `is_probed`, it is run on the whole of the
    middle stack, and the other crops include what it detects there.
    """
    stacks = [np.s_[start : start + stack_length] for start in range(0, len(pairs), stack_length)]
    luma = measure_residuals(
        [smooth_pair(*pair.render_native()) for pair in pairs], THRESHOLDS.min_luma_noise
    )
    chroma = measure_residuals([_smooth_chroma(pair) for pair in pairs], THRESHOLDS.min_chroma_noise)
    size, middle = geometry.get_image_size(pairs[0].suspect), stacks[(len(stacks) - 1) // 2]
    segment_area = partial(_segment_area, localizer, stack_length)
    probe = segment_area(pairs[middle], np.full(size[::-1], is_probed))
    is_detected = probe.max(0) > THRESHOLDS.gate_log_odds
    log_odds: list[np.ndarray] = []
    for stack in stacks:
        if is_probed and stack is middle:
            log_odds.extend(probe)
        else:
            area = is_detected | _mark_unexplained(luma[stack], size) | _mark_unexplained(chroma[stack], size)
            log_odds.extend(segment_area(pairs[stack], area))
    return list(map(SegmentedFrame, pairs, luma, chroma, log_odds, strict=True))


def _smooth_chroma(pair: FramePair) -> ImagePair:
    suspect, reference = (
        cv2.merge(cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb))[1:])
        for rgb in (pair.suspect, pair.original)
    )
    return smooth_pair(suspect, reference, pair.valid_mask)


def _mark_unexplained(residuals: Sequence[Residual], size: tuple[int, int]) -> np.ndarray:
    """Return a bool mask at `size` of the cells that are raised in one frame, or mildly over a wider area."""
    ratios = np.stack([residual.noise_ratios for residual in residuals])
    is_raised = (ratios.max(0) > THRESHOLDS.low_confidence_noise_ratio) | (
        cv2.blur(ratios.mean(0), (3, 3)) > THRESHOLDS.gate_noise_ratio
    )
    if not is_raised.any():
        return np.zeros(size[::-1], bool)
    return cv2.resize(is_raised.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0


def _segment_area(
    localizer: Network, stack_length: int, pairs: Sequence[FramePair], area: np.ndarray
) -> np.ndarray:
    """Return (T, H, W) log-odds, from a crop that contains `area`, (H, W) bool, and each detection."""
    log_odds = np.full((len(pairs), *area.shape), _UNCHANGED_LOG_ODDS, np.float32)
    if not area.any():
        return log_odds
    x, y, width, height = cv2.boundingRect(area.view(np.uint8))
    # Crops lie on the network's grid, so that their result matches the whole frame's.
    rows, columns = (
        slice(
            max(0, start - _CROP_MARGIN) // _NETWORK_STRIDE * _NETWORK_STRIDE,
            -(-(start + length + _CROP_MARGIN) // _NETWORK_STRIDE) * _NETWORK_STRIDE,
        )
        for start, length in ((y, height), (x, width))
    )
    channels = np.stack(
        [
            [*cv2.split(pair.suspect[rows, columns]), *cv2.split(pair.original[rows, columns])]
            for pair in pairs
        ]
    )
    count, _, height, width = channels.shape
    padding = (0, stack_length - count), (0, 0), (0, -height % _NETWORK_STRIDE), (0, -width % _NETWORK_STRIDE)
    output = localizer(np.pad(channels, padding, "symmetric")[None])
    log_odds[:, rows, columns] = output[0, :count, :height, :width]
    is_outside = np.ones(area.shape, np.uint8)
    is_outside[rows, columns] = 0
    is_crop_edge = cv2.dilate(is_outside, None, iterations=4) > is_outside
    if (log_odds[:, is_crop_edge] > 0).any():
        return _segment_area(localizer, stack_length, pairs, np.ones_like(area))
    return log_odds


def _mark_detections(frame: SegmentedFrame) -> np.ndarray:
    """Return an (H, W) bool mask at the working size of what the network or the residual detects."""
    mask = frame.log_odds > THRESHOLDS.low_confidence_log_odds
    for residual in (frame.luma, frame.chroma):
        scale = max(mask.shape) / max(residual.size)
        for spot in residual.spots:
            top, left = int(spot.y * scale), int(spot.x * scale)
            height, width = (int(side * scale) + 1 for side in spot.mask.shape)
            mask[top : top + height, left : left + width] = True
    return mask


def _sum_evidence(frames: Sequence[SegmentedFrame]) -> float:
    """Return the positive log-odds and the excess noise ratios of `frames`, summed over their pixels."""
    return sum(
        frame.log_odds.clip(0).sum()
        + CELL_SIDE**2 * (frame.luma.noise_ratios - THRESHOLDS.boundary_noise_ratio).clip(0).sum()
        for frame in frames
    )
