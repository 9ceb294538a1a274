"""One verdict for each node, and the gates that rest on it."""

from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from tests.analysis.simulated import simulate
from tests.analysis.test_comparison import compared, fleet
from tests.analysis.test_findings import pairwise
from tests.harness import shared
from tests.stories import START, folded, job, metric_job, opening
from workbench.analysis.checks.site.expectation import Expectation
from workbench.analysis.checks.site.known_good import expectation_from
from workbench.analysis.gates import findings_gate, ratio_gate
from workbench.analysis.node_names import fold_names
from workbench.analysis.report import build_report
from workbench.fleet.node_files import parse_nodes
from workbench.importers import import_events
from workbench.protocol.events import Benchmark, Checksum, Gpu, Mimic, Node, Run
from workbench.reports.formats import render

END = Run(time=START + 99, run="r", status="finished", suite="s")


def report_of(events, **expected):
    return build_report(folded(events), expected=Expectation(**expected) if expected else None)


def test_a_healthy_run_passes_and_says_what_was_not_checked():
    report = report_of([*fleet(x=(9, 9, 9)), END])
    assert (report.verdict, report.nodes["a"].action, report.nodes["a"].reasons) == ("pass", None, ())
    assert "speed against a reference" in report.nodes["a"].unchecked
    assert findings_gate(report, {"any"}).exit_code == 0


def test_the_real_healthy_run_passes_every_gate():
    report = report_of(import_events(shared("milabench/8xA100.zip")))
    assert (report.verdict, findings_gate(report, {"any"}).exit_code) == ("pass", 0)


def test_a_crashed_job_fails_its_node_and_every_gate():
    report = report_of([*fleet(x=(9, 9, 9), y=(9, 9, None)), END], rates={"x": 8})
    assert [(node.verdict, node.action) for node in report.nodes.values()] == [("pass", None)] * 2 + [
        ("fail", "retest")
    ]
    assert [node.verdict for node in report.acceptance.nodes.values()] == ["PASS", "PASS", "FAIL"]
    assert [findings_gate(report, {code}).exit_code for code in ("any", "slow_gpu", "xid")] == [1, 2, 0]


def test_uncorrected_ecc_errors_fail_an_expectation_that_the_rates_meet():
    ecc = Gpu(time=START, node="b", gpu=0, status="ok", ecc_uncorrected=2)
    assert report_of([*fleet(x=(9, 9, 9)), ecc, END], rates={"x": 8}).acceptance.nodes["b"].verdict == "FAIL"


@pytest.mark.parametrize("events", [opening({"x": 1}), [*opening({"x": 1}), *job("x", [], status="skipped"), END]])
def test_a_gate_does_not_pass_a_run_that_measured_nothing(events):
    gate = findings_gate(report_of(events), {"any"})
    assert (gate.exit_code, gate.messages) == (2, ("--fail-on cannot judge: nothing was measured.",))


@pytest.mark.parametrize(
    ("link", "verdict"),
    [
        ({"node": "z", "status": "down"}, "fail"),
        ({"node": "b", "status": "stale", "time": START + 80}, "fail"),
        ({"node": "b", "status": "stale", "time": START + 97}, "pass"),
    ],
)
def test_a_node_that_never_answered_or_stayed_silent_fails(link, verdict):
    report = report_of([*fleet(x=(9, 9, 9)), Node(**{"time": START, "address": link["node"]} | link), END])
    assert report.nodes[link["node"]].verdict == verdict


def test_a_lost_gpu_is_charged_to_its_node():
    report = build_report(simulate(8, "lost@sim-3:5", seconds=300))
    assert report.failed_nodes() == ["sim-3"]
    assert [(cause.code, cause.action) for cause in report.nodes["sim-3"].causes] == [("gpu_lost", "replace")]
    assert {result.status for result in report.benchmarks.values()} == {"ok"}
    assert report.failed
    score = report.score
    assert (score.weight_covered, score.complete, score.broken_nodes) == (score.weight_total, False, ("sim-3",))


def test_eight_capped_gpus_are_one_cause_and_the_slow_node_names_it():
    report = build_report(simulate(4, "power@sim-2", seconds=45))
    [cause] = report.nodes["sim-2"].causes
    assert (cause.code, cause.severity, cause.action, len(cause.gpus)) == ("power_throttle", "error", "fix", 8)
    assert "250 W" in next(each.message for each in report.findings if each.code == "slow_node")
    assert render(report, "nodes") == "sim-2\n"
    suite = ElementTree.fromstring(render(report, "junit").encode()).find("testsuite")
    assert [case.get("name") for case in suite if case.find("failure") is not None] == ["sim-2"]


@pytest.mark.parametrize(
    ("digests", "actions"), [("aaa", {}), ("aba", {1: "replace"}), ("ab", {0: "retest", 1: "retest"})]
)
def test_the_minority_of_checksums_is_wrong_and_a_tie_is_retested(digests, actions):
    events = opening({"burn": 0})
    for gpu, digest in enumerate(digests):
        start, end = job("burn", [], gpu=gpu)
        events += [start, Checksum(time=START, node="a", bench="burn", job=start.job, check="c", digest=digest), end]
    assert {each.gpu: each.action for each in report_of(events).findings} == actions


def latencies(*values):
    jobs = [
        metric_job("m", "latency", [v] * 6, nodes=(n,), unit="s", higher_is_better=False)
        for n, v in zip("abc", values, strict=True)
    ]
    return [*opening({"m": 0}, "abc"), *(event for each in jobs for event in each), END]


def test_expectations_hold_a_metric_in_its_own_direction():
    events = latencies(0.2, 0.2, 0.205)
    assert report_of(events, metrics={"m/latency": 0.202}).failed_nodes() == ["c"]
    assert report_of(events, metrics={"m/other": 1}).failed_nodes() == ["a", "b", "c"]
    assert expectation_from(report_of(events), folded(events), 0.1).metrics == {"m/latency": 0.2255}


def test_a_written_expectation_passes_its_own_run_on_a_node_with_two_models():
    mixed = Node(time=START, node="a", status="up", boot="b", gpu_count=2, gpu_model="A100, H100")
    state = folded([*opening({"x": 1}), mixed, *job("x", [100] * 6), *job("x", [100] * 6, gpu=1), END])
    assert build_report(state, expected=expectation_from(build_report(state), state, 0.05)).verdict == "pass"


def test_a_weight_on_what_gives_no_rate_stays_out_of_the_score():
    report = report_of([*opening({"x": 1, "m": 3}), *job("x", [99]), *metric_job("m", "latency", [1]), END])
    assert (report.score.value, report.score.complete, report.score.weight_total) == (pytest.approx(100), True, 1)
    assert report.problems == ("m has a weight, but its workload gives no rate, so it stays out of the Score.",)


def unweighted(events):
    return [replace(e, weight=0.0) if isinstance(e, Benchmark) else e for e in events]


def without_node(events, node):
    return [replace(e, nodes=("a", "b")) if isinstance(e, Run) else e for e in events if e.node != node]


@pytest.mark.parametrize(
    ("base", "new", "culprit"),
    [
        (pairwise("abcdef", lambda pair: False), pairwise("abcdef", lambda pair: "d" in pair), "d in p/"),
        (fleet(x=(99, 99, 99)), without_node(fleet(x=(99, 50, 99)), "c"), "b GPU 0 in x"),
        (unweighted(fleet(x=(99, 99, 99))), unweighted(fleet(x=(99, 9, 99))), "b GPU 0 in x"),
        ([*opening({"x": 1}), *job("x", [99] * 6)], [*opening({"x": 1}), *job("x", [0] * 6)], "x"),
        (latencies(1, 1, 1), latencies(1, 1, 2), "c GPU 0 in m/latency"),
        (latencies(1, 1, 1), latencies(2, 2, 2), "m/latency"),
    ],
    ids=["pairwise", "smaller fleet", "weight 0", "rate 0", "one latency", "every latency"],
)
def test_fail_below_names_what_regressed(base, new, culprit):
    assert ratio_gate(compared(base, base), 0.95).exit_code == 0
    gate = ratio_gate(compared(base, new), 0.95)
    assert gate.exit_code == 1
    assert culprit in gate.messages[-1]


def test_compare_sees_mimic():
    def mimic(time_us):
        start, *rest = job("m", [], gpu=None, nodes=("a", "b"))
        return [
            *opening({"m": 0}, "ab"),
            start,
            Mimic(time=START, node="a", bench="m", job=start.job, model="net", mimic_us=time_us),
            *rest,
        ]

    [ratio] = compared(mimic(100), mimic(200)).metrics
    assert (ratio.metric, ratio.ratio, ratio.verdict) == ("mimic_us", 0.5, "slower")


def test_a_docker_image_does_not_make_a_drop_incomparable():
    def run(image, rate):
        config = f'{{"definition": "accelerate_opt", "docker_image": "{image}"}}'
        return [replace(e, config=config) if isinstance(e, Benchmark) else e for e in fleet(x=(rate,) * 3)]

    assert compared(run("a", 100), run("b", 50)).benchmarks["x"].verdict == "slower"


@pytest.mark.parametrize(
    ("names", "folded_names"),
    [
        ("n1 n2 n3 n7 login", "login,n[1-3,7]"),
        ("g08 g09 g10", "g[08-10]"),
        ("r1n9.ib r1n10.ib r2n1.ib", "r1n[9-10].ib,r2n1.ib"),
    ],
)
def test_folded_names_are_a_host_list(names, folded_names):
    assert fold_names(names.split()) == folded_names
    assert {address.host for address in parse_nodes(folded_names)} == set(names.split())
