"""What else changed on a job's nodes when it slowed down."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.outside_jobs.job import Job, owner_name
from workbench.analysis.outside_jobs.readings import Readings, mean, overall_mean
from workbench.state.fold import State
from workbench.state.outside_jobs import HOST_BUCKETS

# A neighbour may load data for a while before it takes a GPU, or take one before it loads data.
_ARRIVAL_S = 120.0


class HostReading(NamedTuple):
    """It has moved if it differs by `least` and by `factor`. A rise to `strained` or more holds a job back."""

    field: str
    title: str
    least: float
    factor: float = 1.0
    strained: float = np.inf


HOST_READINGS = (
    HostReading("io_wait_pct", "I/O wait", 3, 2, strained=5),
    HostReading("cpu_pct", "CPU use", 15, strained=85),
    HostReading("mem_used_pct", "host memory use", 10, strained=90),
    HostReading("net_rx_bytes_s", "network traffic", 20e6, 2),
    HostReading("rdma_rx_bytes_s", "RDMA traffic", 200e6, 2),
    HostReading("disk_read_bytes_s", "disk reading", 20e6, 2),
)


class Move(NamedTuple):
    """`before` and `during` are means over `nodes`."""

    reading: HostReading
    nodes: tuple[str, ...]
    before: float
    during: float

    @property
    def is_strain(self) -> bool:
        return self.during > self.before and self.during >= self.reading.strained


class Neighbour(NamedTuple):
    name: str
    node: str


class Surroundings(NamedTuple):
    moves: tuple[Move, ...]  # strains first
    neighbours: tuple[Neighbour, ...]  # that arrived then
    unread: tuple[HostReading, ...]  # on every node

    @property
    def is_strained(self) -> bool:
        return bool(self.neighbours) or any(move.is_strain for move in self.moves)


def surroundings(job: Job, state: State, before: NDArray[np.intp], during: slice) -> Surroundings:
    """`before` and `during` are columns of the job's grid."""
    hosts = {node: state.host_buckets[node] for node in job.nodes if node in state.host_buckets}
    neighbours = tuple(dict.fromkeys(_arrivals(job, state, job.span(during)[0])))
    if not hosts:
        return Surroundings((), neighbours, HOST_READINGS)
    readings, moves, unread = Readings(HOST_BUCKETS, list(hosts.values()), job.grid), [], []
    for reading in HOST_READINGS:
        values = readings[reading.field]
        was, now = mean(values[:, before], axis=1), mean(values[:, during], axis=1)
        if np.isnan(was + now).all():
            unread.append(reading)
        for low, high in ((was, now), (now, was)):
            if (moved := (high - low >= reading.least) & (high >= reading.factor * low)).any():
                nodes = tuple(node for node, has_moved in zip(hosts, moved, strict=True) if has_moved)
                moves.append(Move(reading, nodes, overall_mean(was[moved]), overall_mean(now[moved])))
    return Surroundings(tuple(sorted(moves, key=lambda move: not move.is_strain)), neighbours, tuple(unread))


def _arrivals(job: Job, state: State, moment: float) -> Iterator[Neighbour]:
    """Other jobs that came to its GPUs, or to other GPUs of its nodes."""
    own = {id(member.activity) for member in job.members}
    for node in job.nodes:
        for activity in (each for _, gpu in sorted(state.nodes[node].gpus.items()) for each in gpu.outside_jobs):
            came = activity.neighbours if id(activity) in own else [(activity.owner, activity.buckets.first)]
            for owner, time in came:
                is_new = time > job.start + job.grid.width_s and (owner.job is None or owner.job != job.owner.job)
                if is_new and abs(time - moment) <= _ARRIVAL_S + job.grid.width_s:
                    yield Neighbour(owner_name(owner), node)
