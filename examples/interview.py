"""Builds a synthetic interview, and a repost of it that lacks a sentence.

interview.opus was made with:

    espeak-ng -v en-us -s 160 -m --stdout 'We will close the hospital.<break time="350ms"/>That is what my
        opponent wants.<break time="350ms"/>Thank you.' | ffmpeg -i - -b:a 24k -bitexact interview.opus
"""

from pathlib import Path

import av
import cv2
import numpy as np
from synthetic_case import FRAME_RATE, FRAME_SIZE, animate_image, load_sample_image

SAMPLE_RATE = 48_000  # Hz, at which Opus decodes
DURATION_S = 4.8
CUT_FRAMES = slice(41, 91)  # the second sentence


def write_video_with_audio(path: Path, frames: np.ndarray, samples: np.ndarray) -> None:
    """`frames` is (frame_count, height, width, 3) uint8 RGB, and `samples` is float32 mono."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", FRAME_RATE, {"crf": "22", "preset": "veryfast"})
        video.cctx.width, video.cctx.height = FRAME_SIZE
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        for frame in (*(av.VideoFrame.from_ndarray(rgb, "rgb24") for rgb in frames), None):
            container.mux(video.encode(frame))
        audio_frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "fltp", "mono")
        audio_frame.sample_rate, audio_frame.pts = SAMPLE_RATE, 0
        container.mux([*audio.encode(audio_frame), *audio.encode(None)])


def build_interview(directory: Path) -> None:
    """Write `originals/interview.mp4` and the cut and captioned `repost.mp4` into `directory`."""
    frames = animate_image(load_sample_image("cat"), DURATION_S, seed=5)
    with av.open(Path(__file__).with_name("interview.opus")) as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    samples = samples[: round(DURATION_S * SAMPLE_RATE)].reshape(len(frames), -1)
    write_video_with_audio(directory / "originals" / "interview.mp4", frames, samples)
    frames = np.delete(frames, CUT_FRAMES, 0)
    for frame in frames:
        cv2.putText(
            frame, "MUST WATCH", (20, 44), cv2.FONT_HERSHEY_DUPLEX, 1, (255, 255, 255), 2, cv2.LINE_AA
        )
    write_video_with_audio(directory / "repost.mp4", frames, np.delete(samples, CUT_FRAMES, 0))
