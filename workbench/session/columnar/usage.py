"""What each GPU spent on each job: `Usage.add`, for all of a job's samples at once."""

import polars as pl

from workbench.session.columnar.gpu_samples import GpuSamples
from workbench.session.columnar.groups import BENCH, NODE, NODE_JOB, changes, in_pieces, stretches, tuples
from workbench.state.fold import State
from workbench.state.usage import LARGEST_READING, Usage

_SUMS = [name for name in Usage.__struct_fields__ if name != "throttled"]


def add_usage(state: State, samples: GpuSamples) -> None:
    """It takes a stretch of one GPU's samples of one job at a time."""
    node_job = pl.when(pl.col("job").is_not_null()).then(NODE_JOB)
    frame = samples.read("energy_j", node_job=node_job)
    frame = frame.with_columns(stretch=changes("node_job").cum_sum().set_sorted() - 1)
    found = frame.group_by("stretch", maintain_order=True).agg(pl.col("row", "node_job").first(), pl.len())
    found = found.drop_nulls("node_job")
    names = samples.rows.at("gpu", found["row"]).select("row", "job", "gpu", BENCH, NODE).collect()
    observed = samples.rows.scan("rate", "metric").group_by(NODE_JOB).agg(since=pl.col("row").min()).collect()
    found = found.join(names, "row")
    # In the file's order, so that the jobs of one benchmark lie together in memory, where they are quicker to analyse.
    found = found.join(observed, "node_job", how="left").sort("row")
    node_jobs = [
        state.jobs_of(bench).node_job(job, bench, node, count)
        for job, bench, node, count in tuples(found, "job", "bench", "node", "len")
    ]
    # A sample counts as measured from the row of its job's first observation on.
    was_measuring = pl.Series([each.measuring for each in node_jobs])
    since = found.select(pl.when(was_measuring).then(0).otherwise("since")).to_series()
    measuring = pl.col("row") >= pl.col("stretch").replace_strict(found["stretch"], since, default=None)
    frame = frame.with_columns(measuring=measuring.fill_null(value=False))

    sums = pl.concat(map(_sums, in_pieces(frame)))[found["stretch"]].with_columns(found["gpu"])
    usages = []
    firsts = tuples(sums, "gpu", "first", "energy_j", "power_w")
    for job, values, (gpu, first, first_j, first_w) in zip(node_jobs, tuples(sums, *_SUMS), firsts, strict=True):
        later = Usage(*values)
        usages.append(usage := job.usage.setdefault(gpu, later))
        if usage is not later:
            usage.add_energy(first, first_j, first_w)
            usage.merge(later)
    with_reasons = samples.has_reason({reason for reasons in samples.reason_lists.values() for reason in reasons})
    throttled = frame.lazy().filter("measuring", with_reasons).group_by("stretch", "reasons").len().collect()
    throttled = found.select("stretch").with_row_index("place").join(throttled, "stretch", maintain_order="left")
    for place, key, count in tuples(throttled, "place", "reasons", "len"):
        counts = usages[place].throttled
        for reason in samples.reason_lists[key]:
            counts[reason] = counts.get(reason, 0) + count


def _sums(frame: pl.DataFrame) -> pl.DataFrame:
    """The fields of `Usage` for each stretch, and its first sample's time, energy counter and power."""
    counter_j, power_w, measuring = pl.col("energy_j"), pl.col("power_w"), pl.col("measuring")
    spent_j = pl.when(counter_j >= counter_j.shift()).then(counter_j.diff()).otherwise(power_w * pl.col("time").diff())
    frame = frame.with_columns(
        used=pl.when(pl.col("util_pct").ne_missing(0)).then(pl.col("mem_used_bytes").clip(0)),
        spent=pl.when(~changes("stretch")).then(_thousandths(spent_j)),
        power=pl.when(measuring).then(_thousandths(power_w)),
        util=pl.when(measuring).then(_thousandths(pl.col("util_pct"))),
        temp_c=pl.when(measuring).then("temp_c"),
    )
    used, power, spent, util = pl.col("used"), pl.col("power"), pl.col("spent"), pl.col("util")
    found = stretches(
        frame.with_columns(below_most=pl.when(used < used.max().over("stretch")).then(used)),
        changes("stretch"),
        pl.col("energy_j", "power_w").first(),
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
