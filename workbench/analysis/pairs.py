"""A pairwise sweep as a matrix."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.rows import CollectiveRow

SLOW_SHARE = 0.77


@dataclass(frozen=True)
class PairMatrix:
    bench: str
    op: str
    nodes: tuple[str, ...]
    busbw_gb_s: dict[frozenset[str], float]  # each pair's peak
    usual_gb_s: float

    def between(self, first: str, second: str) -> float | None:
        return self.busbw_gb_s.get(frozenset((first, second)))

    def is_slow(self, busbw_gb_s: float) -> bool:
        return busbw_gb_s < SLOW_SHARE * self.usual_gb_s

    def worst(self, count: int) -> tuple[str, ...]:
        """The nodes of the slowest pairs, for a matrix too large to show whole."""
        ranked = sorted(self.busbw_gb_s, key=self.busbw_gb_s.__getitem__)
        chosen = set(list(dict.fromkeys(node for pair in ranked for node in sorted(pair)))[:count])
        return tuple(node for node in self.nodes if node in chosen)


def pair_matrices(rows: Iterable[CollectiveRow]) -> tuple[PairMatrix, ...]:
    """One for each benchmark and operation in which some node had several partners."""
    peaks: dict[tuple[str, str], dict[frozenset[str], float]] = defaultdict(dict)
    for row in rows:
        if len(row.nodes) == 2 and row.busbw_gb_s is not None:
            own, pair = peaks[row.bench, row.op], frozenset(row.nodes)
            own[pair] = max(own.get(pair, 0), row.busbw_gb_s)
    found = []
    for (bench, op), own in peaks.items():
        nodes = tuple(sorted({node for pair in own for node in pair}, key=natural_sort_key))
        if 2 * len(own) > len(nodes):
            # The upper quartile, since with few nodes most pairs include the bad one.
            found.append(PairMatrix(bench, op, nodes, own, sorted(own.values(), reverse=True)[(len(own) - 1) // 4]))
    return tuple(found)


def slow_with_every_partner(slow: Sequence[Sequence[str]], groups: Sequence[Sequence[str]]) -> list[str]:
    """The nodes that were in several of the groups, and only in slow ones."""
    tried, slow_in = (Counter(node for group in each for node in group) for each in (groups, slow))
    return [node for node, count in slow_in.items() if count == tried[node] > 1]
