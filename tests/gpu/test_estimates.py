"""milabench's newer workloads at full size, and what was said of their memory beforehand."""

from tests.gpu.checks import not_ok, run_suite
from tests.harness import ROOT

ENTRIES = "llm-lora-single,llama,diffusion-single,resnet152-ddp-gpus,bf16"


def test_an_entry_runs_or_said_beforehand_that_it_might_not_fit(bench):
    run = run_suite(bench, ROOT / "tests/milabench_2026.yaml", "--select", ENTRIES, "--set", "*.voir.options.stop=2")
    for name, message in not_ok(run).items():
        said = " ".join([message, *run.report["benchmarks"][name]["notes"]])
        assert "before starting" in said or "may run out of memory" in said
