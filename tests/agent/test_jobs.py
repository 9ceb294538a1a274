import os
import signal
import sys

import psutil
import pytest

from tests.harness import alive, steady, wait_for
from tests.standin.driver import DRIVER, MISMATCH, StandIn, build, uuid


def family(bench):
    return [int(path.name) for path in (bench.folder / "pids").iterdir()]


def stubborn(bench, **keys):
    return bench.suite(x=steady("--pids", bench.folder / "pids", "--pause", 0.2, **{"stop": 10**5, **keys}))


@pytest.mark.parametrize(
    ("keys", "status", "code"), [({"stop": 1}, "ok", 0), ({"max_duration": 4}, "timeout", 1)], ids=["stop", "timeout"]
)
def test_an_ended_job_leaves_no_process(bench, keys, status, code):
    run = bench.run("run", stubborn(bench, **keys), "--json")
    assert (run.report["benchmarks"]["x"]["status"], run.code) == (status, code)
    assert len(family(bench)) == 4
    assert not any(map(alive, family(bench)))


def test_ctrl_c_leaves_no_process_and_a_whole_recording(bench):
    run = bench.start("run", stubborn(bench), "--json", "--record", "x.parquet")
    run.until("rate")
    os.killpg(run.popen.pid, signal.SIGINT)
    assert run.finish().code == 130
    assert not any(map(alive, family(bench)))
    assert (run.report["status"], run.report["benchmarks"]["x"]["status"]) == ("interrupted", "cancelled")
    assert bench.run("report", "x.parquet", "--json").report == run.report


@pytest.mark.parametrize("victim", ["workbench", "agent"])
def test_kill_9_leaves_no_process(bench, victim):
    agent = bench.agent("a") if victim == "agent" else None
    run = bench.start("run", stubborn(bench), "--json", *(("--nodes", agent.address) if agent else ()))
    run.until("rate")
    tree = [child.pid for child in psutil.Process((agent or run).popen.pid).children(recursive=True)]
    assert set(family(bench)) <= set(tree)
    os.killpg((agent or run).popen.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(alive, tree)), "every process to go")


def test_each_gpu_gets_a_worker_pinned_by_uuid(bench):
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=4) as nvml:
        env = nvml.variables | {"CUDA_VISIBLE_DEVICES": f"{uuid(1)},{uuid(3)}"}
        suite = bench.suite(x=steady("--show", "CUDA_VISIBLE_DEVICES", "--pause", 0.6))
        run = bench.run("run", suite, "--json", env=env)
    pinned = {log["gpu"]: log["message"] for log in run.events("log")}
    assert pinned == {gpu: f"CUDA_VISIBLE_DEVICES={uuid(gpu)}" for gpu in (1, 3)}
    assert {sample["gpu"] for sample in run.events("gpu", bench="x")} == {1, 3}
    assert {sample["gpu"] for sample in run.events("gpu")} == {0, 1, 2, 3}
    assert run.report["benchmarks"]["x"]["score"] == 200
    assert run.report["benchmarks"]["x"]["peak_memory_mib"] == 20 * 1024


def test_cpu_slots_get_cores_of_their_own(bench):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    run = bench.run("run", bench.suite(x=steady("--show", "cores")), "--cpu-slots", 2, "--json")
    first, second = (set(log["message"].removeprefix("cores=[").rstrip("]").split(", ")) for log in run.events("log"))
    assert first.isdisjoint(second)


def test_every_way_to_fail_has_its_reason_and_the_suite_goes_on(bench):
    failures = {
        "crash": (steady("--count", 0, "--exit", 3, "--say", "the last words"), "code 3.\nthe last words"),
        "missing": ({"command": ["no-such-program"]}, "Cannot start no-such-program"),
        "silent": (steady("--count", 0), "no rate"),
        "printf": ({"command": ["printf", '{"rate": 8}\\n{"rate": 8, "loss": -nan}\\n']}, "loss became NaN"),
        "units": ({"command": ["printf", '{"rate": 8}\\n{"rate": 9, "unit": "tokens/s"}\\n']}, "both items/s and"),
        "nan": (steady("--rate", "nan"), "NaN"),
        "negative": (steady("--rate=-1"), "negative"),
        "signal": ({"command": ["sh", "-c", "kill -SEGV $$"]}, "Segmentation fault"),
        "option": ({"definition": "ticks", "argv": {"--tick": 3}}, "--ticks"),
    }
    run = bench.run("run", bench.suite(**{k: v[0] for k, v in failures.items()}, good=steady()), "--json")
    results = run.report["benchmarks"]
    for name, (_, reason) in failures.items():
        assert results[name]["status"] == "failed"
        assert reason in results[name]["message"]
    assert (results["good"]["status"], results["good"]["observations"], run.code) == ("ok", 5, 1)


def test_a_flood_of_output_is_cut_and_counted(bench):
    flood = (
        "import os, sys; out = sys.stdout.buffer\n"
        "out.write(os.urandom(9999).replace(b'\\n', b'').replace(b'\\r', b'') * 2000 + b'\\n')\n"
        "out.write(b'noise\\n' * 500_000 + b'{\"rate\": 7}\\n')"
    )
    run = bench.run("run", bench.suite(x={"command": [sys.executable, "-c", flood]}), "--json")
    assert run.report["benchmarks"]["x"]["perf"] == 7
    logs = run.events("log")
    assert logs[0]["message"].endswith("(line cut)")
    dropped = sum(int(log["message"].split()[0]) for log in logs if log["stream"] == "agent")
    assert dropped + sum(log["message"] == "noise" for log in logs) == 500_000
    assert len(logs) < 10_000


@pytest.mark.parametrize("trouble", ["hidden", "broken"])
def test_a_gpu_machine_that_falls_back_on_its_cpus_is_not_comparable(bench, trouble):
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=2) as nvml:
        if trouble == "broken":
            nvml.fail(DRIVER, MISMATCH, "init")
        report = bench.run("run", bench.suite(x=steady()), "--json", env=nvml.variables).report
    assert not report["comparable"]
    assert "cannot use" in report["benchmarks"]["x"]["notes"][0]
