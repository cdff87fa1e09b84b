"""The estimated QP of HEVC, VP9 and AV1 copies of genuine clips, against the QP of H.264 at equal PSNR.

    python benchmarks/compression_guard.py LABELS.csv SPLIT CLIP_COUNT WORK_DIRECTORY

Requires ffmpeg.
"""

import random
import sys
from pathlib import Path

import cv2
import numpy as np
from footage import encode_once, get_unique_name

from forensictool.analyses.context import JobContext
from forensictool.datasets.loading import load_examples
from forensictool.detection.compression import measure_key_frames
from forensictool.detection.thresholds import THRESHOLDS

ENCODERS = {
    "h264": (("-c:v", "libx264", "-preset", "veryfast"), (20, 30, 38, 48)),
    "hevc": (("-c:v", "libx265", "-preset", "veryfast", "-x265-params", "log-level=none"), (28, 36, 46)),
    "vp9": (("-c:v", "libvpx-vp9", "-cpu-used", 5, "-b:v", 0), (40, 55, 63)),
    "av1": (("-c:v", "libsvtav1", "-preset", 10), (40, 55, 63)),
}


def read_samples(path):
    """Return 8 RGB frames of the first second of `path`, their reported QPs, and the probe."""
    with JobContext(1).open_decoder(path, export_qp=True) as clip:
        frames = list(clip.read_frames(range(1, 24, 3)))
        return (
            np.vstack([frame.render(clip.size) for frame in frames]),
            [frame.qp for frame in frames],
            clip.probe,
        )


label_file, split, clip_count, work_directory = (
    Path(sys.argv[1]),
    sys.argv[2],
    int(sys.argv[3]),
    Path(sys.argv[4]),
)
work_directory.mkdir(exist_ok=True)
videos = [
    example
    for example in load_examples([label_file])
    if example.split == split and not example.fake and example.path.suffix == ".mp4"
]
rows = {}
for example in random.Random(0).sample(videos, clip_count):
    stem = work_directory / get_unique_name(example)
    source = encode_once(
        Path(f"{stem}.mp4"),
        "-i",
        example.path,
        "-an",
        "-frames:v",
        25,
        "-pix_fmt",
        "yuv420p",
        "-qp",
        0,
        "-preset",
        "ultrafast",
    )
    reference, h264_points = read_samples(source)[0], []
    for codec, (options, crfs) in ENCODERS.items():
        for crf in crfs:
            copy = encode_once(Path(f"{stem}-{codec}-{crf}.mp4"), "-i", source, *options, "-crf", crf)
            images, qps, probe = read_samples(copy)
            psnr = cv2.PSNR(reference, images)
            if codec == "h264":
                h264_points.append((psnr, np.median(qps)))
            else:
                expected_qp = np.interp(psnr, *np.transpose(sorted(h264_points)))
                rows.setdefault((codec, crf), []).append((measure_key_frames(probe)[1][0], expected_qp))

print("codec, CRF: mean estimate, mean H.264 QP at equal PSNR, SD of their difference, clips guarded by each")
for (codec, crf), values in rows.items():
    estimated, expected = np.transpose(values)
    counts = (np.sum(qps > THRESHOLDS.coarsest_quantiser) for qps in (estimated, expected))
    print(
        f"{codec}, {crf}: {estimated.mean():.1f}, {expected.mean():.1f}, {np.std(estimated - expected):.1f},",
        *counts,
    )
