"""The `examine` analysis: `detect`, `trace`, `localize` and `provenance` in one job, with one conclusion."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from forensictool.analyses import detect, localize, provenance, trace
from forensictool.analyses.base import Analysis, Job, Option, RerunInputs, Summary
from forensictool.analyses.best_original import select_deciding_comparisons
from forensictool.analyses.conclusion import select_outcome, summarize_examination
from forensictool.analyses.differences import RecordComparer
from forensictool.analyses.earlier_runs import ALREADY_EXAMINED, load_skip_messages
from forensictool.errors import InputError
from forensictool.execution.batch import OnResult, run_batch
from forensictool.files import Paths, StrPath, get_store_directory, to_paths
from forensictool.media.inputs import compute_checksum
from forensictool.options import require_positive
from forensictool.records import (
    Detection,
    Device,
    Examination,
    Failure,
    Fingerprint,
    Localization,
    Match,
    Result,
    Trace,
    build_failed_result,
)
from forensictool.records.provenance import Provenance

if TYPE_CHECKING:
    from forensictool.analyses.context import JobContext
    from forensictool.inference.backends import Network
    from forensictool.media.clip import Clip

_MAX_ILLUSTRATED_COMPARISONS = 2


def examine(
    paths: Paths,
    *,
    store: StrPath | None = None,
    top: int = 5,
    trust_list: Paths = (),
    skip_examined: Paths = (),
    list_skipped: bool = False,
    device: Device = "auto",
    jobs: int | None = None,
    on_result: OnResult[Examination] = None,
) -> list[Examination]:
    """Run detect, trace, localize and provenance on each file. Returns one result for each file.

    If no store is named and the default one does not exist, no originals are searched. `skip_examined`
    names earlier runs' `--json` output or reports; a file that they examined gets a result with `skipped`
    set. With that or `list_skipped`, so does each file in a directory that is not media.
    """
    require_positive("top", top)
    directory = get_store_directory(store)
    has_store = store or os.environ.get("FTOOL_STORE") or directory.exists()
    checker = provenance.build_checker(trust_list)
    earlier_runs = to_paths(skip_examined)
    skip_messages = load_skip_messages(earlier_runs)
    return run_batch(
        Examination,
        lambda path: ExamineJob(path, directory if has_store else None, top, device, checker),
        paths,
        on_result=on_result,
        jobs=jobs,
        device=device,
        skip_input=lambda path: _skip_if_examined(path, skip_messages),
        record_non_input=_record_non_input if list_skipped or earlier_runs else None,
    )


def _skip_if_examined(path: Path, skip_messages: Mapping[str, str]) -> Examination | None:
    with suppress(InputError):  # the file's job reports it
        if skip_messages and (sha256 := compute_checksum(path)) in skip_messages:
            skipped = Failure(ALREADY_EXAMINED, skip_messages[sha256])
            return Examination(file=path, sha256=sha256, skipped=skipped)
    return None


def _record_non_input(path: Path) -> Examination:
    return Examination(file=path, skipped=Failure("not-media", "It is not a video or an image."))


@dataclass(frozen=True)
class ExamineJob(Job[Examination]):
    store: Path | None
    top: int = 5
    device: Device = "auto"
    checker: provenance.CredentialsChecker = field(default_factory=provenance.CredentialsChecker)
    assesses_frames: bool = True  # False reproduces a recorded result that has no `detect.generated`

    def compute_result(self, context: JobContext) -> Examination:
        from forensictool.analyses.context import build_method

        detector = context.load_model("detector", None, self.device)
        classifier = context.load_model("generated", None, self.device) if self.assesses_frames else None
        hasher = context.load_model("hasher", None, self.device)
        localizer = context.load_model("localizer", None, self.device)
        tracer = store_digest = traced = None
        comparisons: list[Localization] = []
        search_warnings: tuple[str, ...] = ()
        with ExitStack() as stack:
            if self.store:
                tracer, store_digest = stack.enter_context(trace.open_tracer(self.store, hasher))
            suspect = stack.enter_context(context.open_decoder(self.path))
            detector.preload_model()
            thread = stack.enter_context(ThreadPoolExecutor(1))
            detection = thread.submit(detect.detect_forgery, context, self.path, detector, None, classifier)
            if tracer:
                traced = trace.search_store(context, suspect, tracer, self.top)
                search_warnings, traced = traced.warnings, context.attach_metadata(traced, suspect)
                comparisons = [
                    _compare_with_match(context, suspect, match, hasher, localizer)
                    for match in traced.matches
                ]
                deciding = select_deciding_comparisons(comparisons)
                comparisons = [
                    localize.transcribe_comparison(context, item) if item in deciding else item
                    for item in comparisons
                ]
                matches = map(_adopt_alignment, traced.matches, comparisons, strict=True)
                traced = replace(traced, matches=tuple(matches))
        networks = filter(None, (detector, classifier, hasher, localizer))
        method = build_method("examine", *networks, store=store_digest, top=self.top)
        credentials = self.checker.check_file(context, self.path)
        result = _combine_results(detection.result(), traced, comparisons, credentials)
        return replace(
            result,
            method=method,
            warnings=tuple(dict.fromkeys(result.warnings + search_warnings + credentials.warnings)),
        )


def _compare_with_match(
    context: JobContext, suspect: Clip, match: Match, hasher: Network, localizer: Network
) -> Localization:
    try:
        result = localize.compare_with_original(context, suspect, match, hasher, localizer)
    except InputError as error:
        return replace(build_failed_result(Localization, suspect.path, error), original=match.original)
    return context.attach_metadata(result, suspect)


def _adopt_alignment(match: Match, comparison: Localization) -> Match:
    """A pair has one reported alignment: the frame-accurate one, where the original's file was compared."""
    if not comparison.segments:
        return match
    return replace(match, segments=comparison.segments, edits=comparison.edits)


def _combine_results(
    detection: Detection,
    traced: Trace | None,
    comparisons: Sequence[Localization],
    credentials: Provenance | None = None,
) -> Examination:
    # Each stage reads more frames than the one before it, so only the last one's warnings are complete.
    last_stage: Sequence[Result] = [result for result in comparisons if not result.error]
    last_stage = last_stage or [traced or detection]
    result = Examination(
        file=detection.file,
        sha256=detection.sha256,
        error=next((comparison.error for comparison in comparisons if comparison.error), None),
        warnings=tuple(dict.fromkeys(warning for result in last_stage for warning in result.warnings)),
        media=detection.media,
        detect=detection,
        trace=traced,
        localize=tuple(comparisons),
        provenance=credentials,
    )
    return _attach_text(replace(result, outcome=select_outcome(result)))


def _attach_text(result: Examination) -> Examination:
    summary = summarize_examination(result)
    details, caveats = tuple(summary.list_details()), tuple(summary.caveats)
    return replace(result, summary=summary.text, findings=details, caveats=caveats)


class ExamineAnalysis(Analysis[Examination]):
    name = "examine"
    result_type = Examination
    help = (
        "Run detect, trace, localize and provenance, and state the most serious finding first.\n\n"
        "Example: ftool examine suspect.mp4 --report case/"
    )
    options: ClassVar = {
        "trust_list": provenance.TRUST_LIST_OPTION,
        "skip_examined": Option(
            list[Path], "Skip the files in this earlier --json output or report. Repeatable.", "PATH"
        ),
        "list_skipped": Option(bool, "Give a record to each file in a directory that is not media."),
    }

    def summarize_result(self, result: Examination) -> Summary:
        return summarize_examination(result)

    def list_parts(self, result: Examination) -> list[Result]:
        return [part for part in (result.detect, result.trace, *result.localize, result.provenance) if part]

    def list_originals(self, result: Examination) -> list[Fingerprint]:
        """Return the matched originals, and then the files that the provenance check read."""
        originals = trace.ANALYSIS.list_originals(result.trace) if result.trace else []
        return originals + (
            provenance.ANALYSIS.list_originals(result.provenance) if result.provenance else []
        )

    def collect_thresholds(self) -> dict[str, Any]:
        return detect.ANALYSIS.collect_thresholds() | localize.ANALYSIS.collect_thresholds()

    def render_images(self, result: Examination, context: JobContext) -> dict[str, Any]:
        from forensictool.analyses.images import render_face_images

        detection = result.detect and replace(result.detect, method=result.method)
        # The saliency maps take longer than the rest, so they are drawn only if the detector decides.
        with_saliency = result.outcome == "manipulated"
        return {
            "detect": detection and render_face_images(context, detection, with_saliency),
            "localize": {
                part.original_sha256: localize.ANALYSIS.render_images(part, context)
                for part in select_deciding_comparisons(result.localize)[:_MAX_ILLUSTRATED_COMPARISONS]
            },
        }

    def select_played_comparison(self, result: Examination) -> Localization | None:
        compared = (finding.comparison for finding in self.summarize_result(result).findings)
        return next(filter(None, (*compared, *select_deciding_comparisons(result.localize))), None)

    def reproduce_result(self, recorded: Examination, inputs: RerunInputs) -> Examination:
        match_count = len(trace.ANALYSIS.list_originals(recorded.trace)) if recorded.trace else 0
        trace_inputs = replace(inputs, originals=inputs.originals[:match_count])
        store = trace.prepare_rerun_store(trace_inputs) if recorded.trace else None
        job = ExamineJob(inputs.suspect, store, inputs.options.get("top", 5), inputs.device)
        job = replace(job, assesses_frames=bool(recorded.detect and recorded.detect.generated))
        if recorded.provenance:
            checker = provenance.build_rerun_checker(recorded.provenance, inputs.originals[match_count:])
            job = replace(job, checker=checker)
        return run_batch(Examination, lambda _: job, job.path, on_result=None, jobs=inputs.jobs)[0]

    def compare_results(
        self, recorded: Examination, actual: Examination, comparer: RecordComparer
    ) -> Iterator[str]:
        if recorded.trace and not comparer.has_recorded_store:
            # With no matched original there was nothing to search, and only the detector ran again.
            traced = actual.trace or replace(recorded.trace, outcome="no-match")
            actual = replace(actual, trace=replace(traced, nearest=recorded.trace.nearest))
        recorded_parts = {part.original_sha256: part for part in recorded.localize}
        parts = [
            localize.match_transcription(recorded_parts.get(part.original_sha256, part), part)
            for part in actual.localize
        ]
        actual = localize.match_model_warning(recorded, replace(actual, localize=tuple(parts)))
        # The text quotes times and file names, so it may follow the recorded findings and not the rerun's.
        derived = _attach_text(recorded)
        texts = {name: getattr(recorded, name) for name in ("summary", "findings", "caveats")}
        accepted = {name: text for name, text in texts.items() if text == getattr(derived, name)}
        yield from comparer.compare_values(recorded, replace(actual, **accepted))


ANALYSIS = ExamineAnalysis(examine)
