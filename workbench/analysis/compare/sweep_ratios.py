"""Two recordings' collectives and ticks sweeps, point by point."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec.structs import asdict

from workbench.analysis.compare.comparability import OTHER_TICKS_MODEL, Comparability
from workbench.analysis.compare.ratios import Estimate, Ratio, estimate, ratio_fields
from workbench.analysis.results import Report
from workbench.analysis.rows import CollectiveRow, TicksRow

Row = TypeVar("Row", TicksRow, CollectiveRow)


class SweepRatio(Ratio, kw_only=True, frozen=True):
    """`at` is the message size or B, and `last` marks the largest that both runs have."""

    bench: str
    sweep: str
    at: int
    last: bool


class CollectiveRatio(SweepRatio, kw_only=True, frozen=True):
    """`base` and `new` are algbw. Both runs have the same operation and ranks, so the ratio is that of busbw too."""

    base_busbw_gb_s: float | None
    new_busbw_gb_s: float | None


def collective_ratios(base: Report, new: Report, comparability: Comparability) -> tuple[CollectiveRatio, ...]:
    imported = new.source != "workbench"
    rows = _sweeps(base.collectives, new.collectives, _collective, comparability.incomparable_reason, imported=imported)
    before, after = _bus_bandwidths(base.collectives), _bus_bandwidths(new.collectives)
    return tuple(
        CollectiveRatio(
            **asdict(row),
            base_busbw_gb_s=before.get((row.bench, row.sweep, row.at)),
            new_busbw_gb_s=after.get((row.bench, row.sweep, row.at)),
        )
        for row in rows
    )


def _bus_bandwidths(rows: Sequence[CollectiveRow]) -> dict[tuple[str, str, int], float]:
    grouped = defaultdict(list)
    for row in rows:
        if row.busbw_gb_s is not None:
            grouped[row.bench, _sweep_name(row), row.bytes].append(row.busbw_gb_s)
    return {key: statistics.median(same) for key, same in grouped.items()}


def _sweep_name(row: CollectiveRow) -> str:
    return f"{row.op} {row.dtype} {row.backend} ×{row.ranks}" + (" out of place" if row.in_place is False else "")


def ticks_ratios(base: Report, new: Report, comparability: Comparability) -> tuple[SweepRatio, ...]:
    def obstacle(bench: str) -> str | None:
        return comparability.incomparable_reason(bench) if comparability.same_source else OTHER_TICKS_MODEL

    return tuple(_sweeps(base.ticks, new.ticks, _tick, obstacle, imported=new.source != "workbench"))


def _collective(row: CollectiveRow) -> tuple[str, int, Estimate]:
    # p99 lies about 2.3 deviations out, and a median's error is 1.25 times a mean's.
    spread = None if row.p99_us is None else max(0, row.p99_us / row.time_us - 1) / 2.3
    count = row.iters or 1
    error = None if spread is None else 1.25 * spread / math.sqrt(count)
    return _sweep_name(row), row.bytes, estimate(row.bytes / row.time_us / 1000, error, count)


def _tick(row: TicksRow) -> tuple[str, int, Estimate]:
    seconds = row.seconds_all or ()
    error = statistics.pstdev(seconds) / statistics.fmean(seconds) / math.sqrt(len(seconds)) if seconds else None
    return (
        f"{row.mode} d={row.d_model} K={row.K}",
        row.B,
        estimate(row.ticks_per_s, error, len(seconds)),
    )


def _sweeps(
    base: Sequence[Row],
    new: Sequence[Row],
    read: Callable[[Row], tuple[str, int, Estimate]],
    obstacle: Callable[[str], str | None],
    *,
    imported: bool,
) -> Iterator[SweepRatio]:
    def medians(rows: Sequence[Row]) -> dict[tuple[str, str, int], Estimate]:
        grouped = defaultdict(list)
        for row in rows:
            sweep, at, figure = read(row)
            grouped[row.bench, sweep, at].append(figure)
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
            yield SweepRatio(**place, **ratio_fields(was, now))
        else:
            place |= {"base": was.value if was else None, "new": now.value if now else None}
            # A job of ours says when it is cut short. Of an imported log, only its length can tell.
            if imported and not reason and was and at > largest[bench, sweep] > 0:
                place["lapse"] = "cut short"
            reason = reason or f"the {'new' if was else 'base'} run has no such point"
            yield SweepRatio(verdict="incomparable", reason=reason, **place)
