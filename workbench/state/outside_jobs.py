"""What a GPU did for each job that workbench did not start, and what its host did meanwhile, in bounded space."""

from operator import attrgetter
from typing import TypeVar

import msgspec

from workbench.protocol.events import Gpu, Host
from workbench.protocol.throttling import LOADED_PCT
from workbench.state.buckets import BucketLayout, Buckets, Field
from workbench.state.gpu_health import HARMLESS_BYTES

_Value = TypeVar("_Value")
IDLE_PCT = 5
_MAX_JOBS = 64
_MAX_BYTES_OF_EARLIER_JOBS = 10 << 10
_LEAST_BYTES = 128  # all jobs together fit at this size
_MAX_NEIGHBOURS = 8

JOB_BUCKETS = BucketLayout(
    Field("util_pct"),
    Field("idle_pct"),  # the share of samples in which it was idle
    Field("mem_util_pct"),
    Field("mem_used_pct"),
    Field("clock_mhz", 15),  # under load only, since an idle GPU lowers its clock
    Field("power_w", code="H"),
)
HOST_BUCKETS = BucketLayout(
    Field("cpu_pct"),
    Field("io_wait_pct"),
    Field("mem_used_pct"),
    Field("net_rx_bytes_s", 4e6, "H"),
    Field("rdma_rx_bytes_s", 32e6, "H"),
    Field("disk_read_bytes_s", 4e6, "H"),
)


class JobOwner(msgspec.Struct, array_like=True, frozen=True, gc=False):
    job: str | None  # a Slurm id, or a pod's name
    user: str | None
    process: str | None


class JobActivity(msgspec.Struct, array_like=True):
    """One job on one GPU."""

    owner: JobOwner
    pid: int
    started: float | None  # its process's start
    buckets: Buckets
    neighbours: list[tuple[JobOwner, float]] = []  # others that shared the GPU, and when each was first seen


def add_sample(jobs: list[JobActivity], sample: Gpu) -> JobActivity | None:
    """A sample counts for the process that holds the most memory."""
    place, util_pct = _largest_process(sample), sample.util_pct
    if place is None or sample.process_ids is None or util_pct is None or not 0 <= util_pct <= 100:
        return None
    owner, pid = _owner_at(sample, place), sample.process_ids[place]
    if owner.job is None and (owner.user is None or owner.process is None):
        return None
    for job in reversed(jobs):
        if job.owner.job == owner.job and (owner.job is not None or job.pid == pid):
            job.owner = owner  # a process may rename itself
            break
    else:
        _make_room(jobs)
        age_s = item_at(sample.process_ages_s, place)
        job = JobActivity(owner, pid, None if age_s is None else sample.time - age_s, JOB_BUCKETS.new(sample.time))
        jobs.append(job)
    if len(sample.process_ids) > 1:
        _add_neighbours(job, sample)
    readings = (
        util_pct,
        100 if util_pct < IDLE_PCT else 0,
        sample.mem_util_pct,
        _percent(sample.mem_used_bytes, sample.mem_total_bytes),
        sample.sm_clock_mhz or None if util_pct >= LOADED_PCT else None,
        sample.power_w,
    )
    JOB_BUCKETS.add(job.buckets, sample.time, readings)
    return job


def host_readings(sample: Host) -> tuple[float | None, ...]:
    """For the fields of `HOST_BUCKETS`."""
    return (
        sample.cpu_pct,
        sample.io_wait_pct,
        _percent(sample.mem_used_bytes, sample.mem_total_bytes),
        sample.net_rx_bytes_s,
        sample.rdma_rx_bytes_s,
        sample.disk_read_bytes_s,
    )


def item_at(values: tuple[_Value | None, ...] | None, place: int) -> _Value | None:
    """From one of a sample's process lists, which an older recording may lack."""
    return values[place] if values and place < len(values) else None


def _percent(used: int | None, total: int | None) -> float | None:
    return 100.0 * used / total if used is not None and total else None


def _owner_at(sample: Gpu, place: int) -> JobOwner:
    return JobOwner(
        item_at(sample.process_jobs, place), item_at(sample.process_users, place), item_at(sample.process_names, place)
    )


def _largest_process(sample: Gpu) -> int | None:
    """A process whose memory is not known may be a job too."""
    sizes = sample.process_mem_bytes or ()
    best, best_bytes = None, HARMLESS_BYTES - 1
    for place in range(len(sample.process_ids or ())):
        used = sizes[place] if place < len(sizes) else None
        used = HARMLESS_BYTES if used is None else used
        if used > best_bytes:
            best, best_bytes = place, used
    return best


def _add_neighbours(job: JobActivity, sample: Gpu) -> None:
    for place in range(len(sample.process_ids or ())):
        other = _owner_at(sample, place)
        is_own = (other.job, other.user) == (job.owner.job, job.owner.user)
        if not is_own and len(job.neighbours) < _MAX_NEIGHBOURS and all(other != seen for seen, _ in job.neighbours):
            job.neighbours.append((other, sample.time))


def _make_room(jobs: list[JobActivity]) -> None:
    """Of too many jobs the shortest is forgotten, and those that take too much space lose detail."""
    if len(jobs) >= _MAX_JOBS:
        jobs.remove(min(jobs, key=lambda each: each.buckets.last - each.buckets.first))
    while sum(len(each.buckets.rows) for each in jobs) > _MAX_BYTES_OF_EARLIER_JOBS:
        finest = min(
            (each.buckets for each in jobs if len(each.buckets.rows) > _LEAST_BYTES), key=attrgetter("width_s")
        )
        JOB_BUCKETS.coarsen(finest)
