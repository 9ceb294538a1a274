"""Nodes and pairs of nodes whose collectives are slow."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.context import FindingContext
from workbench.analysis.jobs import JobResult
from workbench.analysis.measurements import P99_DEVIATIONS, Measurement, measurements_of
from workbench.analysis.pairs import SLOW_SHARE, slow_with_every_partner
from workbench.analysis.results import Finding
from workbench.analysis.stats.outliers import fastest_group
from workbench.protocol.events import Collective, Mimic, Node

_MOST_GROUPS = 10
_MOST_JITTER = 1.5  # of few iterations the p99 is the slowest, and one hiccup must not hide a slow link
_GPU_SHARE = 0.9  # GPUs' own links and training rates vary less than a shared network does


def slow_links(context: FindingContext) -> Iterator[Finding]:
    named: set[tuple[object, ...]] = set()
    for groups in context.from_each(_comparisons):
        usual = _usual(groups)
        steady = (len(usual.nodes) == 1 or usual.component == "compute") and not context.on_cpu(usual.node)
        steady = steady and dict(usual.labels).get("backend") != "gloo"
        jitter = min(_MOST_JITTER, 1 + P99_DEVIATIONS * (usual.std or 0))
        least_share = min(_GPU_SHARE if steady else SLOW_SHARE, 1 / jitter)
        slow = [group for group in groups if group.share_of(usual.value) < least_share]
        for nodes, blamed in _blame(slow, groups, usual):
            if (nodes, usual.component) not in named:
                named.add((nodes, usual.component))
                yield _slow_group(context, nodes, blamed, usual)


def _comparisons(analysis: BenchmarkAnalysis, context: FindingContext) -> list[list[Measurement]]:
    """Groups of nodes that did the same. Of a sweep, the largest size that nearly all have reached."""
    alike: dict[tuple[object, ...], dict[int, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for each in analysis.derived(measurements_of):
        of_a_group = len(each.nodes) > 1 or (each.gpu is None and each.component in ("nvlink", "network"))
        if each.component and of_a_group and (each.value > 0 or each.kind == "rate"):
            labels = dict(each.labels)
            size = int(labels.pop("bytes")) if each.kind == "collective" else 0
            hardware = frozenset(context.model(node, None)[0] for node in each.nodes)
            alike[hardware, len(each.nodes), each.jobs[0].ngpu, each.metric, each.unit, *labels.items()][size].append(
                each
            )
    return [
        by_size[max(size for size, groups in by_size.items() if len(groups) == most)]
        for by_size in alike.values()
        if (most := max(map(len, by_size.values()))) > 1
    ]


def _usual(groups: Sequence[Measurement]) -> Measurement:
    """The middle one of the fastest consistent groups, since with few nodes most pairs include the bad one."""
    shares = [max(group.share_of(1.0), 1e-300) for group in groups]
    fastest = fastest_group([math.log(share) for share in shares], -math.log(SLOW_SHARE))
    return sorted(groups, key=lambda group: -group.share_of(1.0))[(len(fastest) - 1) // 2]


def _blame(
    slow: Sequence[Measurement], groups: Sequence[Measurement], usual: Measurement
) -> Iterator[tuple[tuple[str, ...], list[Measurement]]]:
    """A node that is slow with every partner is to blame. What is left is between the nodes of a group."""
    guilty = slow_with_every_partner([group.nodes for group in slow], [group.nodes for group in groups])
    yield from (((node,), [group for group in slow if node in group.nodes]) for node in guilty)
    rest = sorted((group for group in slow if set(guilty).isdisjoint(group.nodes)), key=lambda g: g.share_of(1.0))
    # In a pairwise sweep one bad switch makes very many slow pairs. Disjoint groups are all named.
    overlapping = len({node for group in rest for node in group.nodes}) < len(rest) * len(usual.nodes)
    yield from ((group.nodes, [group]) for group in (rest[:_MOST_GROUPS] if overlapping else rest))


def _slow_group(
    context: FindingContext, nodes: tuple[str, ...], blamed: Sequence[Measurement], usual: Measurement
) -> Finding:
    value = statistics.median(group.value for group in blamed)
    share = statistics.median(group.share_of(usual.value) for group in blamed)
    if len(usual.nodes) == 1:
        where, remedy = f"Inside {nodes[0]}", "Check its NVLink and PCIe: nvidia-smi nvlink -s, and nvidia-smi topo -m."
    elif len(nodes) == 1:
        where = f"Between {nodes[0]} and each of its {len(blamed)} partners"
        remedy = "Check its network adapters, cables and switch ports: ethtool, ibstat."
    else:
        where = f"Between {' and '.join(nodes[:8])}"
        remedy = "Check the switches between them. `workbench run collectives` tests every pair."
    if usual.kind == "collective":
        what = f"{dict(usual.labels)['op']} reached {share:.0%} of the usual bus bandwidth"
    else:
        what = f"{usual.title} ran at {share:.0%} of the usual speed"
    unit = f" {usual.unit}" if usual.unit else ""
    return Finding(
        "slow_node" if usual.component == "compute" else "slow_link",
        "error",
        f"{where}, {what} ({value:.3g} against {usual.value:.3g}{unit}).",
        remedy,
        *context.span(job for group in blamed for job in group.jobs),
        node=nodes[0],
        bench=usual.bench,
        others=nodes[1:],
        action="fix" if len(nodes) == 1 else "retest",
        part=usual.component,
    )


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
                yield Finding(
                    "socket_fallback", "warning", message, remedy, *context.span([job]), node, None, bench, action="fix"
                )


def _usable_rdma(node: Node) -> tuple[str, ...]:
    """Older agents record the devices, without the state of their ports."""
    return (node.rdma_devices or ()) if node.rdma_active_ports is None else node.rdma_active_ports


def _on_sockets(analysis: BenchmarkAnalysis, _: FindingContext) -> list[JobResult]:
    def fell_back(*rows: Collective | Mimic) -> bool:
        # A link limit forces sockets on purpose.
        return any(row.transport == "Socket" and row.link_gbit is None for row in rows)

    spread = (job for job in analysis.jobs if len(job.nodes) > 1)
    return [job for job in spread if fell_back(*job.leader.collectives[:1], *job.leader.mimic[:1])]
