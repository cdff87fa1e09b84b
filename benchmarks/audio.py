"""Outcomes of the audio comparison, by kind, on random conversions and edits of real speech.

    python benchmarks/audio.py LABELS.csv SPLIT SEED PAIR_COUNT WORK_DIRECTORY

LABELS.csv has the columns `path`, `split` and `group`; files without 3 s of audio are skipped. Half of the
pairs are edited. The video alignment is simulated, with errors of up to 0.15 s and 2% in speed. Rendered
files are kept in WORK_DIRECTORY. It needs the ffmpeg program, built with librubberband.
"""

import csv
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import av

from forensictool.audio.comparison import compare_audio
from forensictool.audio.decoding import decode_audio
from forensictool.evaluation.audio_conversions import AudioConversion, draw_conversions
from forensictool.evaluation.audio_pairs import (
    EXPECTED_FINDINGS,
    AudioEdit,
    Recording,
    draw_edit,
    render_audio,
)
from forensictool.records import Segment

MIN_DURATION_S, MAX_DURATION_S = 3, 30
MIN_POWER = 1e-6
FINDINGS = ("same", "not-compared", "added", "differs", "step", "absent")


@dataclass(frozen=True)
class Pair:
    suspect_path: Path
    original: Recording
    segment: Segment
    edit: AudioEdit | None
    conversions: tuple[AudioConversion, ...]


def load_recordings(label_path: Path, split: str) -> dict[str, list[Recording]]:
    """Return the recordings of `split`, by group."""
    groups = defaultdict(list)
    with label_path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split and row["group"]]
    for row in rows:
        path = label_path.parent / row["path"]
        with av.open(path) as container:
            if not container.streams.audio:
                continue
            stream = container.streams.audio[0]
            stream_index, start_s = stream.index, float((stream.start_time or 0) * stream.time_base)
        track = decode_audio(path, stream_index, start_s)
        if track.duration_s >= MIN_DURATION_S and track.power > MIN_POWER:
            groups[row["group"]].append(Recording(path, track, min(track.duration_s, MAX_DURATION_S)))
    return groups


def generate_pairs(
    groups: dict[str, list[Recording]], seed: int, pair_count: int, directory: Path
) -> Iterator[Pair]:
    directory.mkdir(parents=True, exist_ok=True)
    edit_kinds = list(EXPECTED_FINDINGS)
    for index in range(pair_count):
        random = Random(f"{seed}-{index}")
        original, donor = (random.choice(groups[name]) for name in random.sample(sorted(groups), 2))
        edit = (
            draw_edit(edit_kinds[index // 2 % len(edit_kinds)], random, original, donor)
            if index % 2
            else None
        )
        conversions = draw_conversions(random, edit.kind if edit else None)
        path = directory / f"{seed}-{index}.mka"
        if not path.exists():
            render_audio(original, donor, edit, conversions, path)
        speed = next((conversion.speed for conversion in conversions if conversion.speed != 1), 1)
        duration_s = original.duration_s
        if edit and edit.kind == "cut":  # as if the video alignment had missed the cut
            duration_s -= edit.span_s[1] - edit.span_s[0]
        start_error_s = random.uniform(-0.15, 0.15)
        end_error_s = min(0.15, max(-0.15, start_error_s + random.uniform(-0.02, 0.02) * duration_s))
        segment = Segment((0, duration_s / speed), (start_error_s, duration_s + end_error_s), (0, 0), (0, 0))
        yield Pair(path, original, segment, edit, conversions)


def print_table(title: str, counts: dict[str, Counter[str]]) -> None:
    print(f"\n| {title} | pairs | {' | '.join(FINDINGS)} |\n|---{'|--:' * (len(FINDINGS) + 1)}|")
    for kind, count in sorted(counts.items()):
        print(f"| {kind} | {count.total()} | {' | '.join(str(count[finding]) for finding in FINDINGS)} |")


def main() -> None:
    label_path, split, seed, pair_count, directory = sys.argv[1:]
    groups = load_recordings(Path(label_path), split)
    benign: dict[str, Counter[str]] = defaultdict(Counter)
    edited: dict[str, Counter[str]] = defaultdict(Counter)
    cpu_s = audio_s = 0.0
    for pair in generate_pairs(groups, int(seed), int(pair_count), Path(directory, split)):
        start_s = time.process_time()
        suspect = decode_audio(pair.suspect_path, 0, 0)
        result = compare_audio(suspect, pair.original.track, [pair.segment], pair.segment.suspect_s[1])
        cpu_s += time.process_time() - start_s
        audio_s += pair.segment.suspect_s[1]
        finding = "step" if result.steps and result.outcome != "differs" else result.outcome
        kinds = [conversion.kind for conversion in pair.conversions]
        for kind in ("(all)", *([pair.edit.kind] if pair.edit else kinds)):
            (edited if pair.edit else benign)[kind][finding] += 1
        if finding != (EXPECTED_FINDINGS[pair.edit.kind] if pair.edit else "same"):
            edit_kind = pair.edit.kind if pair.edit else "benign"
            print(f"{pair.suspect_path.name}: {edit_kind}, {', '.join(kinds)}: {finding}", file=sys.stderr)
    print_table("Conversion in the chain", benign)
    print_table("Edit", edited)
    recording_count = sum(map(len, groups.values()))
    print(f"\n{recording_count} recordings in {len(groups)} groups, {audio_s:.0f} s of suspects")
    print(f"{10 * cpu_s / audio_s:.2f} s of CPU for each 10 s, including decoding the suspect")


if __name__ == "__main__":
    main()
