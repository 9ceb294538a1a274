"""The fleet's latest readings in a few figures."""

from dataclasses import dataclass

from workbench.protocol.events import Gpu, Host
from workbench.state.nodes import NodeState

BUSY_PCT = 10  # the utilization from which a GPU counts as busy


@dataclass
class FleetTotals:
    """A silent node adds nothing but its count and its number of GPUs. A sum of no readings is 0."""

    silent_nodes: int = 0
    gpus: int = 0
    busy_gpus: int = 0
    idle_gpus: int = 0
    unanswering_gpus: int = 0  # lost or stalled
    power_w: float = 0.0
    power_limit_w: float | None = 0.0  # None if a GPU that draws power has no known limit
    hottest_gpu: Gpu | None = None
    hottest_host: Host | None = None
    lists_processes: bool = False
    hosts: int = 0  # with a known utilization
    cpu_pct_sum: float = 0.0
    mem_used_bytes: int = 0
    mem_total_bytes: int = 0

    def add(self, node: NodeState) -> None:
        self.gpus += len(node.gpus)
        if node.link and node.link.status != "up":
            self.silent_nodes += 1
            return
        if node.host:
            self._add_host(node.host)
        for gpu in node.gpus.values():
            if (sample := gpu.sample) is None:
                continue
            if sample.status == "ok":
                self._add_gpu(sample)
            else:
                self.unanswering_gpus += 1

    def _add_gpu(self, sample: Gpu) -> None:
        if sample.util_pct is not None:
            if sample.util_pct >= BUSY_PCT:
                self.busy_gpus += 1
            else:
                self.idle_gpus += 1
        if sample.power_w is not None:
            self.power_w += sample.power_w
            if self.power_limit_w is not None:
                self.power_limit_w = self.power_limit_w + sample.power_limit_w if sample.power_limit_w else None
        if sample.temp_c is not None and (self.hottest_gpu is None or sample.temp_c > (self.hottest_gpu.temp_c or 0)):
            self.hottest_gpu = sample
        if sample.process_ids is not None:
            self.lists_processes = True

    def _add_host(self, host: Host) -> None:
        if host.cpu_pct is not None:
            self.hosts += 1
            self.cpu_pct_sum += host.cpu_pct
        if host.mem_used_bytes is not None and host.mem_total_bytes:
            self.mem_used_bytes += host.mem_used_bytes
            self.mem_total_bytes += host.mem_total_bytes
        if host.temp_c is not None and (self.hottest_host is None or host.temp_c > (self.hottest_host.temp_c or 0)):
            self.hottest_host = host
