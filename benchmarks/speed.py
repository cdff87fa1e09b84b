"""Times whole processes, with warm caches, against baselines, and prints the table of docs/performance.md.

    python benchmarks/speed.py TALKING FORGED CLIP_DIRECTORY STORE WORK_DIRECTORY [JOB...]

TALKING is 10 s or more of one face, and FORGED a face swap of it. STORE is a store of real
footage. Requires ffmpeg and the vpdq package.
A JOB is index, detect, batch, large-store, localize, startup, cuda or release. By default all but the last
two run. The job release times localize beside the checkout of another release, in the directory $RELEASE.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from footage import build_padded_store, encode_once, loop_video

FTOOL = Path(sys.executable).with_name("ftool")
BASELINE_COMMAND = sys.executable, Path(__file__).with_name("baselines.py")

talking_clip, forged_clip, clip_directory, real_store, work_directory = map(Path, sys.argv[1:6])
work_directory.mkdir(exist_ok=True)


def time_command(*command, setup=lambda: None):
    """Return the minimum wall time in seconds of three runs, or of fewer once 6 s have elapsed."""
    durations_s = []
    while len(durations_s) < 3 and sum(durations_s) < 6:
        setup()
        start_s = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        durations_s.append(time.perf_counter() - start_s)
    return min(durations_s)


def build_api_command(call):
    return sys.executable, "-c", f"import forensictool; forensictool.{call}"


def print_row(job, ftool_s, baseline_name, baseline_s):
    print(
        f"| {job} | {ftool_s:.2f} s | {baseline_name} | {baseline_s:.2f} s | {baseline_s / ftool_s:.1f}× |",
        flush=True,
    )


def make_clip(height, loop_count=1, source=talking_clip):
    short_clip = encode_once(
        work_directory / f"{source.stem}-{height}.mp4",
        "-i",
        source,
        "-t",
        10,
        "-an",
        "-vf",
        f"scale=-2:{height}",
        "-pix_fmt",
        "yuv420p",
        "-preset",
        "fast",
    )
    return (
        loop_video(work_directory / f"{short_clip.stem}-{loop_count}.mp4", short_clip, loop_count)
        if loop_count > 1
        else short_clip
    )


def remove_output_directory():
    shutil.rmtree(work_directory / "new", ignore_errors=True)


def benchmark_index():
    for height, loop_count in ((720, 1), (720, 60), (1080, 1), (1080, 12)):
        path, job = make_clip(height, loop_count), f"`index`, {10 * loop_count} s at {height}p"
        ftool_s = time_command(
            FTOOL, "index", path, "--store", work_directory / "new", setup=remove_output_directory
        )
        print_row(job, ftool_s, "vPDQ", time_command(*BASELINE_COMMAND, "vpdq", path))
        if loop_count > 1:
            print_row(job, ftool_s, "decoding alone", time_command(*BASELINE_COMMAND, "decode", path))
    (batch_directory := work_directory / "batch").mkdir(exist_ok=True)
    for clip_index in range(12):
        (batch_directory / f"{clip_index}.mp4").write_bytes(
            make_clip(720 + 360 * (clip_index % 2)).read_bytes() + bytes(clip_index)
        )
    ftool_s = time_command(
        *build_api_command(f"index({str(batch_directory)!r}, store={str(work_directory / 'new')!r})"),
        setup=remove_output_directory,
    )
    print_row(
        "`index`, 12 clips of 10 s, by the API",
        ftool_s,
        "vPDQ",
        time_command(*BASELINE_COMMAND, "vpdq", *batch_directory.iterdir()),
    )


def benchmark_detect():
    for height, loop_count in ((360, 1), (720, 1), (1080, 1), (720, 60)):
        path = make_clip(height, loop_count)
        print_row(
            f"`detect`, {10 * loop_count} s at {height}p",
            time_command(FTOOL, "detect", path),
            "Xception",
            time_command(*BASELINE_COMMAND, "xception", path),
        )


def list_short_clips():
    return list(map(str, sorted(clip_directory.glob("*.mp4"))[: int(os.environ.get("CLIPS", 100))]))


def benchmark_batch():
    paths = list_short_clips()
    ftool_s = time_command(*build_api_command(f"detect({paths!r})"))
    print_row(
        f"`detect`, {len(paths)} short clips, by the API",
        ftool_s,
        "Xception",
        time_command(*BASELINE_COMMAND, "xception", *paths),
    )


def benchmark_large_store():
    small, large = (
        build_padded_store(work_directory / f"{hours}h", real_store, hours) for hours in (1, 1000)
    )
    add_durations_s = [
        time_command(
            FTOOL,
            "index",
            make_clip(720),
            "--store",
            store,
            setup=lambda store=store: subprocess.run(
                [FTOOL, "store", "remove", make_clip(720), "--store", store], capture_output=True
            ),
        )
        for store in (large, small)
    ]
    print_row(
        "add 10 s to 1,000 h",
        add_durations_s[0],
        "to an empty store",
        time_command(
            FTOOL, "index", make_clip(720), "--store", work_directory / "new", setup=remove_output_directory
        ),
    )
    distractor = encode_once(
        work_directory / "distractor.mp4", "-i", make_clip(360), "-vf", "negate,transpose"
    )
    for name, suspect in (("a copy", make_clip(720, source=forged_clip)), ("a distractor", distractor)):
        large_store_s, small_store_s = (
            time_command(FTOOL, "trace", suspect, "--store", store) for store in (large, small)
        )
        print_row(f"`trace` {name} of 10 s in 1,000 h", large_store_s, "in 1 h", small_store_s)


def benchmark_localize():
    suspect, store = make_clip(720, source=forged_clip), work_directory / "new"
    duration_s = time_command(
        FTOOL,
        "localize",
        suspect,
        make_clip(720),
        "--masks",
        work_directory / "new",
        setup=remove_output_directory,
    )
    print_row("`localize --masks`, 10 s at 720p", duration_s, "its duration", 10)
    remove_output_directory()
    time_command(FTOOL, "index", make_clip(720), "--store", store)
    sequential_s = (
        time_command(FTOOL, "detect", suspect)
        + time_command(FTOOL, "trace", suspect, "--store", store)
        + time_command(FTOOL, "localize", suspect, make_clip(720))
    )
    print_row(
        "`examine`, the same",
        time_command(FTOOL, "examine", suspect, "--store", store),
        "the three commands in sequence",
        sequential_s,
    )


def benchmark_release():
    original = encode_once(
        work_directory / "original.mp4",
        "-i",
        talking_clip,
        "-t",
        10,
        "-vf",
        "scale=-2:720",
        "-preset",
        "fast",
    )
    patch = "split[a][b];[b]crop=200:200:0:0[c];[a][c]overlay=500:260:enable='between(t,3,6)'"
    for name, filters in (
        ("re-encode", "null"),
        ("crop", "crop=0.9*iw:0.9*ih,scale=-2:720"),
        ("splice", patch),
    ):
        suspect = encode_once(
            work_directory / f"{name}.mp4", "-i", original, "-vf", filters, "-crf", 26, "-preset", "fast"
        )
        arguments = "-P", "-m", "forensictool", "localize", suspect, original
        print_row(
            f"`localize`, a {name}, 10 s at 720p",
            time_command(sys.executable, *arguments),
            "the other release",
            time_command("env", f"PYTHONPATH={os.environ['RELEASE']}", sys.executable, *arguments),
        )


def benchmark_cuda():
    pair = f"{str(make_clip(720, source=forged_clip))!r}, {str(make_clip(720))!r}"
    paths = list_short_clips()
    for job, call in (
        ("`detect`, 10 s at 720p", f"detect({str(make_clip(720))!r}"),
        (f"`detect`, {len(paths)} short clips", f"detect({paths!r}"),
        (f"`index`, {len(paths)} short clips", f"index({paths!r}, store={str(work_directory / 'new')!r}"),
        ("`localize`, 10 s at 720p", f"localize({pair}"),
    ):
        gpu_s, cpu_s = (
            time_command(*build_api_command(f"{call}, device={device!r})"), setup=remove_output_directory)
            for device in ("cuda", "cpu")
        )
        print_row(f"{job}, on the GPU", gpu_s, "on the CPU", cpu_s)


def benchmark_startup():
    print_row(
        "`ftool --help`",
        time_command(FTOOL, "--help"),
        "`import typer, rich`",
        time_command(sys.executable, "-c", "import typer, rich"),
    )


print("| Job | ftool | Baseline | Baseline time | Speed-up |\n|---|---|---|---|---|")
DEFAULT_JOBS = {
    "index": benchmark_index,
    "detect": benchmark_detect,
    "batch": benchmark_batch,
    "large-store": benchmark_large_store,
    "localize": benchmark_localize,
    "startup": benchmark_startup,
}
for name in sys.argv[6:] or DEFAULT_JOBS:
    (DEFAULT_JOBS | {"cuda": benchmark_cuda, "release": benchmark_release})[name]()
