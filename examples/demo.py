"""Builds a synthetic case in a new directory and runs ftool's commands on it: `python demo.py DIRECTORY`."""

import subprocess
import sys
from pathlib import Path

from interview import build_interview
from synthetic_case import build_case

COMMANDS = (
    "detect suspect.mp4 originals/admiral.mp4 unrelated.mp4",
    "index originals --store store",
    "trace suspect.mp4 unrelated.mp4 --store store --bits 512",
    "localize suspect.mp4 originals/admiral.mp4 --masks masks",
    "examine repost.mp4 --store store --report report",
    "verify report",
)

case_directory = Path(sys.argv[1])
print("This case is synthetic: public-domain photographs, animated by warping, and a synthetic voice.")
print("suspect.mp4 has a swapped face, and repost.mp4 lacks a sentence.")
print("It shows how the commands work, not how accurate they are.")
build_case(case_directory)
build_interview(case_directory)
for command in COMMANDS:
    print(f"\n$ ftool {command}", flush=True)
    subprocess.run([sys.executable, "-m", "forensictool", *command.split()], cwd=case_directory, check=True)
print(f"Open {case_directory / 'report' / 'report.html'} in a browser.")
