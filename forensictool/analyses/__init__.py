"""One module for each analysis: its API function, its job, and its `ANALYSIS` definition."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forensictool.analyses.base import Analysis
    from forensictool.records import Result

# The only registration: each name is a module here, an API function, a command and a report template.
ANALYSIS_NAMES = ("examine", "detect", "index", "trace", "localize", "provenance", "frames", "cluster")


@cache
def load_analyses() -> dict[str, Analysis[Any]]:
    return {name: import_module(f"{__name__}.{name}").ANALYSIS for name in ANALYSIS_NAMES}


def get_analysis[R: Result](result: R) -> Analysis[R]:
    """Return the analysis that produces records of `result`'s type."""
    for analysis in load_analyses().values():
        if type(result) is analysis.result_type:
            return analysis
    raise TypeError(f"{type(result).__name__} is not the result of an analysis")
