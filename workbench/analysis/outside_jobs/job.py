"""Which GPUs work on one job."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from workbench.analysis.job_titles import job_title
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.outside_jobs.readings import Flags, Grid, Readings, Values
from workbench.state.fold import State
from workbench.state.nodes import GpuState
from workbench.state.outside_jobs import JOB_BUCKETS, JobActivity, JobOwner

_SAME_LAUNCH_S = 300.0
# A GPU that waits inside a collective runs a kernel that does nothing. It draws little more than an idle one.
_SPINNING_UTIL_PCT, _SPINNING_MEM_UTIL_PCT = 90, 2
_SPINNING_POWER, _SPINNING_POWER_ALONE = 0.35, 0.25  # of its limit; the second where memory traffic is not known


class Member(NamedTuple):
    """One GPU's part in a job."""

    node: str
    gpu: int
    state: GpuState
    activity: JobActivity

    @property
    def power_limit_w(self) -> float:
        device, sample = self.state.device, self.state.sample
        limits = (device and device.default_power_limit_w, sample and sample.power_limit_w)
        return next((each for each in (*limits, device and device.power_limit_w) if isinstance(each, float)), np.nan)

    @property
    def mem_total_bytes(self) -> float:
        known = (each.mem_total_bytes for each in (self.state.sample, self.state.device) if each)
        return next(filter(None, known), np.nan)

    @property
    def is_running(self) -> bool:
        """Whether the job was there in the GPU's latest sample."""
        return self.state.sample is not None and self.activity.buckets.last >= self.state.sample.time


class Job:
    """Its arrays have a row for each of `members`."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self.owner = members[0].activity.owner
        self.start = min(each.activity.buckets.first for each in members)
        self.end = max(each.activity.buckets.last for each in members)
        self.nodes = tuple(sorted({each.node for each in members}, key=natural_sort_key))
        self.gpu_count = len({(each.node, each.gpu) for each in members})
        self.is_running = any(each.is_running for each in members)

    @cached_property
    def grid(self) -> Grid:
        """Wide enough that every GPU has a sample in nearly every bucket."""
        series = [each.activity.buckets for each in self.members]
        intervals_s = [(each.last - each.first) / (each.samples - 1) for each in series if each.samples > 1]
        width_s = max(each.width_s for each in series)
        while width_s < 0.9 * statistics.median_high(intervals_s or [0]):
            width_s *= 2
        return Grid.over(self.start, self.end, width_s)

    @cached_property
    def readings(self) -> Readings:
        return Readings(JOB_BUCKETS, [each.activity.buckets for each in self.members], self.grid)

    @cached_property
    def util_pct(self) -> Values:
        return self.readings["util_pct"]

    @cached_property
    def power_w(self) -> Values:
        return self.readings["power_w"]

    @cached_property
    def spinning(self) -> Flags:
        share = self.power_w / np.array([[each.power_limit_w or np.nan] for each in self.members], np.float32)
        traffic = self.readings["mem_util_pct"]
        is_quiet = np.where(np.isnan(traffic), share < _SPINNING_POWER_ALONE, traffic <= _SPINNING_MEM_UTIL_PCT)
        return (self.util_pct >= _SPINNING_UTIL_PCT) & (share < _SPINNING_POWER) & is_quiet

    @cached_property
    def waiting(self) -> Flags:
        """The buckets in which at least half of its GPUs were spinning."""
        spinning = self.spinning.sum(0)
        flags: Flags = (spinning > 0) & (2 * spinning >= (~np.isnan(self.util_pct)).sum(0))
        return flags

    def span(self, columns: slice) -> tuple[float, float]:
        return max(self.start, self.grid.time(columns.start)), min(self.end, self.grid.time(columns.stop))

    def reaches_end(self, columns: slice) -> bool:
        """The last bucket may have only a few samples, of a job that is ending."""
        return bool(columns.stop >= self.grid.count - 1)


def owner_name(owner: JobOwner) -> str:
    if owner.job:
        return job_title(owner.job)
    return f"{owner.user}'s {owner.process or 'process'}" if owner.user else owner.process or "a process"


def jobs_of(state: State) -> Iterator[Job]:
    groups: dict[str | JobOwner, list[Member]] = defaultdict(list)
    for name, node in sorted(state.nodes.items()):
        for index, gpu in sorted(node.gpus.items()):
            for activity in gpu.outside_jobs:
                groups[activity.owner.job or activity.owner].append(Member(name, index, gpu, activity))
    for key, members in groups.items():
        yield from map(Job, [members] if isinstance(key, str) else _launches(members))


def _launches(members: Sequence[Member]) -> Iterator[list[Member]]:
    """One user's processes of one name, such as python, are separate jobs if they were started far apart."""
    launch: list[Member] = []
    for member in sorted(members, key=lambda each: each.activity.started or 0):
        if launch and (member.activity.started or 0) - (launch[-1].activity.started or 0) > _SAME_LAUNCH_S:
            yield launch
            launch = []
        launch.append(member)
    yield launch
