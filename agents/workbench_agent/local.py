"""The machine that the agent runs on."""

from collections.abc import Sequence

import msgspec

from workbench.protocol.events import Alert, Device, Emit, Event, Gpu, JobStatus, Node
from workbench.protocol.jobs import JobSpec
from workbench_agent.inventory import describe_node
from workbench_agent.jobs.placement import Placement
from workbench_agent.jobs.shaping import Shaper
from workbench_agent.jobs.supervisor import JobSupervisor
from workbench_agent.telemetry.monitor import Monitor


class LocalMachine:
    simulated = False

    def __init__(self, *, interval_s: float, cpu_slots: int, shaping: str | None) -> None:
        self.shaping = shaping
        self._shaper = None if shaping is None else Shaper(shaping)
        self._interval_s = interval_s
        self._cpu_slots = cpu_slots
        self._monitor = Monitor(interval_s, self._sampled)
        # Replaced, never changed, so that the sampling thread can read it without a lock.
        self._jobs: dict[str, JobSupervisor] = {}
        self._opened = False
        self._notices: list[Alert] = []

    def open(self, emit: Emit) -> None:
        self._emit = emit
        self._hardware = self._monitor.start()
        self._opened = True
        self._node = describe_node(self._hardware, cpu_slots=self._cpu_slots, interval_s=self._interval_s)

    def inventory(self) -> tuple[Node, tuple[Device | Alert, ...]]:
        return self._node, (*self._hardware.devices, *self._notices)

    def start(self, order: JobSpec) -> None:
        supervisor = JobSupervisor(order, Placement(self._hardware.devices, self._cpu_slots), self._shaper, self._emit)
        self._jobs = {job: self._jobs[job] for job in self.running()} | {order.job: supervisor}
        supervisor.start()

    def stop(self, job: str, status: JobStatus, message: str | None) -> None:
        if job in self._jobs:
            self._jobs[job].stop(status, message)

    def running(self) -> tuple[str, ...]:
        return tuple(job for job, supervisor in self._jobs.items() if not supervisor.ended.is_set())

    def close(self) -> None:
        for job in self.running():
            self.stop(job, "failed", "The agent was stopped.")
        for supervisor in self._jobs.values():
            supervisor.ended.wait()
        self._monitor.close()

    def _sampled(self, events: Sequence[Event]) -> None:
        """Mark each GPU's sample with the job on it, so that energy and peak memory need no join by time."""
        if not self._opened:
            # What is wrong with the driver must reach readers that connect days later, so it joins the inventory.
            self._notices += [event for event in events if isinstance(event, Alert)]
            events = [event for event in events if not isinstance(event, Alert)]
        orders = [job.order for job in self._jobs.values() if not job.ended.is_set() and not job.order.on_cpu]
        holders = {gpu: order for order in orders for gpu in order.devices}
        self._emit(
            [
                msgspec.structs.replace(event, bench=holders[event.gpu].bench, job=holders[event.gpu].job)
                if isinstance(event, Gpu) and event.gpu in holders
                else event
                for event in events
            ]
        )
