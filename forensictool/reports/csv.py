"""Results as CSV rows that a spreadsheet will not evaluate as formulas."""

import csv
import io
from collections.abc import Iterable, Sequence

from forensictool.analyses import get_analysis
from forensictool.analyses.best_original import select_deciding_comparisons
from forensictool.formatting import escape_controls, format_edit, format_span, format_timestamp
from forensictool.records import Detection, Localization, Match, Result, Trace
from forensictool.records.provenance import Provenance
from forensictool.reports.charts import list_changed_spans
from forensictool.reports.messages import summarize_result

_COLUMNS = (
    *("file", "outcome", "score", "original", "finding", "warnings", "error", "sha256"),
    *("edits", "regions", "times", "audio", "original_words", "suspect_words"),
    *("provenance", "declares_generated", "caveats", "generated", "generated_score"),
)


def format_header() -> str:
    # Without the byte order mark, Excel decodes UTF-8 names with a legacy code page.
    return "\ufeff" + _format_line(_COLUMNS)


def format_row(result: Result) -> str:
    summary = summarize_result(result)
    cells = (
        result.file,
        summary.outcome,
        summary.score is not None and f"{summary.score:.4f}",
        summary.original,
        " ".join([summary.text, *summary.list_details()]),
        " ".join(result.warnings),
        result.error and result.error.code,
        result.sha256,
        *_list_comparison_cells(result),
        *_list_provenance_cells(result),
        " ".join(summary.caveats),
        *_list_generated_cells(result),
    )
    return _format_line(_escape_formula(escape_controls(str(cell or ""))) for cell in cells)


def _list_comparison_cells(result: Result) -> list[str]:
    """Return the cells from `edits` to `suspect_words`, for the originals that decide the outcome."""
    parts = get_analysis(result).list_parts(result)
    comparisons = select_deciding_comparisons([part for part in parts if isinstance(part, Localization)])
    best_matches = [match for part in parts if isinstance(part, Trace) for match in part.matches[:1]]
    alignments: Sequence[Localization | Match] = comparisons or best_matches
    spans_s = sorted(span_s for alignment in alignments for span_s in list_changed_spans(alignment))
    speech = [item for part in comparisons for item in part.speech if item.kind not in ("before", "after")]
    cells = (
        [format_edit(edit) for alignment in alignments for edit in alignment.edits],
        [region.kind for part in comparisons for region in part.regions],
        [
            format_span(span_s) if span_s[0] != span_s[1] else format_timestamp(span_s[0])
            for span_s in spans_s
        ],
        [part.audio.outcome for part in comparisons],
        [item.original_text for item in speech],
        [item.suspect_text for item in speech],
    )
    return ["; ".join(dict.fromkeys(filter(None, values))) for values in cells]


def _list_provenance_cells(result: Result) -> list[str]:
    """Return the cells `provenance` and `declares_generated`."""
    for part in get_analysis(result).list_parts(result):
        if isinstance(part, Provenance) and part.outcome:
            return [part.outcome, "true" if part.declares_generated else "false"]
    return ["", ""]


def _list_generated_cells(result: Result) -> list[str]:
    """Return the cells `generated` and `generated_score`."""
    for part in get_analysis(result).list_parts(result):
        if isinstance(part, Detection) and (assessment := part.generated):
            return [assessment.outcome, "" if assessment.score is None else f"{assessment.score:.4f}"]
    return ["", ""]


def _escape_formula(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text  # noqa: RUF001


def _format_line(cells: Iterable[str]) -> str:
    # Every cell is quoted, since some spreadsheets also split at semicolons.
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()
