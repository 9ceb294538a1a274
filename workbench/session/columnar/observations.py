"""Jobs' rates and phases."""

import sys

import polars as pl

from workbench.protocol.events import Event, Rate
from workbench.recording.rows import Rows
from workbench.session.columnar.groups import BENCH, NODE, NODE_JOB, Grouped, changes, stretches, tuples
from workbench.state.fold import State
from workbench.state.trace import POINT

_ALSO_GIVE_PROGRESS = ("metric", "collective", "mimic", "ticks")


def add_phases(state: State, rows: Rows) -> None:
    names = BENCH.first(), pl.col("job").fill_null("").first(), NODE.first()
    last = pl.col("row", "message").last()
    latest = rows.scan("phase").group_by(NODE_JOB).agg(*names, last, pl.len()).sort("row").collect()
    for bench, job, node, count, message in tuples(latest, "bench", "job", "node", "len", "message"):
        state.jobs_of(bench).node_job(job, bench, node, count).phase = sys.intern(message)


def add_rates(state: State, rows: Rows) -> dict[int, Event]:
    """Returns the rates that it left, by row: a job's that must be applied in order with its other observations."""
    mixed = rows.scan(*_ALSO_GIVE_PROGRESS).select(NODE_JOB).unique().collect()["node_job"]
    frame = Grouped(rows.scan("rate"), NODE_JOB, NODE_JOB, "rate", "progress").frame
    is_left = pl.col("node_job").is_in(mixed.implode()) | pl.col("rate").is_null()
    left, frame = frame.filter(is_left)["row"], frame.filter(~is_left)
    frame = frame.with_columns(began=pl.when(pl.col("progress").is_not_null()).then("time"))
    progress, began = pl.col("progress"), pl.col("began")
    node_jobs = stretches(
        frame,
        changes(),
        pl.col("row").last(),
        began.first(ignore_nulls=True),
        progress.first(ignore_nulls=True),
        began.last(ignore_nulls=True).alias("reached_at"),
        progress.last(ignore_nulls=True).alias("reached"),
    )
    latest = rows.events("rate", node_jobs["row"])
    values, points = frame["rate"].to_numpy(), frame["time", "rate"].to_numpy(order="c").tobytes()
    names = "row", "count", "stop", "began", "progress", "reached_at", "reached"
    node_jobs = node_jobs.with_columns(stop=pl.col("count").cum_sum())
    for row, count, stop, began_at, first_progress, reached_at, reached in tuples(node_jobs, *names):
        rate = latest[row]
        assert isinstance(rate, Rate)
        node_job = state.jobs_of(rate.bench).node_job(rate.job, rate.bench, rate.node or "", count)
        node_job.rate = rate
        node_job.rates.add(*values[stop - count : stop].tolist())
        node_job.trace.extend(points[(stop - count) * POINT.size : stop * POINT.size])
        node_job.advance(began_at, first_progress)
        node_job.advance(reached_at, reached)
    return rows.events("rate", left)
