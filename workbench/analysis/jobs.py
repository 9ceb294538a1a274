"""Jobs as wholes: a job on several nodes has one outcome and one result."""

import math
import re

import msgspec

from workbench.analysis.results import FAILURES
from workbench.protocol.events import JobStatus
from workbench.state.fold import State
from workbench.state.jobs import BenchmarkJobs, JobState

_ATTEMPT = re.compile(r"(.*)#(\d+)", re.DOTALL)
_TURN = re.compile(r"/G([0-9]{1,9})/[^/]*$")


class JobResult(msgspec.Struct, frozen=True):
    job: str
    status: JobStatus
    message: str | None
    nodes: tuple[str, ...]
    gpu: int | None
    ngpu: int | None
    leader: JobState  # the part that measures
    parts: tuple[JobState, ...]

    @property
    def turn(self) -> int:
        """The round of groups that it ran in, which the schedule puts in its name."""
        return int(found[1]) if (found := _TURN.search(self.job)) else 0

    @property
    def counts(self) -> bool:
        """A skipped or cancelled job is neither a success nor a failure, and its rates enter no figure."""
        return self.status not in ("skipped", "cancelled")


def job_results(state: State, *, live: bool) -> dict[str, list[JobResult]]:
    """By benchmark, in a fixed order. Unless the run is `live`, a job that never ended was cut short."""
    return {
        bench: jobs
        for bench in sorted(state.bench_jobs)
        if (jobs := job_results_of(state.bench_jobs[bench], live=live))
    }


def job_results_of(bench_jobs: BenchmarkJobs, *, live: bool) -> list[JobResult]:
    latest: dict[str, tuple[int, str]] = {}
    for job in bench_jobs.jobs:
        # A resumed run repeats a cut-short job under the same name with "#2", and only the last attempt stands.
        again = _ATTEMPT.fullmatch(job) if "#" in job else None
        name, attempt = (again[1], int(again[2])) if again else (job, 1)
        latest[name] = max(latest.get(name, (0, "")), (attempt, job))
    jobs = (latest[name][1] for name in sorted(latest))
    return [outcome for job in jobs if (outcome := _job_result(job, bench_jobs.jobs[job], live=live))]


def _job_result(job: str, by_node: dict[str, JobState], *, live: bool) -> JobResult | None:
    if len(by_node) == 1:  # nearly all of a large fleet's jobs
        [only] = by_node.values()
        if end := only.end:
            return JobResult(job, end.status, end.message, end.nodes or (only.node,), end.gpu, end.ngpu, only, (only,))
    parts = tuple(by_node[node] for node in sorted(by_node))
    described = next((part.described for part in parts if part.described), None)
    if described is None:
        return None
    nodes = described.nodes or (parts[0].node,)
    ends = sorted((part.end for part in parts if part.end), key=lambda end: end.time)
    leader = by_node.get(nodes[0], parts[0])
    # With the workbench away, nobody stops a command's other nodes, and they fail once its first has all it needs.
    done = leader.rate.time if leader.rate and leader.progress == 1 and leader.status == "ok" else math.inf
    bad = [end for end in ends if end.status != "ok" and end.time <= done]
    # The first failure is the cause, and the others follow from it.
    decisive = next((end for end in bad if end.status in FAILURES), bad[0] if bad else None)
    status: JobStatus
    if decisive:
        status, message = decisive.status, decisive.message
    elif len(ends) == len(parts):
        status, message = "ok", None
    else:
        status, message = ("running", None) if live else ("cancelled", "The recording ends before this job did.")
    return JobResult(job, status, message, nodes, described.gpu, described.ngpu, leader, parts)
