"""Nodes and groups of nodes whose collectives, or whose jobs across nodes, are slow."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.speed.slow_parts import Slowness
from workbench.analysis.measurements import P99_DEVIATIONS, Measurement
from workbench.analysis.pairs import slow_with_every_partner
from workbench.analysis.peer_groups import SLOW_LINK_SHARE, PeerGroup

_MOST_GROUPS = 10
MOST_JITTER = 1.5  # of few iterations the p99 is the slowest, and one hiccup must not hide a slow link
_GPU_SHARE = 0.9  # GPUs' own links and training rates vary less than a shared network does


def slow_links(context: CheckContext) -> Iterator[Slowness]:
    named: dict[tuple[object, ...], Slowness] = {}
    for group in _compared(context.peer_groups):
        results = list(group.by_place.values())
        usual = next(each for each in results if each.value == group.peer_norm)
        steady = (len(usual.nodes) == 1 or usual.component == "compute") and not context.on_cpu(usual.node)
        steady = steady and dict(usual.labels).get("backend") != "gloo"
        jitter = min(MOST_JITTER, 1 + P99_DEVIATIONS * (usual.std or 0))
        least_share = min(_GPU_SHARE if steady else SLOW_LINK_SHARE, 1 / jitter)
        slow = [each for each in results if each.share_of(usual.value) < least_share]
        for nodes, blamed in _blame(slow, results):
            if (nodes, usual.component) not in named:
                named[nodes, usual.component] = _slow_group(context, nodes, blamed, usual), []
            named[nodes, usual.component][1].extend(blamed)
    yield from named.values()


def _compared(groups: Sequence[PeerGroup]) -> Iterator[PeerGroup]:
    """Of a sweep, the largest size that nearly all have reached."""
    sweeps: dict[tuple[object, ...], dict[int, PeerGroup]] = defaultdict(dict)
    for group in groups:
        if group.of_links and group.example.component and group.peer_norm is not None:
            labels = dict(group.example.labels)
            size = int(labels.pop("bytes")) if group.example.kind == "collective" else 0
            sweeps[group.example.bench, group.example.metric, *labels.items(), group.setup][size] = group
    for by_size in sweeps.values():
        yield by_size[max(by_size, key=lambda size: (len(by_size[size].by_place), size))]


def _blame(
    slow: Sequence[Measurement], results: Sequence[Measurement]
) -> Iterator[tuple[tuple[str, ...], list[Measurement]]]:
    """A node that is slow with every partner is to blame. What is left is between the nodes of a group."""
    guilty = slow_with_every_partner([each.nodes for each in slow], [each.nodes for each in results])
    yield from (((node,), [each for each in slow if node in each.nodes]) for node in guilty)
    rest = sorted((each for each in slow if set(guilty).isdisjoint(each.nodes)), key=lambda each: each.share_of(1.0))
    # In a pairwise sweep one bad switch makes very many slow pairs. Disjoint groups are all named.
    overlapping = max(Counter(node for each in rest for node in each.nodes).values(), default=0) > 1
    yield from ((each.nodes, [each]) for each in (rest[:_MOST_GROUPS] if overlapping else rest))


def _slow_group(
    context: CheckContext, nodes: tuple[str, ...], blamed: Sequence[Measurement], usual: Measurement
) -> Fault:
    value = statistics.median(each.value for each in blamed)
    share = statistics.median(each.share_of(usual.value) for each in blamed)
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
    return Fault(
        context.part(nodes[0]),
        "slow_node" if usual.component == "compute" else "slow_link",
        "error",
        "fix" if len(nodes) == 1 else "retest",
        f"{where}, {what} ({value:.3g} against {usual.value:.3g}{unit}).",
        remedy,
        *context.span(job for each in blamed for job in each.jobs),
        bench=usual.bench,
        others=nodes[1:],
        component=usual.component,
    )
