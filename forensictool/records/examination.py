"""The result of `examine`."""

from dataclasses import dataclass

from forensictool.records.common import Failure, Result
from forensictool.records.detection import Detection, DetectOutcome
from forensictool.records.localization import Localization, LocalizeOutcome
from forensictool.records.provenance import Provenance
from forensictool.records.tracing import Trace

type ExamineOutcome = DetectOutcome | LocalizeOutcome


@dataclass(frozen=True, kw_only=True)
class Examination(Result):
    outcome: ExamineOutcome | None = None  # the most serious finding
    summary: str | None = None  # the conclusion, in a sentence or two
    findings: tuple[str, ...] = ()  # the others, the most serious first
    caveats: tuple[str, ...] = ()
    skipped: Failure | None = None  # why the file was not examined; it is no error
    detect: Detection | None = None
    trace: Trace | None = None  # None when there was no store to search
    localize: tuple[Localization, ...] = ()  # one for each verified original
    provenance: Provenance | None = None
