"""Tile-wise measurements of how an aligned segment agrees with the original.

Another recording of a scene has the same background but different motion. So motion is measured within
shots, and each probe frame is also compared with control frames at other times of the original.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.overlap import Overlap
from forensictool.alignment.screenshots import prepare_screenshot
from forensictool.alignment.segments import AlignedSegment
from forensictool.alignment.temporal import LinearTimeMap
from forensictool.alignment.thresholds import THRESHOLDS, VERIFICATION_THRESHOLDS
from forensictool.media.clip import limit_size
from forensictool.media.proxy import INDEX_FPS, MAX_PROXY_SIDE, ProxyVideo

# Named 1-D arrays. Those whose names share a prefix have one entry for each tile of each shot ("motion"),
# each pair of consecutive frames ("step"), each tile of each probe frame ("probe") or each probe ("peak").
type Table = dict[str, np.ndarray]

_WINDOW_FRAMES = 16
_MAX_WINDOWS = 12
_SAMPLE_INTERVAL_S = 0.11
_COARSE_PIXEL_COUNT, _MAX_FINE_PIXEL_COUNT = 2400, 12000
_TILE_COUNT = 64
_CONTROL_OFFSETS_S = np.array([0.35, 0.8, 1.6])
_MIN_FRAMES_FOR_TWO_PROBES = 6
_PEAK_KERNEL_SIZE = 5, 5


class Measurements(NamedTuple):
    """The tables of one or more segments, at a low resolution and at that of the less detailed proxy."""

    coarse: Table
    fine: Table
    frame_count: int  # compared frames, excluding blank ones
    cut_count: int
    overlay_fraction: float  # of a screenshot's area that was not compared


def measure_segment(segment: AlignedSegment) -> Measurements | None:
    """Return the measurements of up to `_MAX_WINDOWS` windows of `segment`, or None if all are blank."""
    mask = None
    if len(segment.suspect) == 1:
        segment, mask = prepare_screenshot(segment)
    windows = list(_split_into_windows(segment))
    parts = []
    for transform, rows, columns in windows[:: -(-len(windows) // _MAX_WINDOWS)]:
        coarse = Overlap(segment.suspect, segment.original, transform, _COARSE_PIXEL_COUNT, mask)
        descriptors = _stack_descriptors(coarse, rows, columns)
        is_textured = (descriptors**2).mean(2).min(0) > THRESHOLDS.min_texture_energy
        if not is_textured.any():
            continue
        rows, columns = rows[is_textured], columns[is_textured]
        shots = _split_into_shots(descriptors[:, is_textured])
        fine = Overlap(
            segment.suspect, segment.original, transform, _count_fine_pixels(segment, transform), mask
        )
        coarse_table, fine_table = (
            _measure_window(overlap, segment.original, rows, columns, shots) for overlap in (coarse, fine)
        )
        parts.append(
            Measurements(
                coarse_table, fine_table, len(rows), len(shots) - 1, 0 if mask is None else mask.mean()
            )
        )
    return pool_measurements(parts) if parts else None


def pool_measurements(parts: Sequence[Measurements]) -> Measurements:
    return Measurements(
        _concatenate_tables(part.coarse for part in parts),
        _concatenate_tables(part.fine for part in parts),
        sum(part.frame_count for part in parts),
        sum(part.cut_count for part in parts),
        max(part.overlay_fraction for part in parts),
    )


def sample_frame_pairs(
    suspect_times_s: np.ndarray, original: ProxyVideo, time_map: LinearTimeMap
) -> tuple[np.ndarray, np.ndarray]:
    """Return the original's frame index for each of `suspect_times_s`, and the positions to compare.

    Those are the positions with the smallest timing error in each sampling interval, in increasing order.
    """
    mapped_times_s = time_map.to_original_time(suspect_times_s)
    matched_indices = original.find_nearest_indices(mapped_times_s)
    matched_times_s = original.times_s[matched_indices]
    order = np.abs(matched_times_s - mapped_times_s).argsort(kind="stable")
    bins = (matched_times_s if time_map.speed else suspect_times_s) // _SAMPLE_INTERVAL_S
    return matched_indices, np.sort(order[np.unique(bins[order], return_index=True)[1]])


def _split_into_windows(segment: AlignedSegment) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each window's transform, and its frame indices in the suspect and in the original.

    Frames are paired by the time map alone: nearest-neighbor pairing would inflate a hard negative's score.
    """
    for subsegment in segment.subsegments:
        rows = np.array(subsegment.frames)
        columns, sampled = sample_frame_pairs(
            segment.suspect.times_s[rows], segment.original, subsegment.time_map
        )
        for part in np.array_split(sampled, -(-len(sampled) // _WINDOW_FRAMES)):
            yield subsegment.transform, rows[part], columns[part]


def _split_into_shots(descriptors: np.ndarray) -> list[np.ndarray]:
    """Return the frame positions of each shot in `descriptors`, (2, frames, pixels).

    A cut that both clips have would otherwise dominate their motion, and correlate it.
    """
    positions = np.arange(descriptors.shape[1])
    if len(positions) < 3:
        return [positions]
    thresholds = VERIFICATION_THRESHOLDS
    steps = (np.diff(descriptors, axis=1) ** 2).mean(2) / (2 * (descriptors**2).mean((1, 2)))[:, None]
    typical_steps = np.quantile(steps, 0.5, axis=1, keepdims=True, method="lower")
    is_cut = steps > np.maximum(thresholds.min_cut_distance, thresholds.min_cut_ratio * typical_steps)
    return np.split(positions, np.flatnonzero(is_cut.any(0)) + 1)


def _count_fine_pixels(segment: AlignedSegment, transform: np.ndarray) -> int:
    """Return the overlap's pixel count in the proxy that has fewer, since upscaling adds no detail."""
    sizes = [limit_size(proxy.size, MAX_PROXY_SIDE) for proxy in (segment.suspect, segment.original)]
    parameters = geometry.decompose_transform(transform, sizes[0], sizes[1])
    counts = np.prod(sizes, axis=1) * (parameters.suspect_coverage, parameters.original_coverage)
    return int(np.clip(counts.min(), _COARSE_PIXEL_COUNT, _MAX_FINE_PIXEL_COUNT))


def _stack_descriptors(overlap: Overlap, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.stack([overlap.get_suspect_descriptors(rows), overlap.get_original_descriptors(columns)])


def _concatenate_tables(tables: Iterable[Table]) -> Table:
    columns: dict[str, list[np.ndarray]] = {}
    for table in tables:
        for name, values in table.items():
            columns.setdefault(name, []).append(values)
    return {name: np.concatenate(parts) for name, parts in columns.items()}


class _TileGrid:
    """About `_TILE_COUNT` square tiles over the pixels of `valid_mask`, (H, W)."""

    def __init__(self, valid_mask: np.ndarray) -> None:
        height, width = valid_mask.shape
        side = np.sqrt(height * width / _TILE_COUNT)
        row_count, column_count = max(1, round(height / side)), max(1, round(width / side))
        y, x = np.nonzero(valid_mask)
        self._labels = y * row_count // height * column_count + x * column_count // width
        self._pixel_counts = np.bincount(self._labels)
        self.areas = self._pixel_counts / len(self._labels)  # fractions of the valid area

    def average_pixels(self, values: np.ndarray) -> np.ndarray:
        """Return each tile's mean of `values`, (pixels,)."""
        return np.bincount(self._labels, values) / np.maximum(self._pixel_counts, 1)


def _measure_window(
    overlap: Overlap, original: ProxyVideo, rows: np.ndarray, columns: np.ndarray, shots: list[np.ndarray]
) -> Table:
    grid, descriptors = _TileGrid(overlap.valid_mask), _stack_descriptors(overlap, rows, columns)
    count = len(rows)
    probes = [count // 4, 3 * count // 4] if count >= _MIN_FRAMES_FOR_TWO_PROBES else [count // 2]
    return _concatenate_tables(
        [
            *(_measure_motion(grid, descriptors[:, shot]) for shot in shots),
            *(
                _measure_probe(grid, overlap, original, descriptors[0, probe], columns[probe])
                | {"probe_weight": grid.areas * count / len(probes)}
                for probe in probes
            ),
        ]
    )


def _measure_motion(grid: _TileGrid, descriptors: np.ndarray) -> Table:
    """Return the second moments of one shot's `descriptors`, (2, frames, pixels): suspect, original."""
    frame_count = descriptors.shape[1]
    centered = descriptors - descriptors.mean(1, keepdims=True)
    ramp = np.linspace(-1, 1, frame_count, dtype=np.float32)
    detrended = centered - ramp[:, None] * (ramp @ centered)[:, None] / (ramp @ ramp)
    table = {"motion_weight": grid.areas * frame_count}
    for name, (suspect, original) in ("frame", descriptors), ("centered", centered), ("detrended", detrended):
        for moment, factors in _list_moments(suspect, original):
            table[f"motion_{name}_{moment}"] = grid.average_pixels(
                np.einsum("tp,tp->p", *factors) / frame_count
            )
    for moment, factors in _list_moments(*np.diff(descriptors, axis=1)):
        table[f"step_{moment}"] = np.einsum("tp,tp->t", *factors) / descriptors.shape[2]
    return table


def _list_moments(
    suspect: np.ndarray, original: np.ndarray
) -> list[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    return [
        ("suspect", (suspect, suspect)),
        ("original", (original, original)),
        ("cross", (suspect, original)),
    ]


def _measure_probe(
    grid: _TileGrid, overlap: Overlap, original: ProxyVideo, probe: np.ndarray, column: int
) -> Table:
    """Compare the suspect's descriptor `probe` with the original's frame `column`, and with other times."""
    time_s = original.times_s[column]
    matched = overlap.get_original_descriptors([column])[0]
    difference = probe - matched
    matched_residual = grid.average_pixels(difference**2)

    def measure_frames(offsets_s: np.ndarray) -> np.ndarray:
        """Return (frames, 2, tiles): each frame's squared change, and its product with `difference`."""
        indices = sorted(set(original.find_nearest_indices(time_s + offsets_s).tolist()) - {column})
        changes = overlap.get_original_descriptors(indices) - matched if indices else []
        moments = [
            [grid.average_pixels(change * other) for other in (change, difference)] for change in changes
        ]
        return np.reshape(moments, (len(indices), 2, len(grid.areas)))

    # A store keeps `INDEX_FPS` frames a second, so the probe may lie between the match and a neighbor.
    speeds, products = measure_frames(np.array([-1, 1]) / INDEX_FPS).swapaxes(0, 1)
    blends = np.clip(products / (speeds + 1e-6), 0, 0.5)
    residual = matched_residual - (2 * blends * products - blends**2 * speeds).max(0, initial=0)
    sides = [side for sign in (-1, 1) if len(side := measure_frames(sign * _CONTROL_OFFSETS_S))]
    activity = margin = np.zeros_like(residual)
    if sides:
        # The quieter side is in the probe's shot, even if the other is past a cut.
        activity = np.min([np.median(side[:, 0], 0) for side in sides], 0)
        changes, products = np.concatenate(sides).swapaxes(0, 1)
        # The margin is 1 if the probe differs only by noise, and negative if a control frame fits better.
        margin = ((changes - 2 * products) / (changes + 1e-3)).min(0)

    def measure_peak(values: np.ndarray) -> np.ndarray:
        image = np.zeros(overlap.valid_mask.shape, np.float32)
        image[overlap.valid_mask] = values
        return cv2.blur(image, _PEAK_KERNEL_SIZE).max(keepdims=True).ravel()

    return {
        "probe_residual": np.maximum(residual, 0),
        "probe_activity": activity,
        "probe_speed": speeds.max(0, initial=0),
        "probe_margin": margin,
        "probe_suspect": grid.average_pixels(probe**2),
        "probe_original": grid.average_pixels(matched**2),
        "peak_residual": measure_peak(difference**2),
        "peak_missing": measure_peak(-matched * difference),  # replaced text has it, and added text does not
    }
