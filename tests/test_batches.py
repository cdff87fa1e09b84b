"""Corrupt files, awkward directories, failing decoders and shell conventions."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import forensictool
from forensictool import progress
from forensictool.execution import worker_pool
from forensictool.media import clip
from forensictool.media.opening import open_clip
from forensictool.records import Indexed
from forensictool.reports.csv import format_row

FTOOL = sys.executable, "-m", "forensictool"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, /proc or bytes in names")


@pytest.fixture
def faststart_bytes(run_ffmpeg, original_path):
    """The original with its index first and a key frame every second, so that part of it still plays."""
    run_ffmpeg(
        "-i",
        original_path,
        "-g",
        "25",
        "-crf",
        "18",
        "-preset",
        "veryfast",
        "-movflags",
        "faststart",
        "complete.mp4",
    )
    return Path("complete.mp4").read_bytes()


def corrupt_bytes(data, seed):
    rng, corrupted = np.random.default_rng(seed), bytearray(data)
    start = int(len(data) * rng.uniform(0.3, 0.7))
    corrupted[start : start + 1500] = rng.bytes(1500)
    return corrupted


def test_a_truncated_video_is_analysed_as_far_as_it_goes(faststart_bytes, store_directory, original_path):
    Path("half.mp4").write_bytes(faststart_bytes[: len(faststart_bytes) // 2])

    [traced] = forensictool.trace("half.mp4", store=store_directory)

    assert traced.matches[0].original == original_path
    assert "of its 4.0 s" in traced.warnings[0]
    assert forensictool.localize(original_path, "half.mp4").outcome == "inconclusive"


@pytest.mark.parametrize("seed", range(4))
def test_decoding_errors_are_never_evidence(seed, faststart_bytes, original_path):
    Path("corrupted.mp4").write_bytes(corrupt_bytes(faststart_bytes, seed))

    result = forensictool.localize(*("corrupted.mp4", original_path)[:: 1 if seed % 2 else -1])

    assert result.outcome in ("no-difference", "inconclusive")
    assert result.compared_fraction < 1
    assert "decoding errors" in result.warnings[0]


@on_linux
def test_a_directory_walk_accepts_any_file_name(case_directory):
    names = [
        "UPPER.MP4",
        "no extension",
        "[a] b.mp4",
        "two\nlines.mp4",
        os.fsdecode(b"\xff.mp4"),
        "%03d.mp4",
        "deep/er/x.mov",
    ]
    Path("in/deep/er").mkdir(parents=True)
    for name in names:
        shutil.copy(case_directory / "unrelated.mp4", Path("in", name))
    for other_name in ("._UPPER.MP4", "Thumbs.db", "notes.txt", "UPPER.srt"):
        Path("in", other_name).write_text("1\n00:00:01,000 --> 00:00:02,000\ntext\n")
    Path("in/deep/loop").symlink_to("..")
    Path("in/dangling.mp4").symlink_to("nowhere")
    notices = []
    listener = progress.Listener()
    listener.show_notice = notices.append
    forensictool.write_report(forensictool.index("in", store="in/store"), "in/report")

    with progress.attach_listener(listener):
        results = forensictool.index("in", store="in/store")

    assert {str(result.file.relative_to("in")): result.action for result in results} == {
        **dict.fromkeys(names, "unchanged"),
        "dangling.mp4": None,
    }
    assert notices == ["in: skipped 4 excluded or non-media files."]


def test_an_empty_directory_is_an_error():
    Path("empty").mkdir()

    assert forensictool.detect("empty")[0].error.code == "no-inputs"


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_script_or_playlist_opens_no_other_file(text, original_path):
    shutil.copy(original_path, "other.mp4")
    Path("clip.m3u8").write_text(text)

    results = forensictool.index(["clip.m3u8", "concat:other.mp4", "file:other.mp4"])

    assert all(result.error for result in results)


def test_an_image_past_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr(clip, "MAX_FRAME_PIXELS", 9_999)
    Image.new("RGB", (100, 100)).save("large.png")

    with pytest.raises(forensictool.FtoolError, match="over the limit"):
        open_clip(Path("large.png"))


@on_linux
@pytest.mark.parametrize(("signal_name", "code"), [("SIGSEGV", "crashed"), ("SIGSTOP", "stalled")])
def test_a_decoder_that_crashes_or_hangs_costs_one_file(signal_name, code, case_directory, monkeypatch):
    forensictool.index(case_directory / "unrelated.mp4", store="warm")
    worker_pool.terminate_idle_workers()
    monkeypatch.setenv("FTOOL_STALL_S", "5")
    monkeypatch.setattr(
        worker_pool.subprocess,
        "Popen",
        lambda *arguments, start=subprocess.Popen, **options: (
            started.append(start(*arguments, **options)) or started[-1]
        ),
    )
    started = []

    class SignalSender(progress.Listener):
        @contextmanager
        def show_task(self, description, total):
            if description == "Reading astronaut.mp4":
                started[-1].send_signal(getattr(signal, signal_name))
            yield lambda amount: None

    with progress.attach_listener(SignalSender()):
        results = forensictool.index(case_directory / "originals", jobs=1)

    assert [result.action or result.error.code for result in results] == ["added", code, "added"]


@on_linux
def test_ctrl_c_stops_at_once_and_keeps_finished_work(case_directory, original_path):
    paths = [case_directory / "unrelated.mp4"]
    for number in range(30):
        paths.append(Path(f"{number}.mp4"))
        paths[-1].write_bytes(original_path.read_bytes() + bytes(number + 1))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}

    with subprocess.Popen([*FTOOL, "index", "--json", "-q", *paths], **pipes) as process:
        first = process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        rest, errors = process.stdout.read(), process.stderr.read()

    assert (process.returncode, errors) == (130, b"")
    assert len((first + rest).splitlines()) <= forensictool.check_store() < len(paths)
    time.sleep(1)
    assert not [path for path in Path("/proc").glob("[0-9]*/stat") if get_session_id(path) == process.pid]


def get_session_id(stat):
    try:
        state, _, _, session, *_ = stat.read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return state != "Z" and int(session)


@pytest.mark.parametrize("options", [[], ["--json"], ["--csv"]])
def test_a_closed_pipe_is_quiet(options, case_directory):
    with subprocess.Popen(
        [*FTOOL, "index", "-q", case_directory / "originals", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdout.close()

        assert process.stderr.read() == b""


@pytest.mark.parametrize("options", [[], ["--json"], ["--csv"]])
def test_a_closed_pipe_does_not_lose_the_report(options, case_directory):
    command = [*FTOOL, "index", case_directory / "originals", "--report", "report", *options]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()

    assert process.returncode == 0
    assert len(json.loads(Path("report/report.json").read_text())["results"]) == 3


@on_linux
def test_a_closed_standard_output_does_not_lose_the_report(original_path):
    command = [*FTOOL, "index", original_path, "--csv", "--report", "report"]

    assert subprocess.run(command, preexec_fn=lambda: os.close(1)).returncode == 0
    assert Path("report/report.html").is_file()


@on_linux
def test_a_full_disk_under_standard_output_is_an_error_after_the_report(original_path):
    with Path("/dev/full").open("wb") as full:
        command = [*FTOOL, "index", original_path, "--json", "--report", "report"]
        process = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)

    assert process.returncode == 1
    assert "Standard output cannot be written" in process.stderr
    assert Path("report/report.html").is_file()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_name_outside_the_output_encoding_is_escaped(encoding, original_path, monkeypatch):
    shutil.copy(original_path, "видео.mp4")
    monkeypatch.setenv("PYTHONIOENCODING", encoding)

    for arguments in (["index", "видео.mp4"], ["store", "list"], ["store", "remove", "видео.mp4"]):
        process = subprocess.run([*FTOOL, *arguments], capture_output=True)

        assert (process.returncode, process.stderr) == (0, b"")
        assert rb"\u0432" in process.stdout


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("9.41\u202fAM.mov", "9.41\u202fAM.mov"),
        ("می\u200cشود.mp4", "می\u200cشود.mp4"),
        ("\U0001f468\u200d\U0001f469\u00a0\u200f.mp4", "\U0001f468\u200d\U0001f469\u00a0\u200f.mp4"),
        ("a\u202e4pm.exe", "a\\u202e4pm.exe"),
        ("two\nlines\udcff", "two\\nlines\\udcff"),
        ("\u202f=1+1", "'\u202f=1+1"),
    ],
)
def test_csv_escapes_only_characters_that_alter_the_display(name, expected):
    row = format_row(Indexed(file=Path(name), action="added"))

    assert next(csv.reader([row]))[0] == expected


def test_no_color_is_obeyed(run_ftool, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    coloured = run_ftool("detect", "-q", "missing.mp4").stderr
    monkeypatch.setenv("NO_COLOR", "1")

    assert "\x1b[31m" in coloured
    assert "\x1b[31m" not in run_ftool("detect", "-q", "missing.mp4").stderr


def test_the_shell_completes_commands(monkeypatch):
    for name, value in {
        "_FTOOL_COMPLETE": "complete_bash",
        "COMP_WORDS": "ftool ver",
        "COMP_CWORD": "1",
    }.items():
        monkeypatch.setenv(name, value)

    assert subprocess.run(
        [Path(sys.executable).with_name("ftool")], capture_output=True, text=True
    ).stdout.split() == ["verify"]


def test_csv_is_safe_in_a_spreadsheet(run_ftool, case_directory, store_directory, original_path):
    shutil.copy(case_directory / "suspect.mp4", name := "=1+1;é,.mp4")

    run = run_ftool("trace", name, "@missing.mp4", "--store", store_directory, "--csv")

    result, missing = csv.DictReader(io.StringIO(run.stdout.removeprefix("\ufeff")))
    assert (result["file"], result["outcome"], result["original"]) == (
        f"'{name}",
        "matched",
        str(original_path),
    )
    assert (missing["file"], missing["finding"][:2], missing["error"]) == ("'@missing.mp4", "'@", "not-found")


def test_a_home_that_cannot_be_written_says_what_to_do(original_path, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("FTOOL_CACHE", "file/cache")
    worker_pool.terminate_idle_workers()

    with pytest.raises(forensictool.ModelError, match="Set FTOOL_CACHE"):
        forensictool.index(original_path)
