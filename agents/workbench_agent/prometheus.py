"""The latest samples and rates, for Prometheus to scrape. A reading that is not known has no series."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert, Device, Event, Gpu, Host, Job, Rate
from workbench.protocol.sockets import Address
from workbench_agent.agent import Agent

# By field: the metric's name in Prometheus' base units, the factor that gets it there, and its help.
_GPU = {
    "util_pct": ("utilization_ratio", 0.01, "Share of time in which a kernel ran"),
    "mem_util_pct": ("memory_busy_ratio", 0.01, "Share of time in which memory was read or written"),
    "sm_active_pct": ("sm_active_ratio", 0.01, "Share of the SMs that were busy"),
    "tensor_active_pct": ("tensor_active_ratio", 0.01, "Share of the tensor cores that were busy"),
    "mem_used_bytes": ("memory_used_bytes", 1, "Memory in use"),
    "mem_total_bytes": ("memory_size_bytes", 1, "Memory in all"),
    "power_w": ("power_watts", 1, "Power drawn"),
    "power_limit_w": ("power_limit_watts", 1, "Power limit"),
    "energy_j": ("energy_joules_total", 1, "Energy since the driver loaded"),
    "temp_c": ("temperature_celsius", 1, "Temperature"),
    "fan_pct": ("fan_speed_ratio", 0.01, "Fan speed"),
    "sm_clock_mhz": ("sm_clock_hertz", 1e6, "SM clock"),
    "mem_clock_mhz": ("memory_clock_hertz", 1e6, "Memory clock"),
    "ecc_corrected": ("ecc_corrected_errors_total", 1, "Corrected ECC errors since the driver loaded"),
    "ecc_uncorrected": ("ecc_uncorrected_errors_total", 1, "Uncorrected ECC errors since the driver loaded"),
    "pcie_gen": ("pcie_generation", 1, "PCIe generation now"),
    "pcie_width": ("pcie_lanes", 1, "PCIe lanes now"),
    "pcie_replays": ("pcie_replays_total", 1, "PCIe replays"),
    "pcie_rx_bytes_s": ("pcie_receive_bytes_per_second", 1, "PCIe traffic in"),
    "pcie_tx_bytes_s": ("pcie_transmit_bytes_per_second", 1, "PCIe traffic out"),
    "nvlink_rx_bytes_s": ("nvlink_receive_bytes_per_second", 1, "NVLink traffic in"),
    "nvlink_tx_bytes_s": ("nvlink_transmit_bytes_per_second", 1, "NVLink traffic out"),
}
_HOST = {
    "cpu_pct": ("cpu_utilization_ratio", 0.01, "Share of CPU time in use"),
    "mem_used_bytes": ("memory_used_bytes", 1, "Memory in use"),
    "mem_total_bytes": ("memory_size_bytes", 1, "Memory in all"),
    "swap_used_bytes": ("swap_used_bytes", 1, "Swap in use"),
    "net_rx_bytes_s": ("network_receive_bytes_per_second", 1, "Network traffic in"),
    "net_tx_bytes_s": ("network_transmit_bytes_per_second", 1, "Network traffic out"),
    "disk_read_bytes_s": ("disk_read_bytes_per_second", 1, "Disk reads"),
    "disk_write_bytes_s": ("disk_write_bytes_per_second", 1, "Disk writes"),
}
_Sample = tuple[str, str, dict[str, str], float]  # name, help, labels and value


class _Latest:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._lock = threading.Lock()
        self._host: Host | None = None
        self._gpus: dict[int, Gpu] = {}
        self._rates: dict[str, Rate] = {}
        self._xids: Counter[tuple[int | None, int | None]] = Counter()

    def take(self, events: Sequence[Event]) -> None:
        with self._lock:
            for event in events:
                match event:
                    case Gpu():
                        self._gpus[event.gpu] = event
                    case Host():
                        self._host = event
                    case Rate():
                        self._rates[event.job] = event
                    case Job():
                        self._rates.pop(event.job, None)
                    case Alert(code="xid"):
                        self._xids[event.gpu, event.xid] += 1

    def samples(self) -> Iterator[_Sample]:
        with self._lock:
            host, gpus, rates, xids = self._host, list(self._gpus.values()), dict(self._rates), dict(self._xids)
        if host is None:
            return
        node = {"node": self._agent.name, "simulated": str(self._agent.machine.simulated).lower()}
        yield from _readings("host", _HOST, host, node)
        for gpu in gpus:
            own = node | {"gpu": str(gpu.gpu)}
            yield "gpu_up", "1 unless the GPU is lost or stalled", own, gpu.status == "ok"
            yield from _readings("gpu", _GPU, gpu, own)
            for reason in gpu.throttle_reasons or ():
                yield "gpu_throttled", "1 while this holds its clock down", own | {"reason": reason}, 1
        for device in self._agent.machine.inventory()[1] if gpus else ():
            if isinstance(device, Device):
                identity = {"gpu": str(device.gpu), "model": device.model or "", "uuid": device.uuid or ""}
                yield "gpu_info", "What the GPU is", node | identity, 1
        for (index, xid), count in xids.items():
            yield "gpu_xid_errors_total", "Xid errors", node | {"gpu": _label(index), "xid": _label(xid)}, count
        # Jobs that share all of a node's devices would otherwise have the same labels.
        summed: dict[tuple[str, str, str], float] = defaultdict(float)
        for rate in rates.values():
            summed[rate.bench, _label(rate.gpu), rate.unit] += rate.rate
        for labels, total in summed.items():
            own = node | dict(zip(("bench", "gpu", "unit"), labels, strict=True))
            yield "benchmark_rate", "The latest observation of a running benchmark", own, total


class _Collector:
    def __init__(self, nodes: Sequence[_Latest]) -> None:
        self._nodes = nodes

    def collect(self) -> Iterable[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for node in self._nodes:
            for name, about, labels, value in node.samples():
                if name not in families:
                    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                    families[name] = kind(f"workbench_{name}", f"{about}.", labels=list(labels))
                families[name].add_metric(list(labels.values()), float(value))
        return families.values()


def export(agents: Sequence[Agent], address: Address) -> Address:
    nodes = [_Latest(agent) for agent in agents]
    for agent, latest in zip(agents, nodes, strict=True):
        agent.tap = latest.take
    registry = CollectorRegistry()
    registry.register(_Collector(nodes))
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise InputError(
            f"Cannot serve Prometheus on {address} ({error.strerror}): give it another HOST:PORT."
        ) from None
    return Address(address.host, server.server_port)


def _readings(
    part: str, table: dict[str, tuple[str, float, str]], event: Event, labels: dict[str, str]
) -> Iterator[_Sample]:
    for field, (name, factor, about) in table.items():
        if (value := getattr(event, field)) is not None:
            yield f"{part}_{name}", about, labels, round(value * factor, 6)


def _label(number: int | None) -> str:
    return "" if number is None else str(number)
