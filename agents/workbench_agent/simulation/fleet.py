"""Simulated nodes, each a `Machine`, all driven by one thread."""

import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable
from random import Random

from workbench.protocol.events import Device, Emit, JobStatus, Node
from workbench.protocol.jobs import JobSpec
from workbench.protocol.simulated_faults import Fault
from workbench_agent.machine import Machine
from workbench_agent.simulation.faults import ONSET_S, Injection
from workbench_agent.simulation.job import NodeJob, SimulatedJob
from workbench_agent.simulation.node import SimulatedNode

MIN_NAP_S = 0.02  # a large fleet is served in batches, not with a wake-up for each node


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
        self._news = threading.Event()
        self._open: set[_Machine] = set()
        self._gathering: dict[str, SimulatedJob] = {}
        self._agenda: list[tuple[float, int, _Machine | SimulatedJob | Injection]] = []
        self._ties = itertools.count()

    def inject(self, fault: Fault) -> None:
        injection = Injection(fault, self.nodes)
        injection.due_s = self.clock() + ONSET_S
        with self.lock:
            self._plan(injection)

    def step(self) -> float:
        """Does all that is due by the clock. Returns when more will be."""
        now_s = self.clock()
        while True:
            with self.lock:  # taken for one item at a time, so that `start` and `stop` never wait long
                if not self._agenda or self._agenda[0][0] > now_s:
                    return self._agenda[0][0] if self._agenda else math.inf
                due_s, _, item = heapq.heappop(self._agenda)
                if due_s == item.due_s:  # or else it was put down again for another time
                    if isinstance(item, SimulatedJob) and not item.begun:
                        del self._gathering[item.name]
                    item.advance()
                    self._plan(item)

    def add(self, machine: "_Machine") -> None:
        with self.lock:
            self._open.add(machine)
            self._plan(machine)
            if self._threaded and self._thread is None:
                self._thread = threading.Thread(target=self._run, name="simulation", daemon=True)
                self._thread.start()
        self._news.set()

    def remove(self, machine: "_Machine") -> None:
        with self.lock:
            self._open.discard(machine)
            if self._open or self._thread is None:
                return
            thread, self._thread = self._thread, None
        self._news.set()
        thread.join()

    def join(self, share: NodeJob) -> None:
        order = share.order
        with self.lock:
            if order.job not in self._gathering:
                self._gathering[order.job] = SimulatedJob(order, Random(f"{self._seed} job {order.job}"))
            job = self._gathering[order.job]
            planned_s = job.due_s
            job.join(share, self.clock())
            if job.due_s != planned_s:
                self._plan(job)
        self._news.set()

    def _plan(self, item: "_Machine | SimulatedJob | Injection") -> None:
        if item.due_s < math.inf:
            heapq.heappush(self._agenda, (item.due_s, next(self._ties), item))

    def _run(self) -> None:
        while True:
            self._news.clear()
            if self._thread is not threading.current_thread():
                return
            self._news.wait(min(60.0, max(MIN_NAP_S, self.step() - self.clock())))


class _Machine:
    simulated = True
    shaping = None

    def __init__(self, fleet: SimulatedFleet, node: SimulatedNode, phase: float) -> None:
        self.due_s = math.inf
        self._fleet = fleet
        self._node = node
        self._phase = phase
        self._shares: dict[str, NodeJob] = {}

    def open(self, emit: Emit) -> None:
        self._emit = emit
        self._sampled_s = self._fleet.clock()
        emit(self._node.sample(0.0))
        self.due_s = self._sampled_s + (1 - self._phase) * self._fleet.interval_s
        self._fleet.add(self)

    def inventory(self) -> tuple[Node, tuple[Device, ...]]:
        return self._node.inventory(self._fleet.interval_s)

    def start(self, order: JobSpec) -> None:
        with self._fleet.lock:
            if order.job not in self._shares:
                self._fleet.join(NodeJob(order, self._node, self._emit, self._shares))

    def stop(self, job: str, status: JobStatus, message: str | None) -> None:
        with self._fleet.lock:
            if job in self._shares:
                self._shares[job].end(status, message)

    def running(self) -> tuple[str, ...]:
        return tuple(self._shares)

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
