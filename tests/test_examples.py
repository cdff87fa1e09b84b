import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from forensictool.inference import whisper

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def run_script(*command):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": search_path})


def test_demo_states_that_it_is_synthetic_and_detects_the_forgery():
    whisper.fetch_model()

    demo = run_script(sys.executable, EXAMPLES_DIRECTORY / "demo.py", "demo")

    assert demo.returncode == 0, demo.stderr
    for expected in (
        "synthetic",
        "suspect.mp4: manipulated",
        "suspect.mp4: matched",
        "unrelated.mp4: no-match",
        "suspect.mp4: altered",
        "2.0 seconds were removed at 0:01.6.",
        "opponent",
    ):
        assert expected in demo.stdout
    assert "data:image/jpeg" in Path("demo/report/report.html").read_text()


def test_batch_script_exits_with_status_3_for_a_directory_with_a_forgery(case_directory):
    Path("in box").mkdir()
    for name in ("suspect.mp4", "unrelated.mp4"):
        shutil.copy(case_directory / name, "in box")

    batch = run_script("sh", EXAMPLES_DIRECTORY / "batch.sh", case_directory / "originals", "in box", "out")

    assert batch.returncode == 3
    findings = map(json.loads, Path("out/findings.jsonl").read_text().splitlines())
    assert [finding["outcome"] for finding in findings] == ["altered", "not-assessable"]


def test_api_script_prints_the_original_and_the_altered_face_interval(case_directory):
    script = run_script(
        sys.executable,
        EXAMPLES_DIRECTORY / "api.py",
        case_directory / "originals",
        case_directory / "suspect.mp4",
        "store",
    )

    assert "admiral.mp4: altered\n  face from 0.00 s to 2.00 s" in script.stdout
