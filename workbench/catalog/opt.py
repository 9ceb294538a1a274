from typing import Annotated, ClassVar, Literal, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import BatchedOptions, Count, Neutral, Whole
from workbench.protocol.jobs import ObservationWindows

_STEPS_PER_OBSERVATION = 3


class OptOptions(BatchedOptions, kw_only=True, frozen=True):
    batch_flag: ClassVar[str] = "--per_gpu_batch_size"
    ignored: ClassVar[tuple[str, ...]] = ("cache",)

    model_name: Literal[
        "facebook/opt-125m", "facebook/opt-350m", "facebook/opt-1.3b", "facebook/opt-2.7b", "facebook/opt-6.7b"
    ]
    per_gpu_batch_size: Count = 1
    use_deepspeed: bool = False
    gradient_accumulation_steps: Count = 1
    max_train_steps: Neutral[
        Annotated[int, msgspec.Meta(ge=3, le=2**31, description="a whole number of 3 or more")]
    ] = 100
    cpus_per_gpu: Neutral[Count] = 8
    sequence_length: Annotated[int, msgspec.Meta(ge=2, le=2048, description="a whole number from 2 to 2048")] = 1024
    layers: Count | None = None  # None is the model's own, here and below
    width: Annotated[int, msgspec.Meta(ge=64, le=2**20, multiple_of=64, description="a multiple of 64")] | None = None
    # These choose a text, and random tokens cost the same as any.
    dataset_name: Neutral[str] = ""
    dataset_config_name: Neutral[str] = ""
    dataset_rev: Neutral[str] = ""
    validation_split_percentage: Neutral[Whole] = 5

    def windows(self, asked: ObservationWindows) -> ObservationWindows:
        """The original does not use voir: it reports every third step, and drops no warm-up."""
        observations = self.max_train_steps // _STEPS_PER_OBSERVATION
        return ObservationWindows(interval_steps=_STEPS_PER_OBSERVATION, skip=0, stop=observations - 1)

    def for_smoke(self) -> Self:
        return replace(
            self,
            per_gpu_batch_size=min(self.per_gpu_batch_size, 2),
            gradient_accumulation_steps=min(self.gradient_accumulation_steps, 2),
            max_train_steps=min(self.max_train_steps, 9),
            sequence_length=min(self.sequence_length, 64),
            layers=min(self.layers or 2, 2),
            width=min(self.width or 128, 128),
        )
