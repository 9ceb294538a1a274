import re
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from msgspec.structs import replace

from workbench.catalog.base import Count, Integer, Neutral, Options, Whole, Words

# What `--hyperparams` can change, as the RL Baselines3 Zoo has it for this environment.
_DEFAULTS = {
    "ppo": {"n_timesteps": 2_000_000, "batch_size": 128, "n_envs": 16, "n_steps": 512, "n_epochs": 20},
    "td3": {"n_timesteps": 1_000_000, "batch_size": 100, "learning_starts": 10_000, "buffer_size": 200_000},
}
_SMOKE_LIMITS = {"batch_size": 32, "n_envs": 2, "n_steps": 32, "learning_starts": 900, "buffer_size": 2000}


class ReinforcementOptions(Options, kw_only=True, frozen=True):
    aliases: ClassVar[Mapping[str, str]] = {"-n": "n_timesteps", "-params": "hyperparams"}

    algo: Literal["ppo", "td3"]
    env: Literal["HalfCheetahBulletEnv-v0"]
    hyperparams: Words = ()
    n_timesteps: Neutral[Integer] = -1  # below 1 leaves it to `hyperparams`
    num_threads: Neutral[Integer] = -1  # below 1 is the job's share of the cores
    seed: Neutral[Integer] = -1  # below 0 is a random one
    device: Neutral[Literal["auto", "cuda"]] = "auto"
    # These belong to simulation, evaluation, logs, checkpoints and tuning. None is part of a timed update.
    vec_env: Neutral[Literal["dummy", "subproc"]] = "dummy"
    n_eval_envs: Neutral[Count] = 1
    eval_episodes: Neutral[Whole] = 5
    log_interval: Neutral[Integer] = -1
    save_freq: Neutral[Integer] = -1
    n_trials: Neutral[Count] = 500
    n_jobs: Neutral[Count] = 1

    def __post_init__(self) -> None:
        settings = self.settings
        if self.algo == "ppo" and min(settings["batch_size"], settings["n_steps"]) < 2:
            raise ValueError("ppo normalises over a minibatch; give it a batch_size and n_steps of 2 or more")

    @property
    def settings(self) -> dict[str, int]:
        settings = dict(_DEFAULTS[self.algo])
        for word in self.hyperparams:
            name, _, value = word.partition(":")
            if name not in settings or not re.fullmatch(r"[1-9]\d{0,8}", value):
                raise ValueError(
                    f"{self.algo} cannot take the hyperparameter {word[:50]!r}; "
                    f"write NAME:COUNT with one of {', '.join(settings)}"
                )
            settings[name] = int(value)
        return settings | ({"n_timesteps": self.n_timesteps} if self.n_timesteps > 0 else {})

    def for_smoke(self) -> Self:
        words = (f"{name}:{min(value, _SMOKE_LIMITS.get(name, value))}" for name, value in self.settings.items())
        return replace(self, hyperparams=tuple(words))

    def lower_memory_flag(self) -> str | None:
        return None
