"""The bundled ao476 suite, and the ways its entries give their options."""

import pytest

from workbench.protocol.errors import InputError
from workbench.protocol.jobs import ObservationWindows
from workbench.suite.loading import load_suite
from workbench.suite.planning import plan


def entry_of(name, *overrides):
    return next(entry for entry in load_suite("ao476", overrides=overrides).entries if entry.name == name)


def work_of(name, *overrides, smoke=False):
    return plan(name, entry_of(name, *overrides).config, on_cpu=False, smoke=smoke).work


def test_it_resolves_the_same_as_the_original(reference):
    assert load_suite("ao476").entries == load_suite(str(reference / "AO_476.yaml")).entries


def test_opt_reads_keys_and_keeps_its_own_step_count():
    work = work_of("opt-6_7b", "*.voir.options.stop=5")
    assert (work.options["model_name"], work.options["use_deepspeed"]) == ("facebook/opt-6.7b", True)
    assert work_of("opt-1_3b").options["use_deepspeed"] is False
    assert (work.windows, work.windows.observations) == (ObservationWindows(interval_steps=3, skip=0, stop=32), 33)
    assert work_of("opt-6_7b", smoke=True).windows.observations == 3


def test_argv_wins_over_a_key():
    assert work_of("opt-1_3b", "opt-1_3b.argv.--per_gpu_batch_size=4").options["per_gpu_batch_size"] == 4


def test_only_a_key_that_changes_the_work_is_a_change():
    assert entry_of("opt-1_3b", "opt-1_3b.worker_user=me", "opt-1_3b.sequence_length=1024").changes == ()
    assert entry_of("opt-1_3b", "opt-1_3b.layers=2").changes == ("--set changed opt-1_3b.layers from unset to 2.",)


def test_a_key_that_opt_does_not_read_is_reported(load):
    (warning,) = load("a: {definition: accelerate_opt, model_name: facebook/opt-1.3b, batch_size: 8}").warnings
    assert 'nearest is "per_gpu_batch_size"' in warning


def test_short_flags_negative_values_and_lists_of_words():
    options = work_of("ppo").options
    assert (options["n_timesteps"], options["num_threads"]) == (-1, -1)
    assert options["hyperparams"] == ["n_envs:16", "n_steps:512", "n_epochs:20", "n_timesteps:50000"]


def test_each_dlrm_step_is_an_observation():
    assert work_of("dlrm").windows == ObservationWindows(interval_steps=1, skip=5, stop=60)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("opt-1_3b.model_name=gpt2", "one of facebook/opt-125m"),
        ("opt-1_3b.max_train_step=9", 'nearest is "max_train_steps"'),
        ("dlrm.argv.--arch-interaction-op=cat", "one of dot"),
        ("dlrm.argv.--arch-sparse-feature-size=32", "--arch-mlp-bot must"),
        ("dlrm.argv.--arch-mlp-top=8x1", "joined by dashes"),
        ("td3.argv.--hyperparams=gamma:0.5", "one of n_timesteps"),
        ("ppo.argv.--env=CartPole-v1", "one of HalfCheetah"),
        ("stargan.argv.--image_size=100", "multiple of 64"),
        ("focalnet.argv.--=[--epochs, 1, 2]", "takes one value"),
    ],
)
def test_an_option_that_we_cannot_honour_is_refused(override, cause):
    with pytest.raises(InputError, match=cause):
        load_suite("ao476", overrides=[override])
