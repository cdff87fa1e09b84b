"""Times the `detect` job with and without the test for generated video: `generated_speed.py CLIP`.

Each run is a new process with warm caches, so it includes loading the models. The fastest run counts.
"""

import os
import subprocess
import sys

RUN_COUNT = 3
SCRIPT = """
import os, pathlib, sys
from forensictool.analyses.detect import DetectJob
DetectJob(pathlib.Path(sys.argv[1]), device="cpu", assesses_frames=sys.argv[2] == "True").execute_job(2)
"""


def time_job(assesses_frames):
    """Return the CPU time and the wall time of one run, in seconds."""
    before = os.times()
    subprocess.run([sys.executable, "-c", SCRIPT, sys.argv[1], str(assesses_frames)], check=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4]), after.elapsed - before.elapsed


runs = [(*time_job(False), *time_job(True)) for _ in range(RUN_COUNT)]
minima_s = [min(column) for column in zip(*runs, strict=True)]
for name, without_s, with_s in zip(("CPU", "Wall"), minima_s[:2], minima_s[2:], strict=True):
    print(f"{name} time: {without_s:.2f} s without, {with_s:.2f} s with ({with_s / without_s - 1:+.0%})")
