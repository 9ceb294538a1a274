"""milabench's current suites, and our entries that size themselves to the GPU."""

import pytest

from tests.harness import ROOT, shared
from workbench.catalog import WORKLOADS
from workbench.protocol.errors import InputError
from workbench.suite.loading import load_suite
from workbench.suite.planning import plan
from workbench.suite.settings import is_foreign

GIB = 2**30


def plans(suite, gpu_bytes=None, **arguments):
    """Raises for an entry that would fail."""
    entries = (each for each in load_suite(str(suite), **arguments).entries if not is_foreign(each.config))
    return {
        each.name: plan(each.name, each.config, on_cpu=False, smoke=False, gpu_bytes=gpu_bytes)
        for each in entries
        if each.selected
    }


def test_the_standard_suite_runs_weight_15_of_25_and_one_line_names_what_it_lacks(bench):
    shown = bench.run("suite", shared("milabench/suite-2026/standard.yaml"))
    assert "with weight 15 of 25" in shown.stdout
    [warning] = shown.err
    assert "18 of the benchmarks would be skipped" in warning


@pytest.mark.parametrize("name", ["standard", "all", "training", "inference", "synthetic"])
def test_no_entry_of_a_current_suite_would_fail(name):
    assert all(each.work.definition for each in plans(shared(f"milabench/suite-2026/{name}.yaml")).values())


def test_our_copy_does_the_work_of_the_original_entries():
    def work(each):
        kind = WORKLOADS[each.work.definition].options
        options = {name: value for name, value in each.work.options.items() if kind.changes_work(name)}
        return each.work.definition, options, each.method, each.machines

    ours, theirs = plans(ROOT / "tests/milabench_2026.yaml"), plans(shared("milabench/suite-2026/standard.yaml"))
    assert {name: work(each) for name, each in ours.items()} == {name: work(theirs[name]) for name in ours}


@pytest.mark.parametrize(("option", "value"), [("batch_size", 3), ("model", "llama-3.2-1b")])
def test_the_suggested_settings_win_over_a_torchtune_command_line(option, value):
    override = f"llm-lora-single.argv.--{option.replace('_', '-')}={value}"
    planned = plans(shared("milabench/suite-2026/standard.yaml"), overrides=[override])
    assert planned["llm-lora-single"].work.options[option] == value


def test_a_torchtune_command_line_becomes_options(load):
    def options(config):
        words = f"[bench/lora_finetune_distributed.py, --config, {config}, epochs=1, batch_size=8]"
        [entry] = load(f"a: {{definition: llm, argv: {words}}}").entries
        return plan("a", entry.config, on_cpu=False, smoke=False).work.options

    found = options("configs/llama3_70B_lora.yaml")
    assert [found[key] for key in ("model", "method", "lora_rank", "batch_size")] == ["llama-3.1-70b", "lora", 16, 8]
    with pytest.raises(InputError, match="give --model and --method"):
        options("mine.yaml")


@pytest.mark.parametrize(
    ("gib", "trained", "generating"),
    [
        (22.5, "llama-3.2-1b", "llama-3.1-8b"),
        (79.6, "llama-3.1-8b", "llama-3.1-8b"),
        (179, "llama-3.1-8b", "llama-3.1-70b"),
    ],
)
def test_the_llm_suite_picks_the_largest_model_that_fits(gib, trained, generating):
    models = {name: each.work.options["model"] for name, each in plans("llm", int(gib * GIB)).items()}
    assert {models[name] for name in ("train-gpu", "train-node", "train-fleet")} == {trained}
    assert models["generate-1"] == generating


@pytest.mark.parametrize(("gib", "batch"), [(None, 64), (8, 32), (15, 64), (39.5, 128), (79.2, 256), (140, 512)])
def test_accepts_batch_follows_the_gpus_memory_unless_it_is_given(gib, batch):
    assert plans("accept", gib and int(gib * GIB))["resnet50"].work.options["batch_size"] == batch
    given = plans("accept", gib and int(gib * GIB), overrides=["resnet50.argv.--batch-size=5"])
    assert given["resnet50"].work.options["batch_size"] == 5
