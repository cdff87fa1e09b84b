"""Peak memory on a long video, and on a large batch that includes corrupt files. Linux only.

    python benchmarks/memory.py MIXED_FILE_DIRECTORY TALKING_CLIP WORK_DIRECTORY [batch|long|localize]

Memory is the resident set size, summed over ftool's processes. Requires ffmpeg.
"""

import json
import random
import resource
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from footage import encode_once, loop_video

FTOOL = Path(sys.executable).with_name("ftool")
ADDRESS_SPACE_LIMIT = 2 * 10**9

mixed_directory, talking_clip, work_directory = map(Path, sys.argv[1:4])
work_directory.mkdir(exist_ok=True)


def measure_rss_mb(pid):
    """Return the resident set size of process `pid` and its descendants, in MB."""
    with suppress(OSError):
        children = [
            child
            for task in Path(f"/proc/{pid}/task").iterdir()
            for child in (task / "children").read_text().split()
        ]
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6 + sum(
            map(measure_rss_mb, children)
        )
    return 0


def run_ftool(*arguments):
    """Return the JSON records and the peak MB. Each process is limited to `ADDRESS_SPACE_LIMIT` bytes."""
    with (work_directory / "out.jsonl").open("w") as output_file:
        process = subprocess.Popen(
            [FTOOL, *arguments, "--json"],
            stdout=output_file,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: resource.setrlimit(
                resource.RLIMIT_AS, (ADDRESS_SPACE_LIMIT, ADDRESS_SPACE_LIMIT)
            ),
        )
    peak_mb = 0
    while process.poll() is None:
        peak_mb = max(peak_mb, measure_rss_mb(process.pid))
        time.sleep(0.05)
    return list(map(json.loads, (work_directory / "out.jsonl").read_text().splitlines())), peak_mb


def benchmark_batch():
    rng, sources = random.Random(0), sorted(path for path in mixed_directory.rglob("*") if path.is_file())
    (batch_directory := work_directory / "batch").mkdir(exist_ok=True)
    for file_index in range(1000):
        data = bytearray((source := rng.choice(sources)).read_bytes())
        if file_index % 20 == 0:
            del data[rng.randrange(len(data)) :]
        elif file_index % 20 == 10:
            for start in rng.choices(range(len(data)), k=20):
                data[start : start + 50] = rng.randbytes(50)
        (batch_directory / f"{file_index:04}{source.suffix}").write_bytes(data + file_index.to_bytes(2))
    detect_paths = sorted(batch_directory.iterdir())[:100]
    for command in (
        ("index", "--store", work_directory / "batch-store", batch_directory),
        ("detect", "--frames", "2", *detect_paths),
    ):
        records, peak_mb = run_ftool(*command)
        status_counts = Counter(
            record["error"]["code"] if record["error"] else "analysed" for record in records
        )
        file_count = len({record["file"] for record in records})
        print(
            f"`{command[0]}`: {len(records)} records for {file_count} files,"
            f" {peak_mb:.0f} MB, {dict(status_counts)}",
            flush=True,
        )


def benchmark_long_video():
    minute_clip = encode_once(
        work_directory / "minute.mp4",
        "-stream_loop",
        -1,
        "-i",
        talking_clip,
        "-t",
        60,
        "-vf",
        "scale=256:-2,fps=2",
        "-pix_fmt",
        "yuv420p",
    )
    baseline_peaks_mb = {}
    for minutes in (12, 120):
        video, store = (
            loop_video(work_directory / f"{minutes}.mp4", minute_clip, minutes),
            work_directory / f"store-{minutes}",
        )
        copy = encode_once(
            work_directory / f"{minutes}-copy.mp4", "-i", video, "-c", "copy", "-metadata", "title=copy"
        )
        for command in (
            ("detect", video),
            ("index", video, "--store", store),
            ("trace", copy, "--store", store),
            ("localize", copy, video),
        ):
            [record], peak_mb = run_ftool(*command)
            assert not record["error"], record
            growth = peak_mb / baseline_peaks_mb.setdefault(command[0], peak_mb)
            print(f"`{command[0]}`, {minutes} min: {peak_mb:.0f} MB, {growth:.2f}×", flush=True)


def benchmark_localize():
    """The timing tables grow by the frame, so these videos have a full frame rate."""
    inputs = "-f", "lavfi", "-i", "testsrc2=160x90:25", "-f", "lavfi", "-i", "anoisesrc=r=16000"
    for minutes in (3, 9):
        video = encode_once(
            work_directory / f"pattern-{minutes}.mp4", *inputs, "-t", 60 * minutes, "-preset", "ultrafast"
        )
        copy = encode_once(
            video.with_stem(f"{video.stem}-copy"), "-i", video, "-c", "copy", "-metadata", "title=copy"
        )
        [record], peak_mb = run_ftool("localize", copy, video)
        assert not record["error"], record
        print(
            f"`localize`, {minutes} min: {peak_mb:.0f} MB, {record['compared_fraction']:.0%} compared",
            flush=True,
        )


BENCHMARKS = {"batch": benchmark_batch, "long": benchmark_long_video, "localize": benchmark_localize}
for benchmark_name in sys.argv[4:] or BENCHMARKS:
    BENCHMARKS[benchmark_name]()
