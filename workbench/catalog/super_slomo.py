from typing import Annotated, ClassVar, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import BatchedOptions, Count, Neutral, Positive, Whole


class SuperSlomoOptions(BatchedOptions, kw_only=True, frozen=True):
    batch_flag: ClassVar[str] = "--train_batch_size"
    ignored: ClassVar[tuple[str, ...]] = ("dataset_root", "loader")

    train_batch_size: Count = 6
    init_learning_rate: Neutral[Positive] = 1e-4
    no_tf32: bool = False
    image_size: Annotated[int, msgspec.Meta(ge=32, le=2**20, multiple_of=32, description="a multiple of 32")] = 352
    num_workers: Neutral[Whole] = 2

    def for_smoke(self) -> Self:
        return replace(
            self,
            train_batch_size=min(self.train_batch_size, 2),
            image_size=min(self.image_size, 64),
            num_workers=min(self.num_workers, 1),
        )
