"""What a node's RDMA ports add up to, and what like nodes have."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, TypeAlias

from workbench.analysis.checks.context import CheckContext
from workbench.analysis.port_classes import PortClass, class_of, is_counted
from workbench.protocol.events import Port
from workbench.state.nodes import NodeState

Census: TypeAlias = frozenset[tuple[PortClass, int]]  # how many ports of each class


class Ahead(NamedTuple):
    """The like nodes that have faster ports in place of this node's of one class."""

    nodes: int
    of: int
    ports: int  # how many of this node's ports that accounts for
    gbit: float

    @property
    def are_most(self) -> bool:
        return 2 * self.nodes > self.of


class PortCensus:
    """Ask for it through `context.shared`."""

    def __init__(self, context: CheckContext) -> None:
        self._nodes = context.state.nodes
        self.counts: dict[str, Counter[PortClass]] = {}
        self._census: dict[str, Census] = {}
        self._kinds: dict[object, Counter[Census]] = defaultdict(Counter)
        for name, node in sorted(self._nodes.items()):
            self.counts[name] = Counter(map(class_of, self.ports(name)))
            self._census[name] = frozenset(self.counts[name].items())
            if node.ports or (node.inventory and node.inventory.rdma_devices == ()):
                self._kinds[_kind_of(node)][self._census[name]] += 1
        self._ahead: dict[tuple[object, ...], Ahead] = {}

    def ports(self, node: str) -> list[Port]:
        return [each.latest for _, each in sorted(self._nodes[node].ports.items()) if is_counted(each.latest)]

    def others(self, node: str) -> Counter[Census]:
        """How many of the other nodes with the same GPU and CPU models have each census."""
        return self._kinds[_kind_of(self._nodes[node])] - Counter([self._census[node]])

    def is_shared_by_all(self, node: str) -> bool:
        return len(self._kinds[_kind_of(self._nodes[node])]) <= 1

    def is_uniform(self, node: str) -> bool:
        """Whether all of its ports, and those of like nodes, are of one class."""
        return len(self.counts[node]) == 1 and self.is_shared_by_all(node)

    def ahead(self, node: str, own: PortClass) -> Ahead:
        counts = self.counts[node]
        key = _kind_of(self._nodes[node]), self._census[node], own
        if key not in self._ahead:
            others = self.others(node)
            found = Ahead(0, others.total(), 0, 0.0)
            for census, nodes in reversed(others.most_common()):
                theirs = _faster(census, own)
                more, fewer = len(theirs) - len(_faster(counts.items(), own)), counts[own] - dict(census).get(own, 0)
                if more > 0 and fewer > 0:
                    found = Ahead(found.nodes + nodes, found.of, min(more, fewer), max(theirs))
            self._ahead[key] = found
        return self._ahead[key]

    def is_faster_elsewhere(self, port: Port) -> bool:
        """Whether a port of this name is, on another node. That only helps to choose among ports of one class."""
        return self._fastest_by_name[port.port] > class_of(port).gbit

    @cached_property
    def _fastest_by_name(self) -> dict[str, float]:
        fastest: dict[str, float] = defaultdict(float)
        for port in (each for node in self._nodes for each in self.ports(node)):
            fastest[port.port] = max(fastest[port.port], class_of(port).gbit)
        return fastest


def _faster(counts: Iterable[tuple[PortClass, int]], than: PortClass) -> list[float]:
    faster = ((each, count) for each, count in counts if each.layer == than.layer and each.gbit > than.gbit)
    return [each.gbit for each, count in faster for _ in range(count)]


def _kind_of(node: NodeState) -> object:
    return (node.inventory.gpu_model, node.inventory.cpu_model) if node.inventory else None
