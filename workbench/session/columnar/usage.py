"""What each GPU spent on each job: `Usage.add`, for all of a job's samples at once."""

import polars as pl

from workbench.recording.rows import Rows
from workbench.session.columnar.groups import BENCH, NODE, changes, group_of, in_groups, stretches, tuples
from workbench.session.columnar.observations import NODE_JOB
from workbench.session.columnar.throttle_reasons import REASONS_KEY, ReasonLists
from workbench.state.fold import State
from workbench.state.usage import LARGEST_READING, Usage

_SUMS = [name for name in Usage.__struct_fields__ if name != "throttled"]


def add_usage(state: State, rows: Rows, reason_lists: ReasonLists) -> None:
    samples = (
        rows.scan("gpu").filter(pl.col("job").is_not_null()).with_columns(group_of(NODE_JOB, "gpu"), node_job=NODE_JOB)
    )
    places = samples.group_by("group").agg(
        pl.col("row", "node_job", "job", "gpu").first(), BENCH.first(), NODE.first(), pl.len()
    )
    found = places.sort("row").collect()
    if found.is_empty():
        return
    names = "job", "bench", "node", "len"
    node_jobs = [
        state.jobs_of(bench).node_job(job, bench, node, count) for job, bench, node, count in tuples(found, *names)
    ]
    # A sample counts as measured from the row of its job's first observation on.
    observed = rows.scan("rate", "metric").group_by(NODE_JOB.alias("node_job")).agg(since=pl.col("row").min()).collect()
    found = found.join(observed, "node_job", how="left", maintain_order="left")
    since = found.select(
        pl.when(pl.Series([node_job.measuring for node_job in node_jobs])).then(0).otherwise("since")
    ).to_series()
    measuring = pl.col("row") >= pl.col("group").replace_strict(found["group"], since)
    samples = samples.with_columns(measuring=measuring.fill_null(value=False))

    found = found.join(_sums(samples), "group", maintain_order="left")
    usages: dict[int, Usage] = {}
    rest = tuples(found, "group", "gpu", "first", "energy_j", "power_w")
    for node_job, sums, (group, gpu, first, first_j, first_w) in zip(
        node_jobs, tuples(found, *_SUMS), rest, strict=True
    ):
        later = Usage(*sums)
        usage = usages[group] = node_job.usage.setdefault(gpu, later)
        if usage is not later:
            usage.add_energy(first, first_j, first_w)
            usage.merge(later)
    throttled = samples.filter("measuring").group_by("group", REASONS_KEY).len().collect()
    for group, key, count in tuples(throttled, "group", "reasons", "len"):
        counts = usages[group].throttled
        for reason in reason_lists[key]:
            counts[reason] = counts.get(reason, 0) + count


def _sums(samples: pl.LazyFrame) -> pl.DataFrame:
    """The fields of `Usage` for each group, and its first sample's time, energy counter and power."""
    counter_j, power_w, measuring = pl.col("energy_j"), pl.col("power_w"), pl.col("measuring")
    frame = in_groups(
        samples.select(
            "group",
            "time",
            "energy_j",
            "power_w",
            "measuring",
            used=pl.when(pl.col("util_pct").ne_missing(0)).then(pl.col("mem_used_bytes").clip(0)),
            util=pl.when(measuring).then(_thousandths(pl.col("util_pct"))),
            temp_c=pl.when(measuring).then("temp_c"),
        )
    )
    spent_j = pl.when(counter_j >= counter_j.shift()).then(counter_j.diff()).otherwise(power_w * pl.col("time").diff())
    frame = frame.with_columns(
        spent=pl.when(~changes()).then(_thousandths(spent_j)), power=pl.when(measuring).then(_thousandths(power_w))
    )
    used, power, spent, util = pl.col("used"), pl.col("power"), pl.col("spent"), pl.col("util")
    found = stretches(
        frame.with_columns(below_most=pl.when(used < used.max().over("group")).then(used)),
        changes(),
        pl.col("group", "energy_j", "power_w").first(),
        used.count().alias("memory_samples"),
        used.max().alias("most_bytes"),
        pl.col("below_most").max(),
        pl.col("below_most").count().alias("below_samples"),
        spent.count().alias("spent_samples"),
        spent.sum().alias("energy_mj"),
        counter_j.last().alias("last_counter_j"),
        measuring.sum().alias("measured"),
        power.count().alias("power_samples"),
        power.sum().alias("power_sum_mw"),
        power.min().alias("lowest_mw"),
        power.max().alias("highest_mw"),
        util.count().alias("util_samples"),
        util.sum().alias("util_sum_milli_pct"),
        pl.col("temp_c").max().alias("hottest_c"),
    )
    is_most_repeated = pl.col("memory_samples") - pl.col("below_samples") > 1
    return found.with_columns(
        pl.col("most_bytes", "lowest_mw", "highest_mw").fill_null(0),
        second_most_bytes=pl.when(is_most_repeated).then("most_bytes").otherwise("below_most").fill_null(0),
        energy_mj=pl.when(pl.col("spent_samples") > 0).then("energy_mj"),
        last_time="last",
        samples="count",
    )


def _thousandths(value: pl.Expr) -> pl.Expr:
    return (pl.when(value >= 0, value < LARGEST_READING).then(value) * 1000 + 0.5).cast(pl.Int64)
