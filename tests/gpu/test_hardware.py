"""The tests of single parts, at full size. A figure far from its reference fails, whichever of the two is wrong."""

import json

import pytest

from tests.gpu.checks import not_ok, run_entries, run_suite, usable
from tests.harness import ROOT, nodes


def metrics_of_sound_hardware(run):
    for row in run.report["metrics"]:
        print({key: row[key] for key in ("gpu", "metric", "labels", "value", "unit", "reference")})
    assert not_ok(run) == {}
    assert [each["message"] for each in run.report["findings"] if each["severity"] == "error"] == []
    assert all(row["value"] < 1.35 * row["reference"] for row in run.report["metrics"] if row["reference"])
    return {row["metric"] for row in run.report["metrics"]}


@pytest.mark.parametrize(
    ("definition", "argv", "metrics"),
    [
        ("gemm", {}, {"gemm_tflops"}),
        ("memory", {}, {"memory_gb_s", "wrong_results"}),
        ("transfer", {}, {"host_to_device_gb_s", "device_to_host_gb_s", "wrong_results"}),
        ("burn", {"--seconds": 60}, {"burn_tflops", "wrong_results"}),
    ],
    ids=["gemm", "memory", "transfer", "burn"],
)
def test_on_one_node(bench, definition, argv, metrics):
    run = run_entries(bench, x={"definition": definition, "argv": argv, "pin_numa": True})
    assert metrics <= metrics_of_sound_hardware(run)


def test_burn_finds_one_flipped_bit(bench):
    env = {"PYTHONPATH": f"{ROOT / 'tests/faulty_products'}:{bench.env['PYTHONPATH']}"}
    gpu = usable(bench.run("--json", "--no-record", "--duration", 1))[0]
    entry = {"definition": "burn", "argv": {"--seconds": 10}, "env": env | {"FAULTY_SLOTS": json.dumps({gpu: "once"})}}
    findings = run_entries(bench, x=entry).report["findings"]
    assert [each["gpu"] for each in findings if each["code"] == "wrong_results"] == [gpu]


def test_rails_between_two_agents_that_have_a_gpu_each(bench):
    """NCCL keeps this on the node, so it checks the code and not an adapter."""
    devices = bench.run("--json", "--no-record", "--duration", 1).events("device", usable=True)
    if len(devices) < 2:
        pytest.skip("rails needs two GPUs")
    agents = [bench.agent(f"half-{each['gpu']}", env={"CUDA_VISIBLE_DEVICES": each["uuid"]}) for each in devices[:2]]
    run = run_suite(bench, bench.suite(x={"definition": "rails"}), "--nodes", nodes(*agents))
    assert not_ok(run) == {}
    assert [row["metric"] for row in run.report["metrics"] if row["value"] > 0] == ["rail_gb_s"] * 2
