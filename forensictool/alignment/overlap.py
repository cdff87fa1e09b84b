"""Frame descriptors of the area that a suspect and an original both show."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from forensictool.alignment import geometry
from forensictool.alignment.spatial import normalize_local_contrast
from forensictool.alignment.thresholds import THRESHOLDS
from forensictool.media.proxy import ProxyVideo

_DEFAULT_PIXEL_COUNT = 2400


class Overlap:
    """The common area of two proxies under `transform`, resampled to about `pixel_count` pixels.

    A frame's descriptor is its contrast-normalized pixels inside `valid_mask`, which leaves out
    `excluded_mask`, a boolean image of the suspect's frame.
    """

    def __init__(
        self,
        suspect: ProxyVideo,
        original: ProxyVideo,
        transform: np.ndarray,
        pixel_count: int = _DEFAULT_PIXEL_COUNT,
        excluded_mask: np.ndarray | None = None,
    ) -> None:
        polygon = geometry.compute_overlap_polygon(transform)
        corner, extent = polygon.min(0), np.ptp(polygon, axis=0)
        full_size = extent * suspect.size
        scaled_size = np.maximum(full_size * np.sqrt(pixel_count / full_size.prod()), 8)
        width, height = scaled_size.round().astype(int).tolist()
        self.size = width, height
        suspect_crop = geometry.make_crop_transform(*corner.tolist(), *extent.tolist())
        original_crop = transform @ suspect_crop
        self.valid_mask = geometry.compute_valid_mask(original_crop, self.size, 1)
        if excluded_mask is not None:
            is_included = geometry.warp_image(excluded_mask.astype(np.float32), suspect_crop, self.size) < 0.5
            if (self.valid_mask & is_included).any():
                self.valid_mask &= is_included
        self._sources: dict[str, tuple[ProxyVideo, np.ndarray]] = {
            "suspect": (suspect, suspect_crop),
            "original": (original, original_crop),
        }
        self._get_descriptor = lru_cache(2048)(self._compute_descriptor)

    def get_suspect_descriptors(self, indices: Iterable[int]) -> np.ndarray:
        """Return (frames, pixels) descriptors of the suspect proxy's frames at `indices`."""
        return np.stack([self._get_descriptor("suspect", int(index)) for index in indices])

    def get_original_descriptors(self, indices: Iterable[int]) -> np.ndarray:
        """Return (frames, pixels) descriptors of the original proxy's frames at `indices`."""
        return np.stack([self._get_descriptor("original", int(index)) for index in indices])

    def compute_distances(
        self, suspect_indices: Iterable[int], original_indices: Iterable[int]
    ) -> np.ndarray:
        """Return (suspect frames, original frames) distances: 0 if equal, about 1 if unrelated."""
        suspect = self.get_suspect_descriptors(suspect_indices)
        original = self.get_original_descriptors(original_indices)
        energy = (suspect**2).sum(1)[:, None] + (original**2).sum(1)
        energy_floor = THRESHOLDS.min_texture_energy * suspect.shape[1]
        return np.maximum(energy - 2 * suspect @ original.T, 0) / (energy + energy_floor)

    def _compute_descriptor(self, source: str, index: int) -> np.ndarray:
        proxy, crop = self._sources[source]
        cropped = geometry.warp_image(proxy.read_gray_frame(index), crop, self.size)
        return normalize_local_contrast(cropped, 0.7)[self.valid_mask]
