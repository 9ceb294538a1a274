"""Simulated nodes, each a `Machine`, all driven by one thread."""

import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from random import Random

from workbench.protocol.events import Device, Emit, JobStatus, Node
from workbench.protocol.jobs import JobSpec
from workbench.protocol.simulated_faults import Fault
from workbench_agent.machine import Machine
from workbench_agent.simulation.faults import ONSET_S, Injection
from workbench_agent.simulation.job import NodeJob, SimulatedJob
from workbench_agent.simulation.node import SimulatedNode

MIN_SLEEP_S = 0.02  # a large fleet is served in batches, not with a wake-up for each node


class SimulatedFleet:
    """The thread runs while any machine is open. With a `clock` of your own there is none: call `step`."""

    def __init__(
        self, nodes: int, gpus: int, interval_s: float, seed: int = 0, *, clock: Callable[[], float] | None = None
    ) -> None:
        self.interval_s = interval_s
        self.clock = clock or time.monotonic
        self.lock = threading.RLock()
        self.nodes = [SimulatedNode(gpus, Random(f"{seed} node {number}")) for number in range(nodes)]
        self.machines: list[Machine] = [_Machine(self, node, place / nodes) for place, node in enumerate(self.nodes)]
        self._seed = seed
        self._threaded = clock is None
        self._thread: threading.Thread | None = None
        self._wake = threading.Event()
        self._open: set[_Machine] = set()
        self._in_rendezvous: dict[str, SimulatedJob] = {}
        self._queue: list[tuple[float, int, _Machine | SimulatedJob | Injection]] = []
        self._tiebreak = itertools.count()

    def inject(self, fault: Fault) -> None:
        injection = Injection(fault, self.nodes)
        injection.due_s = self.clock() + ONSET_S
        with self.lock:
            self._schedule(injection)

    def step(self) -> float:
        """Does all that is due by the clock. Returns when more will be."""
        now_s = self.clock()
        while True:
            with self.lock:  # taken for one item at a time, so that `start` and `stop` never wait long
                if not self._queue or self._queue[0][0] > now_s:
                    return self._queue[0][0] if self._queue else math.inf
                due_s, _, item = heapq.heappop(self._queue)
                if due_s == item.due_s:  # or else it has been rescheduled
                    if isinstance(item, SimulatedJob) and not item.begun:
                        del self._in_rendezvous[item.name]
                    item.advance()
                    self._schedule(item)

    def add(self, machine: "_Machine") -> None:
        with self.lock:
            self._open.add(machine)
            self._schedule(machine)
            if self._threaded and self._thread is None:
                self._thread = threading.Thread(target=self._run, name="simulation", daemon=True)
                self._thread.start()
        self._wake.set()

    def remove(self, machine: "_Machine") -> None:
        with self.lock:
            self._open.discard(machine)
            if self._open or self._thread is None:
                return
            thread, self._thread = self._thread, None
        self._wake.set()
        thread.join()

    def join(self, node_job: NodeJob) -> None:
        spec = node_job.spec
        with self.lock:
            if spec.job not in self._in_rendezvous:
                self._in_rendezvous[spec.job] = SimulatedJob(spec, Random(f"{self._seed} job {spec.job}"))
            job = self._in_rendezvous[spec.job]
            planned_s = job.due_s
            job.join(node_job, self.clock())
            if job.due_s != planned_s:
                self._schedule(job)
        self._wake.set()

    def _schedule(self, item: "_Machine | SimulatedJob | Injection") -> None:
        if item.due_s < math.inf:
            heapq.heappush(self._queue, (item.due_s, next(self._tiebreak), item))

    def _run(self) -> None:
        while True:
            self._wake.clear()
            if self._thread is not threading.current_thread():
                return
            self._wake.wait(min(60.0, max(MIN_SLEEP_S, self.step() - self.clock())))


class _Machine:
    simulated = True
    shaping = None
    starting = False

    def __init__(self, fleet: SimulatedFleet, node: SimulatedNode, phase: float) -> None:
        self.due_s = math.inf
        self._fleet = fleet
        self._node = node
        self._phase = phase
        self._jobs: dict[str, NodeJob] = {}

    def open(self, emit: Emit) -> None:
        self._emit = emit
        self._sampled_s = self._fleet.clock()
        emit(self._node.sample(0.0))
        self.due_s = self._sampled_s + (1 - self._phase) * self._fleet.interval_s
        self._fleet.add(self)

    def inventory(self) -> tuple[Node, tuple[Device, ...]]:
        return self._node.inventory(self._fleet.interval_s)

    def refresh(self) -> None:
        with self._fleet.lock:
            self._emit(self._node.slow_signals())

    def watch_mounts(self, paths: Sequence[str]) -> None:
        with self._fleet.lock:
            if self._node.host.watch_mounts(paths):
                self._emit(self._node.host.parts())

    def start(self, spec: JobSpec) -> None:
        with self._fleet.lock:
            if spec.job not in self._jobs:
                self._fleet.join(NodeJob(spec, self._node, self._emit, self._jobs))

    def stop(self, job: str, status: JobStatus, message: str | None) -> None:
        with self._fleet.lock:
            if job in self._jobs:
                self._jobs[job].end(status, message)

    def end_run(self) -> None:
        """It keeps nothing between jobs."""

    def running(self) -> tuple[str, ...]:
        return tuple(self._jobs)

    def close(self) -> None:
        with self._fleet.lock:
            for job in self.running():
                self.stop(job, "cancelled", "The agent was stopped.")
            self.due_s = math.inf
        self._fleet.remove(self)

    def advance(self) -> None:
        now_s, interval_s = self._fleet.clock(), self._fleet.interval_s
        self._emit(self._node.sample(now_s - self._sampled_s))
        self._sampled_s = now_s
        # Missed turns are skipped whole, so that the nodes stay spread over the interval.
        self.due_s += interval_s * (1 + (now_s - self.due_s) // interval_s)
