"""The state: a function of the events up to a time.

Each source (an agent, or the workbench itself) must be applied in its own order. How sources interleave makes no
difference, so a live view, which gets events late after a broken link, agrees with a replay.
"""

import math
from bisect import insort
from collections.abc import Iterable

import msgspec

from workbench.protocol.events import (
    Alert,
    Benchmark,
    Device,
    Event,
    Gap,
    Gpu,
    Host,
    Job,
    JobEvent,
    Log,
    Node,
    Note,
    Run,
)
from workbench.state.jobs import JobState
from workbench.state.nodes import NodeState

Notable = Run | Node | Job | Note | Alert | Gap
_KEPT_LINES = 500
_KEPT_PROBLEMS = 200


class State(msgspec.Struct):
    start: float = math.inf
    time: float = -math.inf
    events: int = 0
    simulated: bool = False
    run: Run | None = None
    run_end: Run | None = None
    benchmarks: dict[str, Benchmark] = {}
    nodes: dict[str, NodeState] = {}
    jobs: dict[str, dict[str, JobState]] = {}  # by job, then node
    notes: dict[str, dict[str, bool]] = {}  # by benchmark, then message: whether it changes the work
    problems: list[Alert | Gap] = []  # the earliest
    remarks: list[str] = []  # on how it was imported
    problem_count: int = 0
    notable: list[Notable] = []  # the latest, as are the logs
    logs: list[Log] = []

    def apply(self, events: Iterable[Event]) -> None:
        for event in events:
            self.events += 1
            if event.time > self.time:
                self.time = event.time
            if event.time < self.start:
                self.start = event.time
            if event.simulated:
                self.simulated = True
            if isinstance(event, Gpu):
                self._node(event).gpu(event.gpu).add(event)
                if event.job is not None:
                    self._job(event.job, event.bench or "", event).add_sample(event)
            elif isinstance(event, Host):
                self._node(event).add_host(event)
            elif isinstance(event, Log):
                _keep_latest(self.logs, event)
            else:
                self._apply_result(event)

    def known_nodes(self) -> dict[str, NodeState]:
        """A node goes by its address until its agent has answered, and by its name from then on."""
        answered = {node.inventory.address for node in self.nodes.values() if node.inventory}
        return {
            name: node
            for name, node in self.nodes.items()
            if node.inventory or not node.link or node.link.address not in answered
        }

    def _apply_result(self, event: Event) -> None:
        match event:
            case Note():
                notes = self.notes.setdefault(event.bench, {})
                notes[event.message] = notes.get(event.message, False) or event.changes_work
                if event.code == "sweep_out_of_memory":
                    self._job(event.job, event.bench, event).exhausted.append(event.message)
            case JobEvent():
                self._job(event.job, event.bench, event).add(event)
            case Node():
                self._node(event).add_status(event)
            case Device():
                self._node(event).gpu(event.gpu).device = event
            case Benchmark():
                self.benchmarks[event.bench] = event
            case Run(status="running"):
                self.run, self.run_end = self.run or event, None
            case Run():
                self.run_end = event
            case Alert(code="xid"):
                self._node(event).add_xid(event)
            case Alert(level="info", code="import"):
                self.remarks.append(event.message)
            case Gap() | Alert(level="warning" | "error"):
                self.problem_count += 1
                insort(self.problems, event, key=chronological)
                del self.problems[_KEPT_PROBLEMS:]
        if isinstance(event, Notable):
            _keep_latest(self.notable, event)

    def _node(self, event: Event) -> NodeState:
        name = event.node or ""
        if name not in self.nodes:
            self.nodes[name] = NodeState()
        return self.nodes[name]

    def _job(self, job: str, bench: str, event: Event) -> JobState:
        parts = self.jobs.setdefault(job, {})
        node = event.node or ""
        if node not in parts:
            parts[node] = JobState(bench, node)
        return parts[node]


def chronological(event: Event) -> tuple[float, str, int]:
    return event.time, event.node or "", event.seq or 0


def _keep_latest(lines: list[Log] | list[Notable], event: Log | Notable) -> None:
    insort(lines, event, key=chronological)  # type: ignore[misc]
    del lines[:-_KEPT_LINES]
