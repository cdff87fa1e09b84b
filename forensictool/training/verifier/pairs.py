"""Aligned pairs with labels, generated in memory from one group of videos."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.aligner import align_proxies
from forensictool.alignment.overlap import Overlap
from forensictool.alignment.segments import AlignedSegment, LinearSubsegment, merge_subsegments
from forensictool.alignment.spatial import refine_transform, snap_transform
from forensictool.alignment.temporal import fit_time_map
from forensictool.alignment.thresholds import THRESHOLDS
from forensictool.media.clip import Size, limit_size
from forensictool.media.opening import open_clip
from forensictool.media.proxy import ProxyVideo
from forensictool.training.verifier.copies import Copy, encode_original, make_copy
from forensictool.training.verifier.scenes import FRAME_RATE, SCENES, Scene

_SOURCE_SIDE = 288  # pixels; larger than a proxy, so that a crop keeps detail
_MAX_SOURCE_S = 30
_SCREENSHOT_PROBABILITY = 0.4
_PHOTOGRAPH_PROBABILITY = 0.15  # that the original of a screenshot is one frame too
_INDEXED_PROBABILITY = 0.85
_FULL_ALIGNMENT_PROBABILITY = 0.06
_MIN_PHOTOGRAPH_DISTANCE = 0.1  # frame distance; nearer frames count as the same photograph


class AlignedPair(NamedTuple):
    kind: str
    segments: list[AlignedSegment]
    original_times_s: np.ndarray | None  # the true time of each suspect frame; None for a hard negative


def read_video(path: Path, size: Size | None = None) -> np.ndarray:
    """Return the start of `path` as (T, H, W) luma at `FRAME_RATE`, at `size` or else at `_SOURCE_SIDE`."""
    with open_clip(path, 1) as clip:
        size = size or limit_size(clip.size, _SOURCE_SIDE, multiple=2)
        indices = clip.find_frame_indices(np.arange(0, min(clip.duration_s, _MAX_SOURCE_S), 1 / FRAME_RATE))
        frames = {
            frame.index: frame.render_luma(size)
            if frame.render_luma
            else cv2.cvtColor(frame.render(size), cv2.COLOR_RGB2GRAY)
            for frame in clip.read_frames(indices.tolist(), skip_loop_filter=True)
        }
    return np.stack([frames[index] for index in indices if index in frames])


def generate_pairs(
    rng: np.random.Generator, video: np.ndarray, takes: Sequence[np.ndarray]
) -> Iterator[AlignedPair]:
    """Yield one random suspect, aligned with its original and with a hard negative."""
    kind = str(rng.choice(list(SCENES), p=[probability for _, probability in SCENES.values()]))
    is_screenshot = rng.random() < _SCREENSHOT_PROBABILITY and kind != "shared cuts"
    frame_count = 1 if is_screenshot else round(FRAME_RATE * np.exp(rng.uniform(np.log(0.8), np.log(5))))
    scene = SCENES[kind][0](rng, frame_count, video, takes)
    if is_screenshot and kind in ("footage", "slides") and rng.random() < _PHOTOGRAPH_PROBABILITY:
        scene, kind = _select_photographs(scene, rng), "photograph"
    yield from _align_scene(scene, f"{kind}, screenshot" if is_screenshot else kind, rng)


def generate_forged_pair(rng: np.random.Generator, fake: np.ndarray, original: np.ndarray) -> AlignedPair:
    """Return a repost of `fake`, aligned with the frame-aligned `original` that it was made from."""
    [pair] = _align_scene(Scene(fake[: min(len(original), 4 * FRAME_RATE)], original, 0, None), "fake", rng)
    return pair


def _select_photographs(scene: Scene, rng: np.random.Generator) -> Scene:
    """Reduce both originals to one frame. The hard negative is then another photograph of a burst."""
    other = scene.hard_negative
    if other is not None:
        other = other[[rng.integers(len(other))]]
        first, second = (encode_original(frames, rng, False) for frames in (scene.excerpt, other))
        if (
            Overlap(first, second, geometry.IDENTITY).compute_distances([0], [0]).item()
            < _MIN_PHOTOGRAPH_DISTANCE
        ):
            other = None
    return Scene(scene.excerpt, scene.excerpt, 0, other)


def _align_scene(scene: Scene, kind: str, rng: np.random.Generator) -> Iterator[AlignedPair]:
    copy = make_copy(scene.excerpt, rng)
    is_indexed, is_full = rng.random(2) < (_INDEXED_PROBABILITY, _FULL_ALIGNMENT_PROBABILITY)
    true_times_s = copy.excerpt_times_s + scene.start_index / FRAME_RATE
    for frames, times_s in (scene.original, true_times_s), (scene.hard_negative, None):
        if frames is None:
            continue
        original = encode_original(frames, rng, is_indexed)
        if is_full:
            seed_times_s = np.append(true_times_s[0], np.arange(0, original.duration_s, 3))
            seeds = np.column_stack([0 * seed_times_s, seed_times_s, np.arange(len(seed_times_s))])
            subsegments = align_proxies(copy.proxy, original, seeds)
        else:
            subsegments = _align_from_known_transform(copy, original)
        yield AlignedPair(kind, merge_subsegments(copy.proxy, original, subsegments), times_s)


def _align_from_known_transform(copy: Copy, original: ProxyVideo) -> list[LinearSubsegment]:
    """Align as `align_proxies` does, but skip the search for an initial transform, which is its main cost."""
    suspect, transforms = copy.proxy, [copy.transform]
    rows, columns = range(len(suspect)), range(len(original))
    matrices = [Overlap(suspect, original, copy.transform).compute_distances(rows, columns)]
    row = len(suspect) // 2
    is_identity = np.array_equal(copy.transform, geometry.IDENTITY)
    if not is_identity or matrices[0][row].min() > THRESHOLDS.max_aligned_distance:
        frames = suspect.read_gray_frame(row), original.read_gray_frame(int(matrices[0][row].argmin()))
        refined = refine_transform(*frames, copy.transform, (3, 1.5, 1))
        transforms.append(snap_transform(refined, THRESHOLDS.max_duplicate_displacement))
        matrices.append(Overlap(suspect, original, transforms[1]).compute_distances(rows, columns))
    intervals_s = suspect.step_s, original.step_s
    time_maps = fit_time_map(np.stack(matrices), suspect.times_s, original.times_s, intervals_s, None)
    subsegments, start = [], 0
    for time_map, group in groupby(time_maps):
        stop = start + len(list(group))
        if time_map:
            matched_indices = original.find_nearest_indices(
                time_map.to_original_time(suspect.times_s[start:stop])
            )
            transform = transforms[time_map.transform_index]
            subsegments.append(LinearSubsegment(range(start, stop), time_map, transform, matched_indices))
        start = stop
    return subsegments
