"""The accept suite on simulated fleets. The rules see only the events."""

from dataclasses import replace

import msgspec
import pytest

from tests.analysis.simulated import simulate
from tests.stories import START, folded, job, metric_job, opening
from workbench.analysis.gates import findings_gate
from workbench.analysis.report import build_report
from workbench.protocol.errors import InputError
from workbench.protocol.events import Benchmark, Device, Gpu, Node, Port, Run
from workbench.reports.formats import render
from workbench.scheduler.duration import expected_seconds
from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.schedule import NodeResources
from workbench.session.reference_file import read_reference
from workbench.suite.loading import load_suite

ACCEPT = plan_run(load_suite("accept"))
CAUSES = {
    "thermal": ("thermal_throttle", "fix"),
    "power": ("power_throttle", "fix"),
    "pcie": ("pcie_degraded", "fix"),
    "slow": ("slow_gpu", "replace"),
    "memory": ("slow_gpu", "replace"),
    "lost": ("gpu_lost", "replace"),
    "ecc": ("ecc", "fix"),
    "remap": ("row_remap", "replace"),
    "nvlink": ("nvlink", "fix"),
    "port": ("rdma_port", "fix"),
    "link": ("slow_link", "fix"),
    "corrupt": ("wrong_results", "replace"),
}
NODE_OF = {kind: f"sim-{2 * number}" for number, kind in enumerate(CAUSES, 1)}


def accept(nodes, *faults, plan=ACCEPT, seed=0):
    return build_report(simulate(nodes, *faults, seed=seed, seconds=300, plan=plan))


@pytest.fixture(scope="module")
def delivery():
    return accept(32, *(f"{kind}@{node}:3" for kind, node in NODE_OF.items()))


def test_exactly_the_faulty_nodes_fail_each_with_its_cause_and_action(delivery):
    found = {name: [(c.code, c.action) for c in node.causes] for name, node in delivery.nodes.items() if node.causes}
    assert found == {NODE_OF[kind]: [cause] for kind, cause in CAUSES.items()}
    assert render(delivery, "nodes").split() == list(NODE_OF.values())


def test_a_failed_node_is_kept_out_of_the_network_tests(delivery):
    [members] = {row.nodes for row in delivery.collectives if row.bench == "allreduce-fleet"}
    kept_out = set(delivery.nodes) - set(members)
    assert kept_out == {node for kind, node in NODE_OF.items() if kind not in ("power", "slow", "memory")}
    assert all("rails" in delivery.nodes[node].unchecked for node in kept_out)


def test_the_page_for_the_vendor_identifies_each_part(delivery):
    page = render(delivery, "html")
    [gpu] = delivery.nodes[NODE_OF["remap"]].causes[0].gpus
    assert gpu.gpu == 3
    for identity in (gpu.serial, gpu.uuid, gpu.pci_bus_id):
        assert page.index(identity) < page.index("sim-[1,3,5,7,9,11,13,15,17,19,21,23,25-32]")


def test_a_fleet_that_is_bad_throughout_fails_by_the_reference_alone():
    report = accept(3, "memory@sim-1", "memory@sim-2", "memory@sim-3")
    assert [[cause.code for cause in node.causes] for node in report.nodes.values()] == [["below_reference"]] * 3
    assert len(report.failed_nodes()) == 3


def test_healthy_fleets_pass():
    assert [accept(4, seed=seed).verdict for seed in range(20)].count("pass") >= 19


def test_it_is_planned_for_eight_minutes_whatever_the_size():
    nodes = [NodeResources(f"n{number}", tuple(range(8)), on_cpu=False) for number in range(256)]
    assert expected_seconds(ACCEPT, nodes[:4]) == expected_seconds(ACCEPT, nodes)
    assert 420 < expected_seconds(ACCEPT, nodes) <= 480


def test_port_counters_name_the_slow_port():
    events = opening({"rails": 0}, "abc")
    events = [msgspec.structs.replace(e, definition="rails") if isinstance(e, Benchmark) else e for e in events]
    for node in "abc":
        for gpu in range(4):
            gb_s = 20 if (node, gpu) == ("b", 2) else 48
            events += metric_job("rails", "rail_gb_s", [gb_s] * 5, gpu=gpu, nodes=(node,))
            port = {"port": f"mlx5_{gpu}:1", "status": "up", "link_gbit": 400.0, "tx_bytes_s": gb_s * 1e9}
            events.append(Port(time=START, node=node, **port))
    [finding] = build_report(folded(events)).findings
    assert (finding.code, finding.node, finding.gpu) == ("slow_link", "b", 2)
    assert "mlx5_2:1 carried 42%" in finding.message


class TestReferenceFile:
    @pytest.fixture
    def read(self, tmp_path):
        def read(text):
            (tmp_path / "mine.yaml").write_text(text)
            return read_reference(tmp_path / "mine.yaml")

        return read

    @pytest.mark.parametrize(
        ("text", "faults", "verdict"),
        [
            ("A100: {memory_gb_s: 2400}", (), "fail"),
            ("pci:20B2: {gemm_tflops/dtype=fp64: 22}", (), "warn"),
            ("H100: {memory_gb_s: 2400}", (), "pass"),
            ("A100: {memory_gb_s: 0}", ("memory@sim-1",), "pass"),
            ("A100 80GB: {gemm_tflops/dtype=fp64: 1}\nA100: {memory_gb_s: 2400}", (), "fail"),
            ("pci:20b2: {gemm_tflops/dtype=fp64: 1}\nA100: {memory_gb_s: 2400}", (), "fail"),
            ("Simulated A100: {memory_gb_s: 1}\nA100 80GB: {memory_gb_s: 2400}", (), "fail"),
            ("A100: {memory_gb_s: 2400}\nA100 80GB: {memory_gb_s: 1500}", (), "pass"),
        ],
    )
    def test_its_figures_add_to_and_replace_the_shipped_ones(self, read, text, faults, verdict):
        run = msgspec.structs.replace(ACCEPT.run, reference=msgspec.json.encode(read(text)).decode())
        assert accept(1, *faults, plan=replace(ACCEPT, run=run)).verdict == verdict

    @pytest.mark.parametrize(
        ("text", "words"),
        [
            ("A100: {memory_gbs: 2400}", "memory_gb_s"),
            ("A100: {memory_gb_s: fast}", "plain number"),
            ("A100: {memory_gb_s: -5}", "plain number"),
            ("A100: {gemm_tflops: 250}", "differs by type"),
            ("A100: {gemm_tflops/bf16: 250}", "dtype=bf16"),
            ("A100: {gemm_tflops/dtype=bf17: 250}", "bf16"),
            ("memory_gb_s: 2400", "GPU's name"),
        ],
    )
    def test_a_mistake_is_named(self, read, text, words):
        with pytest.raises(InputError, match=words):
            read(text)


def accepted(*events, config="{}"):
    """Of a suite with the tests x and y, of which only x is selected. The nodes a and b have two GPUs each."""
    run = Run(time=START, run="r", status="running", suite="s", nodes=("a", "b"), purpose="accept")
    entries = [
        Benchmark(time=START, bench=name, position=place, weight=0, enabled=True, selected=name == "x", config=config)
        for place, name in enumerate("xy")
    ]
    nodes = [Node(time=START, node=name, status="up", boot=name, gpu_count=2) for name in "ab"]
    readings = [Gpu(time=START, node=name, gpu=0, status="ok") for name in "ab"]
    end = msgspec.structs.replace(run, time=START + 99, status="finished")
    return build_report(folded([run, *entries, *nodes, *readings, *job("x", [9] * 6), *events, end]))


ON_B = job("x", [9] * 6, nodes=("b",))


def devices(*usable):
    return [Device(time=START, node="b", gpu=gpu, usable=each) for gpu, each in enumerate(usable)]


@pytest.mark.parametrize(
    ("events", "code", "words"),
    [
        ([], "not_checked", "gave no figure"),
        (job("x", [], nodes=("b",), status="skipped"), "not_checked", "gave no figure"),
        ([*devices(False, False), *ON_B], "not_checked", "tested on its CPUs"),
        ([Node(time=START, node="b", status="up", boot="c", gpu_count=0), *ON_B], "gpu_missing", "shows no GPU"),
    ],
)
def test_a_node_whose_gpus_were_not_tested_does_not_pass(events, code, words):
    report = accepted(*events)
    [cause] = report.nodes["b"].causes
    assert (report.failed_nodes(), cause.code) == (["b"], code) and words in cause.summary
    assert findings_gate(report, {"any"}).exit_code == 1
    assert accepted(*events, config=None).verdict == "pass"  # as a viewer sees it


def test_a_pass_names_the_tests_and_gpus_that_were_left_out():
    report = accepted(*devices(True, False), *ON_B)
    assert report.verdict == "pass"
    assert {"GPUs that its agent may not use", "y"} <= set(report.nodes["b"].unchecked)


def test_a_network_test_that_lacks_a_partner_does_not_ask_for_more_nodes():
    assert "Only 1 of the 2 nodes can take part" in render(accept(2, "ecc@sim-2:0"), "md")
