from typing import Annotated, ClassVar, Self

import msgspec
from msgspec.structs import replace

from workbench.catalog.base import BatchedOptions, Count, Neutral, Whole


class StarganOptions(BatchedOptions, kw_only=True, frozen=True):
    batch_flag: ClassVar[str] = "--batch_size"
    ignored: ClassVar[tuple[str, ...]] = (
        "dataset",
        "celeba_image_dir",
        "log_dir",
        "model_save_dir",
        "sample_dir",
        "result_dir",
    )

    batch_size: Count = 16
    image_size: Annotated[int, msgspec.Meta(ge=64, le=2**20, multiple_of=64, description="a multiple of 64")] = 128
    c_dim: Count = 5
    g_conv_dim: Count = 64
    d_conv_dim: Count = 64
    n_critic: Count = 5  # discriminator updates for each of the generator's
    num_workers: Neutral[Whole] = 1

    def for_smoke(self) -> Self:
        return replace(
            self,
            batch_size=min(self.batch_size, 2),
            image_size=64,
            g_conv_dim=min(self.g_conv_dim, 16),
            d_conv_dim=min(self.d_conv_dim, 16),
            n_critic=min(self.n_critic, 2),  # a smoke run ends before a fifth step
        )
