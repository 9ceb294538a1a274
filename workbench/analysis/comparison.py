"""Two recordings, as ratios with confidence intervals. Above 1, the new one is faster."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from workbench.analysis.differences import COMPARED
from workbench.analysis.report import build_report
from workbench.analysis.results import FAILURES, BenchmarkResult, Formula, Report, Result
from workbench.analysis.score import term
from workbench.analysis.settings import Pairing
from workbench.analysis.sweeps import Row
from workbench.state.fold import State

Verdict = Literal["slower", "faster", "same", "incomparable"]
# Observations within a run share whatever differs from one run to the next, so their scatter alone flatters.
_RUN_TO_RUN = 0.005
_UNKNOWN_SPREAD = 0.05
_Z = statistics.NormalDist().inv_cdf(0.975)


class Ratio(Result, kw_only=True, frozen=True):
    verdict: Verdict
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    base: float | None = None
    new: float | None = None
    reason: str | None = None


class SweepRatio(Ratio, kw_only=True, frozen=True):
    """`at` is the message size or B, and `last` marks the largest that both runs have."""

    bench: str
    sweep: str
    at: int
    last: bool


class Difference(Result, kw_only=True, frozen=True):
    what: str
    base: Any
    new: Any


class Comparison(Result, kw_only=True, frozen=True, tag_field="kind", tag="comparison"):
    score_ratio: float | None
    score: Ratio
    score_benchmarks: tuple[str, ...]
    formula: Formula
    simulated: bool
    benchmarks: dict[str, Ratio]
    collectives: tuple[SweepRatio, ...]
    ticks: tuple[SweepRatio, ...]
    differences: tuple[Difference, ...]

    def gated(self) -> dict[str, Ratio]:
        """What a gate looks at. Of a sweep that is its largest size, where the noise is least."""
        sweeps = {f"{row.bench} {row.sweep}": row for row in (*self.collectives, *self.ticks) if row.last}
        ratios = {"the Score": self.score, **self.benchmarks, **sweeps}
        return {name: ratio for name, ratio in ratios.items() if ratio.verdict != "incomparable"}


class Estimate(NamedTuple):
    value: float
    margin: float  # half the 95% interval, as a fraction


def compare(base_state: State, new_state: State, formula: Formula = "plus-one") -> Comparison:
    base, new = build_report(base_state, formula=formula), build_report(new_state, formula=formula)
    pairing = Pairing(base_state, new_state)
    rated = [name for report in (base, new) for name, result in report.benchmarks.items() if result.perf is not None]
    benchmarks = {
        name: _benchmark(base.benchmarks.get(name), new.benchmarks.get(name), pairing.obstacle(name))
        for name in dict.fromkeys([*rated, *(name for name in base.benchmarks if _broke(name, base, new))])
    }
    shared = [
        n
        for n, each in benchmarks.items()
        if each.verdict != "incomparable" and base.benchmarks[n].weight > 0 and base.benchmarks[n].score
    ]
    score = _score(base, new, shared, formula)

    def ticks_obstacle(bench: str) -> str | None:
        return (
            pairing.obstacle(bench)
            if pairing.same_source
            else "our ticks model has the reference's shape, not its code"
        )

    return Comparison(
        score_ratio=score.ratio,
        score=score,
        score_benchmarks=tuple(shared),
        formula=formula,
        simulated=base.simulated or new.simulated,
        benchmarks=benchmarks,
        collectives=tuple(_sweeps(base.collectives, new.collectives, _collective, pairing.obstacle)),
        ticks=tuple(_sweeps(base.ticks, new.ticks, _tick, ticks_obstacle)),
        differences=tuple(_differences(base, new, pairing)),
    )


def _broke(name: str, base: Report, new: Report) -> bool:
    return base.benchmarks[name].status == "ok" and name in new.benchmarks and new.benchmarks[name].status in FAILURES


def _estimate(value: float, error: float | None, count: int) -> Estimate:
    """Student's t, by its expansion in the degrees of freedom."""
    if error is None or count < 2:
        return Estimate(value, _Z * _UNKNOWN_SPREAD)
    freedom = count - 1
    t = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return Estimate(value, math.hypot(t * error * math.sqrt(count / freedom), _Z * _RUN_TO_RUN))


def _ratio(base: Estimate, new: Estimate) -> dict[str, Any]:
    ratio, spread = new.value / base.value, math.exp(min(20, math.hypot(base.margin, new.margin)))
    verdict = "slower" if ratio * spread < 1 else "faster" if ratio / spread > 1 else "same"
    return {
        "verdict": verdict,
        "ratio": ratio,
        "low": ratio / spread,
        "high": ratio * spread,
        "base": base.value,
        "new": new.value,
    }


def _of(result: BenchmarkResult) -> Estimate:
    count = result.observations or 30  # A table does not say how many.
    # milabench's standard error is of the trimmed values, which scatter less than the whole sample does.
    return _estimate(result.score or 0, result.sem and result.sem * (1 + 4 / count), count)


def _benchmark(base: BenchmarkResult | None, new: BenchmarkResult | None, obstacle: str | None) -> Ratio:
    if base and new and not obstacle:
        if base.status == "ok" and new.status in FAILURES and not new.score:
            return Ratio(
                verdict="slower", ratio=0.0, low=0.0, high=0.0, base=base.score, reason="it failed in the new run"
            )
        if base.score and new.score and base.unit == new.unit:
            return Ratio(**_ratio(_of(base), _of(new)))
        if base.score and new.score:
            obstacle = f"its unit is {base.unit} against {new.unit}"
    reason = obstacle or f"the {'new' if base and base.score else 'base'} run has no result for it"
    return Ratio(
        verdict="incomparable", base=base.score if base else None, new=new.score if new else None, reason=reason
    )


def _score(base: Report, new: Report, shared: Sequence[str], formula: Formula) -> Ratio:
    """Over the benchmarks that both have, with the base run's weights."""
    if not shared:
        return Ratio(verdict="incomparable", reason="the runs share no weighted benchmark")
    total = sum(base.benchmarks[name].weight for name in shared)

    def over(report: Report) -> Estimate:
        parts = [(base.benchmarks[name].weight / total, report.benchmarks[name]) for name in shared]
        value = math.prod(term(formula, perf=r.perf or 1, score=r.score or 0) ** share for share, r in parts)
        return Estimate(value, math.hypot(*(share * _of(result).margin for share, result in parts)))

    return Ratio(**_ratio(over(base), over(new)))


def _collective(row: Row) -> tuple[str, int, Estimate]:
    # p99 lies about 2.3 deviations out, and a median's error is 1.25 times a mean's.
    spread = None if row["p99_us"] is None else max(0, row["p99_us"] / row["time_us"] - 1) / 2.3
    count = row["iters"] or 1
    name = f"{row['op']} {row['dtype']} {row['backend']} ×{row['ranks']}{' out of place' * (row['in_place'] is False)}"
    error = None if spread is None else 1.25 * spread / math.sqrt(count)
    return name, row["bytes"], _estimate(row["bytes"] / row["time_us"] / 1000, error, count)


def _tick(row: Row) -> tuple[str, int, Estimate]:
    seconds = row["seconds_all"] or ()
    error = statistics.pstdev(seconds) / statistics.fmean(seconds) / math.sqrt(len(seconds)) if seconds else None
    return (
        f"{row['mode']} d={row['d_model']} K={row['K']}",
        row["B"],
        _estimate(row["ticks_per_s"], error, len(seconds)),
    )


def _sweeps(
    base: Sequence[Row],
    new: Sequence[Row],
    read: Callable[[Row], tuple[str, int, Estimate]],
    obstacle: Callable[[str], str | None],
) -> Iterator[SweepRatio]:
    def medians(rows: Sequence[Row]) -> dict[tuple[str, str, int], Estimate]:
        grouped = defaultdict(list)
        for row in rows:
            sweep, at, estimate = read(row)
            grouped[row["bench"], sweep, at].append(estimate)
        return {key: Estimate(*map(statistics.median, zip(*same, strict=True))) for key, same in grouped.items()}

    before, after = medians(base), medians(new)
    largest: dict[tuple[str, str], int] = defaultdict(int)
    for bench, sweep, at in before.keys() & after.keys():
        largest[bench, sweep] = max(largest[bench, sweep], at)
    for key in before | after:
        bench, sweep, at = key
        place: dict[str, Any] = {"bench": bench, "sweep": sweep, "at": at, "last": at == largest[bench, sweep]}
        was, now = before.get(key), after.get(key)
        reason = obstacle(bench)
        if was and now and was.value and not reason:
            yield SweepRatio(**place, **_ratio(was, now))
        else:
            place |= {"base": was.value if was else None, "new": now.value if now else None}
            reason = reason or f"the {'new' if was else 'base'} run has no such point"
            yield SweepRatio(verdict="incomparable", reason=reason, **place)


def _differences(base: Report, new: Report, pairing: Pairing) -> Iterator[Difference]:
    def facts(report: Report) -> dict[str, Any]:
        found: dict[str, Any] = {"source": report.source, "simulated": report.simulated, "smoke": report.smoke}
        found["nodes"] = len(report.nodes)
        for field in (*COMPARED, "cpu_model", "cpu_count", "cpu_slots", "os", "python", "env"):
            values = (node.inventory.get(field) for node in report.nodes.values())
            distinct = {" ".join(each) if isinstance(each, tuple) else str(each) for each in values if each}
            found[field] = ", ".join(sorted(distinct)) or None
        return found

    after = facts(new)
    yield from (Difference(what=key, base=was, new=after[key]) for key, was in facts(base).items() if was != after[key])
    for bench, changed in pairing.changed.items():
        if bench in base.benchmarks and bench in new.benchmarks:
            yield from (Difference(what=f"{bench}.{key}", base=was, new=now) for key, (was, now) in changed.items())
