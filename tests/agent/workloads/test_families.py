"""Every family of the ao476 suite, from the suite's own entries. They share this process, and so its imports."""

import importlib
import math

import msgspec
import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from workbench.catalog import WORKLOADS
from workbench.protocol.events import Note, Rate
from workbench.protocol.jobs import ObservationWindows
from workbench.suite.loading import load_suite
from workbench.suite.planning import plan
from workbench_agent.worker.context import Failure
from workbench_agent.worker.memory.estimate import META, build_on_meta
from workbench_agent.worker.step_timing import StepTimer
from workbench_agent.workloads.training import (
    accelerate_opt,
    dlrm,
    huggingface,
    stargan,
    super_slomo,
    timm,
    torchvision,
)
from workbench_agent.workloads.training.loop_parts import MixedPrecision


def planned(name, *overrides, smoke=False):
    (entry,) = [entry for entry in load_suite("ao476", overrides=overrides).entries if entry.name == name]
    work = plan(name, entry.config, on_cpu=True, smoke=smoke).work
    return work, msgspec.convert(work.options, WORKLOADS[work.definition].options)


def options_of(name, *overrides, smoke=False):
    return planned(name, *overrides, smoke=smoke)[1]


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.fixture
def smoke(inline, monkeypatch):
    """Runs an entry as `--smoke` would, and gives its outcome and the items of each step."""
    items = []
    finish = StepTimer.finish
    monkeypatch.setattr(StepTimer, "finish", lambda self, step: items.append(step.items) or finish(self, step))

    def smoke(name, *overrides, windows=None):
        work, options = planned(name, *overrides, smoke=True)
        if WORKLOADS[work.definition].extra:
            pytest.importorskip("stable_baselines3", reason="the rl extra is not installed")
        module = importlib.import_module(f"workbench_agent.workloads.{WORKLOADS[work.definition].module}")
        return inline(lambda job: module.run(job, options), windows=windows or work.windows), items

    return smoke


@pytest.mark.parametrize(
    ("name", "module", "count"),
    [
        ("resnet50", torchvision, 25_557_032),
        ("efficientnet_b4", torchvision, 19_341_616),
        ("efficientnet_b7", torchvision, 66_347_960),
        ("convnext_large-fp32", torchvision, 197_767_336),
        ("regnet_y_128gf", torchvision, 644_812_894),
        ("resnet152", timm, 60_192_808),
        ("vit_l_32", timm, 305_510_400 + (1024 + 1) * 21_843),
        ("davit_large", timm, 196_811_752),
        ("focalnet", timm, 88_749_768),
        ("opt-1_3b", accelerate_opt, 1_315_743_744),
        ("opt-6_7b", accelerate_opt, 6_658_445_312),
    ],
)
def test_a_library_model_has_the_originals_parameters(name, module, count):
    assert parameters(build_on_meta(lambda: module.build_model(options_of(name)))) == count


def test_our_own_models_have_the_originals_parameters():
    gan = build_on_meta(lambda: stargan.StarGan(options_of("stargan")))
    assert [parameters(gan.generator), parameters(gan.critic)] == [8_430_528, 45_376_448]
    slomo = build_on_meta(lambda: super_slomo.SuperSlomo(352))
    assert [parameters(part) for part in slomo.children()] == [19_794_116, 19_816_357, 7_635_264]
    assert not any(weight.requires_grad for weight in slomo.perception.parameters())
    assert parameters(dlrm.Dlrm(options_of("dlrm"), [META])) == 514_499_137


@pytest.mark.parametrize(
    ("name", "count"), [("ppo", 2 * (27 + 257) * 256 + 257 * (6 + 1) + 256 * 6), ("td3", 2 * (132_906 + 2 * 133_801))]
)
def test_the_rl_networks_are_sized_for_26_observations_and_6_actions(name, count):
    pytest.importorskip("stable_baselines3", reason="the rl extra is not installed")
    from workbench_agent.workloads.training.stable_baselines3 import build_learner

    learner = build_learner(options_of(name), torch.device("cpu"))
    assert (parameters(learner.policy), learner.batch_size) == (count, {"ppo": 128, "td3": 100}[name])


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("efficientnet_b4", 2),
        ("whisper", 2),
        ("vit_l_32", 2),
        ("opt-1_3b", 1),
        ("stargan", 2),
        ("super-slomo", 2),
        ("dlrm", 128),
        ("ppo", 32),
        ("td3", 32),
    ],
)
def test_each_family_trains_and_counts_samples(smoke, name, batch):
    outcome, items = smoke(name)
    assert [rate.rate > 0 for rate in outcome.of(Rate)] == [True] * 3
    assert set(items) == {batch}
    losses = [rate.loss for rate in outcome.of(Rate)]
    assert name in ("ppo", "td3") or (len(set(losses)) == 3 and all(map(math.isfinite, losses)))


@pytest.mark.parametrize("name", [*huggingface.TASKS, "OPT"])
def test_no_transformer_waits_for_the_device_inside_a_step(name):
    """Reading a value is what waits, and the meta device has none to give."""
    if name == "OPT":
        model = build_on_meta(lambda: accelerate_opt.build_model(options_of("opt-1_3b", smoke=True)))
        sample = dict.fromkeys(("input_ids", "labels"), torch.ones(64, dtype=torch.long))
    else:
        with META:
            model, make = huggingface.TASKS[name](128, 2)
        sample = make()
    model.train()(**{key: tensor[None].to(META) for key, tensor in sample.items()}).loss.backward()


def test_super_slomo_starts_at_the_originals_loss():
    torch.manual_seed(0)
    with torch.no_grad():
        loss = super_slomo.SuperSlomo(128).loss(*(torch.rand(3, 2, 3, 128, 128) * 2 - 1), torch.tensor([0.25, 0.5]))
    assert loss.item() == pytest.approx(328.5, rel=0.01)


def test_stargan_updates_its_generator_every_fifth_step(inline):
    updated = []
    options = msgspec.structs.replace(options_of("stargan", smoke=True), n_critic=5, num_workers=0)

    def note_size(optimizer, *_):
        updated.append(len(optimizer.param_groups[0]["params"]))

    with register_optimizer_step_post_hook(note_size):
        inline(lambda job: stargan.run(job, options), windows=ObservationWindows(interval_steps=3, skip=0, stop=1))
    critic, generator = 14, 52
    assert updated == [*[critic] * 5, generator, critic]


def test_dlrm_bags_hold_1_to_100_distinct_rows():
    options = options_of("dlrm", "dlrm.argv.--mini-batch-size=2000")
    indices, offsets = dlrm.random_batch(options, np.random.default_rng(0)).bags[0]
    bags = [bag.tolist() for bag in indices.tensor_split(offsets[1:])]
    assert (len(bags), min(map(len, bags)), max(map(len, bags))) == (2000, 1, 100)
    assert len(indices) / 2000 == pytest.approx(50.5, abs=2)
    assert all(len(set(bag)) == len(bag) for bag in bags)


def test_dlrm_learns_the_same_on_three_devices_as_on_one():
    options = options_of("dlrm", smoke=True)
    batch = dlrm.random_batch(options, np.random.default_rng(0))
    gradients = []
    for count in (1, 3):
        torch.manual_seed(0)
        model = dlrm.Dlrm(options, [torch.device("cpu")] * count)
        model.loss(batch).backward()
        assert model.tables[0].weight.grad.is_sparse
        gradients.append([weight.grad.to_dense() for weight in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_opt_does_not_count_the_updates_that_the_scaler_skips(smoke, monkeypatch):
    attempts = []
    backward = MixedPrecision.backward

    def overflow_twice(self, loss):
        if not attempts:
            self._scaler = torch.GradScaler("cpu")
        attempts.append(loss)
        backward(self, loss * math.inf if len(attempts) <= 2 else loss)

    monkeypatch.setattr(MixedPrecision, "backward", overflow_twice)
    _, items = smoke("opt-1_3b", "opt-1_3b.max_train_steps=3")
    assert (len(attempts), items) == (5, [1, 1, 1])


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_ppo_counts_every_minibatch_and_says_when_they_run_out(smoke):
    words = "ppo.argv.--=[-params, 'n_steps:24', 'n_epochs:2', 'n_timesteps:96']"
    outcome, items = smoke("ppo", words, windows=ObservationWindows(interval_steps=1, skip=0))
    assert items == [32, 16] * 4
    assert "after 8 of 21 observations; for more, try --set b.argv.--n-timesteps=960" in outcome.of(Note)[-1].message


@pytest.mark.parametrize("model", ["resnet_152", "hf-hub:timm/resnet152"])
def test_timm_fetches_nothing_and_names_the_nearest_model(model):
    with pytest.raises(Failure, match="nearest is resnet152"):
        timm.build_model(msgspec.structs.replace(options_of("resnet152"), model=model))
