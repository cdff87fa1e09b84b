"""Comparing the detail of two copies at equal spatial frequencies of the scene, whatever their sizes."""

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.clustering.thresholds import THRESHOLDS

_TILES_PER_SIDE = 5  # along the reference's shorter side
_MAX_TILE_COUNT = 12
_MIN_TILE_PIXELS = 8
_BAND_EDGES = np.append(1, 4 * 2 ** np.arange(0, 6.5, 0.5))  # cycles per tile
_BAND_CENTERS = np.sqrt(_BAND_EDGES[1:] * _BAND_EDGES[:-1])
BAND_COUNT = len(_BAND_CENTERS) - 1  # the lowest band only gives the contrast
_MAX_RESOLVED_FREQUENCY = 0.41  # cycles per pixel, at a band's center


def count_resolved_bands(side_pixels: float) -> int:
    """Return how many bands a copy can hold that has `side_pixels` along the reference's shorter side."""
    return int(np.sum(_BAND_CENTERS[1:] <= _MAX_RESOLVED_FREQUENCY * side_pixels / _TILES_PER_SIDE))


def compare_detail(
    frame: np.ndarray, reference: np.ndarray, transform: np.ndarray, is_valid: np.ndarray
) -> np.ndarray:
    """Return (tile_count, BAND_COUNT): the level of `frame` above that of `reference`, in dB.

    Both are grayscale at their own size, and neither is resampled, which would blur it. `transform` maps
    `frame` to `reference`. `is_valid` is a mask of any size over `frame`, of the area that both show.
    """
    to_pixels = geometry.make_pixel_transform(geometry.get_image_size(frame))
    to_reference = (
        geometry.make_pixel_transform(geometry.get_image_size(reference))
        @ transform
        @ np.linalg.inv(to_pixels)
    )
    side = min(reference.shape) / _TILES_PER_SIDE
    tile_size = side / np.linalg.norm(to_reference[:2, :2] / to_reference[2, 2], axis=0)  # pixels of `frame`
    if min(side, *tile_size) < _MIN_TILE_PIXELS:
        return np.zeros((0, BAND_COUNT))
    mask_scale = np.divide(is_valid.shape, frame.shape)[::-1]
    kernel = np.ones(np.ceil(tile_size * mask_scale).astype(int)[::-1], np.uint8)
    is_center = cv2.erode(is_valid.astype(np.uint8), kernel, borderValue=0)
    columns, rows = (
        np.arange(0, length, step / 2) for length, step in zip(frame.shape[::-1], tile_size, strict=True)
    )
    centers = np.array(
        [(x, y) for y in rows for x in columns if is_center[int(y * mask_scale[1]), int(x * mask_scale[0])]]
    )
    if not len(centers):
        return np.zeros((0, BAND_COUNT))
    tile_pairs = [
        (_cut_tile(frame, center, tile_size), _cut_tile(reference, reference_center, np.full(2, side)))
        for center, reference_center in zip(
            centers, geometry.transform_points(to_reference, centers), strict=True
        )
    ]
    tile_pairs.sort(key=lambda pair: -min(tile.std() for tile, _ in pair))
    powers = np.array(
        [[_compute_band_powers(*tile) for tile in pair] for pair in tile_pairs[:_MAX_TILE_COUNT]]
    )
    contrast = (powers[:, 0, :1] + 1) / (powers[:, 1, :1] + 1)
    floor = THRESHOLDS.detail_floor
    return 10 * np.log10((powers[:, 0, 1:] / contrast + floor) / (powers[:, 1, 1:] + floor))


def _cut_tile(frame: np.ndarray, center: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tile of `size` (width, height) at `center`, and its first pixel and step, in tiles."""
    pixel_counts = np.ceil(size).astype(int)
    corner = np.maximum(0, np.minimum(np.ceil(center - size / 2), frame.shape[::-1] - pixel_counts)).astype(
        int
    )
    tile = frame[corner[1] :, corner[0] :][: pixel_counts[1], : pixel_counts[0]]
    return tile, np.array([(corner - center) / size, 1 / size])


def _compute_band_powers(tile: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return the variance of the Hann-windowed `tile` in each band."""
    (left, top), (x_step, y_step) = grid
    height, width = tile.shape
    window = np.outer(
        np.cos(np.pi * (top + y_step * np.arange(height))) ** 2,
        np.cos(np.pi * (left + x_step * np.arange(width))) ** 2,
    )
    spectrum = np.fft.rfft2((tile - np.average(tile, weights=window)) * window)
    frequencies = np.hypot(np.fft.fftfreq(height, y_step)[:, None], np.fft.rfftfreq(width, x_step))
    power = np.abs(spectrum) ** 2 / (tile.size * np.sum(window**2))
    power[:, 1:] *= 2
    # Each frequency is split between two bands, so that rounding the tile's size moves no power abruptly.
    centers = _BAND_CENTERS
    positions = np.interp(frequencies, centers, np.arange(len(centers))).ravel()
    lower, upper_share = positions.astype(int), positions % 1
    return (
        np.bincount(lower, power.ravel() * (1 - upper_share), len(centers) + 1)
        + np.bincount(lower + 1, power.ravel() * upper_share, len(centers) + 1)
    )[:-1]
