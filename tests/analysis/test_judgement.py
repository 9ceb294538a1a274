"""What is normal, what evidence may conclude, and what must never pass."""

import random
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from tests.analysis.simulated import simulate
from tests.analysis.test_acceptance import ACCEPT
from tests.analysis.test_health_rules import diagnostics, node, samples
from tests.stories import START, arrivals, folded, job, metric_job, opening
from workbench.analysis.cache import AnalysisCache
from workbench.analysis.checks.site.expectation import Expectation
from workbench.analysis.gates import findings_gate
from workbench.analysis.normal import Normal, normal
from workbench.analysis.report import build_report
from workbench.analysis.views.snapshot import SnapshotBuilder
from workbench.protocol.errors import InputError
from workbench.protocol.events import Benchmark, Checksum, Collective, Device, Gap, Host, Job, Node, Port, Run
from workbench.protocol.simulated_faults import KINDS
from workbench.reports.formats import render
from workbench.reports.strips import strips
from workbench.scheduler.run_plan import plan_run
from workbench.state.fold import State
from workbench.suite.loading import load_suite

END = Run(time=START + 99, run="r", status="finished", suite="s")
H100 = {"model": "NVIDIA H100 80GB HBM3", "pci_device_id": "2330", "default_power_limit_w": 700.0}


def report_of(*parts, **expected):
    events = [event for part in parts for event in part]
    return build_report(folded(events), expected=Expectation(**expected) if expected else None)


def named(report):
    return [(each.code, each.gpu, each.severity, each.action) for each in report.findings]


def suite(gpus, **definitions):
    entries = opening(dict.fromkeys(definitions, 0))
    return [
        *(replace(e, definition=definitions[e.bench], config="{}") if isinstance(e, Benchmark) else e for e in entries),
        *(Device(time=START, node="a", gpu=gpu, **H100) for gpu in range(gpus)),
    ]


def at_full_size(events):
    return [replace(each, config="{}") if isinstance(each, Job) else each for each in events]


def gemm(*tflops, dtype="bf16"):
    jobs = (metric_job("gemm", "gemm_tflops", [value] * 6, gpu=gpu, dtype=dtype) for gpu, value in enumerate(tflops))
    return at_full_size(event for each in jobs for event in each)


def training(*rates):
    return [event for gpu, rate in enumerate(rates) for event in job("train", [rate] * 8, gpu=gpu)]


@pytest.fixture(scope="module")
def reference():
    return report_of(suite(1, gemm="gemm"), gemm(1)).metrics[0].reference


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ({}, None),
        ({"site": 8, "catalogue": 16, "own": 16}, Normal(8, "site")),
        ({"catalogue": 12, "own": 18}, Normal(12, "catalogue")),
        ({"catalogue": 400, "siblings": 200, "peers": 200}, Normal(400, "catalogue")),
        ({"own": 200, "siblings": 400, "peers": 400}, Normal(400, "siblings")),
        ({"catalogue": 2, "peers": 1, "higher_is_better": False}, Normal(1, "peers")),
    ],
)
def test_like_parts_only_raise_what_is_stated(known, expected):
    assert normal(**known) == expected


def test_one_fast_gpu_is_mentioned_and_its_siblings_pass_in_every_test(reference):
    shares = (1.13, 1, 1, 1)
    tests = gemm(*(reference * each for each in shares)), training(*(100 * each for each in shares))
    report = report_of(suite(4, gemm="gemm", train="torchvision"), *tests)
    assert (report.verdict, named(report)) == ("pass", [("fast_gpu", 0, "info", None)])


def test_a_slow_majority_is_named_where_the_reference_agrees_with_the_fast_one(reference):
    report = report_of(suite(4, gemm="gemm"), gemm(reference, *[0.8 * reference] * 3))
    assert [each for each in named(report) if each[0] == "slow_gpu"] == [
        ("slow_gpu", gpu, "error", "replace") for gpu in (1, 2, 3)
    ]


def test_with_no_reference_one_small_lead_fails_nobody():
    report = report_of(suite(4, gemm="gemm"), gemm(57, 50, 50, 50, dtype="fp64"))
    assert named(report) == [("slow_gpu", gpu, "warning", "retest") for gpu in (1, 2, 3)]


def test_a_gpu_that_meets_its_reference_is_not_returned(reference):
    report = report_of(suite(4, gemm="gemm"), gemm(reference, *[1.2 * reference] * 3))
    assert named(report) == [("slow_gpu", 0, "error", "retest")]


@pytest.mark.parametrize(("tested", "severity"), [(False, "error"), (True, "warning")])
def test_slow_training_alone_calls_for_a_retest(reference, tested, severity):
    tests = gemm(*[reference] * 4) if tested else []
    report = report_of(suite(4, gemm="gemm", train="torchvision"), tests, training(100, 100, 100, 70))
    assert named(report) == [("slow_gpu", 3, severity, "retest")]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((0, 0, 0, 900), {3: "error"}),
        ((0, 900, 800, 950), dict.fromkeys((1, 2, 3), "error")),
        ((0, 0, 0, 1), {3: "warning"}),
        ((0, 0), {}),
    ],
)
def test_a_users_count_of_errors_is_held_against_peers_with_none(counts, expected):
    jobs = [metric_job("m", "errors", [n] * 3, gpu=gpu, higher_is_better=False) for gpu, n in enumerate(counts)]
    assert named(report_of(opening({"m": 0}), *jobs)) == [("slow_gpu", *each, "retest") for each in expected.items()]


def test_a_mig_instance_is_no_peer_of_a_whole_card():
    mig = Device(time=START, node="a", gpu=3, mig=True, **H100)
    assert named(report_of(suite(4, train=None), [mig], training(100, 100, 100, 14))) == []


def test_the_verdict_the_hardware_view_and_the_charts_share_one_norm():
    state = folded([*suite(8, train=None), *training(*[60] * 5, *[100] * 3), END])
    results = SnapshotBuilder().results(state, ongoing=False)
    [column], [strip] = results.hardware.columns, strips(results.report)
    shares = [0.6] * 5 + [1.0] * 3
    assert [each.gpu for each in results.report.findings] == [0, 1, 2, 3, 4]
    assert [column.figure("a", gpu).share for gpu in range(8)] == pytest.approx(shares)
    assert sorted(dot.share for dot in strip.dots) == pytest.approx(shares)
    records = [each for each in results.report.nodes["a"].checks if each.check == "train"]
    assert [(each.outcome, each.expected, each.source) for each in records] == [
        ("fault" if share < 1 else "ok", 100, "siblings") for share in shares
    ]


def test_a_cause_explains_only_what_it_overlaps():
    def cause(hot_at):
        hot = [{"throttle_reasons": ("hw_thermal",)} if hot_at <= second < hot_at + 9 else {} for second in range(90)]
        report = report_of(suite(4, train=None), training(50, 100, 100, 100), samples(*hot))
        return next(each.cause for each in report.findings if each.code == "slow_gpu")

    assert (cause(0), cause(60)) == ("thermal_throttle", None)


def again(events):
    first = next(each.job for each in events if isinstance(each, Job))
    return [
        replace(each, job=f"{first}+2", **({"attempt": 2, "retry_of": first} if isinstance(each, Job) else {}))
        for each in events
    ]


def burn(wrong, status="ok"):
    return metric_job("burn", "wrong_results", [0, wrong], status=status, higher_is_better=False)


@pytest.mark.parametrize("status", ["failed", "cancelled", None])
def test_a_clean_attempt_or_repeat_does_not_erase_a_wrong_result(status):
    repeated = [replace(each, job="second") for each in burn(0)]
    for later in (again(burn(0)), repeated):
        report = report_of(suite(1, burn="burn"), burn(3, status), later, [END])
        assert (report.nodes["a"].action, report.nodes["a"].causes[0].code) == ("replace", "wrong_results")
        assert "✓ ok" not in render(report, "text")
        assert [row.value for row in report.metrics if row.metric == "wrong_results"] == [3]


def test_nor_a_wrong_checksum_or_collective():
    def digest(gpu, value):
        start, end = job("burn", [], gpu=gpu)
        return [start, Checksum(time=START, node="a", bench="burn", job=start.job, check="c", digest=value), end]

    peers = digest(1, "a"), digest(2, "a")
    report = report_of(suite(3, burn="burn"), digest(0, "b"), again(digest(0, "a")), *peers, [END])
    assert named(report) == [("wrong_results", 0, "error", "replace")]

    def sweep(wrong):
        start, end = job("c", [], gpu=None)
        row = Collective(time=START, node="a", bench="c", job=start.job, op="x", bytes=4, time_us=1, wrong=wrong)
        return [start, row, end]

    assert report_of(opening({"c": 0}), sweep(2), again(sweep(0)), [END]).verdict == "fail"


@pytest.mark.parametrize(("status", "verdict"), [("failed", "warn"), ("cancelled", "pass")])
def test_a_job_that_died_and_then_passed_leaves_a_warning_and_its_last_speed(status, verdict):
    report = report_of(opening({"x": 1}), job("x", [5] * 6, status=status), again(job("x", [9] * 6)), [END])
    assert (report.verdict, report.benchmarks["x"].perf, report.failed) == (verdict, 9, False)


SOUND = (*node(), *samples({}, {}), *diagnostics({}))


@pytest.mark.parametrize(
    "events",
    [
        [*node(), Gap(time=START, node="a", message="Nothing.", unwatched_s=60.0)],
        [*SOUND, Gap(time=START, node="a", message="Nothing.", unwatched_s=8 * 3600.0)],
        [*SOUND, Gap(time=START, node="a", message="Lost.", count=9)],
        [*SOUND, Gap(time=START, message="Damaged.", code="damaged")],
    ],
)
def test_what_was_not_seen_does_not_pass_any_gate(events):
    report = report_of(events)
    assert (report.verdict, {each.code for each in report.findings}) == ("warn", {"not_checked"})
    assert [findings_gate(report, {code}).exit_code for code in ("any", "xid", "not_checked")] == [2, 2, 1]
    assert ElementTree.fromstring(render(report, "junit").encode()).get("failures") == "1"


def test_a_short_stretch_before_the_agent_started_is_only_listed():
    report = report_of(SOUND, [Gap(time=START, node="a", message="Nothing.", unwatched_s=60.0)])
    assert (report.verdict, "part of the time" in report.nodes["a"].unchecked) == ("pass", True)


def without_gpu(purpose, **inventory):
    events = [replace(e, purpose=purpose) if isinstance(e, Run) else e for e in suite(0, train=None)]
    known = Node(time=START, node="a", status="up", boot="b", gpu_count=0, cpu_slots=1, **inventory)
    return [*events, known, Host(time=START, node="a"), *training(9), END]


def test_accept_fails_a_machine_with_no_gpu_unless_that_is_meant():
    assert named(report_of(without_gpu("accept"))) == [("not_checked", None, "error", "retest")]
    assert report_of(without_gpu("accept", cpu_slots_given=True)).verdict == "pass"
    assert report_of(without_gpu("accept"), gpu_count=0).verdict == "pass"
    assert report_of(without_gpu(None)).verdict == "pass"


@pytest.mark.parametrize(("purpose", "verdict"), [("health", "warn"), ("accept", "fail")])
def test_accelerators_of_another_maker_do_not_pass(purpose, verdict):
    report = report_of(without_gpu(purpose, other_accelerators=("AMD",) * 8, cpu_slots_given=True))
    [finding] = report.findings
    assert (report.verdict, finding.code, "8 × AMD" in finding.message) == (verdict, "gpu_unsupported", True)


def test_one_cause_is_said_once_with_a_remedy_for_all_its_gpus():
    capped = (samples({"power_limit_w": 250.0}, gpu=gpu) for gpu in (0, 1, 2, 5))
    report = report_of(node(gpus=8), *capped)
    [cause] = report.nodes["a"].causes
    assert cause.evidence == ("a GPU 0 had a power limit of 250 W, against its default of 700 W. Likewise GPUs 1-2,5.",)
    assert "nvidia-smi -i 0,1,2,5 -pl 700" in cause.remedy
    assert render(report, "text").splitlines()[-1] == "WARN: 0 of 1 nodes pass, 1 with warnings"


def test_every_format_shows_the_same_records():
    report = report_of(node(), samples({"power_limit_w": 550.0}), diagnostics({}))
    [record] = (each for each in report.nodes["a"].checks if each.check == "power_limit")
    assert (record.outcome, record.observed, record.expected, record.unit, record.source) == (
        "fault",
        550,
        700,
        "W",
        "self",
    )
    for style in ("text", "md", "csv", "html", "junit"):
        shown = render(report, style, checks=True)
        assert all(each.check in shown for each in report.nodes["a"].checks), style
    assert "nvlink_fabric" not in render(report, "text") + render(report, "csv")


def test_a_key_selects_the_acceptance_rules_and_the_files_name_does_not(tmp_path):
    def purpose(name, first_line):
        (tmp_path / name).write_text(f"{first_line}\nx: {{definition: gemm}}")
        return plan_run(load_suite(str(tmp_path / name))).run.purpose

    assert (purpose("accept.yaml", ""), purpose("mine.yaml", "_suite: {rules: accept}")) == (None, "accept")
    with pytest.raises(InputError, match="rules: accept"):
        purpose("mine.yaml", "_suite: {rules: acept}")


@pytest.mark.parametrize("seed", range(4))
def test_a_live_report_ends_as_a_replayed_one_does(seed):
    """Whatever the faults, however late each node's events come, and though ports change their rate afterwards."""
    rng = random.Random(seed)
    faults = [f"{rng.choice(KINDS)}@sim-{number}:{rng.randrange(8)}" for number in rng.sample(range(1, 5), 2)]
    by_source = {}
    simulate(4, *faults, seed=seed, seconds=300, plan=ACCEPT, seen=lambda e: by_source.setdefault(e.node, []).append(e))
    for name in rng.sample(sorted(by_source.keys() - {None}), 3):
        ports = {each.port: each for each in by_source[name] if isinstance(each, Port)}
        by_source[name] += [replace(each, time=2000.0, link_gbit=rng.choice([25.0, 400.0])) for each in ports.values()]
    live, cache = State(), AnalysisCache()
    for number, batch in enumerate(arrivals(seed, by_source.values())):
        is_due = number % 60 == 0 or any(each.time == 2000.0 for each in batch)
        if is_due:
            build_report(live, live=True, analyses=cache.analyses(live, live=True))
        live.apply(batch)
    replayed = folded(sorted((e for events in by_source.values() for e in events), key=lambda e: e.time))
    assert build_report(live, analyses=cache.analyses(live, live=False)) == build_report(replayed)
