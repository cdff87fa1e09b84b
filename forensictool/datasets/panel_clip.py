"""Reading one panel of a file as a clip of its own, with no re-encoding."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from forensictool.datasets.example import WHOLE_FILE, Panel, Region
from forensictool.errors import InputError
from forensictool.media.clip import Clip, Frame, Size
from forensictool.media.opening import open_clip


class PanelClip(Clip):
    """A view of `panel` in `parent`, which it closes. Pixels, indices and times start at the panel's origin.

    Raises `InputError` if no frame of `parent` starts in the panel's time span.
    """

    def __init__(self, parent: Clip, panel: Panel) -> None:
        first_index, stop_index = np.searchsorted(
            parent.times_s + 1e-6, [panel.start_s, panel.end_s]
        ).tolist()
        if first_index >= stop_index:
            raise InputError(
                "no-picture",
                f"{parent.path}: it lasts {parent.duration_s:g} s, and has no frame from {panel.start_s:g} s "
                f"to {panel.end_s:g} s. Correct `start_s` and `end_s`.",
            )
        x, y, width, height = panel.region
        self._parent, self._first_index, self._region = parent, first_index, panel.region
        columns = _to_pixel_slice(x, width, parent.size[0])
        rows = _to_pixel_slice(y, height, parent.size[1])
        first_time_s = float(parent.times_s[first_index])
        media = replace(
            parent.media,
            size=(columns.stop - columns.start, rows.stop - rows.start),
            duration_s=parent.get_end_s(stop_index - 1) - first_time_s,
            frames=stop_index - first_index,
        )
        keyframe_indices = parent.keyframe_indices[parent.keyframe_indices < stop_index] - first_index
        probe = replace(
            parent.probe,
            media=media,
            times_s=parent.times_s[first_index:stop_index] - first_time_s,
            keyframe_indices=np.unique(keyframe_indices.clip(0)),
        )
        super().__init__(probe)

    def close(self) -> None:
        self._parent.close()

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._parent.warnings

    def read_frames(self, frame_indices: Iterable[int], *, skip_loop_filter: bool = False) -> Iterator[Frame]:
        parent_indices = [self._first_index + index for index in frame_indices if 0 <= index < len(self)]
        for frame in self._parent.read_frames(parent_indices, skip_loop_filter=skip_loop_filter):
            index = frame.index - self._first_index
            render = partial(self._render_region, frame)
            yield Frame(index, float(self.times_s[index]), frame.is_corrupt, render, frame.qp)

    def _render_region(self, frame: Frame, size: Size) -> np.ndarray:
        return resize_region(crop_region(frame.render(self._parent.size), self._region), size)


def crop_region(rgb: np.ndarray, region: Region) -> np.ndarray:
    """Return a copy of `region` of the H×W×3 frame `rgb`. A view would keep the whole frame in memory."""
    x, y, width, height = region
    return rgb[_to_pixel_slice(y, height, rgb.shape[0]), _to_pixel_slice(x, width, rgb.shape[1])].copy()


def resize_region(rgb: np.ndarray, size: Size) -> np.ndarray:
    """Return the H×W×3 image `rgb` at `size`, which is (width, height)."""
    interpolation = cv2.INTER_AREA if size[0] < rgb.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(rgb, size, interpolation=interpolation)


def select_panel(clip: Clip, panel: Panel) -> Clip:
    """Return a view of `panel` in `clip`, or `clip` itself for the whole file."""
    return clip if panel == WHOLE_FILE else PanelClip(clip, panel)


def open_panel(path: Path, panel: Panel) -> Clip:
    """Open `panel` of the file `path`, with one decoder thread. Raises `InputError`."""
    return select_panel(open_clip(path, threads=1), panel)


def _to_pixel_slice(offset: float, length: float, pixel_count: int) -> slice:
    """Convert fractions to pixels. Equal `length` gives equal size, so paired panels need no resampling."""
    size = min(max(round(length * pixel_count), 1), pixel_count)
    start = min(round(offset * pixel_count), pixel_count - size)
    return slice(start, start + size)
