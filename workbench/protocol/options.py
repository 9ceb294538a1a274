"""The options of each built-in workload. The planner checks them, and the worker reads them back.

A field `batch_size` is the flag `--batch-size`. A type's description completes "must be ..." in an error.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, Self, TypeAlias

import msgspec
from msgspec.structs import replace

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=2**31, description="a whole number of 1 or more")]
Counts: TypeAlias = Annotated[
    tuple[Count, ...], msgspec.Meta(min_length=1, description="whole numbers of 1 or more, such as 64,256")
]
Whole: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**31, description="a whole number of 0 or more")]
Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=1e9, description="a number above 0")]
Bytes: TypeAlias = Annotated[int, msgspec.Meta(ge=4, le=2**40, description="a size from 4 bytes to 1024G, such as 16M")]
Precision: TypeAlias = Literal["fp32", "fp16", "tf32", "tf32-fp16", "bf16", "tf32-bf16"]


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def shrunk(self) -> Self:
        """The same work, small enough for a smoke run. Shrinking twice changes nothing more."""
        raise NotImplementedError

    def lighter(self) -> str | None:
        """A `--flag=value` that needs less memory, if there is one."""
        raise NotImplementedError


class TrainingOptions(Options, kw_only=True, frozen=True):
    batch_size: Count = 16
    precision: Precision = "fp32"
    num_workers: Whole = 8
    seed: Whole = 1234

    def lighter(self) -> str | None:
        return f"--batch-size={self.batch_size // 2}" if self.batch_size > 1 else None


# Updating this many weights takes a CPU many seconds whatever the batch, so a smoke run takes a shallower sibling.
_SMALLER_MODELS = {
    **dict.fromkeys(("regnet_y_128gf", "regnet_y_32gf"), "regnet_y_1_6gf"),
    **dict.fromkeys(("convnext_large", "convnext_base"), "convnext_tiny"),
    **dict.fromkeys(("vit_h_14", "vit_l_16", "vit_l_32"), "vit_b_32"),
}


class TorchvisionOptions(TrainingOptions, kw_only=True, frozen=True):
    model: str
    lr: Positive = 0.01
    epochs: Count = 10
    synthetic_data: bool = False
    fixed_batch: bool = False
    no_stdout: bool = False  # silences the original's loss lines; we print none either way
    image_size: Count = 224
    images: Count = 4096

    def __post_init__(self) -> None:
        if self.batch_size > self.images and not (self.synthetic_data or self.fixed_batch):
            raise ValueError(f"a batch of {self.batch_size} is more than the {self.images} images; raise --images")

    def shrunk(self) -> Self:
        # MaxViT divides the image into windows that do not fit a smaller one.
        size = self.image_size if self.model.startswith("maxvit") else min(self.image_size, 96)
        return replace(
            self,
            model=_SMALLER_MODELS.get(self.model, self.model),
            batch_size=min(self.batch_size, 2),
            num_workers=min(self.num_workers, 1),
            images=min(self.images, 32),
            image_size=size,
        )


class HuggingfaceOptions(TrainingOptions, kw_only=True, frozen=True):
    model: Literal["Bert", "T5", "Reformer", "Whisper"]
    sequence_length: Count | None = None  # None is the model's own, here and below
    layers: Count | None = None

    def __post_init__(self) -> None:
        multiple = {"Reformer": 64, "Whisper": 2}.get(self.model, 1)
        if (self.sequence_length or 0) % multiple:
            raise ValueError(f"{self.model} cannot take that --sequence-length; use a multiple of {multiple}")

    def shrunk(self) -> Self:
        return replace(
            self,
            batch_size=min(self.batch_size, 2),
            num_workers=min(self.num_workers, 1),
            sequence_length=min(self.sequence_length or 128, 128),
            layers=min(self.layers or 2, 2),
        )


class TicksOptions(Options, kw_only=True, frozen=True):
    batch_sizes: Counts = (64, 256, 1024)
    d_model: Count = 32
    ticks: Count = 256
    window: Count = 128  # K: ticks per backward pass and optimizer step
    repeat: Count = 3
    threads: Whole = 4  # 0 is the job's share of the cores
    seed: Whole = 1234

    def __post_init__(self) -> None:
        if self.ticks % self.window:
            raise ValueError(f"{self.ticks} ticks are not whole windows of {self.window}; change --ticks or --window")

    def shrunk(self) -> Self:
        sizes = tuple(sorted({min(size, 8) for size in self.batch_sizes} | {2}))
        return replace(self, batch_sizes=sizes, d_model=min(self.d_model, 32), ticks=8, window=4, repeat=2)

    def lighter(self) -> str | None:
        smallest = min(self.batch_sizes)
        return f"--batch-sizes={smallest // 2}" if smallest > 1 else None


class CollectivesOptions(Options, kw_only=True, frozen=True):
    collective: Literal["all_reduce"] = "all_reduce"
    minbytes: Bytes = 1024
    maxbytes: Bytes = 64 * 2**20
    stepfactor: Annotated[int, msgspec.Meta(ge=2, le=2**31, description="a whole number of 2 or more")] = 2
    iters: Count = 20
    warmup_iters: Whole = 5

    def __post_init__(self) -> None:
        if self.minbytes > self.maxbytes:
            raise ValueError(f"--minbytes ({self.minbytes}) is above --maxbytes ({self.maxbytes}); change one of them")

    def shrunk(self) -> Self:
        return replace(
            self,
            minbytes=min(self.minbytes, 2**20),
            maxbytes=min(self.maxbytes, 2**20),
            iters=min(self.iters, 5),
            warmup_iters=min(self.warmup_iters, 1),
        )

    def lighter(self) -> str | None:
        return f"--maxbytes={self.maxbytes // 2}" if self.maxbytes // 2 >= self.minbytes else None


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
