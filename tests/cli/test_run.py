import json
import resource
import signal
import sys

import polars as pl
import pytest

from tests.harness import BIN, ROOT, assert_refused, nodes, shared, steady


def test_quick_trains_sweeps_and_gives_one_report_everywhere(bench):
    (bench.folder / "recordings").mkdir()
    run = bench.run("run", "--smoke", "--json")
    assert run.code == 0
    report = run.report
    assert {name: result["status"] for name, result in report["benchmarks"].items()} == dict.fromkeys(
        ("resnet50", "bert", "ticks", "allreduce"), "ok"
    )
    assert report["score"]["complete"]
    assert not report["comparable"]
    assert {(row["ranks"], row["wrong"], row["backend"]) for row in report["collectives"]} == {(2, 0, "gloo")}
    assert all(point["ticks_per_s"] > 0 for point in report["ticks"])
    assert len(run.events("alert", code="no_driver")) <= 1

    [path] = (bench.folder / "recordings").iterdir()
    assert path.name in run.stderr
    replay = bench.run("replay", path, "--json")
    assert replay.report == bench.run("report", path, "--json").report == report
    assert sorted(replay.out) == sorted(run.out)
    frame = pl.read_parquet(path)
    assert len(frame) == len(run.out) - 1
    assert frame.filter(kind="node")["torch"][0]
    assert json.loads(frame.filter(kind="benchmark")["config"][0])["argv"]["--model"] == "resnet50"


def test_the_real_resnet50_of_a_milabench_suite_is_scored_and_marked(bench):
    changes = ("argv.--batch-size=2", "argv.--images=16", "argv.--num-workers=0", "voir.options.stop=1")
    overrides = [f"--set=resnet50.{each}" for each in (*changes, "voir.options.skip=0")]
    report = bench.run("run", shared("suite/AO_476.yaml"), "--select", "resnet50", *overrides, "--json").report
    assert report["score"]["value"] == pytest.approx((report["benchmarks"]["resnet50"]["score"] + 1) ** (1 / 45))
    assert (report["score"]["complete"], report["score"]["weight_covered"], report["comparable"]) == (False, 1, False)


def test_two_agents_run_at_once_and_meet_for_an_allreduce(bench):
    agents = bench.agent("a", env={"SPEED": "99"}), bench.agent("b", env={"SPEED": "49"})
    fabric = {"definition": "collectives", "num_machines": 2, "argv": {"--maxbytes": "4K", "--iters": 3}}
    suite = bench.suite(x=steady("--rate", "$SPEED"), fabric=fabric)
    run = bench.run("run", suite, "--nodes", nodes(*agents), "--json")
    assert run.code == 0
    assert {name: node["score"] for name, node in run.report["nodes"].items()} == pytest.approx({"a": 100, "b": 50})
    assert (run.report["score"]["value"], run.report["score"]["worst_node"]) == (pytest.approx(75), "b")
    assert {(*row["nodes"], row["wrong"]) for row in run.report["collectives"]} == {("a", "b", 0)}


def test_repeats_are_pooled(bench):
    result = bench.run("run", bench.suite(x=steady()), "--repeat", 3, "--json").report["benchmarks"]["x"]
    assert (result["n"], result["observations"], result["score"]) == (3, 15, 100)


def test_a_skipped_benchmark_is_not_a_failure(bench):
    run = bench.run("run", bench.suite(x=steady(), y=steady(num_machines=2), z={"definition": "unheard"}), "--json")
    assert [result["status"] for result in run.report["benchmarks"].values()] == ["ok", "skipped", "skipped"]
    assert (run.code, run.report["score"]["complete"]) == (0, False)


def test_text_output_holds_no_escape_code_and_shows_the_end_of_stderr(bench):
    nasty = "[bold]x[/] \x1b[2J\x1b]0;title\x07\x9b31m"
    run = bench.run("run", bench.suite(**{"[red]n": steady("--count", 0, "--exit", 1, "--say", nasty)}))
    assert run.code == 1
    assert "[red]n" in run.stdout
    assert run.stdout.count("[bold]x[/]") == 2
    assert not {"\x1b", "\x07", "\x9b"} & set(run.stdout)


def test_the_demo_is_marked_as_simulated_everywhere(bench):
    demo = bench.start("demo", "--size", "3x2", "--json", "--record", "x.parquet")
    demo.until("rate", 6)
    demo.send(signal.SIGINT)
    assert all(line["simulated"] for line in demo.finish().lines)
    assert len({(sample["node"], sample["gpu"]) for sample in demo.events("gpu")}) == 6
    assert not demo.report["comparable"]
    assert pl.read_parquet_metadata(bench.folder / "x.parquet")["workbench.simulated"] == "true"
    assert "SIMULATED" in bench.run("report", "x.parquet").stdout


def test_after_kill_9_all_but_the_last_two_seconds_open(bench):
    run = bench.start("run", bench.suite(x=steady(), y=steady("--pause", 0.1, stop=10**5)), "--json", "--record", "x")
    run.until("rate", 35, bench="y")
    run.send(signal.SIGKILL)
    seen = run.finish().lines
    replay = bench.run("replay", "x", "--json")
    assert replay.code == 0
    assert [line for line in seen if line["time"] < seen[-1]["time"] - 2 and line not in replay.lines] == []
    assert (replay.report["status"], replay.report["benchmarks"]["x"]["perf"]) == ("interrupted", 100)
    assert len(pl.read_parquet(bench.folder / "x")) == len(replay.lines) - 1


@pytest.mark.parametrize("freed", [False, True])
def test_a_full_disk_is_a_warning_and_the_run_goes_on(bench, small_disk, freed):
    (small_disk / "ballast").write_bytes(bytes(248 * 1024))
    noisy = "import os, time\nwhile not os.path.exists('go'): print(os.urandom(300).hex()); time.sleep(0.05)"
    suite = bench.suite(noisy={"command": [sys.executable, "-c", f"{noisy}\nprint('{{\"rate\": 1}}')"]}, x=steady())
    run = bench.start("run", suite, "--json", "--record", small_disk / "x.parquet")
    run.until("alert", code="disk")
    if freed:
        (small_disk / "ballast").unlink()
    (bench.folder / "go").touch()
    assert run.finish().code == 0
    assert "No space left on device" in run.stderr
    assert run.report["benchmarks"]["x"]["status"] == "ok"
    replay = bench.run("replay", small_disk / "x.parquet", "--json")
    if freed:
        assert replay.report == run.report
    else:
        assert replay.code == 2  # No stub is left there, to be taken for the whole run.
        elsewhere = bench.folder / "data" / "workbench" / "recordings" / "x.parquet"
        assert f"Saved {elsewhere}" in run.stderr
        assert bench.run("report", elsewhere, "--json").report == run.report


@pytest.mark.parametrize("arguments", ["> disk/out", "--json > disk/out", "--format html -o disk/old --force"])
def test_a_report_to_a_full_disk_is_an_error_and_no_tripped_gate(bench, small_disk, arguments):
    (small_disk / "old").write_text("kept")
    (small_disk / "ballast").write_bytes(bytes(252 * 1024))
    report = bench.spawn("bash", "-c", f"{BIN}/workbench report {ROOT}/recordings/sample-quick-cpu.parquet {arguments}")
    assert_refused(report.finish(), 2, "No space left on device")
    assert (small_disk / "old").read_text() == "kept"


def test_a_run_whose_stdout_is_full_is_recorded_whole_and_exits_2(bench):
    command = f"{BIN}/workbench run {bench.suite(x=steady())} --json --record x.parquet > /dev/full"
    assert bench.spawn("bash", "-c", command).finish().code == 2
    assert bench.run("report", "x.parquet", "--json").report["score"]["complete"]


def test_a_file_size_limit_is_survived_too(bench):
    run = bench.start("--json", "--record", "x.parquet")
    run.until("host")
    resource.prlimit(run.popen.pid, resource.RLIMIT_FSIZE, (1, 1))
    run.until("alert", code="disk")
    run.send(signal.SIGINT)
    assert "Cannot finish the recording" in run.finish().stderr
    assert "events are lost" in run.stderr
    assert (run.code, run.report["kind"]) == (2, "report")


@pytest.mark.parametrize("command", ["--json", "replay x.parquet --json --speed 1"])
def test_a_closed_pipe_ends_it_quietly(bench, command):
    if "replay" in command:
        bench.run("--duration", 3, "--record", "x.parquet")
    shell = bench.spawn("bash", "-c", f"set -o pipefail; {BIN}/workbench {command} | head -1").finish()
    assert (shell.code, len(shell.lines)) == (0, 1)
    assert all(line.startswith(("Recording to", "Saved")) for line in shell.err)


def test_headless_commands_load_neither_textual_nor_torch(bench):
    run = bench.run("run", bench.suite(x=steady()), env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in run.err}
    assert "zmq" in loaded
    assert not {"textual", "torch", "plotext"} & loaded


def test_a_recording_is_overwritten_only_by_force(bench):
    (bench.folder / "x.parquet").write_text("mine")
    assert bench.run("--duration", 0.1, "--record", "x.parquet").code == 2
    assert (bench.folder / "x.parquet").read_text() == "mine"
    assert bench.run("--duration", 0.1, "--record", "x.parquet", "--force").code == 0
    assert len(pl.read_parquet(bench.folder / "x.parquet"))


def test_without_a_recordings_folder_it_records_to_the_data_folder(bench):
    bench.run("--duration", 0.1, "--no-record")
    assert not list(bench.folder.iterdir())
    bench.run("--duration", 0.1)
    assert len(list((bench.folder / "data" / "workbench" / "recordings").glob("*.parquet"))) == 1
