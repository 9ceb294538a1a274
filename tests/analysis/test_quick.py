"""`accept --quick`, the storage test and the card, on simulated nodes."""

import pytest
from msgspec.structs import replace

from tests.analysis.simulated import simulate
from tests.stories import folded
from workbench.analysis.report import build_report
from workbench.protocol.events import Metric
from workbench.reports.formats import render
from workbench.scheduler.duration import expected_seconds
from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.schedule import NodeResources
from workbench.suite.loading import load_suite

QUICK = plan_run(load_suite("accept-quick"))


def quick(*faults, gpus=1, nodes=1, seed=0):
    return build_report(simulate(nodes, *faults, plan=QUICK, seconds=600, gpus=gpus, seed=seed))


def storage(nodes, folder, *faults, seed=0, seen=None):
    plan = plan_run(load_suite("accept", storage=[folder]))
    plan = type(plan)(plan.run, plan.benchmarks[:1])
    return build_report(simulate(nodes, *faults, plan=plan, seconds=600, gpus=1, seed=seed, seen=seen))


def named(report):
    return [(each.code, each.node, each.severity, each.action) for each in report.findings if each.severity != "info"]


@pytest.mark.parametrize("gpus", [1, 8])
def test_it_is_planned_for_two_minutes(gpus):
    assert 60 < expected_seconds(QUICK, [NodeResources("a", tuple(range(gpus)), on_cpu=False)]) <= 120


@pytest.mark.parametrize("seed", range(5))
def test_a_lone_gpu_that_is_12_percent_slow_is_found_by_its_reference(seed):
    assert named(quick(seed=seed)) == []
    assert named(quick("slow@sim-1:0", seed=seed)) == [("below_reference", "sim-1", "warning", "retest")]


def test_a_lone_gpu_has_no_allreduce_and_lacks_none():
    report = quick()
    assert (report.benchmarks["allreduce"].status, report.collectives) == ("skipped", ())
    assert "allreduce" not in report.nodes["sim-1"].unchecked
    assert quick(gpus=2).collectives[0].ranks == 2


def test_the_card_says_what_it_is_what_it_reached_and_its_verdict():
    report = quick("slow@sim-1:3", "pcie@sim-1:5", "power@sim-1:6", gpus=8)
    node = report.nodes["sim-1"]
    limited = replace(node, inventory=replace(node.inventory, cpu_limit=12.5, mem_limit_bytes=60 * 2**30))
    card = render(replace(report, nodes={"sim-1": limited}), "card")
    assert card.startswith("**FAIL, SIMULATED, NOT COMPARABLE: 8 × Simulated A100-80GB, 80 GiB**")
    for words in ("250 W (of 400 W)", "Gen4 ×4 (of ×16)", "12.5 of 128 cores", "60 GiB of 1 TiB RAM", "warn under 90%"):
        assert words in card
    slowest = min(row.value for row in report.metrics if row.metric == "memory_gb_s")
    assert f"slowest of 8 | {slowest:,.0f} GB/s | {slowest / 1610:.0%} | {slowest / 2039:.0%} |" in card
    assert len(render(quick(), "card").splitlines()) <= 14


def test_a_card_keeps_names_as_text_and_puts_a_fleets_failures_first():
    report = quick("lost@sim-10:0", nodes=10)
    card = render(replace(report, nodes={f"<b>{name}": node for name, node in report.nodes.items()}), "card")
    first, _, second, *_ = card.splitlines()
    assert first == "FAIL: 9 of 10 nodes pass, 1 failed. The first 8 follow."
    assert r"(\<b\>sim-10, " in second


@pytest.mark.parametrize("nodes", [2, 64])
def test_one_slow_disk_is_named(nodes):
    assert named(storage(nodes, "/scratch")) == []
    assert named(storage(nodes, "/scratch", "disk@sim-2")) == [("slow_storage", "sim-2", "error", "fix")]


@pytest.mark.parametrize("seed", range(3))
def test_a_shared_file_system_that_is_slow_for_all_blames_no_node(seed):
    report = storage(64, "/shared/checkpoints", seed=seed)
    assert (named(report), report.verdict) == ([], "pass")


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda metric: replace(metric, value=metric.value / 10), "slow_storage"),
        (lambda metric: replace(metric, labels=("fs=ext4", "scope=local")), "mismatch"),
    ],
    ids=["a slow client", "a missing mount"],
)
def test_on_a_shared_file_system_one_odd_node_gets_a_warning(change, finding):
    events = []
    storage(8, "/shared", seen=events.append)
    odd = (
        change(each) if isinstance(each, Metric) and each.node == "sim-3" and each.labels else each for each in events
    )
    assert [each[:3] for each in named(build_report(folded(list(odd))))] == [(finding, "sim-3", "warning")]
