"""The built-in workloads, with one file of options each. The planner checks them, and the worker reads them back."""

from collections.abc import Mapping

import msgspec

from workbench.protocol.options.base import Options
from workbench.protocol.options.collectives import CollectivesOptions
from workbench.protocol.options.huggingface import HuggingfaceOptions
from workbench.protocol.options.ticks import TicksOptions
from workbench.protocol.options.torchvision import TorchvisionOptions

__all__ = ["DEFINITIONS", "CollectivesOptions", "Definition", "Options", "TicksOptions"]


class Definition(msgspec.Struct, frozen=True):
    """A built-in workload. Its code is the module of the same name in `workbench_agent.workloads`."""

    options: type[Options]
    per_device: bool = False  # a job on several devices has one process on each
    min_ranks: int = 1
    cpu_defaults: Mapping[str, object] = {}  # stand in for the options' own defaults on a node with no GPU


DEFINITIONS: dict[str, Definition] = {
    "torchvision": Definition(TorchvisionOptions),
    "huggingface": Definition(HuggingfaceOptions),
    "ticks": Definition(TicksOptions, cpu_defaults={"batch_sizes": (1, 4, 16, 64), "threads": 0}),
    "collectives": Definition(CollectivesOptions, per_device=True, min_ranks=2),
}
