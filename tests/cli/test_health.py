"""`health`, `doctor` and `--if-busy`, on real agents with stand-in GPUs."""

import os
import signal
from xml.etree import ElementTree

from tests.harness import assert_refused, free_port, nodes, steady
from tests.standin.driver import GIB, LOST

HW_THERMAL = 0x48


def causes(report, node):
    return [(cause["code"], cause["action"]) for cause in report["nodes"][node]["causes"]]


def test_a_healthy_machine_passes_with_no_torch_and_no_recording(bench, nvml):
    (bench.folder / "torch.py").write_text("open('torch-was-loaded', 'w')")
    health = bench.run("health", "--json", env=nvml.env | {"PYTHONPATH": str(bench.folder)})
    assert (health.code, health.report["verdict"]) == (0, "pass")
    [node] = health.report["nodes"].values()
    assert (node["inventory"]["gpu_count"], node["unchecked"][-1]) == (2, "speed")
    assert not [*bench.folder.rglob("*.parquet"), *bench.folder.glob("torch-was-loaded")]


def test_a_fault_fails_its_node_in_every_format_and_in_the_recording(bench, nvml):
    for gpu in (0, 1):
        nvml.set(gpu, reasons=HW_THERMAL, temp_c=93)
    both = nodes(bench.agent("hot", env=nvml.env), bench.agent("fine"))
    health = bench.run("health", "--nodes", both, "--record", "h.parquet", "--json")
    assert (health.code, causes(health.report, "hot")[0]) == (1, ("thermal_throttle", "fix"))
    assert bench.run("report", "h.parquet", "--json").report == health.report
    assert bench.run("health", "--nodes", both, "--format", "nodes").stdout == f"{both.split(',')[0]}\n"
    junit = ElementTree.fromstring(bench.run("health", "--nodes", both, "--format", "junit").stdout.encode())
    assert [case.get("name") for case in junit.iter("testcase") if case.find("failure") is not None] == ["hot"]


def test_an_unreachable_node_exits_3_unless_another_fails(bench, nvml):
    dead = f"127.0.0.1:{free_port()}"
    both = f"{bench.agent('a', env=nvml.env).address},{dead}"
    health = bench.run("health", "--nodes", both, "--json")
    assert (health.code, causes(health.report, dead)) == (3, [("node_down", "retest")])
    nvml.set(1, remap_failed=1)
    assert bench.run("health", "--nodes", both).code == 1


def test_the_doctor_fails_a_lost_gpu(bench, nvml):
    agent = bench.agent("a", "--watch-only", env=nvml.env)
    nvml.fail(1, LOST)
    doctor = bench.run("doctor", "--nodes", agent.address, "--json")
    [check] = [each for each in doctor.report["checks"] if each["check"] == "health"]
    assert (doctor.code, check["status"]) == (1, "failed")
    assert "GPU 1 was lost" in check["message"]


def test_a_busy_node_follows_if_busy(bench, nvml):
    nvml.set(0, util_pct=0, mem_used_bytes=0)
    nvml.set(1, pid=os.getpid(), process_mem_bytes=30 * GIB)
    busy, idle = bench.agent("busy", env=nvml.env), bench.agent("idle", "--cpu-slots", "1")
    where = (bench.suite(x=steady(stop=2)), "--nodes", nodes(busy, idle), "--no-record", "--json")
    assert bench.run("health", "--nodes", busy.address).code == 0
    assert bench.run("health", "--nodes", busy.address, "--fail-on", "gpu_busy").code == 1
    assert_refused(bench.run("run", *where, "--if-busy", "fail"), 1, "on busy, GPU 1 is in use")

    accepted = bench.run("accept", *where)
    assert (accepted.code, causes(accepted.report, "busy")) == (1, [("gpu_busy", "retest")])
    assert {job["node"] for job in accepted.events("job")} == {"idle"}
    assert accepted.report["score"]["complete"]

    ran = bench.run("run", *where)
    assert (ran.code, {job["node"] for job in ran.events("job")}) == (0, {"busy", "idle"})
    assert [alert["node"] for alert in ran.events("alert", code="busy")] == ["busy"]

    alone = bench.run("accept", "--nodes", busy.address, "--no-record", "--format", "nodes")
    assert (alone.code, alone.stdout) == (1, f"{busy.address}\n")


def test_a_resumed_acceptance_starts_nothing_on_a_node_that_has_become_busy(bench, nvml):
    for gpu in (0, 1):
        nvml.set(gpu, util_pct=0, mem_used_bytes=0)
    agent = bench.agent("a", env=nvml.env)
    first = bench.start("accept", bench.suite(x=steady(stop=999)), "--nodes", agent.address, "--record", "r", "--json")
    first.until("job", status="running")
    first.send(signal.SIGINT)
    first.finish()
    nvml.set(1, pid=os.getpid(), process_mem_bytes=30 * GIB)
    assert_refused(bench.run("accept", "--resume", "r", "--if-busy", "fail"), 1, "GPU 1 is in use")
    resumed = bench.run("run", "--resume", "r", "--json")
    assert resumed.code == 1 and "GPU 1 is in use" in resumed.report["nodes"]["a"]["reasons"][0]
    assert not resumed.events("job", attempt=2, status="running")
