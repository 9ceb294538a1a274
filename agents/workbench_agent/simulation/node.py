"""One simulated node's hardware: a host and its GPUs."""

from random import Random

from workbench.protocol import VERSION
from workbench.protocol.events import Device, Event, Host, Node
from workbench_agent.simulation.gpu import MODEL, SimulatedGpu
from workbench_agent.telemetry.rounding import three_digits

CORES = 128
MEMORY_BYTES = 2**40


class SimulatedNode:
    def __init__(self, gpus: int, random: Random) -> None:
        inlet_c = random.uniform(24, 28)
        self.gpus = [SimulatedGpu(index, random, inlet_c) for index in range(gpus)]
        self.link_bytes_s = 92e9 * random.gauss(1, 0.003)  # four adapters of 200 Gbit/s
        self.link_share = 1.0  # of its healthy bandwidth, inside the node and out of it
        self.alerts: list[Event] = []
        self._random = random

    def inventory(self, interval_s: float) -> tuple[Node, tuple[Device, ...]]:
        node = Node(
            status="up",
            os="Simulated Linux",
            cpu_model="Simulated 64-core CPU",
            cpu_count=CORES,
            mem_total_bytes=MEMORY_BYTES,
            gpu_count=len(self.gpus),
            gpu_model=MODEL,
            driver="simulated",
            version=VERSION,
            interval_s=interval_s,
        )
        return node, tuple(gpu.device for gpu in self.gpus)

    def sample(self, span_s: float) -> list[Event]:
        loads = [gpu.holder.load for gpu in self.gpus if gpu.holder]
        wobble = self._random.uniform(0.9, 1.1)
        # Each worker keeps a core busy, and its loader one for each 250 MB/s that it feeds to the GPU.
        cores = 0.6 + sum(1 + load.pcie_bytes_s / 2.5e8 for load in loads)
        cpu_pct = min(100.0, 100 * cores * wobble / CORES)
        network_bytes_s = max((load.network_bytes_s for load in loads), default=0.0) * (0.99 + wobble / 100)
        host = Host(
            cpu_pct=round(cpu_pct, 1),
            cpu_clock_mhz=3100 if loads else 1500,
            temp_c=round(38 + 0.4 * cpu_pct + wobble, 1),
            mem_used_bytes=(18_000 + 9_000 * len(loads) + int(200 * wobble)) * 2**20,
            mem_total_bytes=MEMORY_BYTES,
            swap_used_bytes=0,
            net_rx_bytes_s=three_digits(network_bytes_s + 24e3 * wobble),
            net_tx_bytes_s=three_digits(network_bytes_s + 31e3 * wobble),
            disk_read_bytes_s=three_digits(sum(load.pcie_bytes_s for load in loads) * wobble / 20),
            disk_write_bytes_s=three_digits(90e3 * wobble),
        )
        alerts, self.alerts = self.alerts, []
        return [host, *(gpu.sample(span_s) for gpu in self.gpus), *alerts]
