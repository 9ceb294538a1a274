"""Slow parts against their peers: who must be named, and who must not."""

import csv
import random
import statistics
from collections import defaultdict

import pytest
from msgspec.structs import replace

from tests.harness import shared
from tests.stories import START, folded, job, metric_job, opening
from workbench.analysis.report import build_report
from workbench.analysis.stats.student_t import t_quantile
from workbench.protocol.events import Collective, Mimic, Node, Rate, Ticks
from workbench.state.trace import Trace


def fleet(speeds, benchmarks=3, seed=0, noise=0.005):
    """`speeds` are by node and GPU. Each is a number, or a function of how far the job is."""
    rng, names = random.Random(seed), [f"b{number}" for number in range(benchmarks)]
    events = opening(dict.fromkeys(names, 1.0), list(dict.fromkeys(node for node, _ in speeds)))
    for name in names:
        for (node, gpu), speed in speeds.items():
            rates = [100 * (speed(step / 21) if callable(speed) else speed) * rng.gauss(1, noise) for step in range(21)]
            events += job(name, rates, gpu=gpu, nodes=(node,))
    return events


def named(events):
    return {
        (each.code, each.node, each.gpu) for each in build_report(folded(events)).findings if each.code != "not_checked"
    }


@pytest.mark.parametrize(("slow", "count"), [(1, 2), (2, 3), (5, 8), (7, 8), (31, 64), (32, 64), (60, 64)])
def test_a_slow_majority_of_gpus_is_named(slow, count):
    report = build_report(folded(fleet({("a", gpu): 0.5 if gpu < slow else 1 for gpu in range(count)})))
    assert [(each.code, each.gpu, each.severity) for each in report.findings] == [
        ("slow_gpu", gpu, "error") for gpu in range(slow)
    ]
    assert (report.verdict, report.nodes["a"].action, len(report.nodes["a"].causes)) == ("fail", "retest", 1)


@pytest.mark.parametrize(("slow", "count"), [(3, 4), (32, 64)])
def test_a_slow_majority_of_nodes_is_named(slow, count):
    speeds = {(f"n{node}", gpu): 0.5 if node < slow else 1 for node in range(count) for gpu in range(2)}
    assert named(fleet(speeds, 1)) == {("slow_node", f"n{node}", None) for node in range(slow)}


def test_five_slow_gpus_of_a_node_do_not_blame_the_other_three():
    speeds = {(node, gpu): 0.5 if node == "c" and gpu < 5 else 1 for node in "abc" for gpu in range(8)}
    assert named(fleet(speeds)) == {("slow_gpu", "c", gpu) for gpu in range(5)}


def test_one_lucky_gpu_does_not_blame_the_rest():
    assert named(fleet({("a", gpu): 1.09 if gpu == 0 else 1 for gpu in range(8)})) == set()


@pytest.mark.parametrize(("speed", "verdict"), [(0.94, "warn"), (0.89, "fail")])
def test_a_tenth_behind_is_an_error(speed, verdict):
    assert build_report(folded(fleet({("a", gpu): speed if gpu == 3 else 1 for gpu in range(8)}))).verdict == verdict


@pytest.mark.parametrize("count", [2, 3, 4, 8])
def test_healthy_gpus_that_differ_by_one_and_a_half_percent_are_seldom_named(count):
    def machine(seed):
        rng = random.Random(seed)
        return fleet({("a", gpu): rng.gauss(1, 0.015) for gpu in range(count)}, seed=seed)

    assert sum(bool(named(machine(seed))) for seed in range(300)) <= 9


@pytest.mark.parametrize("share", [0.2, 0.5])
def test_a_gpu_that_halves_part_way_is_named_with_the_time(share):
    speeds = {("a", gpu): 1 for gpu in range(4)} | {("a", 2): lambda done: 0.5 if done >= 1 - share else 1}
    [finding] = build_report(folded(fleet(speeds, 1))).findings
    assert (finding.code, finding.gpu, finding.severity) == ("slow_gpu", 2, "error")
    assert finding.start == pytest.approx(START + 1 + 21 * (1 - share), abs=1)
    assert "slowed by 50%" in finding.message


def test_a_drop_that_every_gpu_shares_is_the_workloads_own():
    assert named(fleet({("a", gpu): lambda done: 0.8 if done > 0.5 else 1 for gpu in range(4)})) == set()


@pytest.mark.parametrize("count", [1, 4])
def test_a_rate_of_zero_is_named(count):
    assert named(fleet({("a", gpu): float(gpu > 0) for gpu in range(count)}, 1)) == {("slow_gpu", "a", 0)}


def test_a_long_job_keeps_its_whole_course_in_flat_memory():
    trace = Trace()
    for second in range(30_000):
        trace.add(second, 1.0 if second < 24_000 else 0.5)
    series = trace.series()
    assert 32 <= len(series.times) < 64
    assert (series.times[0], series.values[0], series.values[-1]) == (0, 1.0, 0.5)


def test_a_node_with_another_unit_is_not_pooled():
    events = fleet({(node, 0): 1 for node in "abc"}, 1)
    report = build_report(
        folded(
            replace(e, unit="tokens/s", rate=e.rate * 512) if isinstance(e, Rate) and e.node == "a" else e
            for e in events
        )
    )
    assert (report.benchmarks["b0"].perf, report.benchmarks["b0"].unit) == (pytest.approx(100, rel=0.01), "items/s")
    assert [(each.code, each.node) for each in report.findings] == [("mismatch", "a")]
    assert not report.score.complete


def test_nccl_settings_that_differ_are_a_mismatch():
    def nodes(odd):
        return [Node(time=START, node=n, status="up", boot=n, env=odd if n == "b" else ()) for n in "abc"]

    assert named(nodes(("NCCL_IB_DISABLE=1",))) == {("mismatch", "b", None)}
    assert named(nodes(("NCCL_DEBUG=INFO", "CUDA_VISIBLE_DEVICES=1"))) == set()


@pytest.mark.parametrize(
    ("value", "higher_is_better", "is_named"), [(2, False, True), (2, True, False), (0.5, True, True)]
)
def test_a_metric_is_judged_in_its_own_direction(value, higher_is_better, is_named):
    events = opening({"m": 0})
    for gpu in range(8):
        events += metric_job("m", "latency", [value if gpu == 5 else 1] * 6, gpu=gpu, higher_is_better=higher_is_better)
    assert (("slow_gpu", "a", 5) in named(events)) == is_named


def with_rows(nodes, gpu, kind, **fields):
    start, *rest = job("s", [], gpu=gpu, nodes=nodes)
    return [start, *rest, kind(time=START, node=nodes[0], bench="s", job=start.job, gpu=gpu, **fields)]


def test_a_gpu_that_is_ten_times_slower_in_ticks_is_named():
    events = opening({"s": 0})
    for gpu in range(4):
        events += with_rows(("a",), gpu, Ticks, B=64, mode="eager", ticks_per_s=9 if gpu == 1 else 90)
    assert named(events) == {("slow_gpu", "a", 1)}


def test_a_slow_group_is_named_in_mimic():
    events = opening({"s": 0}, "abcdef")
    for pair in ("ab", "cd", "ef"):
        events += with_rows(tuple(pair), None, Mimic, model="m", mimic_us=900 if pair == "cd" else 100)
    assert named(events) == {("slow_link", "c", None)}


def test_most_nodes_with_a_slow_allreduce_are_named():
    events = opening({"s": 0}, "abcdefgh")
    for node in "abcdefgh":
        events += with_rows((node,), None, Collective, op="all_reduce", bytes=1 << 30, time_us=1 + (node != "h"))
    assert named(events) == {("slow_link", node, None) for node in "abcdefg"}


def real_fleet(name):
    times = defaultdict(list)
    with shared(f"fleets/{name}.csv").open() as file:
        for row in csv.DictReader(file):
            times[row["node"], int(row["gpu"])].append(1 / float(row["time"]))
    events = opening({"x": 1}, sorted({node for node, _ in times}))
    events += [event for (node, gpu), rates in times.items() for event in job("x", rates, gpu=gpu, nodes=(node,))]
    means = {place: statistics.fmean(rates) for place, rates in times.items()}
    middle = statistics.median(means.values())
    findings = [each for each in build_report(folded(events)).findings if each.severity != "info"]
    return findings, {place: mean / middle for place, mean in means.items()}


@pytest.mark.parametrize(("name", "slow_nodes"), [("frontera-bert", 2), ("longhorn-sgemm", 0)])
def test_in_real_fleets_only_what_is_well_behind_is_named(name, slow_nodes):
    findings, shares = real_fleet(name)
    blamed = [
        share
        for each in findings
        for (node, gpu), share in shares.items()
        if node == each.node and each.gpu in (gpu, None)
    ]
    assert all(share < 0.98 for share in blamed)
    assert sum(each.code == "slow_node" for each in findings) == slow_nodes


@pytest.mark.parametrize(
    ("freedom", "value"), [(1, 12.7062), (2, 4.30265), (5, 2.57058), (30, 2.04227), (1000, 1.96234)]
)
def test_students_t_matches_the_tables(freedom, value):
    assert t_quantile(0.975, freedom) == pytest.approx(value, rel=1e-5)
