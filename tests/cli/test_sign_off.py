"""`report` of several recordings, `--format inventory` and `--redact`, through the command."""

import hashlib
import json
import re

import pytest
from msgspec.structs import replace

from tests.analysis.test_sign_off import FAULTY, fleet, only
from tests.harness import ROOT, assert_refused
from tests.recording.test_formats import record
from tests.stories import folded
from workbench.analysis.report import build_report
from workbench.analysis.sign_off.standing import RecordedRun, sign_off
from workbench.protocol.events import Device, Gpu, Job, Node, Port, Run
from workbench.reports.formats import FORMATS, render
from workbench.reports.redaction import redacted


def later(events):
    return [replace(each, time=each.time + 86400) for each in events]


@pytest.fixture
def runs(bench):
    (folder := bench.folder / "runs").mkdir()
    record(folder / "z-delivery.parquet", [fleet(*FAULTY)])
    record(folder / "a-retest.parquet", [later(only("sim-1", fleet()))])
    return folder


def test_a_folder_or_its_files_give_one_summary(bench, runs):
    done = bench.run("report", runs, "--json")
    summary = json.loads(done.stdout)
    assert (done.code, summary["kind"], summary["verdict"]) == (0, "summary", "fail")
    delivery = runs / "z-delivery.parquet"
    assert summary["runs"][0]["sha256"] == hashlib.sha256(delivery.read_bytes()).hexdigest()
    assert [node["verdict"] for node in summary["nodes"].values()] == ["pass", "fail", "fail", "pass"]
    gated = bench.run("report", *sorted(runs.iterdir()), delivery, "--json", "--fail-on", "wrong_results")
    assert (gated.code, json.loads(gated.stdout)) == (1, summary)
    assert bench.run("report", runs, "--fail-on", "pcie_degraded").code == 0


def test_what_cannot_be_joined_is_refused(bench, runs):
    assert_refused(bench.run("report", runs, "--since", "1h"), 2, "--since works on one recording")
    assert_refused(bench.run("report", runs, ROOT / "recordings" / "sample-quick-cpu.parquet"), 2, "is simulated")
    (runs / "cut.parquet").write_bytes((runs / "a-retest.parquet").read_bytes()[:5000])
    assert_refused(bench.run("report", runs), 2, "cut.parquet is truncated")


def private_fleet():
    """Its names are a word of our own, a prefix of another name, a full host name and an address."""
    names = {"sim-1": "gpu", "sim-2": "node-1", "sim-3": "node-10.lab.acme.example", "sim-4": "10.1.2.3:7600"}
    failure = "OSError at /scratch/mallory/train.py: ssh carol@login7.acme.example, [fd00::17]:29500, 192.168.7.9:80"
    process = {"process_ids": (7,), "process_mem_bytes": (1 << 31,), "process_names": ("alice_train",)}
    events = []
    for each in fleet(*FAULTY, "port@sim-4:0"):
        changes = {"node": names.get(each.node)}
        if hasattr(each, "nodes"):
            changes["nodes"] = tuple(names[name] for name in each.nodes)
        if isinstance(each, Node):
            number = each.node[-1]
            changes |= {"hostname": f"rack{number}.acme.example", "address": f"172.16.0.{number}:7600"}
            changes |= {"env": (f"NCCL_COMM_ID=rack{number}:29400",)}
        elif isinstance(each, Port):
            changes["guid"] = f"a088c20300{each.node[-1]}{each.port[5]}beef"
        elif isinstance(each, Job) and (each.bench, each.status, each.node) == ("bert", "ok", "sim-2"):
            changes |= {"status": "failed", "message": failure}
        elif isinstance(each, Gpu) and each.node == "sim-1":
            changes |= process | {"process_users": ("alice",)}
        events.append(replace(each, **changes))
    private = {
        "node-1",
        "node-10",
        "acme",
        "10.1.2.3",
        "mallory",
        "carol",
        "login7",
        "fd00",
        "192.168",
        "172.16",
        "alice",
    }
    private |= {f"rack{number}" for number in range(1, 5)} | {each.guid for each in events if isinstance(each, Port)}
    return events, private | {mark for each in events if isinstance(each, Device) for mark in (each.serial, each.uuid)}


def test_no_format_shows_what_is_private():
    events, private = private_fleet()
    state = folded(events)
    unnamed = [replace(each, purpose="health") if isinstance(each, Run) else each for each in later(events)]
    summary = sign_off(
        [RecordedRun("/home/alice/a.parquet", "0", state), RecordedRun("rack1.parquet", "1", folded(unnamed))]
    )
    for report in (build_report(state), summary):
        safe = redacted(report, state)
        shown = {"json": repr(safe)} | {
            style: render(safe, style, checks=True) for style in FORMATS if style != "ticks"
        }
        assert {(style, word) for style, text in shown.items() for word in private if word in text} == set()
        assert safe == redacted(report, state)
        assert list(safe.nodes) == [f"machine-{number}" for number in range(1, 5)]
        assert [node.verdict for node in safe.nodes.values()] == [node.verdict for node in report.nodes.values()]
        assert re.search(r"machine-4 GPU 0 gave .*wrong result", shown["text"])
        assert {"gpu", "adapter"} <= {line.split(",")[1] for line in shown["inventory"].splitlines()}
    assert {word for word in private if word in repr(build_report(state))} == private


def test_health_and_accept_print_nothing_private(bench):
    agent = bench.agent("secret-name", "--simulate", "1x2")
    for command in (
        ["health", "--checks"],
        ["accept", "--smoke", "--select", "gemm", "--no-record", "--html", "a.html"],
    ):
        done = bench.run(*command, "--nodes", agent.address, "--redact", "--json")
        assert done.report["nodes"].keys() == {"node-1"}
        assert not re.search(r"secret-name|127\.0\.0\.1|SIM\d|GPU-\w{8}", done.stdout)
    assert not re.search(r"secret-name|127\.0\.0\.1", (bench.folder / "a.html").read_text())
