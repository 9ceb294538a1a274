"""Jobs that workbench did not start: the GPUs that hold them back, and the times when they slowed down or hung."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from workbench.analysis.checks.base import OK, Fault, Outcome, Part, fleet_check
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.node_names import fold_names, join_truncated
from workbench.analysis.results import Code
from workbench.protocol.times import spoken_duration

if TYPE_CHECKING:
    from workbench.analysis.outside_jobs.lags import Pace
    from workbench.analysis.outside_jobs.slowdowns import Slowdown
    from workbench.analysis.outside_jobs.stalls import Stall
    from workbench.analysis.outside_jobs.summary import JobSummary
    from workbench.analysis.outside_jobs.surroundings import Move, Surroundings

_REMEDIES = {
    "io_wait_pct": "It waits for storage. Check the file system that its data is on, and who else was using that.",
    "cpu_pct": "The host's CPU holds it back. Check its data loader, and what else ran there.",
    "mem_used_pct": "The host is short of memory. Check the job for a leak, and its loader's workers and caches.",
}


def job_summaries(context: CheckContext) -> "list[JobSummary]":
    if not any(gpu.state.outside_jobs for gpu in context.gpus):
        return []
    from workbench.analysis.outside_jobs.summary import summaries  # It imports numpy, which an idle watch is spared.

    return summaries(context.state)


@fleet_check("straggler", "pace within its job")
def stragglers(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    """Of a GPU's lags in several jobs, the longest is named."""
    lags: dict[Part, list[Fault]] = defaultdict(list)
    gpus = {(gpu.node, gpu.index): gpu for gpu in context.gpus}
    for job in context.shared(job_summaries):
        for pace in job.paces:
            gpu = gpus[pace.member.node, pace.member.gpu]
            lags[gpu] += filter(None, [_lag(gpu, job, pace)])
    for part, faults in lags.items():
        yield part, OK.with_faults(max(faults, key=lambda fault: fault.end - fault.start, default=None))


@fleet_check("job_slowdown", "a job's pace over time")
def slowdown(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    for job in context.shared(job_summaries):
        faults = (
            _about_job(context, job, "job_slowdown", each, _fell(job, each), _what_to_try(each))
            for each in job.slowdowns
        )
        yield context.part(None), OK.with_faults(*faults)


@fleet_check("job_stalled", "a job's progress")
def stalled(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    remedy = (
        "It probably waited in a collective. See where each rank stands, with py-spy dump or PyTorch's flight "
        "recorder, and give the process group a timeout."
    )
    for job in context.shared(job_summaries):
        faults = (_about_job(context, job, "job_stalled", each, _hung(each), remedy) for each in job.stalls)
        yield context.part(None), OK.with_faults(*faults)


def _lag(gpu: Part, job: "JobSummary", pace: "Pace") -> Fault | None:
    if (lag := pace.lag) is None:
        return None
    if lag.reading == "clock":
        what = f"ran at {lag.own:,.0f} MHz, against {lag.usual:,.0f} MHz"
        remedy = "Check its cooling, its power limit and its application clocks."
    else:
        what = f"was {lag.own:.0f}% busy, against {lag.usual:.0f}%"
        remedy = "The others probably wait for it. Check that rank's data loading, CPU and share of the work."
    others = "the other GPU" if pace.peers == 1 else f"the other {pace.peers} GPUs"
    what += f" on {others} of {job.name}, for {spoken_duration(lag.end - lag.start)}"
    ongoing = lag.is_open and pace.member.is_running
    fault = gpu.fault("straggler", "warning", what, remedy, (lag.start, lag.end), action="retest", ongoing=ongoing)
    fault.job = job.result.job
    return fault


def _about_job(
    context: CheckContext, job: "JobSummary", code: Code, stretch: "Slowdown | Stall", what: str, remedy: str
) -> Fault:
    """It has no node of its own, and so counts in no verdict."""
    name = job.name if job.result.job is None else job.name[0].upper() + job.name[1:]
    return Fault(
        context.part(None),
        code,
        "warning",
        None,
        f"{name} {what}",
        remedy,
        stretch.start,
        stretch.end,
        ongoing=stretch.is_open and job.result.running,
        others=job.result.nodes,
        job=job.result.job,
    )


def _fell(job: "JobSummary", fall: "Slowdown") -> str:
    gpus = "its GPU" if job.result.gpus == 1 else f"its {job.result.gpus:,} GPUs"
    util, power = "{:.0f}% to {:.0f}%".format(*fall.util_pct), "{:.0f} W to {:.0f} W".format(*fall.power_w)
    if fall.reading == "power":
        what = f"{gpus} fell from {power}, though still {fall.util_pct[1]:.0f}% busy"
    else:
        what = f"{gpus} fell from {util} busy" + ("" if math.isnan(sum(fall.power_w)) else f", and from {power}")
    return f"slowed down for {spoken_duration(fall.end - fall.start)}: {what}. {_what_moved(fall.around)}"


def _what_moved(around: "Surroundings") -> str:
    arrivals: dict[str, list[str]] = defaultdict(list)
    for neighbour in around.neighbours:
        arrivals[neighbour.name].append(neighbour.node)
    changes = [f"{name} started on {fold_names(nodes)}" for name, nodes in arrivals.items()]
    changes += map(_move, around.moves)
    unread = f" Not recorded: {', '.join(each.title for each in around.unread)}." if around.unread else ""
    if changes:
        return f"At the same time, {'; '.join(changes)}."
    return f"Nothing moved with it in its hosts' CPU, memory, I/O wait or network, and no neighbour started.{unread}"


def _move(move: "Move") -> str:
    def figure(value: float) -> str:
        return f"{value:.0f}%" if move.reading.field.endswith("_pct") else f"{value / 1e6:,.0f} MB/s"

    way = "rose" if move.during > move.before else "fell"
    return f"{move.reading.title} {way} from {figure(move.before)} to {figure(move.during)} on {fold_names(move.nodes)}"


def _what_to_try(fall: "Slowdown") -> str:
    if fall.around.neighbours:
        return "Check whether that neighbour takes its GPU, CPU cores, disk or network."
    if strain := next((move for move in fall.around.moves if move.is_strain), None):
        return _REMEDIES[strain.reading.field]
    if fall.reading == "power":
        return "GPUs that are busy and draw less usually wait for each other. Check the network between its nodes."
    return "Read the job's own log at that time, and check the storage or the service that feeds it."


def _hung(stall: "Stall") -> str:
    traffic = ", with no memory traffic" if stall.knows_memory_traffic else ""
    idle = join_truncated([f"{member.node} GPU {member.gpu}" for member in stall.idle])
    return (
        f"stalled for {spoken_duration(stall.end - stall.start)}: its GPUs were {stall.util_pct:.0f}% busy "
        f"at only {stall.power_w:.0f} W{traffic}."
        + (f" They may have waited for what stood idle: {idle}." if idle else "")
    )
