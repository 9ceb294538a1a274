"""What each benchmark gives for a price, and what a million of its items cost."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.compare.ratios import Ratio, verdict_of
from workbench.analysis.jobs import JobResult
from workbench.analysis.results import BenchmarkResult
from workbench.protocol.errors import InputError

_PER_HOUR = re.compile(r"\s*/\s*(h|hr|hour)\s*$", re.IGNORECASE)
_PER_SECOND = re.compile(r"/s(ec)?\b")


class Price(NamedTuple):
    """Of one node, or of one GPU under the `per-gpu` formula."""

    amount: float
    hourly: bool


def read_prices(given: Sequence[float | str]) -> list[Price]:
    prices = [_read_price(each) for each in given]
    if len({price.hourly for price in prices}) > 1:
        raise InputError("Some prices are by the hour and some are not: end all of them with /h, or none.")
    return prices


def _read_price(given: float | str) -> Price:
    number, suffixes = _PER_HOUR.subn("", str(given))
    try:
        amount = float(number)
    except ValueError:
        amount = math.nan
    if not 1e-9 < amount < 1e15:
        raise InputError(f"{str(given)[:50]!r} is no price: give a number above 0, such as 250000 or 2.49/h.")
    return Price(amount, hourly=bool(suffixes))


def rates_per_price(run: ComparedRun, price: Price) -> dict[str, float]:
    """By benchmark, the rate of what the price pays for, divided by the price."""
    rates = {}
    for name, result in run.report.benchmarks.items():
        jobs = [job for job in run.analyses[name].jobs if job.counts] if name in run.analyses else []
        if jobs and (rate := _gpu_rate(result) if run.formula == "per-gpu" else _node_rate(result, jobs)):
            rates[name] = rate / price.amount
    return rates


def _gpu_rate(result: BenchmarkResult) -> float | None:
    if not result.perf or not result.score:
        return None
    return result.perf / (result.ngpu or 1) * (1 - result.fail / (result.n or 1))


def _node_rate(result: BenchmarkResult, jobs: Sequence[JobResult]) -> float | None:
    """A score adds up jobs that have one device each. Otherwise it is one job's, which may span nodes or share one."""
    if not result.score or any(job.gpu is not None for job in jobs):
        return result.score
    node = jobs[0].nodes[0]
    starts = [own.start for job in jobs for own in job.node_jobs if own.node == node and own.start]
    jobs_at_once = len({start.gpus for start in starts}) or 1
    return result.score * jobs_at_once / statistics.median(len(job.nodes) for job in jobs)


def costs_per_million(run: ComparedRun, price: Price) -> dict[str, float]:
    """By benchmark. It takes a price by the hour, and a rate by the second."""
    if not price.hourly:
        return {}
    return {
        name: 1e6 / (3600 * rate)
        for name, rate in rates_per_price(run, price).items()
        if _PER_SECOND.search(run.report.benchmarks[name].unit or "items/s")
    }


def ratios_for_the_money(
    benchmarks: Mapping[str, Ratio], base: Mapping[str, float], new: Mapping[str, float]
) -> dict[str, Ratio]:
    """`base` and `new` are rates per price. A price is exact, so each interval is as wide as that of the speeds."""
    ratios = {}
    for name, speed in benchmarks.items():
        if name not in base and name not in new:
            continue
        ratio = replace(speed, base=base.get(name), new=new.get(name))
        if speed.ratio and speed.low and speed.high and ratio.base and ratio.new:
            scale = ratio.new / ratio.base / speed.ratio
            low, high = scale * speed.low, scale * speed.high
            verdict = speed.verdict if speed.lapse else verdict_of(low, high)
            ratio = replace(ratio, verdict=verdict, ratio=scale * speed.ratio, low=low, high=high)
        ratios[name] = ratio
    return ratios
