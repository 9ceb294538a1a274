import json

import pytest

from workbench.protocol.jobs import ObservationWindows, WorkloadSpec
from workbench.suite.loading import bundled_suites, load_suite
from workbench.suite.planning import UnknownDefinition, Unrunnable, plan, unmet_requirement


@pytest.fixture
def planned(configs):
    def planned(keys, *, on_cpu=False, smoke=False):
        stored = json.loads(json.dumps(configs(f"a: {{{keys}}}")["a"]))
        return plan("a", stored, on_cpu=on_cpu, smoke=smoke)

    return planned


def test_a_command_gets_its_argv_folder_environment_and_limits(planned, tmp_path):
    result = planned(
        "command: [python, t.py], argv: {--n: 1}, env: {A: 1, B: true, C: null}, max_duration: 9,"
        "voir: {options: {interval: 500ms, skip: 0, stop: 3}}"
    )
    assert result.work == WorkloadSpec(
        command=("python", "t.py", "--n", "1"),
        cwd=str(tmp_path),
        env={"A": "1", "B": "true"},
        windows=ObservationWindows(interval_s=0.5, skip=0, stop=3),
        max_duration_s=9,
    )


@pytest.mark.parametrize(
    ("keys", "shape"),
    [
        ("command: [x]", ("per_gpu", 1, 1, True, 1)),
        ("command: [x], num_machines: 2", ("njobs", 1, 2, True, 1)),
        ("definition: ticks, plan: {method: njobs, n: 3}", ("njobs", 3, 1, False, 1)),
        ("definition: ticks, plan: {method: per_gpu, n: 3}", ("per_gpu", 1, 1, False, 1)),
        ("definition: collectives", ("njobs", 1, 1, True, 2)),
        ("definition: collectives, num_machines: all", ("njobs", 1, None, True, 2)),
    ],
)
def test_the_shape_of_a_plan(planned, keys, shape):
    result = planned(keys)
    assert (result.method, result.jobs, result.machines, result.per_device, result.min_ranks) == shape


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("definition: collectives, argv: [--minbytes=1.5k, --maxbytes, 16M]", {"minbytes": 1536, "maxbytes": 2**24}),
        ("definition: ticks, argv: {--batch_sizes: [1, 2]}", {"batch_sizes": [1, 2]}),
        (
            "definition: torchvision, argv: {--model: m, --lr: 1e-5, --fixed-batch: true,"
            "--batch-size: auto_batch(256), --num-workers: 'auto({n_worker}, 3)'}",
            {"lr": 1e-5, "fixed_batch": True, "batch_size": 256, "num_workers": 3},
        ),
    ],
)
def test_argv_becomes_typed_options(planned, keys, expected):
    options = planned(keys).work.options
    assert {key: options[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("definition: ticks, argv: {--repaet: 1}", 'nearest is "--repeat"'),
        ("definition: ticks, argv: {--repeat: true}", "has no value"),
        ("definition: ticks, argv: {--ticks: 100}", "whole windows"),
        ("definition: ticks, num_machines: 2", "cannot span nodes"),
        ("definition: torchvision", "--model is missing"),
        ("definition: torchvision, argv: {--model: m, --lr: nan}", "above 0"),
        ("definition: huggingface, argv: {--model: bert}", "one of Bert"),
        ("definition: collectives, argv: {--minbytes: 1G}", "above --maxbytes"),
        ("definition: collectives, plan: {method: per_gpu}", "one rank"),
    ],
)
def test_a_bad_option_loads_and_then_fails(planned, keys, cause):
    with pytest.raises(Unrunnable, match=cause) as caught:
        planned(keys)
    assert not isinstance(caught.value, UnknownDefinition)


@pytest.mark.parametrize("definition", ["../benchmarks/llava", "{git: 'example/torchvision.git'}"])
def test_a_definition_that_we_lack_is_skipped(planned, definition):
    with pytest.raises(UnknownDefinition):
        planned(f"definition: {definition}, plan: {{method: novel}}")


def test_on_cpu_applies_only_there_and_is_noted(planned):
    keys = "definition: collectives, argv: {--iters: 9}, on_cpu: {argv: {--iters: 2}}"
    assert (planned(keys).work.options["iters"], planned(keys).notes) == (9, ())
    on_cpu = planned(keys, on_cpu=True)
    assert (on_cpu.work.options["iters"], on_cpu.notes) == (2, ("On a CPU, a runs with --iters 2.",))


def test_ticks_has_the_reference_settings_on_a_gpu_and_smaller_defaults_on_a_cpu(planned):
    assert planned("definition: ticks").work.options["batch_sizes"] == [64, 256, 1024]
    assert "--batch-sizes 1,4,16,64" in planned("definition: ticks", on_cpu=True).notes[0]
    assert planned("definition: ticks, argv: {--batch-sizes: 7}", on_cpu=True).work.options["batch_sizes"] == [7]


def test_smoke_shrinks_the_options_and_the_windows(planned):
    work = planned("definition: huggingface, argv: {--model: T5, --batch-size: 64}", smoke=True).work
    assert (work.smoke, work.options["batch_size"], work.options["sequence_length"]) == (True, 2, 128)
    assert work.windows == ObservationWindows(interval_steps=1, skip=1, stop=2)
    largest = planned("definition: torchvision, argv: {--model: regnet_y_128gf}", smoke=True).work
    assert (largest.options["model"], largest.options["image_size"]) == ("regnet_y_1_6gf", 96)


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("nodes >= 2", None),
        ("len(nodes) >= 3", "it requires len(nodes) >= 3, and this run has 2 nodes"),
        ("nodes == 2 and gpu['count'] > 1", "it requires gpu['count'] > 1, and this run has 1 GPU"),
    ],
)
def test_requirements(expression, reason):
    assert unmet_requirement({"requires_capabilities": [expression]}, nodes=2, gpus=1) == reason


@pytest.mark.parametrize("name", bundled_suites())
def test_every_bundled_entry_can_be_planned_anywhere(name):
    suite = load_suite(name)
    assert (suite.name, suite.warnings) == (name, ())
    for entry in suite.entries:
        assert plan(entry.name, entry.config, on_cpu=False, smoke=False).notes == ()
        assert plan(entry.name, entry.config, on_cpu=True, smoke=True).work.smoke


def test_quick_weighs_training_and_not_the_sweeps():
    weights = {entry.name: entry.weight for entry in load_suite("quick").entries}
    assert weights == {"resnet50": 1, "bert": 1, "ticks": 0, "allreduce": 0}
