"""The fleet's latest readings in a few figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from workbench.state.nodes import NodeState

BUSY_PCT = 10  # the utilization from which a GPU counts as busy


class Hottest(NamedTuple):
    temp_c: float
    node: str
    gpu: int | None


@dataclass(frozen=True)
class FleetTotals:
    """A silent node adds nothing but its count. `hottest` is a GPU, or in a fleet with none a CPU."""

    silent_nodes: int
    gpus: int
    busy_gpus: int
    idle_gpus: int
    unanswering_gpus: int  # lost or stalled
    power_w: float | None
    power_limit_w: float | None
    hottest: Hottest | None
    cpu_pct: float | None
    mem_used_bytes: int | None
    mem_total_bytes: int | None
    lists_processes: bool


def fleet_totals(nodes: Mapping[str, NodeState]) -> FleetTotals:
    up = {name: node for name, node in nodes.items() if node.link is None or node.link.status == "up"}
    every = [gpu.sample for node in up.values() for gpu in node.gpus.values() if gpu.sample]
    samples = [sample for sample in every if sample.status == "ok"]
    hosts = [node.host for node in up.values() if node.host]
    utilization = [sample.util_pct for sample in samples if sample.util_pct is not None]
    busy = sum(each >= BUSY_PCT for each in utilization)
    powered = [sample for sample in samples if sample.power_w is not None]
    limits = [sample.power_limit_w for sample in powered if sample.power_limit_w]
    loads = [host.cpu_pct for host in hosts if host.cpu_pct is not None]
    sized = [host for host in hosts if host.mem_used_bytes is not None and host.mem_total_bytes]
    hottest = max(samples or hosts, key=lambda each: each.temp_c or 0, default=None)
    return FleetTotals(
        silent_nodes=len(nodes) - len(up),
        gpus=sum(len(node.gpus) for node in nodes.values()),
        busy_gpus=busy,
        idle_gpus=len(utilization) - busy,
        unanswering_gpus=len(every) - len(samples),
        power_w=sum(sample.power_w or 0 for sample in powered) if powered else None,
        power_limit_w=sum(limits) if limits and len(limits) == len(powered) else None,
        hottest=Hottest(hottest.temp_c, hottest.node or "", getattr(hottest, "gpu", None))
        if hottest and hottest.temp_c is not None
        else None,
        cpu_pct=sum(loads) / len(loads) if loads else None,
        mem_used_bytes=sum(host.mem_used_bytes or 0 for host in sized) if sized else None,
        mem_total_bytes=sum(host.mem_total_bytes or 0 for host in sized) if sized else None,
        lists_processes=any(sample.process_ids is not None for sample in samples),
    )
