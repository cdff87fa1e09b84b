"""Checks a report's seal, evidence and environment, and reproduces its findings."""

import hashlib
import os
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from forensictool import progress
from forensictool.analyses import get_analysis
from forensictool.analyses.base import RerunInputs
from forensictool.analyses.differences import TOLERANCE_NOTE, RecordComparer
from forensictool.errors import InputError
from forensictool.files import Paths, StrPath, to_paths
from forensictool.inference.model_file import find_shipped_model
from forensictool.options import require_device
from forensictool.records import Check, Detection, Device, Fingerprint, Kind, Method, Result, Verification
from forensictool.reports.evidence import EvidenceFinder
from forensictool.reports.messages import is_skipped
from forensictool.reports.schema import Report, load_report
from forensictool.reports.seal import SEAL_PLACEHOLDER, compute_seal, remove_seal
from forensictool.reports.write import JSON_NAME, PAGE_NAME, collect_thresholds, get_environment

_UNSEALED_RELEASE = "0.1.0"
_FORMAT_1_RELEASES = (_UNSEALED_RELEASE, "0.2.0", "0.3.0", "0.4.0", "0.5.0", "0.6.0")


def verify(
    report: StrPath, *, inputs: Paths = (), device: Device = "auto", jobs: int | None = None
) -> Verification:
    """Check the report directory `report`, and reproduce its findings from the matched originals.

    A file that has moved is searched for by checksum in `inputs` and in the report's directory.
    Raises `ReportError` or `ModelError`.
    """
    require_device(device)
    directory = Path(report)
    directory = directory.parent if directory.name in (PAGE_NAME, JSON_NAME) else directory
    loaded, search_paths = load_report(directory), to_paths(inputs)
    for path in search_paths:
        if not path.exists():
            raise InputError("not-found", f"{path}: no such directory. Check --inputs.")
    finder = EvidenceFinder(loaded.header.working_folder, [*search_paths, directory])
    seal_check = _check_seal(loaded, directory / PAGE_NAME)
    return Verification(
        seal_check,
        _check_evidence(loaded, finder),
        _check_environment(loaded, finder),
        _check_findings(loaded, finder, seal_check.holds is False, device, jobs),
    )


def _check_seal(report: Report, page_path: Path) -> Check:
    header = report.header
    if header.format == 1 and header.ftool not in _FORMAT_1_RELEASES:
        return Check(False, (f"{JSON_NAME} has format 1, which ftool {header.ftool} does not write.",))
    if not header.seal:
        if header.ftool == _UNSEALED_RELEASE and not header.page_sha256:
            note = f"It has no seal, as ftool {header.ftool} wrote none, so any part may have been edited."
            return Check(None, (note,))
        return Check(False, (f"The seal was removed from {JSON_NAME}.",))
    page = page_path.read_bytes() if page_path.is_file() else None
    if failure := _find_seal_failure(report, header.seal, page):
        return Check(False, (failure,))
    notes = [f"Its seal is {header.seal}. Compare that with a copy you trust."]
    if page is None:
        notes.append(f"It was written without {PAGE_NAME}.")
    elif header.format == 1:
        notes.append(
            f"The seal of ftool {header.ftool} covers only {JSON_NAME}. Rely on that file, or compare "
            f"the SHA-256 of {PAGE_NAME}, {header.page_sha256}, with a copy you trust."
        )
    return Check(True, tuple(notes))


def _find_seal_failure(report: Report, seal: str, page: bytes | None) -> str | None:
    header = report.header
    if page is None and (header.page_sha256 or header.format == 1):
        return f"{PAGE_NAME} is missing."
    if page is not None:
        if hashlib.sha256(page).hexdigest() != header.page_sha256:
            return f"{PAGE_NAME} was changed after it was written."
        if seal.encode() not in page or SEAL_PLACEHOLDER.encode() in page:
            return f"{PAGE_NAME} and {JSON_NAME} have different seals."
    if header.format == 1:
        return (
            None
            if compute_seal(report.document) == seal
            else f"{JSON_NAME} was changed after it was written."
        )
    if compute_seal(report.document, remove_seal(page or b"", seal)) != seal:
        return f"{JSON_NAME} or {PAGE_NAME} was changed after it was written."
    return None


def _list_evidence(result: Result) -> list[Fingerprint]:
    """Return the suspect, then its originals; nothing if the suspect could not be read."""
    if not result.sha256:
        return []
    return [Fingerprint(result.file, result.sha256), *get_analysis(result).list_originals(result)]


def _check_evidence(report: Report, finder: EvidenceFinder) -> Check:
    digests = dict.fromkeys(digest for result in report.results for digest in _list_evidence(result))
    notes, is_complete = [], True
    for digest in progress.track_items(digests, "Finding the evidence"):
        if finder.is_at_recorded_path(digest):
            continue
        copy = finder.find_file(digest)
        has_changed = os.path.isfile(finder.get_recorded_path(digest))  # noqa: PTH113 (accepts any text)
        if has_changed:
            notes.append(f"{digest.path} has changed." + f" {copy} is a true copy." * bool(copy))
        elif copy:
            notes.append(f"{digest.path} is now {copy}.")
        else:
            notes.append(f"{digest.path} was not found. Name the directory that holds it with --inputs.")
        is_complete &= bool(copy) and not has_changed
    notes += [
        f"{result.file} could not be read when the report was written, so it has no checksum to compare."
        for result in report.results
        if not result.sha256 and not is_skipped(result)
    ]
    return Check(is_complete, tuple(notes))


def _check_environment(report: Report, finder: EvidenceFinder) -> Check:
    recorded, actual = report.header.environment | {"ftool": report.header.ftool}, get_environment()
    notes = [
        f"{name} was {value}, and is {actual.get(name, 'absent')}."
        for name, value in recorded.items()
        if actual.get(name) != value
    ]
    for method in (result.method for result in report.results if result.method):
        available = _find_models(method, finder)
        notes += [
            f"The {kind} {digest.sha256[:12]} was not found, so the shipped one was used."
            for kind, digest in method.models.items()
            if kind not in available
        ]
    if report.header.ftool == actual["ftool"]:
        notes += [
            f"The thresholds of {stage} differ from this release's."
            for stage, values in collect_thresholds(report.results).items()
            if not values.items() <= report.header.thresholds.get(stage, {}).items()
        ]
    return Check(not notes, tuple(dict.fromkeys(notes)))


def _find_models(method: Method, finder: EvidenceFinder) -> dict[Kind, Path]:
    paths = {}
    for kind, digest in method.models.items():
        shipped = find_shipped_model(kind, digest.sha256)
        if path := shipped.path if shipped else finder.find_file(digest):
            paths[kind] = path
    return paths


def _check_findings(
    report: Report, finder: EvidenceFinder, is_edited: bool, device: Device, jobs: int | None
) -> Check:
    """`is_edited` says that the seal failed, so the release that the report names cannot be trusted."""
    release = report.header.ftool
    is_same_release = release == version("ftool")
    stored_fields = None if is_same_release else report.stored_fields
    checks = [
        (result.file, _reproduce_result(result, finder, stored_fields, device, jobs))
        for result in progress.track_items(report.results, "Reproducing the findings")
        if (result.sha256 or not result.error) and not is_skipped(result)
    ]
    notes = dict.fromkeys(f"{path}: {note}." for path, check in checks for note in check.notes)
    answers = {check.holds for _, check in checks}
    if False in answers and not is_same_release and not is_edited:
        explanation = (
            f"ftool {release} wrote this report, and releases differ in what they find, so the differences "
            f"below are no sign of tampering. To reproduce it, run `ftool verify` from ftool {release}."
        )
        return Check(None, (explanation, *notes, TOLERANCE_NOTE))
    return Check(False if False in answers else answers == {True} or None, (*notes, TOLERANCE_NOTE))


def _reproduce_result(
    recorded: Result,
    finder: EvidenceFinder,
    stored_fields: frozenset[str] | None,
    device: Device,
    jobs: int | None,
) -> Check:
    if not (digests := _list_evidence(recorded)):
        return Check(False, ("it has findings, but no checksum",))
    paths = [path for digest in digests if (path := finder.find_file(digest))]
    if len(paths) < len(digests):
        return Check(None, ("not checked, because evidence is missing or has changed",))
    analysis, method = get_analysis(recorded), recorded.method
    manifest = method.store if method else None
    # The recorded store also decides which originals were rejected, so it is used if it still applies.
    store = None
    if manifest and all(map(finder.is_at_recorded_path, (manifest, *digests[1:]))):
        store = finder.get_recorded_path(manifest).parent
    with TemporaryDirectory() as directory:
        inputs = RerunInputs(
            suspect=paths[0],
            originals=paths[1:],
            models=_find_models(method, finder) if method else {},
            options=method.options if method else {},
            store=store,
            temporary_directory=Path(directory),
            device=device,
            jobs=jobs,
        )
        try:
            actual = analysis.reproduce_result(recorded, inputs)
        except ValueError as error:
            return Check(False, (f"its recorded options are invalid ({error})",))
    scope = list(_describe_scope(recorded, has_store=bool(store)))
    if actual is None:
        return Check(None, tuple(scope))
    if actual.error and not recorded.error:
        return Check(False, (f"the rerun failed: {actual.error.message.rstrip('.')}",))
    if any(isinstance(part, Detection) and not part.generated for part in analysis.list_parts(recorded)):
        scope.append("the report has no test for generated video, so the rerun made none")
    if any(getattr(part, "transcription", None) == "no-model" for part in analysis.list_parts(actual)):
        scope.append("no transcript was checked, because the speech model is missing")
    fps = actual.media.frames / actual.media.duration_s if actual.media and actual.media.duration_s else 0
    differences = list(
        analysis.compare_results(recorded, actual, RecordComparer(fps, stored_fields, bool(store)))
    )
    return Check(not differences, (*differences, *scope))


def _describe_scope(recorded: Result, has_store: bool) -> Iterator[str]:
    if recorded.method and recorded.method.store and not has_store:
        yield "the store has changed or is absent, so it was not checked that no other original matches"
