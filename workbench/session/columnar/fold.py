"""Brings a state forward by a stretch of a recording's rows."""

from collections.abc import Iterator

import polars as pl

from workbench.protocol.events import KINDS, Event
from workbench.recording.rows import Rows, reading, seconds
from workbench.session.columnar.gpu_health import add_gpu_health
from workbench.session.columnar.gpu_samples import GpuSamples
from workbench.session.columnar.observations import add_phases, add_rates
from workbench.session.columnar.outside_jobs import add_hosts
from workbench.session.columnar.signals import add_signals
from workbench.session.columnar.usage import add_usage
from workbench.state.fold import State

_IN_COLUMNS = ("gpu", "host", "rate", "phase", "diagnostics", "port", "host_part")


def apply_rows(state: State, rows: Rows, *, charts: bool) -> Iterator[float]:
    """Yields the share that is done. Without `charts`, it skips the histories and phases, which only screens show."""
    yield 0.0
    with reading(rows.path):
        found = _totals_by_kind(rows)
        if found.is_empty():
            return
        events = state.events + int(found["len"].sum())
        # Each kind is looked for only between its first and its last row.
        rows_of = {kind: rows.between(first, last + 1) for kind, first, last in found["kind", "first", "last"].rows()}
        # These take the most memory to read, so they are read before the state has grown.
        others: dict[int, Event] = {}
        for kind in sorted(rows_of.keys() - _IN_COLUMNS):
            others |= rows_of[kind].events(kind)
        yield 0.15
        if "gpu" in rows_of:
            samples = GpuSamples(rows)
            if found.filter(kind="gpu")["job"].item():
                add_usage(state, samples)  # First, since it asks which jobs were measuring before these rows.
            yield 0.4
            add_gpu_health(state, samples)
            del samples
        yield 0.6
        add_signals(state, rows, rows_of)
        if "host" in rows_of:
            add_hosts(state, rows)
        if charts and "phase" in rows_of:
            add_phases(state, rows)
        if "rate" in rows_of:
            others |= add_rates(state, rows)
        yield 0.9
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


def _totals_by_kind(rows: Rows) -> pl.DataFrame:
    time, row = pl.col("time"), pl.col("row")
    spans = {"start": time.min(), "end": time.max(), "first": row.min(), "last": row.max()}
    totals = rows.scan(*KINDS).group_by("kind").agg(pl.len(), pl.col("simulated").any(), pl.col("job").count(), **spans)
    return totals.collect()
