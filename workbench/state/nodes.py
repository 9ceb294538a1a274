"""What is known of each node and its GPUs."""

import msgspec

from workbench.protocol.events import Alert, Device, Gpu, Host, Node
from workbench.state.gpu_health import GpuHealth

_MOST_XIDS = 64


class Xid(msgspec.Struct):
    first: Alert
    last: float
    count: int = 0


class GpuState(msgspec.Struct):
    device: Device | None = None
    sample: Gpu | None = None
    symptoms: GpuHealth = msgspec.field(default_factory=GpuHealth)


class NodeState(msgspec.Struct):
    link: Node | None = None
    inventory: Node | None = None
    host: Host | None = None
    gpus: dict[int, GpuState] = {}
    xids: dict[str, Xid] = {}  # by GPU and number

    @property
    def usable_gpus(self) -> int | None:
        usable = [gpu.device.usable for gpu in self.gpus.values() if gpu.device]
        return sum(usable) if usable else self.inventory.gpu_count if self.inventory else None

    def gpu(self, index: int) -> GpuState:
        return self.gpus.get(index) or self.gpus.setdefault(index, GpuState())

    def add_status(self, event: Node) -> None:
        self.link = event
        if event.boot is not None:
            self.inventory = event

    def add_xid(self, alert: Alert) -> None:
        key = f"{alert.gpu} {alert.xid}"
        if key in self.xids or len(self.xids) < _MOST_XIDS:
            seen = self.xids.setdefault(key, Xid(alert, alert.time))
            seen.last, seen.count = alert.time, seen.count + 1
