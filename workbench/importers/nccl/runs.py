"""One run of one nccl-tests program, as any of its formats gives it."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.protocol.events import JobStatus

PROGRAM = re.compile(r"\b([a-z][a-z_]{2,29})_perf")
_OPS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
}


def op_name(program: str) -> str:
    """Our name for the operation of `alltoall` or `AllReduce`."""
    return _OPS.get(program.lower().replace("_", ""), program.lower())


@dataclass(frozen=True)
class Row:
    bytes: int
    dtype: str
    reduces: bool
    rooted: bool | None  # None where the layout has no root column
    in_place: bool
    time_us: float
    algbw_gb_s: float
    busbw_gb_s: float
    checked: bool  # whether its values were validated
    wrong: int | None
    rounding_gb_s: float  # how far a printed bandwidth may be from the measured one
    p99_us: float | None = None
    tag: str = ""  # the launcher's prefix of its line


class Rank(NamedTuple):
    host: str
    model: str = ""
    group: int = 0


@dataclass
class NcclRun:
    program: str | None = None  # as the program itself stated it
    commands: list[str] = field(default_factory=list)  # programs on command lines before it
    mentions: list[str] = field(default_factory=list)  # programs named there in any other way
    file: str = ""
    ranks: dict[int, Rank] = field(default_factory=dict)
    stated_ranks: int | None = None
    hosts: list[str] = field(default_factory=list)  # where it lists no ranks
    rows: list[Row] = field(default_factory=list)
    has_gpu_times: bool = True
    iters: int | None = None
    transport: str | None = None
    backend: str = "nccl"
    version: str | None = None
    status: JobStatus = "ok"
    message: str | None = None
    notes: list[str] = field(default_factory=list)

    def fail(self, message: str, status: JobStatus = "failed") -> None:
        """The first failure is the cause."""
        if self.status == "ok":
            self.status, self.message = status, message


@dataclass
class NcclFile:
    runs: list[NcclRun]
    problems: list[str]
