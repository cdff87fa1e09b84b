"""Turning a stream of frame pairs into regions, masks and low-confidence findings."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from statistics import mode

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.inference.backends import Network
from forensictool.localization.classification import classify_region
from forensictool.localization.components import Confidence, ConnectedComponent
from forensictool.localization.frame_pairs import FramePair
from forensictool.localization.masks import resize_mask
from forensictool.localization.misregistration import is_misregistered
from forensictool.localization.regions import RegionTrack, TrackSample, track_regions
from forensictool.localization.segmentation import Rematcher, segment_frames
from forensictool.media.clip import Clip
from forensictool.records import Box, Region, Span, View


@dataclass(frozen=True)
class PixelFindings:
    regions: tuple[Region, ...]  # in time order
    components: list[ConnectedComponent]  # of `regions`, for `MaskRenderer`
    low_confidence_spans_s: list[Span]  # of differences between noise and certainty, in time order


def find_regions(
    suspect: Clip, pairs: Iterable[FramePair], rematch_pair: Rematcher, localizer: Network
) -> PixelFindings:
    """Compare `pairs`, which are frames of `suspect` in order. `rematch_pair` is that of their reader."""
    regions, components, low_confidence_spans_s = [], [], []
    frames = segment_frames(pairs, rematch_pair, localizer)
    for track in track_regions(frames, suspect.frame_duration_s, len(suspect)):
        confident = track.select_components(Confidence.HIGH)
        samples = [
            _render_sample(track, item) for item in (track.representative, *track.samples) if confident
        ]
        if confident and not mode(is_misregistered(*sample) for sample in samples):
            regions.append(_build_region(track, confident, samples, suspect))
            components += track.components
        elif uncertain := track.select_components(Confidence.LOW):
            low_confidence_spans_s.append(_get_span_s(uncertain, suspect))
    regions.sort(key=lambda region: region.suspect_s)
    return PixelFindings(tuple(regions), components, sorted(low_confidence_spans_s))


def _get_span_s(components: list[ConnectedComponent], suspect: Clip) -> Span:
    return float(suspect.times_s[components[0].frame_index]), suspect.get_end_s(components[-1].frame_index)


def _render_sample(track: RegionTrack, sample: TrackSample) -> tuple[FramePair, np.ndarray]:
    """Return the pair of `sample`, and the mask of all of `track` in that frame at the compared size."""
    mask = np.zeros(sample.pair.explanation.sizes.compared[::-1], np.uint8)
    for component in track.components:
        if component.frame_index == sample.component.frame_index:
            component.draw_mask(mask)
    return sample.pair, mask


def _build_region(
    track: RegionTrack,
    confident: list[ConnectedComponent],
    samples: list[tuple[FramePair, np.ndarray]],
    suspect: Clip,
) -> Region:
    """Return the record of `track`, whose box encloses its `confident` components."""
    pair, mask = samples[0]
    box = reduce(Box.compute_union, [component.box for component in confident])
    x, y, width, height = box.scale_coordinates(max(suspect.size) / max(mask.shape)).round_coordinates()
    working_mask = resize_mask(mask, geometry.get_image_size(pair.suspect))
    png = cv2.imencode(".png", working_mask, [cv2.IMWRITE_PNG_BILEVEL, 1])[1].tobytes()
    return Region(
        classify_region(samples),
        _get_span_s(track.components, suspect),
        Box(x, y, min(width, suspect.size[0] - x), min(height, suspect.size[1] - y)),
        (track.components[0].frame_index, track.components[-1].frame_index),
        View(pair.frame_index, pair.matched_index, tuple(pair.transform.ravel().tolist()), png),
    )
