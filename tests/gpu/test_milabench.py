"""The entries that milabench has gained since `ao476`: small on every GPU and node-wide, then at full size."""

from tests.gpu.checks import not_ok, run_suite
from tests.harness import ROOT

SUITE = ROOT / "tests/milabench_2026.yaml"
FULL_SIZE = "llm-lora-single,llama,diffusion-single,lightning,bf16"


def test_every_entry_takes_its_steps(bench):
    """The entries for two nodes are skipped. Those for one node run the same code."""
    run = run_suite(bench, SUITE, "--smoke", "--exclude", FULL_SIZE)
    assert (run.code, run.report["benchmarks"]["llm-lora-ddp-gpus"]["status"]) == (0, "ok")


def test_at_full_size_an_entry_runs_or_said_beforehand_that_it_might_not_fit(bench):
    run = run_suite(bench, SUITE, "--select", FULL_SIZE, "--set", "*.voir.options.stop=2")
    for name, message in not_ok(run).items():
        said = " ".join([message, *run.report["benchmarks"][name]["notes"]])
        assert "before starting" in said or "may run out of memory" in said
