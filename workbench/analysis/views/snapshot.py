"""A frozen picture of the state, which a screen can draw while events keep coming."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import msgspec
from msgspec.structs import replace

from workbench.analysis.cache import AnalysisCache
from workbench.analysis.compare.baseline import Baseline, BaselineOverlay
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.pairs import PairMatrix, pair_matrices
from workbench.analysis.peer_groups import fast_devices
from workbench.analysis.report import build_report
from workbench.analysis.results import Finding, Report
from workbench.analysis.sweeps import (
    CollectiveSweep,
    MimicSweep,
    TicksSweep,
    collective_sweeps,
    mimic_sweeps,
    ticks_sweeps,
)
from workbench.analysis.views.activity import (
    DeviceJob,
    RunningBenchmark,
    Span,
    activity,
    occupants,
    open_jobs,
    spans,
)
from workbench.analysis.views.fleet_totals import FleetTotals
from workbench.analysis.views.hardware_table import HardwareTable, hardware_table
from workbench.analysis.views.observations import ChartedMetric, PlaceSeries, charted_metrics, rate_series
from workbench.analysis.views.processes import ProcessRow, outside_job, processes_of
from workbench.protocol.events import Device, Diagnostics, Gpu, Host, HostPart, Log, Node, Port
from workbench.state.fold import Notable, State
from workbench.state.history import GPU_HISTORY, HOST_HISTORY, History, Place, Series
from workbench.state.nodes import NodeState

# Up to this many nodes are listed row by row, and all have their history at hand.
LISTED_NODES = 4
_NODES_BETWEEN_PAUSES = 64
_NODES_WITH_ALL_RECORDS = 32  # a larger fleet has the `ok` check records of one node alone
# On a large fleet, working out results may take this share of the time, and they are redone less often.
_RUNNING_DUTY, _WATCHING_DUTY = 0.1, 0.02
_NO_HISTORY = History()

_gpu_series = lru_cache(maxsize=32)(GPU_HISTORY.series)


class GpuView(msgspec.Struct, frozen=True, gc=False):
    node: str
    index: int
    device: Device | None
    sample: Gpu | None
    packed: bytes
    diagnostics: Diagnostics | None = None

    @property
    def history(self) -> dict[str, Series]:
        return _gpu_series(self.packed)

    @property
    def outside_job(self) -> ProcessRow | None:
        return outside_job(self.node, self.sample)


class NodeView(msgspec.Struct, frozen=True, dict=True):
    name: str
    status: str
    message: str | None
    inventory: Node | None
    host: Host | None
    gpus: tuple[GpuView, ...]
    packed: bytes
    ports: tuple[Port, ...] = ()
    parts: tuple[HostPart, ...] = ()

    @cached_property
    def history(self) -> dict[str, Series]:
        return HOST_HISTORY.series(self.packed)

    @property
    def on_cpu(self) -> bool:
        return not self.gpus or bool(self.inventory.cpu_slots if self.inventory else None)


@dataclass(frozen=True)
class Results:
    report: Report
    spans: tuple[Span, ...]
    rates: Mapping[str, tuple[PlaceSeries, ...]]
    metrics: tuple[ChartedMetric, ...]
    hardware: HardwareTable
    ticks: tuple[TicksSweep, ...]
    collectives: tuple[CollectiveSweep, ...]
    pairs: tuple[PairMatrix, ...]
    mimic: tuple[MimicSweep, ...]
    overlay: BaselineOverlay | None

    @cached_property
    def marked(self) -> dict[tuple[str | None, int | None], Finding]:
        """The most severe warning or error at each place. A fault comes before the slow result that it explains."""
        counted = [each for each in self.report.findings if each.severity != "info"]
        errors = {(each.node, each.gpu) for each in counted if each.severity == "error"}
        ranked = sorted(counted, key=lambda each: (each.cause is not None, each.severity != "error"))
        first = {(each.node, each.gpu): each for each in reversed(ranked)}
        return {place: replace(each, severity="error") if place in errors else each for place, each in first.items()}

    @property
    def latest_rated(self) -> str | None:
        """The last benchmark that has given rates."""
        return next((span.bench for span in reversed(self.spans) if self.rates.get(span.bench)), None)


@dataclass(frozen=True)
class Snapshot:
    start: float
    time: float
    nodes: tuple[NodeView, ...]
    positions: Mapping[str, int]  # in `nodes`, by name
    totals: FleetTotals
    activity: RunningBenchmark | None
    occupants: Mapping[tuple[str, int], DeviceJob]
    results: Results
    notable: tuple[Notable, ...]
    logs: tuple[Log, ...]

    @cached_property
    def processes(self) -> tuple[ProcessRow, ...]:
        """By node, then GPU."""
        return tuple(row for node in self.nodes for gpu in node.gpus for row in processes_of(node.name, gpu.sample))

    def node(self, name: str | None) -> NodeView | None:
        """The first one, if there is none of that name."""
        return self.nodes[self.positions.get(name or "", 0)] if self.nodes else None


class SnapshotBuilder:
    """Takes snapshots, and keeps from one to the next what has not changed."""

    def __init__(
        self,
        baseline: Baseline | None = None,
        cache: AnalysisCache | None = None,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """`pause` is called now and then while a large fleet is copied, so that a key can go first."""
        self._pause = pause
        self._cache = cache or AnalysisCache()
        self._baseline = baseline
        self._results: Results | None = None
        self._of: tuple[State, int, bool] | None = None
        self._rest_until = 0.0
        self.behind = False  # the last results were of an earlier moment
        self._order: dict[str, int] = {}
        self._checks_of = ""

    def keep_checks_of(self, node: str) -> None:
        if node != self._checks_of and len(self._order) > _NODES_WITH_ALL_RECORDS:
            self._results = None
        self._checks_of = node

    def take(self, state: State, *, start: float, now: float, focus: str | None, ongoing: bool) -> Snapshot:
        """`ongoing` is false at the end of a recording, where an unfinished job will never finish."""
        known = state.known_nodes()
        if known.keys() != self._order.keys():
            self._order = {name: index for index, name in enumerate(sorted(known, key=natural_sort_key))}
        detailed = known.keys() if len(known) <= LISTED_NODES else {focus, next(iter(self._order))}
        running = open_jobs(state) if ongoing and state.run_end is None else []
        nodes, totals = [], FleetTotals()
        for count, name in enumerate(self._order, 1):
            nodes.append(_node(name, known[name], state.histories if name in detailed else {}))
            totals.add(known[name])
            if count % _NODES_BETWEEN_PAUSES == 0:
                self._pause()
        return Snapshot(
            start=start,
            time=now,
            nodes=tuple(nodes),
            positions=self._order,
            totals=totals,
            activity=activity(running),
            occupants=occupants(running) if len(known) <= LISTED_NODES else {},
            results=self.results(state, ongoing=ongoing),
            notable=tuple(state.notable),
            logs=tuple(state.logs),
        )

    def results(self, state: State, *, ongoing: bool) -> Results:
        begun = time.monotonic()
        same_source = self._of is not None and self._of[0] is state and self._of[2] == ongoing
        if self._results and self._of and same_source and (self._of[1] == state.events or begun < self._rest_until):
            self.behind = self._of[1] != state.events
            return self._results
        analyses = self._cache.analyses(state, live=ongoing and state.run_end is None)
        with_records = {self._checks_of} if len(state.nodes) > _NODES_WITH_ALL_RECORDS else None
        report = build_report(state, live=ongoing, analyses=analyses, ok_records_of=with_records)
        fast = frozenset(fast_devices(analyses.values()))
        in_order = [analyses[bench] for bench in report.benchmarks if bench in analyses]
        self._results = Results(
            report=report,
            spans=spans(analyses.values(), report),
            rates={bench: analysis.derived(rate_series) for bench, analysis in analyses.items()},
            metrics=tuple(each for analysis in in_order for each in analysis.derived(charted_metrics, fast)),
            hardware=hardware_table(report, state, analyses),
            ticks=ticks_sweeps(report.ticks),
            collectives=collective_sweeps(report.collectives),
            pairs=pair_matrices(report),
            mimic=mimic_sweeps(report.mimic),
            overlay=self._baseline.overlay_for(state) if self._baseline else None,
        )
        self._of, self.behind = (state, state.events, ongoing), False
        took = time.monotonic() - begun
        self._rest_until = begun + took / (_RUNNING_DUTY if state.run else _WATCHING_DUTY) if took > 0.03 else 0.0
        return self._results


def _node(name: str, node: NodeState, histories: Mapping[Place, History]) -> NodeView:
    gpus = [GpuView(name, at, gpu.device, gpu.sample, b"", gpu.diagnostics) for at, gpu in sorted(node.gpus.items())]
    if histories:
        gpus = [replace(gpu, packed=histories.get((name, gpu.index), _NO_HISTORY).since()) for gpu in gpus]
    return NodeView(
        name=name,
        status=node.link.status if node.link else "up",
        message=node.link.message if node.link else None,
        inventory=node.inventory,
        host=node.host,
        gpus=tuple(gpus),
        packed=histories.get((name, None), _NO_HISTORY).since() if histories else b"",
        ports=tuple([port.latest for port in node.ports.values()]),
        parts=tuple([part.latest for part in node.parts.values()]),
    )
