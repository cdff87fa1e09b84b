"""Video forensics: is a face forged, which original did a clip come from, and what was changed?

There is one function for each command. Each is imported on first use, so that start-up stays fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forensictool.analyses import ANALYSIS_NAMES
from forensictool.errors import ClusterError as ClusterError
from forensictool.errors import DataError as DataError
from forensictool.errors import FtoolError as FtoolError
from forensictool.errors import ModelError as ModelError
from forensictool.errors import OutputError as OutputError
from forensictool.errors import ReportError as ReportError
from forensictool.errors import StoreError as StoreError

if TYPE_CHECKING:  # for editors and type checkers only
    from forensictool.analyses.cluster import cluster as cluster
    from forensictool.analyses.detect import detect as detect
    from forensictool.analyses.examine import examine as examine
    from forensictool.analyses.frames import frames as frames
    from forensictool.analyses.index import index as index
    from forensictool.analyses.localize import localize as localize
    from forensictool.analyses.provenance import provenance as provenance
    from forensictool.analyses.trace import trace as trace
    from forensictool.evaluation.api import evaluate as evaluate
    from forensictool.inference.api import fetch_models as fetch_models
    from forensictool.inference.api import list_models as list_models
    from forensictool.reports.verify import verify as verify
    from forensictool.reports.write import write_report as write_report
    from forensictool.retrieval.store.api import check_store as check_store
    from forensictool.retrieval.store.api import list_store as list_store
    from forensictool.retrieval.store.api import merge_into_store as merge_into_store
    from forensictool.retrieval.store.api import relocate_in_store as relocate_in_store
    from forensictool.retrieval.store.api import remove_from_store as remove_from_store
    from forensictool.training.api import train as train

_MODULES_BY_FUNCTION = {name: f"forensictool.analyses.{name}" for name in ANALYSIS_NAMES} | {
    "check_store": "forensictool.retrieval.store.api",
    "evaluate": "forensictool.evaluation.api",
    "fetch_models": "forensictool.inference.api",
    "list_models": "forensictool.inference.api",
    "list_store": "forensictool.retrieval.store.api",
    "merge_into_store": "forensictool.retrieval.store.api",
    "relocate_in_store": "forensictool.retrieval.store.api",
    "remove_from_store": "forensictool.retrieval.store.api",
    "train": "forensictool.training.api",
    "verify": "forensictool.reports.verify",
    "write_report": "forensictool.reports.write",
}
_ERRORS = (ClusterError, DataError, FtoolError, ModelError, OutputError, ReportError, StoreError)
__all__ = [*(error.__name__ for error in _ERRORS), *_MODULES_BY_FUNCTION]


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_FUNCTION:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_FUNCTION[name]), name)
