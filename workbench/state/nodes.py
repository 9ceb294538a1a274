"""What is known of each node and its GPUs."""

import msgspec

from workbench.protocol.events import Device, Gpu, Host, Node
from workbench.state.history import GPU_HISTORY, HOST_HISTORY


class GpuState(msgspec.Struct, gc=False):
    device: Device | None = None
    sample: Gpu | None = None
    history: bytearray = msgspec.field(default_factory=bytearray)

    def add(self, sample: Gpu) -> None:
        self.sample = sample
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

    def gpu(self, index: int) -> GpuState:
        if index not in self.gpus:
            self.gpus[index] = GpuState()
        return self.gpus[index]

    def add_status(self, event: Node) -> None:
        self.link = event
        if event.boot is not None:
            self.inventory = event

    def add_host(self, sample: Host) -> None:
        self.host = sample
        HOST_HISTORY.append(
            self.history,
            sample.time,
            (sample.cpu_pct, sample.mem_used_bytes, sample.net_rx_bytes_s, sample.net_tx_bytes_s),
        )
