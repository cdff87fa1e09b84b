"""Seeded splices and removals with exact masks. They share no code with the training synthesis."""

import random
import zlib
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image, ImageDraw

from forensictool import files
from forensictool.evaluation.ffmpeg_program import apply_filter_graph
from forensictool.media.clip import Size, limit_size
from forensictool.media.opening import open_clip

KINDS = ("splice", "removal")
_MAX_FRAME_COUNT = 36
_TRIMMED_FRAME_COUNT = 6  # removed from the start of a repost
_REPOST_CROP = 0.08, 0.05, 0.86, 0.88  # a repost's left, top, width and height, as fractions of the frame
_MIN_REGION_STD = 12  # 8-bit intensity; inpainting a uniform region changes nothing


@dataclass(frozen=True, eq=False)
class Forgery:
    """A forged clip with its ground truth."""

    path: Path
    original: Path
    kind: str
    reposted: bool
    masks: np.ndarray  # boolean, (frame_count, height, width)


def create_forgeries(original: Path, donor: Path, kind: str, output_directory: Path) -> list[Forgery]:
    """Forge a moving region of `original`, and write two clips to `output_directory`.

    `kind` is "splice", which pastes from `donor`, or "removal", which inpaints. The first clip is
    encoded at CRF 18. The second is its repost: trimmed, cropped, rescaled and encoded at CRF 28.
    """
    seed = zlib.crc32(ascii((original.parts[-3:], kind)).encode())
    rng = random.Random(seed)
    with open_clip(original, 1) as clip, open_clip(donor, 1) as donor_clip:
        size, frame_rate = (
            limit_size(clip.size, 1280, multiple=2),
            max(1, round(1 / (clip.frame_duration_s or 1))),
        )
        frames = [frame.render(size) for frame in clip.read_frames(range(min(_MAX_FRAME_COUNT, len(clip))))]
        donor_frames = [
            frame.render(size)
            for frame in donor_clip.read_frames(range(min(_MAX_FRAME_COUNT, len(donor_clip))))
        ]
    for _ in range(20):
        masks = _generate_moving_masks(size, len(frames), rng)
        if frames[0][masks[0]].std(0).mean() > _MIN_REGION_STD:
            break
    path = output_directory / f"{seed:08x}.mp4"
    if not path.exists():
        with files.write_atomically(path) as temporary_path, av.open(temporary_path, "w") as container:
            stream = container.add_stream("libx264", frame_rate, {"crf": "18", "preset": "veryfast"})
            stream.cctx.width, stream.cctx.height = size
            for frame_index, (rgb, mask) in enumerate(zip(frames, masks, strict=True)):
                content = (
                    donor_frames[min(frame_index, len(donor_frames) - 1)]
                    if kind == "splice"
                    else _inpaint_region(rgb, mask)
                )
                forged = av.VideoFrame.from_ndarray(np.where(mask[..., None], content, rgb), "rgb24")
                container.mux(stream.encode(forged))
            container.mux(stream.encode(None))
    x, y, width, height = (
        round(fraction * side / 2) * 2 for fraction, side in zip(_REPOST_CROP, size * 2, strict=True)
    )
    trimmed_count = min(_TRIMMED_FRAME_COUNT, len(frames) - 1)
    graph = f"trim=start_frame={trimmed_count},setpts=PTS-STARTPTS,crop={width}:{height}:{x}:{y}"
    reposted = apply_filter_graph(
        path, f"{graph},scale=trunc(iw*0.4)*2:-2", output_directory / f"{seed:08x}-reposted.mp4", 28
    )
    repost_masks = masks[trimmed_count:, y : y + height, x : x + width]
    return [
        Forgery(path, original, kind, False, masks),
        Forgery(reposted, original, kind, True, repost_masks),
    ]


def _generate_moving_masks(size: Size, frame_count: int, rng: random.Random) -> np.ndarray:
    """Return boolean masks, (frame_count, height, width), of a drifting ellipse or polygon."""
    radius = min(size) * rng.uniform(0.12, 0.25)
    x, y = (side * rng.uniform(0.3, 0.7) for side in size)
    velocity_x, velocity_y = (min(size) * rng.uniform(-0.003, 0.003) for _ in size)
    vertex_count, rotation_degrees, aspect_ratio = (
        rng.choice([0, 0, 4, 5, 7]),
        rng.uniform(0, 90),
        rng.uniform(0.6, 1),
    )
    masks = []
    for frame_index in range(frame_count):
        draw = ImageDraw.Draw(image := Image.new("1", size))
        cx, cy = x + velocity_x * frame_index, y + velocity_y * frame_index
        if vertex_count:
            draw.regular_polygon((cx, cy, radius), vertex_count, rotation_degrees, fill=1)
        else:
            draw.ellipse(
                (cx - radius * aspect_ratio, cy - radius, cx + radius * aspect_ratio, cy + radius), fill=1
            )
        masks.append(np.array(image))
    return np.stack(masks)


def _inpaint_region(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    working_size = limit_size(mask.shape[::-1], 320)
    inpaint_mask = cv2.resize(mask.astype(np.float32), working_size, interpolation=cv2.INTER_AREA) > 0
    downscaled = cv2.resize(rgb, working_size, interpolation=cv2.INTER_AREA)
    return cv2.resize(
        cv2.inpaint(downscaled, inpaint_mask.astype(np.uint8), 3, cv2.INPAINT_NS), mask.shape[::-1]
    )
