"""Autocast, the loss scaler and TF32."""

from tests.gpu.checks import SHORT, run_entries


def test_every_precision_trains_as_it_is_named(bench):
    precisions = ("fp32", "tf32", "fp16", "tf32-fp16", "bf16")
    argv = {"--model": "Bert", "--batch-size": 8, "--layers": 4}
    entries = {
        each: {"definition": "huggingface", "argv": argv | {"--precision": each}, **SHORT} for each in precisions
    }
    found = run_entries(bench, **entries).report
    ran = {name: result for name, result in found["benchmarks"].items() if "no bf16" not in (result["message"] or "")}
    assert {result["status"] for result in ran.values()} == {"ok"}
    assert found["comparable"]
    assert all(result["peak_memory_mib"] and result["energy_j"] for result in ran.values())
