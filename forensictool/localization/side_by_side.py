"""Writing a video of the suspect, the aligned original and the change mask, side by side."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from forensictool import files, progress
from forensictool.alignment import geometry
from forensictool.errors import OutputError
from forensictool.localization.frame_pairs import get_working_size, warp_original
from forensictool.localization.masks import MaskRenderer
from forensictool.media.clip import Clip
from forensictool.media.frame_reader import BufferedFrameReader

_TIME_BASE = Fraction(1, 90_000)
_LABEL_HEIGHT = 26
_RED = np.array([255, 30, 30], np.uint8)


def overlay_mask(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `rgb`, (H, W, 3), blended with red where `mask`, (H, W) uint8, is above 127."""
    return np.where(mask[..., None] > 127, rgb // 2 + _RED // 2, rgb)


def write_side_by_side(
    path: Path,
    suspect: Clip,
    original: Clip,
    matched_indices: np.ndarray,
    transforms: np.ndarray,
    masks: MaskRenderer,
) -> None:
    """Write `path` as H.264 in 4:2:0, which every browser plays.

    For each suspect frame, `matched_indices` holds the original's frame index, or -1 if it was not
    compared, and `transforms` holds the 3×3 transform.
    """
    size, reader = get_working_size(suspect), BufferedFrameReader(original)
    try:
        with (
            files.write_atomically(path) as temporary_path,
            temporary_path.open("w+b") as file,
            av.open(file, "w", "mp4") as container,
            progress.start_task(f"Writing {path.name}", len(suspect)) as advance,
        ):
            stream = container.add_stream("libx264", 25, {"crf": "18", "preset": "veryfast"})
            stream.cctx.time_base = _TIME_BASE
            for frame in suspect.read_frames(range(len(suspect))):
                suspect_rgb, matched_index = frame.render(size), int(matched_indices[frame.index])
                aligned_rgb = np.zeros_like(suspect_rgb)
                if matched_index >= 0 and (original_frame := reader.read_frame(matched_index)):
                    transform = transforms[frame.index].astype(float)
                    source = original_frame.render(
                        geometry.compute_source_size(original.size, transform, size)
                    )
                    aligned_rgb = (
                        warp_original(source, transform, size)
                        * geometry.compute_valid_mask(transform, size)[..., None]
                    )
                panels = {
                    f"Suspect, frame {frame.index}": suspect_rgb,
                    f"Original, frame {matched_index}" if matched_index >= 0 else "Not compared": aligned_rgb,
                    "Changes in red": overlay_mask(suspect_rgb, masks.render_mask(frame.index, size)),
                }
                output_frame = av.VideoFrame.from_ndarray(
                    np.hstack([_add_label(rgb, label) for label, rgb in panels.items()]), "rgb24"
                )
                if not stream.cctx.is_open:
                    stream.cctx.width, stream.cctx.height = output_frame.width, output_frame.height
                output_frame.pts, output_frame.time_base = round(frame.time_s / _TIME_BASE), _TIME_BASE
                container.mux(stream.encode(output_frame))
                advance(1)
            container.mux(stream.encode(None))
    except OSError as error:
        raise OutputError(
            "unwritable", f"{path}: cannot write the video ({error.strerror}). Choose another path."
        ) from error


def _add_label(rgb: np.ndarray, label: str) -> np.ndarray:
    """Also pads both sides to an even length, which 4:2:0 requires."""
    height, width = rgb.shape[:2]
    panel = cv2.copyMakeBorder(rgb, _LABEL_HEIGHT, height % 2, 0, 2 + width % 2, cv2.BORDER_CONSTANT)
    return cv2.putText(panel, label, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
