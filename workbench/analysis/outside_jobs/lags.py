"""The GPUs that were behind the others of their job."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from workbench.analysis.outside_jobs.job import Job, Member
from workbench.analysis.outside_jobs.readings import Values, mean, median_high, overall_mean, overall_median, runs
from workbench.protocol.throttling import LOADED_PCT

Reading = Literal["clock", "util"]
_OF_PEERS: dict[Reading, float] = {"clock": 0.85, "util": 0.6}
_FULL_PACE = 0.85  # of the job's usual utilization
# How long a GPU must be behind. The length of a lag of a minute is only estimated, so a little less counts.
_ALL_ALONG_S, _STILL_S, _ENDED_S, _MAY_BE_PLANNED_S = 5.0, 10.0, 48.0, 300.0


class Lag(NamedTuple):
    """`own` is the GPU's reading meanwhile, and `usual` that of its job's median GPU."""

    reading: Reading
    own: float
    usual: float
    start: float
    end: float
    is_open: bool  # it lasted until the job, or the recording, ended


class Pace(NamedTuple):
    """One GPU against the `peers` others of its model in its job."""

    member: Member
    peers: int
    behind: float  # as a share: during its lag if it has one, and else by its mean clock. NaN where that is not known
    lag: Lag | None


def paces(job: Job) -> Iterator[Pace]:
    by_model: dict[str | None, list[int]] = defaultdict(list)
    for row, member in enumerate(job.members):
        if member.activity.buckets.samples > 1:
            by_model[member.state.device.model if member.state.device else None].append(row)
    for rows in by_model.values():
        if peers := len({(job.members[row].node, job.members[row].gpu) for row in rows}) - 1:
            yield from _paces_among(job, rows, peers)


def _paces_among(job: Job, rows: list[int], peers: int) -> Iterator[Pace]:
    util, idle = job.util_pct[rows], job.readings["idle_pct"][rows]
    clock = np.where(util >= LOADED_PCT, job.readings["clock_mhz"][rows], np.nan)
    # While most of the job waits, as at its start or for a checkpoint, nobody is behind.
    usual_util = median_high(util)
    is_near_waiting = np.convolve(job.waiting, np.ones(3))[1:-1] > 0
    is_working = (usual_util >= LOADED_PCT) & ~is_near_waiting
    usual_util, usual_clock = (np.where(is_working, each, np.nan) for each in (usual_util, median_high(clock)))
    usual_clock[usual_clock == 0] = np.nan
    behind = 1 - mean(clock / usual_clock, axis=1)
    was_behind = ((clock < _OF_PEERS["clock"] * usual_clock) | (util < _OF_PEERS["util"] * usual_util)).sum(axis=1) > 0
    for place, row in enumerate(rows):
        member, lag = job.members[row], None
        if was_behind[place]:
            lag = _longest(job, member, "clock", clock[place], usual_clock, idle[place])
            lag = lag or _longest(job, member, "util", util[place], usual_util, idle[place])
        yield Pace(member, peers, 1 - lag.own / lag.usual if lag else float(behind[place]), lag)


def _longest(job: Job, member: Member, reading: Reading, own: Values, usual: Values, idle_pct: Values) -> Lag | None:
    columns = np.flatnonzero(~np.isnan(own) & ~np.isnan(usual))
    own, usual, idle_pct = own[columns], usual[columns], idle_pct[columns]
    shortfall, width_s, lags = 1 - own / usual, job.grid.width_s, []
    is_behind = shortfall > 1 - _OF_PEERS[reading]
    for run in runs(is_behind, bridged=1):
        count = int(is_behind[run].sum())
        typical = run.start + int(np.argsort(-shortfall[run], kind="stable")[(count - 1) // 2])
        # The buckets in which it began and ended are only partly behind, and by how much says when.
        covered = np.clip(shortfall / shortfall[typical], 0, 1)
        before, after = covered[max(0, run.start - 1) : run.start].sum(), covered[run.stop : run.stop + 1].sum()
        is_first, is_open = run.start == 0, run.stop >= len(columns) - 1
        # A rank may start late, or stand idle while it alone writes a checkpoint. Neither lowers its clock under load.
        is_for_pauses = overall_mean(idle_pct[run]) / 100 > 0.5 * overall_mean(shortfall[run])
        if reading == "util" and (is_for_pauses or (is_first and not is_open)):
            lasts = count >= 3 and count * width_s >= _MAY_BE_PLANNED_S
        elif is_open and count * width_s < _ENDED_S:
            lasts = count >= 2 and count * width_s >= (_ALL_ALONG_S if is_first else _STILL_S)
        else:
            lasts = (before + covered[run].sum() + after) * width_s >= _ENDED_S
        # While a job warms up or evaluates, its GPUs' utilization scatters so widely that some are behind by chance.
        is_at_full_pace = overall_mean(usual[run]) >= _FULL_PACE * overall_median(usual)
        if lasts and (is_at_full_pace or reading == "clock" or count * width_s >= 2 * _MAY_BE_PLANNED_S):
            buckets = member.activity.buckets
            start = job.grid.time(int(columns[run.start]) + 1 - float(before + covered[run.start]))
            end = job.grid.time(int(columns[run.stop - 1]) + float(covered[run.stop - 1] + after))
            end = buckets.last if is_open else min(buckets.last, end)
            start = min(end, max(buckets.first, start))
            lags.append(Lag(reading, float(own[typical]), float(usual[typical]), start, end, is_open))
    return max(lags, key=lambda lag: lag.end - lag.start, default=None)
