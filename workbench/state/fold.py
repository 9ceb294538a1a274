"""The state: a function of the events up to a time.

Each source (an agent, or the workbench itself) must be applied in its own order. How sources interleave makes no
difference, so a live view, which gets events late after a broken link, agrees with a replay.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable
from operator import attrgetter

import msgspec

from workbench.protocol.events import (
    Alert,
    Benchmark,
    Device,
    Diagnostics,
    Event,
    Gap,
    Gpu,
    Host,
    HostPart,
    Job,
    JobEvent,
    Log,
    Node,
    Note,
    Phase,
    Port,
    Rate,
    Run,
    Site,
    Ticks,
)
from workbench.protocol.xids import LOG_FAULTS
from workbench.state.buckets import Buckets
from workbench.state.history import GPU_HISTORY, HOST_HISTORY, History, Place
from workbench.state.jobs import BenchmarkJobs
from workbench.state.nodes import HARDWARE_ALERTS, NodeState
from workbench.state.outside_jobs import HOST_BUCKETS, host_readings

Notable = Run | Node | Job | Note | Alert | Gap
_KEPT_LINES = 500
_KEPT_PROBLEMS = 200
_time_of = attrgetter("time")


class State(msgspec.Struct):
    start: float = math.inf
    time: float = -math.inf
    events: int = 0
    simulated: bool = False
    run: Run | None = None
    run_end: Run | None = None
    site: Site | None = None
    benchmarks: dict[str, Benchmark] = {}
    nodes: dict[str, NodeState] = {}
    gap: Gap | None = None  # the first that concerns every node
    histories: dict[Place, History] = {}
    host_buckets: dict[str, Buckets] = {}  # by node, to tell what moved when a job slowed down
    bench_jobs: dict[str, BenchmarkJobs] = {}  # by benchmark
    notes: dict[str, dict[str, bool]] = {}  # by benchmark, then message: whether it changes the work
    problems: list[Alert | Gap] = []  # the earliest
    remarks: list[str] = []  # on how it was imported
    problem_count: int = 0
    notable: list[Notable] = []  # the latest, as are the logs
    logs: list[Log] = []

    def apply(self, events: Iterable[Event]) -> None:
        """The kinds that make up nearly all of a recording are tried first."""
        notable, logs = len(self.notable), len(self.logs)
        for event in events:
            self.events += 1
            if event.time > self.time:
                self.time = event.time
            if event.time < self.start:
                self.start = event.time
            if event.simulated:
                self.simulated = True
            if type(event) is Gpu:
                self._apply_gpu(event)
            elif type(event) is Host:
                self._apply_host(event)
            elif type(event) is Rate or type(event) is Phase or type(event) is Ticks:
                self.jobs_of(event.bench).add(event)
            elif type(event) is Job:
                self.jobs_of(event.bench).add(event)
                self.notable.append(event)
            elif type(event) is Diagnostics or type(event) is Port or type(event) is HostPart:
                self.node(event.node).add_signal(event, event.time, 1)
            elif isinstance(event, Log):
                self.logs.append(event)
            else:
                self._apply_result(event)
        if len(self.notable) > notable:
            _keep_latest(self.notable)
        if len(self.logs) > logs:
            _keep_latest(self.logs)

    def known_nodes(self) -> dict[str, NodeState]:
        """A node goes by its address until its agent has answered, and by its name from then on."""
        answered = {node.inventory.address for node in self.nodes.values() if node.inventory}
        return {
            name: node
            for name, node in self.nodes.items()
            if node.inventory or not node.link or node.link.address not in answered
        }

    def _apply_gpu(self, sample: Gpu) -> None:
        node = sample.node or ""
        try:
            gpu, history = self.nodes[node].gpus[sample.gpu], self.histories[node, sample.gpu]
        except KeyError:
            gpu, history = self.node(sample.node).gpu(sample.gpu), self.history((node, sample.gpu))
        gpu.add_sample(sample)
        GPU_HISTORY.add(history, sample)
        if sample.job is not None:
            bench = sample.bench or ""
            self.jobs_of(bench).node_job(sample.job, bench, node).add_sample(sample)

    def _apply_host(self, sample: Host) -> None:
        self.node(sample.node).host = sample
        HOST_HISTORY.add(self.history((sample.node or "", None)), sample)
        HOST_BUCKETS.add(self.buckets_of(sample.node or "", sample.time), sample.time, host_readings(sample))

    def _apply_result(self, event: Event) -> None:
        if isinstance(event, Alert) and event.code in HARDWARE_ALERTS:
            self.node(event.node).add_alert(event)
        elif isinstance(event, Gap) and event.node:
            self.node(event.node).add_gap(event)
        elif isinstance(event, Gap):
            self.gap = self.gap or event
        match event:
            case Note():
                notes = self.notes.setdefault(event.bench, {})
                notes[event.message] = notes.get(event.message, False) or event.changes_work
                if event.code == "sweep_out_of_memory":
                    self.jobs_of(event.bench).add(event)
            case JobEvent():
                self.jobs_of(event.bench).add(event)
            case Node():
                self.node(event.node).add_status(event)
            case Device():
                self.node(event.node).gpu(event.gpu).device = event
            case Site():
                self.site = event
            case Benchmark():
                self.benchmarks[event.bench] = event
            case Run(status="running"):
                self.run, self.run_end = self.run or event, None
            case Run():
                self.run_end = event
            case Alert() if event.code in LOG_FAULTS:
                pass  # each is a finding, and not a problem too
            case Alert(level="info", code="import"):
                self.remarks.append(event.message)
            case Gap() | Alert(level="warning" | "error"):
                self.problem_count += 1
                insort(self.problems, event, key=chronological)
                del self.problems[_KEPT_PROBLEMS:]
        if isinstance(event, Notable):
            self.notable.append(event)

    def node(self, name: str | None) -> NodeState:
        return self.nodes.get(name or "") or self.nodes.setdefault(name or "", NodeState())

    def history(self, place: Place) -> History:
        return self.histories.get(place) or self.histories.setdefault(place, History())

    def buckets_of(self, node: str, time: float) -> Buckets:
        return self.host_buckets.get(node) or self.host_buckets.setdefault(node, HOST_BUCKETS.new(time))

    def jobs_of(self, bench: str) -> BenchmarkJobs:
        return self.bench_jobs.get(bench) or self.bench_jobs.setdefault(bench, BenchmarkJobs())


def chronological(event: Event) -> tuple[float, str, int]:
    return event.time, event.node or "", event.seq or 0


def _keep_latest(lines: list[Log] | list[Notable]) -> None:
    """Most are dropped by their time alone, which is far quicker to sort by."""
    if len(lines) > _KEPT_LINES:
        lines.sort(key=_time_of)
        del lines[: bisect_left(lines, lines[-_KEPT_LINES].time, key=_time_of)]
    lines.sort(key=chronological)
    del lines[:-_KEPT_LINES]
