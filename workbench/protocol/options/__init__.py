"""The built-in workloads, with one file of options each. The planner checks them, and the worker reads them back."""

from collections.abc import Mapping

import msgspec

from workbench.protocol.options.base import Options
from workbench.protocol.options.collectives import CollectivesOptions
from workbench.protocol.options.dlrm import DlrmOptions
from workbench.protocol.options.huggingface import HuggingfaceOptions
from workbench.protocol.options.mimic import MimicOptions
from workbench.protocol.options.opt import OptOptions
from workbench.protocol.options.reinforcement import ReinforcementOptions
from workbench.protocol.options.stargan import StarganOptions
from workbench.protocol.options.super_slomo import SuperSlomoOptions
from workbench.protocol.options.ticks import TicksOptions
from workbench.protocol.options.timm import TimmOptions
from workbench.protocol.options.torchvision import TorchvisionOptions

__all__ = ["DEFINITIONS", "CollectivesOptions", "Definition", "Options", "TicksOptions"]


class Definition(msgspec.Struct, frozen=True):
    """A built-in workload. Its code is the module of the same name in `workbench_agent.workloads`."""

    options: type[Options]
    per_device: bool = False  # a job on several devices has one process on each
    min_ranks: int = 1
    reads_keys: bool = False  # its options can also be keys of the entry
    extra: str | None = None  # the optional part of this package that holds its libraries
    cpu_defaults: Mapping[str, object] = {}  # stand in for the options' own defaults on a node with no GPU


DEFINITIONS: dict[str, Definition] = {
    "torchvision": Definition(TorchvisionOptions),
    "huggingface": Definition(HuggingfaceOptions),
    "timm": Definition(TimmOptions, per_device=True),
    "accelerate_opt": Definition(OptOptions, per_device=True, reads_keys=True),
    "stargan": Definition(StarganOptions),
    "super-slomo": Definition(SuperSlomoOptions),
    "dlrm": Definition(DlrmOptions),
    "stable_baselines3": Definition(ReinforcementOptions, extra="rl"),
    "ticks": Definition(TicksOptions, cpu_defaults={"batch_sizes": (1, 4, 16, 64), "threads": 0}),
    "collectives": Definition(CollectivesOptions, per_device=True, min_ranks=2),
    "mimic": Definition(
        MimicOptions,
        per_device=True,
        min_ranks=2,
        cpu_defaults={"batch_size": 2, "image_size": 96, "iters": 3, "warmup_iters": 1},
    ),
}
