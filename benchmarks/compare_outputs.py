"""Checks that two versions of ftool give the same `--json` output on a seeded sample of real clips.

    PYTHONPATH=OLD_CHECKOUT python benchmarks/compare_outputs.py record LABELS.csv before
    PYTHONPATH=NEW_CHECKOUT python benchmarks/compare_outputs.py record LABELS.csv after
    python benchmarks/compare_outputs.py diff before after

LABELS.csv has the columns `path` and `label`, and optionally `original` and `method`. Rows with an empty
label are treated as unusual formats. `diff` exits with status 1 if there is a real difference.
This script does not import forensictool, so the sample does not depend on the version under test.
"""

import argparse
import csv
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from itertools import cycle, islice, zip_longest
from pathlib import Path

import av

MAX_FILE_BYTES, MAX_DURATION_S = 3_000_000, 6
IMAGE_SUFFIXES = {".avif", ".heic", ".jpeg", ".jpg", ".png", ".webp"}
# Repeated, so that 30 clips are 11 fakes, 7 formats, 7 genuine, 4 images and 1 corrupt file.
CATEGORY_PATTERN = ("fake", "format", "genuine", "fake", "image", "format", "genuine", "fake")
MESSAGE_PATH = re.compile(r"\.(reason|message|summary|(warnings|notes)\[\d+\])$")
RUN_SPECIFIC_PATH = re.compile(r"\.method\.(store|models\.\w+)\.(path|sha256)$")
ADDED, REWORDED, RUN_SPECIFIC, REAL = "added field", "reworded message", "run-specific", "real difference"
ABSENT = "<absent>"


def get_category(row):
    if Path(row["path"]).suffix.lower() in IMAGE_SUFFIXES:
        return "image"
    if row.get("original"):
        return "fake"
    return {"": "format", "real": "genuine", "genuine": "genuine"}.get(row["label"].lower())


def is_short(path):
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        return False
    try:
        with av.open(path) as container:
            return (container.duration or 0) / av.time_base <= MAX_DURATION_S
    except av.FFmpegError, UnicodeError:
        return True  # an unreadable file is a useful input too


def iterate_stratified(rows, root, rng):
    """Yield the short `rows` in random order, round-robin over forgery method, directory and suffix."""
    strata = defaultdict(list)
    for row in rng.sample(rows, len(rows)):
        path = Path(row["path"])
        strata[row.get("method"), path.parts[:-1][:1], path.suffix.lower()].append(row)

    def has_short_files(row):
        return all(is_short(root / row[column]) for column in ("path", "original") if row.get(column))

    for round_rows in zip_longest(*(filter(has_short_files, stratum) for stratum in strata.values())):
        yield from filter(None, round_rows)


def select_rows(label_file, clip_count, seed):
    """Return up to `clip_count` rows of `label_file`; fewer if a category runs out."""
    with label_file.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    iterators = {
        category: iterate_stratified(
            [row for row in rows if get_category(row) == category], label_file.parent, random.Random(seed)
        )
        for category in CATEGORY_PATTERN
    }
    categories = islice(cycle(CATEGORY_PATTERN), clip_count)
    return [row for category in categories if (row := next(iterators[category], None))]


def copy_inputs(rows, root, output_directory):
    """Copy the sample. Return the suspects and the (suspect, original) pairs, as relative paths."""

    def copy_file(path, subdirectory):
        target = Path(subdirectory, "-".join(Path(path).parts[-3:]))
        (output_directory / subdirectory).mkdir(exist_ok=True)
        shutil.copyfile(root / path, output_directory / target)
        return target

    suspects = [copy_file(row["path"], "suspects") for row in rows]
    pairs = [
        (suspect, copy_file(row["original"], "originals"))
        for suspect, row in zip(suspects, rows, strict=True)
        if row.get("original")
    ]
    # Half of the genuine clips are indexed, so that both `matched` and `no-match` occur.
    for row in [row for row in rows if get_category(row) == "genuine"][::2]:
        copy_file(row["path"], "originals")
    content = (output_directory / suspects[0]).read_bytes()
    corrupt_path = Path("suspects", f"corrupt{suspects[0].suffix}")
    (output_directory / corrupt_path).write_bytes(content[: len(content) // 2])
    return [*suspects, corrupt_path], pairs


def record_outputs(label_file, output_directory, clip_count, seed):
    rows = select_rows(label_file, clip_count - 1, seed)
    if not any(row.get("original") for row in rows):
        sys.exit(f"{label_file}: no short fake has an `original`. Use a label file with that column.")
    if output_directory.exists():
        sys.exit(f"{output_directory}: already exists. Give a new directory.")
    output_directory.mkdir(parents=True)
    suspects, pairs = copy_inputs(rows, label_file.parent, output_directory)
    store = "--store", "store"
    commands = {
        "index": ("index", "originals", *store),
        "index-suspects": ("index", *suspects, "--store", "suspect-store"),
        "store-list": ("store", "list", *store),
        "detect": ("detect", *suspects),
        "trace": ("trace", *suspects, *store),
        **{f"localize-{pair_index}": ("localize", *pair) for pair_index, pair in enumerate(pairs)},
        "examine": ("examine", *suspects[1:], *store),
        "examine-report": ("examine", suspects[0], *store, "--report", "report"),
        "verify": ("verify", "report"),
        "frames": ("frames", *suspects, "--out", "frames"),
    }
    # The commands run in `output_directory`, where a relative PYTHONPATH would select another ftool.
    search_path = [
        Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, search_path))}
    outputs = {}
    for name, arguments in commands.items():
        start_s = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-m", "forensictool", *arguments, "--json"],
            cwd=output_directory,
            env=environment,
            capture_output=True,
            encoding="utf-8",
        )
        records = [json.loads(line) for line in process.stdout.split("\n") if line]
        if not records:
            sys.exit(f"{name}: no JSON output, exit status {process.returncode}:\n{process.stderr}")
        outputs[name] = {"exit_status": process.returncode, "records": records}
        print(f"{name}: {len(records)} records in {time.perf_counter() - start_s:.0f} s", flush=True)
    recording = {"directory": str(output_directory.resolve()), "outputs": outputs}
    (output_directory / "outputs.json").write_text(json.dumps(recording, indent=1))


def find_differences(before, after, json_path=""):
    """Yield (JSON path, value before, value after) for each differing leaf."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from find_differences(before.get(key, ABSENT), after.get(key, ABSENT), f"{json_path}.{key}")
    elif isinstance(before, list) and isinstance(after, list):
        for index, (old, new) in enumerate(zip_longest(before, after, fillvalue=ABSENT)):
            yield from find_differences(old, new, f"{json_path}[{index}]")
    elif before != after:
        yield json_path, before, after


def classify_difference(json_path, before, after, directories):
    """`directories` are the absolute output directories of the two recordings."""
    if before is ABSENT:
        return REAL if json_path.endswith("]") or json_path.count(".") == 1 else ADDED
    if after is ABSENT or not (isinstance(before, str) and isinstance(after, str)):
        return REAL
    if RUN_SPECIFIC_PATH.search(json_path) or before.replace(*directories) == after:
        return RUN_SPECIFIC
    return REWORDED if MESSAGE_PATH.search(json_path) else REAL


def diff_outputs(before_directory, after_directory):
    """Print every difference, real ones last, and return the number of real ones."""
    before, after = (
        json.loads((directory / "outputs.json").read_text())
        for directory in (before_directory, after_directory)
    )
    lines = {kind: Counter() for kind in (RUN_SPECIFIC, ADDED, REWORDED, REAL)}
    for json_path, old, new in find_differences(before["outputs"], after["outputs"]):
        kind = classify_difference(json_path, old, new, (before["directory"], after["directory"]))
        # Expected differences repeat in every record, so they are grouped by their path without indices.
        label = json_path[1:] if kind == REAL else re.sub(r"-\d+|(?<=\[)\d+", "", json_path[1:])
        lines[kind][f"{label}: {old!r} -> {new!r}" if kind in (REWORDED, REAL) else label] += 1
    for kind, counts in lines.items():
        for line, count in counts.items():
            print(f"{kind}: {line}" + (f" ({count} times)" if count > 1 else ""))
    print("; ".join(f"{kind}: {counts.total()}" for kind, counts in lines.items()))
    return lines[REAL].total()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    subcommands = parser.add_subparsers(dest="subcommand", required=True)
    record_parser = subcommands.add_parser("record", help="run every per-file command and save its output")
    record_parser.add_argument("label_file", type=Path)
    record_parser.add_argument("output_directory", type=Path)
    record_parser.add_argument("--clips", type=int, default=30, help="sample size, with one corrupt file")
    record_parser.add_argument("--seed", type=int, default=0)
    diff_parser = subcommands.add_parser("diff", help="compare two recordings")
    diff_parser.add_argument("directories", type=Path, nargs=2)
    arguments = parser.parse_args()
    if arguments.subcommand == "diff":
        sys.exit(1 if diff_outputs(*arguments.directories) else 0)
    if arguments.clips < 2:
        parser.error(f"--clips is {arguments.clips}, but must be at least 2")
    record_outputs(arguments.label_file, arguments.output_directory, arguments.clips, arguments.seed)


if __name__ == "__main__":
    main()
