import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import synthetic_case
from audio_helpers import write_audio

import forensictool
from forensictool.audio.decoding import decode_audio

# Two test processes share the cores, and OpenMP threads that spin-wait on each other then slow both.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("FTOOL_STORE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def case_directory(tmp_path_factory):
    """The directory that `synthetic_case.build_case` fills. Tests must not modify its files."""
    directory = tmp_path_factory.mktemp("case")
    synthetic_case.build_case(directory)
    return directory


@pytest.fixture(scope="session")
def store_directory(case_directory):
    forensictool.index(case_directory / "originals", store=case_directory / "store")
    return case_directory / "store"


@pytest.fixture(scope="session")
def original_path(case_directory):
    return case_directory / "originals" / "admiral.mp4"


@pytest.fixture(scope="session")
def original_frames():
    """The frames of `original_path`, before compression."""
    return synthetic_case.animate_image(synthetic_case.load_sample_image("admiral"), 4)


@pytest.fixture(scope="session")
def shared_data_directory():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("no real footage beside the checkout")
    return directory


@pytest.fixture(scope="session")
def run_ffmpeg():
    """A function that runs ffmpeg, asserts that it succeeds, and returns the `CompletedProcess`."""
    if not shutil.which("ffmpeg"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the ffmpeg program is not installed")

    def run_command(*arguments):
        process = subprocess.run(["ffmpeg", "-nostdin", *map(str, arguments)], capture_output=True)
        assert process.returncode == 0, process.stderr[-500:]
        return process

    return run_command


@pytest.fixture(scope="session")
def run_ftool():
    """A function that runs ftool and returns the `CompletedProcess`, with `--json` output in `records`."""

    def run_command(*arguments, stdin=""):
        command = [sys.executable, "-m", "forensictool", *map(str, arguments)]
        process = subprocess.run(command, input=stdin, capture_output=True, text=True)
        if "--json" in arguments:
            process.records = [json.loads(line) for line in process.stdout.splitlines()]
        return process

    return run_command


@pytest.fixture
def create_track(tmp_path):
    def decode_samples(samples, **options):
        return decode_audio(write_audio(tmp_path / "track.mka", samples, **options), 0, 0)

    return decode_samples
