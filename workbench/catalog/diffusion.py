"""Training Stable Diffusion 2's UNet."""

from typing import Annotated, ClassVar, Literal, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import BatchedOptions, Count, Neutral, Whole


class DiffusionOptions(BatchedOptions, kw_only=True, frozen=True):
    batch_flag: ClassVar[str] = "--batch_size"
    ignored: ClassVar[tuple[str, ...]] = ("cache", "num_epochs")

    # Two names for the same weights, which are not used.
    model: Neutral[Literal["stabilityai/stable-diffusion-2", "Milabench/stable-diffusion-2"]] = (
        "stabilityai/stable-diffusion-2"
    )
    batch_size: Count = 32  # on each device
    resolution: Annotated[int, msgspec.Meta(ge=64, le=2**16, multiple_of=64, description="a multiple of 64")] = 512
    miniature: bool = False  # narrow networks of the same layout
    num_workers: Neutral[Whole] = 8
    seed: Neutral[Whole] = 1234

    def for_smoke(self) -> Self:
        return replace(
            self,
            batch_size=min(self.batch_size, 2),
            resolution=64,
            miniature=True,
            num_workers=min(self.num_workers, 1),
        )
