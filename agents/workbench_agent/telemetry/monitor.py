"""Emits a round of samples every interval: the host's, one for each GPU, and every few rounds the slow signals."""

import math
import os
import threading
import time
from collections.abc import Callable, Sized
from contextlib import suppress
from pathlib import Path

import msgspec

from workbench.protocol.events import Alert, Device, Emit, Event
from workbench.protocol.launch import DRIVER_START_S
from workbench.protocol.pci import short_address
from workbench_agent.telemetry import pci
from workbench_agent.telemetry.gpu_tracker import GpuTracker
from workbench_agent.telemetry.host import HostSampler
from workbench_agent.telemetry.host_parts.sampler import HostPartSampler
from workbench_agent.telemetry.kernel_log import KernelLog, XidDeduplicator
from workbench_agent.telemetry.messages import SamplerOptions
from workbench_agent.telemetry.rdma import RdmaSampler
from workbench_agent.telemetry.supervisor import SamplerSupervisor
from workbench_agent.telemetry.visibility import mark_usable

BASELINE_S = 0.1  # CPU time is counted in steps of 10 ms
GRACE_S = 0.2  # a round waits this long for its GPUs; a later answer is emitted alone
GATHER_S = 0.03  # healthy GPUs have all answered by then, so one wake-up takes the answers of all
SLOW_START_S = 3.0  # from then on the host is sampled without waiting for the driver
DIAGNOSTICS_ROUNDS = 30
PORT_ROUNDS = 15
JOB_SPEEDUP = 3  # a benchmark is short and brings faults out, so the slow signals are read more often during one
MIN_REFRESH_S = 0.25  # between a round and one that a new viewer asks for


class TelemetryOptions(msgspec.Struct, frozen=True):
    interval_s: float
    sysfs: Path = Path("/sys")
    kmsg: Path = Path("/dev/kmsg")
    process_commands: bool = False
    patience_s: float = DRIVER_START_S  # without persistence mode, the driver starts each GPU in turn
    folders: tuple[Path, ...] = ()  # that the agent writes to
    proc: Path = Path("/proc")


class Hardware(msgspec.Struct, frozen=True):
    devices: tuple[Device, ...] = ()
    driver: str | None = None
    notices: tuple[Alert, ...] = ()  # what was wrong at the start, which every later viewer must be told too
    bus: pci.Bus = pci.Bus()
    gpus_hidden: bool | None = None
    kernel_log: bool | None = None


class Monitor:
    def __init__(self, options: TelemetryOptions, emit: Emit, running: Callable[[], Sized] = tuple) -> None:
        """`running` gives the jobs that the agent is running."""
        self._running = running
        self.hardware: Hardware | None = None  # until the GPUs are known
        self._options = options
        self._emit = emit
        self._tracker = GpuTracker(options.interval_s)
        self._rdma = RdmaSampler(options.sysfs, PORT_ROUNDS * options.interval_s, emit)
        self.host_parts = HostPartSampler(options.sysfs, options.proc, options.folders, emit)
        self._xids = XidDeduplicator()
        self._closing = False
        self._refresh_wanted = False
        self._wake_fd: int | None = None
        self._thread = threading.Thread(target=self._run, name="telemetry", daemon=True)

    def start(self) -> None:
        self._woken_fd, self._wake_fd = os.pipe()
        os.set_blocking(self._wake_fd, False)
        self._thread.start()

    def refresh(self) -> None:
        """Asks for an extra round soon, with the slow signals."""
        self._refresh_wanted = True
        self._wake()

    def close(self) -> None:
        """Nothing is emitted after this, and the sampler is gone."""
        if self._wake_fd is not None:
            self._closing = True
            self._wake()
            self._thread.join()
            os.close(self._wake_fd)
            os.close(self._woken_fd)
            self._wake_fd = None

    def _wake(self) -> None:
        if self._wake_fd is not None:
            with suppress(BlockingIOError):
                os.write(self._wake_fd, b".")

    def _run(self) -> None:
        options = self._options
        sampler_options = SamplerOptions(options.interval_s, options.process_commands)
        supervisor = SamplerSupervisor(self._tracker, sampler_options, self._woken_fd)
        kernel_log = None
        try:
            host = HostSampler(options.sysfs)
            first_round_s = time.monotonic() + BASELINE_S
            self._find_gpus(supervisor, host)
            devices, alerts = mark_usable(self._tracker.identities, os.environ)
            addresses = {short_address(device.pci_bus_id): device.gpu for device in devices if device.pci_bus_id}
            kernel_log = KernelLog(options.kmsg, addresses)
            backlog = kernel_log.backlog()
            self.hardware = self._describe(devices, alerts, supervisor.driver, kernel_log)
            self._emit(backlog)
            self._rdma.start()
            self.host_parts.start()
            self._sample(supervisor, host, kernel_log, max(first_round_s, time.monotonic()))
        finally:
            self.hardware = self.hardware or Hardware()
            self._rdma.close()
            self.host_parts.close()
            supervisor.stop()
            if kernel_log:
                kernel_log.close()

    def _find_gpus(self, supervisor: SamplerSupervisor, host: HostSampler) -> None:
        deadline_s = time.monotonic() + self._options.patience_s
        host_due_s = time.monotonic() + SLOW_START_S
        while not (self._closing or supervisor.enumerated) and (now_s := time.monotonic()) < deadline_s:
            if now_s >= host_due_s:
                self._emit([host.sample(cores=False)])
                host_due_s = now_s + self._options.interval_s
            supervisor.listen(min(deadline_s, host_due_s))
        supervisor.end_enumeration(self._options.patience_s)

    def _describe(
        self, devices: tuple[Device, ...], alerts: list[Alert], driver: str | None, kernel_log: KernelLog
    ) -> Hardware:
        sysfs, tracker = self._options.sysfs, self._tracker
        notices = [event for event in tracker.events if isinstance(event, Alert) and event.code != "xid"]
        tracker.events = [event for event in tracker.events if event not in notices]
        if kernel_log.problem and devices:
            message = (
                f"Cannot read {self._options.kmsg} ({kernel_log.problem}), so NVSwitch errors and Xids from before "
                "the agent started are not seen: give the agent CAP_SYSLOG, or name a copy with --kmsg."
            )
            notices.append(Alert(level="info", code="kernel_log", message=message))
        bus = pci.read_bus(sysfs)
        return Hardware(
            devices=tuple(pci.with_links(device, sysfs) for device in devices),
            driver=driver,
            notices=(*notices, *alerts),
            bus=bus,
            gpus_hidden=tracker.any_forbidden or pci.gpus_hidden(len(devices), bus.gpus, os.environ),
            kernel_log=kernel_log.problem is None,
        )

    def _sample(self, supervisor: SamplerSupervisor, host: HostSampler, kernel_log: KernelLog, due_s: float) -> None:
        assert self.hardware
        interval_s = self._options.interval_s
        cores = not any(device.usable for device in self.hardware.devices)
        rounds, last_round_s = 0, -math.inf
        while not self._closing:
            now_s, refresh = time.monotonic(), False
            next_s = min(due_s, last_round_s + MIN_REFRESH_S) if self._refresh_wanted else due_s
            if now_s < next_s:
                supervisor.listen(next_s)
                if not self._tracker.events:
                    continue
            else:
                refresh, self._refresh_wanted = self._refresh_wanted, False
                speedup = JOB_SPEEDUP if self._running() else 1
                if refresh or rounds % (PORT_ROUNDS // speedup) == 1:
                    self._rdma.ask()
                if diagnostics := refresh or rounds % (DIAGNOSTICS_ROUNDS // speedup) == 0:
                    self.host_parts.ask()
                self._tracker.events.append(host.sample(cores=cores, rdma=self._rdma.traffic()))
                self._sample_gpus(supervisor, diagnostics=diagnostics)
                rounds, last_round_s = rounds + 1, now_s
                if now_s >= due_s - min(MIN_REFRESH_S, interval_s / 2):
                    due_s += interval_s
                if due_s < time.monotonic():  # after a suspension, go on from now, without a burst to catch up
                    due_s = time.monotonic() + interval_s
            self._flush(kernel_log.poll(at_once=refresh))

    def _sample_gpus(self, supervisor: SamplerSupervisor, *, diagnostics: bool) -> None:
        supervisor.ask(diagnostics=diagnostics)
        deadline_s = time.monotonic() + min(GRACE_S, self._options.interval_s / 2)
        if self._tracker.rows:
            time.sleep(min(GATHER_S, self._options.interval_s / 4))
        while not self._tracker.answered and not self._closing and time.monotonic() < deadline_s:
            supervisor.listen(deadline_s)
        supervisor.listen(0)  # if it was this process that was held up, the answers are waiting
        self._tracker.end_round(time.monotonic(), supervisor.sampling)

    def _flush(self, logged: list[Alert]) -> None:
        """The kernel log's Xids go first, since they say more than the library's."""
        now_s = time.monotonic()
        events: list[Event] = [alert for alert in logged if self._xids.is_new(alert, "kernel", now_s)]
        for event in self._tracker.events:
            if not (isinstance(event, Alert) and event.code == "xid") or self._xids.is_new(event, "driver", now_s):
                events.append(event)
        self._tracker.events = []
        if events:
            self._emit(events)
