"""What the report says of jobs that workbench did not start. The field names are public, as the report's are."""

import msgspec

AFTERMATH_S = 30.0  # The fault that ends a job is often seen only after its last sample.


class SlowestGpu(msgspec.Struct, frozen=True):
    """`behind` is a share of the job's median GPU: during its lag if it is a straggler, and else by its mean clock."""

    node: str
    gpu: int
    behind: float
    reading: str  # clock or util
    straggler: bool


class OutsideJob(msgspec.Struct, frozen=True, kw_only=True):
    """`util_pct` and `power_w` are means over its GPUs and its time, and `peak_memory_mib` is of one GPU."""

    job: str | None  # a Slurm id or a pod's name
    user: str | None
    process: str | None
    nodes: tuple[str, ...]
    gpus: int
    start: float
    end: float
    running: bool  # when it was last looked for
    util_pct: float
    power_w: float | None
    peak_memory_mib: float | None
    gpu_hours: float
    wasted_gpu_hours: float  # those in which its GPUs were not busy, or were stalled
    slowest: SlowestGpu | None
    codes: tuple[str, ...]  # of the findings about it

    def is_same(self, other: "OutsideJob") -> bool:
        """Whether it is the same job, perhaps at another time."""
        is_same_launch = (self.user, self.process, self.start) == (other.user, other.process, other.start)
        return self.job == other.job and (self.job is not None or is_same_launch)


Series = tuple[float | None, ...]


class JobSeries(msgspec.Struct, frozen=True, kw_only=True):
    """One job over time. Each value is a mean over its GPUs or hosts, and over the `width_s` around its time."""

    width_s: int
    times: tuple[float, ...]
    util_pct: Series
    power_w: Series
    memory_mib: Series
    clock_mhz: Series  # under load
    slowest_util_pct: Series  # of these two, only the one in which a straggler lagged has values
    slowest_clock_mhz: Series
    cpu_pct: Series
    io_wait_pct: Series
    host_memory_pct: Series
    net_rx_bytes_s: Series
    rdma_rx_bytes_s: Series
