"""Mask directories in the DAVIS layout: one PNG per frame, in name order, black where nothing changed."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from forensictool.errors import DataError
from forensictool.media.clip import Size


def read_masks(directory: Path, frame_indices: Iterable[int], size: Size) -> np.ndarray:
    """Return the masks of `frame_indices`, resized to `size` (width, height).

    The result is boolean, (frame_count, height, width), and true where the frame was changed.
    """
    # Shorter names first, so that 2.png precedes 10.png.
    paths = sorted(directory.glob("[!.]*.[pP][nN][gG]"), key=lambda path: (len(path.name), path.name))
    masks = []
    for frame_index in frame_indices:
        if frame_index >= len(paths):
            raise DataError(
                "bad-labels", f"{directory}: it has no mask for frame {frame_index}. Give one PNG per frame."
            )
        try:
            with Image.open(paths[frame_index]) as image:
                masks.append(np.asarray(image.resize(size, Image.Resampling.NEAREST).convert("RGB")).any(2))
        except OSError as error:
            raise DataError("bad-labels", f"{paths[frame_index]}: it is not a PNG. Save it again.") from error
    return np.stack(masks)
