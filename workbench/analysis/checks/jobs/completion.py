"""Whether each benchmark's jobs ran to their end on each node."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.base import Fault, Outcome, Part, fleet_check
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.jobs import JobResult
from workbench.analysis.measurements import measurements_of
from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import FAILURES, Severity
from workbench.catalog import WORKLOADS

_OUTCOMES = {"oom": "ran out of memory", "timeout": "timed out", "cancelled": "was cancelled"}
_RUN_AGAIN = "Run it again, to the end."


class _Coverage:
    """Where one benchmark gave results, and where it did not."""

    def __init__(self, analysis: BenchmarkAnalysis) -> None:
        self.bad_jobs = [job for job in analysis.jobs if job.status in (*FAILURES, "cancelled")]
        self.scheduled = {node for job in analysis.jobs for node in job.nodes}
        self.skipped = self.scheduled - {node for job in analysis.jobs if job.status != "skipped" for node in job.nodes}
        self.running = {node for job in analysis.jobs if job.status == "running" for node in job.nodes}
        unpooled = (job for job in analysis.jobs if job.leader.summary or job.leader.checksums or job.other_unit)
        self.measured = {node for job in unpooled for node in job.nodes}
        self.measured.update(node for each in analysis.derived(measurements_of) for node in each.nodes)


def measured_nodes(context: CheckContext) -> set[str]:
    return {node for analysis in context.analyses for node in analysis.derived(_Coverage).measured}


@fleet_check("jobs", "jobs")
def finished(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    accepting, measured = context.purpose == "accept", context.shared(measured_nodes)
    for analysis in context.analyses:
        coverage, bench = analysis.derived(_Coverage), analysis.bench
        faults = _failures(context, analysis)
        cut_short = {node for job in coverage.bad_jobs if job.status == "cancelled" for node in job.nodes}
        ran = Outcome(bench=bench)
        for node in sorted(coverage.scheduled - (coverage.running - faults.keys())):
            part, outcome = context.part(node), ran
            if node in cut_short or node in coverage.skipped:
                if node in coverage.skipped and (not accepting or _has_no_such_link(context, analysis, node)):
                    continue
                reason = "It was cut short." if node in cut_short else "It was skipped."
                outcome = Outcome(unread=reason, title=bench if node in measured else "speed", bench=bench)
            if accepting and context.status == "interrupted" and node in cut_short:
                faults[node].append(part.not_checked(f"was still in {bench} when the run ended", _RUN_AGAIN))
            yield part, outcome.with_faults(*faults.get(node, ()))


@fleet_check("whole_suite", "whole suite")
def whole_suite(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    """The tests that never started, and in an acceptance run those that were left out."""
    state, accepting, measured = context.state, context.purpose == "accept", context.shared(measured_nodes)
    entries = sorted(state.benchmarks.values(), key=lambda entry: entry.position)
    not_started = [each.bench for each in entries if each.selected and each.bench not in state.bench_jobs]
    reasons = dict.fromkeys(not_started if context.status != "running" else (), "The run ended before its turn.")
    fails = accepting and bool(reasons)
    if accepting:
        reasons |= {each.bench: "It was not selected." for each in entries if each.enabled and not each.selected}
    for name, node in context.nodes.items() if reasons else ():
        what = f"was not tested with {join_truncated(not_started)}: the run ended first"
        fault = node.not_checked(what, _RUN_AGAIN) if fails else None
        for bench, reason in reasons.items():
            outcome = Outcome(unread=reason, title=bench if name in measured else "speed", bench=bench)
            yield node, outcome.with_faults(fault if bench in not_started else None)


def _has_no_such_link(context: CheckContext, analysis: BenchmarkAnalysis, node: str) -> bool:
    """A lone GPU has nothing to talk to, so a test of that is not missing."""
    workload = WORKLOADS.get(analysis.definition or "")
    is_lone = len(context.state.nodes) == 1 and context.state.nodes[node].usable_gpus == 1
    return is_lone and workload is not None and (workload.min_ranks > 1 or analysis.definition == "rails")


def _failures(context: CheckContext, analysis: BenchmarkAnalysis) -> dict[str, list[Fault]]:
    """A job on several nodes is charged to those of them that are known to be broken, or else to all."""
    # In a run that nobody stopped, a cancelled job is one that its agent gave up on.
    bad = (*FAILURES, "cancelled") if context.status == "finished" else FAILURES
    last = [job for job in analysis.derived(_Coverage).bad_jobs if job.status in bad]
    earlier = [job for job in analysis.superseded if job.status in FAILURES]
    found: dict[str, list[Fault]] = defaultdict(list)
    attempts: dict[Severity, list[JobResult]] = {"error": last, "warning": earlier}
    for severity, jobs in attempts.items():
        for job in jobs:
            message = _failure(analysis.bench, job, is_last=severity == "error")
            remedy = "Read the job's error, and run it again."
            for node in [node for node in job.nodes if node in context.broken] or job.nodes:
                part, (start, end) = context.part(node, job.gpu), context.span([job])
                found[node].append(
                    Fault(part, "job_failed", severity, "retest", message, remedy, start, end, bench=analysis.bench)
                )
    return found


def _failure(bench: str, job: JobResult, *, is_last: bool) -> str:
    where = f" on device {job.gpu}" if job.gpu is not None else f" on {len(job.nodes)} nodes" if job.nodes[1:] else ""
    when = "" if is_last else " in an earlier attempt"
    reason = (job.message or "").partition("\n")[0]
    return f"{bench} {_OUTCOMES.get(job.status, 'failed')}{where}{when}" + (f": {reason}" if reason else ".")
