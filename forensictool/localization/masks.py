"""Rendering the change mask of each suspect frame."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from forensictool.alignment import geometry
from forensictool.concurrency import map_in_threads
from forensictool.localization.components import ConnectedComponent
from forensictool.media.clip import Clip, Size
from forensictool.media.outputs import prepare_output_directory
from forensictool.records import Edit

_FAST_PNG_OPTIONS = (cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
_FULL_FRAME_KINDS = ("insert", "replace", "rotate", "mirror")


def resize_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    """Return `mask`, (H, W) uint8 of 0 and 255, at `size`. Downscaling keeps regions of any size."""
    if size == geometry.get_image_size(mask):
        return mask
    is_downscaled = size[0] < mask.shape[1]
    resized = cv2.resize(mask, size, interpolation=cv2.INTER_AREA if is_downscaled else cv2.INTER_LINEAR)
    return cv2.threshold(resized, 0 if is_downscaled else 127, 255, cv2.THRESH_BINARY)[1]


class MaskRenderer:
    """Masks of `components`, and full-frame masks where one of `edits` replaces or reorients frames."""

    def __init__(
        self,
        suspect: Clip,
        compared_size: Size,
        components: Iterable[ConnectedComponent],
        edits: Sequence[Edit],
    ) -> None:
        self._output_size, self._compared_size = suspect.size, compared_size
        self._components: dict[int, list[ConnectedComponent]] = defaultdict(list)
        for component in components:
            self._components[component.frame_index].append(component)
        self._fill_values = np.zeros(len(suspect), np.uint8)
        for edit in edits:
            if edit.suspect_frames and edit.kind in _FULL_FRAME_KINDS:
                self._fill_values[edit.suspect_frames[0] : edit.suspect_frames[1] + 1] = 255

    def render_mask(self, frame_index: int, size: Size) -> np.ndarray:
        """Return an (H, W) uint8 mask at `size`: 255 where altered."""
        if frame_index not in self._components:
            return np.full(size[::-1], self._fill_values[frame_index])
        mask = np.full(self._compared_size[::-1], self._fill_values[frame_index])
        for component in self._components[frame_index]:
            component.draw_mask(mask)
        return resize_mask(mask, size)

    def write_masks(self, output_directory: Path, threads: int) -> None:
        """Write one PNG per frame at the suspect's size, named by frame index."""

        def encode_png(mask: np.ndarray) -> bytes:
            return cv2.imencode(".png", mask, _FAST_PNG_OPTIONS)[1].tobytes()

        @lru_cache
        def encode_uniform_mask(value: np.uint8) -> bytes:
            return encode_png(np.full(self._output_size[::-1], value))

        def encode_mask(frame_index: int) -> bytes:
            if frame_index in self._components:
                return encode_png(self.render_mask(frame_index, self._output_size))
            return encode_uniform_mask(self._fill_values[frame_index])

        with prepare_output_directory(output_directory):
            for frame_index, png in enumerate(
                map_in_threads(encode_mask, range(len(self._fill_values)), threads)
            ):
                (output_directory / f"{frame_index:06d}.png").write_bytes(png)
