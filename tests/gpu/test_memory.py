"""Running out of a GPU's memory."""

from tests.gpu.checks import run_entries


def test_out_of_memory_is_an_outcome_and_ends_a_sweep_as_a_result(bench):
    huge = {"definition": "torchvision", "argv": {"--model": "resnet50", "--batch-size": 8192, "--fixed-batch": True}}
    sweep = {"definition": "ticks", "argv": {"--batch-sizes": "16,262144", "--repeat": 1}}
    run = run_entries(bench, huge=huge, sweep=sweep)
    assert run.report["benchmarks"]["huge"]["status"] == "oom"
    assert "--set huge.argv.--batch-size=" in run.report["benchmarks"]["huge"]["message"]
    assert (run.report["benchmarks"]["sweep"]["status"], {point["B"] for point in run.report["ticks"]}) == ("ok", {16})
