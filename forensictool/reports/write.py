"""Writes a report directory."""

import json
import platform
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forensictool import files, progress
from forensictool.analyses import get_analysis
from forensictool.analyses.base import Job, Section
from forensictool.errors import FtoolError, OutputError
from forensictool.execution.batch import open_serial_pool
from forensictool.files import StrPath
from forensictool.inference.model_file import ModelFile, find_used_detector
from forensictool.media.outputs import check_no_outputs, prepare_output_directory
from forensictool.records import Result
from forensictool.reports.json import to_json_value
from forensictool.reports.messages import get_severity_key, is_skipped, summarize_result
from forensictool.reports.seal import apply_seal

if TYPE_CHECKING:
    from forensictool.analyses.context import JobContext

FORMAT = 2
PAGE_NAME, JSON_NAME = "report.html", "report.json"
_MAX_ILLUSTRATED_FILES = 50  # the less suspect files of a batch get only text and charts
_MAX_PLAYER_BYTES = 30_000_000  # once a batch's players exceed this, the less suspect files get none
_RECORDED_PACKAGES = (
    "ftool",
    "av",
    "c2pa-python",
    "ctranslate2",
    "dlib-bin",
    "faiss-cpu",
    "numpy",
    "onnxruntime",
    "opencv-python-headless",
    "pillow",
    "torch",
)


def write_report(
    results: Result | Sequence[Result],
    folder: StrPath,
    *,
    case: str | None = None,
    examiner: str | None = None,
    note: str | None = None,
    command: Sequence[str] | None = None,
    jobs: int | None = None,
) -> Path:
    """Write `report.html` and `report.json` in the directory `folder`. Returns the page's path.

    `case`, `examiner`, `note` and `command` are recorded as given. Raises `OutputError` rather than overwrite
    a report, and after writing `report.json` alone if the page cannot be rendered.
    """
    require_no_report(directory := Path(folder))
    results = [results] if isinstance(results, Result) else results
    detector = find_used_detector(result.method for result in results)
    classifier = find_used_detector((result.method for result in results), "generated")
    document = {
        "format": FORMAT,
        "ftool": version("ftool"),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "case": case,
        "examiner": examiner,
        "note": note,
        "command": command and list(command),
        "working_folder": str(Path.cwd()),
        "environment": get_environment(),
        "thresholds": collect_thresholds(results, detector, classifier),
        "results": [{"analysis": get_analysis(result).name} | to_json_value(result) for result in results],
    }
    try:
        with progress.start_task("Writing the report"):
            page = _render_report(results, document, detector, jobs)
    except Exception as error:  # the findings must survive any fault in their presentation
        _save_report(directory, document, b"")
        raise OutputError(
            "render-failed",
            f"{directory / PAGE_NAME}: it could not be rendered ({error!r}). {JSON_NAME} was written and "
            "holds every finding. Run the command with --debug and report what it prints.",
        ) from error
    _save_report(directory, document, page)
    return directory / PAGE_NAME


def require_no_report(directory: Path) -> None:
    for name in (PAGE_NAME, JSON_NAME):
        check_no_outputs(directory, name)


def get_environment() -> dict[str, str]:
    versions = {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"}
    for name in _RECORDED_PACKAGES:
        with suppress(ImportError):  # dlib may be the user's own build
            versions[name] = version(name)
    return versions


def collect_thresholds(
    results: Iterable[Result], detector: ModelFile | None = None, classifier: ModelFile | None = None
) -> dict[str, dict[str, Any]]:
    """Return the thresholds of each stage that produced `results`, with the calibration of both models."""
    thresholds: dict[str, dict[str, Any]] = {}
    for analysis in dict.fromkeys(map(get_analysis, results)):
        thresholds |= to_json_value(analysis.collect_thresholds())
    for stage, model in ("detect", detector), ("generated", classifier):
        if model:
            thresholds[stage] |= to_json_value(model.calibration)
    return thresholds


@dataclass(frozen=True)
class _SectionJob(Job[Section]):
    result: Result
    with_player: bool

    def compute_result(self, context: JobContext) -> Section:
        from forensictool.analyses.findings import list_findings
        from forensictool.analyses.images import render_sampled_frames
        from forensictool.analyses.player import render_player

        result, analysis = self.result, get_analysis(self.result)
        summary, comparison = analysis.summarize_result(result), analysis.select_played_comparison(result)
        is_illustrated = any(finding.occurrences for finding in summary.findings[:1])
        has_key_frames = summary.outcome and result.media and result.media.frames and not is_illustrated
        player = None
        if comparison and self.with_player:
            player = render_player(context, comparison, list_findings(comparison))
        return Section(
            result,
            analysis.render_images(result, context),
            render_sampled_frames(context, result) if has_key_frames else [],
            player,
        )


def _render_report(
    results: Sequence[Result], document: dict[str, Any], detector: ModelFile | None, jobs: int | None
) -> bytes:
    from forensictool.reports.html import render_page

    sections, player_bytes = [], 0
    with open_serial_pool(jobs) as pool:
        for rank, result in enumerate(sorted(results, key=get_severity_key, reverse=True)):
            section = Section(result)
            is_changed = summarize_result(result).outcome in ("altered", "overlaid")
            with_player = player_bytes < _MAX_PLAYER_BYTES and (is_changed or len(results) == 1)
            try:
                if result.sha256 and rank < _MAX_ILLUSTRATED_FILES and not is_skipped(result):
                    rendered = pool.submit_job(_SectionJob(result.file, result, with_player))
                    section = rendered._replace(result=result)
            except FtoolError as error:
                progress.emit_notice(f"The report has no images of {result.file}. {error}")
            player_bytes += len(section.player.data_url) if section.player else 0
            sections.append(section)
    return render_page(sections, document, detector).encode()


def _save_report(directory: Path, document: dict[str, Any], unsealed_page: bytes) -> None:
    document, page = apply_seal(document, unsealed_page)
    with prepare_output_directory(directory):
        require_no_report(directory)
        for name, data in ((JSON_NAME, json.dumps(document, indent=1).encode()), (PAGE_NAME, page)):
            if data:
                with files.write_atomically(directory / name) as temporary_path:
                    temporary_path.write_bytes(data)
