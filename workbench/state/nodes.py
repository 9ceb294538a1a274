"""What is known of each node and its GPUs."""

import msgspec

from workbench.protocol.events import Alert, Device, Gpu, Host, Node
from workbench.state.history import GPU_HISTORY, HOST_HISTORY
from workbench.state.symptoms import Symptoms

_MOST_XIDS = 64


class Xid(msgspec.Struct):
    first: Alert
    last: float
    count: int = 0


class GpuState(msgspec.Struct):
    device: Device | None = None
    sample: Gpu | None = None
    history: bytearray = msgspec.field(default_factory=bytearray)
    symptoms: Symptoms = msgspec.field(default_factory=Symptoms)

    def add(self, sample: Gpu) -> None:
        self.sample = sample
        self.symptoms.add(sample)
        GPU_HISTORY.append(
            self.history,
            sample.time,
            (sample.util_pct, sample.mem_used_bytes, sample.power_w, sample.temp_c, sample.sm_clock_mhz),
        )


class NodeState(msgspec.Struct):
    link: Node | None = None
    inventory: Node | None = None
    host: Host | None = None
    history: bytearray = msgspec.field(default_factory=bytearray)
    gpus: dict[int, GpuState] = {}
    xids: dict[str, Xid] = {}  # by GPU and number

    def gpu(self, index: int) -> GpuState:
        if index not in self.gpus:
            self.gpus[index] = GpuState()
        return self.gpus[index]

    def add_status(self, event: Node) -> None:
        self.link = event
        if event.boot is not None:
            self.inventory = event

    def add_xid(self, alert: Alert) -> None:
        key = f"{alert.gpu} {alert.xid}"
        if key in self.xids or len(self.xids) < _MOST_XIDS:
            seen = self.xids.setdefault(key, Xid(alert, alert.time))
            seen.last, seen.count = alert.time, seen.count + 1

    def add_host(self, sample: Host) -> None:
        self.host = sample
        HOST_HISTORY.append(
            self.history,
            sample.time,
            (sample.cpu_pct, sample.mem_used_bytes, sample.net_rx_bytes_s, sample.net_tx_bytes_s),
        )
