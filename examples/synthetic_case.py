"""Builds a small synthetic case from public-domain images that Matplotlib and scikit-image ship."""

from collections.abc import Iterable
from pathlib import Path

import av
import cv2
import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image
from skimage import data

FRAME_RATE = 25  # frames per second
FRAME_SIZE = 480, 360  # width, height
FACE_CENTRE = 248, 212  # in the "admiral" image, in pixels


def load_sample_image(name: str) -> np.ndarray:
    """Return the sample image `name` as (height, width, 3) uint8 RGB, at `FRAME_SIZE`.

    `admiral` and `astronaut` are portraits; `cat` and `coffee` show no person.
    """
    if name == "admiral":
        image = np.asarray(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))[:384]
    else:
        image = {
            "astronaut": lambda: data.astronaut()[:330, :440],
            "cat": data.chelsea,
            "coffee": data.coffee,
        }[name]()
    return cv2.resize(image, FRAME_SIZE, interpolation=cv2.INTER_AREA)


def swap_face(admiral: np.ndarray) -> np.ndarray:
    """Return the image `admiral` with the astronaut's face aligned, colour-matched and alpha-blended in."""
    landmark_pairs = (  # eyes and mouth, in the donor and in the target
        np.float32([[222, 110], [269, 113], [244, 160]]),
        np.float32([[213, 180], [282, 177], [248, 250]]),
    )
    donor = cv2.warpAffine(
        load_sample_image("astronaut"),
        cv2.getAffineTransform(*landmark_pairs),
        FRAME_SIZE,
        flags=cv2.INTER_CUBIC,
    )
    alpha = cv2.ellipse(np.zeros(FRAME_SIZE[::-1], np.float32), FACE_CENTRE, (62, 66), 0, 0, 360, 1, -1)
    face_mask = alpha > 0
    color_matched = donor + 0.8 * (admiral[face_mask].mean(0) - donor[face_mask].mean(0))
    alpha = cv2.GaussianBlur(alpha, (0, 0), 4)[..., None]
    return (admiral + alpha * (color_matched - admiral)).clip(0, 255).astype(np.uint8)


def animate_image(image: np.ndarray, duration_s: float, seed: int = 0) -> np.ndarray:
    """Return `duration_s` of `image` under a smooth random warp, as (frame_count, height, width, 3).

    Each `seed` gives different motion, like a separate recording of the same scene.
    """
    rng = np.random.default_rng(seed)
    frequency, phase = rng.uniform(1, 6, (3, 3, 4, 2)), rng.uniform(0, 7, (3, 3, 4, 2))
    pixel_grid = np.mgrid[: FRAME_SIZE[0], : FRAME_SIZE[1]].T.astype(np.float32)
    frames = []
    for time_s in np.arange(round(duration_s * FRAME_RATE)) / FRAME_RATE:
        displacement = cv2.resize(
            2.5 * np.sin(frequency * time_s + phase).sum(0), FRAME_SIZE, interpolation=cv2.INTER_CUBIC
        )
        frames.append(
            cv2.remap(
                image,
                pixel_grid + displacement.astype(np.float32),
                None,
                cv2.INTER_CUBIC,
                borderMode=cv2.BORDER_REFLECT,
            )
        )
    return np.stack(frames)


def write_video(path: Path, frames: Iterable[np.ndarray], crf: int = 20) -> Path:
    """Encode the uint8 RGB `frames` to `path` as H.264 at `FRAME_RATE`, and return `path`."""
    video_frames = [av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24") for frame in frames]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": str(crf), "preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = video_frames[0].width, video_frames[0].height
        for frame in (*video_frames, None):
            container.mux(stream.encode(frame))
    return path


def build_case(directory: Path) -> None:
    """Write three `originals/`, `suspect.mp4` and `unrelated.mp4` into `directory`.

    The suspect is seconds 1 to 3 of `originals/admiral.mp4`, with the face swapped.
    """
    for seed, name in enumerate(("admiral", "astronaut", "cat")):
        write_video(directory / "originals" / f"{name}.mp4", animate_image(load_sample_image(name), 4, seed))
    write_video(
        directory / "suspect.mp4",
        animate_image(swap_face(load_sample_image("admiral")), 3)[FRAME_RATE:],
        crf=24,
    )
    write_video(directory / "unrelated.mp4", animate_image(load_sample_image("coffee"), 2, seed=9))
