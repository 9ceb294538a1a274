"""What each GPU spent on each job: `Usage.add`, for all of a job's samples at once."""

from functools import reduce
from operator import add

import polars as pl

from workbench.recording.rows import Rows
from workbench.session.columnar.groups import BENCH, NODE, changes, group_of, in_groups, stretches, tuples
from workbench.session.columnar.observations import JOB, PART
from workbench.state.fold import State
from workbench.state.jobs import Usage

_USAGE = group_of(BENCH, JOB, NODE, "gpu")


def add_usage(state: State, rows: Rows) -> None:
    samples = rows.scan("gpu").filter(pl.col("job").is_not_null())
    places = samples.group_by(BENCH, "job", NODE, "gpu").agg(pl.len(), pl.col("row").min()).sort("row").collect()
    if places.is_empty():
        return
    usages, measured_before = _usages(state, places)
    # The row of its part's first observation, after which a sample counts as measured.
    observed = rows.scan("rate", "metric").group_by(PART.alias("part")).agg(since=pl.col("row").min()).collect()
    since = (
        places.select(_USAGE, PART.alias("part"), before=pl.Series(measured_before))
        .join(observed, "part", how="left")
        .select("group", since=pl.when("before").then(0).otherwise("since"))
    )
    measuring = pl.col("row") >= pl.col("group").replace_strict(since["group"], since["since"])
    samples = samples.with_columns(_USAGE).with_columns(measuring=measuring.fill_null(value=False))
    _add_energy(usages, samples)
    _add_readings(usages, samples)
    throttled = samples.filter("measuring").select("group", "throttle_reasons").explode("throttle_reasons")
    counts = throttled.drop_nulls().group_by("group", "throttle_reasons").len().collect()
    for group, reason, count in tuples(counts, "group", "throttle_reasons", "len"):
        usages[group].throttled[reason] = usages[group].throttled.get(reason, 0) + count


def _usages(state: State, places: pl.DataFrame) -> tuple[dict[int, Usage], list[bool]]:
    """Each place's usage by group, and whether its job is already measuring."""
    usages, measuring = {}, []
    names = "group", "bench", "job", "node", "gpu", "len"
    for group, bench, job, node, gpu, samples in tuples(places.with_columns(_USAGE), *names):
        part = state.jobs_of(bench).part(job, bench, node, samples)
        usages[group] = part.usage.get(gpu) or part.usage.setdefault(gpu, Usage())
        measuring.append(part.measuring)
    return usages, measuring


def _add_energy(usages: dict[int, Usage], samples: pl.LazyFrame) -> None:
    counter_j, time = pl.col("energy_j"), pl.col("time")
    spent_j = (
        pl.when(changes())
        .then(None)
        .when(counter_j >= counter_j.shift())
        .then(counter_j.diff())
        .otherwise(pl.col("power_w") * time.diff())
    )
    frame = in_groups(samples.select("group", "time", "energy_j", "power_w")).with_columns(spent_j=spent_j)
    firsts = pl.col("group", "energy_j", "power_w").first()
    found = stretches(frame, changes(), firsts, counter_j.last().alias("last_j"), pl.col("spent_j").drop_nulls())
    names = "group", "first", "energy_j", "power_w", "spent_j", "last", "last_j"
    for group, first, first_j, first_w, later_j, last, last_j in tuples(found, *names):
        usage = usages[group]
        usage.add_energy(first, first_j, first_w)
        if later_j:
            usage.energy_j = reduce(add, later_j, usage.energy_j or 0)
        usage.last_time, usage.last_counter_j = last, last_j


def _add_readings(usages: dict[int, Usage], samples: pl.LazyFrame) -> None:
    frame = samples.select(
        "group",
        "measuring",
        pl.when("measuring").then(pl.col("power_w", "util_pct", "temp_c")),
        memory_mib=pl.when(pl.col("util_pct").ne_missing(0)).then(pl.col("mem_used_bytes") / 2**20),
    )
    found = frame.group_by("group").agg(
        pl.col("memory_mib", "power_w", "util_pct").drop_nulls(), pl.col("temp_c").max(), pl.col("measuring").sum()
    )
    names = "group", "memory_mib", "power_w", "util_pct", "temp_c", "measuring"
    for group, memory_mib, power_w, util_pct, hottest_c, measured in tuples(found.collect(), *names):
        usage = usages[group]
        usage.memory_mib.add(*memory_mib)
        usage.power_w.add(*power_w)
        usage.measured += measured
        usage.util_samples += len(util_pct)
        usage.util_sum_pct = reduce(add, util_pct, usage.util_sum_pct)
        if hottest_c is not None and (usage.hottest_c is None or hottest_c > usage.hottest_c):
            usage.hottest_c = hottest_c
