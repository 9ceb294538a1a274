"""How busy a GPU was for each job that workbench did not start, in bounded space.

Samples are summed into buckets of time. Bucket edges are multiples of a power of two in Unix time, so the buckets of
different GPUs line up whatever order their events come in. When a job outgrows its buckets, they are merged in pairs.
"""

import struct
from typing import NamedTuple, TypeVar

import msgspec

from workbench.protocol.events import Gpu
from workbench.state.conditions import MAX_CLOCK_MHZ
from workbench.state.gpu_health import HARMLESS_BYTES

_Value = TypeVar("_Value")
_MAX_BUCKETS = 128
_MAX_JOBS = 8
_BUCKET = struct.Struct("<4f")


class Bucket(NamedTuple):
    samples: float
    util_sum_pct: float
    clocks: float  # samples that gave a clock
    clock_sum_mhz: float


class JobOwner(msgspec.Struct, array_like=True, frozen=True, gc=False):
    slurm_job: str | None
    user: str | None
    process: str | None


class JobActivity(msgspec.Struct, array_like=True):
    """One job on one GPU."""

    owner: JobOwner
    pid: int
    started: float | None  # its process's start
    first: float
    last: float
    samples: int = 0
    width_s: int = 1
    rows: bytearray = msgspec.field(default_factory=bytearray)  # the buckets from the one that holds `first`

    def add(self, time: float, util_pct: float, clock_mhz: int | None) -> None:
        self.samples += 1
        self.last = time = max(time, self.last)
        while (index := int(time // self.width_s - self.first // self.width_s)) >= _MAX_BUCKETS:
            self._widen()
        offset = index * _BUCKET.size
        if offset >= len(self.rows):
            self.rows += bytes(offset + _BUCKET.size - len(self.rows))
        samples, util_sum, clocks, clock_sum = _BUCKET.unpack_from(self.rows, offset)
        if clock_mhz and 0 < clock_mhz < MAX_CLOCK_MHZ:
            clocks, clock_sum = clocks + 1, clock_sum + clock_mhz
        _BUCKET.pack_into(self.rows, offset, samples + 1, util_sum + util_pct, clocks, clock_sum)

    def buckets(self, width_s: int) -> dict[int, Bucket]:
        """Those with samples, by their start over `width_s`, which is a power of two and at least the present width."""
        merged: dict[int, Bucket] = {}
        for number, row in enumerate(_BUCKET.iter_unpack(self.rows), int(self.first // self.width_s)):
            if row[0]:
                key = number * self.width_s // width_s
                earlier = merged.get(key)
                merged[key] = Bucket(*(row if earlier is None else map(sum, zip(earlier, row, strict=True))))
        return merged

    def _widen(self) -> None:
        merged = self.buckets(2 * self.width_s)
        self.width_s *= 2
        numbers = range(int(self.first // self.width_s), max(merged, default=0) + 1)
        self.rows = bytearray().join(_BUCKET.pack(*merged.get(number, (0, 0, 0, 0))) for number in numbers)


def add_sample(jobs: list[JobActivity], sample: Gpu) -> JobActivity | None:
    """A sample counts for the process that holds the most memory. Of too many jobs, the shortest is forgotten."""
    place = _largest_process(sample)
    if place is None or sample.process_ids is None or sample.util_pct is None or not 0 <= sample.util_pct <= 100:
        return None
    pid = sample.process_ids[place]
    job = jobs[-1] if jobs and jobs[-1].pid == pid else next((each for each in jobs if each.pid == pid), None)
    owner = JobOwner(
        item_at(sample.process_jobs, place), item_at(sample.process_users, place), item_at(sample.process_names, place)
    )
    if owner.slurm_job is None and (owner.user is None or owner.process is None):
        return None
    if job is None or job.owner.slurm_job != owner.slurm_job:
        if len(jobs) >= _MAX_JOBS:
            jobs.remove(min(jobs, key=lambda each: each.last - each.first))
        age_s = item_at(sample.process_ages_s, place)
        job = JobActivity(owner, pid, None if age_s is None else sample.time - age_s, sample.time, sample.time)
        jobs.append(job)
    job.owner = owner  # a process may rename itself
    job.add(sample.time, sample.util_pct, sample.sm_clock_mhz)
    return job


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


def item_at(values: tuple[_Value | None, ...] | None, place: int) -> _Value | None:
    """From one of a sample's process lists, which an older agent may not send."""
    return values[place] if values and place < len(values) else None
