"""The open-source baselines that ftool is compared with. Each can run as a separate process.

python benchmarks/baselines.py vpdq|xception|decode FILE...
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

CORE_COUNT = os.process_cpu_count()


def compute_vpdq_hashes(paths):
    """Return each video's vPDQ hashes, one per second."""
    import vpdq

    return [vpdq.computeHash(str(path), seconds_per_hash=1, thread_count=CORE_COUNT) for path in paths]


def run_xception(paths):
    """Run the common research pipeline on 32 frames per video. Weights are random: only time is measured."""
    import cv2
    import dlib
    import numpy as np
    import timm
    import torch

    network, face_detector = (
        timm.create_model("legacy_xception", num_classes=2).eval(),
        dlib.get_frontal_face_detector(),
    )
    for path in paths:
        video, faces = cv2.VideoCapture(str(path)), []
        frame_count = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
        sampled_indices = set(np.linspace(0, frame_count - 1, 32, dtype=int).tolist())
        for frame_index in range(frame_count):
            if video.grab() and frame_index in sampled_indices:
                rgb = cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB)
                for box in list(face_detector(rgb, 0))[:1]:
                    crop = rgb[max(0, box.top()) : box.bottom(), max(0, box.left()) : box.right()]
                    faces.append(cv2.resize(crop, (299, 299)))
        if faces:
            with torch.inference_mode():
                network(torch.tensor(np.stack(faces)).permute(0, 3, 1, 2) / 127.5 - 1)


def decode_videos(paths):
    """Decode every frame and discard it."""
    import av

    def count_frames(path):
        with av.open(path) as container:
            container.streams.video[0].thread_type = "AUTO"
            return sum(1 for _ in container.decode(video=0))

    with ThreadPoolExecutor(CORE_COUNT) as pool:
        return list(pool.map(count_frames, paths))


if __name__ == "__main__":
    {"vpdq": compute_vpdq_hashes, "xception": run_xception, "decode": decode_videos}[sys.argv[1]](
        sys.argv[2:]
    )
