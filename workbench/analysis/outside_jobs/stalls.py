"""The stretches in which a job's GPUs were busy and did no work, as in a hung collective."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.analysis.outside_jobs.job import Job, Member
from workbench.analysis.outside_jobs.readings import mean, overall_mean, runs
from workbench.protocol.throttling import LOADED_PCT

SHORTEST_S = 180.0
# While one rank writes a checkpoint, the others wait for it in a barrier. That looks the same, but it ends, and NCCL
# by default gives it ten minutes.
_WITH_AN_IDLE_RANK_S, _OVERCOME_S = 300.0, 600.0


class Stall(NamedTuple):
    start: float
    end: float
    is_open: bool  # it lasted until the job, or the recording, ended
    util_pct: float
    power_w: float
    knows_memory_traffic: bool
    idle: tuple[Member, ...]  # those that the others may have waited for


def stalls(job: Job) -> Iterator[Stall]:
    if job.end - job.start < SHORTEST_S or not job.waiting.any():
        return
    is_working = ((job.util_pct >= LOADED_PCT) & ~job.spinning).sum(axis=0) > 0
    for run in runs(job.waiting & ~is_working, bridged=1):
        if job.gpu_count == 1 and not is_working[: run.start].any():
            continue  # a small program may look like this all along
        is_open, spinning = job.reaches_end(run), job.spinning[:, run]
        idle = tuple(job.members[int(row)] for row in np.flatnonzero(mean(job.util_pct[:, run], axis=1) < LOADED_PCT))
        start, end = job.span(run)
        if end - start >= (SHORTEST_S if not idle else _WITH_AN_IDLE_RANK_S if is_open else _OVERCOME_S):
            util_pct, power_w, traffic = (
                overall_mean(each[:, run][spinning])
                for each in (job.util_pct, job.power_w, job.readings["mem_util_pct"])
            )
            yield Stall(start, job.end if is_open else end, is_open, util_pct, power_w, not np.isnan(traffic), idle)
