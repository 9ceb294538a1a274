"""What a comparison concludes, and what should temper that."""

from collections.abc import Iterator

from msgspec.structs import replace

from workbench.analysis.compare.columns import RunColumn
from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.measurement_ratios import MetricRatio, Regression
from workbench.analysis.compare.ratios import Ratio
from workbench.analysis.compare.sweep_ratios import SweepRatio
from workbench.analysis.node_names import join_truncated
from workbench.reports import units
from workbench.reports.comparison import winners

_MOST_PEAKS = 4


def interval(ratio: Ratio) -> str:
    return units.UNKNOWN if ratio.low is None else f"{ratio.low:.3f} to {ratio.high:.3f}"


def conclusions(comparison: Comparison) -> Iterator[str]:
    """The Score leads where there is one. Otherwise they say who wins at what."""
    speeds, money = winners.speed_leads(comparison), winners.money_leads(comparison)
    by_benchmark = bool(speeds) and all(pair.score.ratio is None for pair in comparison.pairs)
    if by_benchmark:
        yield _flagged(winners.tally("Fastest", speeds), *comparison.pairs)
    for pair in () if by_benchmark else comparison.pairs:
        prefix = _prefix(comparison, pair)
        yield prefix + _flagged(_score_line(pair), pair)
        if worst := pair.worst_node_score:
            yield f"{prefix}That is of the median nodes. Of the worst ones it is {worst.ratio:.3f}, {worst.verdict}."
    for pair, column in zip(comparison.pairs, comparison.recordings[1:], strict=True):
        if pair.score.ratio is None:
            yield from (_prefix(comparison, pair) + line for line in _peaks(comparison.recordings[0], column))
    if money:
        yield winners.tally("Most for the money", money)
    if by_benchmark:
        yield from winners.by_benchmark(comparison)
    elif comparison.recordings[0].price is not None:
        yield _score_for_the_money(comparison)


def _peaks(base: RunColumn, new: RunColumn) -> Iterator[str]:
    """With no Score, these are what two runs of nccl-tests have to say."""
    earlier = {peak.name: peak for peak in base.peaks if not peak.wrong}
    shared = [(earlier[peak.name], peak) for peak in new.peaks if peak.name in earlier and not peak.wrong]
    for was, now in shared[:_MOST_PEAKS] if base.simulated == new.simulated else ():
        yield (
            f"Peak busbw of {now.name}: {units.number(now.busbw_gb_s)} GB/s at {units.size(now.bytes)}, "
            f"against {units.number(was.busbw_gb_s)} at {units.size(was.bytes)}."
        )


def _prefix(comparison: Comparison, pair: Comparison) -> str:
    return f"{pair.new_name}: " if comparison.further else ""


def _score_line(pair: Comparison) -> str:
    score = pair.score
    line = f"No Score ratio: {score.reason}"
    if score.ratio is not None:
        verdict = "same only on average" if pair.mixed and score.verdict == "same" else score.verdict
        shared = units.counted(len(pair.score_benchmarks), "shared benchmark")
        line = f"Score ratio {score.ratio:.3f} ({interval(score)}), {verdict}, over {shared} ({pair.formula})"
    return line


def _flagged(line: str, *pairs: Comparison) -> str:
    flags = {
        "SIMULATED": any(pair.simulated for pair in pairs),
        "INCOMPLETE": any(each.lapse for pair in pairs for each in pair.gated().values()),
    }
    return "  ".join([line, *(flag for flag, raised in flags.items() if raised)])


def _score_for_the_money(comparison: Comparison) -> str:
    base, *others = comparison.recordings
    ratios: dict[str, Ratio] = {}
    for pair, column in zip(comparison.pairs, others, strict=True):
        if base.score_per_price and column.score_per_price and pair.score.ratio and pair.score.high:
            ratio = column.score_per_price / base.score_per_price
            ratios[column.name] = replace(pair.score, ratio=ratio, high=ratio * pair.score.high / pair.score.ratio)
    found = winners.lead(base.name, ratios)
    if found is None:
        return "No Score for the money: that needs two recordings with a Score."
    if found.is_clear:
        return f"Best Score for the money: {found.best}, with {found.ratio:.2f} times that of {found.second}."
    return f"Best Score for the money: {found.best} and {found.second} are level, within the noise."


def cautions(comparison: Comparison) -> Iterator[str]:
    for column in comparison.recordings:
        if column.verdict == "fail":
            yield f"A node fails in {column.name}: its report says why."
    for pair in comparison.pairs:
        prefix = _prefix(comparison, pair)
        if pair.untested:
            yield f"{prefix}A recording is incomplete for {pair.untested}."
        if pair.mixed:
            yield prefix + _gains_and_losses(pair)
        if hidden := _hidden_regressions(pair):
            places = join_truncated(list(dict.fromkeys(each.place for each in hidden)))
            yield f"{prefix}Slower, which a Score or a median hides: {places}."
        if pair.unchecked_settings:
            yield (
                f"{prefix}Settings could not be checked for {join_truncated(pair.unchecked_settings)}: a recording "
                "does not hold them, so the batch size, precision or model may differ."
            )


def _hidden_regressions(pair: Comparison) -> list[Regression]:
    """Slower places that the conclusion does not account for."""
    if pair.score.ratio is not None:
        return [] if pair.score.verdict == "slower" else list(pair.regressions)
    slower = {name for name, each in pair.benchmarks.items() if each.verdict == "slower"}
    return [each for each in pair.regressions if each.bench not in slower]


def _gains_and_losses(pair: Comparison) -> str:
    def of(verdict: str) -> list[tuple[float, str]]:
        ratios = ((name, pair.benchmarks[name]) for name in pair.score_benchmarks)
        return sorted((each.ratio or 0, name) for name, each in ratios if each.verdict == verdict)

    gains, losses = of("faster"), of("slower")
    return (
        f"Gains and losses {'cancel' if pair.score.verdict == 'same' else 'partly cancel'} in the Score: "
        f"{len(gains)} faster, up to {gains[-1][0]:.2f}× ({gains[-1][1]}), "
        f"and {len(losses)} slower, down to {losses[0][0]:.2f}× ({losses[0][1]})."
    )


def reasons(comparison: Comparison) -> Iterator[str]:
    """Why rows have no ratio, or are slower whatever their ratio."""
    for pair in comparison.pairs:
        names_by_reason: dict[str, dict[str, None]] = {}
        rows: list[SweepRatio | MetricRatio] = [*pair.collectives, *pair.ticks, *pair.metrics]
        for name, ratio in (*pair.benchmarks.items(), *((row.bench, row) for row in rows)):
            if reason := ratio.reason:
                if reason.endswith("has no such point"):
                    reason = "a sweep or size that only one of the two has gets no ratio"
                names_by_reason.setdefault(reason, {})[name] = None
        for reason, names in names_by_reason.items():
            named = reason.replace("the new run", pair.new_name).replace("the base run", pair.base_name)
            yield f"{_prefix(comparison, pair)}{join_truncated(list(names))}: {named}."
