"""Emits a round of samples every interval: the host's, and a row for each GPU."""

import os
import threading
import time

import msgspec

from workbench.protocol.events import Device, Emit
from workbench.protocol.launch import DRIVER_START_S
from workbench_agent.telemetry.gpu_tracker import GpuTracker
from workbench_agent.telemetry.host import HostSampler
from workbench_agent.telemetry.supervisor import SamplerSupervisor
from workbench_agent.telemetry.visibility import mark_usable

BASELINE_S = 0.1  # CPU time is counted in steps of 10 ms
GRACE_S = 0.2  # a round waits this long for its GPUs; a later answer is emitted alone


class Hardware(msgspec.Struct, frozen=True):
    devices: tuple[Device, ...]
    driver: str | None


class Monitor:
    """`patience_s` bounds the wait for the driver, which without persistence mode starts each GPU in turn."""

    def __init__(self, interval_s: float, emit: Emit, *, patience_s: float = DRIVER_START_S) -> None:
        self._interval_s = interval_s
        self._emit = emit
        self._patience_s = patience_s
        self._roster = GpuTracker(interval_s)
        self._hardware = Hardware((), None)
        self._known = threading.Event()
        self._closers: list[int] = []
        self._thread = threading.Thread(target=self._run, name="telemetry", daemon=True)

    def start(self) -> Hardware:
        """Returns once the GPUs are known, and what is wrong with them has been emitted. Samples follow."""
        self._closing_fd, closer = os.pipe()
        self._closers.append(closer)
        self._thread.start()
        self._known.wait()
        return self._hardware

    def close(self) -> None:
        """Nothing is emitted after this, and the sampler is gone."""
        if self._closers:
            closer = self._closers.pop()
            os.write(closer, b".")  # closing alone would go unnoticed while a forked child holds a copy
            self._thread.join()
            os.close(closer)
            os.close(self._closing_fd)

    def _run(self) -> None:
        supervisor = SamplerSupervisor(self._roster, self._interval_s, self._closing_fd)
        try:
            host = HostSampler()
            due_s = time.monotonic() + BASELINE_S
            supervisor.enumerate(self._patience_s)
            devices, alerts = mark_usable(self._roster.identities, os.environ)
            self._roster.events += alerts
            self._pass_on()
            self._hardware = Hardware(devices, supervisor.driver)
            self._known.set()
            self._sample(supervisor, host, max(due_s, time.monotonic()))
        finally:
            self._known.set()
            supervisor.stop()

    def _sample(self, supervisor: SamplerSupervisor, host: HostSampler, due_s: float) -> None:
        cores = not any(device.usable for device in self._hardware.devices)
        while not supervisor.closing:
            if time.monotonic() < due_s:
                supervisor.listen(due_s)
            else:
                self._roster.events.append(host.sample(cores))
                self._gather(supervisor)
                due_s += self._interval_s
                if due_s < time.monotonic():  # after a suspension, go on from now, without a burst to catch up
                    due_s = time.monotonic() + self._interval_s
            self._pass_on()

    def _pass_on(self) -> None:
        if self._roster.events:
            events, self._roster.events = self._roster.events, []
            self._emit(events)

    def _gather(self, supervisor: SamplerSupervisor) -> None:
        supervisor.ask()
        deadline_s = time.monotonic() + min(GRACE_S, self._interval_s / 2)
        while not self._roster.answered and not supervisor.closing and time.monotonic() < deadline_s:
            supervisor.listen(deadline_s)
        supervisor.listen(0)  # if it was this process that was held up, the answers are waiting
        self._roster.end_round(time.monotonic(), supervisor.sampling)
