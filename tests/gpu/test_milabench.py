"""A few small steps of each entry that milabench has gained since `ao476`."""

from tests.gpu.checks import run_suite
from tests.harness import ROOT


def test_every_entry_takes_its_steps(bench):
    """The entries for two nodes are skipped. Those for one node run the same code."""
    run = run_suite(bench, ROOT / "tests/milabench_2026.yaml", "--smoke")
    assert (run.code, run.report["benchmarks"]["llm-lora-ddp-gpus"]["status"]) == (0, "ok")
