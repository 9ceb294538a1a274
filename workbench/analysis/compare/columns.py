"""What a comparison shows of each recording on its own: its hardware, power, peak bandwidths and price."""

import statistics
import string
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.compare.prices import Price, costs_per_million, rates_per_price
from workbench.analysis.results import BenchmarkResult, Result, Verdict
from workbench.analysis.sweeps import CollectiveSweep, collective_sweeps

MAX_RECORDINGS = len(string.ascii_uppercase)
_LONGEST_NAME = 16


class Power(Result, kw_only=True, frozen=True):
    """Of the GPUs alone, in one benchmark. `power_w` is the median node's, and `energy_j` that of all nodes."""

    power_w: float
    energy_j: float | None
    items_per_j: float | None


class Peak(Result, kw_only=True, frozen=True):
    """A sweep's best bus bandwidth. Sweeps of one operation and rank count share a `name`, whatever their sizes."""

    name: str
    bench: str
    dtype: str | None
    backend: str | None
    busbw_gb_s: float
    bytes: int
    wrong: int | None
    points: tuple[tuple[int, float], ...]  # size and bus bandwidth


class RunColumn(Result, kw_only=True, frozen=True):
    """`score` is over the shared benchmarks. Power and energy are over those of which every recording has them."""

    name: str
    path: str
    source: str
    started: float | None
    simulated: bool
    verdict: Verdict | None
    nodes: int
    gpus: int | None
    gpu_model: str | None
    score: float | None
    price: float | None
    price_is_hourly: bool
    score_per_price: float | None
    rate_per_price: dict[str, float]  # by benchmark, as is the next
    cost_per_million: dict[str, float]
    power_w: float | None
    energy_j: float | None
    items_per_j_ratio: float | None  # against the first recording
    power: dict[str, Power]
    peaks: tuple[Peak, ...]


def column_names(paths: Sequence[str]) -> list[str]:
    """The names of the files, or of their folders, if those are short and distinct. Otherwise letters."""
    for names in ([PurePath(path).stem for path in paths], [PurePath(path).parent.name for path in paths]):
        if len(set(names)) == len(names) and all(0 < len(name) <= _LONGEST_NAME for name in names):
            return names
    return list(string.ascii_uppercase[: len(paths)])


def columns(
    runs: Sequence[ComparedRun],
    scores: Sequence[float | None],
    prices: Sequence[Price] | None,
    incomparable: Collection[str],
) -> Iterator[RunColumn]:
    powers = [_power_by_benchmark(run) for run in runs]
    known = [own for own in powers if own]
    shared = [name for name in (known[0] if known else ()) if all(name in own for own in known)]
    shared = [name for name in shared if name not in incomparable]
    names, peaks = column_names([run.path for run in runs]), _peaks(runs)
    for index, run in enumerate(runs):
        score, price = scores[index], prices[index] if prices else None
        own = [powers[index][name] for name in shared if powers[index]]
        yield RunColumn(
            name=names[index],
            path=run.path,
            source=run.report.source,
            started=run.report.started,
            simulated=run.report.simulated,
            verdict=run.report.verdict,
            nodes=run.facts["nodes"],
            gpus=run.facts["usable_gpus"],
            gpu_model=run.facts["gpu_model"],
            score=score,
            price=price.amount if price else None,
            price_is_hourly=bool(price and price.hourly),
            score_per_price=score / price.amount if score is not None and price else None,
            rate_per_price=rates_per_price(run, price) if price else {},
            cost_per_million=costs_per_million(run, price) if price else {},
            power_w=statistics.fmean(each.power_w for each in own) if own else None,
            energy_j=sum(each.energy_j or 0 for each in own) or None,
            items_per_j_ratio=_items_per_joule_ratio(powers[0], powers[index], shared),
            power=powers[index],
            peaks=peaks[index],
        )


def _power_by_benchmark(run: ComparedRun) -> dict[str, Power]:
    return {
        name: power
        for name, analysis in run.analyses.items()
        if name in run.report.benchmarks and (power := _power(analysis, run.report.benchmarks[name]))
    }


def _power(analysis: BenchmarkAnalysis, result: BenchmarkResult) -> Power | None:
    readings: dict[tuple[str, int], list[float]] = defaultdict(list)
    for job in analysis.jobs:
        for node_job in job.node_jobs if job.status == "ok" else ():
            for gpu, usage in node_job.usage.items():
                if usage.power_w is not None:
                    readings[node_job.node, gpu].append(usage.power_w)
    by_node: dict[str, float] = defaultdict(float)
    for (node, _), repeats in readings.items():
        by_node[node] += statistics.fmean(repeats)
    if not by_node:
        return None
    return Power(power_w=statistics.median(by_node.values()), energy_j=result.energy_j, items_per_j=result.items_per_j)


def _items_per_joule_ratio(base: dict[str, Power], new: dict[str, Power], shared: Sequence[str]) -> float | None:
    """Benchmarks count different items, so only their ratios can be averaged."""
    pairs = [(base[name].items_per_j, new[name].items_per_j) for name in shared if base and new]
    ratios = [now / was for was, now in pairs if was and now]
    return statistics.geometric_mean(ratios) if ratios else None


def _peaks(runs: Sequence[ComparedRun]) -> list[tuple[Peak, ...]]:
    sweeps = [[each for each in collective_sweeps(run.report.collectives) if each.peak.busbw_gb_s] for run in runs]
    ambiguous = {name for own in sweeps for name, count in Counter(map(_short_name, own)).items() if count > 1}

    def peak(sweep: CollectiveSweep) -> Peak:
        name = _short_name(sweep)
        return Peak(
            name=f"{sweep.bench} {name} {sweep.dtype} {sweep.backend}" if name in ambiguous else name,
            bench=sweep.bench,
            dtype=sweep.dtype,
            backend=sweep.backend,
            busbw_gb_s=sweep.peak.busbw_gb_s or 0,
            bytes=sweep.peak.bytes,
            wrong=sweep.wrong,
            points=tuple((point.bytes, point.busbw_gb_s) for point in sweep.points if point.busbw_gb_s is not None),
        )

    return [tuple(map(peak, own)) for own in sweeps]


def _short_name(sweep: CollectiveSweep) -> str:
    return f"{sweep.op} ×{sweep.ranks or '?'}" + (" out of place" if sweep.in_place is False else "")
