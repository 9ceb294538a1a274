"""What a viewer learns of the time before it connected, from real agents."""

import contextlib
import getpass
import signal
import sys
import time
from datetime import datetime

import pytest

from tests.harness import assert_refused, nodes, steady, wait_for
from tests.released import released_variables
from tests.standin.driver import CRASH, DRIVER, HANG, MISMATCH, StandIn, build
from tests.standin.sysfs import add_pci_device, add_port, log, write
from workbench_agent.telemetry.processes import in_pid_namespace

FAST = ("--interval", 0.1)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def nvml(library, bench):
    with StandIn(library, bench.folder / "nvml", gpus=2) as standin:
        bench.env |= standin.variables
        yield standin


def rounds(nvml, count):
    before = nvml.calls(0, "temp_c")
    wait_for(lambda: nvml.calls(0, "temp_c") >= before + count)


def viewer(bench, *agents, options=()):
    return bench.start("--nodes", nodes(*agents), "--json", "--no-record", *options)


def ended(process):
    process.send(signal.SIGINT)
    return process.finish().report


def found(report):
    return sorted((each["code"], each["severity"], each["gpu"]) for each in report["findings"])


def iso(moment):
    return datetime.fromtimestamp(moment).isoformat()


def test_a_new_viewer_gets_every_signal_at_once_from_an_agent_that_samples_hourly(bench, nvml):
    sysfs, kmsg = bench.folder / "sys", bench.folder / "kmsg"
    port = add_port(sysfs, "mlx5_0")
    for bus in (0x10, 0x18, 0x20):
        add_pci_device(sysfs, bus)
    log(kmsg, "NVRM: Xid (PCI:0000:18:00): 119, Timeout")
    agent = bench.agent("a", "--interval", 3600, "--sysfs", sysfs, "--kmsg", kmsg)
    wait_for(lambda: nvml.calls(0, "temp_c"))
    nvml.set(0, remap_failed=1)
    write(port, counters__symbol_error=4)
    watching = viewer(bench, agent)
    watching.until("diagnostics", gpu=0, remap_failed=True)
    watching.until("port", port="mlx5_0:1", symbol_errors=4)
    assert {("gpu_missing", "error", None), ("row_remap", "error", 0), ("xid", "error", 1)} <= set(
        found(ended(watching))
    )
    assert len(watching.events("alert", code="xid")) == 1
    assert watching.events("device", gpu=0)[0]["card_pcie_width"] == 16


def test_faults_that_were_over_before_a_viewer_came(bench, nvml):
    kmsg = bench.folder / "kmsg"
    kmsg.touch()
    agent = bench.agent("a", *FAST, "--kmsg", kmsg)
    nvml.set(1, reasons=0x48, temp_c=93)
    log(kmsg, "NVRM: Xid (PCI:0000:18:00): 79, GPU has fallen off the bus.")
    nvml.xid(1, 79)
    rounds(nvml, 35)
    nvml.set(1, reasons=0)
    rounds(nvml, 5)
    plain, recalling = viewer(bench, agent), viewer(bench, agent, options=("--since", "10m"))
    connected = plain.until("gpu", 6)[0]["time"]
    assert found(ended(plain)) == [("thermal_throttle", "warning", 1), ("xid", "error", 1)]
    wait_for(lambda: recalling.until("gpu")[-1]["time"] > connected + 0.5)
    report = ended(recalling)
    assert found(report) == [("thermal_throttle", "error", 1), ("xid", "error", 1)]
    assert [len(each.events("alert", code="xid")) for each in (plain, recalling)] == [1, 1]
    assert any("does not reach" in problem for problem in report["problems"])
    assert report["duration_s"] < 300 and "part of the time" in report["nodes"]["a"]["unchecked"]
    forgotten = bench.run("report", "--nodes", agent.address, "--since", "9h", "--until", "8h", "--fail-on", "xid")
    assert forgotten.code == 2 and "gave no reading" in forgotten.stderr


def test_history_outlasts_kill_9_and_replays_as_an_ordinary_recording(bench, nvml):
    options = (*FAST, "--history", bench.folder / "history", "--history-mb", 0.4, "--spool-mb", 0.05)
    first, began = bench.agent("a", *options), time.time()
    nvml.set(1, reasons=0x88)
    rounds(nvml, 30)
    nvml.set(1, reasons=0)
    nvml.xid(0, 74)
    wait_for(lambda: any(b"Xid 74" in path.read_bytes() for path in (bench.folder / "history").glob("*/open.*")))
    first.popen.kill()
    killed = time.time()
    wait_for(lambda: time.time() > killed + 3.5)
    nvml.set(0, name=200)
    second = bench.agent("a", *options)
    rounds(nvml, 3)
    where, until = ("--nodes", second.address), time.time()
    replay = bench.run(*where, "--since", iso(began), "--until", iso(until), "--record", "night.parquet", "--json")
    assert found(replay.report) == [("power_throttle", "error", 1), ("xid", "error", 0)]
    then, *_, now = replay.events("device", gpu=0)
    assert (then["model"], now["model"]) == ("Stand-in H100", "Stand-in H200")
    assert all(began - 0.1 <= event["time"] <= until + 0.1 for event in replay.lines[:-1])
    assert len(replay.events("gap")) == 1 and "not running then" in replay.events("gap")[0]["message"]
    assert bench.run("report", "night.parquet", "--json").report == replay.report
    assert found(bench.run("report", "night.parquet", "--since", iso(killed + 1), "--json").report) == []
    asked = bench.run("report", *where, "--since", "10m", "--until", iso(killed), "--fail-on", "xid", "--json")
    assert (asked.code, found(asked.report)) == (1, found(replay.report))


def test_a_full_disk_does_not_stop_the_agent_and_its_history_catches_up(bench, small_disk):
    with contextlib.suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(1 << 20))
    watching = viewer(bench, bench.agent("a", *FAST, "--history", small_disk), options=("--since", "1m"))
    assert "No space left" in watching.until("alert", code="history")[0]["message"]
    watching.until("host", len(watching.events("host")) + 15)
    (small_disk / "filler").unlink()
    wait_for(lambda: any(b"No space left" in path.read_bytes() for path in small_disk.glob("*/open.*")))
    assert len(watching.events("alert", code="history")) == 1


def test_an_agent_of_an_earlier_protocol_is_refused_by_name(bench, tmp_path):
    agent = bench.agent("old", env=released_variables(tmp_path / "released"))
    refused = bench.run("run", bench.suite(x=steady()), "--nodes", agent.address)
    assert_refused(refused, 3, agent.address, "protocol version 1", "install the same")


def test_a_window_starts_with_the_slow_signals_that_held_then(bench, nvml):
    nvml.set(0, remap_failed=1)
    agent = bench.agent("a", "--interval", 0.3)
    watching = bench.start("--nodes", agent.address, "--json", "--record", "x.parquet")
    watching.until("diagnostics", remap_failed=True)
    watching.until("host", len(watching.events("host")) + 8)
    ended(watching)
    last = watching.events("host")[-1]["time"]
    window = ("--since", iso(last - 0.7), "--until", iso(last))
    for source in (["x.parquet"], ["--nodes", agent.address]):
        assert ("row_remap", "error", 0) in found(bench.run("report", *source, *window, "--json").report)


def test_a_run_that_just_ended_does_not_leak_into_a_new_view(bench):
    # Sampled so rarely that the whole run lies within what a new viewer is sent.
    agent = bench.agent("a", "--interval", 3600)
    assert bench.run("run", bench.suite(x=steady()), "--nodes", agent.address, "--no-record").code == 0
    watching = viewer(bench, agent)
    watching.until("host")
    report = ended(watching)
    assert (report["status"], report["benchmarks"]) == ("watched", {})
    assert not {"run", "benchmark", "job", "rate", "gap"} & {event["kind"] for event in watching.lines}


def test_an_agent_whose_driver_hangs_says_so_serves_its_host_and_can_be_stopped(bench, nvml):
    nvml.fail(DRIVER, HANG, "init")
    stopped = bench.spawn(sys.executable, "-m", "workbench_agent", "--listen", "127.0.0.1:0")
    wait_for(lambda: nvml.calls(DRIVER, "init"))
    stopped.send(signal.SIGTERM)
    assert stopped.finish().code == 0
    agent = bench.agent("a", *FAST)
    assert "Waiting for the NVIDIA driver" in agent.stderr
    watching = viewer(bench, agent)
    watching.until("alert", code="driver_starting")
    watching.until("host")
    assert_refused(bench.run("run", bench.suite(x=steady()), "--nodes", agent.address), 3, "still starting")
    nvml.repair(DRIVER, "init")
    watching.until("device", gpu=1)
    watching.until("gpu", gpu=1)
    assert found(ended(watching)) == [] and not watching.events("alert", code="restarted")


def test_a_driver_that_does_not_start_fails_a_node_whose_bus_lists_gpus(bench, nvml):
    nvml.fail(DRIVER, MISMATCH, "init")
    add_pci_device(bench.folder / "sys", 0x10)
    watching = viewer(bench, bench.agent("a", "--sysfs", bench.folder / "sys"))
    watching.until("host")
    report = ended(watching)
    assert (report["verdict"], found(report)) == ("fail", [("gpu_missing", "error", None)])
    assert "differ in version" in report["findings"][0]["message"]


def test_a_short_wait_on_the_driver_and_a_sampler_crash_blame_no_healthy_gpu(bench, nvml):
    watching = viewer(bench, bench.agent("a", *FAST))
    watching.until("gpu", 4, status="ok")
    for gpu in (0, 1):
        nvml.fail(gpu, HANG)
    wait_for(lambda: any(event["stalled_s"] >= 2 for event in watching.events("gpu", status="stalled")))
    nvml.repair(0)
    nvml.fail(1, CRASH)
    watching.until("alert", code="sampler_crashed")
    watching.until("gpu", gpu=1, status="lost")
    watching.until("gpu", len(watching.events("gpu", gpu=0, status="ok")) + 3, gpu=0, status="ok")
    assert found(ended(watching)) == [("gpu_lost", "error", 1)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("--until", "5m"), "--since"), (("--since", "soon"), "not a time"), (("report",), "--since")],
)
def test_a_window_that_makes_no_sense_is_refused(bench, arguments, words):
    assert_refused(bench.run(*arguments), 2, words)


def test_command_lines_leave_a_node_only_if_its_agent_opts_in(bench, nvml):
    if in_pid_namespace():
        pytest.skip("processes are not looked up in a container")
    nvml.set(0, pid=bench.spawn("sleep", "987.654", env={"SLURM_JOB_ID": "4711"}).popen.pid)
    watching = viewer(bench, bench.agent("private"), bench.agent("open", "--process-commands"))
    private, opted_in = (watching.until("gpu", node=name, gpu=0)[0] for name in ("private", "open"))
    assert (private["process_users"], private["process_jobs"]) == ([getpass.getuser()], ["4711"])
    assert opted_in["process_commands"] == ["sleep 987.654"]
    assert not any("sleep 987" in str(event) for event in watching.lines if event["node"] == "private")
