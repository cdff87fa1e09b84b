"""Seeded excerpts of genuine clips, transformed as in the tracing paper and as in typical reposts."""

import random
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forensictool import progress
from forensictool.concurrency import count_usable_cores, map_in_threads
from forensictool.errors import InputError
from forensictool.evaluation.ffmpeg_program import CROP_TO_EVEN_SIZE, apply_filter_graph
from forensictool.media.opening import open_clip
from forensictool.records import Span

# Each table maps the name of an edit, which appears in the figures, to an ffmpeg filter graph.
PAPER_EDITS = {
    "detail": "unsharp=3:3:1",
    "Gaussian blur": "gblur=sigma=2",
    "blur": "avgblur=2",
    "median": "median=1",
    "CRF 23": "null",
    "CRF 40": "null",
    "crop 5% a side": "crop=iw*0.9:ih*0.9",
}
_CAPTION = "drawtext=text='Watch this now':fontsize=min(w\\,h)/11:fontcolor=white:borderw=2:x=w/10:y=h*0.82"
_COLOUR = "eq=contrast=1.25:brightness=0.06:saturation=1.5"
_PORTRAIT_CROP = "crop='min(iw,ih*9/16)':ih"
REPOST_EDITS = {
    "off-centre crop": "crop=iw*0.7:ih*0.75:iw*0.22:ih*0.05,scale=iw*1.3:-2",
    "9:16 cut": _PORTRAIT_CROP,
    "black bars": "pad=iw:ih*1.8:0:ih*0.4",
    "mirror": "hflip",
    "colour": _COLOUR,
    "15 fps": "fps=15",
    "caption": _CAPTION,
    "blurred bars": f"{CROP_TO_EVEN_SIZE},split[a][b];[a]scale=iw:ih*2,gblur=20[c];[c][b]overlay=0:H/4",
    "picture in picture": f"{CROP_TO_EVEN_SIZE},split[a][b];[a]vflip,hue=h=120[c];"
    "[b]scale=iw*0.55:-2[d];[c][d]overlay=W*0.4:H*0.06",
    "quarter turn": "transpose=1",
    "tilt": "rotate=0.07",
    "half speed": "setpts=PTS*2",
    "double speed": "setpts=PTS/2",
    "144p": "scale=-2:144",
    "splice": f"{CROP_TO_EVEN_SIZE},split[a][b];[b]crop=iw/4:ih/3:0:0,vflip[c];[a][c]overlay=W*0.55:H*0.4",
    "inpainting": "split[a][b];[b]crop=iw/4:ih/3:iw*0.3:ih*0.4,gblur=30[c];[a][c]overlay=W*0.3:H*0.4",
    "chain: cut, mirror, caption": f"{_PORTRAIT_CROP},hflip,{_CAPTION}",
    "chain: crop, colour, speed": f"crop=iw*0.85:ih*0.85,{_COLOUR},setpts=PTS/1.25,scale=-2:240",
}
RECAPTURE_EDITS = {
    "filmed screen": "scale=640:-2,pad=iw*1.25:ih*1.25:iw/8:ih/8:0x202028,"
    "perspective=W*0.03:H*0.05:W*0.98:0:0:H*0.96:W*0.95:H:sense=destination,"
    "crop=iw*0.96:ih*0.96:'iw*0.02+2*sin(t*5)':'ih*0.02+2*cos(t*3)',gblur=1,vignette,eq=gamma=1.2,noise=alls=6:allf=t"
}
_SPEED_FACTORS = {"half speed": 0.5, "double speed": 2, "chain: crop, colour, speed": 1.25}
_MAX_EXCERPT_S, _MIN_EXCERPT_S = 4.0, 2.0


@dataclass(frozen=True)
class Repost:
    """An excerpt of `original` at `path`, transformed by the edit named `edit`."""

    path: Path
    original: Path
    edit: str
    original_s: Span  # start and end of the excerpt in the original
    duration_s: float


def make_reposts(
    originals: Sequence[Path], edits: Mapping[str, str], copies: int, output_directory: Path
) -> Iterator[Repost]:
    """Write up to `copies` excerpts per edit to `output_directory`, distributed evenly over `originals`.

    `edits` maps a name to an ffmpeg filter graph. An excerpt covers at most 4 s of its original.
    An original that cannot be edited is skipped with a notice.
    """
    shuffled_paths = random.Random(len(edits)).sample(sorted(originals), len(originals))
    edit_names = [name for _ in range(copies) for name in edits]
    # Each pass over the paths is shifted by one. Otherwise some counts repeat an (original, edit) pair.
    jobs = list(
        {
            (shuffled_paths[(job_index + job_index // len(shuffled_paths)) % len(shuffled_paths)], name): None
            for job_index, name in enumerate(edit_names)
        }
        if shuffled_paths
        else ()
    )

    def try_create_repost(job: tuple[Path, str]) -> Repost | None:
        try:
            return _create_repost(*job, edits[job[1]], output_directory)
        except InputError as error:
            progress.emit_notice(f"Skipped: {error}")
            return None

    with progress.start_task("Editing copies", len(jobs)) as advance:
        for repost in map_in_threads(try_create_repost, jobs, count_usable_cores()):
            advance(1)
            if repost:
                yield repost


def _create_repost(original: Path, edit: str, graph: str, output_directory: Path) -> Repost:
    seed = zlib.crc32(ascii((original.parts[-3:], edit, graph)).encode())
    with open_clip(original, 1) as clip:
        length_s = min(_MAX_EXCERPT_S, clip.duration_s, max(_MIN_EXCERPT_S, 0.7 * clip.duration_s))
        start_s = random.Random(seed).uniform(0, min(clip.duration_s - length_s, 60))
        first_index, last_index = clip.find_frame_indices([start_s, start_s + length_s]).tolist()
        original_span_s = float(clip.times_s[first_index]), clip.get_end_s(last_index)
    trim_filter = f"trim=start_frame={first_index}:end_frame={last_index + 1},setpts=PTS-STARTPTS"
    crf = int(edit.removeprefix("CRF ")) if edit.startswith("CRF ") else 26
    path = apply_filter_graph(
        original, f"{trim_filter},scale=iw*sar:ih,setsar=1,{graph}", output_directory / f"{seed:08x}.mp4", crf
    )
    return Repost(
        path,
        original,
        edit,
        original_span_s,
        (original_span_s[1] - original_span_s[0]) / _SPEED_FACTORS.get(edit, 1),
    )
