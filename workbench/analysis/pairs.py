"""A pairwise sweep as a matrix."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.peer_groups import SLOW_LINK_SHARE
from workbench.analysis.results import MetricResult, Report


@dataclass(frozen=True)
class PairMatrix:
    bench: str
    op: str
    nodes: tuple[str, ...]
    pairs: dict[frozenset[str], MetricResult]  # each one's bus bandwidth at its largest size
    failed: frozenset[frozenset[str]]  # the pairs whose job failed

    def has_failed(self, first: str, second: str) -> bool:
        return frozenset((first, second)) in self.failed

    def between(self, first: str, second: str) -> MetricResult | None:
        return self.pairs.get(frozenset((first, second)))

    @property
    def norm_gb_s(self) -> float | None:
        return max((pair.norm for pair in self.pairs.values() if pair.norm), default=None)

    def worst(self, count: int) -> tuple[str, ...]:
        """The nodes of the failed and the slowest pairs, for a matrix too large to show whole."""
        ranked = [*sorted(self.failed, key=sorted), *sorted(self.pairs, key=lambda pair: self.pairs[pair].value)]
        chosen = set(list(dict.fromkeys(node for pair in ranked for node in sorted(pair)))[:count])
        return tuple(node for node in self.nodes if node in chosen)


def is_slow(pair: MetricResult) -> bool:
    return pair.share is not None and pair.share < SLOW_LINK_SHARE


def pair_matrices(report: Report) -> tuple[PairMatrix, ...]:
    """One for each benchmark and operation in which some node had several partners."""
    sweeps: dict[tuple[str, str], dict[frozenset[str], MetricResult]] = defaultdict(dict)
    for row in report.metrics:
        if len(row.others) == 1 and row.metric == "busbw_gb_s" and row.source == "collective":
            own, pair = sweeps[row.bench, row.labels["op"]], frozenset((row.node, *row.others))
            own[pair] = max(own.get(pair, row), row, key=lambda each: each.value)
    found = []
    for (bench, op), own in sweeps.items():
        failed = frozenset(map(frozenset, report.benchmarks[bench].failed_pairs))
        tried = own.keys() | failed
        nodes = tuple(sorted({node for pair in tried for node in pair}, key=natural_sort_key))
        if 2 * len(tried) > len(nodes):
            found.append(PairMatrix(bench, op, nodes, own, failed))
    return tuple(found)


def slow_with_every_partner(slow: Sequence[Sequence[str]], groups: Sequence[Sequence[str]]) -> list[str]:
    """The nodes that were in several of the groups, and only in slow ones."""
    tried, slow_in = (Counter(node for group in each for node in group) for each in (groups, slow))
    return [node for node, count in slow_in.items() if count == tried[node] > 1]
