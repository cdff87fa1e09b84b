"""The random-chain protocol of `evaluate trace`: reposts and screenshots of indexed and left-out footage."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Literal, NamedTuple

from PIL import Image

from forensictool import files, progress
from forensictool.analyses.index import index
from forensictool.analyses.trace import trace
from forensictool.concurrency import count_usable_cores, map_in_threads
from forensictool.datasets.example import Example
from forensictool.errors import InputError
from forensictool.evaluation import tracing
from forensictool.evaluation.aggregation import summarize_mean, summarize_proportion
from forensictool.evaluation.chains.conversions import STAGES
from forensictool.evaluation.chains.excerpts import Excerpt, Footage, select_footage
from forensictool.evaluation.chains.overlays import OVERLAYS
from forensictool.evaluation.chains.sampling import draw_chain
from forensictool.evaluation.ffmpeg_program import CROP_TO_EVEN_SIZE, format_input, run_ffmpeg
from forensictool.evaluation.screenshots import render_screenshot
from forensictool.media.clip import limit_size
from forensictool.media.opening import open_clip
from forensictool.media.outputs import prepare_output_directory
from forensictool.records import Evaluation, Figure, Span, Trace

type _Role = Literal["indexed", "hard negative", "unrelated"]

# The excerpt is a trim already, and the indexed original is never changed.
_CONVERSION_KINDS = [
    kind for stage in STAGES.values() for kind in stage if kind not in ("trim", "watermark-on-original")
]
_MIN_SPLIT_DURATION_S = 7  # of a recording whose end is left out of the store
_INDEXED_FRACTION = 0.6  # of such a recording
_GAP_S = 1.0  # between its indexed part and the part that gives hard negatives
_UNRELATED_GROUP_MODULUS = 4  # one group in this many is left out whole
_EXCERPT_RANGE_S = 2.0, 5.0
_QUERY_SIDES = 426, 640  # pixels, of the long side
_PLAYED_SIDES = 640, 854, 1280  # pixels, of the long side of the video that a screenshot shows
_LEAD_IN_S = 0.3  # encoded before that frame, so that it is predicted as most frames are
_OVERLAY_PROBABILITY = 0.25
_MAX_MOMENT_ERROR_S = 0.5


class _Part(NamedTuple):
    """The span of `footage` that queries of one `role` come from."""

    role: _Role
    footage: Footage
    span_s: Span
    indexed_path: Path | None = None


@dataclass(frozen=True)
class _Query:
    path: Path
    part: _Part
    original_s: Span

    @property
    def is_screenshot(self) -> bool:
        return self.path.suffix == ".jpg"


def evaluate_trace_chains(
    examples: Sequence[Example], query_count: int, seed: int, directory: Path, options: dict[str, Any]
) -> Evaluation:
    """Trace `query_count` reposts of indexed footage and as many of left-out footage, half of them hard.

    Half as many screenshots are added to each class. Queries are written to `directory`, and reused from it.
    """
    genuine = [example for example in examples if query_count and not example.fake]
    footage = [item for example in genuine for item in select_footage([example])]
    if not footage:
        return Evaluation((), ())
    identities = [(item.path.name, item.path.stat().st_size, item.group) for item in footage]
    directory /= f"trace-{zlib.crc32(ascii(identities).encode()):08x}"
    with prepare_output_directory(directory):
        parts = list(_split_footage(footage, directory))
    if not (indexed_paths := [part.indexed_path for part in parts if part.indexed_path]):
        return Evaluation((), ())
    indexed = index(indexed_paths, store=directory / "store", **options)

    def try_create_query(job: tuple[_Part, str]) -> _Query | None:
        part, name = job
        try:
            return _create_query(part, directory / f"{seed}-{name}")
        except InputError as error:
            progress.emit_notice(f"Left out: {error}")
            return None

    jobs = progress.track_items(list(_list_jobs(parts, query_count, seed)), "Random queries")
    queries = list(
        filter(None, map_in_threads(try_create_query, jobs, options["jobs"] or count_usable_cores()))
    )
    traces = trace([query.path for query in queries], store=directory / "store", **options) if queries else []
    return Evaluation(tuple(_summarize_queries(dict(zip(queries, traces, strict=True)))), (*indexed, *traces))


def _split_footage(footage: Sequence[Footage], directory: Path) -> Iterator[_Part]:
    """Leave out some groups whole, every second take of the others, and the end of each long recording."""
    take_counts: dict[str, int] = {}
    for position, item in enumerate(footage):
        take_index = take_counts[item.group] = take_counts.get(item.group, -1) + 1
        whole_s = 0.0, item.duration_s
        if zlib.crc32(ascii(item.group).encode()) % _UNRELATED_GROUP_MODULUS == 0:
            yield _Part("unrelated", item, whole_s)
        elif take_index % 2:
            yield _Part("hard negative", item, whole_s)
        elif item.duration_s < _MIN_SPLIT_DURATION_S:
            yield _Part("indexed", item, whole_s, item.path)
        else:
            end_s, path = _INDEXED_FRACTION * item.duration_s, directory / f"{position}-{item.path.name}"
            if not path.exists():
                run_ffmpeg(item.path, [*format_input(item.path), "-t", f"{end_s:.3f}", "-c", "copy"], path)
            yield _Part("indexed", item, (0, end_s), path.resolve())
            yield _Part("hard negative", item, (end_s + _GAP_S, item.duration_s))


def _list_jobs(parts: Sequence[_Part], query_count: int, seed: int) -> Iterator[tuple[_Part, str]]:
    """Yield each query's part and file name. Queries of one kind cycle through the parts of their role."""
    for role, count in (
        ("indexed", query_count),
        ("hard negative", query_count / 2),
        ("unrelated", query_count / 2),
    ):
        candidates = [part for part in parts if part.role == role]
        for suffix, fraction in ("mp4", 1), ("jpg", 0.5):
            Random(f"{seed} {role} {suffix}").shuffle(candidates)
            for query_index in range(round(count * fraction) if candidates else 0):
                yield candidates[query_index % len(candidates)], f"{role.split()[0]}-{query_index}.{suffix}"


def _create_query(part: _Part, path: Path) -> _Query:
    """Write the repost or screenshot `path`, seeded by its name, unless it exists."""
    random, (first_s, last_s) = Random(path.name), part.span_s
    length_s = 0.1 if path.suffix == ".jpg" else min(random.uniform(*_EXCERPT_RANGE_S), last_s - first_s)
    start_s = random.uniform(first_s, last_s - length_s)
    if not path.exists():
        if path.suffix == ".jpg":
            _write_screenshot(part.footage, start_s, random, path)
        else:
            _write_repost(part.footage, (start_s, start_s + length_s), random, path)
    return _Query(path, part, (start_s, start_s + length_s))


def _write_screenshot(footage: Footage, time_s: float, random: Random, path: Path) -> None:
    """The app plays its own encoding of the footage, so the screenshot has two generations of loss."""
    width, height = limit_size(footage.size, random.choice(_PLAYED_SIDES), multiple=2)
    trim = f"trim={max(0, time_s - _LEAD_IN_S):.3f}:{time_s + 1e-3:.3f}"
    encoder = "-c:v", "libx264", "-preset", "veryfast", "-crf", str(random.randint(19, 28))
    filters = "-vf", f"setpts=PTS-STARTPTS,{trim},setpts=PTS-STARTPTS,scale={width}:{height},setsar=1"
    played_path = path.with_suffix(".played.mp4")
    run_ffmpeg(footage.path, [*format_input(footage.path), *filters, "-an", *encoder], played_path)
    with open_clip(played_path, 1) as clip:
        frames = [frame.render(clip.size) for frame in clip.read_frames([len(clip) - 1])]
    played_path.unlink()
    if not frames:
        raise InputError("edit-failed", f"{footage.path}: its frame at {time_s:.1f} s cannot be decoded.")
    with files.write_atomically(path) as temporary_path:
        Image.fromarray(render_screenshot(frames[0], random)).save(
            temporary_path, quality=random.randint(60, 92)
        )


def _write_repost(footage: Footage, span_s: Span, random: Random, path: Path) -> None:
    width, height = limit_size(footage.size, random.choice(_QUERY_SIDES), multiple=2)
    excerpt = Excerpt(
        footage.path, footage, (width, height), round((span_s[1] - span_s[0]) * footage.frame_rate)
    )
    has_overlay = random.random() < _OVERLAY_PROBABILITY
    overlay = random.choice(list(OVERLAYS.values()))(random, excerpt, excerpt) if has_overlay else None
    conversions = draw_chain(random, excerpt, _CONVERSION_KINDS, None).video.values()
    trim = f"trim={span_s[0]:.3f}:{span_s[1]:.3f}"
    graph = (
        f"[0:v:0]setpts=PTS-STARTPTS,{trim},setpts=PTS-STARTPTS,fps={footage.frame_rate},"
        f"scale={width}:{height},setsar=1[original];{overlay.video_graph if overlay else '[original]null'},"
        f"{','.join(item.video_filters for item in conversions)},{CROP_TO_EVEN_SIZE},setsar=1"
    )
    if footage.has_audio:
        audio_filters = ",".join(item.audio_filters for item in conversions)
        graph += f";[0:a:0]asetpts=PTS-STARTPTS,a{trim},asetpts=PTS-STARTPTS,aresample=48000,{audio_filters}"
    default_encoder = "-c:v", "libx264", "-preset", "superfast", "-crf", str(random.randint(19, 28))
    encoder = next((item.encoder for item in conversions if item.encoder), default_encoder)
    output = "-pix_fmt", "yuv420p", *encoder, "-c:a", "aac", "-aac_coder", "fast"
    run_ffmpeg(footage.path, [*format_input(footage.path), "-filter_complex", graph, *output], path)


def _summarize_queries(results: dict[_Query, Trace]) -> Iterator[Figure]:
    for data, is_screenshot in ("random chains", False), ("screenshots", True):
        traces = {query: result for query, result in results.items() if query.is_screenshot == is_screenshot}
        copies = {query: result for query, result in traces.items() if query.part.indexed_path}
        found = {
            query: result
            for query, result in copies.items()
            if tracing.is_top_match(result, query.part.indexed_path)
        }
        yield from summarize_proportion(
            data, "copies whose original comes first", (query in found for query in copies)
        )
        yield from summarize_proportion(
            data,
            "copies whose original comes first, or else is nearest",
            (
                query in found or [item.original for item in result.nearest[:1]] == [query.part.indexed_path]
                for query, result in copies.items()
            ),
        )
        if is_screenshot:
            errors_s = (
                result.matches[0].segments[0].original_s[0] - query.original_s[0]
                for query, result in found.items()
            )
            name = f"matches within {_MAX_MOMENT_ERROR_S} s of the moment"
            yield from summarize_proportion(
                data, name, (abs(error_s) <= _MAX_MOMENT_ERROR_S for error_s in errors_s)
            )
        else:
            yield from _summarize_segments(data, copies)
        yield from summarize_proportion(
            data,
            "copies with no wrong match",
            (
                all(match.original == query.part.indexed_path for match in result.matches)
                for query, result in copies.items()
            ),
        )
        for role in "hard negative", "unrelated":
            left_out = [result for query, result in traces.items() if query.part.role == role]
            yield from tracing.summarize_open_set(f"{data}: {role}", left_out)


def _summarize_segments(data: str, copies: dict[_Query, Trace]) -> Iterator[Figure]:
    """Yield the mean precision and recall of the segments in the true original. A miss has recall 0."""
    precisions, recalls = [], []
    for query, result in copies.items():
        true = [((0.0, result.media.duration_s if result.media else 0.0), query.original_s)]
        predicted = [
            (segment.suspect_s, segment.original_s)
            for match in result.matches
            if match.original == query.part.indexed_path
            for segment in match.segments
        ]
        recalls.append(tracing.compute_segment_coverage(true, predicted))
        if predicted:
            precisions.append(tracing.compute_segment_coverage(predicted, true))
    yield from summarize_mean(data, "segment precision", precisions)
    yield from summarize_mean(data, "segment recall", recalls)
