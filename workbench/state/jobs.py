"""What is known of each job, on each of its nodes."""

import sys

import msgspec

from workbench.protocol.events import (
    Checksum,
    Collective,
    Gpu,
    Job,
    JobEvent,
    JobStatus,
    Metric,
    Mimic,
    Note,
    Phase,
    Rate,
    Summary,
    Ticks,
)
from workbench.state.job_names import with_round_and_attempt
from workbench.state.trace import Trace
from workbench.state.trimmed_stats import TrimmedStats
from workbench.state.usage import Usage


class MetricState(msgspec.Struct, array_like=True):
    latest: Metric
    values: TrimmedStats = msgspec.field(default_factory=TrimmedStats)
    trace: Trace = msgspec.field(default_factory=Trace)

    def add(self, event: Metric) -> None:
        self.latest = event
        self.values.add(event.value)
        self.trace.add(event.time, event.value)


class JobState(msgspec.Struct, omit_defaults=True, gc=False):
    bench: str
    node: str
    start: Job | None = None
    end: Job | None = None
    phase: str | None = None
    progress: float = 0.0
    first_progress: tuple[float, float] | None = None  # time and progress
    progress_time: float | None = None
    rates: TrimmedStats = msgspec.field(default_factory=TrimmedStats)
    rate: Rate | None = None
    trace: Trace = msgspec.field(default_factory=Trace)  # of the rates
    metrics: dict[str, MetricState] = {}  # by name, labels, device and peer
    checksums: dict[str, str] = {}  # by check
    collectives: tuple[Collective, ...] = ()
    mimic: tuple[Mimic, ...] = ()
    ticks: tuple[Ticks, ...] = ()
    exhausted: tuple[str, ...] = ()  # how sweeps ran out of memory
    summary: Summary | None = None
    usage: dict[int, Usage] = {}

    @property
    def latest_status(self) -> Job | None:
        """The job's latest status event. None only if a gap took both its start and its end."""
        return self.end or self.start

    @property
    def status(self) -> JobStatus:
        return self.end.status if self.end else "running"

    @property
    def running(self) -> bool:
        return self.start is not None and self.end is None

    @property
    def measuring(self) -> bool:
        """Whether its set-up and warm-up are over."""
        return self.rate is not None or bool(self.metrics)

    def add_status(self, event: Job) -> int:
        """Returns the change in the number of running jobs."""
        was_running = self.running
        if event.status == "running":
            self.start = with_round_and_attempt(event)
        # The workbench fails the jobs of a node that it has lost. The node's own outcome, if it comes, wins.
        elif self.end is None or self.end.seq is None:
            self.end = with_round_and_attempt(event)
        return self.running - was_running

    def add(self, event: JobEvent) -> None:
        """The most frequent kinds are tried first."""
        match event:
            case Rate():
                self.rates.add(event.rate)
                self.rate = event
                self.trace.add(event.time, event.rate)
                self.advance(event.time, event.progress)
            case Phase():
                self.phase = event.message
            case Ticks():
                self.ticks += (event,)
                self.advance(event.time, event.progress)
            case Metric():
                key = f"{event.metric} {event.dtype} {event.labels} {event.gpu} {event.peer}"
                (self.metrics.get(key) or self.metrics.setdefault(key, MetricState(event))).add(event)
                self.advance(event.time, event.progress)
            case Checksum():
                self.checksums[event.check] = event.digest
            case Collective():
                self.collectives += (event,)
                self.advance(event.time, event.progress)
            case Mimic():
                self.mimic += (event,)
                self.advance(event.time, event.progress)
            case Summary():
                self.summary = event
            case Note(code="sweep_out_of_memory"):
                self.exhausted += (event.message,)

    def add_sample(self, sample: Gpu) -> None:
        if (usage := self.usage.get(sample.gpu)) is None:
            usage = self.usage[sample.gpu] = Usage()
        usage.add(sample, measuring=self.measuring)

    def advance(self, time: float, progress: float | None) -> None:
        if progress is not None:
            self.progress, self.progress_time = progress, time
            self.first_progress = self.first_progress or (time, progress)


class BenchmarkJobs(msgspec.Struct):
    """One benchmark's jobs. It is unchanged for as long as `events` is."""

    events: int = 0
    running: int = 0
    jobs: dict[str, dict[str, JobState]] = {}  # by job, then node

    def add(self, event: JobEvent) -> None:
        node_job = self.node_job(event.job, event.bench, event.node or "")
        if type(event) is Job:
            self.running += node_job.add_status(event)
        else:
            node_job.add(event)

    def node_job(self, job: str, bench: str, node: str, events: int = 1) -> JobState:
        """One node's part in a job, to which the caller is about to add `events`."""
        self.events += events
        node_jobs = self.jobs.get(job) or self.jobs.setdefault(sys.intern(job), {})
        if node not in node_jobs:
            # A large run has a hundred thousand jobs, with few names among them.
            node_jobs[sys.intern(node)] = JobState(sys.intern(bench), sys.intern(node))
        return node_jobs[node]
