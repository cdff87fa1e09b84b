"""The cost of matching each suspect frame to each original frame near its approximate match.

Frames are compared tile by tile, and each tile's residual is taken relative to its own smallest. A caption
or a forged face fits no frame, and a static background fits all, so neither favors one.
"""

import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.segments import AlignedSegment
from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.timing.thresholds import THRESHOLDS
from forensictool.alignment.timing.transforms import TransformTrack
from forensictool.media.clip import Size
from forensictool.media.proxy import ProxyVideo
from forensictool.media.spool import SpooledChunkList

_BLOCK_FRAMES = 32
_CACHED_BLOCK_COUNT = 256
_TILE_SIDE = 10  # pixels
_MIN_TILE_COUNT, _MAX_TILE_COUNT = 24, 110
_SEARCH_RADIUS_S, _MAX_SEARCH_RADIUS_FRAMES = 1.5, 48
_NOISE_STD = 0.6  # of a band-passed 8-bit frame
_RESIDUAL_FLOOR = 0.004  # of 1 - NCC
_MIN_TOTAL_WEIGHT = 1.0  # attenuates the costs of a frame in which no tile changes over time
_MIN_TEXTURED_TILES = 6
_OUTSIDE, _OMITTED = -1, -2  # columns before or after the original, and where corrupt frames were omitted


@dataclass(frozen=True)
class CostBlock:
    """The costs of consecutive suspect frames against one set of original frames."""

    frames: range  # indices into the suspect's proxy
    columns: np.ndarray  # (column_count,) increasing indices into the original's proxy
    costs: np.ndarray  # (len(frames), column_count) float16
    match_percentages: np.ndarray  # the same shape, uint8: of the textured tiles that correlate
    motion_residuals: np.ndarray  # (len(frames),) 1 - NCC with the best match, where the original changes

    def get_costs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return float32 costs of the broadcast indices; `max_cost` for a column that was not compared."""
        positions = self.columns.searchsorted(columns).clip(max=len(self.columns) - 1)
        costs = self.costs[rows - self.frames.start, positions].astype(np.float32)
        costs = np.where(self.columns[positions] == columns, costs, np.float32(THRESHOLDS.max_cost))
        return np.where(columns == _OMITTED, np.float32(THRESHOLDS.omitted_frame_cost), costs)


class CostVolume:
    """The blocks of a whole suspect. `rows` index the suspect's proxy, and `columns` the original's."""

    def __init__(self, segments: Sequence[AlignedSegment], tracks: Sequence[TransformTrack]) -> None:
        self.suspect, self.original = segments[0].suspect, segments[0].original
        chunks, starts = SpooledChunkList(), []  # a block takes about 400 bytes for each frame
        for block in _compute_blocks(segments, tracks):
            chunks.append(pickle.dumps(block))
            starts.append(block.frames.start)
        self._starts = np.array(starts)
        self._read_block: Callable[[int], CostBlock] = lru_cache(_CACHED_BLOCK_COUNT)(
            lambda index: pickle.loads(chunks[index])
        )
        # The end of each original frame; it precedes the next frame where corrupt frames were omitted.
        self._ends_s = np.array([self.original.get_end_s(index) for index in range(len(self.original))])

    def read_blocks(self) -> Iterator[CostBlock]:
        return map(self._read_block, range(len(self._starts)))

    def find_columns(
        self, original_times_s: np.ndarray, margin_s: float = THRESHOLDS.max_edge_s
    ) -> np.ndarray:
        """Return the frame that the original displays at each time, or a negative value if there is none.

        The frames at either end extend by `margin_s`, because a converter may pad a clip with duplicates.
        """
        times_s = original_times_s + self.original.step_s / 2
        columns = (self.original.times_s.searchsorted(times_s, "right") - 1).clip(0)
        columns[times_s > self._ends_s[columns] + margin_s] = _OMITTED
        first_s, last_s = self.original.times_s[0], self._ends_s[-1]
        columns[(times_s < first_s - margin_s) | (times_s > last_s + margin_s)] = _OUTSIDE
        return columns

    def map_rows(
        self, rows: np.ndarray, time_map: LinearTimeMap, margin_s: float = THRESHOLDS.max_edge_s
    ) -> np.ndarray:
        """Return the column of each of `rows` under `time_map`, as `find_columns` does."""
        return self.find_columns(time_map.to_original_time(self.suspect.times_s[rows]), margin_s)

    def get_costs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the cost of each pair of the increasing `rows` and `columns`, both (N,)."""
        costs = np.empty(len(rows), np.float32)
        for block, part in self.split_rows(rows):
            costs[part] = block.get_costs(rows[part], columns[part])
        return costs

    def get_map_costs(self, rows: np.ndarray, time_map: LinearTimeMap) -> np.ndarray:
        """Return the cost of each of the increasing `rows` under `time_map`."""
        return self.get_costs(rows, self.map_rows(rows, time_map))

    def split_rows(self, rows: np.ndarray) -> Iterator[tuple[CostBlock, slice]]:
        """Yield each block that has some of the increasing `rows`, with their slice of `rows`."""
        indices, starts, counts = np.unique(
            self._starts.searchsorted(rows, "right") - 1, return_index=True, return_counts=True
        )
        for index, start, count in zip(indices, starts, counts, strict=True):
            yield self._read_block(int(index)), slice(start, start + count)


def get_nearby_segments(segments: Sequence[AlignedSegment], frames: range) -> Sequence[AlignedSegment]:
    """Return the `segments` that overlap `frames`, and two more on either side."""
    first = bisect_right(segments, frames.start, key=lambda segment: segment.frames.stop)
    stop = bisect_left(segments, frames.stop, key=lambda segment: segment.frames.start)
    return segments[max(0, first - 2) : stop + 2]


def _compute_blocks(
    segments: Sequence[AlignedSegment], tracks: Sequence[TransformTrack]
) -> Iterator[CostBlock]:
    suspect, original = segments[0].suspect, segments[0].original
    for track in tracks:
        sampler = None
        for rows in batched(track.frames, _BLOCK_FRAMES, strict=False):
            frames = range(rows[0], rows[-1] + 1)
            transforms = track.transforms[frames.start - track.frames.start :][: len(frames)]
            if not sampler or not np.array_equal(sampler.transform, transforms[len(frames) // 2]):
                sampler = _TileSampler(suspect, original, transforms[len(frames) // 2])
            columns = _select_columns(get_nearby_segments(segments, frames), frames)
            suspect_tiles = np.stack(list(map(sampler.sample_suspect, frames, transforms, strict=True)), 1)
            original_tiles = np.stack([sampler.sample_original(column) for column in columns.tolist()], 1)
            yield CostBlock(frames, columns, *_compare_tiles(suspect_tiles, original_tiles))


def _select_columns(segments: Sequence[AlignedSegment], frames: range) -> np.ndarray:
    """Return the original's frames near the time map of any of `segments`, extrapolated to `frames`.

    Those at the suspect's own times are included, because static footage gives an arbitrary time map.
    """
    suspect, original = segments[0].suspect, segments[0].original
    radius_s = min(_SEARCH_RADIUS_S, _MAX_SEARCH_RADIUS_FRAMES * original.step_s)
    times_s, ranges = suspect.times_s[[frames[0], frames[-1]]], []
    for bounds_s in (times_s, *(np.sort(segment.to_original_time(times_s)) for segment in segments)):
        first, last = original.find_nearest_indices(bounds_s + np.array([-radius_s, radius_s]))
        ranges.append(np.arange(first, last + 1))
    return np.unique(np.concatenate(ranges))


def _compare_tiles(suspect_tiles: np.ndarray, original_tiles: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the last three fields of `CostBlock`. The inputs are (tiles, frames, pixels)."""
    nccs = suspect_tiles @ original_tiles.mT
    suspect_counts, original_counts = (
        (np.vecdot(tiles, tiles) > THRESHOLDS.min_tile_ncc).sum(0)
        for tiles in (suspect_tiles, original_tiles)
    )
    textured_counts = np.maximum((suspect_counts[:, None] + original_counts) / 2, _MIN_TEXTURED_TILES)
    fractions = np.minimum((nccs > THRESHOLDS.min_tile_ncc).sum(0) / textured_counts, 1)
    log_residuals = np.log(1 + _RESIDUAL_FLOOR - nccs.clip(0, 1))
    log_residuals -= log_residuals.min(2, keepdims=True)
    weights = np.minimum(log_residuals.mean(2), THRESHOLDS.max_cost) ** 2
    costs = np.einsum("tr,trc->rc", weights / (weights.sum(0) + _MIN_TOTAL_WEIGHT), log_residuals)
    costs = np.minimum(costs - costs.min(1, keepdims=True), THRESHOLDS.max_cost)
    variances = original_tiles.var(1).sum(1) + 1e-6
    residuals = np.average(1 - nccs[:, np.arange(len(costs)), costs.argmin(1)], 0, variances**2)
    return costs.astype(np.float16), (100 * fractions).round().astype(np.uint8), residuals


class _TileSampler:
    """Resamples the area that both proxies show under `transform` to (tiles, pixels) arrays."""

    def __init__(self, suspect: ProxyVideo, original: ProxyVideo, transform: np.ndarray) -> None:
        self._suspect, self.transform = suspect, transform
        polygon = geometry.compute_overlap_polygon(transform)
        if not np.ptp(polygon, axis=0).all():  # a diverged transform leaves no overlap, and matches nothing
            polygon = geometry.CORNERS
        corner, extent = polygon.min(0), np.ptp(polygon, axis=0)
        self._suspect_crop = geometry.make_crop_transform(*corner.tolist(), *extent.tolist())
        self._original_crop = original_crop = transform @ self._suspect_crop
        coverage = geometry.decompose_transform(transform, suspect.size, original.size)
        pixel_count = min(
            coverage.suspect_coverage * suspect.read_gray_frame(0).size,
            coverage.original_coverage * original.read_gray_frame(0).size,
        )
        tile_count = np.clip(pixel_count / _TILE_SIDE**2, _MIN_TILE_COUNT, _MAX_TILE_COUNT)
        grid = extent * suspect.size * np.sqrt(tile_count / (extent * suspect.size).prod())
        width, height = (_TILE_SIDE * np.maximum(grid.round(), 1)).astype(int).tolist()
        self._size = size = width, height
        self.sample_original: Callable[[int], np.ndarray] = lru_cache(256)(
            lambda column: _sample_tiles(original.read_gray_frame(column), original_crop, size)
        )

    def sample_suspect(self, row: int, transform: np.ndarray) -> np.ndarray:
        """Return the tiles of the suspect's frame `row`, whose own transform is `transform`."""
        is_same = np.array_equal(transform, self.transform)
        crop = self._suspect_crop if is_same else np.linalg.inv(transform) @ self._original_crop
        return _sample_tiles(self._suspect.read_gray_frame(row), crop, self._size)


def _sample_tiles(frame: np.ndarray, crop: np.ndarray, size: Size) -> np.ndarray:
    """Return band-passed tiles with a norm near 1 if they are textured, and near 0 if they are flat."""
    smoothed = cv2.GaussianBlur(geometry.warp_image(frame, crop, size).astype(np.float32), (5, 5), 0.8)
    band = smoothed - cv2.blur(smoothed, (7, 7))
    tiles = band.reshape(size[1] // _TILE_SIDE, _TILE_SIDE, -1, _TILE_SIDE).swapaxes(1, 2)
    tiles = tiles.reshape(-1, _TILE_SIDE**2)
    return tiles / np.sqrt(np.vecdot(tiles, tiles) + np.float32((_TILE_SIDE * _NOISE_STD) ** 2))[:, None]
