"""The `localize` analysis: what differs between a suspect and its original?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from forensictool.analyses import findings, trace
from forensictool.analyses.base import Analysis, ComparisonImages, Job, Option, RerunInputs, Summary, Table
from forensictool.analyses.differences import RecordComparer
from forensictool.errors import InputError, OutputError
from forensictool.execution.batch import open_serial_pool, submit_or_fail
from forensictool.files import StrPath, get_store_directory, to_optional_path
from forensictool.formatting import format_span
from forensictool.media.outputs import check_no_outputs
from forensictool.options import require_device
from forensictool.records import Device, Fingerprint, Localization, LocalizeOutcome, Match, Reason, Result

if TYPE_CHECKING:
    from forensictool.analyses.context import JobContext
    from forensictool.inference.backends import Network
    from forensictool.media.clip import Clip

_NO_MATCH = Reason("no-match", "No indexed original matches it.")
NO_SPEECH_MODEL_WARNING = (
    "The words were not transcribed, because the speech model is missing. Run `ftool models fetch`."
)


def localize(
    suspect: StrPath,
    original: StrPath | None = None,
    *,
    store: StrPath | None = None,
    masks: StrPath | None = None,
    video: StrPath | None = None,
    transcribe: bool = False,
    model: StrPath | None = None,
    device: Device = "auto",
    jobs: int | None = None,
) -> Localization:
    """Find what differs between `suspect` and `original`. With no `original`, it is traced in `store`.

    `masks` is a directory for one PNG per suspect frame, where 255 is altered. `video` is an MP4 to write
    with the suspect, the original and the masks side by side. `transcribe` fills `speech`. A file that cannot
    be analysed gives a result with `error` set. Raises `StoreError`, `ModelError` or `OutputError`.
    """
    require_device(device)
    job = LocalizeJob(
        Path(suspect),
        original=to_optional_path(original),
        store=get_store_directory(store),
        mask_directory=to_optional_path(masks),
        video_path=to_optional_path(video),
        transcribe=transcribe,
        model=model,
        device=device,
    )
    if job.mask_directory:
        check_no_outputs(job.mask_directory, "*.png")
    if job.video_path and job.video_path.exists(follow_symlinks=False):
        raise OutputError("output-exists", f"{video}: it exists already. Name a new file.")
    with open_serial_pool(jobs) as pool:
        return submit_or_fail(pool, job, Localization)


@dataclass(frozen=True, kw_only=True)
class LocalizeJob(Job[Localization]):
    original: Path | None
    store: Path  # searched if `original` is None
    mask_directory: Path | None = None
    video_path: Path | None = None
    transcribe: bool = False
    model: StrPath | None = None
    device: Device = "auto"

    def compute_result(self, context: JobContext) -> Localization:
        from forensictool.analyses.context import build_method

        hasher = context.load_model("hasher", None, self.device)
        localizer = context.load_model("localizer", self.model, self.device)
        with context.open_decoder(self.path) as suspect:
            source: Path | Match | None = self.original
            store_digest = None
            search_warnings: tuple[str, ...] = ()
            if not source:
                with trace.open_tracer(self.store, hasher) as (tracer, store_digest):
                    traced = trace.search_store(context, suspect, tracer, top=1)
                source, search_warnings = next(iter(traced.matches), None), traced.warnings
            if source:
                outputs = self.mask_directory, self.video_path
                result = compare_with_original(context, suspect, source, hasher, localizer, *outputs)
            else:
                result = _build_not_comparable(self.path, _NO_MATCH)
            if self.transcribe:
                result = transcribe_comparison(context, result)
            method = build_method(
                "localize", hasher, localizer, store=store_digest, transcribe=int(self.transcribe)
            )
            result = replace(result, method=method, warnings=(*result.warnings, *search_warnings))
            return context.attach_metadata(result, suspect)


def compare_with_original(
    context: JobContext,
    suspect: Clip,
    source: Path | Match,
    hasher: Network,
    localizer: Network,
    mask_directory: Path | None = None,
    video_path: Path | None = None,
) -> Localization:
    """Align `suspect` with the original that `source` names, frame by frame, and compare them."""
    from forensictool.analyses.pair_alignment import align_pair
    from forensictool.analyses.redrawn_pair import localize_redraw
    from forensictool.localization.pair import localize_pair

    localizer.preload_model()
    if isinstance(source, Match):
        _require_indexed_content(context, source)
    path, seed_segments = (source.original, source.segments) if isinstance(source, Match) else (source, ())
    with context.open_decoder(path) as original:
        alignment = align_pair(context, suspect, original, hasher, seed_segments)
        if isinstance(alignment, Reason):
            redrawn = localize_redraw(
                context, suspect, original, source if isinstance(source, Match) else None
            )
            result = redrawn or _build_not_comparable(suspect.path, alignment)
        else:
            result = localize_pair(
                suspect,
                original,
                alignment,
                localizer,
                context.get_audio,
                mask_directory,
                video_path,
                is_identical=context.get_sha256(suspect.path) == context.get_sha256(path),
            )
        return replace(
            result,
            original=path.resolve(),
            original_sha256=context.get_sha256(path),
            original_media=original.media,
            warnings=tuple(f"In the original: {warning}" for warning in original.warnings),
        )


def transcribe_comparison(context: JobContext, result: Localization) -> Localization:
    """Return `result` with the words of its changes, or with a warning if there is no speech model."""
    from forensictool.analyses.speech import attach_speech

    if not result.original or not result.segments:
        return result
    probes = context.get_probe(result.file), context.get_probe(result.original)
    result = attach_speech(result, *probes, context.thread_count)
    if result.transcription == "no-model":
        return replace(result, warnings=(*result.warnings, NO_SPEECH_MODEL_WARNING))
    return result


def match_transcription(recorded: Localization, actual: Localization) -> Localization:
    """Return the rerun `actual`, as if it had had the speech model exactly when `recorded` did."""
    if "no-model" not in (recorded.transcription, actual.transcription):
        return actual
    speech = recorded.speech if recorded.transcription == "done" else ()
    actual = replace(actual, transcription=recorded.transcription, speech=speech)
    return match_model_warning(recorded, actual)


def match_model_warning[R: Result](recorded: R, actual: R) -> R:
    """Return `actual` with the warnings of `recorded`, if they differ only in `NO_SPEECH_MODEL_WARNING`."""
    is_same = set(recorded.warnings) ^ set(actual.warnings) == {NO_SPEECH_MODEL_WARNING}
    return replace(actual, warnings=recorded.warnings) if is_same else actual


def _build_not_comparable(path: Path, reason: Reason) -> Localization:
    return Localization(file=path, outcome="not-comparable", reason=reason.message, reason_code=reason.code)


def _require_indexed_content(context: JobContext, match: Match) -> None:
    if not match.original.is_file():
        raise InputError(
            "original-moved",
            f"{match.original}: the matching original is no longer here. "
            "Connect its drive, or run `ftool store relocate` or `ftool index` for where it is now.",
        )
    if context.get_sha256(match.original) != match.sha256:
        raise InputError(
            "original-changed",
            f"{match.original}: the matching original has changed since it was indexed. "
            "Restore it, or index it again.",
        )


class LocalizeAnalysis(Analysis[Localization]):
    name = "localize"
    result_type = Localization
    outcomes = get_args(LocalizeOutcome.__value__)
    help = (
        "Show what differs between a clip and its original.\n\n"
        "Example: ftool localize fake.mp4 original.mp4 --masks masks/"
    )
    options: ClassVar = {
        "suspect": Option(Path, "The video or image in question.", is_positional=True),
        "original": Option(
            Path, "The file to compare it with.", default_text="traced in the store", is_positional=True
        ),
        "masks": Option(Path, "Write one PNG for each suspect frame here; 255 is altered.", "DIR"),
        "video": Option(Path, "Write an MP4 of suspect, original and masks side by side.", "FILE"),
        "transcribe": Option(bool, "Transcribe the words that were removed, inserted, replaced or added."),
    }

    def summarize_result(self, result: Localization) -> Summary:
        rows = [(region.kind, format_span(region.suspect_s), *region.box) for region in result.regions]
        listed = findings.list_findings(result)
        conclusion = findings.describe_conclusion(result, listed)
        return Summary(
            outcome=result.outcome,
            text=conclusion,
            findings=listed,
            observations=list(findings.list_observations(result)),
            caveats=[caveat for caveat in findings.list_caveats(result) if caveat not in conclusion],
            original=result.original,
            table=Table(("Region", "Time", "x", "y", "Width", "Height"), rows),
        )

    def list_originals(self, result: Localization) -> list[Fingerprint]:
        if result.original and result.original_sha256:
            return [Fingerprint(result.original, result.original_sha256)]
        return []

    def collect_thresholds(self) -> dict[str, Any]:
        from forensictool.alignment.timing import thresholds as timing
        from forensictool.audio import thresholds as audio
        from forensictool.audio import transcription
        from forensictool.localization import thresholds as localization

        return trace.ANALYSIS.collect_thresholds() | {
            "localize": localization.THRESHOLDS,
            "timing": timing.THRESHOLDS,
            "audio": audio.THRESHOLDS,
            "transcription": transcription.THRESHOLDS,
        }

    def render_images(self, result: Localization, context: JobContext) -> ComparisonImages | None:
        from forensictool.analyses.finding_images import render_comparison_images

        return render_comparison_images(context, result, findings.list_findings(result))

    def select_played_comparison(self, result: Localization) -> Localization | None:
        return result if result.segments else None

    def reproduce_result(self, recorded: Localization, inputs: RerunInputs) -> Localization | None:
        was_traced = not inputs.originals or bool(recorded.method and recorded.method.store)
        store = trace.prepare_rerun_store(inputs) if was_traced else None
        if was_traced and not store:
            return None
        return localize(
            inputs.suspect,
            None if was_traced else inputs.originals[0],
            store=store,
            transcribe=bool(inputs.options.get("transcribe")),
            model=inputs.models.get("localizer"),
            device=inputs.device,
            jobs=inputs.jobs,
        )

    def compare_results(
        self, recorded: Localization, actual: Localization, comparer: RecordComparer
    ) -> Iterator[str]:
        return comparer.compare_values(recorded, match_transcription(recorded, actual))


ANALYSIS = LocalizeAnalysis(localize)
