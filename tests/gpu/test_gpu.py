import sys

import pytest

pytestmark = pytest.mark.timeout(900)
SHORT = {"voir": {"options": {"skip": 2, "stop": 4}}}
# Holds 2 GiB and keeps the GPU busy, and says which GPU torch gave it.
BUSY = """
import torch
print("uuid", torch.cuda.get_device_properties(0).uuid, torch.cuda.device_count())
held, x = torch.empty(2 << 30, dtype=torch.uint8, device="cuda"), torch.randn(4096, 4096, device="cuda")
while True:
    for _ in range(50): x @ x
    torch.cuda.synchronize()
    print('{"rate": 1}', flush=True)
"""


def usable(run):
    gpus = [device["gpu"] for device in run.until("device") if device["usable"]]
    assert gpus, "the agent found no usable GPU"
    return gpus


def results(bench, *arguments, **entries):
    run = bench.start("run", bench.suite(**entries), *arguments, "--json").finish(timeout=850)
    usable(run)
    return run


def test_workers_are_pinned_and_telemetry_agrees_with_nvidia_smi(bench, smi):
    entry = {"command": [sys.executable, "-c", BUSY], "voir": {"options": {"stop": 10**6}}}
    run = bench.start("run", bench.suite(x=entry), "--json")
    for gpu in usable(run):
        run.until("rate", gpu=gpu)
    run.until("host", len(run.events("host")) + 8)
    theirs = smi(
        "uuid", "name", "memory.used", "memory.total", "temperature.gpu", "power.draw", "utilization.gpu", "clocks.sm"
    )
    for gpu in usable(run):
        ours, other, [device] = run.events("gpu", gpu=gpu)[-1], theirs[gpu], run.events("device", gpu=gpu)
        assert (device["uuid"], device["model"]) == (other["uuid"], other["name"])
        assert f"uuid {other['uuid'].removeprefix('GPU-')} 1" in [log["message"] for log in run.events("log", gpu=gpu)]
        assert ours["mem_total_bytes"] / 2**20 == pytest.approx(float(other["memory.total"]), abs=1)
        assert ours["mem_used_bytes"] / 2**20 == pytest.approx(float(other["memory.used"]), abs=64)
        assert ours["temp_c"] == pytest.approx(float(other["temperature.gpu"]), abs=5)
        assert ours["util_pct"] == pytest.approx(float(other["utilization.gpu"]), abs=10)
        assert (ours["power_w"], ours["sm_clock_mhz"]) == pytest.approx(
            (float(other["power.draw"]), float(other["clocks.sm"])), rel=0.2
        )
        assert (ours["bench"], len(ours["process_ids"]), ours["mem_used_bytes"] > 2 << 30) == ("x", 1, True)


def test_every_precision_trains_as_it_is_named(bench):
    precisions = ("fp32", "tf32", "fp16", "tf32-fp16", "bf16")
    argv = {"--model": "Bert", "--batch-size": 8, "--layers": 4}
    entries = {
        each: {"definition": "huggingface", "argv": argv | {"--precision": each}, **SHORT} for each in precisions
    }
    found = results(bench, **entries).report
    ran = {name: result for name, result in found["benchmarks"].items() if "no bf16" not in (result["message"] or "")}
    assert {result["status"] for result in ran.values()} == {"ok"}
    assert found["comparable"]
    assert all(result["peak_memory_mib"] and result["energy_j"] for result in ran.values())


def test_every_family_takes_its_steps(bench):
    run = bench.start("run", "ao476", "--smoke", "--exclude", "multinode", "--json").finish(timeout=850)
    usable(run)
    assert {name: each["message"] for name, each in run.report["benchmarks"].items() if each["status"] != "ok"} == {}


def test_fsdp_takes_its_steps(bench):
    run = bench.run("run", "ao476", "--smoke", "--select", "opt-6_7b", "--set", "opt-6_7b.enabled=true", "--json")
    usable(run)
    assert run.report["benchmarks"]["opt-6_7b"]["status"] == "ok"


def test_a_cuda_graph_learns_as_eager_does(bench):
    argv = {"--modes": "eager,compiled", "--batch-sizes": "16,64", "--ticks": 32, "--window": 16}
    points = results(bench, x={"definition": "ticks", "argv": argv}).report["ticks"]
    eager, compiled = ([point["loss"] for point in points if point["mode"] == mode] for mode in ("eager", "compiled"))
    assert eager
    assert compiled == pytest.approx(eager, rel=0.02)
    assert all(point["cuda_peak_mb"] > 0 for point in points)


def test_nccl_gives_right_values_and_the_mimic_runs(bench):
    if len(usable(bench.run("--json", "--no-record", "--duration", 1))) < 2:
        pytest.skip("NCCL needs two GPUs")
    argv = {
        "--collective": "all_reduce,all_gather,reduce_scatter,broadcast,all_to_all",
        "--datatype": "float,half",
        "--stepfactor": 16,
    }
    report = results(bench, x={"definition": "collectives", "argv": argv}, y={"definition": "mimic"}).report
    assert {(row["backend"], row["wrong"]) for row in report["collectives"]} == {("nccl", 0)}
    assert len({row["op"] for row in report["collectives"]}) == 5
    assert report["mimic"][0]["backend"] == "nccl"


def test_out_of_memory_is_an_outcome_and_ends_a_sweep_as_a_result(bench):
    huge = {"definition": "torchvision", "argv": {"--model": "resnet50", "--batch-size": 8192, "--fixed-batch": True}}
    sweep = {"definition": "ticks", "argv": {"--batch-sizes": "16,262144", "--repeat": 1}}
    run = results(bench, huge=huge, sweep=sweep)
    assert run.report["benchmarks"]["huge"]["status"] == "oom"
    assert "--set huge.argv.--batch-size=" in run.report["benchmarks"]["huge"]["message"]
    assert (run.report["benchmarks"]["sweep"]["status"], {point["B"] for point in run.report["ticks"]}) == ("ok", {16})
