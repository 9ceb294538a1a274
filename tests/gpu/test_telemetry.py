"""Workers land on the GPU that is watched, and its readings are right."""

import sys

import pytest

from tests.gpu.checks import usable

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
