"""Each device's result in each test, as a share of its norm."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.measurements import Measurement
from workbench.analysis.normal import Normal
from workbench.analysis.peer_groups import FastDevices, fast_devices, peer_groups, share_of_norm
from workbench.analysis.results import FAILURES, Cause, Finding, Report
from workbench.protocol.events import JobStatus
from workbench.state.fold import State
from workbench.state.history import Place

# A figure with no reference stands for its test only if it is below this, so that a column keeps to one norm.
_NOTABLE_SHARE = 0.95


class Figure(msgspec.Struct, frozen=True, gc=False):
    """One measurement. With neither a reference nor a peer, it has no `norm` and no `share`."""

    metric: str
    labels: tuple[tuple[str, str], ...]
    gpu: int | None
    value: float
    unit: str | None
    norm: float | None
    norm_is: Literal["reference", "peers"] | None
    share: float | None  # under 1 is worse


@dataclass(frozen=True)
class BenchmarkColumn:
    """A job on several nodes counts for each. What a whole node measured counts for each of its GPUs."""

    bench: str
    figures: Mapping[Place, Sequence[Figure]]
    worst: Mapping[Place, Figure]
    worst_of_node: Mapping[str, Figure]
    unfinished: Mapping[Place, JobStatus]
    unfinished_on_node: Mapping[str, JobStatus]
    has_shares: bool

    def figure(self, node: str, gpu: int | None) -> Figure | None:
        """The one that stands for a GPU, or with no `gpu` for the whole node."""
        if gpu is None:
            return self.worst_of_node.get(node)
        return self.worst.get((node, gpu)) or self.worst.get((node, None))

    def status(self, node: str, gpu: int | None) -> JobStatus | None:
        """Of a job there that is not ok."""
        if gpu is None:
            return self.unfinished_on_node.get(node)
        return self.unfinished.get((node, gpu)) or self.unfinished.get((node, None))


class HardwareRow(msgspec.Struct, frozen=True):
    node: str
    gpu: int | None
    cause: Cause | None  # the most urgent one that concerns it


@dataclass(frozen=True)
class HardwareTable:
    """Rows are in the order of their names, and again with the worst first."""

    columns: tuple[BenchmarkColumn, ...] = ()
    nodes: tuple[HardwareRow, ...] = ()
    gpus: tuple[HardwareRow, ...] = ()
    worst_nodes: tuple[HardwareRow, ...] = ()
    worst_gpus: tuple[HardwareRow, ...] = ()
    # By benchmark, node and GPU. A GPU's finding is listed for its whole node too.
    findings: Mapping[tuple[str, str, int | None], Finding] = field(default_factory=dict)


def hardware_table(report: Report, state: State, analyses: Mapping[str, BenchmarkAnalysis]) -> HardwareTable:
    fast = frozenset(fast_devices(analyses.values()))
    every = (analyses.get(bench, BenchmarkAnalysis(bench)).derived(_column, fast) for bench in report.benchmarks)
    columns = tuple(
        column for column in every if column.figures or report.benchmarks[column.bench].status not in ("ok", "skipped")
    )
    if not columns:
        return HardwareTable()
    nodes = [HardwareRow(name, None, next(iter(node.causes), None)) for name, node in report.nodes.items()]
    gpus = [row for name, node in report.nodes.items() for row in _device_rows(name, node.causes, state)]

    def badness(row: HardwareRow) -> tuple[int, float]:
        shares = [f.share for each in columns if (f := each.figure(row.node, row.gpu)) and f.share is not None]
        return _urgency(row.cause), min(shares, default=math.inf)

    named = [each for each in reversed(report.findings) if each.severity != "info"]
    return HardwareTable(
        columns=columns,
        nodes=tuple(nodes),
        gpus=tuple(gpus),
        worst_nodes=tuple(sorted(nodes, key=badness)),
        worst_gpus=tuple(sorted(gpus, key=badness)),
        findings={
            (each.bench, node, gpu): each
            for each in named
            if each.bench and each.node
            for node in (each.node, *each.others)
            for gpu in (each.gpu, None)
        },
    )


def _urgency(cause: Cause | None) -> int:
    """Errors, warnings, what was not tested, and what passes. A run that was cut short leaves every node untested."""
    if cause is None:
        return 3
    return 2 if cause.code == "not_checked" else int(cause.severity != "error")


def _device_rows(name: str, causes: Sequence[Cause], state: State) -> Iterator[HardwareRow]:
    node = state.nodes[name]
    slots = node.inventory.cpu_slots if node.inventory else None
    devices: Sequence[int | None] = range(slots) if slots else sorted(node.gpus)
    for gpu in devices or (None,):
        own = (each for each in causes if not each.gpus or any(known.gpu == gpu for known in each.gpus))
        yield HardwareRow(name, gpu, next(own, None) if causes else None)


def _column(analysis: BenchmarkAnalysis, fast: FastDevices) -> BenchmarkColumn:
    figures: dict[Place, list[Figure]] = defaultdict(list)
    for group in analysis.derived(peer_groups, fast):
        for each, _, expected in group.rows():
            if each.component and each.headline:
                figure = _figure(each, expected)
                for node in each.nodes:
                    figures[node, each.gpu].append(figure)
    worst = {place: _worst(own) for place, own in figures.items()}
    by_node: dict[str, list[Figure]] = defaultdict(list)
    for (node, _), figure in worst.items():
        by_node[node].append(figure)
    # Failures come last, so that they stand for a place where other jobs were skipped or still run.
    jobs = sorted((job for job in analysis.jobs if job.status != "ok"), key=lambda job: job.status in FAILURES)
    return BenchmarkColumn(
        bench=analysis.bench,
        figures=dict(figures),
        worst=worst,
        worst_of_node={node: _worst(own) for node, own in by_node.items()},
        unfinished={(node, job.gpu): job.status for job in jobs for node in job.nodes},
        unfinished_on_node={node: job.status for job in jobs for node in job.nodes},
        has_shares=any(figure.share is not None for figure in worst.values()),
    )


def _figure(measured: Measurement, expected: Normal | None) -> Figure:
    share = share_of_norm(measured, expected)
    if expected is None or share is None:
        return Figure(measured.metric, measured.labels, measured.gpu, measured.value, measured.unit, None, None, None)
    norm_is: Literal["reference", "peers"] = "reference" if expected.source in ("site", "catalogue") else "peers"
    return Figure(
        measured.metric, measured.labels, measured.gpu, measured.value, measured.unit, expected.value, norm_is, share
    )


def _worst(figures: Sequence[Figure]) -> Figure:
    def rank(figure: Figure) -> tuple[bool, float]:
        share = math.inf if figure.share is None else figure.share
        return figure.norm_is != "reference" and share >= _NOTABLE_SHARE, share

    return min(figures, key=rank)
