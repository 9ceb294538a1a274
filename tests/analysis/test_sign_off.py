"""A delivery, its repairs and its retests, on simulated fleets. The sign-off sees only the events."""

import csv
import io
from dataclasses import replace as changed
from functools import cache

import pytest
from msgspec.structs import replace

from tests.analysis.simulated import simulate
from tests.stories import folded
from workbench.analysis.checks.site.expectation import Expectation, Waiver
from workbench.analysis.report import build_report
from workbench.analysis.sign_off.standing import RecordedRun, sign_off
from workbench.protocol.events import Benchmark, Device, Diagnostics, Gap, JobEvent, Node, Port, Run
from workbench.reports.formats import FORMATS, render
from workbench.scheduler.run_plan import plan_run
from workbench.suite.loading import load_suite

NODES = 4


@cache
def fleet(*faults, select="", smoke=False, nodes=NODES):
    """The events of `accept` on one and the same fleet, whose serials do not change."""
    plan, events = plan_run(load_suite("accept", select=select), smoke=smoke), []
    simulate(
        nodes, *faults, seconds=300, plan=changed(plan, run=replace(plan.run, purpose="accept")), seen=events.append
    )
    return events


def only(node, events):
    """What a run on that node alone records: none of the tests that need a partner."""
    together = {event.bench for event in events if len(getattr(event, "nodes", ())) > 1 and isinstance(event, JobEvent)}
    own = [each for each in events if each.node in (None, node) and getattr(each, "bench", None) not in together]
    return [replace(each, nodes=(node,)) if isinstance(each, Run) else each for each in own]


def health(events):
    first = events[0].time
    early = [each for each in events if each.time < first + 12 and not isinstance(each, JobEvent | Benchmark | Run)]
    idle = [replace(each, bench=None, job=None) if hasattr(each, "job") else each for each in early]
    return [Run(time=first, run="h", suite="health", status="running", purpose="health", simulated=True), *idle]


def with_card(events, node, gpu, card):
    """The card is a serial, or a `Device` whose identity is taken."""
    serial, uuid = (card, f"GPU-{card}") if isinstance(card, str) else (card.serial, card.uuid)
    return [
        replace(each, serial=serial, uuid=uuid)
        if isinstance(each, Device) and (each.node, each.gpu) == (node, gpu)
        else each
        for each in events
    ]


def card(node, gpu):
    return next(each for each in fleet() if isinstance(each, Device) and (each.node, each.gpu) == (node, gpu))


def signed(*runs, expected=None):
    """Each run is a day after the one before. They are given in reverse, which must not matter."""
    recorded = [
        RecordedRun(
            f"run-{day}.parquet", f"{day:064x}", folded([replace(e, time=e.time + 86400 * day) for e in events])
        )
        for day, events in enumerate(runs)
    ]
    return sign_off(recorded[::-1], expected)


def causes(summary):
    return {name: [(c.code, c.action) for c in node.causes] for name, node in summary.nodes.items() if node.causes}


FAULTY = ("pcie@sim-1:3", "memory@sim-2:5", "corrupt@sim-3:0")


def test_one_run_stands_as_its_own_report_says():
    report = build_report(folded(fleet(*FAULTY)))
    summary = signed(fleet(*FAULTY))
    assert causes(summary) == causes(report)
    assert {name: set(node.unchecked) for name, node in summary.nodes.items()} == {
        name: set(node.unchecked) for name, node in report.nodes.items()
    }


def test_a_retest_clears_what_it_checked_and_passed_but_never_wrong_results():
    summary = signed(fleet(*FAULTY), fleet())
    assert causes(summary) == {"sim-3": [("wrong_results", "replace")]}
    assert [(each.run, each.verdict, each.codes) for each in summary.nodes["sim-1"].history] == [
        (0, "fail", ("pcie_degraded",)),
        (1, "pass", ()),
    ]
    assert "run-0.parquet" in summary.nodes["sim-3"].reasons[0]


def test_a_fault_that_comes_in_the_retest_stands():
    assert causes(signed(fleet(), only("sim-2", fleet(*FAULTY)))) == {"sim-2": [("slow_gpu", "replace")]}


@pytest.mark.parametrize(
    "later",
    [lambda: health(fleet()), lambda: fleet(select="gemm"), lambda: fleet(smoke=True)],
    ids=["health", "gemm", "smoke"],
)
def test_another_check_does_not_clear_slow_memory(later):
    assert causes(signed(fleet(*FAULTY), later()))["sim-2"] == [("slow_gpu", "replace")]


def test_an_idle_look_does_not_clear_what_shows_under_load():
    summary = signed(fleet("thermal@sim-1:2", "power@sim-2:2"), health(fleet()))
    assert causes(summary)["sim-1"] == [("thermal_throttle", "fix")]
    assert [action for _, action in causes(summary)["sim-2"]] == [
        "retest"
    ]  # The limit is mended, and its speed unknown.


@pytest.mark.parametrize(
    ("kind", "fields", "code"),
    [
        (Port, {"status": "down"}, "rdma_port"),
        (Diagnostics, {"nvlinks_up": 10}, "nvlink"),
        (Diagnostics, {"fabric": "degraded"}, "nvlink"),
    ],
)
def test_a_link_that_failed_for_a_time_under_load_takes_a_run_to_clear(kind, fields, code):
    sound = [replace(each, fabric="ok") if isinstance(each, Diagnostics) else each for each in fleet()]
    first = next(each for each in sound if isinstance(each, kind) and each.node == "sim-1")
    middle = len(sound) // 2
    now = sound[middle].time
    flapped = [*sound[:middle], replace(first, time=now, **fields), replace(first, time=now), *sound[middle:]]
    assert causes(signed(flapped, health(sound))) == {"sim-1": [(code, "fix")]}
    assert causes(signed(flapped, sound)) == {}


def test_a_swapped_card_passes_once_it_is_tested():
    repaired = with_card(only("sim-3", fleet()), "sim-3", 0, "NEW")
    untested = signed(fleet(*FAULTY), health(repaired)).nodes["sim-3"]
    assert [(each.code, each.severity) for each in untested.causes] == [("not_checked", "error")]
    assert "is new there, and has not been tested with gemm" in untested.reasons[0]
    node = signed(fleet(*FAULTY), health(repaired), repaired).nodes["sim-3"]
    assert node.verdict == "pass"
    assert [(each.run, each.gpu, each.was, each.now) for each in node.swaps] == [(1, 0, card("sim-3", 0).serial, "NEW")]


def test_a_card_that_computed_wrongly_takes_its_record_to_another_node():
    moved = with_card(with_card(fleet(), "sim-4", 6, card("sim-3", 0)), "sim-3", 0, card("sim-4", 6))
    summary = signed(fleet(*FAULTY), moved)
    assert causes(summary) == {"sim-4": [("wrong_results", "replace")]}
    assert summary.nodes["sim-4"].causes[0].gpus[0].gpu == 6
    assert "the card is now sim-4 GPU 6" in summary.nodes["sim-4"].reasons[0]


def test_a_card_comes_back_with_its_record_and_the_node_that_gave_one_up_is_unchecked():
    taken_out = with_card(only("sim-3", fleet()), "sim-3", 0, "NEW")
    assert causes(signed(fleet(*FAULTY), taken_out, fleet())) == {"sim-3": [("wrong_results", "replace")]}
    borrowed = with_card(only("sim-3", fleet()), "sim-3", 0, card("sim-4", 6))
    found = causes(signed(fleet(*FAULTY), borrowed))
    assert ("sim-3" in found, found["sim-4"]) == (False, [("not_checked", "retest")])


def test_a_renamed_node_keeps_its_history():
    renamed = [replace(each, node="spare") if each.node else each for each in health(only("sim-2", fleet()))]
    summary = signed(fleet(*FAULTY), renamed)
    assert list(summary.nodes) == ["sim-1", "sim-3", "sim-4", "spare"]
    assert (causes(summary)["spare"], summary.nodes["spare"].swaps) == ([("slow_gpu", "replace")], ())


def test_a_lone_retest_is_held_to_the_first_runs_fleet():
    """All its GPUs train slowly alike, and training has no reference."""
    slow = [
        replace(each, rate=each.rate * 0.8) if each.kind == "rate" and each.bench == "bert" else each
        for each in only("sim-1", fleet())
    ]
    assert build_report(folded(slow)).verdict == "pass"
    assert [code for code, _ in causes(signed(fleet(), slow))["sim-1"]] == ["slow_node"]


@pytest.mark.parametrize("alone", [False, True], ids=["in a fleet", "delivered alone"])
def test_a_retest_cannot_pass_with_a_dead_port_or_without_a_gpu(alone):
    first = only("sim-1", fleet()) if alone else fleet()
    later = health(only("sim-1", fleet()))
    dead = {"status": "down", "state": "DOWN, Polling", "link_gbit": None, "link_downed": 0}
    port_down = [replace(e, **dead) if isinstance(e, Port) and e.port == "mlx5_2:1" else e for e in later]
    counts = {"gpu_count": 7, "pci_gpu_count": 7}
    seven = [replace(e, **counts) if isinstance(e, Node) else e for e in later if getattr(e, "gpu", 0) != 7]
    for broken, code in ((port_down, "rdma_port"), (seven, "gpu_missing")):
        node = signed(first, broken, broken).nodes["sim-1"]
        assert (node.verdict, node.causes[0].code) == ("fail", code)
        assert signed(first, broken, only("sim-1", fleet())).verdict == "pass"
    assert signed(first, port_down, later).verdict == "pass"
    assert causes(signed(first, seven, later))["sim-1"] == [("not_checked", "retest")]


def test_a_node_that_was_never_tested_does_not_pass_on_health():
    down = Node(time=fleet()[0].time, node="sim-4", status="down", simulated=True)
    first = [*(each for each in fleet(select="gemm") if each.node != "sim-4"), down]
    assert signed(first, health(fleet())).nodes["sim-4"].verdict == "fail"
    assert signed(first, only("sim-4", fleet())).verdict == "pass"


def test_time_that_was_lost_takes_a_whole_run():
    damaged = [*fleet(), Gap(time=fleet()[-1].time, node="sim-1", message="A frame is damaged.", code="damaged")]
    for later, verdict in ((health(fleet()), "fail"), (fleet(select="gemm"), "fail"), (fleet(), "pass")):
        assert signed(damaged, later).verdict == verdict


def test_every_format_shows_the_standing():
    waiver = Waiver(code="wrong_results", reason="<agreed>", nodes=frozenset({"sim-3"}))
    expected = Expectation(allow_simulated=True, allow_not_comparable=True, waivers=(waiver,))
    summary = signed(fleet(*FAULTY), with_card(only("sim-1", fleet()), "sim-1", 3, "NEW"), expected=expected)
    shown = {style: render(summary, style) for style in FORMATS if style != "ticks"}
    assert shown["nodes"].split() == ["sim-2"]
    assert 'failures="1"' in shown["junit"]
    for style in ("text", "md", "html"):
        for words in ("3 of 4 nodes pass", "run 1: fail (pcie_degraded); run 2: pass", "NEW", "agreed", f"{1:064x}"):
            assert words in shown[style], style
    assert "<agreed>" not in shown["html"]
    assert {"run", "history", "swap", "node"} <= {row["kind"] for row in csv.DictReader(io.StringIO(shown["csv"]))}
    parts = list(csv.DictReader(io.StringIO(shown["inventory"])))
    gpus = {(row["node"], row["gpu"]): row["serial"] for row in parts if row["kind"] == "gpu"}
    assert (len(gpus), gpus["sim-1", "3"]) == (8 * NODES, "NEW")
    assert {row["name"] for row in parts if row["kind"] == "adapter"} >= {"mlx5_0", "mlx5_2"}


def test_a_hosts_faults_are_cleared_by_a_later_look_that_finds_none():
    faulty = fleet("dimm@sim-1", "adapter@sim-2:0", "mount@sim-3", "aer@sim-4")
    assert len(causes(signed(faulty, health(faulty)))) == NODES
    # PCIe errors may come only under load.
    assert causes(signed(faulty, health(fleet()))) == {"sim-4": [("pcie_errors", "fix")]}
    assert causes(signed(faulty, fleet())) == {}
