"""One simulated node's hardware: a host and its GPUs."""

from random import Random

from workbench.protocol import VERSION
from workbench.protocol.events import Device, Event, Host, Node, Port
from workbench_agent.simulation.gpu import MODEL, SimulatedGpu
from workbench_agent.simulation.host import SimulatedHost, adapter_address
from workbench_agent.telemetry.rounding import three_digits

CORES = 128
MEMORY_BYTES = 2**40
PORTS, PORT_GBIT = 4, 200.0
# Rarer than a real agent's, which keeps a large fleet cheap. A fault or a new viewer brings them forward.
SLOW_SIGNAL_SAMPLES = 30


class SimulatedPort:
    def __init__(self, number: int) -> None:
        self.device = f"mlx5_{number}"
        self.address = adapter_address(number)
        self.up = True

    def sample(self, bytes_s: float) -> Port:
        return Port(
            port=f"{self.device}:1",
            status="up" if self.up else "down",
            state="ACTIVE, LinkUp" if self.up else "DOWN, Polling",
            link_layer="InfiniBand",
            link_gbit=PORT_GBIT if self.up else None,
            rx_bytes_s=bytes_s if self.up else 0.0,
            tx_bytes_s=bytes_s if self.up else 0.0,
            link_downed=0 if self.up else 1,
            link_recoveries=0,
            symbol_errors=0,
            receive_errors=0,
            model="Simulated adapter",
            firmware="simulated",
            pci_bus_id=self.address,
        )


class SimulatedNode:
    def __init__(self, gpus: int, random: Random) -> None:
        inlet_c = random.uniform(24, 28)
        self.gpus = [SimulatedGpu(index, random, inlet_c) for index in range(gpus)]
        self.ports = [SimulatedPort(number) for number in range(PORTS)]
        self.host = SimulatedHost([port.device for port in self.ports])
        self._port_bytes_s = 23e9 * random.gauss(1, 0.003)
        self.link_share = 1.0  # of its healthy bandwidth, inside the node and out of it
        self.disk_share = 1.0  # of a healthy drive's speed
        self.alerts: list[Event] = []
        self._random = random
        self._rdma_bytes_s = 0.0
        self._until_slow_signals = 0

    @property
    def link_bytes_s(self) -> float:
        return self._port_bytes_s * self._ports_up

    @property
    def _ports_up(self) -> int:
        return max(1, sum(port.up for port in self.ports))

    def port_beside(self, gpu: int) -> SimulatedPort:
        return self.ports[gpu * len(self.ports) // len(self.gpus)]

    def rail_share(self, gpu: int) -> float:
        """Of a healthy GPU's bandwidth to another node. With its own port down, it shares a neighbour's."""
        return self.link_share * (1.0 if self.port_beside(gpu).up else 0.5)

    def refresh(self) -> None:
        """The next sample comes with the slow signals."""
        self._until_slow_signals = 0

    def slow_signals(self) -> list[Event]:
        self._until_slow_signals = SLOW_SIGNAL_SAMPLES
        per_port = three_digits(self._rdma_bytes_s / self._ports_up)
        diagnostics = [gpu.diagnostics() for gpu in self.gpus if not gpu.lost]
        return [*diagnostics, *(port.sample(per_port) for port in self.ports), *self.host.parts()]

    def inventory(self, interval_s: float) -> tuple[Node, tuple[Device, ...]]:
        node = Node(
            status="up",
            os="Simulated Linux",
            cpu_model="Simulated 64-core CPU",
            cpu_count=CORES,
            mem_total_bytes=MEMORY_BYTES,
            gpu_count=len(self.gpus),
            gpu_model=MODEL,
            rdma_devices=tuple(port.device for port in self.ports),
            rdma_active_ports=tuple(f"{port.device}:1" for port in self.ports if port.up),
            pci_gpu_count=len(self.gpus),
            gpus_hidden=False,
            kernel_log=True,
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
        self._rdma_bytes_s = three_digits(network_bytes_s)
        host = Host(
            cpu_pct=round(cpu_pct, 1),
            cpu_clock_mhz=3100 if loads else 1500,
            temp_c=round(38 + 0.4 * cpu_pct + wobble, 1),
            mem_used_bytes=(18_000 + 9_000 * len(loads) + int(200 * wobble)) * 2**20,
            mem_total_bytes=MEMORY_BYTES,
            swap_used_bytes=0,
            net_rx_bytes_s=three_digits(24e3 * wobble),
            net_tx_bytes_s=three_digits(31e3 * wobble),
            rdma_rx_bytes_s=self._rdma_bytes_s,
            rdma_tx_bytes_s=self._rdma_bytes_s,
            disk_read_bytes_s=three_digits(sum(load.pcie_bytes_s for load in loads) * wobble / 20),
            disk_write_bytes_s=three_digits(90e3 * wobble),
        )
        alerts, self.alerts = self.alerts, []
        events = [host, *(gpu.sample(span_s) for gpu in self.gpus), *alerts]
        self._until_slow_signals -= 1
        return events + self.slow_signals() if self._until_slow_signals <= 0 else events
