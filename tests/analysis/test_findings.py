import random

import pytest
from msgspec.structs import replace

from tests.analysis.simulated import simulate
from tests.harness import shared
from tests.stories import START, folded, job, opening
from workbench.analysis.report import build_report
from workbench.analysis.stats.outliers import LogValue, PeerComparison, find_stragglers
from workbench.importers import import_events
from workbench.protocol.events import Collective, Device, Gpu, Node, Note, Rate, Ticks


def found(events, *codes):
    findings = build_report(folded(events)).findings
    return [
        (each.code, each.node, each.gpu)
        for each in findings
        if (each.code in codes if codes else each.code != "not_checked")
    ]


@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("thermal", {"thermal_throttle", "slow_gpu"}),
        ("power", {"power_throttle", "slow_gpu"}),
        ("pcie", {"pcie_degraded"}),
        ("slow", {"slow_gpu"}),
        ("lost", {"gpu_lost"}),
        ("xid", {"xid"}),
        ("ecc", {"ecc"}),
        ("link", {"slow_link", "below_reference"}),
    ],
)
def test_each_fault_is_named_at_its_place_within_30_seconds(kind, codes):
    findings = build_report(simulate(8, f"{kind}@sim-3:5", seconds=28), live=True).findings
    assert {(each.code, each.node, each.gpu) for each in findings} == {
        (code, "sim-3", None if kind == "link" else 5) for code in codes
    }
    assert all(each.start <= each.end and each.remedy for each in findings)
    if kind == "thermal":
        assert "hardware thermal slowdown" in next(each.message for each in findings if each.code == "slow_gpu")


def test_a_slow_node_is_named_once_and_not_gpu_by_gpu():
    findings = build_report(simulate(4, "slow@sim-2", seconds=60)).findings
    assert [(each.code, each.node) for each in findings] == [("slow_node", "sim-2")]


def test_a_healthy_fleet_of_512_gpus_gives_no_finding_in_19_of_20_seeds():
    # Through two weighted benchmarks and two sweeps.
    assert sum(bool(build_report(simulate(64, seed=seed, seconds=44)).findings) for seed in range(20)) <= 1


@pytest.fixture(scope="module")
def real_run():
    return import_events(shared("milabench/8xA100.zip"))


def test_the_real_healthy_run_has_no_slow_gpu(real_run):
    assert found(real_run, "slow_gpu", "slow_node") == []


@pytest.mark.parametrize("gpu", range(8))
def test_any_one_of_its_gpus_lowered_by_4_percent_is_named_alone(real_run, gpu):
    lowered = (replace(e, rate=e.rate * 0.96) if isinstance(e, Rate) and e.gpu == gpu else e for e in real_run)
    assert found(lowered, "slow_gpu", "slow_node") == [("slow_gpu", "milabench", gpu)]


def test_evidence_adds_up_across_benchmarks():
    rng = random.Random(1)
    trials = [
        PeerComparison({gpu: LogValue(rng.gauss(-0.035 * (gpu == 2), 0.015), 0.015) for gpu in range(8)})
        for _ in range(20)
    ]
    assert find_stragglers(trials[:1]) == []
    assert [straggler.subject for straggler in find_stragglers(trials)] == [2]


def test_a_sure_gap_under_2_percent_is_no_finding():
    assert find_stragglers([PeerComparison({gpu: LogValue(-0.018 * (gpu == 2), 0) for gpu in range(8)})] * 50) == []


def test_gpus_of_another_model_are_no_peers():
    jobs = [event for gpu in range(4) for event in job("x", [50 if gpu == 3 else 100] * 9, gpu=gpu)]
    assert found([*opening({"x": 1}), *jobs]) == [("slow_gpu", "a", 3)]
    assert found([*opening({"x": 1}), Device(time=START, node="a", gpu=3, model="small"), *jobs]) == []


def samples(count, odd, *, first=0, **usual):
    usual = {
        "status": "ok",
        "util_pct": 95.0,
        "pcie_gen": 4,
        "pcie_width": 16,
        "throttle_reasons": ("power_cap",),
        **usual,
    }
    return [
        Gpu(time=START + second, node="a", gpu=gpu, **usual | (odd if gpu == 1 else {}))
        for second in range(first, first + count)
        for gpu in range(4)
    ]


@pytest.mark.parametrize(
    ("odd", "usual", "code"),
    [
        ({}, {}, None),
        ({"util_pct": 0.0, "pcie_gen": 1, "throttle_reasons": ("idle", "sw_thermal")}, {}, None),
        ({}, {"pcie_width": 8}, None),
        ({"pcie_gen": 3}, {}, "pcie_degraded"),
        ({"throttle_reasons": ("power_brake",)}, {}, "power_throttle"),
        ({"throttle_reasons": ("sw_thermal",)}, {}, "thermal_throttle"),
        ({"status": "stalled"}, {}, "gpu_stalled"),
    ],
)
def test_readings_are_judged_under_load_and_against_peers(odd, usual, code):
    assert found(samples(10, odd, **usual)) == ([(code, "a", 1)] if code else [])


def test_a_process_is_foreign_when_it_outlives_a_benchmark_whatever_its_id():
    def process(pid, mib=4000):
        return {"process_ids": (pid,), "process_names": ("miner",), "process_mem_bytes": (mib << 20,)}

    def two_benchmarks(first, second):
        return [*samples(5, first, bench="x"), *samples(5, second, first=5, bench="y")]

    assert found(two_benchmarks(process(7), process(8))) == []
    assert found(two_benchmarks(process(7, 30), process(7, 30))) == []
    assert found(two_benchmarks(process(7), process(7))) == [("foreign_load", "a", 1)]


@pytest.mark.parametrize(("util", "rates", "code"), [(30.0, [9] * 8, "input_bound"), (99.0, [5, 15] * 4, "noisy")])
def test_a_waiting_gpu_and_a_wide_spread(util, rates, code):
    *running, end = job("x", rates)
    busy = [Gpu(time=START + 1, node="a", gpu=0, status="ok", util_pct=util, job=end.job, bench="x")] * 6
    assert found([*opening({"x": 1}), *running, *busy, end]) == [(code, "a", 0)]


def test_the_node_with_other_software_is_named():
    nodes = [Node(time=START, node=n, status="up", boot=n, driver="535" if n == "b" else "550") for n in "abc"]
    assert found(nodes) == [("mismatch", "b", None)]


def pairwise(nodes, slow, **fields):
    events = opening({"p": 0}, nodes)
    for pair in ((a, b) for a in nodes for b in nodes if a < b):
        start, *rest = job("p", [], gpu=None, nodes=pair, name=pair[1])
        ids = {"time": START, "node": pair[0], "bench": "p", "job": start.job, "nodes": pair}
        events += [
            start,
            *rest,
            Collective(op="all_reduce", bytes=1 << 24, time_us=900 if slow(pair) else 100, **ids, **fields),
        ]
    return events


@pytest.mark.parametrize("nodes", ["abc", "abcd", "abcdefgh"])
def test_a_bad_node_and_a_bad_pair_are_told_apart(nodes):
    assert found(pairwise(nodes, lambda pair: False)) == []
    [node] = build_report(folded(pairwise(nodes, lambda pair: "b" in pair))).findings
    [pair] = build_report(folded(pairwise(nodes, lambda pair: pair == ("a", "c")))).findings
    assert [(each.code, each.node, each.others) for each in (node, pair)] == [
        ("slow_link", "b", ()),
        ("slow_link", "a", ("c",)),
    ]


def test_one_hiccup_in_the_healthy_pairs_does_not_hide_a_bad_one():
    assert found(pairwise("abcd", lambda pair: pair == ("a", "c"), p99_us=2000)) == [("slow_link", "a", None)]


@pytest.mark.parametrize(
    ("fields", "named"),
    [({"transport": "Socket"}, True), ({"transport": "IB"}, False), ({"transport": "Socket", "link_gbit": 1.0}, False)],
)
def test_sockets_on_a_node_with_rdma(fields, named):
    rdma = Node(time=START, node="b", status="up", boot="b", rdma_devices=("mlx5_0",))
    assert found([*pairwise("ab", lambda pair: False, **fields), rdma]) == [("socket_fallback", "b", None)] * named


@pytest.mark.parametrize(("ports", "named"), [((), False), (("mlx5_0:1",), True)])
def test_sockets_are_no_fallback_where_every_rdma_port_is_down(ports, named):
    rdma = Node(time=START, node="b", status="up", boot="b", rdma_devices=("mlx5_0",), rdma_active_ports=ports)
    assert bool(found([*pairwise("ab", lambda pair: False, transport="Socket"), rdma])) == named


@pytest.mark.parametrize(
    ("last", "full", "code"),
    [
        (98, False, "launch_bound"),
        (26, False, "compute_bound"),
        (98, True, "memory_bound"),
        (25, True, "compute_bound"),
    ],
)
def test_what_bounds_a_ticks_sweep(last, full, code):
    start, end = job("t", [])
    ids = {"time": START, "node": "a", "gpu": 0, "bench": "t", "job": start.job}
    points = [
        Ticks(B=b, mode="eager", ticks_per_s=rate, bytes_per_s=b * rate, **ids) for b, rate in ((4, 100), (16, last))
    ]
    note = [Note(message="Out of memory at B = 64 in eager mode", code="sweep_out_of_memory", **ids)] * full
    assert found([start, *points, *note, end]) == [(code, "a", 0)]
