"""One reading of every device, for the fleet's heat map."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.analysis.snapshot import NodeView, Results
from workbench.protocol.events import Gpu, Host


@dataclass(frozen=True)
class Metric:
    """A reading stands out if it is worse than the median by `margin`. With no `high`, the scale fits the data."""

    title: str
    unit: str
    low_is_worse: bool
    margin: float
    of_gpu: Callable[[Gpu], float | None] | None = None  # None for the rate, which jobs report
    of_host: Callable[[Host], float | None] = lambda _: None
    low: float = 0.0
    high: float | None = None


def _used_pct(sample: Gpu | Host) -> float | None:
    used, total = sample.mem_used_bytes, sample.mem_total_bytes
    return 100 * used / total if used is not None and total else None


METRICS = (
    Metric("Utilization", "%", True, 30, lambda gpu: gpu.util_pct, lambda host: host.cpu_pct, high=100),
    Metric("Rate against the median", "%", True, 10, low=70, high=105),
    Metric("Temperature", "°C", False, 15, lambda gpu: gpu.temp_c, lambda host: host.temp_c, low=25, high=95),
    Metric("Power", " W", True, 150, lambda gpu: gpu.power_w),
    Metric("Memory used", "%", False, 30, _used_pct, _used_pct, high=100),
    Metric("Clock", " MHz", True, 300, lambda gpu: gpu.sm_clock_mhz, lambda host: host.cpu_clock_mhz),
)


class Cell(NamedTuple):
    gpu: int | None
    value: float | None
    share: float  # of the scale
    odd: bool
    trouble: str | None
    finding: str | None


class HeatRow(NamedTuple):
    node: str
    status: str
    cells: tuple[Cell, ...]


@dataclass(frozen=True)
class Heat:
    metric: Metric
    rows: Sequence[HeatRow]
    spread: dict[str, float]

    def worst_cell(self, row: int) -> int:
        cells = self.rows[row].cells
        return max(range(len(cells)), key=lambda index: _badness(cells[index], self.metric))


def heat(nodes: Sequence[NodeView], results: Results, metric: Metric, *, worst_first: bool) -> Heat:
    latest = results.report.benchmarks.get(results.latest_rated or "")
    rates = {(each.node, each.gpu): each.perf for each in latest.devices} if latest and not metric.of_gpu else {}
    readings = [list(_readings(node, rates, metric)) for node in nodes]
    values = [value for node in readings for _, value, _ in node if value is not None]
    middle = statistics.median(values) if values else 0.0
    scale = 100 / middle if metric.of_gpu is None and middle else 1.0
    span = ((metric.high or max(values, default=1) * scale) - metric.low) or 1
    sign = -1 if metric.low_is_worse else 1

    def cell(node: str, gpu: int | None, raw: float | None, trouble: str | None) -> Cell:
        finding = results.marked.get((node, gpu)) if results.marked else None
        code = finding.code if finding else None
        if raw is None:
            return Cell(gpu, None, 0.0, False, trouble, code)
        share = min(1.0, max(0.0, (raw * scale - metric.low) / span))
        return Cell(gpu, raw * scale, share, bool(code) or sign * (raw - middle) * scale > metric.margin, trouble, code)

    rows = [
        HeatRow(node.name, node.status, tuple(cell(node.name, *reading) for reading in own))
        for node, own in zip(nodes, readings, strict=True)
    ]
    if worst_first:
        rows.sort(key=lambda row: max(_badness(each, metric) for each in row.cells), reverse=True)
    spread = {"min": min(values), "median": middle, "max": max(values)} if values else {}
    return Heat(metric, rows, {word: value * scale for word, value in spread.items()})


def _badness(cell: Cell, metric: Metric) -> tuple[bool, bool, float]:
    value = float("-inf") if cell.value is None else -cell.value if metric.low_is_worse else cell.value
    return cell.trouble is not None, cell.finding is not None, value


def _readings(
    node: NodeView, rates: Mapping[tuple[str, int | None], float], metric: Metric
) -> Iterator[tuple[int | None, float | None, str | None]]:
    for gpu in node.gpus or (None,):
        index, sample = (gpu.index, gpu.sample) if gpu else (None, None)
        trouble = node.status if node.status != "up" else sample.status if sample and sample.status != "ok" else None
        value = None
        if trouble:
            pass
        elif metric.of_gpu is None:
            value = rates.get((node.name, index or 0), rates.get((node.name, None)))
        elif sample:
            value = metric.of_gpu(sample)
        elif gpu is None and node.host:
            value = metric.of_host(node.host)
        yield index, value, trouble
