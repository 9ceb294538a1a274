from typing import Literal, Self

from msgspec.structs import replace

from workbench.catalog.base import Count, TrainingOptions


class HuggingfaceOptions(TrainingOptions, kw_only=True, frozen=True):
    model: Literal["Bert", "T5", "Reformer", "Whisper"]
    sequence_length: Count | None = None  # None is the model's own, here and below
    layers: Count | None = None

    def __post_init__(self) -> None:
        multiple = {"Reformer": 64, "Whisper": 2}.get(self.model, 1)
        if (self.sequence_length or 0) % multiple:
            raise ValueError(f"{self.model} cannot take that --sequence-length; use a multiple of {multiple}")

    def for_smoke(self) -> Self:
        return replace(
            self,
            batch_size=min(self.batch_size, 2),
            num_workers=min(self.num_workers, 1),
            sequence_length=min(self.sequence_length or 128, 128),
            layers=min(self.layers or 2, 2),
        )
