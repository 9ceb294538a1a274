"""The latest samples and observations, for Prometheus to scrape. A reading that is not known has no series."""

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from workbench.protocol import readings
from workbench.protocol.events import (
    Alert,
    Device,
    Diagnostics,
    Event,
    Gpu,
    Host,
    HostPart,
    Job,
    Metric,
    Port,
    Rate,
    Run,
)
from workbench.protocol.prometheus import serve_metrics
from workbench.protocol.readings import Group, Unit
from workbench.protocol.sockets import Address
from workbench.protocol.xids import HOST_FAULTS
from workbench_agent.agent import Agent

_TO_BASE_UNIT: dict[Unit, float] = {"%": 0.01, "MHz": 1e6, "Gbit/s": 1e9 / 8}
_MAX_METRICS = 10_000
_DEVICE_LIMITS = {
    "max_pcie_gen": ("gpu_pcie_max_generation", "The best PCIe generation that both card and slot allow"),
    "max_pcie_width": ("gpu_pcie_max_lanes", "The most PCIe lanes that both card and slot allow"),
    "card_pcie_gen": ("gpu_pcie_card_generation", "The card's own best PCIe generation"),
    "card_pcie_width": ("gpu_pcie_card_lanes", "The card's own PCIe lanes"),
    "default_power_limit_w": ("gpu_default_power_limit_watts", "Default power limit"),
}
_Labels = dict[str, str]


class _Sample(NamedTuple):
    name: str
    help: str
    labels: _Labels
    value: float


class _NodeExporter:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._labels = {"node": agent.name, "simulated": str(agent.machine.simulated).lower()}
        self._lock = threading.Lock()
        self._host: Host | None = None
        self._gpus: dict[int, Gpu] = {}
        self._diagnostics: dict[int, Diagnostics] = {}
        self._ports: dict[str, Port] = {}
        self._parts: dict[tuple[str, str], HostPart] = {}
        self._kernel_faults: Counter[tuple[str, str]] = Counter()  # by code and part
        self._rates: dict[str, Rate] = {}  # by job
        self._metrics: dict[tuple[tuple[str, str], ...], float] = {}  # by labels
        self._xids: Counter[tuple[int | None, int | None]] = Counter()
        self._xid_totals: Counter[int | None] = Counter()  # by GPU
        self._sxids: Counter[int | None] = Counter()

    def take(self, events: Sequence[Event]) -> None:
        with self._lock:
            for event in events:
                match event:
                    case Gpu():
                        self._gpus[event.gpu] = event
                    case Host():
                        self._host = event
                    case Diagnostics():
                        self._diagnostics[event.gpu] = event
                    case Port():
                        self._ports[event.port] = event
                    case HostPart():
                        self._parts[event.role, event.part] = event
                    case Alert(code=str(code)) if code in HOST_FAULTS:
                        self._kernel_faults[code, "" if code == "out_of_memory" else event.part or ""] += 1
                    case Rate():
                        self._rates[event.job] = event
                    case Job():
                        self._rates.pop(event.job, None)
                    case Metric():
                        self._take_metric(event)
                    case Run(status="running"):
                        self._metrics.clear()
                    case Alert(code="xid"):
                        self._xids[event.gpu, event.xid] += 1
                        self._xid_totals[event.gpu] += 1
                    case Alert(code="sxid"):
                        self._sxids[event.xid] += 1

    def samples(self) -> list[_Sample]:
        with self._lock:
            if self._host is None:
                return []
            samples = [*_readings("host", readings.HOST, self._host, {}), *self._hardware(), *self._benchmarks()]
            samples += self._host_parts()
        return [sample._replace(labels=sample.labels | self._labels) for sample in samples]

    def _take_metric(self, event: Metric) -> None:
        """It outlasts its job, which often ends before the next scrape, and stays until the next run."""
        labels = {_label_name(name): value for name, _, value in (label.partition("=") for label in event.labels)}
        labels |= {name: value for name, value in (("dtype", event.dtype), ("peer", event.peer)) if value}
        labels |= {"bench": event.bench, "gpu": _label(event.gpu), "metric": event.metric, "unit": event.unit or ""}
        key = tuple(sorted(labels.items()))
        if key in self._metrics or len(self._metrics) < _MAX_METRICS:
            self._metrics[key] = event.value

    def _hardware(self) -> Iterator[_Sample]:
        for gpu in self._gpus.values():
            yield from _gpu_samples(gpu, self._diagnostics.get(gpu.gpu))
            # A series by number is born at 1, and increase() does not count that as a rise.
            labels = {"gpu": str(gpu.gpu)}
            yield _Sample("gpu_xids_total", "Xid errors of any number, from 0", labels, self._xid_totals[gpu.gpu])
        for device in self._agent.machine.inventory()[1]:
            if isinstance(device, Device):
                identity = {name: getattr(device, name) or "" for name in ("model", "uuid", "serial", "pci_bus_id")}
                yield _Sample("gpu_info", "What the GPU is", {"gpu": str(device.gpu), **identity}, 1)
                for field, (name, title) in _DEVICE_LIMITS.items():
                    if (limit := getattr(device, field)) is not None:
                        yield _Sample(name, title, {"gpu": str(device.gpu)}, limit)
        for (index, xid), count in self._xids.items():
            yield _Sample("gpu_xid_errors_total", "Xid errors", {"gpu": _label(index), "xid": _label(xid)}, count)
        for sxid, count in self._sxids.items():
            yield _Sample("nvswitch_sxid_errors_total", "SXid errors", {"sxid": _label(sxid)}, count)
        for port in self._ports.values():
            if port.status != "unknown":
                yield _Sample("port_up", "1 while the RDMA port is active", {"port": port.port}, port.status == "up")
            yield from _readings("port", readings.PORT, port, {"port": port.port})

    def _host_parts(self) -> Iterator[_Sample]:
        for part in self._parts.values():
            labels = {"role": part.role, "part": part.part}
            yield from _readings("part", readings.HOST_PART, part, labels)
            if part.state:
                is_up = part.state in ("ok", "read-only")
                yield _Sample("part_mount_up", "1 while the mount answers, and has not become read-only", labels, is_up)
        for (code, name), count in self._kernel_faults.items():
            yield _Sample(
                "kernel_faults_total", "Faults of the host in the kernel log", {"code": code, "part": name}, count
            )

    def _benchmarks(self) -> Iterator[_Sample]:
        # Jobs that share all of a node's devices would otherwise have the same labels.
        summed: dict[tuple[str, str, str], float] = defaultdict(float)
        for rate in self._rates.values():
            summed[rate.bench, _label(rate.gpu), rate.unit] += rate.rate
        for (bench, gpu, unit), total in summed.items():
            labels = {"bench": bench, "gpu": gpu, "unit": unit}
            yield _Sample("benchmark_rate", "The latest observation of a running benchmark", labels, total)
        for key, value in self._metrics.items():
            yield _Sample("benchmark_metric", "The latest observation of a metric in the last run", dict(key), value)


class _Collector(Collector):
    def __init__(self, nodes: Sequence[_NodeExporter]) -> None:
        self._nodes = nodes

    def collect(self) -> Iterable[Family]:
        families: dict[str, Family] = {}
        for sample in (sample for node in self._nodes for sample in node.samples()):
            name = f"workbench_{sample.name}"
            if name not in families:
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                families[name] = kind(name, f"{sample.help}.")
            families[name].add_sample(name, sample.labels, float(sample.value))
        return families.values()


def export(agents: Sequence[Agent], address: Address) -> Address:
    nodes = [_NodeExporter(agent) for agent in agents]
    for agent, node in zip(agents, nodes, strict=True):
        agent.tap = node.take
    return serve_metrics(_Collector(nodes), address)


def _gpu_samples(gpu: Gpu, diagnostics: Diagnostics | None) -> Iterator[_Sample]:
    labels = {"gpu": str(gpu.gpu)}
    yield _Sample("gpu_up", "1 unless the GPU is lost or stalled", labels, gpu.status == "ok")
    yield from _readings("gpu", readings.GPU, gpu, labels)
    for reason in gpu.throttle_reasons or ():
        yield _Sample("gpu_throttled", "1 while this holds its clock down", labels | {"reason": reason}, 1)
    for job, user in dict.fromkeys(zip_longest(gpu.process_jobs or (), gpu.process_users or ())):
        if job or user:
            owner = {"job_id": job or "", "user": user or ""}  # Prometheus has a `job` label of its own.
            yield _Sample("gpu_job_info", "A job and a user with a process on the GPU", labels | owner, 1)
    if diagnostics is None or gpu.status != "ok":
        return
    yield from _readings("gpu", readings.DIAGNOSTICS, diagnostics, labels)
    if (action := diagnostics.recovery_action) is not None:
        yield _Sample("gpu_recovery_needed", "1 while the driver advises a reset or a reboot", labels, action != "none")
    if (fabric := diagnostics.fabric) not in (None, "none"):
        yield _Sample("gpu_fabric_up", "1 while the GPU is part of a healthy NVLink fabric", labels, fabric == "ok")


def _readings(part: str, groups: Sequence[Group], event: Event, labels: _Labels) -> Iterator[_Sample]:
    for reading in (reading for group in groups for reading in group.readings):
        if (value := readings.value_of(event, reading)) is not None:
            in_base_unit = round(value * _TO_BASE_UNIT.get(reading.unit, 1), 6)
            yield _Sample(f"{part}_{reading.prometheus}", reading.title, labels, in_base_unit)


def _label(number: int | None) -> str:
    return "" if number is None else str(number)


def _label_name(name: str) -> str:
    """A metric's own label, as a name that Prometheus allows and that none of ours has."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)
    is_free = name[:1].isalpha() and name not in ("node", "simulated", "bench", "gpu", "metric", "unit")
    return name if is_free else f"label_{name}"
