"""Running `localize` on generated pairs, and its error rates overall and by kind."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError, with_config

from forensictool import files
from forensictool.analyses.localize import LocalizeJob
from forensictool.evaluation.aggregation import summarize_proportion
from forensictool.evaluation.chains.corpus import Truth
from forensictool.evaluation.chains.rendering import ORIGINAL_NAME, SUSPECT_NAME
from forensictool.execution.batch import submit_or_fail
from forensictool.execution.worker_pool import WorkerPool
from forensictool.inference.model_file import find_model
from forensictool.records import Figure, Localization

_RESULT_NAME = "result.json"
_BENIGN_OUTCOMES = ("altered", "inconclusive", "overlaid", "not-comparable", "no-difference")


class ScoredPair(NamedTuple):
    truth: Truth
    result: Localization

    @property
    def is_found(self) -> bool:
        """Whether the pair is edited and was called `altered`, or `overlaid` where that is expected."""
        return bool(self.truth.edit) and self.result.outcome in ("altered", self.truth.expected_outcome)


@with_config(ser_json_bytes="base64", val_json_bytes="base64")  # a result contains encoded images
@dataclass(frozen=True)
class SavedResult:
    method_sha256: str
    localization: Localization


_RESULT_ADAPTER = TypeAdapter(SavedResult)


def compute_method_sha256(options: dict[str, Any]) -> str:
    """Hash what a result depends on: the package's source, the localizer and the `device` option."""
    paths = [
        *sorted(Path(__file__).parents[2].rglob("*.py")),
        find_model("localizer", options["model"]).path,
    ]
    return hashlib.sha256(
        " ".join([options["device"], *map(files.compute_sha256, paths)]).encode()
    ).hexdigest()


def read_saved_result(pair_directory: Path) -> SavedResult | None:
    try:
        return _RESULT_ADAPTER.validate_json((pair_directory / _RESULT_NAME).read_bytes())
    except FileNotFoundError, ValidationError:
        return None


def localize_pair(
    pool: WorkerPool, pair_directory: Path, method_sha256: str, options: dict[str, Any]
) -> Localization:
    """Run `localize` with `options` and save the result, unless one with `method_sha256` is saved."""
    saved = read_saved_result(pair_directory)
    if saved and saved.method_sha256 == method_sha256 and not saved.localization.error:
        return saved.localization
    job = LocalizeJob(
        pair_directory / SUSPECT_NAME,
        original=pair_directory / ORIGINAL_NAME,
        store=files.get_store_directory(None),
        model=options["model"],
        device=options["device"],
    )
    result = submit_or_fail(pool, job, Localization)
    with files.write_atomically(pair_directory / _RESULT_NAME) as temporary_path:
        temporary_path.write_bytes(_RESULT_ADAPTER.dump_json(SavedResult(method_sha256, result)))
    return result


def summarize_chains(pairs: Sequence[ScoredPair]) -> Iterator[Figure]:
    """Yield the outcome rates of edited and of benign pairs, overall and then by kind.

    A benign pair counts under each of its conversions. A failed comparison counts in every denominator.
    """
    edited = [pair for pair in pairs if pair.truth.edit]
    benign = [pair for pair in pairs if not pair.truth.edit]
    yield from _summarize_edited("edited pairs", edited, True)
    yield from _summarize_benign("benign pairs", benign, True)
    for kind, members in _group_by_kind(edited):
        yield from _summarize_edited(f"edited pairs: {kind}", members, False)
    for kind, members in _group_by_kind(benign):
        yield from _summarize_benign(f"benign pairs: {kind}", members, False)


def _group_by_kind(pairs: Sequence[ScoredPair]) -> list[tuple[str, list[ScoredPair]]]:
    groups = defaultdict(list)
    for pair in pairs:
        for kind in [pair.truth.edit] if pair.truth.edit else pair.truth.conversions:
            groups[kind].append(pair)
    return sorted(groups.items())


def _summarize_outcome(subset: str, pairs: Sequence[ScoredPair], outcome: str) -> Iterator[Figure]:
    return summarize_proportion(
        subset, f"called {outcome}", (pair.result.outcome == outcome for pair in pairs)
    )


def _summarize_edited(subset: str, pairs: Sequence[ScoredPair], keeps_zeros: bool) -> Iterator[Figure]:
    """Yield the two main rates, then the others. A rate of 0 among the others needs `keeps_zeros`."""
    yield from _summarize_outcome(subset, pairs, "no-difference")
    yield from summarize_proportion(
        subset, "called altered or rightly overlaid", (pair.is_found for pair in pairs)
    )
    others = [
        figure
        for outcome in ("inconclusive", "not-comparable")
        for figure in _summarize_outcome(subset, pairs, outcome)
    ]
    for name, expected_outcome, outcome in (
        ("alterations called overlaid", "altered", "overlaid"),
        ("overlays called altered", "overlaid", "altered"),
    ):
        members = [pair for pair in pairs if pair.truth.expected_outcome == expected_outcome]
        others += summarize_proportion(subset, name, (pair.result.outcome == outcome for pair in members))
    yield from (figure for figure in others if figure.value or keeps_zeros)


def _summarize_benign(subset: str, pairs: Sequence[ScoredPair], keeps_zeros: bool) -> Iterator[Figure]:
    for outcome in _BENIGN_OUTCOMES:
        is_main = outcome in ("altered", "inconclusive")
        yield from (
            figure
            for figure in _summarize_outcome(subset, pairs, outcome)
            if figure.value or keeps_zeros or is_main
        )
