"""The built-in workloads, with one file of options each. The planner checks them, and the worker reads them back."""

from collections.abc import Mapping

import msgspec

from workbench.catalog.base import MetricSpec, Options
from workbench.catalog.burn import BurnOptions
from workbench.catalog.collectives import CollectivesOptions
from workbench.catalog.ddp_classifier import LightningOptions, TorchvisionDdpOptions
from workbench.catalog.diffusion import DiffusionOptions
from workbench.catalog.dlrm import DlrmOptions
from workbench.catalog.flops import FlopsOptions
from workbench.catalog.gemm import GemmOptions
from workbench.catalog.huggingface import HuggingfaceOptions
from workbench.catalog.llama import LlamaOptions
from workbench.catalog.llm import LlmOptions
from workbench.catalog.memory import MemoryOptions
from workbench.catalog.mimic import MimicOptions
from workbench.catalog.opt import OptOptions
from workbench.catalog.rails import RailsOptions
from workbench.catalog.reinforcement import ReinforcementOptions
from workbench.catalog.stargan import StarganOptions
from workbench.catalog.storage import StorageOptions
from workbench.catalog.super_slomo import SuperSlomoOptions
from workbench.catalog.ticks import TicksOptions
from workbench.catalog.timm import TimmOptions
from workbench.catalog.torchvision import TorchvisionOptions
from workbench.catalog.transfer import TransferOptions

__all__ = ["WORKLOADS", "CollectivesOptions", "Options", "TicksOptions", "Workload"]


class Workload(msgspec.Struct, frozen=True):
    """A built-in workload."""

    options: type[Options]
    module: str  # under `workbench_agent.workloads`; it has `run(job, options)`
    per_device: bool = False  # a job on several devices has one process on each
    min_ranks: int = 1
    whole_node: bool = False  # one job has all of a node's devices
    reads_keys: bool = False  # its options can also be keys of the entry
    extra: str | None = None  # the optional part of this package that holds its libraries
    cpu_defaults: Mapping[str, object] = {}  # stand in for the options' own defaults on a node with no GPU


WORKLOADS: dict[str, Workload] = {
    "torchvision": Workload(TorchvisionOptions, "training.torchvision"),
    "huggingface": Workload(HuggingfaceOptions, "training.huggingface"),
    "timm": Workload(TimmOptions, "training.timm", per_device=True),
    "accelerate_opt": Workload(OptOptions, "training.accelerate_opt", per_device=True, reads_keys=True),
    "stargan": Workload(StarganOptions, "training.stargan"),
    "super-slomo": Workload(SuperSlomoOptions, "training.super_slomo"),
    "dlrm": Workload(DlrmOptions, "training.dlrm"),
    "stable_baselines3": Workload(ReinforcementOptions, "training.stable_baselines3", extra="rl"),
    "llm": Workload(LlmOptions, "llm.training", per_device=True),
    "llama": Workload(LlamaOptions, "llm.generation"),
    "diffusion": Workload(DiffusionOptions, "training.diffusion", per_device=True),
    "lightning": Workload(LightningOptions, "training.ddp_classifier", per_device=True),
    "torchvision_ddp": Workload(TorchvisionDdpOptions, "training.ddp_classifier", per_device=True),
    "flops": Workload(FlopsOptions, "flops"),
    "ticks": Workload(TicksOptions, "ticks.sweep", cpu_defaults={"batch_sizes": (1, 4, 16, 64), "threads": 0}),
    "collectives": Workload(CollectivesOptions, "collectives.sweep", per_device=True, min_ranks=2),
    "gemm": Workload(GemmOptions, "hardware.gemm", cpu_defaults={"size": 512, "seconds": 1.0, "warmup_seconds": 0.3}),
    "memory": Workload(MemoryOptions, "hardware.memory", cpu_defaults={"size": 64 * 2**20, "seconds": 1.0}),
    "transfer": Workload(TransferOptions, "hardware.transfer", whole_node=True),
    "rails": Workload(
        RailsOptions, "hardware.rails", per_device=True, cpu_defaults={"size": 4 * 2**20, "seconds": 1.0}
    ),
    "burn": Workload(BurnOptions, "hardware.burn", cpu_defaults={"size": 512, "seconds": 15.0}),
    "storage": Workload(StorageOptions, "storage.phases", whole_node=True),
    "mimic": Workload(
        MimicOptions,
        "mimic.experiment",
        per_device=True,
        min_ranks=2,
        cpu_defaults={"batch_size": 2, "image_size": 96, "iters": 3, "warmup_iters": 1},
    ),
}


def options_of(definition: object) -> type[Options] | None:
    """None for a user's command, and for a workload that this version does not have."""
    workload = WORKLOADS.get(definition) if isinstance(definition, str) else None
    return workload.options if workload else None


def metric_spec(definition: str | None, metric: str) -> MetricSpec | None:
    options = options_of(definition)
    return next((spec for spec in options.metrics if spec.name == metric), None) if options else None
