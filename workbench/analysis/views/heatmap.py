"""One reading of every device, for the fleet's heat map."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from workbench.analysis.results import Finding, Verdict
from workbench.analysis.views.snapshot import GpuView, NodeView, Results
from workbench.protocol.events import Gpu, Host

_BADNESS: dict[Verdict, int] = {"pass": 0, "warn": 1, "fail": 2}


@dataclass(frozen=True)
class HeatMetric:
    """With no `high`, the scale fits the data."""

    title: str
    unit: str
    low_is_worse: bool
    of_gpu: Callable[[Gpu], float | None] | None = None  # None for the rate, which jobs report
    of_host: Callable[[Host], float | None] = lambda _: None
    low: float = 0.0
    high: float | None = None


def _used_pct(sample: Gpu | Host) -> float | None:
    used, total = sample.mem_used_bytes, sample.mem_total_bytes
    return 100 * used / total if used is not None and total else None


METRICS = (
    HeatMetric("Utilization", "%", True, lambda gpu: gpu.util_pct, lambda host: host.cpu_pct, high=100),
    HeatMetric("Rate against its peers", "%", True, low=70, high=105),
    HeatMetric("Temperature", "°C", False, lambda gpu: gpu.temp_c, lambda host: host.temp_c, low=25, high=95),
    HeatMetric("Power", " W", True, lambda gpu: gpu.power_w),
    HeatMetric("Memory used", "%", False, _used_pct, _used_pct, high=100),
    HeatMetric("Clock", " MHz", True, lambda gpu: gpu.sm_clock_mhz, lambda host: host.cpu_clock_mhz),
)


class Cell(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    value: float | None
    share: float  # of the scale
    trouble: str | None  # why there is no reading
    finding: Finding | None


class HeatRow(NamedTuple):
    node: str
    status: str
    cells: Sequence[Cell]


class HeatMapModel:
    """Rows are made on demand, since few of a large fleet's are in sight."""

    def __init__(self, nodes: Sequence[NodeView], results: Results, metric: HeatMetric, *, worst_first: bool) -> None:
        self.metric = metric
        self._marked, self._verdicts = results.marked, results.report.nodes
        latest = results.report.benchmarks.get(results.latest_rated or "")
        devices = latest.devices if latest and not metric.of_gpu else ()
        rates = {(each.node, each.gpu): 100 * each.share for each in devices if each.share is not None}
        self._values = {node.name: _values(node, rates, metric) for node in nodes}
        known = sorted([value for own in self._values.values() for value in own if value is not None])
        self._span = ((metric.high or (known[-1] if known else 1)) - metric.low) or 1
        self._sign = -1 if metric.low_is_worse else 1
        self.summary = {"min": known[0], "median": statistics.median(known), "max": known[-1]} if known else {}
        self._plain: dict[float | None, Cell] = {}  # by reading, of which a fleet has far fewer than it has GPUs
        self._found = {node for node, _ in self._marked}
        self.nodes = sorted(nodes, key=self._node_badness, reverse=True) if worst_first else nodes

    def row(self, index: int) -> HeatRow:
        node = self.nodes[index]
        values, plain = self._values[node.name], self._plain
        if node.name in self._found or None in values:
            cells = [self._cell(node, *each) for each in zip(node.gpus or (None,), values, strict=True)]
        else:
            cells = [plain.get(raw) or plain.setdefault(raw, self._cell(node, None, raw)) for raw in values]
        return HeatRow(node.name, node.status, cells)

    def verdict(self, node: str) -> Verdict:
        """A node that has answered since the results were worked out has no finding yet."""
        return result.verdict if (result := self._verdicts.get(node)) else "pass"

    def gpu(self, row: int, cell: int) -> int | None:
        gpus = self.nodes[row].gpus
        return gpus[cell].index if gpus else None

    def sample(self, row: int, cell: int) -> Gpu | None:
        gpus = self.nodes[row].gpus
        return gpus[cell].sample if gpus else None

    def worst_cell(self, index: int) -> int:
        ranks = [
            (bool(cell.trouble), bool(cell.finding), -math.inf if cell.value is None else self._sign * cell.value)
            for cell in self.row(index).cells
        ]
        return ranks.index(max(ranks))

    def _node_badness(self, node: NodeView) -> tuple[bool, int, float]:
        known = [self._sign * value for value in self._values[node.name] if value is not None]
        troubled = len(known) < (len(node.gpus) or 1) and any(_trouble(node, gpu) for gpu in node.gpus or (None,))
        return troubled, _BADNESS[self.verdict(node.name)], max(known, default=-math.inf)

    def _cell(self, node: NodeView, gpu: GpuView | None, raw: float | None) -> Cell:
        index = gpu.index if gpu else None
        finding = self._marked.get((node.name, index))
        if raw is None:
            return Cell(None, 0.0, _trouble(node, gpu), finding)
        share = min(1.0, max(0.0, (raw - self.metric.low) / self._span))
        return Cell(raw, share, None, finding)


def _trouble(node: NodeView, gpu: GpuView | None) -> str | None:
    status = gpu.sample.status if gpu and gpu.sample else "ok"
    return node.status if node.status != "up" else None if status == "ok" else status


def _values(node: NodeView, rates: Mapping[tuple[str, int | None], float], metric: HeatMetric) -> list[float | None]:
    """One for each GPU, or one for a host that has none."""
    read, whole = metric.of_gpu, rates.get((node.name, None))
    if node.status != "up":
        return [None] * (len(node.gpus) or 1)
    if not node.gpus:
        return [rates.get((node.name, 0), whole) if read is None else metric.of_host(node.host) if node.host else None]
    return [
        (read(gpu.sample) if read else rates.get((node.name, gpu.index), whole))
        if gpu.sample and gpu.sample.status == "ok"
        else None
        for gpu in node.gpus
    ]
