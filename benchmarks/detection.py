"""`detect` on re-encoded genuine clips, and on long and multi-person videos built from labelled clips.

    python benchmarks/detection.py LABELS.csv SPLIT VIDEOS_PER_KIND WORK_DIRECTORY

Requires ffmpeg.
"""

import random
import sys
from collections import Counter
from pathlib import Path

from footage import encode_once, get_unique_name

import forensictool
from forensictool.datasets.loading import load_examples
from forensictool.evaluation.ffmpeg_program import apply_filter_graph

SHOT_S, SHOT_COUNT, PANEL_SIZE = 3, 20, (640, 480)
SCALE_FILTER = "scale={}:{}:force_original_aspect_ratio=decrease:force_divisible_by=2".format(*PANEL_SIZE)
LETTERBOX_FILTER = SCALE_FILTER + ",pad={}:{}:-1:-1,setsar=1,fps=25".format(*PANEL_SIZE)

label_file, split, video_count, work_directory = (
    Path(sys.argv[1]),
    sys.argv[2],
    int(sys.argv[3]),
    Path(sys.argv[4]),
)
work_directory.mkdir(exist_ok=True)
examples = [example for example in load_examples([label_file]) if example.split == split]
genuine, fakes = ([example for example in examples if example.fake == fake] for fake in (False, True))
rng = random.Random(0)


def make_shot(example):
    """Return a copy of `example` of `SHOT_S` seconds at `PANEL_SIZE`. A shorter clip is ping-pong looped."""
    filter_graph = (
        f"trim=duration={SHOT_S},{LETTERBOX_FILTER},split[a][b];[b]reverse[c];[a][c]concat,loop=-1:200"
    )
    return encode_once(
        work_directory / f"{get_unique_name(example)}.mp4",
        "-i",
        example.path,
        "-filter_complex",
        filter_graph,
        "-an",
        "-frames:v",
        25 * SHOT_S,
        "-pix_fmt",
        "yuv420p",
        "-crf",
        18,
        "-preset",
        "veryfast",
    )


def concatenate_shots(target, parts):
    target.with_suffix(".txt").write_text("".join(f"file '{make_shot(part).name}'\n" for part in parts))
    return encode_once(target, "-f", "concat", "-safe", 0, "-i", target.with_suffix(".txt"), "-c", "copy")


def stack_shots(target, parts):
    return apply_filter_graph(make_shot(parts[0]), "hstack=3", target, 18, *map(make_shot, parts[1:]))


def is_in_shot(face, forged_index):
    return forged_index * SHOT_S <= sum(face.suspect_s) / 2 <= (forged_index + 1) * SHOT_S


def is_in_panel(face, forged_index):
    return face.samples[0].box.center[0] // PANEL_SIZE[0] == forged_index


print("| Videos | Result |\n|---|---|")
for edit, filter_graph, crf in (("at CRF 32", "null", 32), ("at half size", "scale=iw/2:-2", 23)):
    copies = [
        apply_filter_graph(
            example.path, filter_graph, work_directory / f"{get_unique_name(example)}-{crf}.mp4", crf
        )
        for example in genuine
    ]
    outcomes = Counter(result.outcome for result in forensictool.detect(copies))
    print(f"| {len(copies)} genuine, {edit} | {dict(outcomes)} |", flush=True)

for kind, assemble, part_count, is_at_index in (
    ("long", concatenate_shots, SHOT_COUNT, is_in_shot),
    ("three", stack_shots, 3, is_in_panel),
):
    sampled_fakes = rng.sample(fakes, video_count)
    forged_indices = [rng.randrange(part_count) for _ in sampled_fakes]
    # A long video cuts among three people, as an interview does.
    part_lists = [
        [*rng.sample([example for example in genuine if example.group != fake.group], 3) * SHOT_COUNT][
            :part_count
        ]
        for fake in sampled_fakes
    ]
    genuine_videos = [
        assemble(work_directory / f"{kind}-{video_index}.mp4", genuine_parts)
        for video_index, genuine_parts in enumerate(part_lists)
    ]
    forged_videos = [
        assemble(
            work_directory / f"{kind}-{video_index}-forged.mp4",
            [*genuine_parts[:forged_index], fake, *genuine_parts[forged_index + 1 :]],
        )
        for video_index, (genuine_parts, forged_index, fake) in enumerate(
            zip(part_lists, forged_indices, sampled_fakes, strict=True)
        )
    ]
    results = list(zip(forensictool.detect(forged_videos), forged_indices, strict=True))
    true_positive_count = sum(
        result.outcome == "manipulated" and is_at_index(result.faces[0], forged_index)
        for result, forged_index in results
    )
    top_score_count = sum(
        is_at_index(max(result.faces, key=lambda face: face.score), forged_index)
        for result, forged_index in results
    )
    false_positive_count = sum(
        result.outcome == "manipulated" for result in forensictool.detect(genuine_videos)
    )
    print(
        f"| {video_count} {kind}, one part forged | {true_positive_count} `manipulated` there;"
        f" in {top_score_count} it scores highest |"
    )
    print(f"| {video_count} {kind}, all genuine | {false_positive_count} `manipulated` |", flush=True)
