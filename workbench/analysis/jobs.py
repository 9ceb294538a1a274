"""Joins a job's state on each of its nodes into one status and one result."""

import math
from collections import Counter

import msgspec
from msgspec.structs import replace

from workbench.analysis.results import FAILURES
from workbench.protocol.events import JobStatus
from workbench.state.fold import State
from workbench.state.jobs import BenchmarkJobs, JobState


class JobResult(msgspec.Struct, frozen=True, gc=False):
    job: str
    status: JobStatus
    message: str | None
    nodes: tuple[str, ...]
    gpu: int | None
    ngpu: int | None
    leader: JobState  # of the node that measures
    node_jobs: tuple[JobState, ...]
    other_unit: bool = False  # its rates are in another unit than most of its benchmark's, so they enter no figure

    @property
    def round(self) -> int:
        """The round of groups that it ran in."""
        latest_status = self.leader.latest_status
        return (latest_status.round or 0) if latest_status else 0

    @property
    def counts(self) -> bool:
        """A skipped or cancelled job is neither a success nor a failure, and its rates enter no figure."""
        return self.status not in ("skipped", "cancelled") and not self.other_unit


def job_results(state: State, *, live: bool) -> dict[str, list[JobResult]]:
    """By benchmark, in a fixed order, the last attempt at each job."""
    every = {bench: job_results_of(state.bench_jobs[bench], live=live)[0] for bench in sorted(state.bench_jobs)}
    return {bench: jobs for bench, jobs in every.items() if jobs}


def job_results_of(bench_jobs: BenchmarkJobs, *, live: bool) -> tuple[list[JobResult], list[JobResult]]:
    """The last attempt at each job, and the earlier ones. Unless the run is `live`, an open one was cut short."""
    last: dict[str, tuple[int, JobResult]] = {}
    superseded = []
    for job, by_node in sorted(bench_jobs.jobs.items()):
        if result := _job_result(job, by_node, live=live):
            status = result.leader.latest_status or next(
                filter(None, (each.latest_status for each in result.node_jobs))
            )
            first, attempt = status.retry_of or job, (status.attempt or 1, result)
            if other := last.get(first):
                earlier, attempt = sorted((other, attempt), key=lambda each: (each[0], each[1].job))
                superseded.append(earlier[1])
            last[first] = attempt
    return _mark_other_units([last[first][1] for first in sorted(last)]), sorted(superseded, key=lambda each: each.job)


def _mark_other_units(jobs: list[JobResult]) -> list[JobResult]:
    units = Counter(job.leader.rate.unit for job in jobs if job.leader.rate)
    if len(units) < 2:
        return jobs
    [(usual, _)] = units.most_common(1)
    return [replace(job, other_unit=bool(job.leader.rate and job.leader.rate.unit != usual)) for job in jobs]


def _job_result(job: str, by_node: dict[str, JobState], *, live: bool) -> JobResult | None:
    if len(by_node) == 1:  # nearly all of a large fleet's jobs
        [only] = by_node.values()
        if end := only.end:
            return JobResult(job, end.status, end.message, end.nodes or (only.node,), end.gpu, end.ngpu, only, (only,))
    node_jobs = tuple(by_node[node] for node in sorted(by_node))
    latest_status = next((node_job.latest_status for node_job in node_jobs if node_job.latest_status), None)
    if latest_status is None:
        return None
    nodes = latest_status.nodes or (node_jobs[0].node,)
    ends = sorted((node_job.end for node_job in node_jobs if node_job.end), key=lambda end: end.time)
    leader = by_node.get(nodes[0], node_jobs[0])
    # With the workbench away, nobody stops a command's other nodes, and they fail once its first has all it needs.
    done = leader.rate.time if leader.rate and leader.progress == 1 and leader.status == "ok" else math.inf
    bad = [end for end in ends if end.status != "ok" and end.time <= done]
    # A rank that was killed is the cause, or else the first failure. The others follow from it.
    bad.sort(key=lambda end: end.signal is None)
    decisive = next((end for end in bad if end.status in FAILURES), bad[0] if bad else None)
    status: JobStatus
    if decisive:
        status, message = decisive.status, decisive.message
    elif len(ends) == len(node_jobs):
        status, message = "ok", None
    else:
        status, message = ("running", None) if live else ("cancelled", "The recording ends before this job did.")
    return JobResult(job, status, message, nodes, latest_status.gpu, latest_status.ngpu, leader, node_jobs)
