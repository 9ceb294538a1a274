"""Jobs that workbench did not start, and the GPUs that hold them back."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.analysis.checks.base import OK, Fault, Outcome, Part, fleet_check
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import GpuPart
from workbench.analysis.job_titles import job_title
from workbench.protocol.throttling import LOADED_PCT
from workbench.protocol.times import spoken_duration
from workbench.state.outside_jobs import Bucket, JobActivity, JobOwner

_SAME_LAUNCH_S = 300.0
_OF_PEERS_CLOCK, _OF_PEERS_UTIL = 0.75, 0.6
_IDLE_PCT = 5.0
# How long a GPU must be behind.
_ALL_ALONG_S, _STILL_S, _ENDED_S, _MAY_BE_PLANNED_S = 5.0, 10.0, 60.0, 300.0


class _Member(NamedTuple):
    gpu: GpuPart
    job: JobActivity


class _Comparison(NamedTuple):
    """One GPU against its job's median, in one bucket of time."""

    number: int
    own: float
    usual: float


@dataclass(frozen=True)
class _Lag:
    """A stretch of buckets in which one GPU was behind."""

    behind: Sequence[_Comparison]
    before: _Comparison | None
    is_open: bool  # it lasted until the job, or the recording, ended

    @property
    def own(self) -> float:
        return statistics.median_low(each.own for each in self.behind)

    @property
    def usual(self) -> float:
        return statistics.median(each.usual for each in self.behind)

    def start(self, width_s: int) -> float:
        """The bucket in which it began is only partly behind, and by how much says when."""
        full = 1 - self.own / self.usual
        first = self.behind[0]
        edge = [first, self.before] if self.before and self.before.number == first.number - 1 else [first]
        buckets_behind = sum(min(1.0, max(0.0, (1 - each.own / each.usual) / full)) for each in edge)
        return (first.number + 1 - buckets_behind) * width_s


@fleet_check("straggler", "pace within its job")
def stragglers(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    """Of a GPU's lags in several jobs, the longest is named."""
    lags: dict[GpuPart, list[Fault]] = defaultdict(list)
    for members in _jobs(context):
        for gpu, fault in _stragglers_of(members):
            lags[gpu] += [fault] if fault else []
    for gpu, faults in lags.items():
        yield gpu, OK.with_faults(max(faults, key=lambda fault: fault.end - fault.start, default=None))


def _jobs(context: CheckContext) -> Iterator[list[_Member]]:
    """The GPUs of one model that work on one job."""
    groups: dict[object, list[_Member]] = defaultdict(list)
    for gpu in context.gpus:
        for job in gpu.state.outside_jobs:
            groups[job.owner.slurm_job or job.owner, gpu.device.model].append(_Member(gpu, job))
    for members in groups.values():
        if members[0].job.owner.slurm_job:
            yield members
            continue
        # One user's processes of one name, such as python, are separate jobs if they were started far apart.
        launch: list[_Member] = []
        for member in sorted(members, key=lambda each: each.job.started or 0):
            if launch and (member.job.started or 0) - (launch[-1].job.started or 0) > _SAME_LAUNCH_S:
                yield launch
                launch = []
            launch.append(member)
        yield launch


def _stragglers_of(members: Sequence[_Member]) -> Iterator[tuple[GpuPart, Fault | None]]:
    members = [member for member in members if member.job.samples > 1]
    peers = len({member.gpu for member in members}) - 1
    if peers < 1:
        return
    width_s = _common_width_s([member.job for member in members])
    buckets = [member.job.buckets(width_s) for member in members]
    # While most of the job waits, as at its start or for a checkpoint, nobody is behind.
    usual_util = {number: util for number, util in _medians(buckets, _util).items() if util >= LOADED_PCT}
    usual_clock = {number: clock for number, clock in _medians(buckets, _clock).items() if number in usual_util}
    for member, own in zip(members, buckets, strict=True):
        if lag := _longest_lag(own, _clock, usual_clock, _OF_PEERS_CLOCK, width_s):
            what = f"ran at {lag.own:,.0f} MHz, against {lag.usual:,.0f} MHz"
            remedy = "Check its cooling, its power limit and its application clocks."
        elif lag := _longest_lag(own, _util, usual_util, _OF_PEERS_UTIL, width_s):
            what = f"was {lag.own:.0f}% busy, against {lag.usual:.0f}%"
            remedy = "The others probably wait for it. Check that rank's data loading, CPU and share of the work."
        else:
            yield member.gpu, None
            continue
        job = member.job
        start, end = max(job.first, lag.start(width_s)), min(job.last, (lag.behind[-1].number + 1) * width_s)
        start = min(start, end)
        others = "the other GPU" if peers == 1 else f"the other {peers} GPUs"
        what += f" on {others} of {_job_name(job.owner)}, for {spoken_duration(end - start)}"
        ongoing = lag.is_open and job.last >= member.gpu.sample.time
        yield (
            member.gpu,
            member.gpu.fault("straggler", "warning", what, remedy, (start, end), action="retest", ongoing=ongoing),
        )


def _common_width_s(jobs: Sequence[JobActivity]) -> int:
    """Wide enough that every GPU has a sample in nearly every bucket."""
    interval_s = statistics.median_high((job.last - job.first) / (job.samples - 1) for job in jobs)
    width_s = max(job.width_s for job in jobs)
    while width_s < 0.9 * interval_s:
        width_s *= 2
    return width_s


def _util(bucket: Bucket) -> float | None:
    return bucket.util_sum_pct / bucket.samples


def _clock(bucket: Bucket) -> float | None:
    """An idle GPU lowers its clock, which is the result and not the cause."""
    is_loaded = bucket.util_sum_pct >= LOADED_PCT * bucket.samples
    return bucket.clock_sum_mhz / bucket.clocks if bucket.clocks and is_loaded else None


def _medians(buckets: Sequence[dict[int, Bucket]], read: Callable[[Bucket], float | None]) -> dict[int, float]:
    values: dict[int, list[float]] = defaultdict(list)
    for own in buckets:
        for number, bucket in own.items():
            if (value := read(bucket)) is not None:
                values[number].append(value)
    return {number: statistics.median_high(each) for number, each in values.items() if len(each) > 1}


def _longest_lag(
    buckets: dict[int, Bucket],
    read: Callable[[Bucket], float | None],
    usual: dict[int, float],
    limit: float,
    width_s: int,
) -> _Lag | None:
    compared = [
        _Comparison(number, value, usual[number])
        for number, bucket in buckets.items()
        if number in usual and (value := read(bucket)) is not None
    ]
    behind = [index for index, each in enumerate(compared) if each.own < limit * each.usual]
    runs: list[list[int]] = []
    for index in behind:
        if runs and index - runs[-1][-1] <= 2:  # one level bucket does not end a lag
            runs[-1].append(index)
        else:
            runs.append([index])
    lags = [
        _Lag([compared[index] for index in run], compared[run[0] - 1] if run[0] else None, run[-1] >= len(compared) - 2)
        for run in runs
    ]
    lasting = [lag for lag in lags if _lasts(lag, width_s, of_clock=read is _clock)]
    return max(lasting, key=lambda lag: len(lag.behind), default=None)


def _lasts(lag: _Lag, width_s: int, *, of_clock: bool) -> bool:
    """A rank may start late, or stand idle while it alone writes a checkpoint. Neither lowers its clock under load."""
    count = len(lag.behind)
    length_s = count * width_s
    if not of_clock and (lag.own < _IDLE_PCT or (lag.before is None and not lag.is_open)):
        return length_s >= _MAY_BE_PLANNED_S and count >= 3
    if count < 2 and not of_clock:
        return False
    if not lag.is_open:
        return length_s >= _ENDED_S
    return count >= 2 and length_s >= (_ALL_ALONG_S if lag.before is None else _STILL_S)


def _job_name(owner: JobOwner) -> str:
    return job_title(owner.slurm_job) if owner.slurm_job else f"{owner.user}'s {owner.process}"
