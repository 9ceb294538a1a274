"""PPO and TD3 by stable-baselines3. Only gradient steps are timed, and an item is one transition of a minibatch."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from workbench.catalog.reinforcement import ReinforcementOptions
from workbench_agent.worker.context import Failure, WorkerContext
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.step_timing import Step, StepTimer
from workbench_agent.workloads.training.rl_env import ACTIONS, Cheetah


def run(job: WorkerContext, options: ReinforcementOptions) -> None:
    device = TorchDevice(job)
    device.use_precision("fp32")
    if options.num_threads > 0:
        torch.set_num_threads(options.num_threads)
    job.phase(f"building {options.algo}")
    job.note(f"The environment has the shapes of {options.env} but not its physics, which is not timed.")
    learner = build_learner(options, device.torch)
    learner.set_logger(Logger(None, []))  # the default one leaves a folder behind
    timesteps = options.settings["n_timesteps"]
    measurement = StepTimer(job, device.synchronize)
    with suppress(_Enough):
        learner.learn(timesteps, _Timing(learner, measurement), log_interval=None)  # type: ignore[arg-type]
    # The library shows its loss only after a round of updates, and the job may have ended within one.
    if any(weight.isnan().any() for weight in learner.policy.parameters()):
        raise Failure("The loss became NaN, and the weights with it; check the device.")
    measurement.close(more=f"--n-timesteps={timesteps * 10}")


def build_learner(options: ReinforcementOptions, place: torch.device) -> PPO | TD3:
    settings = options.settings
    shared: dict[str, Any] = {
        "batch_size": settings["batch_size"],
        "seed": options.seed if options.seed >= 0 else None,
        "device": place,
    }
    if options.algo == "td3":
        return TD3(
            "MlpPolicy",
            DummyVecEnv([Cheetah]),
            learning_rate=1e-3,
            gamma=0.98,
            buffer_size=settings["buffer_size"],
            learning_starts=settings["learning_starts"],
            train_freq=(1, "episode"),
            gradient_steps=-1,
            action_noise=NormalActionNoise(np.zeros(ACTIONS), np.full(ACTIONS, 0.1)),
            policy_kwargs={"net_arch": [400, 300]},
            **shared,
        )
    return PPO(
        "MlpPolicy",
        VecNormalize(DummyVecEnv([Cheetah] * settings["n_envs"])),
        learning_rate=3e-5,
        n_steps=settings["n_steps"],
        n_epochs=settings["n_epochs"],
        gamma=0.99,
        gae_lambda=0.9,
        clip_range=0.4,
        vf_coef=0.5,
        max_grad_norm=0.5,
        use_sde=True,
        sde_sample_freq=4,
        policy_kwargs={"net_arch": [256, 256], "activation_fn": torch.nn.ReLU, "log_std_init": -2, "ortho_init": False},
        **shared,
    )


class _Enough(Exception):
    """The only way out of a round of updates."""


class _Timing(BaseCallback):
    """The library owns the loop. Each gradient step begins by drawing a minibatch, which ends the step before."""

    def __init__(self, learner: PPO | TD3, measurement: StepTimer) -> None:
        super().__init__()
        self._measurement = measurement
        self._items = 0
        self._loss_name = "train/loss" if isinstance(learner, PPO) else "train/critic_loss"
        buffer: Any = learner.rollout_buffer if isinstance(learner, PPO) else learner.replay_buffer
        self._draw, buffer._get_samples = buffer._get_samples, self._begin_step

    def _begin_step(self, indices: Any, *args: Any, **kwargs: Any) -> Any:
        self._end_step()
        self._items = len(indices)
        return self._draw(indices, *args, **kwargs)

    def _end_step(self) -> None:
        items, self._items = self._items, 0
        loss = self.logger.name_to_value.get(self._loss_name)
        if items and self._measurement.finish(Step(items, None if loss is None else float(loss))):
            raise _Enough

    def _on_rollout_start(self) -> None:
        self._end_step()

    def _on_training_end(self) -> None:
        self._end_step()

    def _on_rollout_end(self) -> None:
        self._measurement.start()

    def _on_step(self) -> bool:
        return True
