"""What is known of each node, its GPUs and its RDMA ports."""

import math

import msgspec

from workbench.protocol.events import Alert, Device, Diagnostics, Gap, Gpu, Host, HostPart, Node, Port, SlowSignal
from workbench.protocol.throttling import HARDWARE_SLOWDOWNS
from workbench.protocol.xids import LOG_FAULTS, LOG_RESTARTS
from workbench.state import outside_jobs
from workbench.state.conditions import ConditionStats, CounterRise, add_counters, mark
from workbench.state.gpu_health import GpuHealth
from workbench.state.host_parts import HostPartState
from workbench.state.logged_faults import LoggedFault, add_fault, end_faults
from workbench.state.outside_jobs import JobActivity
from workbench.state.peaks import Peaks

_MAX_ALERTS = 64
_MAX_PORTS = 256
_MAX_PARTS = 1024
_MAX_REBOOTS = 64
PORT_ERRORS = (
    *("link_recoveries", "symbol_errors", "receive_errors"),
    *("receive_drops", "retransmit_timeouts", "unresponsive_remotes", "impaired_remotes"),
)
_PORT_COUNTERS = ("link_downed", "carrier_changes", *PORT_ERRORS)
DRIVER_ALERTS = (
    "driver_failed",
    "driver_library",
    "driver_mismatch",
    "driver_not_loaded",
    "driver_permission",
    "driver_stalled",
    "driver_starting",
)
_PERMANENT = (
    "remapped_corrected",
    "remapped_uncorrected",
    "retired_pages",
    "sram_threshold_exceeded",
    "unrepairable_memory",
)
HARDWARE_ALERTS = {
    *LOG_FAULTS,
    *LOG_RESTARTS,
    "xid_unwatched",
    "gpu_lost",
    "port_down",
    "busy",
    "allocation",
    "sw_thermal",
    *HARDWARE_SLOWDOWNS,
    *DRIVER_ALERTS,
}


class GpuState(msgspec.Struct):
    device: Device | None = None
    sample: Gpu | None = None
    first_diagnostics: Diagnostics | None = None
    diagnostics: Diagnostics | None = None
    health: GpuHealth = msgspec.field(default_factory=GpuHealth)
    peaks: Peaks = msgspec.field(default_factory=Peaks)
    outside_jobs: list[JobActivity] = []

    def add_sample(self, sample: Gpu) -> None:
        self.sample = sample
        self.health.add(sample)
        self.peaks.add(sample)
        if sample.process_ids and sample.bench is None:
            outside_jobs.add_sample(self.outside_jobs, sample)

    def add_diagnostics(self, event: Diagnostics, since: float, readings: int) -> None:
        """A query that fails does not erase the permanent damage that an earlier one showed."""
        self.health.add_diagnostics(event, since, readings)
        for field in _PERMANENT if self.diagnostics else ():
            if (known := getattr(self.diagnostics, field)) and getattr(event, field) is None:
                event = msgspec.structs.replace(event, **{field: known})
        self.first_diagnostics, self.diagnostics = self.first_diagnostics or event, event


class PortState(msgspec.Struct):
    first: Port
    latest: Port
    readings: int = 0
    fastest_gbit: float | None = None
    peak_bytes_s: float = 0.0  # in either direction
    # "up", "down", and "dropped" for down after it had been up.
    conditions: dict[str, ConditionStats] = {}
    counters: dict[str, CounterRise] = {}  # by field

    def add(self, event: Port, since: float, readings: int) -> None:
        self.latest = event
        mark(self.conditions, event.status, since, self.readings + 1, readings, event.time)
        if event.status == "down" and "up" in self.conditions:
            mark(self.conditions, "dropped", since, self.readings + 1, readings, event.time)
        self.readings += readings
        if event.status == "up" and event.link_gbit:
            self.fastest_gbit = max(self.fastest_gbit or 0, event.link_gbit)
        self.peak_bytes_s = max(self.peak_bytes_s, event.rx_bytes_s or 0.0, event.tx_bytes_s or 0.0)
        add_counters(self.counters, event, _PORT_COUNTERS, since, readings)


class NodeState(msgspec.Struct):
    link: Node | None = None
    inventory: Node | None = None
    host: Host | None = None
    gpus: dict[int, GpuState] = {}
    ports: dict[str, PortState] = {}
    parts: dict[str, HostPartState] = {}  # by role and name: "mount /"
    logged: dict[str, LoggedFault] = {}  # Xids, and the kernel log's other faults
    reboots: list[float] = []  # the latest, while it was watched
    alerts: dict[str, Alert] = {}  # the agent's latest of each other code, at each GPU and port
    gap: Gap | None = None  # the gravest: events that were lost, or else the longest time that was not watched

    @property
    def usable_gpus(self) -> int | None:
        usable = [gpu.device.usable for gpu in self.gpus.values() if gpu.device]
        return sum(usable) if usable else self.inventory.gpu_count if self.inventory else None

    @property
    def driver_alerts(self) -> list[Alert]:
        """What this start of its agent said of a driver that did not start."""
        since = self.inventory.time if self.inventory else 0.0
        return [alert for alert in self.alerts.values() if alert.code in DRIVER_ALERTS and alert.time >= since]

    def gpu(self, index: int) -> GpuState:
        return self.gpus.get(index) or self.gpus.setdefault(index, GpuState())

    def add_status(self, event: Node) -> None:
        self.link = event
        if event.boot is None:
            return
        before, self.inventory = self.inventory, event
        if before and before.boot_id and event.boot_id not in (None, before.boot_id):
            booted_at = event.time if event.booted_at is None else event.booted_at + (event.clock_offset_s or 0)
            self.reboots = [*self.reboots, min(max(booted_at, before.time), event.time)][-_MAX_REBOOTS:]
            end_faults(self.logged, Alert(time=event.time, level="info", code="booted", message="The node booted."))

    def add_gap(self, gap: Gap) -> None:
        self.gap = max(self.gap or gap, gap, key=lambda each: each.unwatched_s or math.inf)

    def add_signal(self, event: SlowSignal, since: float, readings: int) -> None:
        """`event` is the last of `readings` in a row, from `since` on, that show the same state and counts."""
        if isinstance(event, Diagnostics):
            self.gpu(event.gpu).add_diagnostics(event, since, readings)
        elif isinstance(event, HostPart):
            key = f"{event.role} {event.part}"
            if key in self.parts or len(self.parts) < _MAX_PARTS:
                (self.parts.get(key) or self.parts.setdefault(key, HostPartState(event))).add(event, since, readings)
        elif event.port in self.ports or len(self.ports) < _MAX_PORTS:
            self.ports.setdefault(event.port, PortState(event, event)).add(event, since, readings)

    def add_alert(self, alert: Alert) -> None:
        if alert.code in (*LOG_FAULTS, *LOG_RESTARTS):
            end_faults(self.logged, alert)
            if alert.code in LOG_FAULTS:
                add_fault(self.logged, alert, self.inventory.boot if self.inventory else None)
        elif (key := f"{alert.code} {alert.gpu} {alert.port}") in self.alerts or len(self.alerts) < _MAX_ALERTS:
            self.alerts[key] = alert
