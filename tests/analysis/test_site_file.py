"""The site's file, from its text to the verdict."""

import pytest
from msgspec.structs import replace

from tests.analysis.test_health_rules import HOT, diagnostics, node, samples
from tests.stories import START, folded
from workbench.analysis.checks.site.known_good import expectation_from
from workbench.analysis.gates import findings_gate
from workbench.analysis.report import build_report
from workbench.analysis.views.verdicts_now import verdicts_now
from workbench.protocol.errors import InputError
from workbench.protocol.events import Host, Port, Run
from workbench.protocol.times import local_time
from workbench.protocol.xids import xid_alert
from workbench.reports.formats import render
from workbench.session.expectation_file import expectation_text, read_expectation

CAPPED = {"power_limit_w": 550.0}


@pytest.fixture
def site(tmp_path):
    def read(text):
        (tmp_path / "site.yaml").write_text(text)
        return read_expectation(tmp_path / "site.yaml")

    return read


def machine(readings=None, *, device=None, links=18, ports=(400.0, 400.0, 100.0), driver="580.65.06", more=()):
    names = tuple(f"mlx5_{number}" for number in range(len(ports)))
    return folded(
        [
            *node(device={"mem_total_bytes": 85_520_809_984} | (device or {}), driver=driver, rdma_devices=names),
            *samples(*[readings or {}] * 9),
            *diagnostics({"nvlinks_up": links}),
            *(
                Port(time=START, node="a", port=f"{name}:1", status="up", link_gbit=gbit)
                for name, gbit in zip(names, ports, strict=True)
            ),
            *more,
        ]
    )


def found(state, expected):
    report = build_report(state, expected=expected)
    return report.verdict, [each.code for each in report.findings]


NARROW = {"readings": {"pcie_width": 8}, "device": {"max_pcie_width": 8}}
OLD_SLOT = {"readings": {"pcie_gen": 4}, "device": {"max_pcie_gen": 4}}
LESSER = [
    ("pcie_width: 16", "pcie_width: 8", NARROW, "pcie_degraded"),
    ("pcie_gen: 5", "pcie_gen: 4", OLD_SLOT, "pcie_degraded"),
    ("power_limit_w: 700", "power_limit_w: 550", {"readings": CAPPED}, "power_throttle"),
    ("nvlinks: 18", "nvlinks: 12", {"links": 12}, "nvlink"),
    ("rdma_ports: {count: 2, gbit: 400}", "rdma_ports: {count: 1, gbit: 400}", {"ports": (400.0,)}, "rdma_port"),
    ("rdma_ports: {count: 2, gbit: 400}", "rdma_ports: {count: 2, gbit: 200}", {"ports": (200.0, 200.0)}, "rdma_port"),
    ("gpu_memory_gib: 79", "gpu_memory_gib: 40", {"device": {"mem_total_bytes": 40 << 30}}, "mismatch"),
    ("driver: 580", 'driver: "58.1"', {"driver": "58.1.2"}, "mismatch"),
]


@pytest.mark.parametrize(("more", "this_much", "built", "code"), LESSER)
def test_less_fails_a_node_and_this_much_is_no_finding(site, more, this_much, built, code):
    state = machine(**built)
    verdict, codes = found(state, site(f"hardware: {{{more}}}"))
    assert (verdict, set(codes)) == ("fail", {code})
    assert found(state, site(f"hardware: {{{this_much}}}")) == ("pass", [])
    groups = f"groups: [{{nodes: b, gpu_count: 9}}, {{nodes: [a], hardware: {{{this_much}}}}}]"
    assert found(state, site(f"hardware: {{{more}}}\n{groups}")) == ("pass", [])


def test_what_is_written_from_a_good_node_passes_it_and_fails_each_lesser_one(site):
    good = machine()
    expected = site(expectation_text(expectation_from(build_report(good), good)))
    assert found(good, expected) == ("pass", [])
    assert [found(machine(**built), expected)[0] for _, _, built, _ in LESSER] == ["fail"] * len(LESSER)
    with pytest.raises(InputError, match="a did not pass"):
        expectation_from(build_report(hot := machine(HOT)), hot)


def test_a_limit_holds_for_the_highest_reading(site):
    state = folded([*node(), *samples({"temp_c": 70.0}, {"temp_c": 86.0}, {"temp_c": 60.0})])
    assert found(state, site("limits: {temp_c: 86}")) == ("pass", [])
    report = build_report(state, expected=site("limits: {temp_c: 85, fan_pct: 90}"))
    [finding] = report.findings
    assert (report.verdict, finding.code, finding.start, finding.ongoing) == ("fail", "over_limit", START + 1, False)
    assert "the limit on fan_pct" in report.nodes["a"].unchecked
    assert found(machine(), site("limits: {nvlinks_up: 17}")) == ("fail", ["over_limit"])


@pytest.mark.parametrize(
    ("severity", "verdict"), [("xid/63: info", "pass"), ("xid: info, xid/63: error", "fail"), ("xid/64: info", "warn")]
)
def test_the_site_sets_a_severity(site, severity, verdict):
    state = machine(more=[replace(xid_alert(0, 63), time=START, node="a")])
    assert found(state, site(f"severity: {{{severity}}}")) == (verdict, ["xid"])


def test_a_waived_finding_shows_its_reason_and_trips_nothing(site):
    today = local_time(START)[:10]
    waiver = f"waivers: [{{code: power_throttle, nodes: a, reason: the old PDU, until: {today}}}]"
    report = build_report(machine(CAPPED), expected=site(waiver))
    assert (report.verdict, report.findings[0].waived, report.notes) == ("pass", "the old PDU", ())
    assert findings_gate(report, {"power_throttle"}).outcome == "passed"
    assert [style for style in ("text", "md", "html") if "the old PDU" not in render(report, style)] == []


@pytest.mark.parametrize(
    ("keys", "note"),
    [
        ("code: power_throttle, until: 2001-01-01", "expired at 2001-01-01 23:59:59"),
        ("code: xid", "is unused"),
        ("code: power_throttle, before: 2001-01-01", "is unused"),
        ("code: power_throttle, nodes: aa", "names none of these nodes. The nearest is a."),
    ],
)
def test_a_waiver_that_does_nothing_is_mentioned(site, keys, note):
    state = machine(CAPPED, more=node("b"))
    report = build_report(state, expected=site(f"waivers: [{{{keys}, reason: r}}]"))
    assert (report.nodes["a"].verdict, note in report.notes[0]) == ("warn", True)


@pytest.mark.parametrize(("age_s", "verdict"), [(600.0, "pass"), (60.0, "fail"), (None, "fail")])
def test_before_waives_only_what_happened_before_then(site, age_s, verdict):
    state = machine(more=[replace(xid_alert(0, 79), time=START, node="a", age_s=age_s)])
    waiver = f"waivers: [{{code: xid, before: {local_time(START - 300)}, reason: reseated}}]"
    assert found(state, site(waiver))[0] == verdict


def test_a_waiver_never_passes_a_node_that_was_not_seen(site):
    state = folded([*node(), replace(xid_alert(0, 79), time=START, node="a")])
    assert found(state, site("waivers: [{code: xid, reason: r}]")) == ("warn", ["not_checked", "xid"])


def test_a_group_without_gpus_is_not_held_to_them(site):
    state = folded([*node("login-1", gpus=0, gpu_model=None), Host(time=START, node="login-1")])
    text = "gpu_count: 8\ngpu_model: H100\nhardware: {driver: 580}\n"
    assert found(state, site(text))[0] == "fail"
    assert found(state, site(text + 'groups: [{nodes: "login-[1-2]", gpu_count: 0}]'))[0] == "pass"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("hardwear: {nvlinks: 18}", '"hardware"'),
        ("hardware: {pcie_widht: 8}", '"pcie_width"'),
        ("hardware: {rdma_ports: {gbits: 400}}", '"gbit"'),
        ("nvlinks: 18", "under hardware"),
        ("hardware: {driver: 570.10}", "in quotes"),
        ("hardware: {mounts: [scratch]}", "full path"),
        ("limits: {temp: 85}", '"temp_c"'),
        ("severity: {gpu_bussy: error}", '"gpu_busy"'),
        ("severity: {xid: warn}", '"warning"'),
        ("waivers: [{code: xid}]", "waiver 1 has no reason"),
        ("waivers: [{code: xid, reason: r, node: a}]", '"nodes"'),
        ("waivers: [{code: xid, reason: r, until: soon}]", "not a date"),
        ("waivers: [{code: xid, reason: r, nodes: 'gpu-[1-4'}]", "bracket"),
        ("waivers: {code: xid, reason: r}", "waivers"),
        ("groups: [{nodes: 'gpu-[4-1]', gpu_count: 0}]", "bad range"),
        ("groups: [{nodes: a, limits: {power: 1}}]", '"power_w"'),
        ("groups: [{gpu_count: 0}]", "nodes"),
        ("hardware: {}", "expects nothing"),
    ],
)
def test_a_mistake_is_refused_with_the_right_word(site, text, words):
    with pytest.raises(InputError, match=words):
        site(text)


@pytest.mark.parametrize(("cool_s", "now"), [(0, "fail"), (5, "fail"), (120, "warn"), (4000, "pass")])
def test_a_watch_tells_now_from_earlier_and_a_run_does_not(cool_s, now):
    events = [*node(), *samples(*[HOT] * 9)]
    events += [replace(samples({})[0], time=START + 8 + cool_s)] if cool_s else []
    watch = build_report(folded(events), live=True)
    assert (watch.verdict, verdicts_now(watch)) == ("fail", {"a": now})
    run = build_report(folded([Run(time=START, run="r", status="running", suite="s"), *events]), live=True)
    assert verdicts_now(run) == {"a": "fail"}
