"""The `cluster` analysis: which inputs share footage, and which copy of it is the best?"""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from forensictool import progress
from forensictool.analyses.base import Analysis, Job, RerunInputs, Summary, Table
from forensictool.analyses.cluster_jobs import CompareJob, DescribeJob, LayoutJob, LinkJob, SearchJob
from forensictool.analyses.differences import RecordComparer
from forensictool.concurrency import map_in_threads
from forensictool.errors import InputError
from forensictool.execution.batch import Batch, OnResult, open_batch
from forensictool.files import Paths, StrPath, to_model_argument
from forensictool.records import Clustered, Device, Fingerprint, build_failed_result

if TYPE_CHECKING:
    from forensictool.clustering.copies import Copy
    from forensictool.clustering.grouping import Group

type _Ranking = dict[int, tuple[str, ...]]  # each copy's index and its reasons, in rank order

RANK_NOTE = "Rank is not proof of which came first."


def cluster(
    paths: Paths,
    *,
    model: StrPath | None = None,
    device: Device = "auto",
    jobs: int | None = None,
    on_result: OnResult[Clustered] = None,
) -> list[Clustered]:
    """Group the files that share footage, and rank each group's copies. Returns one result for each file.

    Rank 1 is the most complete, least processed copy, which need not be the earliest. No store is used.
    `on_result` is called once every file is ranked. Raises `ModelError`.
    """
    from forensictool.clustering.grouping import group_copies

    model = to_model_argument(model)
    with TemporaryDirectory() as directory, open_batch(paths, device, jobs) as batch:

        def describe_file(path: Path) -> tuple[Clustered, Copy | None]:
            try:
                return batch.executor.submit_job(
                    DescribeJob(path, Path(directory, uuid.uuid4().hex), model, device)
                )
            except InputError as error:
                return build_failed_result(Clustered, path, error), None

        described = list(batch.map_inputs(describe_file))
        # In checksum order, the findings depend on neither the names nor the order of the inputs.
        distinct = {copy.sha256: copy for _, copy in reversed(described) if copy}
        copies = [distinct[sha256] for sha256 in sorted(distinct)]
        runner = _JobRunner(batch)
        groups = group_copies(
            [copy.media.duration_s for copy in copies],
            lambda indices: batch.executor.submit_job(
                SearchJob(Path(directory), [copies[index] for index in indices])
            ),
            lambda pairs: runner.run_jobs(
                "Verifying",
                [
                    LinkJob(copies[suspect].path, copies[suspect], copies[original], is_likely)
                    for (suspect, original), is_likely in pairs.items()
                ],
            ),
        )
        rankings = _rank_groups(runner, copies, groups)
    results = [
        replace(result, warnings=(*result.warnings, *runner.failures.get(result.file, ())))
        for result, _ in described
    ]
    _assign_ranks(results, copies, groups, rankings)
    for result in results:
        if on_result:
            on_result(result)
    return results


class _JobRunner:
    """Runs the jobs that follow hashing. One that fails gives None, and a warning in `failures`."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.failures: dict[Path, dict[str, None]] = defaultdict(dict)

    def run_jobs[R](self, description: str, jobs: Sequence[Job[R]]) -> list[R | None]:
        def run_job(job: Job[R]) -> R | None:
            try:
                result = self._batch.executor.submit_job(job)
            except InputError as error:
                self.failures[job.path][f"A comparison with another input failed. {error.message}"] = None
                result = None
            advance(1)
            return result

        with (
            progress.start_task(description, len(jobs)) as advance,
            closing(map_in_threads(run_job, jobs, self._batch.worker_count, len(jobs))) as results,
        ):
            return list(results)


def _rank_groups(runner: _JobRunner, copies: list[Copy], groups: list[Group]) -> dict[Group, _Ranking]:
    from forensictool.clustering.comparison import Comparison
    from forensictool.clustering.ranking import rank_copies, select_reference

    rankings: dict[Group, _Ranking] = {
        group: dict.fromkeys(sorted(group.members), ("not ranked",) if group.links else ())
        for group in groups
    }
    members = {
        group: {index: copies[index] for index in sorted(group.members)} for group in groups if group.links
    }
    jobs = [LayoutJob(copies[group.members[0]].path, members[group], group.links) for group in members]
    placements = {
        group: layout
        for group, layout in zip(members, runner.run_jobs("Aligning", jobs), strict=True)
        if layout
    }
    references = {group: select_reference(members[group], placements[group]) for group in placements}
    for _ in range(2):
        pairs = [
            (group, index) for group in references for index in members[group] if index != references[group]
        ]
        comparisons = {group: {index: Comparison()} for group, index in references.items()}
        compare_jobs = [
            CompareJob(
                copies[index].path,
                placements[group][index],
                copies[references[group]].path,
                placements[group][references[group]],
            )
            for group, index in pairs
        ]
        for (group, index), comparison in zip(pairs, runner.run_jobs("Ranking", compare_jobs), strict=True):
            if comparison:
                comparisons[group][index] = comparison
        # A reference's own overlay hides the same one in other copies, so a cleaner copy replaces it.
        for group, compared in comparisons.items():
            rankings[group] = rank_copies(members[group], placements[group], compared, references.pop(group))
            best = next(iter(rankings[group]))
            if best in compared and compared[best].reference_overlay_fraction:
                references[group] = best
    return rankings


def _assign_ranks(
    results: list[Clustered], copies: list[Copy], groups: list[Group], rankings: dict[Group, _Ranking]
) -> None:
    """Complete `results` in place. Files with the same bytes get consecutive ranks."""
    positions_by_sha256 = defaultdict(list)
    for position, result in enumerate(results):
        positions_by_sha256[result.sha256].append(position)
    rows = {
        group: [
            (index, position)
            for index in rankings[group]
            for position in positions_by_sha256[copies[index].sha256]
        ]
        for group in groups
    }
    ordered = sorted(
        groups, key=lambda group: (-len(rows[group]), min(position for _, position in rows[group]))
    )
    for number, group in enumerate(ordered, 1):
        partners = {original: suspect for suspect, original in group.links} | dict(group.links.keys())
        digests = [
            Fingerprint(results[position].file, copies[index].sha256) for index, position in rows[group]
        ]
        for rank, (index, position) in enumerate(rows[group], 1):
            reasons, partner = rankings[group][index], copies[partners.get(index, index)]
            if position != positions_by_sha256[copies[index].sha256][0]:
                reasons, partner = (*reasons, "same bytes as a higher rank"), copies[index]
            elif not group.links:
                reasons = ("no different copy" if len(digests) > 1 else "no other copy",)
            results[position] = replace(
                results[position],
                cluster=number,
                cluster_size=len(digests),
                rank=rank,
                rank_reasons=reasons,
                rank_note=RANK_NOTE,
                shares_footage_with=Fingerprint(partner.path, partner.sha256)
                if group.links or rank > 1
                else None,
                other_copies=tuple(digests[1:]) if rank == 1 else (),
            )


class ClusterAnalysis(Analysis[Clustered]):
    name = "cluster"
    result_type = Clustered
    help = (
        "Group the files that share footage, and rank each group's copies.\n\n"
        f"{RANK_NOTE}\n\nExample: ftool cluster reposts/"
    )

    def summarize_result(self, result: Clustered) -> Summary:
        if result.cluster_size == 1:
            return Summary(
                outcome=None, text=f"Cluster {result.cluster}, alone: no other input shares its footage."
            )
        reasons = "; ".join(result.rank_reasons)
        text = f"Cluster {result.cluster}, rank {result.rank} of {result.cluster_size}: {reasons}."
        rows = [(rank, digest.path) for rank, digest in enumerate(result.other_copies, 2)]
        table = Table(("Rank", "Other copy"), rows)
        return Summary(outcome=None, text=f"{text} {RANK_NOTE}" if rows else text, table=table)

    def list_originals(self, result: Clustered) -> list[Fingerprint]:
        partner = result.shares_footage_with
        return list(result.other_copies) or ([partner] if partner else [])

    def collect_thresholds(self) -> dict[str, Any]:
        from forensictool.analyses.trace import ANALYSIS as TRACE_ANALYSIS
        from forensictool.clustering.thresholds import THRESHOLDS

        return TRACE_ANALYSIS.collect_thresholds() | {"cluster": THRESHOLDS}

    def reproduce_result(self, recorded: Clustered, inputs: RerunInputs) -> Clustered:
        paths, model = [inputs.suspect, *inputs.originals], inputs.models.get("hasher")
        return cluster(paths, model=model, device=inputs.device, jobs=inputs.jobs)[0]

    def compare_results(
        self, recorded: Clustered, actual: Clustered, comparer: RecordComparer
    ) -> Iterator[str]:
        """Rank 1 is rerun with its whole cluster, and any other copy with `shares_footage_with`."""
        yield from comparer.compare_values(recorded.media, actual.media, "media")
        if recorded.rank == 1:
            yield from comparer.compare_values(recorded.cluster_size, actual.cluster_size, "cluster_size")
            yield from comparer.compare_values(recorded.rank, actual.rank, "rank")
        elif actual.cluster_size != 2:
            yield "it shares no footage with shares_footage_with in the rerun"


ANALYSIS = ClusterAnalysis(cluster)
