"""The machine that the agent runs on."""

import threading
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from workbench.protocol.events import Alert, Device, Emit, Event, Gpu, JobStatus, Node
from workbench.protocol.jobs import JobSpec
from workbench_agent.inventory import describe_node, with_hardware
from workbench_agent.jobs.placement import Placement
from workbench_agent.jobs.processes import ProcessPool
from workbench_agent.jobs.shaping import Shaper
from workbench_agent.jobs.supervisor import JobSupervisor
from workbench_agent.telemetry.monitor import Monitor, TelemetryOptions
from workbench_agent.telemetry.pci import other_accelerators

_STARTING = Alert(
    code="driver_starting",
    message="The NVIDIA driver is still starting, so no GPU is shown yet: if this lasts, read dmesg.",
)


class LocalMachine:
    simulated = False

    def __init__(self, telemetry: TelemetryOptions, *, cpu_slots: int | None, shaping: str | None) -> None:
        self.shaping = shaping
        self._shaper = None if shaping is None else Shaper(shaping)
        self._sysfs = telemetry.sysfs
        self._cpu_slots = cpu_slots or 1
        self._node = replace(
            describe_node(sysfs=telemetry.sysfs, interval_s=telemetry.interval_s),
            cpu_slots_given=cpu_slots is not None,
            other_accelerators=other_accelerators(telemetry.sysfs),
        )
        self._monitor = Monitor(telemetry, self._emit_samples, self.running)
        # Replaced, never changed, so that the sampling thread can read it without a lock.
        self._jobs: dict[str, JobSupervisor] = {}
        self._pool: ProcessPool | None = None

    @property
    def starting(self) -> bool:
        return self._monitor.hardware is None

    def open(self, emit: Emit) -> None:
        self._emit = emit
        self._monitor.start()

    def inventory(self) -> tuple[Node, tuple[Device | Alert, ...]]:
        if (hardware := self._monitor.hardware) is None:
            return self._node, (_STARTING,)
        return with_hardware(self._node, hardware, cpu_slots=self._cpu_slots), (*hardware.devices, *hardware.notices)

    def refresh(self) -> None:
        self._monitor.refresh()

    def watch_mounts(self, paths: Sequence[str]) -> None:
        self._monitor.host_parts.watch_mounts(paths)

    def start(self, spec: JobSpec) -> None:
        assert self._monitor.hardware, "no run can claim an agent that is starting"
        placement = Placement(self._monitor.hardware.devices, self._cpu_slots, self._sysfs)
        # One for each device, and two for jobs whose ranks get other cores than a device's own.
        self._pool = self._pool or ProcessPool(max(len(placement.devices), self._cpu_slots) + 2)
        supervisor = JobSupervisor(spec, placement, self._pool, self._shaper, self._emit)
        self._jobs = {job: self._jobs[job] for job in self.running()} | {spec.job: supervisor}
        supervisor.start()

    def stop(self, job: str, status: JobStatus, message: str | None) -> None:
        if job in self._jobs:
            self._jobs[job].stop(status, message)

    def end_run(self) -> None:
        if self._pool:  # The agent waits for this thread before it exits.
            threading.Thread(target=self._pool.close, name="fork servers", daemon=False).start()
        self._pool = None

    def running(self) -> tuple[str, ...]:
        return tuple(job for job, supervisor in self._jobs.items() if not supervisor.ended.is_set())

    def close(self) -> None:
        for job in self.running():
            self.stop(job, "failed", "The agent was stopped.")
        for supervisor in self._jobs.values():
            supervisor.ended.wait()
        self.end_run()
        self._monitor.close()

    def _emit_samples(self, events: Sequence[Event]) -> None:
        """Mark each GPU's sample with the job on it, so that energy and peak memory need no join by time."""
        specs = [job.spec for job in self._jobs.values() if not job.ended.is_set() and not job.spec.on_cpu]
        holders = {gpu: spec for spec in specs for gpu in spec.devices}
        self._emit(
            [
                msgspec.structs.replace(event, bench=holders[event.gpu].bench, job=holders[event.gpu].job)
                if isinstance(event, Gpu) and event.gpu in holders
                else event
                for event in events
            ]
        )
