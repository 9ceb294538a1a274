"""Sweeps reduced to one line each, over the devices, nodes and repeats that ran them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, TypeVar

from workbench.analysis.rows import CollectiveRow, MimicRow, TicksRow

Row = TypeVar("Row", TicksRow, CollectiveRow, MimicRow)


@dataclass(frozen=True)
class TicksPoint:
    """Medians over the devices."""

    batch: int
    ticks_per_s: float
    slowest_ticks_per_s: float
    bytes_per_s: float | None
    peak_mb: float | None
    compile_s: float | None
    devices: int


@dataclass(frozen=True)
class TicksSweep:
    bench: str
    mode: str
    points: tuple[TicksPoint, ...]

    @property
    def best(self) -> TicksPoint:
        return max(self.points, key=lambda point: point.bytes_per_s or 0)


@dataclass(frozen=True)
class CollectivePoint:
    """Medians over the groups of nodes, with the worst beside them."""

    bytes: int
    time_us: float
    p99_us: float | None
    algbw_gb_s: float | None
    busbw_gb_s: float | None
    worst_busbw_gb_s: float | None
    wrong: int | None


@dataclass(frozen=True)
class CollectiveSweep:
    bench: str
    op: str
    ranks: int | None
    backend: str | None
    dtype: str | None
    in_place: bool | None
    points: tuple[CollectivePoint, ...]

    @property
    def identity(self) -> tuple[object, ...]:
        return self.bench, self.op, self.ranks, self.backend, self.dtype, self.in_place

    @property
    def peak(self) -> CollectivePoint:
        return max(self.points, key=lambda point: point.busbw_gb_s or 0)

    @property
    def wrong(self) -> int | None:
        counts = [point.wrong for point in self.points if point.wrong is not None]
        return sum(counts) if counts else None


@dataclass(frozen=True)
class MimicPoint:
    """Medians over the runs of one setup. `example` is the latest of them."""

    link_gbit: float | None
    runs: int
    mimic_us: float | None
    scaled_mimic_us: float | None
    framework_us: float | None
    overhead: float | None
    scaling_factor: float | None
    model_bytes: float | None
    reduced_bytes: float | None
    missed_fraction: float | None
    example: MimicRow


@dataclass(frozen=True)
class MimicSweep:
    model: str
    dataset: str | None
    node_count: int | None
    framework: str | None
    points: tuple[MimicPoint, ...]  # the slowest link first

    @property
    def name(self) -> str:
        return f"{self.model} {self.dataset} on {self.node_count} nodes"


def mimic_sweeps(rows: Iterable[MimicRow]) -> tuple[MimicSweep, ...]:
    figures = [field.name for field in fields(MimicPoint)[2:-1]]
    sweeps = _grouped(rows, "model", "dataset", "node_count", "framework", "batch_size")
    return tuple(
        MimicSweep(
            key[0],
            key[1],
            key[2],
            key[3],
            points=tuple(
                MimicPoint(link, len(same), **{name: _median(same, name) for name in figures}, example=same[-1])
                for (link,), same in sorted(
                    _grouped(sweep, "link_gbit").items(), key=lambda item: item[0][0] or math.inf
                )
            ),
        )
        for key, sweep in sorted(sweeps.items(), key=lambda item: (item[0][0], str(item[0][1]), item[0][2] or 0))
    )


def ticks_sweeps(rows: Iterable[TicksRow]) -> tuple[TicksSweep, ...]:
    return tuple(
        TicksSweep(
            bench,
            mode,
            tuple(
                TicksPoint(
                    batch=batch,
                    ticks_per_s=statistics.median(_values(same, "ticks_per_s")),
                    slowest_ticks_per_s=min(_values(same, "ticks_per_s")),
                    bytes_per_s=_median(same, "bytes_per_s"),
                    peak_mb=_median(same, "cuda_peak_mb") or _median(same, "peak_rss_mb"),
                    compile_s=_median(same, "compile_s"),
                    devices=len({(row.node, row.gpu) for row in same}),
                )
                for (batch,), same in sorted(_grouped(sweep, "B").items())
            ),
        )
        for (bench, mode), sweep in _grouped(rows, "bench", "mode").items()
    )


def collective_sweeps(rows: Iterable[CollectiveRow]) -> tuple[CollectiveSweep, ...]:
    keys = ("bench", "op", "ranks", "backend", "dtype", "in_place")
    return tuple(
        CollectiveSweep(
            **dict(zip(keys, key, strict=True)),
            points=tuple(
                CollectivePoint(
                    bytes=size,
                    time_us=statistics.median(_values(same, "time_us")),
                    p99_us=_median(same, "p99_us"),
                    algbw_gb_s=_median(same, "algbw_gb_s"),
                    busbw_gb_s=_median(same, "busbw_gb_s"),
                    worst_busbw_gb_s=min(_values(same, "busbw_gb_s"), default=None),
                    wrong=int(sum(wrong)) if (wrong := _values(same, "wrong")) else None,
                )
                for (size,), same in sorted(_grouped(sweep, "bytes").items())
            ),
        )
        for key, sweep in _grouped(rows, *keys).items()
    )


def _grouped(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    key_of = attrgetter(*keys)
    for row in rows:
        groups[key_of(row)].append(row)
    return groups if len(keys) > 1 else {(key,): same for key, same in groups.items()}


def _values(rows: Sequence[Row], key: str) -> list[float]:
    return [value for value in map(attrgetter(key), rows) if value is not None]


def _median(rows: Sequence[Row], key: str) -> float | None:
    return statistics.median(values) if (values := _values(rows, key)) else None
