"""Brings a state forward by a stretch of a recording's rows."""

from collections.abc import Iterator

import polars as pl

from workbench.protocol.events import KINDS, Event, Host
from workbench.recording.rows import Rows, reading, seconds
from workbench.session.columnar.gpu_health import add_gpu_health
from workbench.session.columnar.observations import add_phases, add_rates
from workbench.session.columnar.outside_jobs import add_host_buckets
from workbench.session.columnar.peaks import add_peaks
from workbench.session.columnar.signals import add_signals
from workbench.session.columnar.throttle_reasons import reason_lists_of
from workbench.session.columnar.usage import add_usage
from workbench.state.fold import State

_IN_COLUMNS = ("gpu", "host", "rate", "phase", "diagnostics", "port", "host_part")


def apply_rows(state: State, rows: Rows, *, charts: bool) -> Iterator[float]:
    """Yields the share that is done. Without `charts`, the state gets no histories, which only the screens use."""
    yield 0.0
    with reading(rows.path):
        totals = rows.scan(*KINDS).group_by("kind")
        time = pl.col("time")
        found = totals.agg(pl.len(), pl.col("simulated").any(), start=time.min(), end=time.max()).collect()
        if found.is_empty():
            return
        kinds, events = set(found["kind"]), state.events + int(found["len"].sum())
        if "gpu" in kinds:
            reason_lists = reason_lists_of(rows)
            # First, since it asks which jobs were measuring before these rows.
            add_usage(state, rows, reason_lists)
            yield 0.2
            add_gpu_health(state, rows, reason_lists)
            add_peaks(state, rows)
        yield 0.45
        add_signals(state, rows, kinds)
        if "host" in kinds:
            _add_hosts(state, rows)
            add_host_buckets(state, rows)
        add_phases(state, rows)
        others = add_rates(state, rows)
        yield 0.6
        for kind in kinds.difference(_IN_COLUMNS):
            others |= rows.events(kind)
        yield 0.8
        state.apply(_in_order(others))
        if charts:
            from workbench.session.columnar.histories import add_histories

            add_histories(state, rows)
        state.events = events
        state.start = min(state.start, *seconds(found["start"]))
        state.time = max(state.time, *seconds(found["end"]))
        state.simulated = state.simulated or found["simulated"].any()


def _in_order(by_row: dict[int, Event]) -> list[Event]:
    return [by_row[row] for row in sorted(by_row)]


def _add_hosts(state: State, rows: Rows) -> None:
    latest = rows.scan("host").group_by("node").agg(pl.col("row").max()).collect()
    for host in rows.events("host", latest["row"]).values():
        assert isinstance(host, Host)
        state.node(host.node).host = host
