"""The `trace` analysis: which indexed originals was a clip made from?"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from forensictool.analyses.base import AlignmentImages, Analysis, Job, Option, RerunInputs, Summary, Table
from forensictool.analyses.differences import RecordComparer
from forensictool.analyses.index import index
from forensictool.errors import InputError
from forensictool.execution.batch import OnResult, run_batch
from forensictool.files import Paths, StrPath, compute_sha256, get_store_directory
from forensictool.formatting import format_edit, format_span, format_timestamp
from forensictool.options import require_choice, require_positive
from forensictool.records import AudioMatch, AudioSegment, Bits, Device, Fingerprint, Match, Segment, Trace

if TYPE_CHECKING:
    from forensictool.analyses.context import JobContext
    from forensictool.inference.backends import Network
    from forensictool.media.clip import Clip
    from forensictool.retrieval.tracer import Query, Tracer

_SUSPECT_FPS = 30


def trace(
    paths: Paths,
    *,
    store: StrPath | None = None,
    bits: Bits = 512,
    top: int = 5,
    model: StrPath | None = None,
    device: Device = "auto",
    jobs: int | None = None,
    on_result: OnResult[Trace] = None,
) -> list[Trace]:
    """Find the indexed originals that each file was made from. Returns one result for each file.

    Each lists at most `top` verified matches, best first. A missing or empty store raises `StoreError`.
    """
    require_choice("bits", bits, get_args(Bits.__value__))
    require_positive("top", top)
    return run_batch(
        Trace,
        lambda path: TraceJob(path, get_store_directory(store), bits, top, model, device),
        paths,
        on_result=on_result,
        jobs=jobs,
        device=device,
    )


@dataclass(frozen=True)
class TraceJob(Job[Trace]):
    store: Path
    bits: Bits = 512
    top: int = 5
    model: StrPath | None = None
    device: Device = "auto"

    def compute_result(self, context: JobContext) -> Trace:
        from forensictool.analyses.context import build_method
        from forensictool.audio.fingerprint import build_audio_query, decode_audio_file
        from forensictool.retrieval.tracer import Query

        hasher = context.load_model("hasher", self.model, self.device)
        with open_tracer(self.store, hasher, self.bits) as (tracer, store_digest):
            try:
                clip = context.open_decoder(self.path)
            except InputError as error:
                if error.code != "no-picture" or not (track := decode_audio_file(self.path)):
                    raise
                query = Query(self.path, context.get_sha256(self.path), None, build_audio_query(track))
                result = replace(_run_query(query, tracer, self.top), sha256=query.sha256)
            else:
                with clip:
                    result = context.attach_metadata(search_store(context, clip, tracer, self.top), clip)
        method = build_method("trace", hasher, store=store_digest, bits=self.bits, top=self.top)
        return replace(result, method=method)


@contextmanager
def open_tracer(directory: Path, hasher: Network, bits: Bits = 512) -> Iterator[tuple[Tracer, Fingerprint]]:
    """Yield a tracer of the store in `directory`, and the checksum of that store's manifest."""
    import faiss

    from forensictool.retrieval.store.reader import Store
    from forensictool.retrieval.tracer import Tracer

    faiss.omp_set_num_threads(hasher.threads)
    with Store(directory) as store:
        hasher.preload_model()
        yield Tracer(store, hasher, bits), store.fingerprint


def search_store(context: JobContext, clip: Clip, tracer: Tracer, top: int) -> Trace:
    """Return the findings without metadata. Its warnings name any originals that could not be searched."""
    from forensictool.audio.fingerprint import build_audio_query
    from forensictool.retrieval.framing import read_framed_pictures
    from forensictool.retrieval.tracer import Query

    proxy, track = context.get_proxy(clip, _SUSPECT_FPS), context.get_audio(clip)
    audio = build_audio_query(track) if track else None
    pictures = read_framed_pictures(clip, proxy, _SUSPECT_FPS)
    image = clip if len(clip) == 1 else None
    return _run_query(
        Query(clip.path, context.get_sha256(clip.path), proxy, audio, pictures, image), tracer, top
    )


def _run_query(query: Query, tracer: Tracer, top: int) -> Trace:
    matches, rejected, audio_matches, warnings = tracer.find_originals(query, top)
    return Trace(
        file=query.path,
        warnings=warnings,
        outcome="matched" if matches else "no-match",
        matches=tuple(matches[:top]),
        nearest=tuple(rejected[:top]),
        audio_matches=tuple(audio_matches[:top]),
    )


def prepare_rerun_store(inputs: RerunInputs) -> Path | None:
    """Return the recorded store, else a temporary one of the matched originals, or None if there are none."""
    if inputs.store or not inputs.originals:
        return inputs.store
    directory, model = inputs.temporary_directory, inputs.models.get("hasher")
    index(inputs.originals, store=directory, model=model, device=inputs.device, jobs=inputs.jobs)
    return directory


def describe_trace(result: Trace) -> str:
    audio_names = ", ".join(match.original.name for match in result.audio_matches)
    if not result.matches:
        if audio_names:
            return f"Its audio is also in {audio_names}. No indexed original shares footage with it."
        return "No indexed original matches it. `ftool frames` gives images for a reverse image search."
    names = ", ".join(match.original.name for match in result.matches)
    is_unconfirmed = all(match.confirmed_by == "appearance" for match in result.matches)
    caveat = " The match is by appearance; there is too little motion to confirm it." * is_unconfirmed
    audio = f" Its audio is also in {audio_names}, under other footage." * bool(audio_names)
    return f"It shares footage with {names}. A match does not show which came first.{caveat}{audio}"


def _format_segments(segments: Iterable[Segment | AudioSegment]) -> list[str]:
    return [f"{format_span(segment.suspect_s)} = {format_span(segment.original_s)}" for segment in segments]


class TraceAnalysis(Analysis[Trace]):
    name = "trace"
    result_type = Trace
    outcomes = ("matched", "no-match")
    help = "Find the indexed original that a clip was made from.\n\nExample: ftool trace fake.mp4 --bits 512"
    options: ClassVar = {"bits": Option(Bits.__value__, "The length of the hash codes to search with.")}

    def summarize_result(self, result: Trace) -> Summary:
        summary = Summary(outcome=result.outcome, text=describe_trace(result))
        if not result.matches and result.audio_matches:
            shared = [(match.original, _format_segments(match.segments)) for match in result.audio_matches]
            return replace(summary, table=Table(("Same audio", "Suspect = original"), shared))
        if not result.matches:
            rejected = [
                (
                    item.original,
                    "" if item.original_s is None else format_timestamp(item.original_s),
                    item.reason,
                )
                for item in result.nearest
            ]
            return replace(summary, table=Table(("Nearest, but rejected", "At", "Why"), rejected))
        rows = [
            (
                match.original,
                f"{match.score:.2f}",
                _format_segments(match.segments),
                ["same bytes"] if match.identical else list(map(format_edit, match.edits)),
            )
            for match in result.matches
        ]
        table, best = Table(("Original", "Score", "Suspect = original", "Edits"), rows), result.matches[0]
        return replace(summary, score=best.score, original=best.original, table=table)

    def list_originals(self, result: Trace) -> list[Fingerprint]:
        matches: list[Match | AudioMatch] = [*result.matches, *result.audio_matches]
        return list(dict.fromkeys(Fingerprint(match.original, match.sha256) for match in matches))

    def collect_thresholds(self) -> dict[str, Any]:
        from forensictool.alignment import thresholds as alignment
        from forensictool.alignment.verifier import get_verifier_path
        from forensictool.retrieval import audio_thresholds as audio_search
        from forensictool.retrieval import thresholds as retrieval
        from forensictool.retrieval import tracer_thresholds as ranking

        return {
            "retrieval": retrieval.THRESHOLDS,
            "alignment": alignment.THRESHOLDS,
            "trace": alignment.VERIFICATION_THRESHOLDS,
            "verifier": {"sha256": compute_sha256(get_verifier_path())},
            "audio_search": audio_search.THRESHOLDS,
            "ranking": ranking.THRESHOLDS,
        }

    def render_images(self, result: Trace, context: JobContext) -> list[AlignmentImages]:
        from forensictool.analyses.images import render_alignment_images

        return [
            render_alignment_images(context, result, Fingerprint(match.original, match.sha256), match)
            for match in result.matches
        ]

    def reproduce_result(self, recorded: Trace, inputs: RerunInputs) -> Trace | None:
        if not (store := prepare_rerun_store(inputs)):
            return None
        options: dict[str, Any] = {
            name: value for name, value in inputs.options.items() if name in ("bits", "top")
        }
        model = inputs.models.get("hasher")
        return trace(
            inputs.suspect, store=store, model=model, device=inputs.device, jobs=inputs.jobs, **options
        )[0]

    def compare_results(self, recorded: Trace, actual: Trace, comparer: RecordComparer) -> Iterator[str]:
        if not comparer.has_recorded_store:
            actual = replace(actual, nearest=recorded.nearest)
        return comparer.compare_values(recorded, actual)


ANALYSIS = TraceAnalysis(trace)
