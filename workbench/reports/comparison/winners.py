"""Which recording wins at what: in speed, and for the money."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.ratios import Ratio
from workbench.reports import units
from workbench.reports.comparison.labels import benchmark_label

_MOST_SENTENCES = 10


class Lead(NamedTuple):
    """The best recording in one benchmark, and the next best."""

    best: str
    second: str
    ratio: float
    is_clear: bool  # noise does not explain it


def lead(base_name: str, ratios: Mapping[str, Ratio | None]) -> Lead | None:
    """`ratios` are against the base, by recording. One whose jobs failed cannot win."""
    rated = {name: each for name, each in ratios.items() if each and each.ratio and each.high and not each.lapse}
    if not rated:
        return None
    values = {base_name: 1.0} | {name: each.ratio or 0 for name, each in rated.items()}
    best, second = sorted(values, key=values.__getitem__, reverse=True)[:2]
    # Each interval holds the noise of two runs, as this ratio does.
    spread = max((rated[name].high or 0) / values[name] for name in (best, second) if name in rated)
    ratio = values[best] / values[second]
    return Lead(best, second, ratio, ratio > spread)


def speed_leads(comparison: Comparison) -> dict[str, Lead]:
    return _leads(comparison, [pair.benchmarks for pair in comparison.pairs])


def money_leads(comparison: Comparison) -> dict[str, Lead]:
    return _leads(comparison, [pair.for_the_money for pair in comparison.pairs])


def _leads(comparison: Comparison, ratios: Sequence[Mapping[str, Ratio]]) -> dict[str, Lead]:
    by_recording = {pair.new_name: own for pair, own in zip(comparison.pairs, ratios, strict=True)}
    return {
        bench: found
        for bench in dict.fromkeys(bench for own in ratios for bench in own)
        if (found := lead(comparison.base_name, {name: own.get(bench) for name, own in by_recording.items()}))
    }


def tally(what: str, leads: Mapping[str, Lead]) -> str:
    """Such as "Fastest: a in 3 of 5 benchmarks, and b in 1; 1 level."."""
    wins = Counter(each.best for each in leads.values() if each.is_clear).most_common()
    total = units.counted(len(leads), "benchmark")
    if not wins:
        return f"{what}: level, within the noise, in {total}."
    (first, most), *others = wins
    level = len(leads) - sum(count for _, count in wins)
    parts = [f"{first} in {most} of {total}", *(f"{name} in {count}" for name, count in others)]
    return f"{what}: {', '.join(parts)}{f'; {level} level' if level else ''}."


def by_benchmark(comparison: Comparison) -> Iterator[str]:
    """A sentence for each benchmark, if they are few."""
    speeds, money = speed_leads(comparison), money_leads(comparison)
    for bench, speed in speeds.items() if len(speeds) <= _MOST_SENTENCES else ():
        clauses = [
            f"{speed.best} is {speed.ratio:.2f} times as fast as {speed.second}"
            if speed.is_clear
            else f"{speed.best} and {speed.second} are level in speed"
        ]
        if bench in money:
            clauses.append(_for_the_money(comparison, bench, money[bench]))
        yield f"{benchmark_label(comparison, bench)}: {'; '.join(clauses)}."


def _for_the_money(comparison: Comparison, bench: str, found: Lead) -> str:
    if not found.is_clear:
        return f"{found.best} and {found.second} are level for the money"
    clause = f"{found.best} gives {found.ratio - 1:.0%} more for the money"
    if comparison.further:
        clause += f" than {found.second}"
    costs = {column.name: column.cost_per_million.get(bench) for column in comparison.recordings}
    if not costs[found.best] or not costs[found.second]:
        return clause
    title = comparison.titles.get(bench)
    items = f" {title.unit.partition('/')[0]}" if title and title.unit else ""
    return f"{clause}, at {cost(costs[found.best])} a million{items} against {cost(costs[found.second])}"


def cost(value: float | None) -> str:
    """Three significant digits, since a million tokens can cost a fraction of a cent."""
    return units.number(value) if value is None or not 1e-4 <= value < 1 else f"{value:#.3g}"
