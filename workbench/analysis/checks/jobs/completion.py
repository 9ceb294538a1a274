"""What a benchmark's jobs say against each node, and what they left unchecked there."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.context import FindingContext
from workbench.analysis.jobs import JobResult
from workbench.analysis.measurements import measurements_of
from workbench.analysis.results import FAILURES, RunStatus
from workbench.analysis.verdicts.node_verdict import Shortfall


class JobCoverage:
    """Where one benchmark gave results, and where it did not."""

    def __init__(self, analysis: BenchmarkAnalysis, context: FindingContext) -> None:
        self.bench = analysis.bench
        self.bad_jobs = [job for job in analysis.jobs if job.status in (*FAILURES, "cancelled")]
        self.scheduled = {node for job in analysis.jobs for node in job.nodes}
        self.skipped = self.scheduled - {node for job in analysis.jobs if job.status != "skipped" for node in job.nodes}
        self.measured = {node for job in analysis.jobs if job.leader.summary for node in job.nodes}
        self.with_reference: set[str] = set()
        places: dict[tuple[object, ...], list[tuple[str, ...]]] = defaultdict(list)
        for each in analysis.derived(measurements_of):
            self.measured.update(each.nodes)
            places[each.metric, each.labels, context.model(each.node, each.gpu)].append(each.nodes)
            if each.kind == "metric" and each.component in ("compute", "memory") and context.references.of(each):
                self.with_reference.add(each.node)
        self.with_peers = {node for groups in places.values() if len(groups) > 1 for nodes in groups for node in nodes}


def job_shortfalls(
    coverages: Sequence[JobCoverage], broken: Collection[str], status: RunStatus, *, must_finish: bool
) -> dict[str, list[Shortfall]]:
    """A job on several nodes is charged to those of them that are known to be `broken`, or else to all."""
    found: dict[str, list[Shortfall]] = defaultdict(list)
    for coverage in coverages:
        for job in coverage.bad_jobs:
            # In a run that nobody stopped, a cancelled job is one that its agent gave up on.
            if job.status in FAILURES or status == "finished":
                for node in [node for node in job.nodes if node in broken] or job.nodes:
                    found[node].append(Shortfall("job_failed", _failure(coverage.bench, job), gpu=job.gpu))
        if must_finish and status == "interrupted":
            for node in {node for job in coverage.bad_jobs if job.status == "cancelled" for node in job.nodes}:
                found[node].append(Shortfall("not_tested", f"The run ended during {coverage.bench}."))
    return found


def _failure(bench: str, job: JobResult) -> str:
    where = f" on device {job.gpu}" if job.gpu is not None else f" on {len(job.nodes)} nodes" if job.nodes[1:] else ""
    outcome = {"oom": "ran out of memory", "timeout": "timed out", "cancelled": "was cancelled"}.get(
        job.status, "failed"
    )
    reason = (job.message or "").partition("\n")[0]
    return f"{bench} {outcome}{where}" + (f": {reason}" if reason else ".")


def unchecked_by_jobs(
    coverages: Sequence[JobCoverage], nodes: Collection[str], *, accepting: bool
) -> dict[str, list[str]]:
    measured, with_peers, with_reference = (
        set[str]().union(*(getattr(coverage, name) for coverage in coverages))
        for name in ("measured", "with_peers", "with_reference")
    )
    cut_short = Counter(
        (node, coverage.bench)
        for coverage in coverages
        for job in coverage.bad_jobs
        if job.status == "cancelled"
        for node in job.nodes
    )

    def of(node: str) -> Iterator[str]:
        if node not in measured:
            yield "speed"
            return
        if node not in with_peers:
            yield "speed against peers"
        if node not in with_reference:
            yield "speed against a reference"
        for coverage in coverages:
            if (node, coverage.bench) in cut_short or (accepting and node in coverage.skipped):
                yield coverage.bench

    return {node: list(of(node)) for node in nodes}
