"""The `hardware` that `--write-expect` takes from known-good nodes: the least of each figure."""

import math
from collections.abc import Iterable, Sequence

from workbench.analysis.checks.site.expectation import Hardware, RdmaPorts
from workbench.state.nodes import GpuState, NodeState


def hardware_of(nodes: Sequence[NodeState]) -> Hardware:
    gpus = [gpu for node in nodes for gpu in node.gpus.values()]
    devices = [gpu.device for gpu in gpus if gpu.device]
    links = list(map(_pcie_link, gpus))
    versions = {((node.inventory and node.inventory.driver) or "").partition(".")[0] for node in nodes}
    return Hardware(
        gpu_memory_gib=_least((each.mem_total_bytes or 0) / 2**30 for each in devices),
        power_limit_w=_least(gpu.sample.power_limit_w if gpu.sample else None for gpu in gpus),
        pcie_gen=_least(generation for generation, _ in links),
        pcie_width=_least(width for _, width in links),
        nvlinks=_least(gpu.diagnostics.nvlinks_up if gpu.diagnostics else None for gpu in gpus),
        rdma_ports=_rdma_ports(nodes),
        driver=versions.pop() if len(versions) == 1 and min(versions).isdecimal() else None,
    )


def _pcie_link(gpu: GpuState) -> tuple[int | None, int | None]:
    """A guest is often told of more than it gets, so what was seen counts first. An idle link shows only its width."""
    if gpu.device is None or gpu.device.c2c:
        return None, None
    if under_load := [tuple(map(int, key.split())) for key in gpu.health.links]:
        return max(link[0] for link in under_load), max(link[1] for link in under_load)
    return gpu.device.max_pcie_gen, max(map(int, gpu.health.idle_widths), default=gpu.device.max_pcie_width)


def _rdma_ports(nodes: Sequence[NodeState]) -> RdmaPorts:
    """Those of the rate that carries the most. A storage port beside them is often slower."""
    rates = [_rates_up(node) for node in nodes]
    if not (rates and all(rates)):
        return RdmaPorts()
    gbit = min(max(own, key=lambda rate: rate * own.count(rate)) for own in rates)
    return RdmaPorts(count=min(sum(rate >= gbit for rate in own) for own in rates), gbit=gbit)


def _rates_up(node: NodeState) -> list[float]:
    ports = (port.latest for port in node.ports.values() if port.latest.status == "up")
    return [port.link_gbit for port in ports if port.link_gbit and not port.manages_switches]


def _least(values: Iterable[float | None]) -> int | None:
    """None if any is not known, or is 0."""
    return math.floor(min((value or 0 for value in values), default=0)) or None
