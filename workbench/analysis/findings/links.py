"""Nodes and pairs that drag the collectives."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.findings.context import FindingContext
from workbench.analysis.jobs import JobResult
from workbench.analysis.pairs import SLOW_SHARE
from workbench.analysis.results import Finding
from workbench.protocol.events import Collective, Mimic, Node

_LEAST_BYTES = 1 << 18  # smaller messages measure latency, which a busy host upsets as much as a bad link
_MOST_GROUPS = 10
_MOST_JITTER = 1.5  # of few iterations the p99 is the slowest, and one hiccup must not hide a slow link


class _Group(NamedTuple):
    job: JobResult
    row: Collective


def slow_links(context: FindingContext) -> Iterator[Finding]:
    named: set[tuple[str, ...]] = set()
    for groups in context.from_each(_comparisons):
        # The upper quartile, since with few nodes most pairs include the bad one.
        usual = sorted(groups, key=lambda group: group.row.time_us)[(len(groups) - 1) // 4].row
        limit_us = max(usual.time_us / SLOW_SHARE, min(usual.p99_us or 0, _MOST_JITTER * usual.time_us))
        slow = [group for group in groups if group.row.time_us > limit_us]
        for nodes, blamed in _blame(slow, groups):
            if nodes not in named:
                named.add(nodes)
                yield _slow_link(context, nodes, blamed, usual)


def _comparisons(analysis: BenchmarkAnalysis, context: FindingContext) -> list[list[_Group]]:
    """Groups of nodes that did the same, at the largest size that nearly all have reached."""
    alike: dict[tuple[object, ...], dict[int, dict[tuple[str, ...], _Group]]] = defaultdict(lambda: defaultdict(dict))
    for job in analysis.jobs:
        hardware = frozenset(context.model(node, None)[0] for node in job.nodes) if job.leader.collectives else ()
        for row in job.leader.collectives:
            if row.bytes >= _LEAST_BYTES:
                key = hardware, len(job.nodes), row.op, row.ranks, row.dtype, row.in_place, row.backend
                known = alike[key][row.bytes].get(job.nodes)
                if known is None or row.time_us < known.row.time_us:  # of repeats, the best
                    alike[key][row.bytes][job.nodes] = _Group(job, row)
    return [
        list(by_size[max(size for size, groups in by_size.items() if len(groups) == most)].values())
        for by_size in alike.values()
        if (most := max(map(len, by_size.values()))) > 1
    ]


def _blame(slow: Sequence[_Group], groups: Sequence[_Group]) -> Iterator[tuple[tuple[str, ...], list[_Group]]]:
    """A node that is slow with every partner is to blame. What is left is between the nodes of a group."""
    tried: dict[str, int] = defaultdict(int)
    failed: dict[str, list[_Group]] = defaultdict(list)
    for group in groups:
        for node in group.job.nodes:
            tried[node] += 1
    for group in slow:
        for node in group.job.nodes:
            failed[node].append(group)
    guilty = [node for node, own in failed.items() if len(own) == tried[node] > 1]
    yield from (((node,), failed[node]) for node in guilty)
    rest = sorted((group for group in slow if not set(guilty) & set(group.job.nodes)), key=lambda g: -g.row.time_us)
    yield from ((group.job.nodes, [group]) for group in rest[: None if len(groups[0].job.nodes) == 1 else _MOST_GROUPS])


def _slow_link(context: FindingContext, nodes: tuple[str, ...], blamed: Sequence[_Group], usual: Collective) -> Finding:
    row = blamed[0].row
    share = usual.time_us / statistics.median(group.row.time_us for group in blamed)
    if len(blamed[0].job.nodes) == 1:
        where, remedy = f"Inside {nodes[0]}", "Check its NVLink and PCIe: nvidia-smi nvlink -s, and nvidia-smi topo -m."
    elif len(nodes) == 1:
        where = f"Between {nodes[0]} and each of its {len(blamed)} partners"
        remedy = "Check its network adapters, cables and switch ports: ethtool, ibstat."
    else:
        where = f"Between {' and '.join(nodes[:8])}"
        remedy = "Check the switches between them. `workbench run collectives` tests every pair."
    speeds = f" ({usual.busbw_gb_s * share:.3g} against {usual.busbw_gb_s:.3g} GB/s)" if usual.busbw_gb_s else ""
    message = f"{where}, {row.op} reached {share:.0%} of the usual bus bandwidth{speeds}."
    span = context.span(group.job for group in blamed)
    return Finding("slow_link", "warning", message, remedy, *span, nodes[0], None, row.bench, nodes[1:])


def socket_fallbacks(context: FindingContext) -> Iterator[Finding]:
    named = set()
    for job in context.from_each(_on_sockets):
        for node in job.nodes:
            known, bench = context.inventories.get(node), job.leader.bench
            ports = _usable_rdma(known) if known else ()
            if ports and node not in named:
                named.add(node)
                message = f"NCCL used sockets in {bench}, although {node} has {', '.join(ports[:4])}."
                remedy = "Check NCCL_IB_DISABLE, NCCL_NET and the network plugin; NCCL_DEBUG=INFO says why."
                yield Finding("socket_fallback", "warning", message, remedy, *context.span([job]), node, None, bench)


def _usable_rdma(node: Node) -> tuple[str, ...]:
    """Older agents record the devices, without the state of their ports."""
    return (node.rdma_devices or ()) if node.rdma_active_ports is None else node.rdma_active_ports


def _on_sockets(analysis: BenchmarkAnalysis, _: FindingContext) -> list[JobResult]:
    def fell_back(*rows: Collective | Mimic) -> bool:
        # A link limit forces sockets on purpose.
        return any(row.transport == "Socket" and row.link_gbit is None for row in rows)

    spread = (job for job in analysis.jobs if len(job.nodes) > 1)
    return [job for job in spread if fell_back(*job.leader.collectives[:1], *job.leader.mimic[:1])]
