"""All that is worked out about one job."""

import math
from dataclasses import dataclass

import numpy as np

from workbench.analysis.outside_jobs.job import Job, jobs_of, owner_name
from workbench.analysis.outside_jobs.lags import Pace, paces
from workbench.analysis.outside_jobs.readings import Readings, Values, mean, overall_mean
from workbench.analysis.outside_jobs.results import JobSeries, OutsideJob, Series, SlowestGpu
from workbench.analysis.outside_jobs.slowdowns import Slowdown, slowdowns
from workbench.analysis.outside_jobs.stalls import Stall, stalls
from workbench.state.fold import State
from workbench.state.outside_jobs import HOST_BUCKETS

_MIB = 2**20


@dataclass(frozen=True)
class JobSummary:
    name: str  # for a sentence
    result: OutsideJob
    paces: list[Pace]
    slowdowns: list[Slowdown]
    stalls: list[Stall]


def summaries(state: State) -> list[JobSummary]:
    """The most wasteful first."""
    found = [_summary(job, state) for job in jobs_of(state)]
    return sorted(found, key=lambda each: (-each.result.wasted_gpu_hours, each.result.start))


def job_series(state: State, wanted: OutsideJob) -> JobSeries | None:
    """None if the state no longer has that job."""
    job = next((each for each in jobs_of(state) if _is_same(each, wanted)), None)
    if job is None:
        return None
    grid, clock, slowest = job.grid, job.readings["clock_mhz"], wanted.slowest
    places = [(member.node, member.gpu) for member in job.members]
    lagging = [
        row
        for row, place in enumerate(places)
        if slowest and slowest.straggler and place == (slowest.node, slowest.gpu)
    ]
    known = [state.host_buckets[node] for node in job.nodes if node in state.host_buckets]
    hosts = Readings(HOST_BUCKETS, known, grid) if known else None

    def of_hosts(field: str) -> Series:
        return _series(hosts[field]) if hosts else ()

    return JobSeries(
        width_s=grid.width_s,
        times=tuple(min(job.end, max(job.start, grid.time(column + 0.5))) for column in range(grid.count)),
        util_pct=_series(job.util_pct),
        power_w=_series(job.power_w),
        memory_mib=_series(_memory_mib(job)),
        clock_mhz=_series(clock),
        slowest_util_pct=_series(job.util_pct[lagging]) if slowest and slowest.reading == "util" else (),
        slowest_clock_mhz=_series(clock[lagging]) if slowest and slowest.reading == "clock" else (),
        cpu_pct=of_hosts("cpu_pct"),
        io_wait_pct=of_hosts("io_wait_pct"),
        host_memory_pct=of_hosts("mem_used_pct"),
        net_rx_bytes_s=of_hosts("net_rx_bytes_s"),
        rdma_rx_bytes_s=of_hosts("rdma_rx_bytes_s"),
    )


def _is_same(job: Job, result: OutsideJob) -> bool:
    owner = job.owner
    is_same_launch = (owner.user, owner.process, job.start) == (result.user, result.process, result.start)
    return owner.job == result.job and (owner.job is not None or is_same_launch)


def _summary(job: Job, state: State) -> JobSummary:
    own_paces, own_slowdowns, own_stalls = list(paces(job)), list(slowdowns(job, state)), list(stalls(job))
    seconds = np.clip(
        np.diff(np.clip(job.grid.time(0) + job.grid.width_s * np.arange(job.grid.count + 1), job.start, job.end)),
        0,
        None,
    )
    is_present = ~np.isnan(job.util_pct)
    busy_pct = np.where(is_present, job.util_pct, 0).sum(axis=0, dtype=np.float64)
    gpu_s, busy_s = float(is_present.sum(axis=0) @ seconds), float(busy_pct @ seconds) / 100
    for stall in own_stalls:
        busy_pct[job.grid.column(stall.start) : job.grid.count if stall.is_open else job.grid.column(stall.end)] = 0
    found = {"job_stalled": own_stalls, "job_slowdown": own_slowdowns, "straggler": any(p.lag for p in own_paces)}
    result = OutsideJob(
        job=job.owner.job,
        user=job.owner.user,
        process=job.owner.process,
        nodes=job.nodes,
        gpus=job.gpu_count,
        start=job.start,
        end=job.end,
        running=job.is_running,
        util_pct=round(100 * busy_s / gpu_s if gpu_s else overall_mean(job.util_pct), 1),
        power_w=_known(overall_mean(job.power_w)),
        peak_memory_mib=_known(float(np.fmax.reduce(_memory_mib(job), axis=None))),
        gpu_hours=round(gpu_s / 3600, 4),
        wasted_gpu_hours=round(max(0.0, gpu_s - float(busy_pct @ seconds) / 100) / 3600, 4),
        slowest=_slowest(own_paces),
        codes=tuple(code for code, has in found.items() if has),
    )
    return JobSummary(owner_name(job.owner), result, own_paces, own_slowdowns, own_stalls)


def _slowest(every: list[Pace]) -> SlowestGpu | None:
    """Of several stragglers, the one that cost the most time."""

    def loss(pace: Pace) -> tuple[bool, float]:
        return pace.lag is not None, pace.behind * (pace.lag.end - pace.lag.start if pace.lag else 1)

    if (worst := max((pace for pace in every if not math.isnan(pace.behind)), key=loss, default=None)) is None:
        return None
    reading = worst.lag.reading if worst.lag else "clock"
    return SlowestGpu(worst.member.node, worst.member.gpu, round(max(0.0, worst.behind), 3), reading, bool(worst.lag))


def _memory_mib(job: Job) -> Values:
    return job.readings["mem_used_pct"] * np.array([[m.mem_total_bytes / 100 / _MIB] for m in job.members], np.float32)


def _series(values: Values) -> Series:
    return tuple(map(_known, mean(values).tolist())) if len(values) else ()


def _known(value: float) -> float | None:
    return None if math.isnan(value) else round(value, 1)
