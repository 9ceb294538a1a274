"""One record for every kind of result. Rules, comparisons, expectations and reports read this, and know no metric."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Literal, TypeAlias

import msgspec

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.jobs import JobResult
from workbench.analysis.results import FAILURES
from workbench.catalog import metric_spec
from workbench.catalog.base import Component
from workbench.protocol.events import Collective, Mimic, Ticks
from workbench.protocol.labels import labels_of, metric_key
from workbench.state.jobs import MetricState
from workbench.state.trace import Trace
from workbench.state.trimmed_stats import TrimmedStats

Kind: TypeAlias = Literal["rate", "metric", "ticks", "collective", "mimic"]
Labels: TypeAlias = tuple[tuple[str, str], ...]

# Smaller messages measure latency, which a busy host upsets as much as a bad link does.
BANDWIDTH_BYTES = 1 << 18
P99_DEVIATIONS = 2.3


class Measurement(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One quantity at one place, pooled over repeats. The place is a device, a node, or a group of nodes."""

    bench: str
    kind: Kind
    metric: str
    labels: Labels = ()
    value: float
    unit: str | None
    higher_is_better: bool = True
    std: float | None  # of one observation, as a fraction of the value
    observations: int
    nodes: tuple[str, ...]
    gpu: int | None = None
    component: Component | None  # what it tests; with none, it is not judged against peers
    headline: bool = True  # false for all but the largest size of a collective's sweep
    steady: bool = False  # a fall over time is a fault, even on every device at once
    jobs: tuple[JobResult, ...]
    traces: tuple[Trace, ...] = ()

    @property
    def node(self) -> str:
        return self.nodes[0]

    @property
    def key(self) -> str:
        """Such as `gemm_tflops/dtype=bf16`."""
        return metric_key(self.metric, dict(self.labels))

    @property
    def title(self) -> str:
        """For a sentence: `resnet50`, or `gemm (gemm_tflops, dtype=bf16)`."""
        if self.kind == "rate":
            return self.bench
        if self.kind == "collective":
            labels = dict(self.labels)
            return f"{self.bench} ({labels['op']} of {int(labels['bytes']) / 2**20:,g} MiB)"
        return f"{self.bench} ({self.key.replace('/', ', ')})"

    @property
    def failed(self) -> bool:
        return self.jobs[0].status in FAILURES

    @property
    def error(self) -> float | None:
        """The standard error, as a fraction. Trimming and few observations both understate it, so it is widened."""
        if self.std is None or self.observations < 3:
            return None
        kept = self.observations - 2 if self.observations >= 5 else self.observations
        return self.std / math.sqrt(kept) * math.sqrt(1 + 6 / (self.observations - 2))

    def share_of(self, other: float) -> float:
        """How this stands against another value, where under 1 is worse."""
        better, worse = (self.value, other) if self.higher_is_better else (other, self.value)
        if worse > 0:
            return max(0.0, better / worse)
        return 1.0 if better == worse else math.inf if better > worse else 0.0


def measurements_of(analysis: BenchmarkAnalysis) -> list[Measurement]:
    """Call it through `analysis.derived`. A failed job's results stand only where its place has no others."""
    by_place: dict[tuple[tuple[str, ...], int | None], list[JobResult]] = defaultdict(list)
    for job in analysis.jobs:
        if job.status != "skipped" and not job.other_unit:
            by_place[job.nodes, job.gpu].append(job)
    found: list[Measurement] = []
    metrics: list[tuple[JobResult, str, MetricState]] = []
    kinds = {"ticks": _ticks, "collectives": _collectives, "mimic": _mimic}
    leaders = [job.leader for job in analysis.jobs]
    sweeps = [sweep for kind, sweep in kinds.items() if any(map(attrgetter(kind), leaders))]
    has_metrics = any(own.metrics for job in analysis.jobs for own in job.node_jobs)
    set_aside = list(analysis.superseded)
    for attempts in by_place.values():
        jobs = tuple([job for job in attempts if job.status not in FAILURES] or attempts)
        if rate := _rate(analysis.bench, jobs):
            found.append(rate)
        for sweep in sweeps:
            found += sweep(analysis.bench, jobs)
        if has_metrics:
            metrics += _metric_states(jobs)
            set_aside += [job for job in attempts if job.status in FAILURES and jobs[0].status not in FAILURES]
    # A count of wrong results is not erased by a later attempt or repeat.
    metrics += [each for each in _metric_states(set_aside) if _is_total(analysis, each[2].latest.metric)]
    return [*found, *_metrics(analysis, metrics)]


def _metric_states(jobs: Sequence[JobResult]) -> list[tuple[JobResult, str, MetricState]]:
    return [(job, own.node, each) for job in jobs for own in job.node_jobs for each in own.metrics.values()]


def _is_total(analysis: BenchmarkAnalysis, metric: str) -> bool:
    spec = metric_spec(analysis.definition, metric)
    return spec is not None and spec.running_total


def _fraction(spread: float, value: float) -> float | None:
    return spread / abs(value) if value else None


def _rate(bench: str, jobs: tuple[JobResult, ...]) -> Measurement | None:
    rated = [job.leader for job in jobs if job.leader.rate]
    if not rated:
        return None
    latest, rates = rated[0].rate, TrimmedStats.pooled([leader.rates for leader in rated])
    assert latest
    stats = rates.summary()
    assert stats
    return Measurement(
        bench=bench,
        kind="rate",
        metric="rate",
        value=stats.mean,
        unit=latest.unit,
        std=_fraction(stats.std, stats.mean),
        observations=rates.count,
        nodes=jobs[0].nodes,
        gpu=jobs[0].gpu,
        component="compute",
        jobs=jobs,
        traces=tuple([job.leader.trace for job in jobs]),
    )


def _metrics(
    analysis: BenchmarkAnalysis, states: Sequence[tuple[JobResult, str, MetricState]]
) -> Iterator[Measurement]:
    """Of a transfer with several partners the best counts, since a slow partner says nothing of this end."""
    grouped: dict[tuple[object, ...], dict[str | None, list[tuple[JobResult, str, MetricState]]]] = defaultdict(dict)
    for job, node, state in states:
        event = state.latest
        place = (job.nodes, None) if event.gpu is None else (node, event.gpu)
        same = grouped[place, event.metric, event.dtype, event.labels, event.unit, event.higher_is_better]
        same.setdefault(event.peer, []).append((job, node, state))
    for by_peer in grouped.values():
        each_peer = [_metric(analysis, same) for same in by_peer.values()]
        best = max(each_peer, key=lambda each: each.value if each.higher_is_better else -each.value)
        yield best if len(each_peer) == 1 else msgspec.structs.replace(best, traces=())


def _metric(analysis: BenchmarkAnalysis, same: Sequence[tuple[JobResult, str, MetricState]]) -> Measurement:
    first_job, node, first = same[0]
    event, spec = first.latest, metric_spec(analysis.definition, first.latest.metric)
    values = TrimmedStats.pooled([state.values for _, _, state in same])
    stats = values.summary()
    assert stats
    is_total = _is_total(analysis, event.metric)
    return Measurement(
        bench=analysis.bench,
        kind="metric",
        metric=event.metric,
        labels=tuple(labels_of(event).items()),
        value=sum(state.latest.value for _, _, state in same) if is_total else stats.mean,
        unit=event.unit,
        higher_is_better=event.higher_is_better,
        std=None if is_total else _fraction(stats.std, stats.mean),
        observations=values.count,
        nodes=first_job.nodes if event.gpu is None else (node,),
        gpu=event.gpu,
        component=spec.component if spec else "compute",
        steady=spec is not None and spec.steady,
        jobs=tuple(job for job, _, _ in same),
        traces=tuple(state.trace for _, _, state in same),
    )


@lru_cache(maxsize=1024, typed=True)
def _labels(**labels: object) -> Labels:
    return tuple(
        (name, f"{value:g}" if isinstance(value, float) else str(value))
        for name, value in labels.items()
        if value is not None
    )


def _ticks(bench: str, jobs: tuple[JobResult, ...]) -> Iterator[Measurement]:
    points: dict[Labels, list[Ticks]] = defaultdict(list)
    for job in jobs:
        for point in job.leader.ticks:
            points[_labels(mode=point.mode, B=point.B)].append(point)
    for labels, same in points.items():
        seconds = [each for point in same for each in point.seconds_all or ()]
        yield Measurement(
            bench=bench,
            kind="ticks",
            metric="ticks_per_s",
            labels=labels,
            value=same[0].ticks_per_s if len(same) == 1 else statistics.median(point.ticks_per_s for point in same),
            unit="ticks/s",
            std=_relative_deviation(seconds),
            observations=len(seconds) or len(same),
            nodes=jobs[0].nodes,
            gpu=jobs[0].gpu,
            component="compute",
            jobs=jobs,
        )


def _relative_deviation(values: Sequence[float]) -> float | None:
    if len(values) < 2:
        return None
    mean = math.fsum(values) / len(values)
    return _fraction(math.dist(values, [mean] * len(values)) / math.sqrt(len(values)), mean)


def _collectives(bench: str, jobs: tuple[JobResult, ...]) -> Iterator[Measurement]:
    """Of repeats, the best. Where the rank count is unknown there is no bus bandwidth, and algbw stands in."""
    sweeps: dict[Labels, dict[int, Collective]] = defaultdict(dict)
    for job in jobs:
        for row in job.leader.collectives:
            placement = "out_of_place" if row.in_place is False else None
            by_size = sweeps[
                _labels(op=row.op, dtype=row.dtype, ranks=row.ranks, backend=row.backend, buffers=placement)
            ]
            if row.time_us > 0 and (row.bytes not in by_size or row.time_us < by_size[row.bytes].time_us):
                by_size[row.bytes] = row
    for labels, by_size in sweeps.items():
        largest = max(by_size, default=0)
        for size, row in by_size.items():
            if size >= BANDWIDTH_BYTES or size == largest:
                yield Measurement(
                    bench=bench,
                    kind="collective",
                    metric="busbw_gb_s" if row.busbw_gb_s else "algbw_gb_s",
                    labels=(*labels, ("bytes", str(size))),
                    value=row.busbw_gb_s or size / row.time_us / 1000,
                    unit="GB/s",
                    std=None if row.p99_us is None else max(0, row.p99_us / row.time_us - 1) / P99_DEVIATIONS,
                    observations=row.iters or 1,
                    nodes=jobs[0].nodes,
                    component=None if size < BANDWIDTH_BYTES else "nvlink" if len(jobs[0].nodes) == 1 else "network",
                    headline=size == largest,
                    jobs=jobs,
                )


def _mimic(bench: str, jobs: tuple[JobResult, ...]) -> Iterator[Measurement]:
    setups: dict[Labels, list[Mimic]] = defaultdict(list)
    for job in jobs:
        for row in job.leader.mimic:
            setup = _labels(model=row.model, dataset=row.dataset, node_count=row.node_count, link_gbit=row.link_gbit)
            setups[*setup, *_labels(framework=row.framework)].append(row)
    for labels, same in setups.items():
        times = {
            "mimic_us": [row.mimic_us for row in same],
            "framework_us": [row.framework_us for row in same if row.framework_us],
        }
        for metric, times_us in times.items():
            if times_us:
                yield Measurement(
                    bench=bench,
                    kind="mimic",
                    metric=metric,
                    labels=labels,
                    value=statistics.median(times_us),
                    unit="µs",
                    higher_is_better=False,
                    std=_relative_deviation(times_us),
                    observations=len(times_us),
                    nodes=jobs[0].nodes,
                    component="nvlink" if len(jobs[0].nodes) == 1 else "network",
                    jobs=jobs,
                )
