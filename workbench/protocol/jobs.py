"""What the workbench asks an agent to run, and the agent its workers."""

from typing import Any

import msgspec

from workbench.protocol.events import Job, JobEvent, JobStatus

# A worker reads its `JobSpec` as JSON from the first variable, and writes JSON Lines to the descriptor in the second.
ORDER_VARIABLE = "WORKBENCH_ORDER"
EVENTS_FD_VARIABLE = "WORKBENCH_EVENTS_FD"
GPU_CORES_VARIABLE = "WORKBENCH_GPU_CORES"  # JSON: the cores of each GPU's NUMA node; empty without `pin_numa`
# Every rank writes this line there just before it waits for the others, so that a missing one can be named.
ARRIVED = b"arrived"
# With this variable it stays as a fork server. After each job it writes EXITED and the exit code as a line, and reads
# the next job's environment from the same descriptor, as a line of JSON.
FORK_SERVER_VARIABLE = "WORKBENCH_FORK_SERVER"
EXITED = b"exited "

# A worker that ends with one of these codes has put the reason, with the remedy, on the last line of its stderr.
EXIT_OUT_OF_MEMORY = 71
EXIT_SKIPPED = 72
EXIT_FAILED = 73


class ObservationWindows(msgspec.Struct, frozen=True, kw_only=True):
    """How steps become observations: a window lasts `interval_steps` if that is set, else `interval_s`.

    The first `skip` windows are warm-up, and the job ends at observation `stop` + 1, as milabench's does.
    """

    interval_s: float = 1.0
    interval_steps: int | None = None
    skip: int = 5
    stop: int = 20

    @property
    def observations(self) -> int:
        return self.stop + 1


class WorkloadSpec(msgspec.Struct, frozen=True, kw_only=True):
    """What a benchmark does, wherever it runs: a built-in `definition` with its `options`, or a user's `command`."""

    definition: str | None = None
    options: dict[str, Any] = {}
    command: tuple[str, ...] = ()
    cwd: str | None = None
    env: dict[str, str] = {}
    windows: ObservationWindows = ObservationWindows()
    max_duration_s: float = 600.0
    smoke: bool = False
    weighted: bool = False  # so a command is expected to give rates
    link_limit_bit_s: int | None = None  # the agent shapes the link before the workers start
    pin_numa: bool = False  # a GPU's worker runs on the cores of that GPU's NUMA node
    writes_in: str | None = None  # where the job makes its `scratch_folder`


class Rendezvous(msgspec.Struct, frozen=True, kw_only=True):
    """Where the ranks of a job on several nodes meet: on the first of its nodes."""

    address: str
    port: int
    networks: tuple[str, ...] = ()  # every network that all its nodes share, such as 10.1.0.0/24


class JobSpec(msgspec.Struct, frozen=True, kw_only=True):
    """One node's share of a job. A job gives one result, as one process does in milabench."""

    job: str
    bench: str
    work: WorkloadSpec
    nodes: tuple[str, ...]
    devices: tuple[int, ...]  # NVML indices, or CPU slots
    on_cpu: bool
    gpu: int | None = None  # set when the plan is one job per GPU
    ngpu: int = 1  # devices on all nodes together
    processes: int = 1  # on this node
    first_rank: int = 0
    world_size: int = 1
    node_rank: int = 0
    rendezvous: Rendezvous | None = None
    round: int = 0
    attempt: int = 1
    retry_of: str | None = None
    masks: dict[str, str] = {}  # what stands for each value that its events must not show

    @property
    def scratch_folder(self) -> str | None:
        """The job's own, which its reaper removes. Up to the last dash, all nodes of the benchmark have one name."""
        if self.work.writes_in is None:
            return None
        import hashlib  # It loads OpenSSL, which an idle agent does without.

        run = self.job.partition("/")[0]
        shared, own = (hashlib.sha256(text.encode()).hexdigest()[:12] for text in (f"{run}/{self.bench}", self.job))
        return f"{self.work.writes_in}/workbench-storage-{shared}-{own}"

    def status_event(self, status: JobStatus, message: str | None, config: str | None = None) -> Job:
        return Job(
            bench=self.bench,
            job=self.job,
            gpu=self.gpu,
            status=status,
            message=message,
            nodes=self.nodes,
            gpus=self.devices,
            ngpu=self.ngpu,
            config=config,
            round=self.round,
            attempt=self.attempt,
            retry_of=self.retry_of,
        )

    def stamped(self, event: JobEvent) -> JobEvent:
        """The event as this job's. A worker names a device only where the job has several."""
        gpu = self.gpu if event.gpu is None else event.gpu
        return msgspec.structs.replace(event, bench=self.bench, job=self.job, gpu=gpu)
