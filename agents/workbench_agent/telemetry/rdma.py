"""RDMA ports, from sysfs. Each read is a command to the adapter's firmware and can block, so a thread does them."""

import math
import re
import threading
import time
from pathlib import Path

from msgspec.structs import replace

from workbench.protocol.events import Emit, Port
from workbench_agent.telemetry.adapters import Adapter, read_adapters
from workbench_agent.telemetry.rounding import three_digits
from workbench_agent.telemetry.sysfs import parse_count, read_text

_WORD_BYTES = 4  # port_rcv_data and port_xmit_data count words
_MIN_PERIOD_S = 0.2
# Each field's file.
_COUNTERS = {
    "link_downed": "counters/link_downed",
    "link_recoveries": "counters/link_error_recovery",
    "symbol_errors": "counters/symbol_error",
    "receive_errors": "counters/port_rcv_errors",
}
_EFA_COUNTERS = {
    "receive_drops": "hw_counters/rx_drops",
    "retransmit_timeouts": "hw_counters/retrans_timeout_events",
    "unresponsive_remotes": "hw_counters/unresponsive_remote_events",
    "impaired_remotes": "hw_counters/impaired_remote_conn_events",
}


def rdma_devices(sysfs: Path) -> tuple[str, ...] | None:
    return tuple(sorted(path.name for path in sysfs.glob("class/infiniband/*"))) if sysfs.is_dir() else None


class PortReader:
    def __init__(self, folder: Path, adapter: Adapter) -> None:
        device = folder.parent.parent
        self.name = f"{device.name}:{folder.name}"
        # A virtual function comes and goes with the containers that use it.
        self.removable = bool(adapter.virtual_function)
        self._folder = str(folder)
        link_layer = read_text(folder / "link_layer")
        self._blank = Port(port=self.name, status="unknown", link_layer=link_layer, **adapter._asdict())
        self._counters = _EFA_COUNTERS if adapter.model == "EFA" else _COUNTERS
        if link_layer == "Ethernet" and (interface := _interface(folder)):
            self._counters = self._counters | {"carrier_changes": f"{interface}/carrier_changes"}
        self._failed: set[str] = set()
        self._totals: tuple[int | None, int | None] = (None, None)
        self._read_s = -math.inf

    def read(self, now_s: float) -> Port:
        state, physical = self._state("state"), self._state("phys_state")
        if state is None and not Path(self._folder).exists():
            self._failed.clear()
            return replace(self._blank, status="down", state="its adapter is gone")
        up = state in ("ACTIVE", "ACTIVE_DEFER")
        # A port that is down still shows a rate, usually 10 Gb/sec.
        rate = re.match(r"([0-9]{1,6}(?:\.[0-9]+)?) Gb/sec", read_text(f"{self._folder}/rate") or "") if up else None
        before, span_s = self._totals, now_s - self._read_s
        self._totals = (self._bytes("port_rcv_data", "rx_bytes"), self._bytes("port_xmit_data", "tx_bytes"))
        self._read_s = now_s
        return replace(
            self._blank,
            status="up" if up else "unknown" if state is None else "down",
            state=", ".join(filter(None, (state, physical))) or None,
            link_gbit=float(rate[1]) if rate else None,
            rx_bytes_s=_rate(before[0], self._totals[0], span_s),
            tx_bytes_s=_rate(before[1], self._totals[1], span_s),
            **{field: self._counter(file) for field, file in self._counters.items()},
        )

    def _state(self, name: str) -> str | None:
        """The word of "4: ACTIVE"."""
        return (read_text(f"{self._folder}/{name}") or "").partition(": ")[2] or None

    def _bytes(self, standard: str, efa: str) -> int | None:
        words = self._counter(f"counters/{standard}")
        return self._counter(f"hw_counters/{efa}") if words is None else words * _WORD_BYTES

    def _counter(self, name: str) -> int | None:
        """On some adapters each failed read writes to the kernel log, so a counter that fails is not read again."""
        if name in self._failed:
            return None
        text = read_text(f"{self._folder}/{name}")
        if text is None:
            self._failed.add(name)
        return parse_count(text)


def _interface(port: Path) -> str | None:
    """The folder of an Ethernet port's network interface, from the port's own."""
    interfaces = sorted(path.name for path in port.glob("../../device/net/*"))
    name = read_text(port / "gid_attrs/ndevs/0")
    if name not in interfaces:  # as in a bond, or while it is down
        name = interfaces[0] if len(interfaces) == 1 else None
    return name and f"../../device/net/{name}"


def _rate(before: int | None, after: int | None, span_s: float) -> float | None:
    if before is None or after is None or after < before or span_s <= 0:
        return None
    return three_digits((after - before) / span_s)


class RdmaPorts:
    """Every port of the node. Adapters that appear later are found too."""

    def __init__(self, sysfs: Path) -> None:
        self._folder = sysfs / "class/infiniband"
        self._devices: set[str] = set()
        self._readers: dict[str, PortReader] = {}

    def read(self, now_s: float) -> list[Port]:
        try:
            devices = {path.name for path in self._folder.iterdir()}
        except OSError:
            devices = set()
        if devices != self._devices:
            self._devices = devices
            adapters = read_adapters(self._folder / name for name in devices)
            readers = [
                PortReader(port, adapters[name]) for name in devices for port in (self._folder / name).glob("ports/*")
            ]
            found = {reader.name: reader for reader in readers}
            gone = {name: reader for name, reader in self._readers.items() if not reader.removable}
            self._readers = dict(sorted((gone | found).items()))
        return [reader.read(now_s) for reader in self._readers.values()]


class RdmaSampler:
    """Emits every port at once, and then whenever it is asked to."""

    def __init__(self, sysfs: Path, period_s: float, emit: Emit) -> None:
        self._ports = RdmaPorts(sysfs)
        self._period_s = period_s
        self._emit = emit
        self._asked = threading.Event()
        self._emitting = threading.Lock()
        self._closed = False
        self._latest: tuple[float, float | None, float | None] = (-math.inf, None, None)

    def start(self) -> None:
        threading.Thread(target=self._run, name="rdma", daemon=True).start()

    def ask(self) -> None:
        self._asked.set()

    def close(self) -> None:
        with self._emitting:
            self._closed = True
        self._asked.set()

    def traffic(self) -> tuple[float | None, float | None]:
        """Bytes per second in and out over all ports, unless the last reading is old."""
        read_s, received, sent = self._latest
        return (received, sent) if time.monotonic() - read_s < 2 * self._period_s + 1 else (None, None)

    def _run(self) -> None:
        while not self._closed:
            now_s = time.monotonic()
            if ports := self._ports.read(now_s):
                self._latest = (now_s, _sum([p.rx_bytes_s for p in ports]), _sum([p.tx_bytes_s for p in ports]))
                with self._emitting:
                    if not self._closed:
                        self._emit(ports)
            self._asked.wait()
            self._asked.clear()
            if (early_s := now_s + _MIN_PERIOD_S - time.monotonic()) > 0:
                time.sleep(early_s)


def _sum(rates: list[float | None]) -> float | None:
    known = [rate for rate in rates if rate is not None]
    return three_digits(sum(known)) if known else None
