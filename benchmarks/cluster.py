"""Grouping and ranking by `ftool cluster`, on seeded generations of reposts of real clips.

    python benchmarks/cluster.py SEED CLIP_COUNT FILE_COUNT WORK_DIRECTORY LABELS.csv... --split SPLIT \
        --under PREFIX...

Clips are drawn in turn from each LABELS.csv (columns `path` and `split`), among the rows whose path starts
with a PREFIX. A first-generation copy is 3 to 4 s of one, at up to 360p. Each other file is one or two
random edits of an earlier copy, re-encoded. Rendered files are kept in WORK_DIRECTORY. Requires ffmpeg.
"""

import argparse
import csv
import hashlib
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from random import Random

from footage import encode_once

import forensictool
from forensictool.evaluation.chains.text import draw_caption_text, draw_handle_text, format_text
from forensictool.execution.worker_pool import terminate_idle_workers
from forensictool.media.opening import probe_media

MIN_DURATION_S, MAX_DURATION_S = 2.9, 4
EDITS = (
    *(
        "re-encoding",
        "downscale",
        "upscale",
        "upscale",
        "sharpened upscale",
        "crop",
        "vertical crop",
        "letterbox",
    ),
    *(
        "blurred padding",
        "watermark",
        "watermark",
        "translucent watermark",
        "caption",
        "banner",
        "trim",
        "trim",
    ),
    *("end card", "mirror", "gray", "colour", "frame rate", "speed"),
)


@dataclass(frozen=True)
class Repost:
    path: Path
    clip_index: int
    edits: tuple[str, ...] = ()  # since the first generation


def draw_edit(kind: str, random: Random, size: tuple[int, int], duration_s: float) -> tuple[str, str]:
    """Return the video filters and the audio filters of an edit of a video with `size`."""
    (width, height), short_side = size, min(size)
    scale = "scale=trunc(iw*{0}/2)*2:trunc(ih*{0}/2)*2:flags=lanczos".format
    upscale = scale(min(random.uniform(1.3, 2), 1280 / max(size)))
    font_size = round(short_side * random.uniform(0.05, 0.08))
    corner = random.choice([0.04, 0.55]) * width, random.choice([0.05, 0.85]) * height
    match kind:
        case "trim":
            removed_s = random.uniform(0.15, 0.3) * duration_s
            span = f"{(start_s := random.uniform(0, removed_s)):.2f}:{start_s + duration_s - removed_s:.2f}"
            return f"trim={span},setpts=PTS-STARTPTS", f"atrim={span},asetpts=PTS-STARTPTS"
        case "speed":
            return "setpts=PTS/1.2", "atempo=1.2"
    caption, handle = draw_caption_text(random), draw_handle_text(random)
    after_end = f"enable='gte(t,{duration_s - 0.02})'"
    filters = {
        "re-encoding": "null",
        "downscale": scale(max(random.uniform(0.5, 0.8), 144 / short_side)),
        "upscale": upscale,
        "sharpened upscale": f"{upscale},unsharp=5:5:{random.uniform(0.5, 1.2):.2f}",
        "crop": f"crop=iw*{random.uniform(0.72, 0.92):.2f}:ih*{random.uniform(0.72, 0.92):.2f}",
        "vertical crop": "crop=min(iw\\,ih*9/16):ih",
        "letterbox": "pad=iw:ih*1.5:0:(oh-ih)/2" if width >= height else "pad=iw*1.8:ih:(ow-iw)/2:0",
        "blurred padding": "split[a][b];[a]scale=iw/8:-2,boxblur=2,"
        + (f"scale={width}:{2 * round(0.8 * height)}" if width >= height else f"scale={2 * width}:{height}")
        + "[c];[c][b]overlay=(W-w)/2:(H-h)/2",
        "watermark": format_text(handle, random, font_size, *corner),
        "translucent watermark": format_text(handle, random, font_size + 4, *corner, "fontcolor=white@0.6"),
        "caption": format_text(caption, random, font_size + 6, 0.2 * width, 0.72 * height),
        "banner": f"drawbox=0:ih*0.82:iw:ih:{random.choice(['0xb01010', '0x102a60', 'black'])}:fill,"
        + format_text(caption, random, font_size, 0.05 * width, 0.86 * height, "fontcolor=white"),
        "end card": f"tpad=stop_duration=1.5:color=0x181830,drawtext=text=Follow:fontcolor=white"
        f":fontsize={2 * font_size}:x=(w-tw)/2:y=h/2:{after_end}",
        "mirror": "hflip",
        "gray": "hue=s=0",
        "colour": f"eq=contrast={random.uniform(0.85, 1.25):.2f}:saturation={random.uniform(0.7, 1.5):.2f}",
        "frame rate": "fps=15",
    }
    return filters[kind], "anull"


def encode_copy(target: Path, source: Path, filters: tuple[str, str], crf: int) -> Path:
    video_filters = f"{filters[0]},crop=trunc(iw/2)*2:trunc(ih/2)*2,setsar=1,format=yuv420p"
    encoders = (
        "-crf",
        crf,
        "-preset",
        "veryfast",
        "-threads",
        1,
        "-b:a",
        "64k",
        "-aac_coder",
        "fast",
        "-ac",
        1,
    )
    return encode_once(
        target,
        "-threads",
        1,
        "-i",
        source,
        "-filter_threads",
        1,
        "-vf",
        video_filters,
        "-af",
        filters[1],
        *encoders,
    )


def generate_reposts(sources: list[Path], seed: int, file_count: int, directory: Path) -> list[Repost]:
    reposts: list[Repost] = []
    for index in range(file_count):
        random, clip_index = Random(f"{seed}-{index}"), index % len(sources)
        path = directory / f"{hashlib.sha256(f'{seed}-{index}'.encode()).hexdigest()[:8]}.mp4"
        if index < len(sources):
            scale = "scale=iw*min(1\\,360/min(iw\\,ih)):-2"
            filters = f"trim=0:{MAX_DURATION_S},{scale}", f"atrim=0:{MAX_DURATION_S}"
            reposts.append(Repost(encode_copy(path, sources[index], filters, random.randint(19, 24)), index))
            continue
        earlier = [repost for repost in reposts if repost.clip_index == clip_index and len(repost.edits) <= 2]
        parent = earlier[0] if random.random() < 0.4 else random.choice(earlier)
        kinds, source = random.sample(EDITS, random.randint(1, 2)), parent.path
        for step, kind in enumerate(kinds, 1):  # each is an upload of its own
            media, target = probe_media(source).media, path
            if step < len(kinds):
                target = directory / "intermediate" / path.name
            crf = random.randint(18, 24) if "upscale" in kind else random.randint(22, 32)
            source = encode_copy(target, source, draw_edit(kind, random, media.size, media.duration_s), crf)
        reposts.append(replace(parent, path=path, edits=(*parent.edits, *kinds)))
    return reposts


def draw_sources(arguments: argparse.Namespace) -> list[Path]:
    lists = []
    for label_path in arguments.labels:
        with label_path.open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["split"] == arguments.split]
        paths = [
            label_path.parent / row["path"] for row in rows if row["path"].startswith(tuple(arguments.under))
        ]
        Random(arguments.seed).shuffle(paths)
        lists.append(paths)
    paths = filter(None, chain.from_iterable(zip_longest(*lists)))
    usable = (path for path in paths if probe_media(path).media.duration_s >= MIN_DURATION_S)
    return list(islice(usable, arguments.clip_count))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name, value_type in (
        ("seed", int),
        ("clip_count", int),
        ("file_count", int),
        ("work_directory", Path),
    ):
        parser.add_argument(name, type=value_type)
    parser.add_argument("labels", type=Path, nargs="+")
    parser.add_argument("--split", required=True)
    parser.add_argument("--under", nargs="+", default=[""])
    arguments = parser.parse_args()
    (arguments.work_directory / "intermediate").mkdir(parents=True, exist_ok=True)
    sources = draw_sources(arguments)
    reposts = generate_reposts(sources, arguments.seed, arguments.file_count, arguments.work_directory)
    start_s = sum(os.times()[:4])
    results = forensictool.cluster([repost.path for repost in reposts], jobs=1)
    terminate_idle_workers()  # so that their CPU time is counted
    cpu_s = sum(os.times()[:4]) - start_s
    clips_by_cluster, clusters_by_clip = defaultdict(set), defaultdict(Counter)
    for repost, result in zip(reposts, results, strict=True):
        clips_by_cluster[result.cluster].add(repost.clip_index)
        clusters_by_clip[repost.clip_index][result.cluster] += 1
    placed_count = first_count = 0
    for repost, result in zip(reposts, results, strict=True):
        is_placed = (
            result.cluster_size > 1
            and result.cluster == clusters_by_clip[repost.clip_index].most_common()[0][0]
        )
        placed_count += is_placed
        first_count += is_placed and result.rank == 1 and not repost.edits
        if not is_placed or (result.rank == 1) == bool(repost.edits):
            finding = f"rank {result.rank}, {result.rank_reasons}" if is_placed else "not placed"
            print(f"{repost.path.name}, clip {repost.clip_index}, {repost.edits}: {finding}")
    print(f"Mixed: {sum(len(clips) > 1 for clips in clips_by_cluster.values())} of {len(clips_by_cluster)}")
    print(f"Placed in their clip's main group: {placed_count} of {len(reposts)}")
    print(f"The first generation ranks first: {first_count} of {len(sources)}")
    print(f"CPU time: {cpu_s:.0f} s, {cpu_s / len(reposts):.2f} s a file")


if __name__ == "__main__":
    main()
